//! What a simulated node measures with.

use std::fmt;
use std::sync::Arc;

use icn_dsme::Format;
use lora_icn_node::{Sensor, SensorError};

pub type AnySensor = Box<dyn Sensor + Send>;

/// Makes a user's sensor for the node of that name.
#[derive(Clone)]
pub struct SensorFactory(pub Arc<MakeSensor>);

type MakeSensor = dyn Fn(&str) -> AnySensor + Send + Sync;

impl fmt::Debug for SensorFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Maker")
    }
}

/// At least one value. None stands for a sample that fails.
#[derive(Debug)]
pub struct Recording {
    pub format: Format,
    pub values: Vec<Option<i64>>,
    /// Whether the file had more decimals than the values have room for.
    pub is_rounded: bool,
}

/// Gives a recording's values in turn, and starts over after the last.
pub struct RecordedSensor {
    recording: Arc<Recording>,
    next: usize,
}

impl RecordedSensor {
    pub fn new(recording: Arc<Recording>) -> Self {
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

/// The value that a sensor gives, in at most `size` bytes.
pub fn sample(sensor: &mut dyn Sensor, size: usize) -> Result<Vec<u8>, SensorError> {
    let mut value = vec![0; size];
    let length = sensor.sample(&mut value)?;
    value.get(..length).map(Vec::from).ok_or(SensorError)
}
