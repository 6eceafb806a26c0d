//! Counts the wired packets that carry or request readings, for the summary's `transmissions`.

use std::collections::HashSet;

use icn_dsme::push::{self, Trigger};
use icn_dsme::{HEALTH_STREAM, StreamName};
use ndn::management::Command;
use ndn::{Frame, Name, NameBuf, Packet, reflexive};

use crate::summary::PacketCounts;

/// The most prefixes in each of the two sets of `health_pushes`. Far fewer pushes than this are
/// ever open at once.
const MAX_TRACKED_PUSHES: usize = 4096;

/// Counts the packets that carry or request readings by type, and ignores all others as overhead.
pub(crate) struct PacketCounter {
    sink: NameBuf,
    /// The reflexive prefixes of recent pushes of health reports, by which the later packets of
    /// those pushes are recognised. New prefixes go into the first set. When that is full, it
    /// replaces the second.
    health_pushes: [HashSet<reflexive::Prefix>; 2],
}

impl PacketCounter {
    pub(crate) fn new(sink: NameBuf) -> Self {
        Self {
            sink,
            health_pushes: Default::default(),
        }
    }

    /// Adds a packet to its sender's counts, unless the packet is overhead.
    pub(crate) fn count(&mut self, sent: &mut PacketCounts, wire: &[u8]) {
        let Ok(frame) = Frame::parse(wire) else {
            return;
        };
        if let Packet::Interest(interest) = &frame.packet
            && let Some(trigger) = Trigger::parse(interest, self.sink.as_name())
            && is_health(trigger.reading)
        {
            if self.health_pushes[0].len() == MAX_TRACKED_PUSHES {
                self.health_pushes = [HashSet::new(), std::mem::take(&mut self.health_pushes[0])];
            }
            self.health_pushes[0].insert(trigger.prefix);
        }
        match frame.packet {
            packet if self.is_overhead(packet.name()) => {}
            _ if frame.nack.is_some() => sent.nacks += 1,
            Packet::Interest(_) => sent.interests += 1,
            Packet::Data(_) => sent.data += 1,
        }
    }

    /// Returns whether a name concerns routes, keys, management, commands, time or health.
    fn is_overhead(&self, name: Name<'_>) -> bool {
        let mut prefixes = name
            .components()
            .filter_map(|part| reflexive::Prefix::try_from(part.value).ok());
        Command::is_management(name)
            || trust::Role::key_owner(name).is_some()
            || trust::manage::is_management(name)
            || control::invocation::callee(name).is_some()
            || is_health(name)
            || push::parse_time_name(name, self.sink.as_name()).is_some()
            || prefixes.any(|prefix| self.health_pushes.iter().any(|set| set.contains(&prefix)))
    }
}

fn is_health(name: Name<'_>) -> bool {
    StreamName::parse(name).is_some_and(|name| name.stream == HEALTH_STREAM)
}
