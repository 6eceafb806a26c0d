//! The declaration: a node's description of itself and its streams.

use dsme_lora::{GtsRequirements, Schedule};
use micros::Duration;

use crate::bytes::{Reader, Writer};
use crate::{
    Error, Format, HEALTH_STREAM, Label, Load, MAX_STREAMS, MAX_VALUE, Mode, Profile, Refusal,
};

/// Identifies a stream of one node: its index in the [`Declaration`], or the health stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(u8);

impl StreamId {
    /// The health stream, which every node has without declaring it.
    pub const HEALTH: Self = Self(MAX_STREAMS as u8);

    /// The number of distinct ids.
    pub const COUNT: usize = MAX_STREAMS + 1;

    /// Makes an id from the two low bits of `bits`, and ignores the others.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits % Self::COUNT as u8)
    }

    /// Returns the id as an array index below [`StreamId::COUNT`].
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// One stream in a [`Declaration`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredStream {
    /// The stream's component in a reading's name.
    pub name: Label,
    /// How often the stream is sampled, and how large its values are.
    pub load: Load,
    /// How the values are to be interpreted.
    pub format: Format,
}

/// The names and streams that a node sends to the gateway when it registers.
///
/// The gateway allocates slots from the declaration, and both ends then omit what it contains from
/// the packets on the air.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// The first component of the node's names.
    pub site: Label,
    /// The second component of the node's names.
    pub node: Label,
    /// The streams, in the order of their [`StreamId`]s.
    pub streams: heapless::Vec<DeclaredStream, MAX_STREAMS>,
    /// The longest acceptable wait for a downlink slot, or `None` to let the gateway choose.
    pub max_delay: Option<Duration>,
    /// The GTS at which the gateway starts to search for free slots, or `None` to let it choose.
    /// Simulations set it to reproduce the paper's slot layout. It is part of the format on the air
    /// and in flash.
    pub first_slot: Option<u16>,
}

impl Declaration {
    /// The most bytes that [`Declaration::write`] writes.
    pub const MAX_LEN: usize =
        2 * (Label::MAX_LEN + 1) + 12 + MAX_STREAMS * (Label::MAX_LEN + 1 + 26);

    /// Returns a declared stream, or `None` for the health stream or an unused id.
    pub fn stream(&self, id: StreamId) -> Option<&DeclaredStream> {
        self.streams.get(id.index())
    }

    /// Returns the name of a declared stream or of the health stream.
    pub fn stream_name(&self, id: StreamId) -> Option<&str> {
        match id {
            StreamId::HEALTH => Some(HEALTH_STREAM),
            _ => self.stream(id).map(|stream| stream.name.as_str()),
        }
    }

    /// Iterates over the ids of the declared streams, and then that of the health stream.
    pub fn ids(&self) -> impl Iterator<Item = StreamId> + use<> {
        let declared = (0..self.streams.len() as u8).map(StreamId);
        declared.chain([StreamId::HEALTH])
    }

    /// Returns the id of the stream that has this name.
    pub fn find(&self, stream: &str) -> Option<StreamId> {
        self.ids().find(|&id| self.stream_name(id) == Some(stream))
    }

    /// Whether every stream has a unique name other than `health`, an interval of at least 1 ms and
    /// a size of at most [`MAX_VALUE`].
    pub fn is_valid(&self) -> bool {
        self.streams.iter().zip(self.ids()).all(|(stream, id)| {
            stream.name.as_str() != HEALTH_STREAM
                && self.find(&stream.name) == Some(id)
                && stream.load.interval >= Duration::from_millis(1)
                && usize::from(stream.load.size) <= MAX_VALUE
        })
    }

    /// Returns a copy whose stream sizes include the node's signature if the node `signs`.
    pub fn with_signature_overhead(&self, signs: bool) -> Self {
        let mut sent = self.clone();
        for stream in sent.streams.iter_mut().filter(|_| signs) {
            stream.load = stream.load.signed();
        }
        sent
    }

    /// Computes the slots that the node needs. Fails with [`Refusal::OverDuty`] if the node's duty
    /// limit could not carry its streams.
    pub fn gts_requirements(
        &self,
        profile: &Profile,
        schedule: &Schedule,
    ) -> Result<GtsRequirements, Refusal> {
        let loads: heapless::Vec<Load, MAX_STREAMS> =
            self.streams.iter().map(|stream| stream.load).collect();
        Load::check_duty(&loads, profile, schedule).map_err(|_| Refusal::OverDuty)?;
        let (max_delay, first_slot) = (self.max_delay, self.first_slot);
        Ok(crate::gts_requirements(
            profile, schedule, &loads, max_delay, first_slot,
        ))
    }

    /// Writes the declaration as registration requests and flash records hold it.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .counted(self.site.as_bytes())
            .counted(self.node.as_bytes())
            .optional(self.max_delay.map(Duration::as_millis))
            .optional(self.first_slot)
            .byte(self.streams.len() as u8);
        for DeclaredStream { name, load, format } in &self.streams {
            writer
                .counted(name.as_bytes())
                .byte(load.mode as u8)
                .number(load.interval.as_millis())
                .number(load.size);
            format.write(writer);
        }
    }

    /// Reads a declaration, and checks it with [`Declaration::is_valid`].
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let mut declaration = Self {
            site: Label::from_bytes(reader.counted()?)?,
            node: Label::from_bytes(reader.counted()?)?,
            max_delay: reader.optional()?.map(exact_duration).transpose()?,
            first_slot: reader.optional()?,
            streams: heapless::Vec::new(),
        };
        for _ in 0..reader.byte()? {
            let stream = DeclaredStream {
                name: Label::from_bytes(reader.counted()?)?,
                load: Load {
                    mode: Mode::read(reader)?,
                    interval: exact_duration(reader.number()?)?,
                    size: reader.number()?,
                },
                format: Format::read(reader)?,
            };
            let added = declaration.streams.push(stream);
            added.map_err(|_| Error::Malformed)?;
        }
        let is_valid = declaration.is_valid();
        is_valid.then_some(declaration).ok_or(Error::Malformed)
    }
}

/// Converts milliseconds, and fails where [`Duration::from_millis`] would saturate. A gateway
/// compares a request with its record in flash, so whatever is read must be written back unchanged.
fn exact_duration(millis: u64) -> Result<Duration, Error> {
    let micros = millis.checked_mul(1000).ok_or(Error::Malformed)?;
    Ok(Duration::from_micros(micros))
}

impl Mode {
    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        match reader.byte()? {
            0 => Ok(Self::Push),
            1 => Ok(Self::Pull),
            _ => Err(Error::Malformed),
        }
    }
}
