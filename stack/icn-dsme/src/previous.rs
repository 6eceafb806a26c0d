//! Messages about readings that a node logged under a former declaration: another node name, stream
//! name or format than it is registered with.
//!
//! The node declares the former names once more, and gives them an id. It then sends those readings
//! as runs behind that id, and ends with a health report of their numbers. The sink's
//! acknowledgement of that report says what it still lacks, and the gateway passes that on.

use core::ops::Range;

use crate::bytes::{Reader, Writer};
use crate::{Declaration, Error, Refusal, StreamId};

/// Page 14 of 6LoWPAN, as for ICNLoWPAN. RFC 9139 leaves the dispatches from `B0` on unassigned.
const PAGE: u8 = 0xFE;

/// The longest message, except for a run.
pub const MAX_MESSAGE: usize = 9 + Declaration::MAX_LEN;

/// Each is a whole payload or reassembled packet. A declaration is carried as it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// From a node, in the CAP.
    Declare(&'a [u8]),
    /// In its place, from a node whose log holds only the [`fingerprint`] of the declaration.
    Lookup(u32),
    /// The gateway has stored the declaration. After a lookup, it sends that back.
    Accepted {
        has_sink: bool,
        declaration: &'a [u8],
    },
    Refused(Refusal),
    /// From a node: a run that is to be read with the former declaration.
    Batch(&'a [u8]),
    /// The sink has stored the closing health report, and lacks these readings.
    Missing(StreamId, Range<u32>),
    /// The sink has stored that report and every reading that the node can still send.
    Complete,
}

impl<'a> Message<'a> {
    /// The declaration's id and the message. None if the payload is something else.
    pub fn parse(payload: &'a [u8]) -> Option<Result<(u32, Self), Error>> {
        let [PAGE, dispatch @ 0xB0..=0xB7, body @ ..] = payload else {
            return None;
        };
        Some(Self::read(*dispatch, &mut Reader::new(body)))
    }

    fn read(dispatch: u8, reader: &mut Reader<'a>) -> Result<(u32, Self), Error> {
        let id = reader.number()?;
        let message = match dispatch {
            0xB0 => Self::Declare(reader.rest()),
            0xB1 => Self::Lookup(reader.number()?),
            0xB2 => Self::Accepted {
                has_sink: reader.byte()? != 0,
                declaration: reader.rest(),
            },
            0xB3 => Self::Refused(Refusal::from_code(reader.byte()?)),
            0xB4 => Self::Batch(reader.rest()),
            0xB5 => Self::Missing(
                StreamId::from_bits(reader.byte()?),
                reader.number()?..reader.number()?,
            ),
            0xB6 => Self::Complete,
            _ => return Err(Error::UnsupportedVersion),
        };
        Ok((id, message))
    }

    /// A declaration or a run ends its message, so it can also be written behind an empty one.
    pub fn write(&self, id: u32, writer: &mut Writer<'_>) {
        let mut start = |dispatch| _ = writer.put(&[PAGE, dispatch]).number(id);
        start(match self {
            Self::Declare(_) => 0xB0,
            Self::Lookup(_) => 0xB1,
            Self::Accepted { .. } => 0xB2,
            Self::Refused(_) => 0xB3,
            Self::Batch(_) => 0xB4,
            Self::Missing(..) => 0xB5,
            Self::Complete => 0xB6,
        });
        match self {
            Self::Declare(rest) | Self::Batch(rest) => writer.put(rest),
            Self::Lookup(fingerprint) => writer.number(*fingerprint),
            Self::Accepted {
                has_sink,
                declaration,
            } => writer.byte((*has_sink).into()).put(declaration),
            Self::Refused(refusal) => writer.byte(*refusal as u8),
            Self::Missing(stream, numbers) => (writer.byte(stream.index() as u8))
                .number(numbers.start)
                .number(numbers.end),
            Self::Complete => writer,
        };
    }
}

/// Joins the id of a node's log, the hash of its names and the hashes of its streams, which are
/// zero where it has none.
pub fn fingerprint(log: u32, names: u32, streams: [u16; StreamId::COUNT]) -> u32 {
    let mix = |hash: u32, part: u32| (hash ^ part).wrapping_mul(0x0100_0193).rotate_left(13);
    streams
        .map(u32::from)
        .into_iter()
        .fold(mix(log, names), mix)
}

impl Declaration {
    /// The hash of the site's and the node's name, as a node's log holds it.
    pub fn names_hash(&self) -> u32 {
        crate::hash_labels(&[&self.site, &self.node])
    }

    /// The hash of each stream's name and format, as a node's log holds it. Only the unused places
    /// have zero.
    pub fn stream_hashes(&self) -> [u16; StreamId::COUNT] {
        let mut hashes = [0; _];
        for id in self.ids() {
            let name = self.stream_name(id).unwrap_or_default();
            let format = self.stream(id).map(|it| it.format).unwrap_or_default();
            let scale = u16::from_le_bytes([format.scale as u8, format.kind as u8]);
            hashes[id.index()] = (crate::hash_labels(&[name, format.unit.as_str()]) as u16 ^ scale).max(1);
        }
        hashes
    }

    /// The [`fingerprint`] that it has in the log with this id.
    pub fn fingerprint(&self, log: u32) -> u32 {
        fingerprint(log, self.names_hash(), self.stream_hashes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_reads_back_and_any_part_of_one_is_safe_to_parse() {
        let accepted = Message::Accepted {
            has_sink: true,
            declaration: b"names",
        };
        for message in [
            Message::Declare(b"names"),
            Message::Lookup(u32::MAX),
            accepted,
            Message::Refused(Refusal::WrongName),
            Message::Batch(b"\x04run"),
            Message::Missing(StreamId::HEALTH, 7..100_000_000),
            Message::Complete,
        ] {
            let mut buffer = [0; MAX_MESSAGE];
            let mut writer = Writer::new(&mut buffer);
            message.write(70_000, &mut writer);
            let bytes = writer.finish().unwrap();
            let whole = Some(Ok((70_000, message)));
            assert_eq!(Message::parse(bytes), whole);
            assert!((0..bytes.len()).all(|end| Message::parse(&bytes[..end]) != whole));
        }
    }
}
