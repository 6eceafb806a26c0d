//! Reflexive push: offering readings to the sink, oldest first, until it acknowledges them.

mod held;
mod pacing;

use icn_dsme::push::Trigger;
use icn_dsme::{StreamName, name_from_words};
use journal::Position;
use managed::Managed;
use micros::{Duration, Instant, count};
use ndn::{Name, NameBuf, reflexive};
use trust::SinkKey;

use self::held::PendingAck;
pub use self::held::WRITE_LEAD;
pub use self::pacing::MAX_OFFERS;
use self::pacing::Pacing;
use crate::context::{Context, backoff};
use crate::recent::RamKey;
use crate::store::{Location, Store};

/// While the sink is silent, one reading at a time is offered, with at most this pause.
const MAX_BACKOFF: Duration = Duration::from_secs(8);

/// Bytes that the serial line adds to a packet.
const FRAMING: usize = 20;

/// A wrapped reading has the same names as its trigger. Besides its value, it is about this many
/// bytes longer.
const WRAPPING: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Waiting,
    Offered,
    /// It only remains to mark the record.
    Delivered,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    location: Location,
    awaited: PendingAck,
    state: State,
    /// Of the latest offer, as are the fields below. A late acknowledgement of it still counts.
    prefix: Option<reflexive::Prefix>,
    number: u32,
    /// About how many bytes the reading takes on the serial line.
    size: u16,
    /// When its first trigger was sent, how many have been, and when the next is due.
    first_sent: Instant,
    tries: u8,
    due: Instant,
    /// Whether the sink has asked for the reading.
    is_fetched: bool,
}

impl Offer {
    fn new(location: Location, awaited: PendingAck) -> Self {
        Self {
            location,
            awaited,
            state: State::Waiting,
            prefix: None,
            number: 0,
            size: 0,
            first_sent: Instant::ZERO,
            tries: 0,
            due: Instant::ZERO,
            is_fetched: false,
        }
    }

    fn held(&self) -> Option<RamKey> {
        match self.location {
            Location::Ram(id) => Some(id),
            Location::Flash(_) => None,
        }
    }

    fn position(&self) -> Option<Position> {
        match self.location {
            Location::Flash(position) => Some(position),
            Location::Ram(_) => None,
        }
    }
}

/// The readings in the window. Further ones wait in flash.
pub(crate) type Offers = heapless::Vec<Offer, MAX_OFFERS>;

pub(crate) struct Pusher<'a> {
    offers: Managed<'a, Offers>,
    pacing: Pacing,
    /// Readings in flash before this are delivered or in the window.
    cursor: Position,
    /// The record that was marked last, whose mark may not be in flash yet.
    marked: Option<Position>,
    /// The held reading that is being written, and where its node's last reading lay before.
    writing: Option<(RamKey, Position)>,
    /// Offers in a row that came to nothing.
    failures: u8,
    paused_until: Instant,
}

impl<'a> Pusher<'a> {
    pub(crate) fn new(pushes: Managed<'a, Offers>) -> Self {
        Self {
            offers: pushes,
            pacing: Pacing::default(),
            cursor: Position::START,
            marked: None,
            writing: None,
            failures: 0,
            paused_until: Instant::ZERO,
        }
    }

    /// Whether every reading that awaits the sink is on offer.
    pub(crate) fn has_caught_up(&self, store: &Store<'_>) -> bool {
        self.failures == 0 && store.backlog() as usize <= self.pacing.window()
    }

    /// Takes an Interest, and gives the reading on offer that it asks for: by a reflexive name
    /// prefix, or by the reading's own name.
    #[inline(never)]
    pub(crate) fn on_interest(
        &mut self,
        cx: &Context<'_>,
        store: &Store<'_>,
        name: Name<'_>,
    ) -> Option<Location> {
        let at = match reflexive::prefix_of(name) {
            Some(prefix) => self.find(prefix.value)?,
            None => self.named(cx, store, name)?,
        };
        let push = &mut self.offers[at];
        match core::mem::replace(&mut push.is_fetched, true) {
            false => self.pacing.measure(cx, push.first_sent, push.tries),
            true => self.pacing.book_line(cx, push.size.into()),
        }
        push.due = self.pacing.after_fetch(cx, push.first_sent).unwrap_or(push.due);
        Some(push.location)
    }

    /// The store's search by name may miss a reading on offer: its node may have other streams or
    /// numbers by now, or the gateway another site.
    fn named(&self, cx: &Context<'_>, store: &Store<'_>, name: Name<'_>) -> Option<usize> {
        let (_, number) = StreamName::parse_with_number(name)?;
        let has_the_name = |push: &Offer| {
            let profile = &cx.settings.profile;
            let found = store.with_reading(cx.platform, profile, push.location, |r, _| r.name().ok());
            found.is_some_and(|found| found.as_name() == name)
        };
        (self.offers.iter())
            .position(|push| push.prefix.is_some() && push.number == number && has_the_name(push))
    }

    /// Gives the reading that the sink has stored.
    pub(crate) fn on_acknowledgement(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        prefix: &[u8],
    ) -> Option<Location> {
        let at = self.find(prefix)?;
        self.offers[at].state = State::Delivered;
        if let Some(id) = self.offers[at].held() {
            store.deliver_held(id);
            count(&mut cx.counters.pushed_from_ram);
        }
        self.on_safe(cx, at);
        self.pacing.on_acknowledgement(cx);
        self.resume();
        Some(self.offers[at].location)
    }

    pub(crate) fn on_nack(&mut self, cx: &mut Context<'_>, prefix: &[u8]) {
        let at = self.find(prefix);
        if let Some(at) = at.filter(|&at| self.offers[at].state != State::Waiting) {
            self.fail(cx, at);
        }
    }

