//! Reflexive push: offering stored readings to the sink, oldest first, until it acknowledges them.

use icn_dsme::push::Trigger;
use icn_dsme::{StreamName, name_of};
use journal::Position;
use micros::{Duration, Instant, count};
use ndn::{Name, NameBuf, reflexive};
use trust::SinkKey;

use crate::context::{Context, backoff};
use crate::store::Store;

/// Readings on offer at once. Raising it drains a backlog faster over a long wire, and needs a
/// longer queue for the serial line.
const WINDOW: usize = 8;

/// As in chapter 6: three retransmissions, a second apart, within the trigger's four seconds.
const TRIES: u8 = 4;
const INTERVAL: Duration = Duration::from_secs(1);

/// While the sink is silent, one reading at a time is offered, with at most this pause.
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Waiting,
    Offered {
        tries: u8,
        due: Instant,
    },
    /// It only remains to mark the record.
    Delivered,
}

#[derive(Clone, Copy, Debug)]
struct Push {
    position: Position,
    /// The reading's number, once it has been offered.
    number: Option<u32>,
    /// Of the latest offer. A late acknowledgement of it still counts.
    prefix: Option<reflexive::Prefix>,
    state: State,
}

#[derive(Debug, Default)]
pub(crate) struct Pusher {
    pushes: heapless::Vec<Push, WINDOW>,
    /// Readings before this are delivered or in the window.
    cursor: Position,
    /// Offers in a row that came to nothing.
    failures: u8,
    paused_until: Instant,
}

impl Pusher {
    /// Whether every reading that awaits the sink is on offer.
    pub(crate) fn has_caught_up(&self, store: &Store<'_>) -> bool {
        self.failures == 0 && store.backlog() as usize <= WINDOW
    }

    /// The reading that is on offer under a reflexive name prefix.
    pub(crate) fn offered(&self, prefix: &[u8]) -> Option<Position> {
        Some(self.pushes[self.find(prefix)?].position)
    }

    /// The reading that is on offer under its own name. A search by name may miss it: its node may
    /// have other streams or numbers by now, or the gateway another site.
    pub(crate) fn named(
        &self,
        cx: &Context<'_>,
        store: &Store<'_>,
        name: Name,
    ) -> Option<Position> {
        let (_, number) = StreamName::parse_number(name)?;
        let has_the_name = |&position: &Position| {
            let found =
                store.with_reading(cx.port, &cx.settings.profile, position, |reading, _| {
                    reading.name().ok()
                });
            found.is_some_and(|found| found.as_name() == name)
        };
        let alike = self.pushes.iter().filter(|p| p.number == Some(number));
        alike.map(|push| push.position).find(has_the_name)
    }

    /// Gives the reading that the sink has stored.
    pub(crate) fn on_acknowledgement(&mut self, prefix: &[u8]) -> Option<Position> {
        let at = self.find(prefix)?;
        self.pushes[at].state = State::Delivered;
        self.resume();
        Some(self.pushes[at].position)
    }

    pub(crate) fn on_nack(&mut self, cx: &mut Context<'_>, prefix: &[u8]) {
        let at = self.find(prefix);
        if let Some(at) = at.filter(|&at| self.pushes[at].state != State::Waiting) {
            self.fail(cx, at);
        }
    }

    pub(crate) fn resume(&mut self) {
        (self.failures, self.paused_until) = (0, Instant::ZERO);
    }

