//! Plans a site from its scenario, without running it. This is the library behind `lora-icn plan`.
//!
//! [`Plan::new`] takes the schedule and the energy model from the [`Scenario`](lora_icn_sim::Scenario),
//! and the load of each node from the [`capacity`] crate. This crate adds the step from load to
//! battery life, the check that every node is in range, and the two forms of output: text and JSON.
//! It knows nothing of frames or slots, and does no I/O.
//!
//! Start reading at `plan.rs`.

mod coverage;
mod error;
mod plan;
mod power;
mod text;

pub use error::PlanError;
pub use plan::Plan;
