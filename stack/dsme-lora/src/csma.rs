//! The parts of sending in the CAP that a coordinator and a device have in common.

use micros::Instant;
use oorandom::Rand32;

use crate::wire::Header;

/// For how many backoff periods a device listens for a reply, and the coordinator tries to send it.
/// Raising this gets replies through a busier CAP, but a device listens for longer when no reply
/// comes.
pub(crate) const REPLY_WAIT_PERIODS: u32 = 256;

/// Returns the number of backoff periods to draw from for a backoff exponent.
pub(crate) fn backoff_range(exponent: u8) -> u32 {
    1 << exponent.min(15)
}

/// An acknowledgement that is about to be sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PendingAck {
    pub at: Instant,
    pub header: Header,
    /// Whether the acknowledgement is sent unsecured, because the frame that it acknowledges was.
    pub is_unsecured: bool,
}

/// The sequence number counters of one sender.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SequenceNumbers {
    /// A receiver drops a CAP data frame that repeats the previous one's number, so these frames
    /// have a counter of their own.
    cap_data: u8,
    other: u8,
}

impl SequenceNumbers {
    pub(crate) fn new(random: &mut Rand32) -> Self {
        let [cap_data, other, ..] = random.rand_u32().to_le_bytes();
        Self { cap_data, other }
    }

    /// Returns the next number for a CAP data frame, or for any other frame.
    pub(crate) fn next(&mut self, cap_data: bool) -> u8 {
        let counter = match cap_data {
            true => &mut self.cap_data,
            false => &mut self.other,
        };
        *counter = counter.wrapping_add(1);
        *counter
    }
}
