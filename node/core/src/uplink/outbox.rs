//! Sends logged readings, and repeats them until they are acknowledged.
//!
//! Frames are built from flash, so RAM holds only log positions. A frame that still waits for its
//! slot is cancelled and rebuilt whenever there is more to send, so that each slot carries as much
//! as it can.

use core::ops::Range;

use dsme_lora::{ChannelAccess, FrameHandle, MAX_PAYLOAD, TxStatus};
use heapless::Vec;
use icn_dsme::{MAX_BATCH_READINGS, MAX_PACKET, Profile, StreamId, fragment};
use micros::{Instant, count};

use super::cursor::{ReadingCursor, Selection};
use super::packing::{Item, Packed, Source, encode_packet, pack};
use crate::context::Context;
use crate::storage::{Log, ReadingRecord, Scope};
use crate::{Counters, Platform};

/// How many frames can await their outcome. Slots beyond this many in one beacon interval stay
/// empty.
const MAX_FRAMES: usize = 4;

/// How many replies can wait for a frame. A further request is dropped, and the gateway repeats it.
const MAX_REPLIES: usize = 8;

/// How often one fragment is tried before its packet starts again from the first, since the gateway
/// may have dropped the earlier fragments.
const MAX_FRAGMENT_TRIES: u8 = 6;

/// The readings of one frame, from when it is queued until they are marked in flash.
#[derive(Debug)]
struct PendingFrame {
    /// The frame's handle in the MAC. `None` once the readings only wait to be marked.
    handle: Option<FrameHandle>,
    items: Vec<Item, MAX_BATCH_READINGS>,
}

/// A reading that is sent in fragments, each after the acknowledgement of the one before. No other
/// reading is sent meanwhile.
#[derive(Clone, Copy, Debug)]
struct FragmentedReading {
    item: Item,
    /// The index of the fragment that is being sent.
    index: usize,
    /// The number of fragments.
    count: usize,
    /// How many times this fragment has failed.
    tries: u8,
    /// The fragment's handle while it is in the MAC's queue.
    handle: Option<FrameHandle>,
}

/// Chooses the readings for each frame, and tracks them until they are delivered.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    frames: Vec<PendingFrame, MAX_FRAMES>,
    fragmented: Option<FragmentedReading>,
    /// Readings that the gateway has requested. They are sent first.
    replies: Vec<Item, MAX_REPLIES>,
    /// The range that the collector has asked for again. It is sent last.
    resend: Option<ReadingCursor>,
    /// Readings of the previous declaration that the log has open. They are the oldest, so they go
    /// ahead of the backlog.
    previous: Option<ReadingCursor>,
    /// When to check again whether a frame can be sent.
    due: Option<Instant>,
}

impl Outbox {
    pub(crate) fn deadline(&self) -> Instant {
        self.due.unwrap_or(Instant::NEVER)
    }

    /// Makes the next poll check for something to send. Call it when there may be a new reading, or
    /// new room for one.
    pub(crate) fn wake(&mut self) {
        self.due = Some(Instant::ZERO);
    }

    /// Queues a requested reading ahead of the backlog. Returns false if too many are waiting.
    pub(super) fn reply(&mut self, found: ReadingRecord) -> bool {
        let item = Item::new(found, Source::Reply);
        self.wake();
        self.replies.contains(&item) || self.replies.push(item).is_ok()
    }

    /// Starts to resend a range of readings. It is ignored while an earlier range is under way; the
    /// collector keeps asking until it has everything.
    pub(crate) fn start_resend(
        &mut self,
        platform: &dyn Platform,
        log: &Log,
        id: StreamId,
        numbers: Range<u32>,
    ) {
        let selection = Selection::Numbers(id, numbers);
        (self.resend)
            .get_or_insert_with(|| ReadingCursor::new(platform, log, Scope::Current, selection));
        self.wake();
    }

    /// Removes and returns the cursor of the resend, once none of its readings is left to send or
    /// in flight.
    pub(crate) fn take_finished_resend(
        &mut self,
        platform: &dyn Platform,
        log: &Log,
    ) -> Option<ReadingCursor> {
        let is_in_flight = self.in_flight().any(|item| item.source == Source::Resend);
        self.resend
            .take_if(|cursor| !is_in_flight && cursor.remaining(platform, log).next().is_none())
    }

    /// Starts to send readings of the previous declaration that the log has open.
    pub(super) fn send_previous(&mut self, cursor: ReadingCursor) {
        self.previous = Some(cursor);
        self.wake();
    }

    /// Like [`Self::take_finished_resend`], for the readings of a previous declaration.
    pub(super) fn take_finished_previous(
        &mut self,
        platform: &dyn Platform,
        log: &Log,
    ) -> Option<ReadingCursor> {
        let is_in_flight = self.in_flight().any(|item| item.source == Source::Previous);
        self.previous
            .take_if(|previous| !is_in_flight && previous.remaining(platform, log).next().is_none())
    }

