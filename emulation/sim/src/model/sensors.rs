//! Provides the sensors that a user can give to simulated nodes: recorded values, or the user's own
//! code.

use std::fmt;
use std::sync::Arc;

use icn_dsme::Format;
use lora_icn_node::{Sensor, SensorError};

/// A sensor of any type.
pub(crate) type AnySensor = Box<dyn Sensor + Send>;

/// Makes the user's own sensor for a node, given the node's name.
#[derive(Clone)]
pub(crate) struct SensorFactory(pub Arc<MakeSensor>);

type MakeSensor = dyn Fn(&str) -> AnySensor + Send + Sync;

impl fmt::Debug for SensorFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SensorFactory")
    }
}

/// A column of values from a CSV file, ready to be replayed.
#[derive(Debug)]
pub(crate) struct Recording {
    pub format: Format,
    /// The values in the units of `format`. There is at least one, and `None` stands for a sample
    /// that fails.
    pub values: Vec<Option<i64>>,
    /// Whether the file had more decimals than fit in the node's payload.
    pub is_rounded: bool,
}

/// A sensor that returns the values of a recording in turn, and starts over after the last.
pub(crate) struct RecordedSensor {
    recording: Arc<Recording>,
    next: usize,
}

impl RecordedSensor {
    pub(crate) fn new(recording: Arc<Recording>) -> Self {
        Self { recording, next: 0 }
    }
}

impl Sensor for RecordedSensor {
    fn format(&self) -> Format {
        self.recording.format
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        let number = self.recording.values[self.next];
        self.next = (self.next + 1) % self.recording.values.len();
        value.copy_from_slice(&number.ok_or(SensorError)?.to_be_bytes()[8 - value.len()..]);
        Ok(value.len())
    }
}

/// Takes one value of at most `size` bytes from the sensor. A sensor that reports a longer value
/// has failed.
pub(crate) fn sample(sensor: &mut dyn Sensor, size: usize) -> Result<Vec<u8>, SensorError> {
    let mut value = vec![0; size];
    let length = sensor.sample(&mut value)?;
    value.get(..length).map(Vec::from).ok_or(SensorError)
}
