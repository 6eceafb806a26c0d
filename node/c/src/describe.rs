//! Turns error codes into text.

use core::ffi::c_char;

use icn_dsme::Refusal;

use crate::error::{Error, FIRST_REFUSAL_CODE, to_code};
use crate::pointer;

/// A buffer of this size holds any text that the library writes.
pub const LORA_ICN_TEXT_SIZE: usize = 128;

/// Writes the cause and the remedy of an error or a gateway's refusal to `text`.
///
/// Here and in every other function, a text that does not fit in `capacity` bytes is cut short, and
/// the result is LORA_ICN_ERROR_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_describe(code: i32, text: *mut c_char, capacity: usize) -> i32 {
    let error = Error::ALL.iter().find(|&&error| error as i32 == code);
    let refusal = u8::try_from(FIRST_REFUSAL_CODE.wrapping_sub(code)).map(Refusal::from_code);
    let meaning: &dyn core::fmt::Display = match (error, &refusal) {
        (Some(error), _) => error,
        (_, Ok(refusal)) => refusal,
        _ if code == 0 => &"no error",
        _ => &"not a code of this release",
    };
    to_code(|| pointer::print(text, capacity, format_args!("{meaning}")))
}
