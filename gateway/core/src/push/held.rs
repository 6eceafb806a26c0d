//! Writes to flash the held readings that the sink is too slow to acknowledge.
//!
//! A busy gateway offers readings straight from RAM, and acknowledges a node's frame once the sink
//! has stored its readings. But only the next beacon can carry that acknowledgement. So a reading
//! that the sink has not acknowledged shortly before that beacon is written to flash after all, and
//! stays on offer from there.

use journal::Position;
use micros::{Duration, Instant};

use super::offers::{Offer, Offers};
use crate::context::Context;
use crate::custody::{Location, RamKey, Store};

/// How long before the next beacon the gateway starts to write a held reading to flash.
///
/// This leaves time for a page erase or a signature that is under way. Raising it wears the flash
/// more; lowering it makes nodes send frames again.
pub const WRITE_LEAD: Duration = Duration::from_millis(100);

/// Writing starts earlier by this much for each further held reading.
const WRITE_TIME: Duration = Duration::from_millis(4);

/// Moves held readings to flash, one at a time.
#[derive(Default)]
pub(super) struct HeldWriter {
    /// The reading that is being written, and the journal position of its node's last reading
    /// before the write. The write is complete when that position changes.
    writing: Option<(RamKey, Position)>,
}

impl HeldWriter {
    /// Completes the last write, and starts the next if the beacon is near. Returns the next
    /// deadline, which is `NEVER` while only the end of a flash operation is awaited.
    #[inline(never)]
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        offers: &mut Offers,
    ) -> Instant {
        if let Some((key, before)) = self.writing {
            let position = store.last_written(key);
            if position != before
                && let Some(at) = offers.find_held(key)
            {
                store.remove_held(key);
                offers[at].location = Location::Flash(position);
                offers.mark_stored(cx, at);
            } else if !store.is_flushed() {
                return Instant::NEVER;
            }
            self.writing = None;
        }
        offers.remove_delivered_from_ram();

        // The newest is written first, since the sink is more likely to acknowledge older ones in
        // time.
        let mut held = offers.iter().rev().filter_map(Offer::ram_key);
        let Some(key) = held.next() else {
            return Instant::NEVER;
        };
        let lead = WRITE_LEAD + WRITE_TIME * held.count() as u64;
        let start = cx.mac(|mac| mac.next_beacon()) - lead;
        if cx.now < start {
            return start;
        }
        let before = store.last_written(key);
        self.writing = store.append_held(key).then_some((key, before));
        Instant::NEVER
    }
}
