//! The Pending Interest Table (PIT).
//!
//! It has one entry for each Interest and downstream face, like an in-record of NFD. Entries that
//! wait for the same upstream Interest are aggregated: each holds a copy of the same [`OutRecord`].
//!
//! When the table is full, a new Interest displaces an entry whose next hop or prefix holds a
//! larger share of the table than its own, or else is refused.

use core::cmp::Ordering;

use micros::{Duration, Instant};

use super::fingerprint::fingerprint;
use crate::table::{BY_NAME, Id, Order, Table};
use crate::wire::link::MAX_PIT_TOKEN;
use crate::{Component, FaceId, Interest, Name, reflexive};

const BY_DEADLINE: Order = 1;
/// The order by next hop, and then by key.
const BY_UPSTREAM: Order = 2;
/// The order by reflexive name prefix, which holds only triggers.
const BY_REFLEXIVE_PREFIX: Order = 3;

/// If an entry expires more than this after the Interest that was sent upstream for it, the
/// Interest is *renewed*: sent again when it expires upstream. Without a margin, every aggregated
/// Interest would be sent again just before its own expiry.
const RENEWAL_MARGIN: Duration = Duration::from_millis(500);
/// How many entries are considered for displacement. They are evenly spaced in the order by next
/// hop and name, so a next hop or prefix that holds an eighth of the table is always among them.
const CANDIDATES: usize = 8;

/// The latest Interest that was sent upstream on behalf of an entry.
#[derive(Clone, Copy)]
pub(super) struct OutRecord {
    pub(super) face: FaceId,
    pub(super) nonce: [u8; 4],
    /// When the Interest was sent.
    pub(super) at: Instant,
    /// When the upstream forwarder is assumed to drop the Interest.
    pub(super) until: Instant,
}

/// One pending Interest from one downstream face.
#[derive(Clone, Copy)]
pub(super) struct PitEntry {
    pub(super) from: FaceId,
    pub(super) nonce: [u8; 4],
    /// The PIT token to return with the answer, in the first `token_len` bytes.
    pub(super) token: [u8; MAX_PIT_TOKEN],
    pub(super) token_len: u8,
    pub(super) accepts_nack: bool,
    pub(super) can_be_prefix: bool,
    /// Whether the name ends in an implicit digest.
    pub(super) has_digest: bool,
    /// A hash of the fields, other than the key, that must agree for two Interests to be
    /// aggregated.
    pub(super) aggregation_hash: u32,
    /// The Interest's reflexive name prefix, if it is a trigger.
    pub(super) reflexive_prefix: reflexive::Prefix,
    pub(super) expires: Instant,
    pub(super) sent: OutRecord,
    pub(super) retransmissions_left: u8,
    /// When the entry next needs attention: its expiry, a retransmission or a renewal.
    deadline: Instant,
}

impl PitEntry {
    pub(super) const EMPTY: Self = Self {
        from: FaceId(0),
        nonce: [0; 4],
        token: [0; MAX_PIT_TOKEN],
        token_len: 0,
        accepts_nack: false,
        can_be_prefix: false,
        has_digest: false,
        aggregation_hash: 0,
        reflexive_prefix: [0; 16],
        expires: Instant::ZERO,
        sent: OutRecord {
            face: FaceId(0),
            nonce: [0; 4],
            at: Instant::ZERO,
            until: Instant::ZERO,
        },
        retransmissions_left: 0,
        deadline: Instant::ZERO,
    };

    /// Makes an entry from an Interest and its link headers. The caller sets the times and the next
    /// hop.
    pub(super) fn new(
        interest: &Interest,
        from: FaceId,
        nonce: [u8; 4],
        token: Option<&[u8]>,
    ) -> Self {
        let digest = interest.name.split_last_of(Component::IMPLICIT_DIGEST).1;
        let flags = [interest.can_be_prefix, interest.must_be_fresh].map(u8::from);
        let hint = interest.forwarding_hint.unwrap_or_default();
        let token = token.unwrap_or_default();
        let mut entry = Self {
            from,
            nonce,
            token_len: token.len() as u8,
            can_be_prefix: interest.can_be_prefix,
            has_digest: digest.is_some(),
            aggregation_hash: fingerprint(&[&flags, digest.unwrap_or_default(), hint.as_bytes()]),
            ..Self::EMPTY
        };
        entry.token[..token.len()].copy_from_slice(token);
        if let Some(prefix) = reflexive::trigger_prefix(interest) {
            entry.reflexive_prefix.copy_from_slice(prefix.value);
        }
        entry
    }

