//! The forwarding table of a host.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use micros::Instant;

use crate::{FaceId, Name, Routes};

/// One way to a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    pub face: FaceId,
    pub cost: u64,
    /// [`Instant::NEVER`] for a route that lasts as long as its face.
    pub expires: Instant,
}

impl Route {
    /// A route of cost 0 that does not expire.
    pub const fn to(face: FaceId) -> Self {
        Self {
            face,
            cost: 0,
            expires: Instant::NEVER,
        }
    }
}

/// Routes by longest prefix. Of a prefix's routes only one is used: the cheapest, and among equals
/// the newest, so a prefix that moves is followed at once. The others stand by.
#[derive(Clone, Debug, Default)]
pub struct Fib {
    /// By encoded prefix; each list is best first, and never empty.
    routes: BTreeMap<Vec<u8>, Vec<Route>>,
    /// Every route, the first to expire first.
    by_expiry: BTreeSet<(Instant, Vec<u8>, FaceId)>,
    next_expiry: Option<Instant>,
}

impl Fib {
    /// More are refused. That is the node prefixes of 64 full gateways.
    pub const MAX_ROUTES: usize = 65_536;

    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a route, or renews the one to the same face. False if the table is full.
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

    pub fn remove(&mut self, prefix: Name, face: FaceId) {
        self.remove_encoded(prefix.as_bytes(), face);
    }

    pub fn remove_face(&mut self, face: FaceId) {
        let of_face = self.by_expiry.iter().filter(|(.., to)| *to == face);
        let prefixes: Vec<_> = of_face.map(|(_, prefix, _)| prefix.clone()).collect();
        for prefix in prefixes {
            self.remove_encoded(&prefix, face);
        }
    }

    /// Removes the routes that have expired, and says when the next one will.
    pub fn expire(&mut self, now: Instant) -> Instant {
        while self.next_expiry.is_some_and(|next| next <= now)
            && let Some((_, prefix, face)) = self.by_expiry.pop_first()
        {
            self.remove_encoded(&prefix, face);
        }
        self.next_expiry.unwrap_or(Instant::NEVER)
    }

    /// Each prefix with the route that is in use, in name order.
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
    /// A face that sends an Interest under a prefix of its own does not have that name, and its
    /// peers under the same prefix are no likelier to. So a shorter prefix comes before them. Every
    /// gateway registers its site's prefix, and would otherwise take the others' Interests for the
    /// sink away from a default route.
    fn next_hop(&self, name: Name, from: FaceId) -> Option<FaceId> {
        let best = |prefix: Name| {
            let mut faces = self.routes.get(prefix.as_bytes())?.iter().map(|r| r.face);
            let is_foreign = faces.clone().all(|face| face != from);
            Some((is_foreign, faces.find(|&face| face != from)?))
        };
        // Of equals, the last is taken, which is the longest prefix.
        let routes = name.prefixes().filter_map(best);
        let (_, face) = routes.max_by_key(|&(is_foreign, _)| is_foreign)?;
        Some(face)
    }
}
