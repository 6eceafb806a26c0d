//! Reading batches: the compact form in which a node sends readings, several to a frame.
//!
//! A batch omits everything that the node's [`Declaration`] already states. From an entry and the
//! declaration, the gateway builds the same Data that the node would have built, byte for byte.
//!
//! A batch extends to the end of its frame. The header octet of its first entry also serves as its
//! dispatch, in the range that RFC 4944 leaves to other protocols.

use crate::bytes::{Reader, Writer};
pub use crate::limits::SIGNATURE_LEN;
use crate::{Declaration, Error, MAX_VALUE, StreamId, Timestamp};

/// The entry has a number. Otherwise its number is one more than the previous entry's. The first
/// entry always has a number.
const HAS_NUMBER: u8 = 1 << 2;
/// The entry has a full timestamp. Otherwise it has the ticks since the previous entry's timestamp
/// or, in the first entry, five octets of UTC ticks.
const HAS_TIMESTAMP: u8 = 1 << 3;
/// The value is preceded by its length. Otherwise it has the declared size.
const HAS_LENGTH: u8 = 1 << 4;
/// The node's signature follows the value.
const IS_SIGNED: u8 = 1 << 5;
const RESERVED: u8 = 0xC0;

/// One reading in a batch. The node that sent it is known from the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The reading's stream.
    pub stream: StreamId,
    /// The reading's sequence number in its stream.
    pub number: u32,
    /// When the value was sampled.
    pub timestamp: Option<Timestamp>,
    /// The sensor's bytes.
    pub value: &'a [u8],
    /// The signature of the reading's Data packet, if the node signs its readings.
    pub signature: Option<&'a [u8; SIGNATURE_LEN]>,
}

fn declared_size(declaration: &Declaration, stream: StreamId) -> Option<usize> {
    Some(declaration.stream(stream)?.load.size.into())
}

/// Encodes a batch into a buffer, one entry at a time.
#[derive(Debug)]
pub struct ReadingBatch<'b> {
    writer: Writer<'b>,
    /// The number and timestamp of the entry that was added last.
    last: Option<(u32, Option<Timestamp>)>,
}

impl<'b> ReadingBatch<'b> {
    /// Starts a batch at the start of `buffer`.
    pub fn new(buffer: &'b mut [u8]) -> Self {
        Self::with_writer(Writer::new(buffer))
    }

    /// Starts a batch after whatever `writer` already holds.
    pub fn with_writer(writer: Writer<'b>) -> Self {
        Self { writer, last: None }
    }

    /// Adds a reading. Returns false, and leaves the batch unchanged, if it does not fit.
    pub fn push(&mut self, declaration: &Declaration, entry: &Entry<'_>) -> bool {
        let follows = self.last.and_then(|(number, _)| number.checked_add(1)) == Some(entry.number);
        let ticks_later = self.last.and_then(|(_, last)| {
            let ((last_boot, last), (boot, ticks)) =
                (last?.to_parts(), entry.timestamp?.to_parts());
            ticks.checked_sub(last).filter(|_| boot == last_boot)
        });
        let utc_ticks = entry
            .timestamp
            .and_then(Timestamp::to_utc_ticks)
            .filter(|_| self.last.is_none());
        let has_declared_size = declared_size(declaration, entry.stream) == Some(entry.value.len());
        let flag = |is_implied: bool, flag: u8| if is_implied { 0 } else { flag };

        let writer = &mut self.writer;
        let before = writer.written();
        writer.byte(
            entry.stream.index() as u8
                | flag(follows, HAS_NUMBER)
                | flag(ticks_later.is_some() || utc_ticks.is_some(), HAS_TIMESTAMP)
                | flag(has_declared_size, HAS_LENGTH)
                | flag(entry.signature.is_none(), IS_SIGNED),
        );
        if !follows {
            writer.number(entry.number);
        }
        if let Some(ticks) = ticks_later {
            writer.number(ticks);
        } else if let Some(utc) = utc_ticks {
            writer.put(&utc);
        } else {
            Timestamp::write(entry.timestamp, writer);
        }
        if has_declared_size {
            writer.put(entry.value);
        } else {
            writer.counted(entry.value);
        }
        writer.put(entry.signature.map_or(&[], |signature| signature));
        if !writer.fits() {
            writer.truncate(before);
            return false;
        }
        self.last = Some((entry.number, entry.timestamp));
        true
    }

    /// Returns everything in the buffer, including any bytes that precede the batch.
    pub fn finish(self) -> Result<&'b [u8], Error> {
        self.writer.finish()
    }
}

/// Whether `bytes` starts with the dispatch of a batch.
pub fn is_batch(bytes: &[u8]) -> bool {
    matches!(bytes, [header, ..] if header & (RESERVED | HAS_NUMBER) == HAS_NUMBER)
}

/// Iterates over the entries of a batch, and stops after the first error. Returns `None` if `bytes`
/// is not a batch.
pub fn parse<'a>(
    bytes: &'a [u8],
    declaration: &Declaration,
) -> Option<impl Iterator<Item = Result<Entry<'a>, Error>>> {
    is_batch(bytes).then_some(())?;
    let mut reader = Reader::new(bytes);
    let mut last = None;
    Some(core::iter::from_fn(move || {
        if reader.rest().is_empty() {
            return None;
        }
        let entry = read_entry(&mut reader, declaration, last);
        last = entry.ok();
        if entry.is_err() {
            reader = Reader::new(&[]);
        }
        Some(entry)
    }))
}

fn read_entry<'a>(
    reader: &mut Reader<'a>,
    declaration: &Declaration,
    last: Option<Entry<'_>>,
) -> Result<Entry<'a>, Error> {
    let header = reader.byte()?;
    let stream = StreamId::from_bits(header);
    if header & RESERVED != 0 || declaration.stream_name(stream).is_none() {
        return Err(Error::Malformed);
    }
    let number = if header & HAS_NUMBER != 0 {
        Some(reader.number()?)
    } else {
        last.and_then(|last| last.number.checked_add(1))
    };
    let timestamp = if header & HAS_TIMESTAMP != 0 {
        Timestamp::read(reader)?
    } else if let Some(last) = last {
        let (boot, ticks) = last.timestamp.ok_or(Error::Malformed)?.to_parts();
        Some(Timestamp::from_parts(
            boot,
            ticks.saturating_add(reader.number()?),
        ))
    } else {
        Some(Timestamp::from_utc_ticks(reader.array()?))
    };
    let value = if header & HAS_LENGTH != 0 {
        reader.counted()?
    } else {
        reader.take(declared_size(declaration, stream).ok_or(Error::Malformed)?)?
    };
    if value.len() > MAX_VALUE {
        return Err(Error::TooLong);
    }
    Ok(Entry {
        stream,
        number: number.ok_or(Error::Malformed)?,
        timestamp,
        value,
        signature: match header & IS_SIGNED {
            0 => None,
            _ => reader.take(SIGNATURE_LEN)?.first_chunk(),
        },
    })
}
