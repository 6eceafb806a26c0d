//! A record's CRC-32, which also shows where a single bad bit lies.
//!
//! At the lengths of a page, any two valid records differ in at least four bits. So one bad bit is
//! corrected, and two are always detected.

use crate::layout::ERASED;

pub(crate) static CRC: crc::Crc<u32, Table> = crc::Crc::<u32, Table>::new(&crc::CRC_32_ISO_HDLC);

/// A board has more time to spare than the kilobyte of ROM that a table takes.
#[cfg(target_os = "none")]
type Table = crc::NoTable;
#[cfg(not(target_os = "none"))]
type Table = crc::Table<1>;

/// The generator polynomial, in the order in which this CRC takes its bits.
const POLYNOMIAL: u32 = crc::CRC_32_ISO_HDLC.poly.reverse_bits();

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

    /// Never the erased value, which is what an unwritten check reads as.
    pub(crate) fn finish(self) -> u32 {
        self.0.finalize().min(ERASED - 1)
    }
}

/// What a record's checksum says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Integrity {
    Intact,
    /// The payload is right, and one bit of the stored checksum is not.
    BadCheckBit,
    /// This bit of the payload is inverted. Bit 0 is the lowest of the first byte.
    BadBit(usize),
    /// The record is torn, or has several bad bits.
    Unreadable,
}

impl Integrity {
    pub(crate) fn of(computed: u32, stored: u32, length: usize) -> Self {
        let syndrome = computed ^ stored;
        match syndrome.count_ones() {
            _ if stored == ERASED => Self::Unreadable,
            0 => Self::Intact,
            1 => Self::BadCheckBit,
            // A CRC is linear, so a bad bit changes it by the CRC of that bit alone. That value
            // takes one more step of the division for each bit that follows.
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

    /// Corrects the first bytes of the payload. None if they cannot be trusted.
    pub(crate) fn correct(self, bytes: &mut [u8]) -> Option<()> {
        if let Self::BadBit(bit) = self
            && let Some(byte) = bytes.get_mut(bit / 8)
        {
            *byte ^= 1 << (bit % 8);
        }
        (self != Self::Unreadable).then_some(())
    }
}
