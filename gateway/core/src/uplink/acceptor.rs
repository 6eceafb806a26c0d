//! Takes custody of a reading that a node has sent, and answers the consumers that wait for it.

use icn_dsme::{Mode, Reading};
use micros::count;

use super::message::ReceivedReading;
use crate::context::Context;
use crate::custody::{Disposition, ReadingKey, ReadingRecord, Registration, Store};
use crate::platform::Event;
use crate::push::{Gaps, Pusher};
use crate::requests::Proxy;
use crate::security::{GatewayIdentity, readings};

/// The parts that are needed to accept one reading.
pub(crate) struct ReadingAcceptor<'p, 's, 'm> {
    pub store: &'p mut Store<'s>,
    pub identity: &'p GatewayIdentity,
    pub gaps: &'p Gaps,
    pub pusher: &'p mut Pusher<'m>,
    pub proxy: &'p mut Proxy<'m>,
}

impl ReadingAcceptor<'_, '_, '_> {
    /// Checks a reading, stores it, and publishes it.
    #[inline(never)]
    pub(crate) fn accept(
        mut self,
        cx: &mut Context<'_>,
        received: &ReceivedReading<'_>,
    ) -> Disposition {
        let &ReceivedReading {
            sender,
            entry,
            quality,
        } = received;
        let mut record = ReadingRecord {
            owner: sender.owner,
            quality: Some(quality),
            entry,
            signer: None,
        };
        if let Some(disposition) = self.check_duplicate(sender, record.key()) {
            count(&mut cx.counters.repeats);
            return disposition;
        }
        if !self.store.is_idle() {
            return Disposition::Waiting;
        }
        let reading = Reading::from_entry(&entry, &sender.declaration, &cx.settings.profile);
        if self.store.nodes()[sender.owner.index].signs() {
            record.signer = reading
                .zip(entry.signature)
                .and_then(|(reading, signature)| {
                    readings::verify(cx, self.identity, sender.address, &reading, signature)
                });
            if record.signer.is_none() {
                count(&mut cx.counters.unsigned_readings);
                return Disposition::Declined;
            }
        }
        let disposition = self.store_reading(cx, sender, &record);
        let was_fetched = self.proxy.finish_fetch(record.key());
        if let Some(reading) = &reading {
            self.publish(cx, reading, &record, was_fetched);
        }
        disposition
    }

    /// Returns the disposition of a reading that need not be stored again, or `None` if it must be.
    fn check_duplicate(&self, sender: &Registration, key: ReadingKey) -> Option<Disposition> {
        // A duplicate is stored again if the sink lacks it or the gateway has fetched it, since the
        // first record may be torn or overwritten. The gaps of a previous declaration are not
        // tracked, so the sink may lack any of its readings.
        let is_needed =
            sender.is_previous || self.gaps.contains(key) || self.proxy.fetches().contains(key);
        if self.store.has_recently_stored(key) && !is_needed {
            return Some(Disposition::Done);
        }
        // While the first copy is only in RAM, this frame cannot be acknowledged either.
        self.pusher.is_holding(key).then_some(Disposition::Declined)
    }

    /// Offers the reading to the sink from RAM if possible, and otherwise writes it to flash.
    fn store_reading(
        &mut self,
        cx: &mut Context<'_>,
        sender: &Registration,
        record: &ReadingRecord<'_>,
    ) -> Disposition {
        let stream = sender.declaration.stream(record.entry.stream);
        let is_push_stream = stream.is_some_and(|it| it.load.mode == Mode::Push);
        let to_push = (cx.settings.profile.custody || is_push_stream) && cx.settings.sink.is_some();
        let is_stored = self.store.has_room_for_readings()
            && (to_push && self.pusher.hold(cx, self.store, record)
                || self.store.append_reading(record, to_push));
        if is_stored {
            count(&mut cx.counters.readings);
            Disposition::Done
        } else {
            count(&mut cx.counters.store_full);
            Disposition::Declined
        }
    }

    /// Reports the reading to the platform, and gives it to the forwarder if a consumer wants it.
    fn publish(
        &mut self,
        cx: &mut Context<'_>,
        reading: &Reading<'_>,
        record: &ReadingRecord<'_>,
        was_fetched: bool,
    ) {
        let Ok(name) = reading.name() else { return };
        let name = name.as_name();
        cx.platform.handle_event(Event::ReadingReceived { name });
        // A fetched reading is cached, so that it can be served even if the store had no room.
        if self.proxy.is_pending(name) || was_fetched {
            (self.proxy).publish(cx, self.store, self.identity, reading, record);
        }
    }
}
