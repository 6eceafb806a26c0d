//! Between a gateway and its sink: reflexive push, and the time of day.

use core::ops::Range;

use dsme_lora::radio::LinkQuality;
use micros::Duration;
use ndn::{Data, Interest, Name, NameBuf, Signer, SigningKey, reflexive, tlv};

use crate::{Error, Label, strip_words, content_type};

const PUSH: &str = "push";
const TIME: &str = "time";

const NAME: u32 = 7;
const GATEWAY: u32 = 128;
const QUALITY: u32 = 130;
const STREAM: u32 = 132;
const FIRST: u32 = 134;
const COUNT: u32 = 136;

/// The last component of the default sink prefix, `/<site>/sink`.
pub const SINK: &str = "sink";

/// The longest sink prefix, in encoded bytes.
pub const MAX_SINK: usize = 96;

/// `/<sink>/push/<RNP>`: the gateway tells the sink that it holds a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trigger<'a> {
    /// The reflexive name prefix: fresh and random.
    pub prefix: reflexive::Prefix,
    pub reading: Name<'a>,
    /// The gateway's own prefix, to be given as a forwarding hint.
    pub gateway: Name<'a>,
    /// How the gateway heard the reading, if it came by radio.
    pub quality: Option<LinkQuality>,
    /// The Interest's lifetime. A gateway whose timers adapt gives one that is longer than the
    /// default, and the sink then adapts its own.
    pub lifetime: Option<Duration>,
}

impl<'a> Trigger<'a> {
    pub fn parse(interest: &Interest<'a>, sink: Name<'_>) -> Option<Self> {
        let rest = strip_words(interest.name_without_digest().strip_prefix(sink)?, &[PUSH])?;
        let prefix = reflexive::prefix_of(rest).filter(|_| rest.len() == 1)?;
        let fields = tlv::fields(interest.parameters?, &[NAME, GATEWAY, QUALITY]);
        let [reading, gateway, quality] = fields.ok()?;
        Some(Self {
            prefix: prefix.value.try_into().ok()?,
            reading: Name::parse(reading?).ok()?,
            gateway: Name::parse(gateway?).ok()?,
            quality: match quality {
                Some(&[high, low, snr]) => Some(LinkQuality {
                    rssi_dbm: i16::from_be_bytes([high, low]),
                    snr_db: snr as i8,
                }),
                _ => None,
            },
            lifetime: interest.lifetime,
        })
    }

    /// In a secured site, `key` is the one that the gateway shares with the sink.
    pub fn emit<'b>(
        &self,
        sink: Name<'_>,
        nonce: u32,
        key: Option<&dyn SigningKey>,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut name = NameBuf::<160>::try_from(sink)?;
        name.push_generic(PUSH.as_bytes())?;
        name.push(reflexive::component(&self.prefix))?;
        let mut parameters = [0; 200];
        let mut writer = tlv::Writer::new(&mut parameters);
        writer.put(NAME, self.reading.as_bytes());
        writer.put(GATEWAY, self.gateway.as_bytes());
        if let Some(LinkQuality { rssi_dbm, snr_db }) = self.quality {
            let [high, low] = rssi_dbm.to_be_bytes();
            writer.put(QUALITY, &[high, low, snr_db as u8]);
        }
        let mut interest = Interest::new(name.as_name());
        interest.nonce = Some(nonce.to_be_bytes());
        interest.lifetime = self.lifetime;
        interest.parameters = Some(writer.finish()?);
        Ok(match key {
            Some(key) => interest.emit_signed(Signer::Key(key), &key.info(), buffer)?,
            None => interest.emit(buffer)?,
        })
    }
}

/// Readings of one stream that the sink lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MissingReadings {
    pub stream: Label,
    pub numbers: Range<u32>,
}

/// The sink's reply to a trigger: the reading is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acknowledgement {
    /// What it still lacks from the same node.
    pub missing: Option<MissingReadings>,
}

impl Acknowledgement {
    pub fn parse(data: &Data<'_>) -> Option<Self> {
        let [stream, first, count] = tlv::fields(data.content, &[STREAM, FIRST, COUNT]).ok()?;
        let number = |field: Option<&[u8]>| u32::try_from(tlv::uint(field?).ok()?).ok();
        let missing = || {
            let first = number(first)?;
            Some(MissingReadings {
                stream: Label::from_bytes(stream?).ok()?,
                numbers: first..first.checked_add(number(count)?)?,
            })
        };
        (data.content_type == content_type::ACKNOWLEDGEMENT).then(|| Self { missing: missing() })
    }

    /// Encodes the reply to the trigger called `name`.
    pub fn emit<'b>(
        &self,
        name: Name<'_>,
        signer: Signer<'_>,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut content = [0; 48];
        let mut writer = tlv::Writer::new(&mut content);
        if let Some(MissingReadings { stream, numbers }) = &self.missing {
            writer.put(STREAM, stream.as_bytes());
            writer.put_uint(FIRST, numbers.start.into());
            writer.put_uint(COUNT, numbers.len() as u64);
        }
        let mut data = Data::new(name, writer.finish()?);
        data.content_type = content_type::ACKNOWLEDGEMENT;
        Ok(data.emit(signer, buffer)?)
    }
}

/// The Content of the sink's reply to a [`time_name`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeReply {
    /// Microseconds since 1970.
    pub utc: u64,
    /// The sink has no gateway's health report with this number or a higher one. Those numbers
    /// follow the clock, so a gateway that starts needs this in case the clock has been set back.
    pub next_report: u32,
}

impl TimeReply {
    /// Both fields in order, big-endian.
    pub fn to_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&self.utc.to_be_bytes());
        bytes[8..].copy_from_slice(&self.next_report.to_be_bytes());
        bytes
    }

    /// A sink that keeps no reports may leave out the second field.
    pub fn parse(content: &[u8]) -> Option<Self> {
        let (utc, rest) = content.split_first_chunk()?;
        Some(Self {
            utc: u64::from_be_bytes(*utc),
            next_report: rest.first_chunk().map_or(0, |it| u32::from_be_bytes(*it)),
        })
    }
}

/// `/<sink>/time/<unique>`, whose Content is a [`Time`].
pub fn time_name(sink: Name<'_>, unique: u64) -> Result<NameBuf, Error> {
    let mut name = NameBuf::try_from(sink)?;
    name.push_generic(TIME.as_bytes())?;
    name.push_decimal(unique)?;
    Ok(name)
}

/// The `unique` of a [`time_name`].
pub fn parse_time_name(name: Name<'_>, sink: Name<'_>) -> Option<u64> {
    let rest = strip_words(name.strip_prefix(sink)?, &[TIME])?;
    rest.get(0).filter(|_| rest.len() == 1)?.as_decimal()
}
