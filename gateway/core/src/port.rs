//! What a gateway needs from the board or simulator that it runs on.

use icn_dsme::Refusal;
use ndn::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A refresh is not reported.
    Registered {
        node: &'a str,
    },
    Refused {
        node: &'a str,
        reason: Refusal,
    },
    /// The node has left, or has been silent for too long.
    Expired {
        node: &'a str,
    },
    /// A new charter is in force.
    AccessListInstalled,
    /// A reading has come by radio, and is not a known repeat.
    ReadingReceived {
        name: Name<'a>,
    },
}

pub trait Platform: journal::flash::Flash {
    /// Must be unpredictable, and differ from boot to boot.
    fn random(&mut self) -> u64;

    fn crypto(&self) -> &dyn trust::Crypto;

    /// Queues an NDN packet for upstream. False if the line has no room for it.
    fn send(&mut self, packet: &[u8]) -> bool;

    fn handle_event(&mut self, event: Event<'_>);
}
