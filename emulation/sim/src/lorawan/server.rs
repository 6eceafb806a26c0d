//! Models the network server, which stores each reading once and acknowledges every confirmed
//! uplink.

use dsme_lora::radio::FrameBytes;
use micros::Instant;

use super::frame;
use crate::run_log::Readings;

/// The network server's state. It survives outages.
pub(super) struct Server {
    /// The number of the newest reading that has arrived from each node.
    newest: Vec<Option<u32>>,
}

impl Server {
    pub(super) fn new(nodes: usize) -> Self {
        Self {
            newest: vec![None; nodes],
        }
    }

    /// Delivers an uplink's reading unless it is a repeat, and returns the acknowledgement if the
    /// uplink asks for one.
    pub(super) fn handle_uplink(
        &mut self,
        now: Instant,
        uplink: &[u8],
        readings: &mut Readings,
    ) -> Option<FrameBytes> {
        let node = frame::node(uplink);
        // The frame holds only the low 16 bits of the number, and numbers never go back.
        let known = self.newest[node].unwrap_or(0);
        let number = known + u32::from(frame::counter(uplink).wrapping_sub(known as u16));
        if self.newest[node].replace(number) == Some(number) {
            readings.redundant += 1;
        } else {
            readings.deliver((node, number), now, frame::payload(uplink));
        }
        frame::is_confirmed(uplink).then(|| frame::acknowledgement(node, number))
    }
}