    pub(super) fn token(&self) -> Option<&[u8]> {
        Some(&self.token[..self.token_len.into()]).filter(|token| !token.is_empty())
    }
}

/// Returns the key under which an Interest is stored: its name without an implicit digest, which is
/// the name of the Data that it requests.
pub(super) fn key(name: Name<'_>) -> Name<'_> {
    name.split_last_of(Component::IMPLICIT_DIGEST).0
}

/// The PIT's entries, and the earliest of their deadlines.
pub(super) struct Pit<'a> {
    pub(super) entries: Table<'a, PitEntry>,
    retransmit_after: Duration,
    /// The earliest deadline of any entry.
    deadline: Instant,
}

impl<'a> Pit<'a> {
    pub(super) fn new(entries: Table<'a, PitEntry>, retransmit_after: Duration) -> Self {
        Self {
            entries,
            retransmit_after,
            deadline: Instant::NEVER,
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Returns an entry whose deadline has passed, the earliest first.
    pub(super) fn first_due(&self, now: Instant) -> Option<Id> {
        let is_due = self.deadline <= now;
        is_due.then(|| self.entries.first(BY_DEADLINE))?
    }

    /// Adds an entry for a parsed Interest, if there is room.
    pub(super) fn insert(&mut self, entry: PitEntry, interest: &Interest) -> Option<Id> {
        let id = self
            .entries
            .insert(entry, interest.wire(), key(interest.name))?;
        if reflexive::trigger_prefix(interest).is_some() {
            self.entries
                .link_by(BY_REFLEXIVE_PREFIX, id, |entry| entry.reflexive_prefix);
        }
        self.set_upstream(id, key(interest.name), entry.sent.face);
        self.update(id, |_| {});
        Some(id)
    }

    pub(super) fn remove(&mut self, id: Id) {
        self.entries.remove(id);
        self.update_deadline();
    }

    /// Sets the next hop of an entry, whose key is `key`.
    pub(super) fn set_upstream(&mut self, id: Id, key: Name, face: FaceId) {
        self.entries[id].sent.face = face;
        self.entries.link(BY_UPSTREAM, id, |entries, other| {
            let by_face = entries[other].sent.face.cmp(&face);
            by_face.then_with(|| entries.compare(other, key)).is_le()
        });
    }

    /// Applies `change` to an entry, and then recomputes its deadline.
    pub(super) fn update(&mut self, id: Id, change: impl FnOnce(&mut PitEntry)) {
        let entry = &mut self.entries[id];
        change(entry);
        entry.deadline = entry.expires;
        if entry.retransmissions_left > 0 {
            entry.deadline = entry.deadline.min(entry.sent.at + self.retransmit_after);
        }
        if entry.sent.until + RENEWAL_MARGIN < entry.expires {
            entry.deadline = entry.deadline.min(entry.sent.until);
        }
        self.entries
            .link_by(BY_DEADLINE, id, |entry| entry.deadline);
        self.update_deadline();
    }

    fn update_deadline(&mut self) {
        let first = self.entries.first(BY_DEADLINE);
        self.deadline = first.map_or(Instant::NEVER, |id| self.entries[id].deadline);
    }

    /// Returns the first entry under `key` that passes `test`.
    pub(super) fn find(&self, key: Name, test: impl Fn(&PitEntry) -> bool) -> Option<Id> {
        self.entries.named(key).find(|&id| test(&self.entries[id]))
    }

    /// Visits the entries under `key`. `visit` may change or remove the entry that it is given.
    pub(super) fn for_each(&mut self, key: Name, mut visit: impl FnMut(&mut Self, Id)) {
        let mut next = self.entries.first_named(BY_NAME, key);
        while let Some(id) = next {
            next = self.entries.next_named(id, key);
            visit(self, id);
        }
    }

    /// Returns the trigger with this reflexive name prefix, if it was sent to `face`.
    pub(super) fn trigger(&self, prefix: &[u8], face: FaceId) -> Option<Id> {
        let entries = &self.entries;
        let first = entries.seek(BY_REFLEXIVE_PREFIX, |id| {
            &entries[id].reflexive_prefix[..] < prefix
        });
        core::iter::successors(first.id, |&id| entries.next(BY_REFLEXIVE_PREFIX, id))
            .take_while(|&id| entries[id].reflexive_prefix == prefix)
            .find(|&id| entries[id].sent.face == face)
    }

    /// Drops the entries that came from `face`, and makes those that were sent to it due at once.
    /// Returns how many were dropped.
    pub(super) fn remove_face(&mut self, face: FaceId) -> u32 {
        let mut dropped = 0;
        let mut next = self.entries.first(BY_NAME);
        while let Some(id) = next {
            next = self.entries.next(BY_NAME, id);
            if self.entries[id].from == face {
                self.remove(id);
                dropped += 1;
            } else if self.entries[id].sent.face == face {
                self.entries[id].deadline = Instant::ZERO;
                self.entries
                    .link_by(BY_DEADLINE, id, |entry| entry.deadline);
                self.update_deadline();
            }
        }
        dropped
    }

    /// Chooses the entry to evict for an Interest with the key `name` that goes to `upstream`.
    ///
    /// Two Interests are compared at the point where they diverge: at the next hop if that differs,
    /// and otherwise at the first name component that differs. The branch with more entries loses
    /// one, provided that this makes the two more even. So a prefix that never answers can fill the
    /// table, but cannot keep others out.
    pub(super) fn entry_to_displace(
        &self,
        name: Name,
        upstream: FaceId,
        buffer: &mut [u8],
    ) -> Option<Id> {
        let len = self.entries.occupancy().entries;
        (0..CANDIDATES)
            .filter_map(|candidate| {
                let id = self
                    .entries
                    .nth(BY_UPSTREAM, candidate * len / CANDIDATES)?;
                let [theirs, ours] = if self.entries[id].sent.face == upstream {
                    let other = key(Interest::parse(self.entries.packet(id, buffer)).ok()?.name);
                    let pairs = other.components().zip(name.components());
                    let shared = pairs.take_while(|(a, b)| a == b).count();
                    [other, name].map(|name| self.branch_size(upstream, name, shared))
                } else {
                    [self.entries[id].sent.face, upstream]
                        .map(|face| self.count_at(face, |_| Ordering::Equal))
                };
                Some((theirs.checked_sub(ours + 2)?, id))
            })
            .max()
            .map(|(_, id)| id)
    }

    /// Counts the entries for `upstream` that have the same component as `name` after its first
    /// `shared` components.
    fn branch_size(&self, upstream: FaceId, name: Name, shared: usize) -> usize {
        let branch = if shared == 0 && reflexive::prefix_of(name).is_some() {
            // No two reflexive exchanges share a prefix, so they all count as one branch,
            // identified by the component's type and length.
            &name.as_bytes()[..2]
        } else if name.len() > shared {
            name.prefix(shared + 1).as_bytes()
        } else {
            return self.count_at(upstream, |id| self.entries.compare(id, name));
        };
        self.count_at(upstream, |id| self.entries.compare_start(id, branch))
    }

    /// Counts the entries for `upstream` for which `by_name` returns `Equal`.
    fn count_at(&self, upstream: FaceId, by_name: impl Fn(Id) -> Ordering) -> usize {
        self.entries.count(BY_UPSTREAM, |id| {
            let by_face = self.entries[id].sent.face.cmp(&upstream);
            by_face.then_with(|| by_name(id))
        })
    }
}