    pub(crate) fn resume(&mut self) {
        (self.failures, self.paused_until) = (0, Instant::ZERO);
    }

    /// Says when to call again; the end of a flash operation is another such time.
    #[inline(never)]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, store: &mut Store<'_>) -> Instant {
        let write_at = self.write_held(cx, store);
        let Some(sink) = cx.settings.sink().filter(|_| cx.can_reach_sink()) else {
            return write_at;
        };
        self.fill_window(cx, store);
        while let Some(at) = self.next_due(cx.now) {
            let push = &self.offers[at];
            match push.state == State::Offered && self.pacing.has_failed(cx, push.first_sent, push.tries)
            {
                true => self.fail(cx, at),
                false => self.offer(cx, store, sink, at),
            }
        }
        self.mark(cx, store);
        self.deadlines().fold(write_at, Instant::min)
    }

    fn fill_window(&mut self, cx: &Context<'_>, store: &Store<'_>) {
        while self.offers.len() < self.pacing.window() {
            let record = match store.next_to_push(cx.platform, self.cursor) {
                Ok(record) => record,
                Err(end) => return self.cursor = end,
            };
            self.cursor = record.end();
            // A reading that was held first is in the window already, or has just left it.
            let position = Some(record.position());
            if position != self.marked && self.offers.iter().all(|it| it.position() != position) {
                let location = Location::Flash(record.position());
                self.offers.extend([Offer::new(location, PendingAck::None)]);
            }
        }
    }

    /// When each reading in the window next needs a trigger.
    fn deadlines(&self) -> impl Iterator<Item = Instant> {
        let is_offered = |push: &Offer| push.state == State::Offered;
        let may_offer = self.failures == 0 || !self.offers.iter().any(is_offered);
        let not_before = self.pacing.not_before();
        self.offers.iter().map(move |push| match push.state {
            State::Offered => push.due.max(not_before),
            State::Waiting if may_offer => self.paused_until.max(not_before),
            State::Waiting | State::Delivered => Instant::NEVER,
        })
    }

    fn next_due(&self, now: Instant) -> Option<usize> {
        self.deadlines().position(|due| due <= now)
    }

    fn offer(&mut self, cx: &mut Context<'_>, store: &Store<'_>, sink: Name, at: usize) {
        let push = &mut self.offers[at];
        let settings = cx.settings;
        let found = store.with_reading(cx.platform, &settings.profile, push.location, |r, stored| {
            Some((r.name().ok()?, r.number, r.value.len(), stored.quality))
        });
        let Some((reading, number, length, quality)) = found else {
            count(&mut cx.counters.torn_records);
            // A held reading must not count as safe before it is in flash.
            return match push.held() {
                Some(_) => self.fail(cx, at),
                None => push.state = State::Delivered,
            };
        };
        if push.state == State::Waiting {
            (push.prefix, push.number, push.first_sent) = (None, number, cx.now);
            (push.state, push.tries, push.is_fetched) = (State::Offered, 0, false);
        }
        let mut fresh = || u128::from(cx.platform.random()) << 64 | u128::from(cx.platform.random());
        let prefix = *push.prefix.get_or_insert_with(|| fresh().to_be_bytes());
        let own: NameBuf = name_from_words(&[&settings.site, &settings.name]).unwrap_or_default();
        let trigger = Trigger {
            prefix,
            reading: reading.as_name(),
            gateway: own.as_name(),
            quality,
            lifetime: Pacing::lifetime(cx),
        };
        let nonce = u32::from_be_bytes(cx.nonce());
        let key = cx.sink_key();
        let key = key.as_ref().map(SinkKey::hmac);
        let mut sent = FRAMING;
        cx.send(|buffer| {
            let wire = trigger.emit(sink, nonce, key.as_ref().map(|key| key as _), buffer);
            wire.inspect(|wire| sent += wire.len())
        });
        count(&mut cx.counters.triggers);
        if push.tries == 0 {
            push.size = (sent + WRAPPING + length) as u16;
            sent += usize::from(push.size);
        }
        push.tries = push.tries.saturating_add(1);
        push.due = self.pacing.next_try(cx, push.tries);
        self.pacing.book_line(cx, sent);
    }

    /// The reading goes to the back, so that one which the sink cannot take holds up no other.
    fn fail(&mut self, cx: &mut Context<'_>, at: usize) {
        count(&mut cx.counters.failed_pushes);
        self.pacing.on_failure(cx, self.offers[at].first_sent);
        self.offers[at].state = State::Waiting;
        self.offers[at..].rotate_left(1);
        if self.paused_until <= cx.now {
            self.failures = self.failures.saturating_add(1);
            self.paused_until = cx.after_wire_time(backoff(self.failures, MAX_BACKOFF));
        }
    }

    fn mark(&mut self, cx: &mut Context<'_>, store: &mut Store<'_>) {
        let is_delivered = |push: &Offer| push.state == State::Delivered && push.held().is_none();
        if let Some(at) = self.offers.iter().position(is_delivered)
            && store.is_ready()
            && let Some(position) = self.offers.remove(at).position()
        {
            let left = self.offers.iter().filter_map(Offer::position);
            store.mark_delivered(cx.platform, position, left.fold(self.cursor, Position::min));
            self.marked = Some(position);
        }
    }

    fn find(&self, prefix: &[u8]) -> Option<usize> {
        let is_open = |push: &Offer| push.state != State::Delivered;
        (self.offers.iter())
            .position(|push| is_open(push) && push.prefix.is_some_and(|p| p == prefix))
    }
}
