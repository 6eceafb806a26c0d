//! Getting logged readings onto the air, until they are acknowledged.
//!
//! Frames are built from flash, and only positions are kept. A frame that still waits for its slot
//! is taken back and rebuilt whenever there is more to send, so a slot always carries all it can.

use core::ops::Range;

use dsme_lora::{Access, Delivery, MAX_PAYLOAD, Ticket};
use heapless::Vec;
use icn_dsme::{MAX_PACKET, Profile, StreamId, fragment};
use micros::{Instant, count};

use crate::link::Context;
use crate::log::{Found, Log, Scope};
use crate::packing::{Item, Packed, Source, encode, pack};
use crate::repair::{Repair, Wanted};
use crate::{Counters, Port};

/// Frames whose outcome is awaited. Slots beyond this many in one beacon interval stay empty.
const FLIGHTS: usize = 4;

/// Readings in one frame.
const BATCH: usize = 20;

/// Replies that wait for a frame. A further request is dropped, and the gateway repeats it.
const REPLIES: usize = 8;

/// Tries of one fragment before its packet starts again: the gateway may have lost the rest.
const FRAGMENT_TRIES: u8 = 6;

#[derive(Debug)]
struct Flight {
    /// None once the readings only wait to be marked.
    ticket: Option<Ticket>,
    items: Vec<Item, BATCH>,
}

