//! Readings, their names and their Data.

use micros::Duration;
use ndn::{Component, Data, Name, NameBuf, Signer, tlv};

use crate::bytes::{Reader, Writer};
use crate::batch::Entry;
use crate::{Declaration, Error, Format, Profile, Timestamp, StreamId, label, push_words};

/// Types in MetaInfo. They are even, so software that does not know them skips them.
const UTC_MS: u32 = 128;
const BOOT: u32 = 130;
const UPTIME_MS: u32 = 132;
const FORMAT: u32 = 134;

/// A reading never changes, so caches serve it for as long as they like. This only bounds how
/// old an answer to "the latest" (CanBePrefix, MustBeFresh) can be.
const FRESHNESS: Duration = Duration::from_secs(1);

/// Which reading of a stream is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    Number(u32),
    /// The newest that exists.
    Latest,
    /// The first that does not exist yet.
    Next,
}

impl Selector {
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

/// `/<site>/<node>/<stream>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamName<'a> {
    pub site: &'a str,
    pub node: &'a str,
    pub stream: &'a str,
}

impl<'a> StreamName<'a> {
    pub fn of(declaration: &'a Declaration, stream: StreamId) -> Option<Self> {
        Some(Self {
            site: &declaration.site,
            node: &declaration.node,
            stream: declaration.stream_name(stream)?,
        })
    }

    /// None unless it is one of this node's streams.
    pub fn id_in(&self, declaration: &Declaration) -> Option<StreamId> {
        let id = declaration.find(self.stream)?;
        (StreamName::of(declaration, id)? == *self).then_some(id)
    }

    /// Reads the first three components of `name`.
    pub fn parse(name: Name<'a>) -> Option<Self> {
        Some(Self {
            site: label::component_at(name, 0)?,
            node: label::component_at(name, 1)?,
            stream: label::component_at(name, 2)?,
        })
    }

    /// Reads `/<site>/<node>/<stream>/<n, latest or next>`.
    pub fn parse_with_selector(name: Name<'a>) -> Option<(Self, Selector)> {
        let which = name.get(3).filter(|_| name.len() == 4)?;
        Some((Self::parse(name)?, Selector::parse(which)?))
    }

    /// Reads a reading's name.
    pub fn parse_with_number(name: Name<'a>) -> Option<(Self, u32)> {
        match Self::parse_with_selector(name)? {
            (stream, Selector::Number(number)) => Some((stream, number)),
            _ => None,
        }
    }

    /// The name of reading `number`.
    pub fn reading_name(&self, number: u32) -> Result<NameBuf, Error> {
        let mut name = NameBuf::new();
        push_reading(&mut name, [self.site, self.node, self.stream], number).map(|()| name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading<'a> {
    pub site: &'a str,
    pub node: &'a str,
    pub stream: &'a str,
    pub number: u32,
    /// Exactly the sensor's bytes, which are the Data's Content.
    pub value: &'a [u8],
    pub timestamp: Option<Timestamp>,
    pub format: Option<Format>,
}

impl<'a> Reading<'a> {
    /// The reading that an entry of this node stands for.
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

    /// None if the Data is not a reading. It does not check the signature.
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

    pub fn name(&self) -> Result<NameBuf, Error> {
        let (site, node, stream) = (self.site, self.node, self.stream);
        StreamName { site, node, stream }.reading_name(self.number)
    }

    /// Encodes its Data.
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