    /// Says when to call again; the end of a flash operation is another such time.
    #[inline(never)]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, store: &mut Store<'_>) -> Instant {
        let Some(sink) = cx.settings.sink().filter(|_| cx.can_reach_sink()) else {
            return Instant::NEVER;
        };
        while !self.pushes.is_full() {
            match store.next_to_push(cx.port, self.cursor) {
                Ok(record) => {
                    self.cursor = record.end();
                    self.pushes.extend([Push {
                        position: record.position(),
                        number: None,
                        prefix: None,
                        state: State::Waiting,
                    }]);
                }
                Err(end) => {
                    self.cursor = end;
                    break;
                }
            }
        }
        while let Some(at) = self.next_due(cx.now) {
            match self.pushes[at].state {
                State::Offered { tries: TRIES, .. } => self.fail(cx, at),
                State::Offered { tries, .. } => self.offer(cx, store, sink, at, tries),
                _ => self.offer(cx, store, sink, at, 0),
            }
        }
        self.mark(cx, store);
        let due = self.pushes.iter().map(|push| self.due(push));
        due.min().unwrap_or(Instant::NEVER)
    }

    fn due(&self, push: &Push) -> Instant {
        let is_offered = |push: &Push| matches!(push.state, State::Offered { .. });
        match push.state {
            State::Offered { due, .. } => due,
            State::Waiting if self.failures == 0 || !self.pushes.iter().any(is_offered) => {
                self.paused_until
            }
            State::Waiting | State::Delivered => Instant::NEVER,
        }
    }

    fn next_due(&self, now: Instant) -> Option<usize> {
        self.pushes.iter().position(|push| self.due(push) <= now)
    }

    fn offer(&mut self, cx: &mut Context<'_>, store: &Store<'_>, sink: Name, at: usize, tries: u8) {
        let push = &mut self.pushes[at];
        let settings = cx.settings;
        let found = store.with_reading(cx.port, &settings.profile, push.position, |r, stored| {
            Some((r.name().ok()?, r.number, stored.quality))
        });
        let Some((reading, number, quality)) = found else {
            count(&mut cx.counters.torn_records);
            push.state = State::Delivered;
            return;
        };
        push.number = Some(number);
        let mut fresh = || u128::from(cx.port.random()) << 64 | u128::from(cx.port.random());
        let prefix = push.prefix.filter(|_| tries > 0);
        let prefix = *push
            .prefix
            .insert(prefix.unwrap_or_else(|| fresh().to_be_bytes()));
        let own: NameBuf = name_of(&[&settings.site, &settings.name]).unwrap_or_default();
        let trigger = Trigger {
            prefix,
            reading: reading.as_name(),
            gateway: own.as_name(),
            quality,
        };
        let nonce = u32::from_be_bytes(cx.nonce());
        let key = cx.sink_key();
        let key = key.as_ref().map(SinkKey::hmac);
        cx.send(|buffer| trigger.emit(sink, nonce, key.as_ref().map(|key| key as _), buffer));
        count(&mut cx.counters.triggers);
        push.state = State::Offered {
            tries: tries + 1,
            due: cx.after_wire_time(INTERVAL),
        };
    }

    /// The reading goes to the back, so that one which the sink cannot take holds up no other.
    fn fail(&mut self, cx: &mut Context<'_>, at: usize) {
        count(&mut cx.counters.failed_pushes);
        self.pushes[at].state = State::Waiting;
        self.pushes[at..].rotate_left(1);
        if self.paused_until <= cx.now {
            self.failures = self.failures.saturating_add(1);
            self.paused_until = cx.after_wire_time(backoff(self.failures, LONGEST_PAUSE));
        }
    }

    fn mark(&mut self, cx: &mut Context<'_>, store: &mut Store<'_>) {
        let is_delivered = |push: &Push| push.state == State::Delivered;
        if let Some(at) = self.pushes.iter().position(is_delivered)
            && store.is_ready()
        {
            let position = self.pushes.remove(at).position;
            let left = self.pushes.iter().map(|push| push.position);
            store.deliver(cx.port, position, left.fold(self.cursor, Position::min));
        }
    }

    fn find(&self, prefix: &[u8]) -> Option<usize> {
        let is_open = |push: &Push| push.state != State::Delivered;
        (self.pushes.iter())
            .position(|push| is_open(push) && push.prefix.is_some_and(|p| p == prefix))
    }
}
