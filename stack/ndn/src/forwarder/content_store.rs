//! The content store. It holds one Data packet for each name, and evicts the least recently used
//! when it is full.

use micros::Instant;

use super::stream_of;
use crate::management::Scope;
use crate::table::{BY_NAME, Order, Table};
use crate::{Component, Data, Interest, content_type, reflexive};

/// The order by last use, with the least recently used entry first.
const BY_USE: Order = 1;
/// The order by name of only the fresh entries, so that a MustBeFresh lookup never walks past stale
/// ones.
const FRESH_BY_NAME: Order = 2;
/// The fresh entries, in the order in which they become stale.
const FRESH_BY_TIME: Order = 3;

/// The cached Data packets. The value of each row is the instant at which the packet becomes stale.
pub(super) struct ContentStore<'a>(pub(super) Table<'a, Instant>);

impl ContentStore<'_> {
    /// Whether a packet may be cached.
    ///
    /// Reflexive names are used only once, a cached application Nack would outlive its cause, and a
    /// remote face's prefix search must not find `/localhost` Data.
    pub(super) fn admits(&self, data: &Data) -> bool {
        reflexive::prefix_of(data.name).is_none()
            && data.content_type != content_type::NACK
            && Scope::of(data.name) != Some(Scope::Localhost)
            && self.0.could_hold(data.wire())
    }

    /// Stores a parsed packet that [`Self::admits`] accepts, and returns how many others were
    /// evicted.
    pub(super) fn insert(&mut self, now: Instant, data: &Data) -> u32 {
        let table = &mut self.0;
        if let Some(old) = table.first_named(BY_NAME, data.name) {
            table.remove(old);
        }
        let stale_at = now + data.freshness.unwrap_or_default();
        let mut evicted = 0;
        let id = loop {
            if let Some(id) = table.insert(stale_at, data.wire(), data.name) {
                break id;
            }
            let Some(oldest) = table.first(BY_USE) else {
                return evicted;
            };
            table.remove(oldest);
            evicted += 1;
        };
        table.link(BY_USE, id, |_, _| true);
        if stale_at > now {
            table.link_by_name(FRESH_BY_NAME, id, data.name);
            table.link_by(FRESH_BY_TIME, id, |&stale_at| stale_at);
        }
        evicted
    }

    /// Returns the first packet in name order that satisfies `interest`. A cached reading never
    /// answers a prefix Interest for its stream.
    pub(super) fn find<'b>(
        &mut self,
        now: Instant,
        interest: &Interest,
        buffer: &'b mut [u8],
    ) -> Option<&'b [u8]> {
        let order = if interest.must_be_fresh {
            self.unlink_stale(now);
            FRESH_BY_NAME
        } else {
            BY_NAME
        };
        let (name, digest) = interest.name.split_last_of(Component::IMPLICIT_DIGEST);
        let id = if interest.can_be_prefix && digest.is_none() {
            self.0.first_under(order, name)?
        } else {
            self.0.first_named(order, name)?
        };
        let wire = self.0.packet(id, buffer);
        if digest.is_some() && !interest.matches(&Data::parse(wire).ok()?) {
            return None;
        }
        if interest.can_be_prefix && stream_of(Data::parse(wire).ok()?.name) == Some(name) {
            return None;
        }
        self.0.link(BY_USE, id, |_, _| true);
        Some(wire)
    }

    fn unlink_stale(&mut self, now: Instant) {
        while let Some(id) = self.0.first(FRESH_BY_TIME)
            && self.0[id] <= now
        {
            self.0.unlink(FRESH_BY_TIME, id);
            self.0.unlink(FRESH_BY_NAME, id);
        }
    }
}
