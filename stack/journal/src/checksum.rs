//! The CRC-32 of a record, which can also locate a single bad bit.
//!
//! At lengths up to a page, any two valid records differ in at least four bits. So one bad bit can
//! be corrected, and two are always detected.

use crate::layout::ERASED;

pub(crate) static CRC: crc::Crc<u32, Table> = crc::Crc::<u32, Table>::new(&crc::CRC_32_ISO_HDLC);

/// The CRC's implementation. A board uses the slower one, to save the kilobyte of ROM that a table
/// takes.
#[cfg(target_os = "none")]
type Table = crc::NoTable;
#[cfg(not(target_os = "none"))]
type Table = crc::Table<1>;

/// The generator polynomial, in the reflected bit order of this CRC.
const POLYNOMIAL: u32 = crc::CRC_32_ISO_HDLC.poly.reverse_bits();

/// Computes the checksum of a record's kind and payload.
pub(crate) struct Checksum(crc::Digest<'static, u32, Table>);

impl Checksum {
    pub(crate) fn new(kind: u8) -> Self {
        let mut checksum = Self(CRC.digest());
        checksum.add(&[kind]);
        checksum
    }

    pub(crate) fn add(&mut self, payload: &[u8]) {
        self.0.update(payload);
    }

    /// Returns the checksum. It never equals an erased word, so an unwritten checksum never passes.
    pub(crate) fn finish(self) -> u32 {
        self.0.finalize().min(ERASED - 1)
    }
}

/// The result of checking a record against its checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Integrity {
    /// The payload and the checksum agree.
    Intact,
    /// The payload is correct, and one bit of the stored checksum is inverted.
    BadChecksumBit,
    /// This bit of the payload is inverted. Bit 0 is the lowest of the first byte.
    BadBit(usize),
    /// The write was cut short, or the record has several bad bits.
    Unreadable,
}

impl Integrity {
    /// Compares the `computed` and `stored` checksums of a payload of `length` bytes.
    pub(crate) fn of(computed: u32, stored: u32, length: usize) -> Self {
        let syndrome = computed ^ stored;
        match syndrome.count_ones() {
            _ if stored == ERASED => Self::Unreadable,
            0 => Self::Intact,
            1 => Self::BadChecksumBit,
            // A CRC is linear, so the syndrome of one bad bit depends only on how many bits follow
            // it. Each further bit adds one step of the polynomial division, so the search goes
            // backwards from the last bit.
            _ => {
                let mut alone = 1u32;
                let bit = (0..8 * length).rev().find(|_| {
                    alone = (alone >> 1) ^ ((alone & 1) * POLYNOMIAL);
                    alone == syndrome
                });
                bit.map_or(Self::Unreadable, Self::BadBit)
            }
        }
    }

    /// Corrects `bytes`, which are the start of the payload. Returns `None` if the record is
    /// unreadable.
    pub(crate) fn correct(self, bytes: &mut [u8]) -> Option<()> {
        if let Self::BadBit(bit) = self
            && let Some(byte) = bytes.get_mut(bit / 8)
        {
            *byte ^= 1 << (bit % 8);
        }
        (self != Self::Unreadable).then_some(())
    }
}
