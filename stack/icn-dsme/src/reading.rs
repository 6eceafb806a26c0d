//! A reading, its name, and its encoding as an NDN Data packet.

use micros::Duration;
use ndn::{Component, Data, Name, NameBuf, Signer, tlv};

use crate::batch::Entry;
use crate::bytes::{Reader, Writer};
use crate::names::push_words;
use crate::{Declaration, Error, Format, Profile, StreamId, Timestamp, label};

// The TLV types that a reading adds to MetaInfo. They are even, so software that does not know
// them skips them.
const UTC_MS: u32 = 128;
const BOOT: u32 = 130;
const UPTIME_MS: u32 = 132;
const FORMAT: u32 = 134;

/// The FreshnessPeriod of a reading that has a timestamp.
///
/// A reading never changes, so caches may serve it by name for ever. This only bounds the age of a
/// cached answer to a request for the latest reading (CanBePrefix with MustBeFresh).
const FRESHNESS: Duration = Duration::from_secs(1);

/// Selects one reading of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    /// The reading with this number.
    Number(u32),
    /// The newest reading that exists.
    Latest,
    /// The first reading that does not exist yet.
    Next,
}

impl Selector {
    /// Parses a name component: a decimal number, `latest` or `next`.
    pub fn parse(component: Component<'_>) -> Option<Self> {
        match component.as_generic()? {
            b"latest" => Some(Self::Latest),
            b"next" => Some(Self::Next),
            _ => component.as_decimal()?.try_into().ok().map(Self::Number),
        }
    }

    pub(crate) fn push_to(self, name: &mut NameBuf) -> Result<(), ndn::Error> {
        match self {
            Self::Number(number) => name.push_decimal(number.into()),
            Self::Latest => name.push_generic(b"latest"),
            Self::Next => name.push_generic(b"next"),
        }
    }
}

/// The name of a stream, `/<site>/<node>/<stream>`, as borrowed labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamName<'a> {
    /// The site's label.
    pub site: &'a str,
    /// The label of the node, or of the gateway for a gateway's health stream.
    pub node: &'a str,
    /// The stream's label.
    pub stream: &'a str,
}

impl<'a> StreamName<'a> {
    /// Returns the name of a node's stream, or `None` if the declaration does not use that id.
    pub fn of(declaration: &'a Declaration, stream: StreamId) -> Option<Self> {
        Some(Self {
            site: &declaration.site,
            node: &declaration.node,
            stream: declaration.stream_name(stream)?,
        })
    }

    /// Returns this stream's id in a declaration, or `None` if it is not one of that node's
    /// streams.
    pub fn id_in(&self, declaration: &Declaration) -> Option<StreamId> {
        let id = declaration.find(self.stream)?;
        (StreamName::of(declaration, id)? == *self).then_some(id)
    }

    /// Parses the first three components of `name`, and ignores any others.
    pub fn parse(name: Name<'a>) -> Option<Self> {
        Some(Self {
            site: label::component_at(name, 0)?,
            node: label::component_at(name, 1)?,
            stream: label::component_at(name, 2)?,
        })
    }

    /// Parses `/<site>/<node>/<stream>/<selector>`.
    pub fn parse_with_selector(name: Name<'a>) -> Option<(Self, Selector)> {
        let selector = name.get(3).filter(|_| name.len() == 4)?;
        Some((Self::parse(name)?, Selector::parse(selector)?))
    }

    /// Parses a reading's name, `/<site>/<node>/<stream>/<number>`.
    pub fn parse_with_number(name: Name<'a>) -> Option<(Self, u32)> {
        match Self::parse_with_selector(name)? {
            (stream, Selector::Number(number)) => Some((stream, number)),
            _ => None,
        }
    }

    /// Builds the name of this stream's reading `number`.
    pub fn reading_name(&self, number: u32) -> Result<NameBuf, Error> {
        let mut name = NameBuf::new();
        push_reading(&mut name, [self.site, self.node, self.stream], number).map(|()| name)
    }
}

