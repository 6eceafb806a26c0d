//! What sender, gateway and nodes say to each other while an object goes out.
//!
//! The sender makes every frame and follows every node. The gateway only puts frames on the air
//! and passes reports back, so it keeps nothing that a restart could lose.

use dsme_lora::ShortAddress;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label};
use micros::Duration;

/// The format of rolls, manifests and reports. A node reads one and ignores the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FormatVersion {
    /// That of release 0.1, whose nodes install any signed image as soon as they have it. The
    /// sender still speaks it, since that is how those nodes are upgraded.
    V1,
    #[default]
    V2,
}

/// Tells some of a gateway's addresses whether the object is for them, and whether to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecipientBitmap<'a> {
    pub format: FormatVersion,
    pub session: u16,
    /// Reports are spread over this many seconds.
    pub spread_s: u16,
    /// Restarts into new firmware are spread over this many.
    pub restart_s: u16,
    /// The address of the one node that may install the image, [`Roll::EVERYBODY`] or
    /// [`Roll::NOBODY`]. The others keep the image and wait. [`Format::V1`] has no such field.
    pub installer: u16,
    /// The address of the first two bits.
    pub first_address: u16,
    /// Two bits for each address, lowest first: [`Roll::MEMBER`] and [`Roll::AWAITED`].
    pub bits: &'a [u8],
}

impl RecipientBitmap<'_> {
    pub const MEMBER: u8 = 1;
    pub const REPORT_REQUESTED: u8 = 2;
    /// The addresses of a roll that fills a frame.
    pub const MAX_ADDRESSES: usize = 4 * 94;
    pub const EVERYBODY: u16 = u16::MAX;
    pub const NOBODY: u16 = 0;

    /// None if the roll is of other addresses.
    pub fn bits_for(&self, device: ShortAddress) -> Option<u8> {
        let at = usize::from(device.0.checked_sub(self.first_address)?);
        Some(self.bits.get(at / 4)? >> (at % 4 * 2) & 3)
    }
}

crate::codes! {
    /// How far a node has come with an object.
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
    pub fn is_success(self) -> bool {
        matches!(self, Self::Received | Self::Installed | Self::Current)
    }
}

/// The last file that a node took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoredFile {
    pub version: u32,
    /// Changes with each file, so a manifest that names it is valid for one replacement only.
    pub id: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The one that the node reads.
    pub format: FormatVersion,
    pub session: u16,
    pub state: State,
    /// The blocks that it still needs: in all, and in its worst generation.
    pub missing: u16,
    pub deficit: u8,
    /// The index of the last block that it heard.
    pub last_block: Option<u16>,
    /// With [`State::Older`], so that the sender can replace a file whose version was a mistake.
    pub stored_file: Option<StoredFile>,
}

impl Report {
    pub const MAX_LEN: usize = 18;

    /// Bits of the byte that also holds the state.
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

/// The announcement field of [`trust::manage::Command::Feed`], by which one sender at a time holds
/// a gateway's feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation<'a> {
    /// Random for each run of a sender.
    pub sender: u32,
    /// The sender only waits for silent nodes, so another may take the feed over.
    pub is_preemptible: bool,
    /// What beacons are to carry. Empty to give the feed up.
    pub announcement: &'a [u8],
}

impl<'a> Reservation<'a> {
    const VERSION: u8 = 2;

    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(bytes);
        reader.version(Self::VERSION)?;
        Ok(Self {
            sender: u32::from_be_bytes(reader.array()?),
            is_preemptible: reader.byte()? != 0,
            announcement: reader.rest(),
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.byte(Self::VERSION).put(&self.sender.to_be_bytes());
        writer.byte(self.is_preemptible.into()).put(self.announcement);
    }
}

/// The start of a gateway's reply to [`trust::manage::Command::Feed`]. [`Relayed`] reports follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueStatus {
    /// How many of the frames it has queued.
    pub accepted: u8,
    /// How many frames now wait for the air, those included.
    pub backlog: u8,
    /// On the gateway's clock, which is faster than its host's in a simulation that is sped up.
    pub uptime: Duration,
    /// When to come back, on the host's clock.
    pub pause: Duration,
}

impl QueueStatus {
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            accepted: reader.byte()?,
            backlog: reader.byte()?,
            uptime: Duration::from_millis(reader.number()?),
            pause: Duration::from_micros(reader.number()?),
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .put(&[self.accepted, self.backlog])
            .number(self.uptime.as_millis())
            .number(self.pause.as_micros());
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeReport {
    pub node: Label,
    pub report: Report,
}

impl NodeReport {
    pub const MAX_LEN: usize = 1 + Label::MAX_LEN + Report::MAX_LEN;

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            node: Label::from_bytes(reader.counted()?)?,
            report: Report::read(reader)?,
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        self.report.write(writer.counted(self.node.as_bytes()));
    }
}

/// The start of a gateway's reply to [`trust::manage::Command::Nodes`]. [`Listener`]s follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GatewayInfo {
    /// Of a full frame, and the mean time from one to the next.
    pub airtime: Duration,
    pub frame_interval: Duration,
    pub beacon_interval: Duration,
    pub max_payload: u8,
    /// Whether another gateway's feed would collide with this one's.
    pub has_neighbours: bool,
    pub uptime: Duration,
}

impl GatewayInfo {
    /// Bits of the flags. A gateway of release 0.1 lacks the second, and cannot serve this sender.
    const HAS_NEIGHBOURS: u8 = 1;
    const TAKES_RESERVATIONS: u8 = 2;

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

/// A registered node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegisteredNode {
    pub device: ShortAddress,
    pub node: Label,
    /// The longest time between the beacons that it hears.
    pub max_beacon_gap_s: u16,
    /// It has registered as the firmware of release 0.1 does.
    pub is_outdated: bool,
}

impl RegisteredNode {
    pub const MAX_LEN: usize = 8 + Label::MAX_LEN;

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            device: ShortAddress(reader.number()?),
            node: Label::from_bytes(reader.counted()?)?,
            max_beacon_gap_s: reader.number()?,
            is_outdated: reader.byte()? != 0,
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .number(self.device.0)
            .counted(self.node.as_bytes())
            .number(self.max_beacon_gap_s)
            .byte(self.is_outdated.into());
    }
}
