//! What a node needs from the board or simulator that it runs on.

use icn_dsme::{Format, Refusal};
use ndn::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the sensor gave no value")]
pub struct SensorError;

/// The source of one stream.
pub trait Sensor {
    /// What its values mean. Asked once, at boot. After a change, older readings are not sent.
    fn format(&self) -> Format;

    /// Writes a value and gives its length. `value` is as long as the stream's `size`.
    /// A failure uses no number, and is reported in the node's health.
    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError>;
}

/// `stream` is an index into [`crate::Settings::streams`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A gateway has accepted the node. A refresh is not reported.
    Registered,
    Refused(Refusal),
    /// The registration has ended. The node joins again unaided, unless it was told to leave.
    Lost,
    /// The sensor's last value has this number. After a power cut before `Logged`, the number may
    /// be given to another value: nobody has seen this one.
    Sampled {
        stream: usize,
        number: u32,
    },
    Logged {
        stream: usize,
        number: u32,
    },
    SensorFailed {
        stream: usize,
    },
    /// Data came down. If it was broadcast, another node may have asked for it.
    Fetched {
        name: Name<'a>,
        content: &'a [u8],
    },
}

pub trait Port: journal::flash::Flash {
    /// The sensor of `settings.streams[stream]`.
    fn sensor(&mut self, stream: usize) -> &mut dyn Sensor;

    fn supply_mv(&mut self) -> Option<u16>;

    /// Must be unpredictable, and differ from boot to boot and from board to board.
    fn random(&mut self) -> u64;

    fn crypto(&self) -> &dyn trust::Crypto;

    fn event(&mut self, event: Event<'_>);
}
