//! What a node says about itself when it registers. Both ends then compress against it.

use dsme_lora::{GtsRequirements, Schedule};
use micros::Duration;

use crate::bytes::{Reader, Writer};
use crate::{Error, Format, HEALTH_STREAM, Label, Load, MAX_STREAMS, MAX_VALUE, Mode, Profile, Refusal};

/// A stream by its place in a [`Declaration`], or the health stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(u8);

impl StreamId {
    pub const HEALTH: Self = Self(MAX_STREAMS as u8);

    /// How many ids there are.
    pub const COUNT: usize = MAX_STREAMS + 1;

    /// Takes the two low bits.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits % Self::COUNT as u8)
    }

    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredStream {
    pub name: Label,
    pub load: Load,
    pub format: Format,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub site: Label,
    pub node: Label,
    pub streams: heapless::Vec<DeclaredStream, MAX_STREAMS>,
    pub max_delay: Option<Duration>,
    pub first_slot: Option<u16>,
}

impl Declaration {
    /// The most that [`Declaration::write`] writes.
    pub const MAX_LEN: usize = 2 * (Label::MAX_LEN + 1) + 12 + MAX_STREAMS * (Label::MAX_LEN + 1 + 26);

    /// None for the health stream.
    pub fn stream(&self, id: StreamId) -> Option<&DeclaredStream> {
        self.streams.get(id.index())
    }

    pub fn stream_name(&self, id: StreamId) -> Option<&str> {
        match id {
            StreamId::HEALTH => Some(HEALTH_STREAM),
            _ => self.stream(id).map(|stream| stream.name.as_str()),
        }
    }

    /// The declared streams, then the health stream.
    pub fn ids(&self) -> impl Iterator<Item = StreamId> + use<> {
        let declared = (0..self.streams.len() as u8).map(StreamId);
        declared.chain([StreamId::HEALTH])
    }

    pub fn find(&self, stream: &str) -> Option<StreamId> {
        self.ids().find(|&id| self.stream_name(id) == Some(stream))
    }

    /// Whether every stream has a name of its own, an interval and a size within the limit.
    pub fn is_valid(&self) -> bool {
        self.streams.iter().zip(self.ids()).all(|(stream, id)| {
            stream.name.as_str() != HEALTH_STREAM
                && self.find(&stream.name) == Some(id)
                && stream.load.interval >= Duration::from_millis(1)
                && usize::from(stream.load.size) <= MAX_VALUE
        })
    }

    /// With each stream as it goes on the air, where a node that signs adds its signature.
    pub fn with_signature_overhead(&self, signs: bool) -> Self {
        let mut sent = self.clone();
        for stream in sent.streams.iter_mut().filter(|_| signs) {
            stream.load = stream.load.signed();
        }
        sent
    }

    /// The slots that the node needs, unless its duty limit could not carry its streams.
    pub fn needs(&self, profile: &Profile, schedule: &Schedule) -> Result<GtsRequirements, Refusal> {
        let loads: heapless::Vec<Load, MAX_STREAMS> =
            self.streams.iter().map(|stream| stream.load).collect();
        Load::check_duty(&loads, profile, schedule).map_err(|_| Refusal::OverDuty)?;
        let (max_delay, first_slot) = (self.max_delay, self.first_slot);
        Ok(crate::gts_requirements(
            profile, schedule, &loads, max_delay, first_slot,
        ))
    }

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
        let sound = declaration.is_valid();
        sound.then_some(declaration).ok_or(Error::Malformed)
    }
}

/// A gateway compares a request with its record in flash, so what is read must be written the same.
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
