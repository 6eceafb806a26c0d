//! The interface that a sensor driver implements.

use icn_dsme::Format;

/// The source of one stream's values.
pub trait Sensor {
    /// Returns how the values are encoded, and their unit. It is called once, at boot. Readings
    /// that were logged earlier keep the format that they were sampled with.
    fn format(&self) -> Format;

    /// Takes a sample, writes it to `value` and returns its length. `value` has the stream's
    /// [`size`](crate::Stream::size).
    ///
    /// A failed sample uses no reading number, and is counted in the node's health report.
    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError>;
}

/// The error of a sensor that could not take a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the sensor gave no value")]
pub struct SensorError;
