//! Offers readings to the sink, oldest first, and marks them in the store once it has them.

use dsme_lora::AckToken;
use icn_dsme::push::Trigger;
use icn_dsme::{StreamName, name_from_words};
use journal::Position;
use managed::Managed;
use micros::{Duration, Instant, count};
use ndn::{Name, NameBuf, reflexive};
use trust::SinkKey;

use super::held::HeldWriter;
use super::offers::{Offer, OfferState, Offers};
use super::pacing::Pacing;
use crate::context::{Context, backoff};
use crate::custody::{Location, ReadingKey, ReadingRecord, Store};
use crate::security::GatewayIdentity;

/// While offers fail, one reading at a time is offered, with at most this pause between them.
const MAX_BACKOFF: Duration = Duration::from_secs(8);

/// The bytes that the serial line's framing adds to a packet.
const FRAMING_LEN: usize = 20;

/// A wrapped reading holds the same names as its trigger. Besides its value, it is about this many
/// bytes longer than the trigger.
const WRAPPING_LEN: usize = 100;

/// The gateway's side of reflexive push.
pub(crate) struct Pusher<'a> {
    offers: Managed<'a, Offers>,
    pacing: Pacing,
    held_writer: HeldWriter,
    /// Every reading in flash before this position is delivered or on offer.
    cursor: Position,
    /// The record that was marked last. Its mark may not be in flash yet.
    last_marked: Option<Position>,
    /// How many times in a row offers have failed.
    failures: u8,
    paused_until: Instant,
}

impl<'a> Pusher<'a> {
    pub(crate) fn new(offers: Managed<'a, Offers>) -> Self {
        Self {
            offers,
            pacing: Pacing::default(),
            held_writer: HeldWriter::default(),
            cursor: Position::START,
            last_marked: None,
            failures: 0,
            paused_until: Instant::ZERO,
        }
    }

    /// Returns whether offers succeed, and the whole backlog fits in the window.
    pub(crate) fn has_caught_up(&self, store: &Store<'_>) -> bool {
        self.failures == 0 && store.backlog() as usize <= self.pacing.window()
    }

    /// Ends the backoff after failed offers, because the sink may be reachable again.
    pub(crate) fn resume(&mut self) {
        (self.failures, self.paused_until) = (0, Instant::ZERO);
    }

    /// Tries to offer a new reading straight from RAM. Returns false if it must go to flash now.
    #[inline(never)]
    pub(crate) fn hold(
        &mut self,
        cx: &Context<'_>,
        store: &mut Store<'_>,
        reading: &ReadingRecord<'_>,
    ) -> bool {
        let profile = &cx.settings.profile;
        let is_held = profile.custody
            && profile.adaptive_timers
            && profile.mac.beacon_acks
            && self.has_caught_up(store)
            && self.offers.len() < self.pacing.window()
            && store.hold(cx.seconds(), reading);
        if is_held {
            self.offers.add(Location::Ram(reading.key().into()));
        }
        is_held
    }

    /// Returns whether a reading is on offer from RAM, and so would be lost in a restart.
    pub(crate) fn is_holding(&self, key: ReadingKey) -> bool {
        self.offers.find_held(key.into()).is_some()
    }

    /// Handles the end of a frame from a node. If there is a token, the frame is acknowledged as
    /// soon as the sink or the flash has each of its held readings.
    pub(crate) fn finish_frame(&mut self, cx: &mut Context<'_>, ack_token: Option<AckToken>) {
        self.offers.finish_frame(cx, ack_token);
    }

    /// Writes held readings to flash if the next beacon is near, and returns the next deadline. In
    /// each poll, this must come before any other reading is appended.
    pub(crate) fn write_held(&mut self, cx: &mut Context<'_>, store: &mut Store<'_>) -> Instant {
        self.held_writer.poll(cx, store, &mut self.offers)
    }

