//! Readings that the gateway is asking nodes for. However many want one, it is asked for once.

use dsme_lora::{ChannelAccess, FrameHandle};
use icn_dsme::{Refusal, StreamName};
use micros::{Duration, Instant, count};

use crate::context::Context;
use crate::downlink::{Downlink, MAX_EARLY_FRAMES, QUEUE_LEAD, Peer};
use crate::forecast;
use crate::records::{ReadingKey, Owner};
use crate::store::Store;

/// In all, and for one node. Further requests are refused as busy.
const MAX_FETCHES: usize = 160;
const MAX_PER_NODE: usize = 4;

/// Requests to silent nodes are dropped to keep this many places free for the others.
const RESERVED: usize = 16;

/// Interests sent for one fetch, under custody. A consumer that asks again starts another.
const MAX_ATTEMPTS: u8 = 4;

/// A node's refusal is kept this long, for the consumer that comes back after its WAIT.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(15);

/// A compressed Interest, for estimates made before there is one.
const INTEREST_LEN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Unsent,
    /// The coordinator's queue has no room until it has sent something.
    Blocked,
    /// The node is silent, so it gets only a slot that is still free at this time.
    Postponed(Instant),
    Queued(FrameHandle),
    /// The reading should have arrived by then.
    Awaited(Instant),
    Refused(Refusal, Instant),
}

#[derive(Clone, Copy, Debug)]
struct Fetch {
    key: ReadingKey,
    state: State,
    attempts: u8,
}