    /// Stops sending the previous declaration's readings. Frames in the MAC's queue still go out.
    pub(super) fn stop_previous(&mut self) {
        self.previous = None;
        (self.fragmented).take_if(|fragmented| fragmented.item.source == Source::Previous);
        self.wake();
    }

    /// Handles the MAC's report on a frame. Undelivered readings are queued again, but only with
    /// custody.
    pub(crate) fn handle_sent(
        &mut self,
        handle: FrameHandle,
        status: TxStatus,
        profile: &Profile,
        counters: &mut Counters,
    ) {
        let custody = profile.custody;
        let mut count_packets = |items: &[Item]| {
            for item in items.iter().filter(|item| !item.is_health) {
                let indicated = profile.mapping.indication.is_some();
                match (status, item.source) {
                    (TxStatus::NotSent, _) => {}
                    (_, Source::Backlog) if indicated => count(&mut counters.air_interests),
                    _ => count(&mut counters.air_data),
                }
            }
        };
        let arrived = matches!(status, TxStatus::Acknowledged | TxStatus::Unconfirmed);
        if let Some(mut fragmented) = self
            .fragmented
            .take_if(|fragmented| fragmented.handle == Some(handle))
        {
            fragmented.handle = None;
            (fragmented.index, fragmented.tries) = match (arrived, fragmented.tries + 1) {
                (true, _) => (fragmented.index + 1, 0),
                (false, MAX_FRAGMENT_TRIES) => (0, 0),
                (false, tries) => (fragmented.index, tries),
            };
            if fragmented.index == fragmented.count || !(arrived || custody) {
                count_packets(&[fragmented.item]);
                self.track_frame(None, &[fragmented.item]);
            } else {
                self.fragmented = Some(fragmented);
            }
        } else if let Some(index) = self.frames.iter().position(|it| it.handle == Some(handle)) {
            count_packets(&self.frames[index].items);
            if arrived || !custody {
                self.frames[index].handle = None;
            } else {
                self.requeue(index);
            }
        }
    }

    /// Starts a fragmented reading from its first fragment, since a new gateway has none of them.
    pub(crate) fn restart_fragments(&mut self) {
        if let Some(fragmented) = &mut self.fragmented {
            (fragmented.index, fragmented.tries, fragmented.handle) = (0, 0, None);
        }
    }

    /// Marks delivered readings in flash. Each stays in its [`PendingFrame`] until its mark is
    /// written, or it would look unsent.
    pub(crate) fn mark_delivered(&mut self, platform: &dyn Platform, log: &mut Log) {
        while let Some(index) = self.frames.iter().position(|it| it.handle.is_none()) {
            let items = &mut self.frames[index].items;
            match items.last() {
                Some(item) if log.mark(platform, item.position) => _ = items.pop(),
                Some(_) => return,
                None => {
                    self.frames.remove(index);
                    self.wake();
                }
            }
        }
    }

    /// Queues the next frame, if a check is due and there is something to send.
    #[inline(never)]
    pub(crate) fn send(&mut self, cx: &mut Context<'_>, log: &mut Log, counters: &mut Counters) {
        if self.due.take_if(|due| *due <= cx.now).is_none() {
            return;
        }
        if let Some(fragmented) = self.fragmented {
            if fragmented.handle.is_none() {
                self.send_fragment(cx, log, fragmented);
            }
            return;
        }
        log.trim_backlog(cx.platform);
        if self.candidates(cx.platform, log).is_empty() {
            return;
        }
        let mapping = cx.profile.mapping;
        let uses_slots = mapping.indication.unwrap_or(mapping.data_up) == ChannelAccess::Slot;
        // If the mapping sends Indications and readings with different kinds of channel access, a
        // requested reading neither waits for a queued Indication nor cancels it.
        let replies_go_separately = mapping.indication.is_some_and(|way| way != mapping.data_up);
        let queued = self.frames.iter().rposition(|it| it.handle.is_some());
        if let Some(index) = queued.filter(|_| !replies_go_separately || self.replies.is_empty()) {
            if !uses_slots {
                return;
            }
            let handle = self.frames[index].handle;
            if cx.mac(|mac| handle.is_some_and(|handle| mac.cancel(handle))) {
                self.requeue(index);
            }
        }
        if self.frames.is_full() {
            return;
        }
        let candidates = self.candidates(cx.platform, log);
        let taken = self.send_frame(cx, log, &candidates, counters);
        if uses_slots && taken > 0 && (taken < candidates.len() || candidates.is_full()) {
            // More readings are waiting. The MAC reports this frame's outcome only at the next
            // beacon, so the outbox checks again right after the frame's slot.
            let now = cx.now;
            let end = cx.mac(|mac| Some(mac.next_uplink(now)? + mac.schedule()?.slot()));
            self.due = self.due.or(end);
        }
    }