    /// Handles an Interest that may fetch a reading on offer, by the offer's reflexive name prefix
    /// or by the reading's own name. Returns where that reading is, for the caller to send it.
    #[inline(never)]
    pub(crate) fn handle_interest(
        &mut self,
        cx: &Context<'_>,
        store: &Store<'_>,
        name: Name<'_>,
    ) -> Option<Location> {
        let at = match reflexive::prefix_of(name) {
            Some(prefix) => self.offers.find_by_prefix(prefix.value)?,
            None => self.find_by_name(cx, store, name)?,
        };
        let offer = &mut self.offers[at];
        match core::mem::replace(&mut offer.is_fetched, true) {
            false => self.pacing.measure_round_trip(cx, offer),
            true => self.pacing.reserve_serial_time(cx, offer.size.into()),
        }
        offer.due = self.pacing.next_try_after_fetch(cx, offer);
        Some(offer.location)
    }

    /// Handles the sink's acknowledgement of a trigger, and returns where the reading is.
    pub(crate) fn handle_acknowledgement(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        prefix: &[u8],
    ) -> Option<Location> {
        let at = self.offers.find_by_prefix(prefix)?;
        self.offers[at].state = OfferState::Delivered;
        count(&mut cx.counters.pushed);
        if let Some(key) = self.offers[at].ram_key() {
            store.mark_held_delivered(key);
            count(&mut cx.counters.pushed_from_ram);
        }
        self.offers.mark_stored(cx, at);
        self.pacing.handle_acknowledgement(cx);
        self.resume();
        Some(self.offers[at].location)
    }

    /// Handles the Nack of a trigger, which fails its offer.
    pub(crate) fn handle_nack(&mut self, cx: &mut Context<'_>, prefix: &[u8]) {
        let at = self.offers.find_by_prefix(prefix);
        if let Some(at) = at.filter(|&at| self.offers[at].state != OfferState::Waiting) {
            self.fail(cx, at);
        }
    }

