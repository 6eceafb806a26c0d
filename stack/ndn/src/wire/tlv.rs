//! NDN's type-length-value encoding.

use super::{Error, MAX_PACKET};

/// Iterates over consecutive elements as `(type, value)`, and stops after the first error.
#[derive(Clone, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Starts reading at the first of `bytes`.
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Returns the bytes that have not been read yet.
    pub const fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// Reads the value of the next element, which must have the type `kind`.
    pub fn expect(&mut self, kind: u32) -> Result<&'a [u8], Error> {
        match self.next().ok_or(Error::Missing(kind))?? {
            (found, value) if found == kind => Ok(value),
            (found, _) => Err(Error::Unexpected(found)),
        }
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Error> {
        let (taken, rest) = self.0.split_at_checked(len).ok_or(Error::Truncated)?;
        self.0 = rest;
        Ok(taken)
    }

    /// Reads a type or a length. Only the shortest form is accepted, so equal names always have
    /// equal bytes.
    fn number(&mut self) -> Result<u32, Error> {
        let (len, least) = match big_endian(self.take(1)?) {
            253 => (2, 253),
            254 => (4, 0x1_0000),
            255 => return Err(Error::BadNumber),
            small => return Ok(small as u32),
        };
        let number = big_endian(self.take(len)?) as u32;
        (number >= least).then_some(number).ok_or(Error::BadNumber)
    }

    fn element(&mut self) -> Result<(u32, &'a [u8]), Error> {
        let kind = self.number()?;
        let len = self.number()?;
        Ok((kind, self.take(len as usize)?))
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = Result<(u32, &'a [u8]), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| self.element().inspect_err(|_| self.0 = &[]))
    }
}

/// Returns the length of the packet at the front of a byte stream, or `None` until its header is
/// complete.
///
/// After an error the stream cannot be resynchronised.
pub fn packet_len(stream: &[u8]) -> Result<Option<usize>, Error> {
    let mut reader = Reader(stream);
    match reader.number().and_then(|_| reader.number()) {
        Ok(len) => match (stream.len() - reader.0.len()).saturating_add(len as usize) {
            total @ ..=MAX_PACKET => Ok(Some(total)),
            _ => Err(Error::TooLong),
        },
        Err(Error::Truncated) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Decodes a NonNegativeInteger.
pub fn uint(value: &[u8]) -> Result<u64, Error> {
    match value.len() {
        1 | 2 | 4 | 8 => Ok(big_endian(value)),
        _ => Err(Error::BadInteger),
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &b| sum << 8 | u64::from(b))
}

/// Returns the value of each element whose type is listed in `order`. Those elements must come in
/// that order.
///
/// Any other element is skipped, unless it is critical under NDN's rule for evolving formats.
pub fn fields<'a, const N: usize>(
    bytes: &'a [u8],
    order: &[u32; N],
) -> Result<[Option<&'a [u8]>; N], Error> {
    // This is not generic, so that firmware holds only one copy.
    fn fill<'a>(
        bytes: &'a [u8],
        order: &[u32],
        values: &mut [Option<&'a [u8]>],
    ) -> Result<(), Error> {
        let mut next = 0;
        for element in Reader(bytes) {
            let (kind, value) = element?;
            match order.iter().position(|&known| known == kind) {
                Some(at) if at >= next => {
                    values[at] = Some(value);
                    next = at + 1;
                }
                _ if is_critical(kind) => return Err(Error::Unexpected(kind)),
                _ => {}
            }
        }
        Ok(())
    }

    let mut values = [None; N];
    fill(bytes, order, &mut values)?;
    Ok(values)
}

/// Whether an unknown element of this type makes a packet invalid.
pub(crate) fn is_critical(kind: u32) -> bool {
    kind <= 31 || kind % 2 == 1
}

pub(crate) fn optional_uint(value: Option<&[u8]>) -> Result<Option<u64>, Error> {
    value.map(uint).transpose()
}

/// Returns the packet of type `kind` at the front of `bytes`, without any padding, and its value.
pub(crate) fn packet(bytes: &[u8], kind: u32) -> Result<(&[u8], &[u8]), Error> {
    let value = Reader(bytes).expect(kind)?;
    match end_of(bytes, value) {
        end @ ..=MAX_PACKET => Ok((&bytes[..end], value)),
        _ => Err(Error::TooLong),
    }
}

/// Returns the offset in `whole` at which `part` ends. `part` must be a slice of `whole`.
pub(crate) fn end_of(whole: &[u8], part: &[u8]) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr() + part.len()
}

