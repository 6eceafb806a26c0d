//! The gateway's records in flash. A kind is also a version: another layout takes another kind.

use dsme_lora::ExtendedAddress;
use dsme_lora::radio::LinkQuality;
use icn_dsme::batch::{Entry, SIGNATURE_LEN};
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Declaration, Error, MAX_VALUE, StreamId, Timestamp};
use trust::KeyId;

/// Marked once the sink has acknowledged it, or at once if it is not to be pushed.
pub(crate) const READING: u8 = 0;
pub(crate) const REGISTRATION: u8 = 1;
/// A reading with the id of its node's key, and the node's signature, before the value.
pub(crate) const SIGNED_READING: u8 = 2;

/// Whose a record is: a place in the registry, and a number that no other holder of it has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub index: u16,
    pub generation: u32,
}

impl Owner {
    fn write(self, writer: &mut Writer<'_>) {
        let (index, key) = (self.index.to_le_bytes(), self.generation.to_le_bytes());
        writer.put(&index).put(&key);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            index: u16::from_le_bytes(reader.array()?),
            generation: u32::from_le_bytes(reader.array()?),
        })
    }
}

/// Which reading a record holds: its first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReadingKey {
    pub owner: Owner,
    pub stream: StreamId,
    pub number: u32,
}

impl ReadingKey {
    pub(crate) const LEN: usize = 11;

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            owner: Owner::read(reader)?,
            stream: StreamId::from_bits(reader.byte()?),
            number: u32::from_le_bytes(reader.array()?),
        })
    }
}

/// Key, minus RSSI (0 for none), SNR, stamp, value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadingRecord<'a> {
    pub owner: Owner,
    pub quality: Option<LinkQuality>,
    pub entry: Entry<'a>,
    /// The key that made the entry's signature. Without it the signature is not kept.
    pub signer: Option<KeyId>,
}

impl<'a> ReadingRecord<'a> {
    pub(crate) const HEAD: usize =
        ReadingKey::LEN + 2 + Timestamp::MAX_LEN + size_of::<KeyId>() + SIGNATURE_LEN;
    pub(crate) const MAX: usize = Self::HEAD + MAX_VALUE;

    pub(crate) fn key(&self) -> ReadingKey {
        ReadingKey {
            owner: self.owner,
            stream: self.entry.stream,
            number: self.entry.number,
        }
    }

    /// Writes all but the value, and gives the kind of record.
    pub(crate) fn write_head(&self, writer: &mut Writer<'_>) -> u8 {
        self.owner.write(writer);
        writer
            .byte(self.entry.stream.index() as u8)
            .put(&self.entry.number.to_le_bytes());
        self.write_details(writer)
    }

    /// Writes what lies between the key and the value, and gives the kind of record.
    pub(crate) fn write_details(&self, writer: &mut Writer<'_>) -> u8 {
        let quality = |q: LinkQuality| {
            [
                q.rssi_dbm.clamp(-255, -1).unsigned_abs() as u8,
                q.snr_db as u8,
            ]
        };
        writer.put(&self.quality.map_or([0; 2], quality));
        Timestamp::write(self.entry.timestamp, writer);
        let Some((id, signature)) = self.signer.zip(self.entry.signature) else {
            return READING;
        };
        writer.put(&id).put(signature);
        SIGNED_READING
    }

    pub(crate) fn read(kind: u8, payload: &'a [u8]) -> Result<Self, Error> {
        let reader = &mut Reader::new(payload);
        Self::read_details(ReadingKey::read(reader)?, kind, reader.rest())
    }

    /// Reads what follows the key, the value included.
    pub(crate) fn read_details(
        key: ReadingKey,
        kind: u8,
        details: &'a [u8],
    ) -> Result<Self, Error> {
        let reader = &mut Reader::new(details);
        let [rssi, snr] = reader.array()?;
        let stamp = Timestamp::read(reader)?;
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
                timestamp: stamp,
                signature,
                value: reader.rest(),
            },
        })
    }
}

/// A blank node that takes over a name starts at a multiple of this, over `UNSEEN` above what the
/// gateway has seen: the old node's log may hold readings that never arrived.
const START_MULTIPLE: u32 = 1_000_000;
const UNSEEN_MARGIN: u32 = 100_000;

/// Where a blank node starts under a name that has reached this number.
pub(crate) fn start_above(number: u32) -> u32 {
    (number.saturating_add(UNSEEN_MARGIN) / START_MULTIPLE + 1).saturating_mul(START_MULTIPLE)
}

/// A later record for the same place replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Registration {
    pub owner: Owner,
    pub address: ExtendedAddress,
    /// The id of the node's log. The gateway's own record counts boots here, and a former
    /// declaration's has the id that its node gave it.
    pub log: u32,
    /// Where that log starts numbering, if it is blank.
    pub floor: u32,
    /// Where the next blank log will. It outlives the readings that raised it.
    pub next_floor: u32,
    pub declaration: Declaration,
    /// It serves only to take in the readings of a [former declaration](crate::former).
    pub is_previous: bool,
}

impl Registration {
    pub(crate) const MAX: usize = 32 + Declaration::MAX_LEN;

    pub(crate) fn hash(&self) -> u16 {
        match self.is_previous {
            true => self.log as u16,
            false => name_hash(&self.declaration.site, &self.declaration.node),
        }
    }

    /// Keeps the next blank log clear of numbers that have been used.
    pub(crate) fn raise_next_floor(&mut self, numbers: impl IntoIterator<Item = u32>) {
        let highest = numbers.into_iter().fold(self.floor, u32::max);
        self.next_floor = self.next_floor.max(start_above(highest));
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        self.owner.write(writer);
        writer.put(&self.address.0.to_le_bytes());
        for number in [self.log, self.floor, self.next_floor] {
            writer.number(number);
        }
        self.declaration.write(writer);
        if self.is_previous {
            writer.byte(1);
        }
    }

    pub(crate) fn read(payload: &[u8]) -> Result<Self, Error> {
        let reader = &mut Reader::new(payload);
        Ok(Self {
            owner: Owner::read(reader)?,
            address: ExtendedAddress(u64::from_le_bytes(reader.array()?)),
            log: reader.number()?,
            floor: reader.number()?,
            next_floor: reader.number()?,
            declaration: Declaration::read(reader)?,
            is_previous: reader.rest().first() == Some(&1),
        })
    }
}

pub(crate) fn name_hash(site: &str, node: &str) -> u16 {
    let hash = icn_dsme::hash_labels(&[site, node]);
    (hash >> 16 ^ hash) as u16
}

/// Returns how many bytes a reading's record holds besides the value, given a UTC timestamp.
pub const fn reading_record_overhead(signed: bool) -> usize {
    let unsigned = ReadingKey::LEN + 2 + 6;
    match signed {
        true => unsigned + size_of::<KeyId>() + SIGNATURE_LEN,
        false => unsigned,
    }
}
