//! LoRa-ICN networks in virtual time.
//!
//! The protocol cores that the firmware runs are run here over models of the radio channel,
//! clocks, flash and wires. This crate holds no protocol logic of LoRa-ICN, and reads no clock.
//!
//! ```
//! use lora_icn_sim::{Scenario, run};
//!
//! let scenario = Scenario::parse("duration = '1h' \n [[nodes]] \n count = 3", &[])?;
//! let report = run(&scenario, |_| {})?;
//! assert_eq!(report.summary.delivered, report.summary.produced);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod live;
mod lorawan;
mod model;
mod network;
mod plan;
mod report;
mod run;
mod scenario;

pub use live::{Live, Notice};
#[doc(hidden)]
pub use model::air::RadioOutcome;
#[doc(hidden)]
pub use network::replay;
pub use plan::{Plan, PlanError};
pub use report::Report;
pub use report::summary::{self, Summary};
pub use run::{Progress, RunError, run};
pub use scenario::{SIMULATION_SINK, SITE_KEY, Scenario, ScenarioError};
