//! The gateway's records in flash. A kind is also a version: another layout takes another kind.

use dsme_lora::Extended;
use dsme_lora::radio::Quality;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::run::{Entry, SIGNATURE};
use icn_dsme::{Declaration, Error, MAX_VALUE, Stamp, StreamId};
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
    pub key: u32,
}

impl Owner {
    fn write(self, writer: &mut Writer<'_>) {
        let (index, key) = (self.index.to_le_bytes(), self.key.to_le_bytes());
        writer.put(&index).put(&key);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            index: u16::from_le_bytes(reader.array()?),
            key: u32::from_le_bytes(reader.array()?),
        })
    }
}

/// Which reading a record holds: its first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub owner: Owner,
    pub stream: StreamId,
    pub number: u32,
}

impl Key {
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
pub(crate) struct Stored<'a> {
    pub owner: Owner,
    pub quality: Option<Quality>,
    pub entry: Entry<'a>,
    /// The key that made the entry's signature. Without it the signature is not kept.
    pub signer: Option<KeyId>,
}

impl<'a> Stored<'a> {
    pub(crate) const HEAD: usize = Key::LEN + 2 + Stamp::MAX + size_of::<KeyId>() + SIGNATURE;
    pub(crate) const MAX: usize = Self::HEAD + MAX_VALUE;

    pub(crate) fn key(&self) -> Key {
        Key {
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
        let quality = |q: Quality| {
            [
                q.rssi_dbm.clamp(-255, -1).unsigned_abs() as u8,
                q.snr_db as u8,
            ]
        };
        writer.put(&self.quality.map_or([0; 2], quality));
        Stamp::write(self.entry.stamp, writer);
        let Some((id, signature)) = self.signer.zip(self.entry.signature) else {
            return READING;
        };
        writer.put(&id).put(signature);
        SIGNED_READING
    }

    pub(crate) fn read(kind: u8, payload: &'a [u8]) -> Result<Self, Error> {
        let reader = &mut Reader::new(payload);
        Self::read_details(Key::read(reader)?, kind, reader.rest())
    }

    /// Reads what follows the key, the value included.
    pub(crate) fn read_details(key: Key, kind: u8, details: &'a [u8]) -> Result<Self, Error> {
        let reader = &mut Reader::new(details);
        let [rssi, snr] = reader.array()?;
        let stamp = Stamp::read(reader)?;
        let (signer, signature) = match kind {
            READING => (None, None),
            SIGNED_READING => (Some(reader.array()?), reader.take(SIGNATURE)?.first_chunk()),
            _ => return Err(Error::Version),
        };
        Ok(Self {
            owner: key.owner,
            signer,
            quality: (rssi != 0).then(|| Quality {
                rssi_dbm: -i16::from(rssi),
                snr_db: snr as i8,
            }),
            entry: Entry {
                stream: key.stream,
                number: key.number,
                stamp,
                signature,
                value: reader.rest(),
            },
        })
    }
}

/// A blank node that takes over a name starts at a multiple of this, over `UNSEEN` above what the
/// gateway has seen: the old node's log may hold readings that never arrived.
const RANGE: u32 = 1_000_000;
const UNSEEN: u32 = 100_000;

/// Where a blank node starts under a name that has reached this number.
pub(crate) fn start_above(number: u32) -> u32 {
    (number.saturating_add(UNSEEN) / RANGE + 1).saturating_mul(RANGE)
}

/// A later record for the same place replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Registration {
    pub owner: Owner,
    pub address: Extended,
    /// The id of the node's log. The gateway's own record counts boots here, and a former
    /// declaration's has the id that its node gave it.
    pub log: u32,
    /// Where that log starts numbering, if it is blank.
    pub floor: u32,
    /// Where the next blank log will. It outlives the readings that raised it.
    pub next_floor: u32,
    pub declaration: Declaration,
    /// It serves only to take in the readings of a [former declaration](crate::former).
    pub is_former: bool,
}

impl Registration {
    pub(crate) const MAX: usize = 32 + Declaration::MAX;

    pub(crate) fn hash(&self) -> u16 {
        match self.is_former {
            true => self.log as u16,
            false => name_hash(&self.declaration.site, &self.declaration.node),
        }
    }

    /// Keeps the next blank log clear of numbers that have been used.
    pub(crate) fn clear_of(&mut self, numbers: impl IntoIterator<Item = u32>) {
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
        if self.is_former {
            writer.byte(1);
        }
    }

    pub(crate) fn read(payload: &[u8]) -> Result<Self, Error> {
        let reader = &mut Reader::new(payload);
        Ok(Self {
            owner: Owner::read(reader)?,
            address: Extended(u64::from_le_bytes(reader.array()?)),
            log: reader.number()?,
            floor: reader.number()?,
            next_floor: reader.number()?,
            declaration: Declaration::read(reader)?,
            is_former: reader.rest().first() == Some(&1),
        })
    }
}

pub(crate) fn name_hash(site: &str, node: &str) -> u16 {
    let hash = icn_dsme::hash(&[site, node]);
    (hash >> 16 ^ hash) as u16
}
