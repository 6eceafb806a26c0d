//! The formats of the gateway's records in flash.
//!
//! A record's kind is also its version: a different layout must take a new kind.

use dsme_lora::ExtendedAddress;
use dsme_lora::radio::LinkQuality;
use icn_dsme::batch::{Entry, SIGNATURE_LEN};
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Declaration, Error, MAX_VALUE, StreamId, Timestamp};
use trust::KeyId;

/// The kind of a [`ReadingRecord`]. The record is marked once the sink has acknowledged it, or at
/// once if it is not to be pushed.
pub(super) const READING: u8 = 0;
/// The kind of a [`Registration`].
pub(super) const REGISTRATION: u8 = 1;
/// The kind of a [`ReadingRecord`] that has its node's key id and signature before the value.
pub(super) const SIGNED_READING: u8 = 2;

/// The bytes that a record takes for the RSSI and the SNR.
const QUALITY_LEN: usize = 2;
/// The bytes that a timestamp in UTC takes.
const UTC_TIMESTAMP_LEN: usize = 6;
/// The bytes that a node's key id and signature take.
const NODE_SIGNATURE_LEN: usize = size_of::<KeyId>() + SIGNATURE_LEN;

/// Returns how many bytes a reading's record holds besides the value, given a timestamp in UTC.
pub const fn reading_record_overhead(signed: bool) -> usize {
    let signature = if signed { NODE_SIGNATURE_LEN } else { 0 };
    ReadingKey::LEN + QUALITY_LEN + UTC_TIMESTAMP_LEN + signature
}

/// Identifies the registration that a record belongs to, which is called the record's *owner*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    /// The node index. An index is reused when the node table is full.
    pub index: u16,
    /// A number that each new owner gets and that is never reused. It distinguishes this owner's
    /// records from those of earlier owners of the same index.
    pub generation: u32,
}

impl Owner {
    fn write(self, writer: &mut Writer<'_>) {
        let (index, generation) = (self.index.to_le_bytes(), self.generation.to_le_bytes());
        writer.put(&index).put(&generation);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            index: u16::from_le_bytes(reader.array()?),
            generation: u32::from_le_bytes(reader.array()?),
        })
    }
}

/// Identifies a reading. A record starts with its key, so that a search reads only those bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReadingKey {
    pub owner: Owner,
    pub stream: StreamId,
    pub number: u32,
}

impl ReadingKey {
    pub(super) const LEN: usize = 11;

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            owner: Owner::read(reader)?,
            stream: StreamId::from_bits(reader.byte()?),
            number: u32::from_le_bytes(reader.array()?),
        })
    }
}

/// A reading as it is stored. Its Data is built from these fields and the owner's declaration.
///
/// The record holds the key, the *details* and the value. The details are the negated RSSI (0 for
/// none), the SNR, the timestamp and, if the node signed the reading, its key id and signature.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadingRecord<'a> {
    pub owner: Owner,
    /// The quality of the frame that brought the reading. The gateway's own reports have none.
    pub quality: Option<LinkQuality>,
    pub entry: Entry<'a>,
    /// The key that the entry's signature was verified with. Without it, no signature is stored.
    pub signer: Option<KeyId>,
}

impl<'a> ReadingRecord<'a> {
    /// The most bytes that come before the value.
    pub(super) const MAX_HEAD_LEN: usize =
        ReadingKey::LEN + QUALITY_LEN + Timestamp::MAX_LEN + NODE_SIGNATURE_LEN;
    pub(super) const MAX_LEN: usize = Self::MAX_HEAD_LEN + MAX_VALUE;

    pub(crate) fn key(&self) -> ReadingKey {
        ReadingKey {
            owner: self.owner,
            stream: self.entry.stream,
            number: self.entry.number,
        }
    }

    /// Returns the node's key id and signature, if the gateway has verified them.
    pub(crate) fn node_signature(&self) -> Option<(KeyId, &'a [u8; SIGNATURE_LEN])> {
        self.signer.zip(self.entry.signature)
    }

    /// Writes the key and the details, and returns the record's kind.
    pub(super) fn write_head(&self, writer: &mut Writer<'_>) -> u8 {
        self.owner.write(writer);
        writer
            .byte(self.entry.stream.index() as u8)
            .put(&self.entry.number.to_le_bytes());
        self.write_details(writer)
    }

    /// Writes the details, and returns the record's kind.
    pub(super) fn write_details(&self, writer: &mut Writer<'_>) -> u8 {
        let encode = |quality: LinkQuality| {
            let rssi = quality.rssi_dbm.clamp(-255, -1).unsigned_abs();
            [rssi as u8, quality.snr_db as u8]
        };
        writer.put(&self.quality.map_or([0; QUALITY_LEN], encode));
        Timestamp::write(self.entry.timestamp, writer);
        let Some((key_id, signature)) = self.node_signature() else {
            return READING;
        };
        writer.put(&key_id).put(signature);
        SIGNED_READING
    }

    pub(super) fn parse(kind: u8, payload: &'a [u8]) -> Result<Self, Error> {
        let reader = &mut Reader::new(payload);
        Self::parse_after_key(ReadingKey::read(reader)?, kind, reader.rest())
    }

