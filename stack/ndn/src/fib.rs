//! The forwarding information base (FIB) of a host.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use micros::Instant;

use crate::{FaceId, Name, Routes};

/// One next hop for a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The face to which Interests are sent.
    pub face: FaceId,
    /// The route's cost. The cheapest route of a prefix is used.
    pub cost: u64,
    /// When the route expires, or [`Instant::NEVER`] if it lasts as long as its face.
    pub expires: Instant,
}

impl Route {
    /// Makes a route of cost 0 that does not expire.
    pub const fn to(face: FaceId) -> Self {
        Self {
            face,
            cost: 0,
            expires: Instant::NEVER,
        }
    }
}

/// A table of routes, searched by longest prefix match.
///
/// Only one route of a prefix is used: the cheapest, and among equals the newest, so a prefix that
/// moves is followed at once. The others are fallbacks. When the table is full, new routes are
/// refused.
#[derive(Clone, Debug, Default)]
pub struct Fib {
    /// The routes of each encoded prefix. Each list has the best route first, and is never empty.
    routes: BTreeMap<Vec<u8>, Vec<Route>>,
    /// Every route, in the order of expiry.
    by_expiry: BTreeSet<(Instant, Vec<u8>, FaceId)>,
    next_expiry: Option<Instant>,
}

impl Fib {
    /// The most routes in the table, which is enough for the node prefixes of 64 full gateways.
    pub const MAX_ROUTES: usize = 65_536;

    /// Makes an empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a route, or replaces the prefix's route to the same face. Returns false if the table is
    /// full.
    pub fn insert(&mut self, prefix: Name, route: Route) -> bool {
        self.remove(prefix, route.face);
        if self.by_expiry.len() >= Self::MAX_ROUTES {
            return false;
        }
        let prefix = prefix.as_bytes();
        let routes = self.routes.entry(prefix.into()).or_default();
        routes.insert(routes.partition_point(|old| old.cost < route.cost), route);
        self.by_expiry
            .insert((route.expires, prefix.into(), route.face));
        self.update_next_expiry();
        true
    }

    /// Removes the route from `prefix` to `face`, if there is one.
    pub fn remove(&mut self, prefix: Name, face: FaceId) {
        self.remove_encoded(prefix.as_bytes(), face);
    }

    /// Removes every route to `face`.
    pub fn remove_face(&mut self, face: FaceId) {
        let of_face = self.by_expiry.iter().filter(|(.., to)| *to == face);
        let prefixes: Vec<_> = of_face.map(|(_, prefix, _)| prefix.clone()).collect();
        for prefix in prefixes {
            self.remove_encoded(&prefix, face);
        }
    }

    /// Removes the routes that have expired, and returns when the next one will.
    pub fn expire(&mut self, now: Instant) -> Instant {
        while self.next_expiry.is_some_and(|next| next <= now)
            && let Some((_, prefix, face)) = self.by_expiry.pop_first()
        {
            self.remove_encoded(&prefix, face);
        }
        self.next_expiry.unwrap_or(Instant::NEVER)
    }

    /// Iterates over the prefixes in name order, each with the route that is in use.
    pub fn routes(&self) -> impl Iterator<Item = (Name<'_>, Route)> {
        let all = self.routes.iter();
        all.filter_map(|(prefix, routes)| Some((Name::parse(prefix).ok()?, *routes.first()?)))
    }

    fn remove_encoded(&mut self, prefix: &[u8], face: FaceId) {
        let Some(routes) = self.routes.get_mut(prefix) else {
            return;
        };
        for route in routes.extract_if(.., |route| route.face == face) {
            self.by_expiry.remove(&(route.expires, prefix.into(), face));
        }
        if routes.is_empty() {
            self.routes.remove(prefix);
        }
        self.update_next_expiry();
    }

    fn update_next_expiry(&mut self) {
        self.next_expiry = self.by_expiry.first().map(|(expires, ..)| *expires);
    }
}

impl Routes for Fib {
    /// Chooses the longest matching prefix, but ranks last any prefix that `from` has itself
    /// registered.
    ///
    /// If a face sends an Interest under its own prefix, it lacks that Data, and other faces with
    /// the same prefix probably do too. For example, every gateway registers its site's prefix.
    /// Without this rule, one gateway's Interests for the sink would go to another gateway instead
    /// of the default route.
    fn next_hop(&self, name: Name, from: FaceId) -> Option<FaceId> {
        let best = |prefix: Name| {
            let mut faces = self.routes.get(prefix.as_bytes())?.iter().map(|r| r.face);
            let is_foreign = faces.clone().all(|face| face != from);
            Some((is_foreign, faces.find(|&face| face != from)?))
        };
        // `max_by_key` returns the last of equal elements, which is the longest prefix.
        let routes = name.prefixes().filter_map(best);
        let (_, face) = routes.max_by_key(|&(is_foreign, _)| is_foreign)?;
        Some(face)
    }
}
