//! Simulates LoRa-ICN networks in virtual time.
//!
//! The simulator runs the same MAC, node and gateway code as the firmware, on models of the radio
//! channel, clocks, flash and wires. It contains no protocol logic of LoRa-ICN and reads no clock,
//! so the same scenario and seed always give the same results. It knows nothing of sockets or
//! capture formats either: those belong to the `lora-icn` command.
//!
//! ```
//! use lora_icn_sim::{Scenario, run};
//!
//! let scenario = Scenario::parse("duration = '1h' \n [[nodes]] \n count = 3", &[])?;
//! let report = run(&scenario, |_| {})?;
//! assert_eq!(report.summary.delivered, report.summary.produced);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where to start reading
//!
//! Start at [`run()`], and go on to the event loop in `network/site/mod.rs`. Each module imports
//! only from those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `model` | The physical world: radio channel, clocks, flash, wires, sensors and energy |
//! | `scenario` | Reads and checks a scenario file |
//! | `error`, `summary` | Why a run fails, and the types of the figures that it gives |
//! | `run_log` | What is observed during a run, outside the protocol stack |
//! | `report` | Turns the log into figures, text and tables |
//! | `runner` | Steps any network through virtual time |
//! | `network`, `lorawan` | A LoRa-ICN site, and the LoRaWAN model that it is compared with |
//! | `run`, `live` | Run a scenario at full speed, or step by step for real hosts |
//! | `replay` | Runs a scenario's hosts as separate processes on real links |

mod error;
mod live;
mod lorawan;
mod model;
mod network;
pub mod replay;
mod report;
mod run;
mod run_log;
mod runner;
mod scenario;
pub mod summary;

pub use error::RunError;
pub use live::Live;
pub use model::air::RadioOutcome;
pub use model::energy::{CryptoTimes, EnergyModel, Usage};
pub use model::wire::{SerialConfig, WireConfig};
pub use network::Notice;
pub use report::{Report, TransmittedFrame};
pub use run::{Progress, run};
pub use run_log::SessionKeys;
pub use scenario::{NodeGroup, SIMULATION_SINK, SITE_KEY, Scenario, ScenarioError};
pub use summary::Summary;
