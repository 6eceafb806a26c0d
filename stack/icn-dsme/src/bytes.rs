//! Fields in a row, as our messages and flash records hold them. Numbers are SDNVs (RFC 6256):
//! seven bits an octet, high group first, the top bit set on all but the last.

use crate::Error;

/// Takes fields from the front of a slice.
#[derive(Clone, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..count).ok_or(Error::Malformed)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        self.take(N)?.try_into().map_err(|_| Error::Malformed)
    }

    pub fn byte(&mut self) -> Result<u8, Error> {
        self.array().map(|[byte]| byte)
    }

    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T, Error> {
        self.sdnv()?.try_into().map_err(|_| Error::Malformed)
    }

    /// A number that may be absent, stored as zero or as one more than itself.
    pub fn optional<T: TryFrom<u64>>(&mut self) -> Result<Option<T>, Error> {
        let number = self.sdnv()?.checked_sub(1).map(T::try_from);
        number.transpose().map_err(|_| Error::Malformed)
    }

    /// Bytes behind their count.
    pub fn counted(&mut self) -> Result<&'a [u8], Error> {
        let count = self.number()?;
        self.take(count)
    }

    /// A format's version octet, which must be `known`.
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

/// Appends fields to a buffer. Running out of room is reported once, by [`Writer::finish`].
#[derive(Debug)]
pub struct Writer<'b> {
    buffer: &'b mut [u8],
    length: usize,
}

impl<'b> Writer<'b> {
    pub fn new(buffer: &'b mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    /// Bytes written so far, whether or not they fitted.
    pub fn written(&self) -> usize {
        self.length
    }

    pub fn put(&mut self, bytes: &[u8]) -> &mut Self {
        let end = self.length.saturating_add(bytes.len());
        if let Some(room) = self.buffer.get_mut(self.length..end) {
            room.copy_from_slice(bytes);
        }
        self.length = end;
        self
    }

    pub fn byte(&mut self, byte: u8) -> &mut Self {
        self.put(&[byte])
    }

    pub fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        self.sdnv(number.into())
    }

    pub fn optional(&mut self, number: Option<impl Into<u64>>) -> &mut Self {
        self.sdnv(number.map_or(0, |number| number.into().saturating_add(1)))
    }

    pub fn counted(&mut self, bytes: &[u8]) -> &mut Self {
        self.sdnv(bytes.len() as u64).put(bytes)
    }

    /// Puts the count of the bytes written since `start` in front of them.
    pub fn insert_count(&mut self, start: usize) {
        let end = self.length;
        self.sdnv((end - start) as u64);
        if let Some(moved) = self.buffer.get_mut(start..self.length) {
            // Three reversals rotate in place, in less ROM than the library's rotation.
            moved.reverse();
            let (count, bytes) = moved.split_at_mut(self.length - end);
            count.reverse();
            bytes.reverse();
        }
    }

    /// Forgets what was written after the first `length` bytes.
    pub(crate) fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    pub(crate) fn fits(&self) -> bool {
        self.length <= self.buffer.len()
    }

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
