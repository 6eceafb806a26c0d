//! Cursors that read and write the consecutive fields of a message or a flash record.
//!
//! A *number* is an SDNV (RFC 6256): seven bits in each octet, the high group first, and the top
//! bit set in every octet but the last.

use crate::Error;

/// Reads fields from the front of a slice. Reading past the end gives [`Error::Malformed`].
#[derive(Clone, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Starts reading at the first of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Returns the bytes that have not been read, without consuming them.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// Reads the next `count` bytes.
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..count).ok_or(Error::Malformed)
    }

    /// Reads the next `N` bytes as an array.
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        self.take(N)?.try_into().map_err(|_| Error::Malformed)
    }

    /// Reads one byte.
    pub fn byte(&mut self) -> Result<u8, Error> {
        self.array().map(|[byte]| byte)
    }

    /// Reads an SDNV, which must fit `T`.
    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T, Error> {
        self.sdnv()?.try_into().map_err(|_| Error::Malformed)
    }

    /// Reads an optional number, which is encoded as 0 if absent and otherwise as its value plus 1.
    pub fn optional<T: TryFrom<u64>>(&mut self) -> Result<Option<T>, Error> {
        let number = self.sdnv()?.checked_sub(1).map(T::try_from);
        number.transpose().map_err(|_| Error::Malformed)
    }

    /// Reads a length as an SDNV, and then that many bytes.
    pub fn counted(&mut self) -> Result<&'a [u8], Error> {
        let count = self.number()?;
        self.take(count)
    }

    /// Reads a version octet, and fails with [`Error::UnsupportedVersion`] unless it is `known`.
    pub fn version(&mut self, known: u8) -> Result<(), Error> {
        if self.byte()? == known {
            Ok(())
        } else {
            Err(Error::UnsupportedVersion)
        }
    }

    fn sdnv(&mut self) -> Result<u64, Error> {
        let mut value = 0u64;
        while value >> 57 == 0 {
            let byte = self.byte()?;
            value = value << 7 | u64::from(byte & 0x7F);
            if byte & 0x80 == 0 {
                return Ok(value);
            }
        }
        Err(Error::Malformed)
    }
}

/// Appends fields to a buffer. An overflow is reported once, by [`Writer::finish`], so that calls
/// can be chained.
#[derive(Debug)]
pub struct Writer<'b> {
    buffer: &'b mut [u8],
    length: usize,
}

impl<'b> Writer<'b> {
    /// Starts writing at the start of `buffer`.
    pub fn new(buffer: &'b mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    /// Returns the number of bytes written so far, including any that did not fit.
    pub fn written(&self) -> usize {
        self.length
    }

    /// Appends bytes as they are.
    pub fn put(&mut self, bytes: &[u8]) -> &mut Self {
        let end = self.length.saturating_add(bytes.len());
        if let Some(room) = self.buffer.get_mut(self.length..end) {
            room.copy_from_slice(bytes);
        }
        self.length = end;
        self
    }

    /// Appends one byte.
    pub fn byte(&mut self, byte: u8) -> &mut Self {
        self.put(&[byte])
    }

    /// Appends a number as an SDNV.
    pub fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        self.sdnv(number.into())
    }

    /// Appends an optional number: 0 if absent, and otherwise its value plus 1.
    pub fn optional(&mut self, number: Option<impl Into<u64>>) -> &mut Self {
        self.sdnv(number.map_or(0, |number| number.into().saturating_add(1)))
    }

    /// Appends the length of `bytes` as an SDNV, and then the bytes.
    pub fn counted(&mut self, bytes: &[u8]) -> &mut Self {
        self.sdnv(bytes.len() as u64).put(bytes)
    }

    /// Inserts, at offset `start`, the number of bytes that have been written since that offset.
    pub fn insert_count(&mut self, start: usize) {
        let end = self.length;
        self.sdnv((end - start) as u64);
        if let Some(moved) = self.buffer.get_mut(start..self.length) {
            moved.rotate_right(self.length - end);
        }
    }

    /// Discards everything after the first `length` bytes.
    pub(crate) fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// Whether everything written so far fits the buffer.
    pub(crate) fn fits(&self) -> bool {
        self.length <= self.buffer.len()
    }

    /// Returns the bytes written, or [`Error::TooLong`] if they did not fit.
    pub fn finish(self) -> Result<&'b [u8], Error> {
        self.buffer.get(..self.length).ok_or(Error::TooLong)
    }

    fn sdnv(&mut self, number: u64) -> &mut Self {
        let groups = (u64::BITS - number.leading_zeros()).div_ceil(7);
        for group in (1..groups).rev() {
            self.byte((number >> (7 * group)) as u8 | 0x80);
        }
        self.byte(number as u8 & 0x7F)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_sdnvs() {
        let max = [0x81, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x7F];
        for (number, bytes) in [
            (0, &[0][..]),
            (127, &[0x7F]),
            (253, &[0x81, 0x7D]),
            (u64::MAX, &max),
        ] {
            let mut buffer = [0; 10];
            let mut writer = Writer::new(&mut buffer);
            writer.number(number);
            assert_eq!(writer.finish(), Ok(bytes));
            assert_eq!(Reader::new(bytes).number(), Ok(number));
        }
        assert_eq!(
            Reader::new(&[0xFF; 20]).number::<u64>(),
            Err(Error::Malformed)
        );
        assert_eq!(
            Reader::new(&[0x82, 0]).number::<u8>(),
            Err(Error::Malformed)
        );
    }
}