    /// Parses the details and the value of a record whose key is already known.
    pub(super) fn parse_after_key(
        key: ReadingKey,
        kind: u8,
        bytes: &'a [u8],
    ) -> Result<Self, Error> {
        let reader = &mut Reader::new(bytes);
        let [rssi, snr] = reader.array()?;
        let timestamp = Timestamp::read(reader)?;
        let (signer, signature) = match kind {
            READING => (None, None),
            SIGNED_READING => (
                Some(reader.array()?),
                reader.take(SIGNATURE_LEN)?.first_chunk(),
            ),
            _ => return Err(Error::UnsupportedVersion),
        };
        Ok(Self {
            owner: key.owner,
            signer,
            quality: (rssi != 0).then(|| LinkQuality {
                rssi_dbm: -i16::from(rssi),
                snr_db: snr as i8,
            }),
            entry: Entry {
                stream: key.stream,
                number: key.number,
                timestamp,
                signature,
                value: reader.rest(),
            },
        })
    }
}

/// A blank node that takes over a name starts numbering at a multiple of this.
const FIRST_NUMBER_MULTIPLE: u32 = 1_000_000;

/// That first number is more than this far above the highest number seen, because the old node's
/// log may hold readings that never arrived.
const UNSEEN_MARGIN: u32 = 100_000;

/// Returns the first reading number for a blank node, if readings under its name have reached
/// `number`.
pub(crate) fn first_number_above(number: u32) -> u32 {
    (number.saturating_add(UNSEEN_MARGIN) / FIRST_NUMBER_MULTIPLE + 1)
        .saturating_mul(FIRST_NUMBER_MULTIPLE)
}

/// The record of a name and its streams. A later record for the same node index replaces it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Registration {
    pub owner: Owner,
    /// The node's EUI-64. It is 0 in the gateway's own record.
    pub address: ExtendedAddress,
    /// The id of the node's log, which changes when the node loses its numbering.
    ///
    /// The gateway's own record holds its count of boots here. The record of a previous declaration
    /// holds the id that the node gave that declaration.
    pub log_id: u32,
    /// The first reading number that the gateway grants for that log. A node uses it only while it
    /// is blank.
    pub first_number: u32,
    /// The first reading number for the next blank node that takes this name. It is stored here
    /// because the readings from which it was computed will be overwritten.
    pub next_log_start: u32,
    pub declaration: Declaration,
    /// Whether the record serves only to accept readings under a node's previous declaration.
    pub is_previous: bool,
}

impl Registration {
    pub(super) const MAX_LEN: usize = 32 + Declaration::MAX_LEN;

    /// Raises `next_log_start` well above `first_number` and `numbers`, so that no two readings get
    /// the same NDN name.
    pub(crate) fn raise_next_log_start(&mut self, numbers: impl IntoIterator<Item = u32>) {
        let highest = numbers.into_iter().fold(self.first_number, u32::max);
        self.next_log_start = self.next_log_start.max(first_number_above(highest));
    }

    /// Returns the hash by which the node table finds this record.
    pub(super) fn hash(&self) -> u16 {
        match self.is_previous {
            true => self.log_id as u16,
            false => name_hash(&self.declaration.site, &self.declaration.node),
        }
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        self.owner.write(writer);
        writer.put(&self.address.0.to_le_bytes());
        for number in [self.log_id, self.first_number, self.next_log_start] {
            writer.number(number);
        }
        self.declaration.write(writer);
        if self.is_previous {
            writer.byte(1);
        }
    }

    pub(super) fn parse(payload: &[u8]) -> Result<Self, Error> {
        let reader = &mut Reader::new(payload);
        Ok(Self {
            owner: Owner::read(reader)?,
            address: ExtendedAddress(u64::from_le_bytes(reader.array()?)),
            log_id: reader.number()?,
            first_number: reader.number()?,
            next_log_start: reader.number()?,
            declaration: Declaration::read(reader)?,
            is_previous: reader.rest().first() == Some(&1),
        })
    }
}

/// Returns the 16-bit hash of `/<site>/<node>`.
pub(super) fn name_hash(site: &str, node: &str) -> u16 {
    let hash = icn_dsme::hash_labels(&[site, node]);
    (hash >> 16 ^ hash) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overhead_that_plans_rely_on_is_what_a_record_takes() {
        for signed in [false, true] {
            let record = ReadingRecord {
                owner: Owner {
                    index: 1,
                    generation: 1,
                },
                quality: Some(LinkQuality::default()),
                signer: signed.then(KeyId::default),
                entry: Entry {
                    stream: StreamId::from_bits(0),
                    number: 7,
                    timestamp: Some(Timestamp::Utc(1_800_000_000_000_000)),
                    value: &[],
                    signature: signed.then_some(&[0; SIGNATURE_LEN]),
                },
            };
            let buffer = &mut [0; ReadingRecord::MAX_HEAD_LEN];
            let mut writer = Writer::new(buffer);
            record.write_head(&mut writer);
            assert_eq!(
                writer.finish().unwrap().len(),
                reading_record_overhead(signed)
            );
        }
    }
}
