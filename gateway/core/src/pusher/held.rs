//! Offering readings straight from RAM, so that the sink's acknowledgement stands in for the flash.
//!
//! A node's frame is acknowledged in the next beacon or never. So whatever the sink has not
//! acknowledged shortly before that beacon is written to flash after all, and stays on offer from there.

use dsme_lora::Receipt;
use micros::{Duration, Instant};

use super::{Push, Pusher, State};
use crate::context::Context;
use crate::recent::Id;
use crate::records::{Key, Stored};
use crate::store::{Location, Store};

/// Writing starts this long before the beacon, which leaves time for a page erase or a signature
/// that is under way, and earlier by `WRITE_TIME` for each reading. Raising them wears the flash
/// more; lowering them makes nodes send frames again.
pub const WRITE_LEAD: Duration = Duration::from_millis(100);
const WRITE_TIME: Duration = Duration::from_millis(4);

/// Which frame's acknowledgement waits for a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Awaited {
    ByNone,
    /// The frame that the intake is still working through.
    ByOpenFrame,
    By(Receipt),
}

impl Pusher<'_> {
    /// Takes a reading to offer from RAM. False if it is to go to flash now.
    #[inline(never)]
    pub(crate) fn hold(&mut self, cx: &Context<'_>, store: &mut Store, it: &Stored<'_>) -> bool {
        let profile = &cx.settings.profile;
        let is_held = profile.custody
            && profile.adaptive_timers
            && profile.mac.beacon_acks
            && self.has_caught_up(store)
            && self.pushes.len() < self.pacing.window()
            && store.hold(cx.seconds(), it);
        if is_held {
            let location = Location::Ram(it.key().into());
            self.pushes
                .extend([Push::new(location, Awaited::ByOpenFrame)]);
        }
        is_held
    }

    /// Whether this reading is on offer from RAM, and so is not safe yet.
    pub(crate) fn is_holding(&self, key: Key) -> bool {
        self.find_held(key.into()).is_some()
    }

    /// The intake has finished a frame. If it has a receipt, the frame is acknowledged as soon as
    /// all its readings are safe.
    pub(crate) fn close_frame(&mut self, cx: &mut Context<'_>, receipt: Option<Receipt>) {
        let awaited = receipt.map_or(Awaited::ByNone, Awaited::By);
        for push in self.pushes.iter_mut() {
            if push.awaited == Awaited::ByOpenFrame {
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
            let position = store.registry[id.index].last_reading;
            if position != before
                && let Some(at) = self.find_held(id)
            {
                store.recent.remove(id);
                self.pushes[at].location = Location::Flash(position);
                self.on_safe(cx, at);
            } else if !store.is_settled() {
                return Instant::NEVER;
            }
            self.writing = None;
        }
        (self.pushes).retain(|push| push.held().is_none() || push.state != State::Delivered);

        // The newest goes first, since the sink may yet acknowledge the oldest.
        let mut held = self.pushes.iter().rev().filter_map(Push::held);
        let Some(id) = held.next() else {
            return Instant::NEVER;
        };
        let lead = WRITE_LEAD + WRITE_TIME * held.count() as u64;
        let start = cx.mac(|mac| mac.next_beacon()) - lead;
        if cx.now < start {
            return start;
        }
        let before = store.registry[id.index].last_reading;
        self.writing = store.append_held(id).then_some((id, before));
        Instant::NEVER
    }

    /// The sink or the flash has this reading.
    pub(super) fn on_safe(&mut self, cx: &mut Context<'_>, at: usize) {
        let awaited = core::mem::replace(&mut self.pushes[at].awaited, Awaited::ByNone);
        self.acknowledge_if_safe(cx, awaited);
    }

    #[inline(never)]
    fn acknowledge_if_safe(&self, cx: &mut Context<'_>, awaited: Awaited) {
        if let Awaited::By(receipt) = awaited
            && self.pushes.iter().all(|push| push.awaited != awaited)
        {
            cx.mac(|mac| mac.acknowledge(receipt));
        }
    }

    fn find_held(&self, id: Id) -> Option<usize> {
        self.pushes.iter().position(|push| push.held() == Some(id))
    }
}
