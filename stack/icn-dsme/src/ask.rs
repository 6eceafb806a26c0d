//! Delay-tolerant retrieval: the ask, and its answers.
//!
//! Stock forwarders cache all Data, so a WAIT under the reading's name would answer the retry too.
//! An ask therefore has a name of its own: `/<site>/<node>/_ask/<stream>/<which>/<unique>`.

use micros::Duration;
use ndn::{Data, Name, NameBuf, Signer, tlv};

use crate::{Error, Refusal, StreamName, Which, content_type, label, name_of};

const ASK: &str = "_ask";
const NAME: u32 = 7;
const DELAY_MS: u32 = 128;
const REASON: u32 = 130;

/// The name of an ask. `unique` must be fresh for each.
pub fn name(stream: StreamName<'_>, which: Which, unique: u64) -> Result<NameBuf, Error> {
    let mut name = name_of(&[stream.site, stream.node, ASK, stream.stream])?;
    which.push_to(&mut name)?;
    name.push_decimal(unique)?;
    Ok(name)
}

/// Whether `name` is meant as an ask, well formed or not.
pub fn is_ask(name: Name<'_>) -> bool {
    crate::after(name.suffix(2), &[ASK]).is_some()
}

pub fn parse(name: Name<'_>) -> Option<(StreamName<'_>, Which)> {
    let stream = StreamName {
        site: label::at(name, 0)?,
        node: label::at(name, 1)?,
        stream: label::at(name, 3)?,
    };
    let which = Which::parse(name.get(4)?)?;
    (is_ask(name) && name.len() == 6).then_some((stream, which))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer<'a> {
    /// Fetch `name` this long from now.
    Wait {
        delay: Duration,
        name: Name<'a>,
    },
    Refused(Refusal),
    /// The reading's own Data, unaltered.
    Wrapped(&'a [u8]),
}

impl<'a> Answer<'a> {
    /// None if the Data is no answer.
    pub fn parse(data: &Data<'a>) -> Option<Self> {
        let fields = || tlv::fields(data.content, &[NAME, DELAY_MS, REASON]).ok();
        let uint = |field: Option<&[u8]>| tlv::uint(field?).ok();
        match data.content_type {
            content_type::WRAPPED => Some(Self::Wrapped(data.content)),
            content_type::WAIT => {
                let [name, delay, _] = fields()?;
                Some(Self::Wait {
                    delay: Duration::from_millis(uint(delay)?),
                    name: Name::parse(name?).ok()?,
                })
            }
            content_type::REFUSAL => {
                let code = uint(fields()?[2])?.try_into().unwrap_or_default();
                Some(Self::Refused(Refusal::from_code(code)))
            }
            _ => None,
        }
    }

    /// Encodes it as Data called `name`, which is never fresh.
    pub fn emit<'b>(
        &self,
        name: Name<'_>,
        signer: Signer<'_>,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut content = [0; 140];
        let mut writer = tlv::Writer::new(&mut content);
        let (content_type, content) = match *self {
            Self::Wrapped(wire) => (content_type::WRAPPED, wire),
            Self::Wait { delay, name } => {
                writer.put(NAME, name.as_bytes());
                writer.put_uint(DELAY_MS, delay.as_micros().div_ceil(1000));
                (content_type::WAIT, writer.finish()?)
            }
            Self::Refused(refusal) => {
                writer.put_uint(REASON, refusal as u64);
                (content_type::REFUSAL, writer.finish()?)
            }
        };
        let mut data = Data::new(name, content);
        data.content_type = content_type;
        Ok(data.emit(signer, buffer)?)
    }
}
