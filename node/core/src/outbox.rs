//! Getting logged readings onto the air, until they are acknowledged.
//!
//! Frames are built from flash, and only positions are kept. A frame that still waits for its slot
//! is taken back and rebuilt whenever there is more to send, so a slot always carries all it can.

use core::ops::Range;

use dsme_lora::{ChannelAccess, TxStatus, MAX_PAYLOAD, FrameHandle};
use heapless::Vec;
use icn_dsme::{MAX_PACKET, Profile, StreamId, fragment};
use micros::{Instant, count};

use crate::context::Context;
use crate::log::{ReadingRecord, Log, Scope};
use crate::packing::{Item, Packed, Source, encode_packet, pack};
use crate::repair::{Repair, Selection};
use crate::{Counters, Platform};

/// Frames whose outcome is awaited. Slots beyond this many in one beacon interval stay empty.
const MAX_FRAMES: usize = 4;

/// Readings in one frame.
const MAX_FRAME_READINGS: usize = 20;

/// Replies that wait for a frame. A further request is dropped, and the gateway repeats it.
const MAX_REPLIES: usize = 8;

/// Tries of one fragment before its packet starts again: the gateway may have lost the rest.
const MAX_FRAGMENT_TRIES: u8 = 6;

#[derive(Debug)]
struct PendingFrame {
    /// None once the readings only wait to be marked.
    ticket: Option<FrameHandle>,
    items: Vec<Item, MAX_FRAME_READINGS>,
}

/// A reading that goes in fragments, each after the last one's acknowledgement. Nothing else is
/// sent meanwhile.
#[derive(Clone, Copy, Debug)]
struct FragmentedReading {
    item: Item,
    index: usize,
    count: usize,
    tries: u8,
    ticket: Option<FrameHandle>,
}

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    frames: Vec<PendingFrame, MAX_FRAMES>,
    fragmented: Option<FragmentedReading>,
    replies: Vec<Item, MAX_REPLIES>,
    repair: Option<Repair>,
    /// Readings of the former declaration that the log has open. They are the oldest, so they go
    /// ahead of the backlog.
    previous: Option<Repair>,
    /// When to look again at what can be sent.
    due: Option<Instant>,
}

impl Outbox {
    pub(crate) fn deadline(&self) -> Instant {
        self.due.unwrap_or(Instant::NEVER)
    }

    /// There may be something new to send, or new room for it.
    pub(crate) fn wake(&mut self) {
        self.due = Some(Instant::ZERO);
    }

    /// Sends a reading ahead of the backlog. False if too many wait.
    pub(crate) fn reply(&mut self, found: ReadingRecord) -> bool {
        let item = Item::new(found, Source::Reply);
        self.wake();
        self.replies.contains(&item) || self.replies.push(item).is_ok()
    }

    /// Ignored while an earlier range is under way: the collector asks until it has all.
    pub(crate) fn resend(&mut self, port: &dyn Platform, log: &Log, id: StreamId, numbers: Range<u32>) {
        let wanted = Selection::Numbers(id, numbers);
        (self.repair).get_or_insert_with(|| Repair::new(port, log, Scope::Current, wanted));
        self.wake();
    }

    /// Ends a repair that has nothing more to send, and gives it.
    pub(crate) fn take_finished_repair(&mut self, port: &dyn Platform, log: &Log) -> Option<Repair> {
        let flying = self.in_flight().any(|item| item.source == Source::Repair);
        self.repair
            .take_if(|repair| !flying && repair.remaining(port, log).next().is_none())
    }

    pub(crate) fn send_previous(&mut self, repair: Repair) {
        self.previous = Some(repair);
        self.wake();
    }

    /// Like [`Self::take_repaired`], for the readings of a former declaration.
    pub(crate) fn take_finished_previous(&mut self, port: &dyn Platform, log: &Log) -> Option<Repair> {
        let flying = self.in_flight().any(|item| item.source == Source::Previous);
        self.previous
            .take_if(|former| !flying && former.remaining(port, log).next().is_none())
    }

    /// Frames that the MAC already has still go out.
    pub(crate) fn stop_previous(&mut self) {
        self.previous = None;
        (self.fragmented).take_if(|large| large.item.source == Source::Previous);
        self.wake();
    }