    /// Returns the readings that need sending and are not in flight, the most urgent first.
    fn candidates(&self, platform: &dyn Platform, log: &Log) -> Vec<Item, MAX_BATCH_READINGS> {
        let mut items: Vec<_, MAX_BATCH_READINGS> = self.replies.iter().copied().collect();
        let backlog = log
            .unsent(platform)
            .map(|it| Item::new(it, Source::Backlog));
        let [previous, resend] = [
            (&self.previous, Source::Previous),
            (&self.resend, Source::Resend),
        ]
        .map(|(cursor, source)| {
            let rest = cursor
                .iter()
                .flat_map(|cursor| cursor.remaining(platform, log));
            rest.map(move |found| Item::new(found, source))
        });
        for next in previous.chain(backlog).chain(resend) {
            let same = |other: &Item| other.position == next.position;
            if !self.in_flight().chain(&items).any(same) && items.push(next).is_err() {
                break;
            }
        }
        items
    }

    /// Queues a frame with as many of `items` as fit. Returns how many it has dealt with.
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
            Packed::Unreadable => {
                count(&mut counters.torn_records);
                self.dequeue(cx.platform, log, &[item], false);
                self.track_frame(None, &[item]);
                return 1;
            }
            Packed::Queued(handle, taken) => {
                self.track_frame(Some(handle), &items[..taken]);
                taken
            }
            Packed::NeedsOwnPacket => {
                let fragmented = FragmentedReading {
                    item,
                    index: 0,
                    count: 0,
                    tries: 0,
                    handle: None,
                };
                self.send_fragment(cx, log, fragmented);
                1
            }
        };
        self.dequeue(cx.platform, log, &items[..taken], true);
        taken
    }

    /// Queues the current fragment of a reading that needs a packet of its own. That packet may
    /// turn out to fit one frame.
    #[inline(never)]
    fn send_fragment(
        &mut self,
        cx: &mut Context<'_>,
        log: &Log,
        mut fragmented: FragmentedReading,
    ) {
        let buffers = &mut [[0; MAX_PACKET]; 2];
        let frame = &mut [0; MAX_PAYLOAD][..cx.max_payload()];
        self.fragmented = None;
        let Some(packet) = encode_packet(cx, log, fragmented.item, buffers) else {
            return self.track_frame(None, &[fragmented.item]);
        };
        fragmented.count = fragment::count(packet.len(), frame.len());
        let tag = fragmented.item.position.to_bits() as u16;
        let payload = fragment::emit(packet, tag, fragmented.index, frame).ok();
        fragmented.handle =
            payload.and_then(|payload| cx.send(cx.profile.mapping.data_up, payload));
        match (fragmented.count, fragmented.handle) {
            (1, Some(handle)) => self.track_frame(Some(handle), &[fragmented.item]),
            _ => self.fragmented = Some(fragmented),
        }
    }

    /// Adds a frame to the table. There is always room, since no frame is started while the table
    /// is full.
    fn track_frame(&mut self, handle: Option<FrameHandle>, items: &[Item]) {
        let items = items.iter().copied().collect();
        let _ = self.frames.push(PendingFrame { handle, items });
    }

    /// Removes readings that are now in flight from the reply queue, and advances the cursors past
    /// them.
    fn dequeue(&mut self, platform: &dyn Platform, log: &Log, items: &[Item], are_intact: bool) {
        for item in items {
            self.replies.retain(|reply| reply != item);
            if let Some(cursor) = self.cursor_of(item) {
                cursor.position = log
                    .end_of(platform, item.position)
                    .unwrap_or(cursor.position);
                cursor.has_found_any |= are_intact;
            }
        }
    }

    /// Removes the frame with this index, and returns its readings to their queues.
    fn requeue(&mut self, index: usize) {
        for item in self.frames.remove(index).items.iter().rev() {
            if let Some(cursor) = self.cursor_of(item) {
                cursor.position = cursor.position.min(item.position);
            } else if item.source == Source::Reply && !self.replies.contains(item) {
                let _ = self.replies.insert(0, *item);
            }
        }
    }

    /// Returns the cursor that a reading came from, if any.
    fn cursor_of(&mut self, item: &Item) -> Option<&mut ReadingCursor> {
        match item.source {
            Source::Resend => self.resend.as_mut(),
            Source::Previous => self.previous.as_mut(),
            Source::Reply | Source::Backlog => None,
        }
    }

    /// Iterates over the readings that are queued in the MAC, or await their outcome or mark.
    fn in_flight(&self) -> impl Iterator<Item = &Item> {
        let fragmented = self.fragmented.iter().map(|fragmented| &fragmented.item);
        self.frames
            .iter()
            .flat_map(|it| &it.items)
            .chain(fragmented)
    }
}
