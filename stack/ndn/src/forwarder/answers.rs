//! The forwarder's pipelines for incoming Data and Nacks.

use micros::{Instant, count};

use super::pit::{PitEntry, key};
use super::{Context, Counters, Forwarder, Out, stream_of};
use crate::management::Scope;
use crate::{Data, FaceId, Interest, NackReason, Name, Outgoing};

impl<const N: usize> Forwarder<'_, N> {
    /// Passes Data on to the faces that wait for it, and caches it if it was solicited.
    pub(super) fn handle_data(
        &mut self,
        cx: &mut Context,
        from: FaceId,
        data: &Data,
        no_cache: bool,
    ) {
        count(&mut self.counters.data_in);
        // Data that was requested by its exact name may be an old reading: see `stream_of`.
        let by_number = self.pit.find(data.name, |entry| entry.sent.face == from);
        if !self.satisfy_pending(cx, Some(from), data, by_number.is_none()) {
            count(&mut self.counters.unsolicited);
        } else if !no_cache {
            self.cache(cx.now, data);
        }
    }

    /// Sends `data` downstream for every PIT entry that it satisfies, and returns whether there was
    /// any.
    ///
    /// With `from`, only entries whose Interest was sent to that face count. A reading satisfies a
    /// prefix Interest for its stream only if it `is_latest`.
    pub(super) fn satisfy_pending(
        &mut self,
        cx: &mut Context,
        from: Option<FaceId>,
        data: &Data,
        is_latest: bool,
    ) -> bool {
        let skipped_prefix = stream_of(data.name).filter(|_| !is_latest);
        let stays_on_host = Scope::of(data.name) == Some(Scope::Localhost);
        let mut answered = false;
        for prefix in (data.name.prefixes()).filter(|&it| Some(it) != skipped_prefix) {
            self.pit.for_each(prefix, |pit, id| {
                let entry = &pit.entries[id];
                let matches = if entry.has_digest {
                    Interest::parse(pit.entries.packet(id, &mut [0; N]))
                        .is_ok_and(|i| i.matches(data))
                } else {
                    entry.can_be_prefix || prefix == data.name
                };
                if matches
                    && from.is_none_or(|face| face == entry.sent.face)
                    && (!stays_on_host || cx.routes.is_local(entry.from))
                {
                    answered = true;
                    count(&mut self.counters.data_out);
                    (cx.out)(Outgoing::new(entry.from, data.wire(), entry.token()));
                    pit.remove(id);
                }
            });
        }
        answered
    }

    /// Adds Data to the content store, and returns whether the store admitted it.
    pub(super) fn cache(&mut self, now: Instant, data: &Data) -> bool {
        let admitted = self.store.admits(data);
        if admitted {
            let evictions = &mut self.counters.cache_evictions;
            *evictions = evictions.saturating_add(self.store.insert(now, data));
        }
        admitted
    }

    /// Passes a Nack downstream. A Nack for an earlier nonce is ignored, since the later Interest
    /// may still be answered.
    pub(super) fn handle_nack(
        &mut self,
        cx: &mut Context,
        from: FaceId,
        interest: &Interest,
        reason: NackReason,
    ) {
        count(&mut self.counters.nacks_in);
        let refused =
            |entry: &PitEntry| entry.sent.face == from && Some(entry.sent.nonce) == interest.nonce;
        if !self.nack_all(interest.name, reason, cx.out, refused) {
            count(&mut self.counters.unsolicited);
        }
    }

    /// Nacks and removes the PIT entries for `name` that pass `test`, and returns whether there was
    /// any.
    pub(super) fn nack_all(
        &mut self,
        name: Name,
        reason: NackReason,
        out: Out,
        test: impl Fn(&PitEntry) -> bool,
    ) -> bool {
        let buffer = &mut [0; N];
        let mut found = false;
        self.pit.for_each(key(name), |pit, id| {
            if test(&pit.entries[id]) {
                found = true;
                let wire = pit.entries.packet(id, buffer);
                send_nack(&mut self.counters, out, &pit.entries[id], wire, reason);
                pit.remove(id);
            }
        });
        found
    }
}

/// Returns an entry's Interest to its downstream face as a Nack, unless that face does not
/// understand Nacks.
pub(super) fn send_nack(
    counters: &mut Counters,
    out: Out,
    entry: &PitEntry,
    interest: &[u8],
    reason: NackReason,
) {
    if entry.accepts_nack {
        count(&mut counters.nacks_out);
        out(Outgoing {
            nack: Some(reason),
            ..Outgoing::new(entry.from, interest, entry.token())
        });
    }
}
