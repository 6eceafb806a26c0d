//! What sender, gateway and nodes say to each other while an object goes out.
//!
//! The sender makes every frame and follows every node. The gateway only puts frames on the air
//! and passes reports back, so it keeps nothing that a restart could lose.

use dsme_lora::Short;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label};
use micros::Duration;

/// Tells some of a gateway's addresses whether the object is for them, and whether to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roll<'a> {
    pub session: u16,
    /// Reports are spread over this many seconds.
    pub spread_s: u16,
    /// Restarts into new firmware are spread over this many.
    pub restart_s: u16,
    /// The address of the first two bits.
    pub first: u16,
    /// Two bits for each address, lowest first: [`Roll::MEMBER`] and [`Roll::AWAITED`].
    pub bits: &'a [u8],
}

impl Roll<'_> {
    pub const MEMBER: u8 = 1;
    pub const AWAITED: u8 = 2;
    /// The addresses of a roll that fills a frame.
    pub const ADDRESSES: usize = 4 * 96;

    /// None if the roll is of other addresses.
    pub fn of(&self, device: Short) -> Option<u8> {
        let at = usize::from(device.0.checked_sub(self.first)?);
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
        10 RolledBack "went back to its old image, since the new one did not rejoin or lost power on trial",
    }
}

impl State {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Received | Self::Installed | Self::Current)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub session: u16,
    pub state: State,
    /// The blocks that it still needs: in all, and in its worst generation.
    pub missing: u16,
    pub deficit: u8,
    /// The index of the last block that it heard.
    pub last: Option<u16>,
}

impl Report {
    pub(crate) const MAX: usize = 10;

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            session: u16::from_be_bytes(reader.array()?),
            state: State::from_code(reader.byte()?),
            missing: reader.number()?,
            deficit: reader.byte()?,
            last: reader.optional()?,
        })
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        writer
            .put(&self.session.to_be_bytes())
            .byte(self.state as u8)
            .number(self.missing)
            .byte(self.deficit)
            .optional(self.last);
    }
}

/// The start of a gateway's reply to [`trust::manage::Command::Feed`]. [`Relayed`] reports follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fed {
    /// How many of the frames it has queued.
    pub taken: u8,
    /// On the gateway's clock, which is faster than its host's in a simulation that is sped up.
    pub uptime: Duration,
    /// When to come back, on the host's clock.
    pub pause: Duration,
}

impl Fed {
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            taken: reader.byte()?,
            uptime: Duration::from_millis(reader.number()?),
            pause: Duration::from_micros(reader.number()?),
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .byte(self.taken)
            .number(self.uptime.as_millis())
            .number(self.pause.as_micros());
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relayed {
    pub node: Label,
    pub report: Report,
}

impl Relayed {
    pub const MAX: usize = 1 + Label::MAX + Report::MAX;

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
pub struct Survey {
    /// Of a full frame, and the mean time from one to the next.
    pub airtime: Duration,
    pub pace: Duration,
    pub beacon_interval: Duration,
    pub max_payload: u8,
    /// Whether another gateway's feed would collide with this one's.
    pub has_neighbours: bool,
}

impl Survey {
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let mut time = || {
            reader
                .number()
                .map(|us: u32| Duration::from_micros(us.into()))
        };
        Ok(Self {
            airtime: time()?,
            pace: time()?,
            beacon_interval: time()?,
            max_payload: reader.byte()?,
            has_neighbours: reader.byte()? != 0,
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        for time in [self.airtime, self.pace, self.beacon_interval] {
            writer.number(time.as_micros());
        }
        writer.put(&[self.max_payload, self.has_neighbours.into()]);
    }
}

/// A registered node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub device: Short,
    pub node: Label,
    /// The longest time between the beacons that it hears.
    pub rest_s: u16,
}

impl Listener {
    pub const MAX: usize = 7 + Label::MAX;

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            device: Short(reader.number()?),
            node: Label::from_bytes(reader.counted()?)?,
            rest_s: reader.number()?,
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .number(self.device.0)
            .counted(self.node.as_bytes())
            .number(self.rest_s);
    }
}
