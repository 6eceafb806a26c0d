//! Offering readings straight from RAM, so that the sink's acknowledgement stands in for the flash.
//!
//! A node's frame is acknowledged in the next beacon or never. So whatever the sink has not
//! acknowledged shortly before that beacon is written to flash after all, and stays on offer from there.

use dsme_lora::AckToken;
use micros::{Duration, Instant};

use super::{Offer, Pusher, State};
use crate::context::Context;
use crate::recent::RamKey;
use crate::records::{ReadingKey, ReadingRecord};
use crate::store::{Location, Store};

/// Writing starts this long before the beacon, which leaves time for a page erase or a signature
/// that is under way, and earlier by `WRITE_TIME` for each reading. Raising them wears the flash
/// more; lowering them makes nodes send frames again.
pub const WRITE_LEAD: Duration = Duration::from_millis(100);
const WRITE_TIME: Duration = Duration::from_millis(4);

/// Which frame's acknowledgement waits for a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PendingAck {
    None,
    /// The frame that the intake is still working through.
    CurrentFrame,
    Frame(AckToken),
}

impl Pusher<'_> {
    /// Takes a reading to offer from RAM. False if it is to go to flash now.
    #[inline(never)]
    pub(crate) fn hold(&mut self, cx: &Context<'_>, store: &mut Store, it: &ReadingRecord<'_>) -> bool {
        let profile = &cx.settings.profile;
        let is_held = profile.custody
            && profile.adaptive_timers
            && profile.mac.beacon_acks
            && self.has_caught_up(store)
            && self.offers.len() < self.pacing.window()
            && store.hold(cx.seconds(), it);
        if is_held {
            let location = Location::Ram(it.key().into());
            self.offers
                .extend([Offer::new(location, PendingAck::CurrentFrame)]);
        }
        is_held
    }

    /// Whether this reading is on offer from RAM, and so is not safe yet.
    pub(crate) fn is_holding(&self, key: ReadingKey) -> bool {
        self.find_held(key.into()).is_some()
    }

    /// The intake has finished a frame. If it has a receipt, the frame is acknowledged as soon as
    /// all its readings are safe.
    pub(crate) fn close_frame(&mut self, cx: &mut Context<'_>, receipt: Option<AckToken>) {
        let awaited = receipt.map_or(PendingAck::None, PendingAck::Frame);
        for push in self.offers.iter_mut() {
            if push.awaited == PendingAck::CurrentFrame {
                push.awaited = awaited;
            }
        }
        self.acknowledge_if_safe(cx, awaited);
    }

    /// Follows up the last write, and starts the next if the beacon is near. Call it before anything
    /// else appends a reading. Says when to call again; the end of a flash operation is another
    /// such time.
    #[inline(never)]
    pub(crate) fn write_held(&mut self, cx: &mut Context<'_>, store: &mut Store<'_>) -> Instant {
        if let Some((id, before)) = self.writing {
            let position = store.nodes[id.index].last_reading;
            if position != before
                && let Some(at) = self.find_held(id)
            {
                store.ram.remove(id);
                self.offers[at].location = Location::Flash(position);
                self.on_safe(cx, at);
            } else if !store.is_settled() {
                return Instant::NEVER;
            }
            self.writing = None;
        }
        (self.offers).retain(|push| push.held().is_none() || push.state != State::Delivered);

        // The newest goes first, since the sink may yet acknowledge the oldest.
        let mut held = self.offers.iter().rev().filter_map(Offer::held);
        let Some(id) = held.next() else {
            return Instant::NEVER;
        };
        let lead = WRITE_LEAD + WRITE_TIME * held.count() as u64;
        let start = cx.mac(|mac| mac.next_beacon()) - lead;
        if cx.now < start {
            return start;
        }
        let before = store.nodes[id.index].last_reading;
        self.writing = store.append_held(id).then_some((id, before));
        Instant::NEVER
    }

    /// The sink or the flash has this reading.
    pub(super) fn on_safe(&mut self, cx: &mut Context<'_>, at: usize) {
        let awaited = core::mem::replace(&mut self.offers[at].awaited, PendingAck::None);
        self.acknowledge_if_safe(cx, awaited);
    }

    #[inline(never)]
    fn acknowledge_if_safe(&self, cx: &mut Context<'_>, awaited: PendingAck) {
        if let PendingAck::Frame(receipt) = awaited
            && self.offers.iter().all(|push| push.awaited != awaited)
        {
            cx.mac(|mac| mac.acknowledge(receipt));
        }
    }

    fn find_held(&self, id: RamKey) -> Option<usize> {
        self.offers.iter().position(|push| push.held() == Some(id))
    }
}
