//! The messages between a gateway and its sink: reflexive push, and the time of day.
//!
//! To push a reading, the gateway sends a [`Trigger`]. The sink fetches the reading with a
//! reflexive Interest, stores it, and answers the trigger with an [`Acknowledgement`].

use core::ops::Range;

use dsme_lora::radio::LinkQuality;
use micros::Duration;
use ndn::{Data, Interest, Name, NameBuf, Signer, SigningKey, reflexive, tlv};

use crate::{Error, Label, content_type, strip_words};

const PUSH: &str = "push";
const TIME: &str = "time";

// The TLV types in a trigger's parameters and an acknowledgement's Content.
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

/// The Interest `/<sink>/push/<RNP>`, by which a gateway offers a reading to the sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trigger<'a> {
    /// The reflexive name prefix (RNP), which is random and fresh for each offer.
    pub prefix: reflexive::Prefix,
    /// The name of the reading on offer.
    pub reading: Name<'a>,
    /// The gateway's own prefix. The sink uses it as a forwarding hint where reflexive forwarding
    /// does not work.
    pub gateway: Name<'a>,
    /// The signal quality with which the gateway received the reading, if it came by radio.
    pub quality: Option<LinkQuality>,
    /// The Interest's lifetime. A gateway with adaptive timers sets a longer one than NDN's
    /// default, which tells the sink to adapt its timers too.
    pub lifetime: Option<Duration>,
}

impl<'a> Trigger<'a> {
    /// Parses an Interest. Returns `None` unless it is a trigger under the `sink` prefix. The
    /// caller checks the signature.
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

    /// Encodes the trigger as an Interest. In a secured site, `key` is the HMAC key that the
    /// gateway shares with the sink.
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

/// A range of readings that the sink lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MissingReadings {
    /// The stream that has the gap.
    pub stream: Label,
    /// The numbers of the missing readings.
    pub numbers: Range<u32>,
}

/// The sink's reply to a trigger, which confirms that it has stored the reading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acknowledgement {
    /// Readings of the same node that the sink still lacks.
    pub missing: Option<MissingReadings>,
}

impl Acknowledgement {
    /// Parses a Data packet. Returns `None` unless it is an acknowledgement. The caller checks the
    /// signature.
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

    /// Encodes the acknowledgement as the Data that answers the trigger called `name`.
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
    /// The sink's time, in microseconds since 1970.
    pub utc: u64,
    /// One more than the highest number of any gateway health report that the sink holds.
    ///
    /// A gateway numbers its reports by the minute since 1970. After a restart it continues from no
    /// lower than this value, so it reuses no number even if the clock has been set back.
    pub next_report: u32,
}

impl TimeReply {
    /// Encodes both fields in order, big-endian.
    pub fn to_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&self.utc.to_be_bytes());
        bytes[8..].copy_from_slice(&self.next_report.to_be_bytes());
        bytes
    }

    /// Parses the Content of a reply. A sink that keeps no reports may omit `next_report`, which is
    /// then 0.
    pub fn parse(content: &[u8]) -> Option<Self> {
        let (utc, rest) = content.split_first_chunk()?;
        Some(Self {
            utc: u64::from_be_bytes(*utc),
            next_report: rest.first_chunk().map_or(0, |it| u32::from_be_bytes(*it)),
        })
    }
}

/// Builds `/<sink>/time/<unique>`, the name under which the sink serves a [`TimeReply`].
pub fn time_name(sink: Name<'_>, unique: u64) -> Result<NameBuf, Error> {
    let mut name = NameBuf::try_from(sink)?;
    name.push_generic(TIME.as_bytes())?;
    name.push_decimal(unique)?;
    Ok(name)
}

/// Returns the `unique` component if `name` was built by [`time_name`] for this sink.
pub fn parse_time_name(name: Name<'_>, sink: Name<'_>) -> Option<u64> {
    let rest = strip_words(name.strip_prefix(sink)?, &[TIME])?;
    rest.get(0).filter(|_| rest.len() == 1)?.as_decimal()
}
