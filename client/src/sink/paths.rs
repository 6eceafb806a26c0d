//! What the sink has learnt about the network path to each gateway.

use std::collections::BTreeMap;

use ndn::{NameBuf, RttEstimator};

/// How many gateways' paths are remembered. Each exchange with a further gateway starts from the
/// defaults.
const MAX_GATEWAYS: usize = 1024;

/// How many Interests in a row use only the method that worked last, before both are tried.
const KNOWN_METHOD_ATTEMPTS: u8 = 3;

/// How the Interest for a reading reaches the gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FetchMethod {
    /// A reflexive Interest follows the trigger's path back, and needs no route.
    Reflexive,
    /// An Interest has the reading's name, for forwarders that do not support reflexive Interests.
    Named,
}

/// The path to one gateway.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Path {
    /// The method that worked last.
    pub method: Option<FetchMethod>,
    pub round_trip: RttEstimator,
}

impl Path {
    /// Returns the methods to use after `attempts` unanswered ones: at first only the likelier
    /// method, and then both.
    pub(super) fn methods(self, attempts: u8) -> impl Iterator<Item = FetchMethod> {
        let (preferred, alone) = match self.method {
            None => (FetchMethod::Reflexive, 1),
            Some(method) => (method, KNOWN_METHOD_ATTEMPTS),
        };
        let both = [FetchMethod::Reflexive, FetchMethod::Named].into_iter();
        both.filter(move |&method| method == preferred || attempts >= alone)
    }
}

/// The paths, by the gateway's prefix.
#[derive(Debug, Default)]
pub(super) struct Paths(BTreeMap<NameBuf, Path>);

impl Paths {
    pub(super) fn get(&self, gateway: &NameBuf) -> Path {
        self.0.get(gateway).copied().unwrap_or_default()
    }

    /// Returns a gateway's entry, which is created if need be. Returns `None` if the table is full.
    pub(super) fn get_mut(&mut self, gateway: &NameBuf) -> Option<&mut Path> {
        let has_room = self.0.len() < MAX_GATEWAYS || self.0.contains_key(gateway);
        has_room.then(|| self.0.entry(gateway.clone()).or_default())
    }
}
