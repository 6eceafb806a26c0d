//! Requests readings from nodes. However many consumers want a reading, its node is asked once.

use dsme_lora::{ChannelAccess, FrameHandle};
use icn_dsme::{Refusal, StreamName};
use micros::{Duration, Instant, count};

use super::forecast;
use super::node_link::{NodeLink, Peer};
use crate::context::Context;
use crate::custody::{NodeTable, Owner, ReadingKey, Store};
use crate::downlink::{MAX_EARLY_FRAMES, QUEUE_LEAD};

/// The most fetches in all, and the most that are open for one node.
const MAX_FETCHES: usize = 160;
const MAX_PER_NODE: usize = 4;

/// Fetches from silent nodes are evicted to keep this many entries free for the other nodes.
const RESERVED_ENTRIES: usize = 16;

/// The most Interests that are sent for one fetch under custody. Without custody only one is sent.
/// A consumer that asks again afterwards starts a new fetch.
const MAX_ATTEMPTS: u8 = 4;

/// A node's refusal is kept this long, for the consumer that returns after its WAIT.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(15);

/// The typical length of a compressed Interest, for estimates that are made before it is built.
const INTEREST_LEN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The next poll queues the Interest.
    Unsent,
    /// The coordinator's queue had no room. The fetch is retried when a frame has been sent.
    Blocked,
    /// The node is silent, so its Interest is not queued before this instant, which is just before
    /// its slot. Frames for other nodes can take that slot first.
    Postponed(Instant),
    /// The Interest is in this frame of the coordinator's queue.
    Queued(FrameHandle),
    /// The Interest has been sent, and the reading should arrive by this instant.
    Awaited(Instant),
    /// The node has refused. The entry is dropped at this instant.
    Refused(Refusal, Instant),
}

#[derive(Clone, Copy, Debug)]
struct Fetch {
    key: ReadingKey,
    state: State,
    /// How many Interests have been queued.
    attempts: u8,
}

impl Fetch {
    /// Returns whether the fetch is for this node, and the node has not refused it.
    fn is_open_to(&self, owner: Owner) -> bool {
        self.key.owner == owner && !matches!(self.state, State::Refused(..))
    }
}

/// The fetches, oldest first. When a limit is reached, further requests are refused as busy.
#[derive(Debug, Default)]
pub(crate) struct Fetches(heapless::Vec<Fetch, MAX_FETCHES>);

impl Fetches {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn contains(&self, key: ReadingKey) -> bool {
        self.0.iter().any(|fetch| fetch.key == key)
    }

    /// Returns the last queued frame that carries an Interest for a node.
    pub(crate) fn last_frame(&self, owner: Owner) -> Option<FrameHandle> {
        self.0.iter().rev().find_map(|fetch| match fetch.state {
            State::Queued(frame) if fetch.key.owner == owner => Some(frame),
            _ => None,
        })
    }

    /// Returns whether another fetch from this node can be started.
    pub(super) fn has_room_for(&self, owner: Owner) -> bool {
        let open = self.0.iter().filter(|fetch| fetch.is_open_to(owner));
        open.count() < MAX_PER_NODE && !self.0.is_full()
    }

    /// Adds a fetch for the next poll to send. Returns false if there is no room.
    pub(super) fn start(&mut self, key: ReadingKey) -> bool {
        let fetch = Fetch {
            key,
            state: State::Unsent,
            attempts: 0,
        };
        self.has_room_for(key.owner) && self.0.push(fetch).is_ok()
    }

    /// Ends the fetch of a reading that has arrived. Returns false if there was none.
    pub(super) fn finish(&mut self, key: ReadingKey) -> bool {
        let before = self.0.len();
        self.0.retain(|fetch| fetch.key != key);
        self.0.len() < before
    }

    /// Returns when a fetch's reading should have arrived, or why it will not arrive.
    pub(super) fn expected_arrival(
        &self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        key: ReadingKey,
    ) -> Result<Instant, Refusal> {
        let at = self.0.iter().position(|fetch| fetch.key == key);
        let at = at.ok_or(Refusal::Busy)?;
        let (now, device) = (cx.now, store.nodes()[key.owner.index].registered_device());
        let departure = match self.0[at].state {
            State::Refused(refusal, _) => return Err(refusal),
            State::Awaited(by) => return Ok(by),
            State::Queued(frame) => cx.mac(|mac| mac.departure_time(frame, now)),
            State::Unsent | State::Blocked | State::Postponed(_) => {
                cx.mac(|mac| mac.next_downlink(device?, now, 1, INTEREST_LEN))
            }
        };
        Ok(self.arrival_after(cx, store, at, departure.unwrap_or(now)))
    }

    /// Records that a node will not send a reading.
    pub(super) fn handle_refusal(&mut self, cx: &Context<'_>, key: ReadingKey, refusal: Refusal) {
        for fetch in self.0.iter_mut().filter(|fetch| fetch.key == key) {
            fetch.state = State::Refused(refusal, cx.after_host_time(REFUSAL_LIFETIME));
        }
    }