impl Fetch {
    fn is_open_to(&self, owner: Owner) -> bool {
        self.key.owner == owner && !matches!(self.state, State::Refused(..))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Fetches(heapless::Vec<Fetch, MAX_FETCHES>);

impl Fetches {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn contains(&self, key: ReadingKey) -> bool {
        self.0.iter().any(|fetch| fetch.key == key)
    }

    /// The last frame that waits with an Interest for a node.
    pub(crate) fn last_frame(&self, owner: Owner) -> Option<FrameHandle> {
        self.0.iter().rev().find_map(|fetch| match fetch.state {
            State::Queued(ticket) if fetch.key.owner == owner => Some(ticket),
            _ => None,
        })
    }

    /// False if there are too many.
    pub(crate) fn start(&mut self, key: ReadingKey) -> bool {
        let open = self.0.iter().filter(|fetch| fetch.is_open_to(key.owner));
        let fetch = Fetch {
            key,
            state: State::Unsent,
            attempts: 0,
        };
        open.count() < MAX_PER_NODE && self.0.push(fetch).is_ok()
    }

    /// When a fetch's reading should have arrived, or why it will not.
    pub(crate) fn expected_arrival(
        &self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        key: ReadingKey,
    ) -> Result<Instant, Refusal> {
        let at = self.0.iter().position(|fetch| fetch.key == key);
        let at = at.ok_or(Refusal::Busy)?;
        let (now, device) = (cx.now, store.nodes[key.owner.index].registered_device());
        let departure = match self.0[at].state {
            State::Refused(refusal, _) => return Err(refusal),
            State::Awaited(by) => return Ok(by),
            State::Queued(ticket) => cx.mac(|mac| mac.departure_time(ticket, now)),
            State::Unsent | State::Blocked | State::Postponed(_) => {
                cx.mac(|mac| mac.next_downlink(device?, now, 1, INTEREST_LEN))
            }
        };
        Ok(self.arrival(cx, store, at, departure.unwrap_or(now)))
    }

    fn arrival(
        &self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        at: usize,
        asked: Instant,
    ) -> Instant {
        let ReadingKey { owner, stream, .. } = self.0[at].key;
        let found = store.registration(cx.platform, owner.index);
        let load = found.and_then(|found| Some(found.declaration.stream(stream)?.load));
        let ahead = self.0[..at].iter().filter(|fetch| fetch.is_open_to(owner));
        forecast::arrival(cx, &store.nodes[owner.index], load, asked, ahead.count())
    }

    /// The reading has come. False if it had not been asked for.
    pub(crate) fn finish(&mut self, key: ReadingKey) -> bool {
        let before = self.0.len();
        self.0.retain(|fetch| fetch.key != key);
        self.0.len() < before
    }

    pub(crate) fn on_refusal(&mut self, cx: &Context<'_>, key: ReadingKey, refusal: Refusal) {
        for fetch in self.0.iter_mut().filter(|fetch| fetch.key == key) {
            fetch.state = State::Refused(refusal, cx.after_wire_time(REFUSAL_LIFETIME));
        }
    }

    pub(crate) fn on_sent(&mut self, cx: &mut Context<'_>, store: &Store<'_>, ticket: FrameHandle) {
        for at in 0..self.0.len() {
            self.0[at].state = match self.0[at].state {
                State::Blocked => State::Unsent,
                State::Queued(t) if t == ticket => {
                    State::Awaited(self.arrival(cx, store, at, cx.now))
                }
                state => state,
            };
        }
    }

    /// Sends, repeats and gives up, and says when to call again.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        downlink: &mut Downlink,
    ) -> Instant {
        let attempts = if cx.settings.profile.custody {
            MAX_ATTEMPTS
        } else {
            1
        };
        let is_crowded = self.0.len() + RESERVED > MAX_FETCHES;
        self.0.retain_mut(|fetch| match fetch.state {
            State::Refused(_, until) => cx.now < until,
            _ if store.nodes[fetch.key.owner.index].registered_device().is_none() => false,
            State::Awaited(by) if by <= cx.now => {
                count(&mut cx.counters.unanswered);
                let member = &mut store.nodes[fetch.key.owner.index];
                forecast::assume_spent(cx, member);
                member.is_silent = cx.settings.profile.custody;
                fetch.state = State::Unsent;
                fetch.attempts < attempts
            }
            State::Queued(_) => true,
            _ if is_crowded && store.nodes[fetch.key.owner.index].is_silent => {
                count(&mut cx.counters.displaced_requests);
                false
            }
            State::Postponed(until)
                if until <= cx.now || !store.nodes[fetch.key.owner.index].is_silent =>
            {
                fetch.state = State::Unsent;
                true
            }
            _ => true,
        });
        let mut deadline = Instant::NEVER;
        for at in 0..self.0.len() {
            if self.0[at].state == State::Unsent {
                match self.postponement(cx, store, self.0[at].key.owner) {
                    Some(until) => self.0[at].state = State::Postponed(until),
                    None => self.send(cx, store, downlink, at),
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

    /// Until when an Interest for a silent node waits, so that it takes neither a shared slot nor
    /// room in the coordinator's queue from another node.
    fn postponement(
        &self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        owner: Owner,
    ) -> Option<Instant> {
        let (member, now) = (&store.nodes[owner.index], cx.now);
        let uses_slots = cx.settings.profile.mapping.interest_down == ChannelAccess::Slot;
        let device = (member.registered_device())
            .filter(|_| member.is_silent && uses_slots && self.last_frame(owner).is_none())?;
        let is_early = |it: &&Fetch| {
            matches!(it.state, State::Queued(_)) && store.nodes[it.key.owner.index].is_silent
        };
        let is_crowded = self.0.iter().filter(is_early).count() >= MAX_EARLY_FRAMES;
        let slot = cx.mac(|mac| {
            (is_crowded || mac.allocation_of(device)?.shares_downlink()).then_some(())?;
            mac.next_downlink(device, now, 0, INTEREST_LEN)
        })?;
        Some(slot - QUEUE_LEAD).filter(|&until| now < until)
    }

    fn send(&mut self, cx: &mut Context<'_>, store: &Store<'_>, link: &mut Downlink, at: usize) {
        let key = self.0[at].key;
        let companion = self.last_frame(key.owner);
        let mut queue = || {
            let peer = Peer {
                device: store.nodes[key.owner.index].registered_device()?,
                declaration: &store.registration(cx.platform, key.owner.index)?.declaration,
            };
            let name = StreamName::of(peer.declaration, key.stream)?.reading_name(key.number);
            link.interest(cx, peer, name.ok()?.as_name(), companion)
        };
        self.0[at].state = State::Blocked;
        if let Some(ticket) = queue() {
            self.0[at].state = State::Queued(ticket);
            self.0[at].attempts += 1;
            count(&mut cx.counters.air_interests);
        }
    }
}
