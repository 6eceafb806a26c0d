//! Readings that the gateway is asking nodes for. However many want one, it is asked for once.

use dsme_lora::{Access, Coordinator, Short, Ticket};
use icn_dsme::{Declaration, Load, Profile, Refusal, StreamName};
use micros::{Duration, Instant, count};

use crate::context::Context;
use crate::downlink::{Downlink, Peer};
use crate::records::Key;
use crate::store::Store;

/// In all, and for one node. Further requests are refused as busy.
const FETCHES: usize = 160;
const PER_NODE: usize = 4;

/// Interests sent for one fetch, under custody. A consumer that asks again starts another.
const ATTEMPTS: u8 = 4;

/// A node's refusal is kept this long, for the consumer that comes back after its WAIT.
const REFUSAL_KEPT: Duration = Duration::from_secs(15);

/// From the end of a frame until its reading can be served: the flash write, with room to spare.
const SETTLING: Duration = Duration::from_millis(20);

/// A compressed Interest, for estimates made before there is one.
const INTEREST_LEN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The coordinator's queue had no room.
    Unsent,
    Queued(Ticket),
    /// The reading should have arrived by then.
    Awaited(Instant),
    Refused(Refusal, Instant),
}

#[derive(Clone, Copy, Debug)]
struct Fetch {
    key: Key,
    state: State,
    attempts: u8,
}

#[derive(Debug, Default)]
pub(crate) struct Fetches(heapless::Vec<Fetch, FETCHES>);

impl Fetches {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn contains(&self, key: Key) -> bool {
        self.0.iter().any(|fetch| fetch.key == key)
    }

    /// False if there are too many.
    pub(crate) fn start(&mut self, key: Key) -> bool {
        let is_open = |fetch: &&Fetch| !matches!(fetch.state, State::Refused(..));
        let open = self.0.iter().filter(is_open);
        let fetch = Fetch {
            key,
            state: State::Unsent,
            attempts: 0,
        };
        open.filter(|fetch| fetch.key.owner == key.owner).count() < PER_NODE
            && self.0.push(fetch).is_ok()
    }

    /// When a fetch's reading should have arrived, or why it will not.
    pub(crate) fn outlook(
        &self,
        cx: &mut Context<'_>,
        peer: Peer<'_>,
        key: Key,
    ) -> Result<Instant, Refusal> {
        let fetch = self.0.iter().find(|fetch| fetch.key == key);
        let now = cx.now;
        let departure = match fetch.ok_or(Refusal::Busy)?.state {
            State::Refused(refusal, _) => return Err(refusal),
            State::Awaited(by) => return Ok(by),
            State::Queued(ticket) => cx.mac(|mac| mac.departure(ticket, now)),
            State::Unsent => cx.mac(|mac| mac.next_downlink(peer.device, now, 1, INTEREST_LEN)),
        };
        Ok(arrival(cx, peer, key, departure.unwrap_or(now)))
    }

    /// The reading has come. False if it had not been asked for.
    pub(crate) fn finish(&mut self, key: Key) -> bool {
        let before = self.0.len();
        self.0.retain(|fetch| fetch.key != key);
        self.0.len() < before
    }

    pub(crate) fn on_refusal(&mut self, cx: &Context<'_>, key: Key, refusal: Refusal) {
        for fetch in self.0.iter_mut().filter(|fetch| fetch.key == key) {
            fetch.state = State::Refused(refusal, cx.after_wire_time(REFUSAL_KEPT));
        }
    }

    pub(crate) fn on_sent(&mut self, cx: &mut Context<'_>, store: &Store<'_>, ticket: Ticket) {
        for fetch in (self.0.iter_mut()).filter(|fetch| fetch.state == State::Queued(ticket)) {
            let by = with_peer(cx, store, fetch.key, |cx, peer| {
                Some(arrival(cx, peer, fetch.key, cx.now))
            });
            fetch.state = State::Awaited(by.unwrap_or(cx.now));
        }
    }

    /// Sends, repeats and gives up, and says when to call again. A full queue ends in a `Sent`
    /// event, so what is unsent needs no deadline.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        downlink: &mut Downlink,
    ) -> Instant {
        let attempts = if cx.settings.profile.custody {
            ATTEMPTS
        } else {
            1
        };
        self.0.retain_mut(|fetch| match fetch.state {
            State::Refused(_, until) => cx.now < until,
            _ if store.registry[fetch.key.owner.index].reachable().is_none() => false,
            State::Awaited(by) if by <= cx.now => {
                count(&mut cx.counters.unanswered);
                fetch.state = State::Unsent;
                fetch.attempts < attempts
            }
            _ => true,
        });
        let mut deadline = Instant::NEVER;
        for at in 0..self.0.len() {
            match self.0[at].state {
                State::Unsent => self.send(cx, store, downlink, at),
                State::Queued(_) => {}
                State::Awaited(until) | State::Refused(_, until) => deadline = deadline.min(until),
            }
        }
        deadline
    }

    fn send(&mut self, cx: &mut Context<'_>, store: &Store<'_>, link: &mut Downlink, at: usize) {
        let key = self.0[at].key;
        let companion = self.0.iter().rev().find_map(|other| match other.state {
            State::Queued(ticket) if other.key.owner == key.owner => Some(ticket),
            _ => None,
        });
        let ticket = with_peer(cx, store, key, |cx, peer| {
            let name = StreamName::of(peer.declaration, key.stream)?.reading(key.number);
            link.interest(cx, peer, name.ok()?.as_name(), companion)
        });
        if let Some(ticket) = ticket {
            self.0[at].state = State::Queued(ticket);
            self.0[at].attempts += 1;
            count(&mut cx.counters.air_interests);
        }
    }
}

fn with_peer<R>(
    cx: &mut Context<'_>,
    store: &Store<'_>,
    key: Key,
    call: impl FnOnce(&mut Context<'_>, Peer<'_>) -> Option<R>,
) -> Option<R> {
    let peer = Peer {
        device: store.registry[key.owner.index].reachable()?,
        declaration: &store.registration(cx.port, key.owner.index)?.declaration,
    };
    call(cx, peer)
}

/// When the gateway will hold a reading that the node has ready at `ready`.
pub(crate) fn arrival(cx: &mut Context<'_>, peer: Peer<'_>, key: Key, ready: Instant) -> Instant {
    let profile = &cx.settings.profile;
    let load = load_of(peer.declaration, key);
    cx.mac(|mac| last_frame_end(mac, profile, peer.device, load, ready)) + SETTLING
}

fn load_of(declaration: &Declaration, key: Key) -> Option<Load> {
    declaration.stream(key.stream).map(|stream| stream.load)
}

fn last_frame_end(
    mac: &Coordinator<'_>,
    profile: &Profile,
    device: Short,
    load: Option<Load>,
    mut ready: Instant,
) -> Instant {
    let schedule = mac.schedule();
    let frames = load.map_or(1, |load| load.frames(profile, &schedule));
    if profile.mapping.interest_down != Access::Slot {
        // Contention may put the Interest off until the next CAP.
        ready += schedule.superframe();
    }
    if profile.mapping.data_up != Access::Slot {
        return ready + schedule.superframe() * (1 + frames);
    }
    // A fragment waits for the beacon that acknowledges the one before.
    let pause = match profile.mac.beacon_acks {
        true => schedule.beacon_interval() - schedule.slot(),
        false => Duration::ZERO,
    };
    let slot_after = |after| mac.next_uplink(device, after).unwrap_or(after);
    let last = (1..frames).fold(slot_after(ready), |slot, _| slot_after(slot + pause));
    last + schedule.slot()
}
