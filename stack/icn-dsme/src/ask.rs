//! Delay-tolerant retrieval. A consumer sends an Interest called an *ask*, and the gateway answers
//! at once with the reading, a WAIT or a refusal.
//!
//! Stock forwarders cache all Data, so a WAIT under the reading's name would later be served in
//! place of the reading. An ask therefore has a name of its own:
//! `/<site>/<node>/_ask/<stream>/<selector>/<unique>`.

use micros::Duration;
use ndn::{Data, Name, NameBuf, Signer, tlv};

use crate::{Error, Refusal, Selector, StreamName, content_type, label, name_from_words};

const ASK: &str = "_ask";
const NAME_ONLY: &str = "name";
// The TLV types in the Content of an answer.
const NAME: u32 = 7;
const DELAY_MS: u32 = 128;
const REASON: u32 = 130;

/// Builds the name of an ask. `unique` must be a fresh random number, so that no cache can answer.
pub fn name(stream: StreamName<'_>, selector: Selector, unique: u64) -> Result<NameBuf, Error> {
    let mut name = name_from_words(&[stream.site, stream.node, ASK, stream.stream])?;
    selector.push_to(&mut name)?;
    name.push_decimal(unique)?;
    Ok(name)
}

/// Builds the name of an ask that is answered with a WAIT even when the reading is available.
///
/// Nodes ask in this way, because they have no buffer large enough for an [`Answer::Wrapped`].
pub fn name_only(
    stream: StreamName<'_>,
    selector: Selector,
    unique: u64,
) -> Result<NameBuf, Error> {
    let mut name = name(stream, selector, unique)?;
    name.push_generic(NAME_ONLY.as_bytes())?;
    Ok(name)
}

/// Whether the name of an ask was built by [`name_only`].
pub fn is_name_only(name: Name<'_>) -> bool {
    crate::strip_words(name.suffix(6), &[NAME_ONLY]).is_some_and(Name::is_empty)
}

/// Whether `name` is an ask for `latest` or `next`.
///
/// A reading's own signature cannot show that it is the latest or the next, so the gateway signs
/// these answers under the ask's name.
pub fn needs_signed_answer(name: Name<'_>) -> bool {
    matches!(parse(name), Some((_, Selector::Latest | Selector::Next)))
}

/// Whether the third component of `name` is `_ask`. The rest may still be malformed.
pub fn is_ask(name: Name<'_>) -> bool {
    crate::strip_words(name.suffix(2), &[ASK]).is_some()
}

/// Parses the name of an ask into the stream and the reading that it selects.
pub fn parse(name: Name<'_>) -> Option<(StreamName<'_>, Selector)> {
    let stream = StreamName {
        site: label::component_at(name, 0)?,
        node: label::component_at(name, 1)?,
        stream: label::component_at(name, 3)?,
    };
    let selector = Selector::parse(name.get(4)?)?;
    (is_ask(name) && (name.len() == 6 || is_name_only(name))).then_some((stream, selector))
}

/// A gateway's immediate answer to an ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer<'a> {
    /// The consumer should fetch the reading later, with a plain Interest.
    Wait {
        /// How long to wait before fetching.
        delay: Duration,
        /// The name of the reading.
        name: Name<'a>,
    },
    /// The reading cannot be supplied.
    Refused(Refusal),
    /// The reading's own Data packet, unaltered.
    Wrapped(&'a [u8]),
}

fn parse_fields(content: &[u8]) -> Option<[Option<&[u8]>; 3]> {
    tlv::fields(content, &[NAME, DELAY_MS, REASON]).ok()
}

impl<'a> Answer<'a> {
    /// Parses an answer. Returns `None` for any other Data, and for a malformed answer.
    pub fn parse(data: &Data<'a>) -> Option<Self> {
        match data.content_type {
            content_type::WRAPPED => Some(Self::Wrapped(data.content)),
            content_type::WAIT => Self::parse_wait(data.content),
            content_type::REFUSAL => {
                let [.., reason] = parse_fields(data.content)?;
                let code = tlv::uint(reason?).ok()?.try_into().unwrap_or_default();
                Some(Self::Refused(Refusal::from_code(code)))
            }
            _ => None,
        }
    }

    /// Parses the Content of a WAIT.
    pub fn parse_wait(content: &'a [u8]) -> Option<Self> {
        let [name, delay, _] = parse_fields(content)?;
        Some(Self::Wait {
            delay: Duration::from_millis(tlv::uint(delay?).ok()?),
            name: Name::parse(name?).ok()?,
        })
    }

    /// Encodes the answer as a Data packet called `name`. The packet has no FreshnessPeriod, so
    /// caches never treat it as fresh.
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
