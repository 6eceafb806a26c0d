//! Reads and writes through pointers from C, with every check that is possible.

use core::ffi::c_char;
use core::fmt::{self, Write};
use core::slice;

use crate::error::Error;

/// No struct of any release is longer than this, so a larger `size` field was left uninitialised.
const MAX_STRUCT: usize = 1024;
/// A text with no NUL within this many bytes is refused.
const MAX_TEXT: usize = 1024;

/// Refuses a pointer that is NULL or misaligned.
pub(crate) fn check<T>(pointer: *const T) -> Result<(), Error> {
    match (pointer.is_null(), pointer.is_aligned()) {
        (true, _) => Err(Error::Null),
        (_, false) => Err(Error::Misaligned),
        _ => Ok(()),
    }
}

/// Reads and checks the `size` field with which a struct starts.
///
/// A size below this release's is refused, because every struct with such a field from C still has
/// its original size. When a release adds fields to one, it must go on accepting the earlier size,
/// with zeros for the missing fields.
pub(crate) unsafe fn size<T>(pointer: *const T) -> Result<usize, Error> {
    check(pointer)?;
    let size = pointer.cast::<u32>().read() as usize;
    let is_valid = (size_of::<T>()..=MAX_STRUCT).contains(&size);
    is_valid.then_some(size).ok_or(Error::StructSize)
}

/// Copies a struct from C. Fields that this release does not know must be zero.
pub(crate) unsafe fn read<T: Copy>(pointer: *const T) -> Result<T, Error> {
    let later = size(pointer)? - size_of::<T>();
    let later = slice::from_raw_parts(pointer.add(1).cast::<u8>(), later);
    match later.iter().all(|&byte| byte == 0) {
        true => Ok(pointer.read()),
        false => Err(Error::Newer),
    }
}

/// Fills a struct for C, unless its pointer or size is wrong or `make` fails. The `size` field is
/// kept, and fields that this release does not know are set to zero.
pub(crate) unsafe fn fill<T>(
    pointer: *mut T,
    make: impl FnOnce() -> Result<T, Error>,
) -> Result<(), Error> {
    let size = size(pointer)?;
    pointer.write(make()?);
    pointer.cast::<u32>().write(size as u32);
    (pointer.add(1).cast::<u8>()).write_bytes(0, size - size_of::<T>());
    Ok(())
}

/// Parses a NUL-terminated text. Returns the error `invalid` if the text is too long, not UTF-8, or
/// not a `T`.
pub(crate) unsafe fn parse<T: core::str::FromStr>(
    text: *const c_char,
    invalid: Error,
) -> Result<T, Error> {
    check(text)?;
    let length = (0..MAX_TEXT).find(|&at| text.add(at).read() == 0);
    let bytes = slice::from_raw_parts(text.cast(), length.ok_or(invalid)?);
    let text = str::from_utf8(bytes).or(Err(invalid))?;
    text.parse().or(Err(invalid))
}

/// Writes as much of a text as fits in `capacity` bytes, and a NUL after it.
pub(crate) unsafe fn print(
    text: *mut c_char,
    capacity: usize,
    what: fmt::Arguments<'_>,
) -> Result<(), Error> {
    check(text)?;
    let room = capacity.checked_sub(1).ok_or(Error::TooSmall)?;
    let mut cursor = Cursor { next: text, room };
    let result = cursor.write_fmt(what);
    cursor.next.write(0);
    result.or(Err(Error::TooSmall))
}

/// The unwritten part of a text buffer, not counting the byte reserved for the NUL.
struct Cursor {
    next: *mut c_char,
    room: usize,
}

impl Write for Cursor {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            self.room = self.room.checked_sub(1).ok_or(fmt::Error)?;
            // SAFETY: the buffer has room for this byte and a NUL.
            unsafe {
                self.next.write(byte as c_char);
                self.next = self.next.add(1);
            }
        }
        Ok(())
    }
}