/// Returns the offset in `whole` at which the element with this `value` starts. `value` must be a
/// slice of `whole`, and the element's type must be below 253.
pub(crate) fn start_of(whole: &[u8], value: &[u8]) -> usize {
    end_of(whole, value) - value.len() - encode_number(value.len() as u32).1 - 1
}

/// Encodes a type or a length in its shortest form, and returns the bytes and how many of them are
/// used.
fn encode_number(number: u32) -> ([u8; 5], usize) {
    let [a, b, c, d] = number.to_be_bytes();
    match number {
        ..253 => ([d, 0, 0, 0, 0], 1),
        253..=0xffff => ([253, c, d, 0, 0], 3),
        _ => ([254, a, b, c, d], 5),
    }
}

/// Returns the length of the shortest encoding of a NonNegativeInteger.
pub(crate) fn uint_len(value: u64) -> usize {
    match value {
        ..=0xff => 1,
        0x100..=0xffff => 2,
        0x1_0000..=0xffff_ffff => 4,
        _ => 8,
    }
}

/// Writes elements into a buffer. An overflow is reported once, by [`Writer::finish`].
#[derive(Debug)]
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    len: usize,
    error: Option<Error>,
}

impl<'a> Writer<'a> {
    /// Starts writing at the start of `buffer`.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self {
            buffer,
            len: 0,
            error: None,
        }
    }

    /// Appends bytes as they are.
    pub fn raw(&mut self, bytes: &[u8]) {
        match self.buffer.get_mut(self.len..self.len + bytes.len()) {
            Some(room) => {
                room.copy_from_slice(bytes);
                self.len += bytes.len();
            }
            None => self.fail(Error::TooLong),
        }
    }

    /// Appends an element.
    pub fn put(&mut self, kind: u32, value: &[u8]) {
        self.number(kind);
        self.number(value.len() as u32);
        self.raw(value);
    }

    /// Appends an element whose value is a NonNegativeInteger.
    pub fn put_uint(&mut self, kind: u32, value: u64) {
        self.put(kind, &value.to_be_bytes()[8 - uint_len(value)..]);
    }

    /// Appends an element whose value is whatever `fill` writes.
    pub fn nested(&mut self, kind: u32, fill: impl FnOnce(&mut Self)) {
        self.number(kind);
        let start = self.len;
        fill(self);
        self.insert_length(start);
    }

    /// Returns the bytes written, or the first error.
    pub fn finish(self) -> Result<&'a [u8], Error> {
        self.finish_mut().map(|bytes| &*bytes)
    }

    pub(crate) fn finish_mut(self) -> Result<&'a mut [u8], Error> {
        self.error.map_or(Ok(&mut self.buffer[..self.len]), Err)
    }

    pub(crate) fn put_optional_uint(&mut self, kind: u32, value: Option<u64>) {
        if let Some(value) = value {
            self.put_uint(kind, value);
        }
    }

    pub(crate) fn written(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    fn number(&mut self, number: u32) {
        let (bytes, len) = encode_number(number);
        self.raw(&bytes[..len]);
    }

    fn insert_length(&mut self, start: usize) {
        let end = self.len;
        let (bytes, len) = encode_number((end - start) as u32);
        self.raw(&bytes[..len]);
        if self.error.is_none() {
            self.buffer.copy_within(start..end, start + len);
            self.buffer[start..start + len].copy_from_slice(&bytes[..len]);
        }
    }
}

/// Returns a writer for one whole packet, which may not exceed [`MAX_PACKET`].
pub(crate) fn packet_writer(buffer: &mut [u8]) -> Writer<'_> {
    let room = buffer.len().min(MAX_PACKET);
    Writer::new(&mut buffer[..room])
}