    /// Notes what became of a frame. Without custody, a reading has only one chance.
    pub(crate) fn handle_sent(
        &mut self,
        ticket: FrameHandle,
        delivery: TxStatus,
        profile: &Profile,
        counters: &mut Counters,
    ) {
        let custody = profile.custody;
        let mut count_packets = |items: &[Item]| {
            for item in items.iter().filter(|item| !item.is_health) {
                let indicated = profile.mapping.indication.is_some();
                match (delivery, item.source) {
                    (TxStatus::NotSent, _) => {}
                    (_, Source::Backlog) if indicated => count(&mut counters.air_interests),
                    _ => count(&mut counters.air_data),
                }
            }
        };
        let arrived = matches!(delivery, TxStatus::Acknowledged | TxStatus::Unconfirmed);
        if let Some(mut large) = self.fragmented.take_if(|large| large.ticket == Some(ticket)) {
            large.ticket = None;
            (large.index, large.tries) = match (arrived, large.tries + 1) {
                (true, _) => (large.index + 1, 0),
                (false, MAX_FRAGMENT_TRIES) => (0, 0),
                (false, tries) => (large.index, tries),
            };
            if large.index == large.count || !(arrived || custody) {
                count_packets(&[large.item]);
                self.track_frame(None, &[large.item]);
            } else {
                self.fragmented = Some(large);
            }
        } else if let Some(at) = self.frames.iter().position(|f| f.ticket == Some(ticket)) {
            count_packets(&self.frames[at].items);
            if arrived || !custody {
                self.frames[at].ticket = None;
            } else {
                self.requeue(at);
            }
        }
    }

    /// A new gateway has none of the fragments so far.
    pub(crate) fn restart_fragments(&mut self) {
        if let Some(large) = &mut self.fragmented {
            (large.index, large.tries, large.ticket) = (0, 0, None);
        }
    }

    /// Marks readings that need no more sending. Each stays in its flight until its mark is in
    /// flash, or it would look unsent.
    pub(crate) fn mark_delivered(&mut self, port: &dyn Platform, log: &mut Log) {
        while let Some(at) = self.frames.iter().position(|f| f.ticket.is_none()) {
            let items = &mut self.frames[at].items;
            match items.last() {
                Some(item) if log.mark(port, item.position) => _ = items.pop(),
                Some(_) => return,
                None => {
                    self.frames.remove(at);
                    self.wake();
                }
            }
        }
    }

    /// Queues the next frame, if it is time to.
    #[inline(never)]
    pub(crate) fn send(&mut self, cx: &mut Context<'_>, log: &mut Log, counters: &mut Counters) {
        if self.due.take_if(|due| *due <= cx.now).is_none() {
            return;
        }
        if let Some(large) = self.fragmented {
            if large.ticket.is_none() {
                self.send_fragment(cx, log, large);
            }
            return;
        }
        log.trim_backlog(cx.platform);
        if self.candidates(cx.platform, log).is_empty() {
            return;
        }
        let mapping = cx.profile.mapping;
        let uses_slots = mapping.indication.unwrap_or(mapping.data_up) == ChannelAccess::Slot;
        // A reply that goes another way than indications neither waits for one nor displaces it.
        let goes_apart = mapping.indication.is_some_and(|way| way != mapping.data_up);
        let queued = self.frames.iter().rposition(|f| f.ticket.is_some());
        if let Some(at) = queued.filter(|_| !goes_apart || self.replies.is_empty()) {
            if !uses_slots {
                return;
            }
            let ticket = self.frames[at].ticket;
            if cx.mac(|mac| ticket.is_some_and(|ticket| mac.cancel(ticket))) {
                self.requeue(at);
            }
        }
        if self.frames.is_full() {
            return;
        }
        let candidates = self.candidates(cx.platform, log);
        let taken = self.send_frame(cx, log, &candidates, counters);
        if uses_slots && taken > 0 && (taken < candidates.len() || candidates.is_full()) {
            // Nothing tells of a frame's departure before the beacon, so look again after its slot.
            let now = cx.now;
            let end = cx.mac(|mac| Some(mac.next_uplink(now)? + mac.schedule()?.slot()));
            self.due = self.due.or(end);
        }
    }

