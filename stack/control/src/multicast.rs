//! The messages of a multicast session, in which a host sends one object to many nodes.
//!
//! The sender on the host builds every frame and tracks every node. The gateway only broadcasts the
//! frames and passes the nodes' reports back, so it keeps no state that a restart could lose.

use dsme_lora::ShortAddress;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label};
use micros::Duration;

/// The version of recipient bitmaps, manifests and reports. A node reads one version and ignores
/// the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FormatVersion {
    /// The format of release 0.1, whose nodes install any signed image as soon as they have it. The
    /// sender still supports it in order to upgrade those nodes.
    V1,
    /// The current format, which adds the image's target, staged installation and file replacement.
    #[default]
    V2,
}

/// A broadcast that tells each node in a range of short addresses whether the object is for it, and
/// whether it should report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecipientBitmap<'a> {
    /// The format in which the bitmap is sent.
    pub format: FormatVersion,
    /// The random id of the session.
    pub session: u16,
    /// The time over which nodes spread their reports, in seconds.
    pub spread_s: u16,
    /// The time over which nodes spread their restarts into new firmware, in seconds.
    pub restart_s: u16,
    /// The short address of the one node that may install the image, or [`Self::EVERYBODY`] or
    /// [`Self::NOBODY`]. The other nodes keep the image and wait. [`FormatVersion::V1`] has no such
    /// field.
    pub installer: u16,
    /// The short address that the first two bits stand for.
    pub first_address: u16,
    /// Two bits for each address, lowest bits first: [`Self::MEMBER`] and
    /// [`Self::REPORT_REQUESTED`].
    pub bits: &'a [u8],
}

impl RecipientBitmap<'_> {
    /// The bit that marks a node as a recipient of the object.
    pub const MEMBER: u8 = 1;
    /// The bit that asks a node to send a [`Report`].
    pub const REPORT_REQUESTED: u8 = 2;
    /// How many addresses a bitmap covers when it fills a frame.
    pub const MAX_ADDRESSES: usize = 4 * 94;
    /// The `installer` that lets every recipient install the image.
    pub const EVERYBODY: u16 = u16::MAX;
    /// The `installer` that lets no recipient install the image yet.
    pub const NOBODY: u16 = 0;

    /// Returns the two bits for `device`, or `None` if the bitmap does not cover its address.
    pub fn bits_for(&self, device: ShortAddress) -> Option<u8> {
        let at = usize::from(device.0.checked_sub(self.first_address)?);
        Some(self.bits.get(at / 4)? >> (at % 4 * 2) & 3)
    }
}

crate::codes! {
    /// A node's progress with an object, or its reason for refusing it.
    State {
        Other "in a state that this release does not know: update lora-icn",
        1 Receiving "receiving",
        2 Installing "has the image, and restarts into it",
        3 Received "received",
        4 Installed "runs the new image",
        5 Current "has this version already",
        6 Older "refused it, since it has a newer version: give the object a higher one",
        7 Unauthorised "refused it, since its site's key has not signed it: provision the node again",
        8 Damaged "refused it, since it does not match its manifest: send it again",
        9 Unfit "has no room for it, or no bootloader: flash the node by cable",
        10 RolledBack "went back to its old image, since the new one crashed, did not rejoin or was interrupted on trial",
        11 OtherProduct "refused it, since the node runs another product: build the node's own, or leave the node out",
        12 OtherBoard "refused it, since the node is another board: build the image for that, or leave the node out",
        13 Staged "has the image, and waits for its turn to install it",
        14 Interrupted "went back to its old image, since it lost power while the new one was on trial: send it again",
    }
}

impl State {
    /// Whether the node has finished with the object and now has that version.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Received | Self::Installed | Self::Current)
    }
}

/// Identifies the last file that a node accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoredFile {
    /// The file's version.
    pub version: u32,
    /// An id that changes with each file, so a manifest that names it is valid for one replacement
    /// only.
    pub id: u32,
}

/// A node's report to the sender of its progress in a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The format that the node reads.
    pub format: FormatVersion,
    /// The session that the report is about.
    pub session: u16,
    /// The node's progress.
    pub state: State,
    /// How many blocks the node still needs in all.
    pub missing: u16,
    /// How many blocks the node needs for its least complete generation.
    pub deficit: u8,
    /// The index of the last block that the node received.
    pub last_block: Option<u16>,
    /// The node's current file, sent with [`State::Older`]. It lets the sender replace a file whose
    /// version was set too high by mistake.
    pub stored_file: Option<StoredFile>,
}

impl Report {
    /// The longest encoded report, in bytes.
    pub const MAX_LEN: usize = 18;

    /// The flags in the octet that also holds the state.
    const IS_V2: u8 = 0x80;
    const HAS_FILE: u8 = 0x40;

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let (session, code) = (u16::from_be_bytes(reader.array()?), reader.byte()?);
        Ok(Self {
            format: match code & Self::IS_V2 {
                0 => FormatVersion::V1,
                _ => FormatVersion::V2,
            },
            session,
            state: State::from_code(code & !(Self::IS_V2 | Self::HAS_FILE)),
            missing: reader.number()?,
            deficit: reader.byte()?,
            last_block: reader.optional()?,
            stored_file: match code & Self::HAS_FILE {
                0 => None,
                _ => Some(StoredFile {
                    version: u32::from_be_bytes(reader.array()?),
                    id: u32::from_be_bytes(reader.array()?),
                }),
            },
        })
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        let format = Self::IS_V2 * u8::from(self.format == FormatVersion::V2);
        let has_file = Self::HAS_FILE * u8::from(self.stored_file.is_some());
        writer
            .put(&self.session.to_be_bytes())
            .byte(self.state as u8 | format | has_file)
            .number(self.missing)
            .byte(self.deficit)
            .optional(self.last_block);
        if let Some(StoredFile { version, id }) = self.stored_file {
            writer.put(&version.to_be_bytes()).put(&id.to_be_bytes());
        }
    }
}

/// The `announcement` field of [`trust::manage::Command::Multicast`]. It reserves a gateway for one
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
    /// The bits of the flags octet. A gateway of release 0.1 does not set the second, and cannot
    /// serve this sender.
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
        let (airtime, pace, beacon_interval) = (time()?, time()?, time()?);
        let [max_payload, flags] = reader.array()?;
        if flags & Self::TAKES_RESERVATIONS == 0 {
            return Err(Error::UnsupportedVersion);
        }
        Ok(Self {
            airtime,
            frame_interval: pace,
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
    /// Whether the node registered in the way that the firmware of release 0.1 does.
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