/// A reading that goes in fragments, each after the last one's acknowledgement. Nothing else is
/// sent meanwhile.
#[derive(Clone, Copy, Debug)]
struct Large {
    item: Item,
    index: usize,
    count: usize,
    tries: u8,
    ticket: Option<Ticket>,
}

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    flights: Vec<Flight, FLIGHTS>,
    large: Option<Large>,
    replies: Vec<Item, REPLIES>,
    repair: Option<Repair>,
    /// Readings of the former declaration that the log has open. They are the oldest, so they go
    /// ahead of the backlog.
    former: Option<Repair>,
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
    pub(crate) fn reply(&mut self, found: Found) -> bool {
        let item = Item::new(found, Source::Reply);
        self.wake();
        self.replies.contains(&item) || self.replies.push(item).is_ok()
    }

    /// Ignored while an earlier range is under way: the collector asks until it has all.
    pub(crate) fn resend(&mut self, port: &dyn Port, log: &Log, id: StreamId, numbers: Range<u32>) {
        let wanted = Wanted::Numbers(id, numbers);
        (self.repair).get_or_insert_with(|| Repair::new(port, log, Scope::Current, wanted));
        self.wake();
    }

    /// Ends a repair that has nothing more to send, and gives it.
    pub(crate) fn take_repaired(&mut self, port: &dyn Port, log: &Log) -> Option<Repair> {
        let flying = self.flying().any(|item| item.source == Source::Repair);
        self.repair
            .take_if(|repair| !flying && repair.rest(port, log).next().is_none())
    }

    pub(crate) fn send_former(&mut self, repair: Repair) {
        self.former = Some(repair);
        self.wake();
    }

    /// Like [`Self::take_repaired`], for the readings of a former declaration.
    pub(crate) fn take_former(&mut self, port: &dyn Port, log: &Log) -> Option<Repair> {
        let flying = self.flying().any(|item| item.source == Source::Former);
        self.former
            .take_if(|former| !flying && former.rest(port, log).next().is_none())
    }

    /// Frames that the MAC already has still go out.
    pub(crate) fn stop_former(&mut self) {
        self.former = None;
        (self.large).take_if(|large| large.item.source == Source::Former);
        self.wake();
    }

    /// Notes what became of a frame. Without custody, a reading has only one chance.
    pub(crate) fn on_sent(
        &mut self,
        ticket: Ticket,
        delivery: Delivery,
        profile: &Profile,
        counters: &mut Counters,
    ) {
        let custody = profile.custody;
        let mut count_packets = |items: &[Item]| {
            for item in items.iter().filter(|item| !item.is_health) {
                let indicated = profile.mapping.indication.is_some();
                match (delivery, item.source) {
                    (Delivery::NotSent, _) => {}
                    (_, Source::Backlog) if indicated => count(&mut counters.air_interests),
                    _ => count(&mut counters.air_data),
                }
            }
        };
        let arrived = matches!(delivery, Delivery::Acknowledged | Delivery::Unconfirmed);
        if let Some(mut large) = self.large.take_if(|large| large.ticket == Some(ticket)) {
            large.ticket = None;
            (large.index, large.tries) = match (arrived, large.tries + 1) {
                (true, _) => (large.index + 1, 0),
                (false, FRAGMENT_TRIES) => (0, 0),
                (false, tries) => (large.index, tries),
            };
            if large.index == large.count || !(arrived || custody) {
                count_packets(&[large.item]);
                self.launch(None, &[large.item]);
            } else {
                self.large = Some(large);
            }
        } else if let Some(at) = self.flights.iter().position(|f| f.ticket == Some(ticket)) {
            count_packets(&self.flights[at].items);
            if arrived || !custody {
                self.flights[at].ticket = None;
            } else {
                self.recall(at);
            }
        }
    }

    /// A new gateway has none of the fragments so far.
    pub(crate) fn restart_fragments(&mut self) {
        if let Some(large) = &mut self.large {
            (large.index, large.tries, large.ticket) = (0, 0, None);
        }
    }

    /// Marks readings that need no more sending. Each stays in its flight until its mark is in
    /// flash, or it would look unsent.
    pub(crate) fn mark(&mut self, port: &dyn Port, log: &mut Log) {
        while let Some(at) = self.flights.iter().position(|f| f.ticket.is_none()) {
            let items = &mut self.flights[at].items;
            match items.last() {
                Some(item) if log.mark(port, item.position) => _ = items.pop(),
                Some(_) => return,
                None => {
                    self.flights.remove(at);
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
        if let Some(large) = self.large {
            if large.ticket.is_none() {
                self.send_alone(cx, log, large);
            }
            return;
        }
        log.trim_backlog(cx.port);
        if self.candidates(cx.port, log).is_empty() {
            return;
        }
        let mapping = cx.profile.mapping;
        let uses_slots = mapping.indication.unwrap_or(mapping.data_up) == Access::Slot;
        // A reply that goes another way than indications neither waits for one nor displaces it.
        let goes_apart = mapping.indication.is_some_and(|way| way != mapping.data_up);
        let queued = self.flights.iter().rposition(|f| f.ticket.is_some());
        if let Some(at) = queued.filter(|_| !goes_apart || self.replies.is_empty()) {
            if !uses_slots {
                return;
            }
            let ticket = self.flights[at].ticket;
            if cx.mac(|mac| ticket.is_some_and(|ticket| mac.cancel(ticket))) {
                self.recall(at);
            }
        }
        if self.flights.is_full() {
            return;
        }
        let candidates = self.candidates(cx.port, log);
        let taken = self.send_first(cx, log, &candidates, counters);
        if uses_slots && taken > 0 && (taken < candidates.len() || candidates.is_full()) {
            // Nothing tells of a frame's departure before the beacon, so look again after its slot.
            let now = cx.now;
            let end = cx.mac(|mac| Some(mac.next_uplink(now)? + mac.schedule()?.slot()));
            self.due = self.due.or(end);
        }
    }

    /// What is to be sent and is not under way, the most urgent first.
    fn candidates(&self, port: &dyn Port, log: &Log) -> Vec<Item, BATCH> {
        let mut items: Vec<_, BATCH> = self.replies.iter().copied().collect();
        let backlog = log.unsent(port).map(|f| Item::new(f, Source::Backlog));
        let [former, repair] = [
            (&self.former, Source::Former),
            (&self.repair, Source::Repair),
        ]
        .map(|(repair, source)| {
            let rest = repair.iter().flat_map(|repair| repair.rest(port, log));
            rest.map(move |found| Item::new(found, source))
        });
        for next in former.chain(backlog).chain(repair) {
            let same = |other: &Item| other.position == next.position;
            if !self.flying().chain(&items).any(same) && items.push(next).is_err() {
                break;
            }
        }
        items
    }

    /// Queues a frame with the first of `items`, and says how many it has dealt with.
    fn send_first(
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
                self.take(cx.port, log, &[item], false);
                self.launch(None, &[item]);
                return 1;
            }
            Packed::Queued(ticket, taken) => {
                self.launch(Some(ticket), &items[..taken]);
                taken
            }
            Packed::Alone => {
                let large = Large {
                    item,
                    index: 0,
                    count: 0,
                    tries: 0,
                    ticket: None,
                };
                self.send_alone(cx, log, large);
                1
            }
        };
        self.take(cx.port, log, &items[..taken], true);
        taken
    }

    /// Queues one frame of a reading that has a packet of its own.
    #[inline(never)]
    fn send_alone(&mut self, cx: &mut Context<'_>, log: &Log, mut large: Large) {
        let buffers = &mut [[0; MAX_PACKET]; 2];
        let frame = &mut [0; MAX_PAYLOAD][..cx.max_payload()];
        self.large = None;
        let Some(packet) = encode(cx, log, large.item, buffers) else {
            return self.launch(None, &[large.item]);
        };
        large.count = fragment::count(packet.len(), frame.len());
        let tag = large.item.position.to_bits() as u16;
        let payload = fragment::emit(packet, tag, large.index, frame).ok();
        large.ticket = payload.and_then(|payload| cx.send(cx.profile.mapping.data_up, payload));
        match (large.count, large.ticket) {
            (1, Some(ticket)) => self.launch(Some(ticket), &[large.item]),
            _ => self.large = Some(large),
        }
    }

    /// There is always room: nothing is started while the table is full.
    fn launch(&mut self, ticket: Option<Ticket>, items: &[Item]) {
        let items = items.iter().copied().collect();
        let _ = self.flights.push(Flight { ticket, items });
    }

    /// Takes items that are now under way off their queues.
    fn take(&mut self, port: &dyn Port, log: &Log, items: &[Item], are_whole: bool) {
        for item in items {
            self.replies.retain(|reply| reply != item);
            if let Some(repair) = self.repair_of(item) {
                repair.cursor = log.end_of(port, item.position).unwrap_or(repair.cursor);
                repair.found |= are_whole;
            }
        }
    }

    /// Puts a flight's readings back where they came from.
    fn recall(&mut self, at: usize) {
        for item in self.flights.remove(at).items.iter().rev() {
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
            Source::Former => self.former.as_mut(),
            Source::Reply | Source::Backlog => None,
        }
    }

    fn flying(&self) -> impl Iterator<Item = &Item> {
        let large = self.large.iter().map(|large| &large.item);
        self.flights.iter().flat_map(|f| &f.items).chain(large)
    }
}