    /// What is to be sent and is not under way, the most urgent first.
    fn candidates(&self, port: &dyn Platform, log: &Log) -> Vec<Item, MAX_FRAME_READINGS> {
        let mut items: Vec<_, MAX_FRAME_READINGS> = self.replies.iter().copied().collect();
        let backlog = log.unsent(port).map(|f| Item::new(f, Source::Backlog));
        let [former, repair] = [
            (&self.previous, Source::Previous),
            (&self.repair, Source::Repair),
        ]
        .map(|(repair, source)| {
            let rest = repair.iter().flat_map(|repair| repair.remaining(port, log));
            rest.map(move |found| Item::new(found, source))
        });
        for next in former.chain(backlog).chain(repair) {
            let same = |other: &Item| other.position == next.position;
            if !self.in_flight().chain(&items).any(same) && items.push(next).is_err() {
                break;
            }
        }
        items
    }

    /// Queues a frame with the first of `items`, and says how many it has dealt with.
    fn send_frame(
        &mut self,
        cx: &mut Context<'_>,
        log: &Log,
        items: &[Item],
        counters: &mut Counters,
    ) -> usize {
        let Some(&item) = items.first() else {
            return 0;
        };
        let taken = match pack(cx, log, items) {
            Packed::Refused => 0,
            Packed::Torn => {
                count(&mut counters.torn_records);
                self.dequeue(cx.platform, log, &[item], false);
                self.track_frame(None, &[item]);
                return 1;
            }
            Packed::Queued(ticket, taken) => {
                self.track_frame(Some(ticket), &items[..taken]);
                taken
            }
            Packed::NeedsOwnPacket => {
                let large = FragmentedReading {
                    item,
                    index: 0,
                    count: 0,
                    tries: 0,
                    ticket: None,
                };
                self.send_fragment(cx, log, large);
                1
            }
        };
        self.dequeue(cx.platform, log, &items[..taken], true);
        taken
    }

    /// Queues one frame of a reading that has a packet of its own.
    #[inline(never)]
    fn send_fragment(&mut self, cx: &mut Context<'_>, log: &Log, mut large: FragmentedReading) {
        let buffers = &mut [[0; MAX_PACKET]; 2];
        let frame = &mut [0; MAX_PAYLOAD][..cx.max_payload()];
        self.fragmented = None;
        let Some(packet) = encode_packet(cx, log, large.item, buffers) else {
            return self.track_frame(None, &[large.item]);
        };
        large.count = fragment::count(packet.len(), frame.len());
        let tag = large.item.position.to_bits() as u16;
        let payload = fragment::emit(packet, tag, large.index, frame).ok();
        large.ticket = payload.and_then(|payload| cx.send(cx.profile.mapping.data_up, payload));
        match (large.count, large.ticket) {
            (1, Some(ticket)) => self.track_frame(Some(ticket), &[large.item]),
            _ => self.fragmented = Some(large),
        }
    }

    /// There is always room: nothing is started while the table is full.
    fn track_frame(&mut self, ticket: Option<FrameHandle>, items: &[Item]) {
        let items = items.iter().copied().collect();
        let _ = self.frames.push(PendingFrame { ticket, items });
    }

    /// Takes items that are now under way off their queues.
    fn dequeue(&mut self, port: &dyn Platform, log: &Log, items: &[Item], are_whole: bool) {
        for item in items {
            self.replies.retain(|reply| reply != item);
            if let Some(repair) = self.repair_of(item) {
                repair.cursor = log.end_of(port, item.position).unwrap_or(repair.cursor);
                repair.has_found_any |= are_whole;
            }
        }
    }

    /// Puts a flight's readings back where they came from.
    fn requeue(&mut self, at: usize) {
        for item in self.frames.remove(at).items.iter().rev() {
            if let Some(repair) = self.repair_of(item) {
                repair.cursor = repair.cursor.min(item.position);
            } else if item.source == Source::Reply && !self.replies.contains(item) {
                let _ = self.replies.insert(0, *item);
            }
        }
    }

    fn repair_of(&mut self, item: &Item) -> Option<&mut Repair> {
        match item.source {
            Source::Repair => self.repair.as_mut(),
            Source::Previous => self.previous.as_mut(),
            Source::Reply | Source::Backlog => None,
        }
    }

    fn in_flight(&self) -> impl Iterator<Item = &Item> {
        let large = self.fragmented.iter().map(|large| &large.item);
        self.frames.iter().flat_map(|f| &f.items).chain(large)
    }
}
