//! Messages that deliver the readings which a node logged under a previous declaration, that is,
//! before its name or a stream's name or format was changed.
//!
//! 1. The node declares the previous names again, under an id that it chooses.
//! 2. It sends those readings in batches that carry the id.
//! 3. It sends a closing health report, which lists the numbers that it used.
//! 4. The sink's acknowledgement of that report names any readings that it still lacks, and the
//!    gateway passes this on to the node.

use core::ops::Range;

use crate::bytes::{Reader, Writer};
use crate::lowpan::PAGE;
use crate::{Declaration, Error, Refusal, StreamId};

// The dispatch of each message.
const DECLARE: u8 = 0xB0;
const LOOKUP: u8 = 0xB1;
const ACCEPTED: u8 = 0xB2;
const REFUSED: u8 = 0xB3;
const BATCH: u8 = 0xB4;
const MISSING: u8 = 0xB5;
const COMPLETE: u8 = 0xB6;

/// The longest message other than a [`Message::Batch`], in bytes.
pub const MAX_MESSAGE: usize = 9 + Declaration::MAX_LEN;

/// A message about a previous declaration. It fills a whole frame payload or reassembled packet.
///
/// Declarations are carried in the encoding of [`Declaration::write`]. The dispatches are `B0` to
/// `B7`, which RFC 9139 leaves unassigned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// From a node, in the CAP: the previous declaration.
    Declare(&'a [u8]),
    /// From a node, in the CAP: the [`fingerprint`] of a declaration that its log does not hold in
    /// full. The gateway looks for the declaration in its own flash.
    Lookup(u32),
    /// From the gateway: it has stored the declaration.
    Accepted {
        /// Whether the gateway has a sink, which will acknowledge the closing report.
        has_sink: bool,
        /// The declaration that was found, in reply to [`Message::Lookup`]. Otherwise empty.
        declaration: &'a [u8],
    },
    /// From the gateway: it does not accept the declaration.
    Refused(Refusal),
    /// From a node: a [batch](crate::batch) to be decoded with the previous declaration.
    Batch(&'a [u8]),
    /// From the gateway: the sink has stored the closing health report, and lacks these readings.
    Missing(StreamId, Range<u32>),
    /// From the gateway: the sink has stored the closing report and every reading that the node can
    /// still send.
    Complete,
}

impl<'a> Message<'a> {
    /// Parses a payload into the declaration's id and the message. Returns `None` if the payload
    /// has another dispatch.
    pub fn parse(payload: &'a [u8]) -> Option<Result<(u32, Self), Error>> {
        let [PAGE, dispatch @ 0xB0..=0xB7, body @ ..] = payload else {
            return None;
        };
        Some(Self::read(*dispatch, &mut Reader::new(body)))
    }

    fn read(dispatch: u8, reader: &mut Reader<'a>) -> Result<(u32, Self), Error> {
        let id = reader.number()?;
        let message = match dispatch {
            DECLARE => Self::Declare(reader.rest()),
            LOOKUP => Self::Lookup(reader.number()?),
            ACCEPTED => Self::Accepted {
                has_sink: reader.byte()? != 0,
                declaration: reader.rest(),
            },
            REFUSED => Self::Refused(Refusal::from_code(reader.byte()?)),
            BATCH => Self::Batch(reader.rest()),
            MISSING => Self::Missing(
                StreamId::from_bits(reader.byte()?),
                reader.number()?..reader.number()?,
            ),
            COMPLETE => Self::Complete,
            _ => return Err(Error::UnsupportedVersion),
        };
        Ok((id, message))
    }

    /// Writes the message for the declaration with this `id`.
    ///
    /// A declaration or a batch is the last field of its message. A caller can therefore write the
    /// message with that field empty, and append the field's bytes afterwards.
    pub fn write(&self, id: u32, writer: &mut Writer<'_>) {
        let mut start = |dispatch| _ = writer.put(&[PAGE, dispatch]).number(id);
        start(match self {
            Self::Declare(_) => DECLARE,
            Self::Lookup(_) => LOOKUP,
            Self::Accepted { .. } => ACCEPTED,
            Self::Refused(_) => REFUSED,
            Self::Batch(_) => BATCH,
            Self::Missing(..) => MISSING,
            Self::Complete => COMPLETE,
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

/// Combines the id of a node's log, [`Declaration::names_hash`] and [`Declaration::stream_hashes`]
/// into one number. Logs of release 0.1 hold only these hashes, not the names.
pub fn fingerprint(log: u32, names: u32, streams: [u16; StreamId::COUNT]) -> u32 {
    let mix = |hash: u32, part: u32| (hash ^ part).wrapping_mul(0x0100_0193).rotate_left(13);
    streams
        .map(u32::from)
        .into_iter()
        .fold(mix(log, names), mix)
}

impl Declaration {
    /// Returns the hash of the site's and the node's name that a node's log stores.
    pub fn names_hash(&self) -> u32 {
        crate::hash_labels(&[&self.site, &self.node])
    }

    /// Returns the hash of each stream's name and format that a node's log stores, by [`StreamId`].
    /// The hash is zero only for an unused id.
    pub fn stream_hashes(&self) -> [u16; StreamId::COUNT] {
        let mut hashes = [0; _];
        for id in self.ids() {
            let name = self.stream_name(id).unwrap_or_default();
            let format = self.stream(id).map(|it| it.format).unwrap_or_default();
            let scale = u16::from_le_bytes([format.scale as u8, format.kind as u8]);
            hashes[id.index()] =
                (crate::hash_labels(&[name, format.unit.as_str()]) as u16 ^ scale).max(1);
        }
        hashes
    }

    /// Returns this declaration's [`fingerprint`] in the log whose id is `log`.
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
            Message::Batch(b"\x04batch"),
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
