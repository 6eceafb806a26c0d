//! The fields of the management commands and replies that a sender exchanges with a gateway.

use dsme_lora::ShortAddress;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label};
use micros::Duration;

use super::Report;

/// The `reservation` field of [`trust::manage::Command::Multicast`]. It reserves a gateway for one
/// sender at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation<'a> {
    /// A random id that the sender draws each time that it runs.
    pub sender: u32,
    /// Whether another sender may take over, because this one is only waiting for silent nodes.
    pub is_preemptible: bool,
    /// The message for the gateway to put into its beacons. An empty one releases the reservation.
    pub announcement: &'a [u8],
}

impl<'a> Reservation<'a> {
    const VERSION: u8 = 2;

    /// Parses the command's field.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(bytes);
        reader.version(Self::VERSION)?;
        Ok(Self {
            sender: u32::from_be_bytes(reader.array()?),
            is_preemptible: reader.byte()? != 0,
            announcement: reader.rest(),
        })
    }

    /// Writes the command's field.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.byte(Self::VERSION).put(&self.sender.to_be_bytes());
        writer
            .byte(self.is_preemptible.into())
            .put(self.announcement);
    }
}

/// The start of a gateway's reply to [`trust::manage::Command::Multicast`]. [`NodeReport`]s follow
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueStatus {
    /// How many of the command's frames the gateway has queued.
    pub accepted: u8,
    /// How many frames now wait for transmission, including those just queued.
    pub backlog: u8,
    /// The gateway's uptime on its own clock, which runs faster than the host's in an accelerated
    /// simulation.
    pub uptime: Duration,
    /// How long the sender should wait before its next command, on the host's clock.
    pub pause: Duration,
}

impl QueueStatus {
    /// Reads the start of the reply.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            accepted: reader.byte()?,
            backlog: reader.byte()?,
            uptime: Duration::from_millis(reader.number()?),
            pause: Duration::from_micros(reader.number()?),
        })
    }

    /// Writes the start of the reply.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .put(&[self.accepted, self.backlog])
            .number(self.uptime.as_millis())
            .number(self.pause.as_micros());
    }
}

/// A node's report, as the gateway passes it on to the sender.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeReport {
    /// The node's name.
    pub node: Label,
    /// The node's report, unchanged.
    pub report: Report,
}

impl NodeReport {
    /// The most bytes that [`NodeReport::write`] writes.
    pub const MAX_LEN: usize = 1 + Label::MAX_LEN + Report::MAX_LEN;

    /// Reads the next report from a gateway's reply.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            node: Label::from_bytes(reader.counted()?)?,
            report: Report::read(reader)?,
        })
    }

    /// Appends the report to a gateway's reply.
    pub fn write(&self, writer: &mut Writer<'_>) {
        self.report.write(writer.counted(self.node.as_bytes()));
    }
}

/// The start of a gateway's reply to [`trust::manage::Command::ListNodes`], from which a sender
/// plans a session. [`RegisteredNode`]s follow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GatewayInfo {
    /// The airtime of a full frame.
    pub airtime: Duration,
    /// The mean time from one multicast frame to the next.
    pub frame_interval: Duration,
    /// The time between the gateway's beacons.
    pub beacon_interval: Duration,
    /// The longest payload of a frame, in bytes.
    pub max_payload: u8,
    /// Whether another gateway's multicast frames would collide with this one's.
    pub has_neighbours: bool,
    /// The time since the gateway started, from which the sender detects a restart.
    pub uptime: Duration,
}

impl GatewayInfo {
    // The bits of the flags octet. A gateway of release 0.1 does not set `TAKES_RESERVATIONS`, and
    // cannot serve a sender of this release.
    const HAS_NEIGHBOURS: u8 = 1;
    const TAKES_RESERVATIONS: u8 = 2;

    /// Reads the start of the reply. Fails with [`Error::UnsupportedVersion`] for a gateway of
    /// release 0.1.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let mut time = || {
            reader
                .number()
                .map(|us: u32| Duration::from_micros(us.into()))
        };
        let (airtime, frame_interval, beacon_interval) = (time()?, time()?, time()?);
        let [max_payload, flags] = reader.array()?;
        if flags & Self::TAKES_RESERVATIONS == 0 {
            return Err(Error::UnsupportedVersion);
        }
        Ok(Self {
            airtime,
            frame_interval,
            beacon_interval,
            max_payload,
            has_neighbours: flags & Self::HAS_NEIGHBOURS != 0,
            uptime: Duration::from_millis(reader.number()?),
        })
    }

    /// Writes the start of the reply.
    pub fn write(&self, writer: &mut Writer<'_>) {
        for time in [self.airtime, self.frame_interval, self.beacon_interval] {
            writer.number(time.as_micros());
        }
        let neighbours = Self::HAS_NEIGHBOURS * u8::from(self.has_neighbours);
        writer
            .put(&[self.max_payload, Self::TAKES_RESERVATIONS | neighbours])
            .number(self.uptime.as_millis());
    }
}

/// One node in a gateway's reply to [`trust::manage::Command::ListNodes`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegisteredNode {
    /// The node's short address.
    pub device: ShortAddress,
    /// The node's name.
    pub node: Label,
    /// The longest time between two beacons that the node listens to, in seconds. The node may take
    /// this long to notice a session.
    pub max_beacon_gap_s: u16,
    /// Whether the node runs the firmware of release 0.1, judging by the form of its registration.
    pub is_outdated: bool,
}

impl RegisteredNode {
    /// The most bytes that [`RegisteredNode::write`] writes.
    pub const MAX_LEN: usize = 8 + Label::MAX_LEN;

    /// Reads the next node from the reply.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            device: ShortAddress(reader.number()?),
            node: Label::from_bytes(reader.counted()?)?,
            max_beacon_gap_s: reader.number()?,
            is_outdated: reader.byte()? != 0,
        })
    }

    /// Appends the node to the reply.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .number(self.device.0)
            .counted(self.node.as_bytes())
            .number(self.max_beacon_gap_s)
            .byte(self.is_outdated.into());
    }
}