    /// Handles the coordinator's report that a frame has left its queue. That also makes room for
    /// blocked fetches.
    pub(super) fn handle_sent(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        sent: FrameHandle,
    ) {
        for at in 0..self.0.len() {
            self.0[at].state = match self.0[at].state {
                State::Blocked => State::Unsent,
                State::Queued(frame) if frame == sent => {
                    State::Awaited(self.arrival_after(cx, store, at, cx.now))
                }
                state => state,
            };
        }
    }

    /// Runs the fetches' timers, queues the Interests that are due, and returns the next deadline.
    #[inline(never)]
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        link: &mut NodeLink,
    ) -> Instant {
        self.handle_timeouts(cx, store.nodes_mut());
        let mut deadline = Instant::NEVER;
        for at in 0..self.0.len() {
            if self.0[at].state == State::Unsent {
                match self.postponement(cx, store.nodes(), self.0[at].key.owner) {
                    Some(until) => self.0[at].state = State::Postponed(until),
                    None => self.send(cx, store, link, at),
                }
            }
            if let State::Postponed(until) | State::Awaited(until) | State::Refused(_, until) =
                self.0[at].state
            {
                deadline = deadline.min(until);
            }
        }
        deadline
    }

    /// Drops the fetches that are over, and sets those that need another Interest to `Unsent`.
    fn handle_timeouts(&mut self, cx: &mut Context<'_>, nodes: &mut NodeTable<'_>) {
        let custody = cx.settings.profile.custody;
        let max_attempts = if custody { MAX_ATTEMPTS } else { 1 };
        let is_crowded = self.0.len() + RESERVED_ENTRIES > MAX_FETCHES;
        self.0.retain_mut(|fetch| {
            let node = &mut nodes[fetch.key.owner.index];
            match fetch.state {
                State::Refused(_, until) => cx.now < until,
                _ if node.registered_device().is_none() => false,
                State::Awaited(by) if by <= cx.now => {
                    count(&mut cx.counters.unanswered);
                    forecast::assume_empty_ledger(cx, node);
                    node.set_silent(custody);
                    fetch.state = State::Unsent;
                    fetch.attempts < max_attempts
                }
                State::Queued(_) => true,
                _ if is_crowded && node.is_silent() => {
                    count(&mut cx.counters.displaced_requests);
                    false
                }
                State::Postponed(until) if until <= cx.now || !node.is_silent() => {
                    fetch.state = State::Unsent;
                    true
                }
                _ => true,
            }
        });
    }

    /// Returns until when an Interest for a silent node must wait, so that it takes neither a
    /// shared slot nor room in the coordinator's queue from another node.
    fn postponement(
        &self,
        cx: &mut Context<'_>,
        nodes: &NodeTable<'_>,
        owner: Owner,
    ) -> Option<Instant> {
        let (node, now) = (&nodes[owner.index], cx.now);
        let uses_slots = cx.settings.profile.mapping.interest_down == ChannelAccess::Slot;
        let device = (node.registered_device())
            .filter(|_| node.is_silent() && uses_slots && self.last_frame(owner).is_none())?;
        let is_early = |it: &&Fetch| {
            matches!(it.state, State::Queued(_)) && nodes[it.key.owner.index].is_silent()
        };
        let is_crowded = self.0.iter().filter(is_early).count() >= MAX_EARLY_FRAMES;
        let slot = cx.mac(|mac| {
            (is_crowded || mac.allocation_of(device)?.shares_downlink()).then_some(())?;
            mac.next_downlink(device, now, 0, INTEREST_LEN)
        })?;
        Some(slot - QUEUE_LEAD).filter(|&until| now < until)
    }

    /// Queues a fetch's Interest, in the frame of the node's other Interests if it fits.
    fn send(&mut self, cx: &mut Context<'_>, store: &Store<'_>, link: &mut NodeLink, at: usize) {
        let key = self.0[at].key;
        let append_to = self.last_frame(key.owner);
        let mut queue = || {
            let peer = Peer {
                device: store.nodes()[key.owner.index].registered_device()?,
                declaration: &store
                    .registration(cx.platform, key.owner.index)?
                    .declaration,
            };
            let name = StreamName::of(peer.declaration, key.stream)?.reading_name(key.number);
            link.send_interest(cx, peer, name.ok()?.as_name(), append_to)
        };
        self.0[at].state = State::Blocked;
        if let Some(frame) = queue() {
            self.0[at].state = State::Queued(frame);
            self.0[at].attempts += 1;
            count(&mut cx.counters.air_interests);
        }
    }

    /// Returns when a fetch's reading should arrive, if its Interest is sent at `departure`.
    fn arrival_after(
        &self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        at: usize,
        departure: Instant,
    ) -> Instant {
        let ReadingKey { owner, stream, .. } = self.0[at].key;
        let registration = store.registration(cx.platform, owner.index);
        let load = registration.and_then(|it| Some(it.declaration.stream(stream)?.load));
        let ahead = self.0[..at].iter().filter(|fetch| fetch.is_open_to(owner));
        let node = &store.nodes()[owner.index];
        forecast::arrival(cx, node, load, departure, ahead.count())
    }
}
