//! Creates readings. The [`Sampler`] decides when a push stream is due, and the [`Recorder`] takes
//! the sample and appends it to the log. The recorder also logs the node's health reports.

mod recorder;
mod sampler;

pub(crate) use recorder::Recorder;
pub(crate) use sampler::Sampler;