    /// Sends the triggers that are due, marks a delivered reading, and returns the next deadline.
    /// It must also be called after each flash operation.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
    ) -> Instant {
        let next_write = self.write_held(cx, store);
        let Some(sink) = cx.settings.sink().filter(|_| !identity.needs_access_list()) else {
            return next_write;
        };
        self.fill_window(cx, store);
        while let Some(at) = self.next_due(cx.now) {
            let offer = &self.offers[at];
            match offer.state == OfferState::Offered && self.pacing.has_failed(cx, offer) {
                true => self.fail(cx, at),
                false => self.send_trigger(cx, store, sink, identity.sink_key(), at),
            }
        }
        self.mark_one_delivered(cx, store);
        self.deadlines().fold(next_write, Instant::min)
    }

    /// Adds the oldest undelivered readings in flash to the window, until it is full.
    fn fill_window(&mut self, cx: &Context<'_>, store: &Store<'_>) {
        while self.offers.len() < self.pacing.window() {
            let record = match store.next_to_push(cx.platform, self.cursor) {
                Ok(record) => record,
                Err(end) => return self.cursor = end,
            };
            self.cursor = record.end();
            // A held reading that has been written to flash is in the window already, or has just
            // been delivered and removed from it.
            let position = Some(record.position());
            let is_offered = self.offers.iter().any(|it| it.position() == position);
            if !is_offered && position != self.last_marked {
                self.offers.add(Location::Flash(record.position()));
            }
        }
    }

    /// Returns when each offer in the window next needs a trigger.
    fn deadlines(&self) -> impl Iterator<Item = Instant> {
        let is_offered = |offer: &Offer| offer.state == OfferState::Offered;
        let may_offer = self.failures == 0 || !self.offers.iter().any(is_offered);
        let not_before = self.pacing.not_before();
        self.offers.iter().map(move |offer| match offer.state {
            OfferState::Offered => offer.due.max(not_before),
            OfferState::Waiting if may_offer => self.paused_until.max(not_before),
            OfferState::Waiting | OfferState::Delivered => Instant::NEVER,
        })
    }

    fn next_due(&self, now: Instant) -> Option<usize> {
        self.deadlines().position(|due| due <= now)
    }

    /// Starts an offer under a fresh reflexive name prefix, or repeats its trigger.
    fn send_trigger(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        sink: Name<'_>,
        sink_key: Option<&SinkKey>,
        at: usize,
    ) {
        let offer = &mut self.offers[at];
        let found = store.with_reading(cx, offer.location, |reading, record| {
            let name = reading.name().ok()?;
            Some((name, reading.number, reading.value.len(), record.quality))
        });
        let Some((name, number, value_len, quality)) = found else {
            count(&mut cx.counters.torn_records);
            // An unreadable record in flash is marked as if it had been delivered. A held reading
            // is not, or its frame could be acknowledged although the reading is stored nowhere.
            return match offer.location {
                Location::Ram(_) => self.fail(cx, at),
                Location::Flash(_) => offer.state = OfferState::Delivered,
            };
        };
        if offer.state == OfferState::Waiting {
            (offer.prefix, offer.number, offer.first_sent) = (None, number, cx.now);
            (offer.state, offer.tries, offer.is_fetched) = (OfferState::Offered, 0, false);
        }
        let mut draw = || u128::from(cx.platform.random()) << 64 | u128::from(cx.platform.random());
        let prefix = *offer.prefix.get_or_insert_with(|| draw().to_be_bytes());
        let gateway: NameBuf =
            name_from_words(&[&cx.settings.site, &cx.settings.name]).unwrap_or_default();
        let trigger = Trigger {
            prefix,
            reading: name.as_name(),
            gateway: gateway.as_name(),
            quality,
            lifetime: Pacing::trigger_lifetime(cx),
        };
        let nonce = u32::from_be_bytes(cx.nonce());
        let key = sink_key.map(SinkKey::hmac);
        let mut serial_bytes = FRAMING_LEN;
        cx.send(|buffer| {
            let wire = trigger.emit(sink, nonce, key.as_ref().map(|key| key as _), buffer);
            wire.inspect(|wire| serial_bytes += wire.len())
        });
        count(&mut cx.counters.triggers);
        // The first trigger also reserves the time for the reading that the sink will fetch.
        if offer.tries == 0 {
            offer.size = (serial_bytes + WRAPPING_LEN + value_len) as u16;
            serial_bytes += usize::from(offer.size);
        }
        offer.tries = offer.tries.saturating_add(1);
        offer.due = self.pacing.next_try(cx, offer.tries);
        self.pacing.reserve_serial_time(cx, serial_bytes);
    }

    /// Fails an offer. Its reading goes to the back of the window, so that a reading which the sink
    /// cannot accept does not block the others.
    fn fail(&mut self, cx: &mut Context<'_>, at: usize) {
        count(&mut cx.counters.failed_pushes);
        self.pacing.handle_failure(cx, &self.offers[at]);
        self.offers[at].state = OfferState::Waiting;
        self.offers[at..].rotate_left(1);
        if self.paused_until <= cx.now {
            self.failures = self.failures.saturating_add(1);
            self.paused_until = cx.after_host_time(backoff(self.failures, MAX_BACKOFF));
        }
    }

    /// Starts to mark the record of one delivered reading, if the flash is idle.
    fn mark_one_delivered(&mut self, cx: &mut Context<'_>, store: &mut Store<'_>) {
        if store.is_idle()
            && let Some(position) = self.offers.pop_delivered()
        {
            let left = self.offers.iter().filter_map(Offer::position);
            store.mark_delivered(cx.platform, position, left.fold(self.cursor, Position::min));
            self.last_marked = Some(position);
        }
    }

    /// Finds an offer by its reading's name. The store's search by name could miss the reading,
    /// because its node may have other streams or numbers by now, or the gateway another site.
    fn find_by_name(&self, cx: &Context<'_>, store: &Store<'_>, name: Name<'_>) -> Option<usize> {
        let (_, number) = StreamName::parse_with_number(name)?;
        let has_name = |offer: &Offer| {
            let found = store.with_reading(cx, offer.location, |reading, _| reading.name().ok());
            found.is_some_and(|found| found.as_name() == name)
        };
        (self.offers.iter())
            .position(|it| it.prefix.is_some() && it.number == number && has_name(it))
    }
}