/// One sample of a stream, with everything that its Data packet holds except the signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading<'a> {
    /// The site's label.
    pub site: &'a str,
    /// The label of the node or gateway that produced the reading.
    pub node: &'a str,
    /// The stream's label.
    pub stream: &'a str,
    /// The reading's sequence number in its stream.
    pub number: u32,
    /// The sensor's bytes, unchanged. They are the Content of the Data packet.
    pub value: &'a [u8],
    /// When the value was sampled. Only readings under custody have a timestamp.
    pub timestamp: Option<Timestamp>,
    /// How to interpret the value. Only readings under custody have a format, and health reports
    /// have none.
    pub format: Option<Format>,
}

impl<'a> Reading<'a> {
    /// Completes a batch entry from its node's declaration. Returns `None` if the declaration lacks
    /// the entry's stream.
    pub fn from_entry(
        entry: &Entry<'a>,
        declaration: &'a Declaration,
        profile: &Profile,
    ) -> Option<Self> {
        let declared = declaration.stream(entry.stream);
        Some(Self {
            site: &declaration.site,
            node: &declaration.node,
            stream: declaration.stream_name(entry.stream)?,
            number: entry.number,
            value: entry.value,
            timestamp: entry.timestamp.filter(|_| profile.custody),
            format: declared.map(|d| d.format).filter(|_| profile.custody),
        })
    }

    /// Extracts the reading from a Data packet, or returns `None` if the packet is not a reading.
    /// The caller checks the signature.
    pub fn from_data(data: &Data<'a>) -> Option<Self> {
        let (StreamName { site, node, stream }, number) = StreamName::parse_with_number(data.name)?;
        let meta = tlv::fields(data.app_meta, &[UTC_MS, BOOT, UPTIME_MS, FORMAT]);
        let [utc, boot, uptime, format] = meta.ok()?;
        let uint = |field: Option<&[u8]>| tlv::uint(field?).ok();
        let local = || {
            Some(Timestamp::Local {
                boot: uint(boot)?.try_into().ok()?,
                uptime: Duration::from_millis(uint(uptime)?),
            })
        };
        let utc = uint(utc).map(|ms| Timestamp::Utc(ms.saturating_mul(1000)));
        (data.content_type == ndn::content_type::BLOB).then(|| Self {
            site,
            node,
            stream,
            number,
            value: data.content,
            timestamp: utc.or_else(local),
            format: format.and_then(|bytes| Format::read(&mut Reader::new(bytes)).ok()),
        })
    }

    /// Builds the reading's name.
    pub fn name(&self) -> Result<NameBuf, Error> {
        let (site, node, stream) = (self.site, self.node, self.stream);
        StreamName { site, node, stream }.reading_name(self.number)
    }

    /// Encodes the reading as a Data packet. The same fields and signer always give the same bytes.
    pub fn emit<'b>(&self, signer: Signer<'_>, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let mut meta = [0; 40];
        let mut meta = tlv::Writer::new(&mut meta);
        match self.timestamp {
            None => {}
            Some(Timestamp::Utc(micros)) => meta.put_uint(UTC_MS, micros / 1000),
            Some(Timestamp::Local { boot, uptime }) => {
                meta.put_uint(BOOT, boot.into());
                meta.put_uint(UPTIME_MS, uptime.as_millis());
            }
        }
        if let Some(format) = &self.format {
            let mut bytes = [0; 16];
            let mut writer = Writer::new(&mut bytes);
            format.write(&mut writer);
            meta.put(FORMAT, writer.finish()?);
        }
        let name = &mut NameBuf::new();
        push_reading(name, [self.site, self.node, self.stream], self.number)?;
        let mut data = Data::new(name.as_name(), self.value);
        data.app_meta = meta.finish()?;
        data.freshness = self.timestamp.map(|_| FRESHNESS);
        Ok(data.emit(signer, buffer)?)
    }
}

fn push_reading(name: &mut NameBuf, stream: [&str; 3], number: u32) -> Result<(), Error> {
    push_words(name, &stream)?;
    Ok(name.push_decimal(number.into())?)
}
