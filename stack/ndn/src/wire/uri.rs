//! The URI form of names.

use core::fmt::{self, Debug, Display, Formatter, Write};
use core::str::FromStr;

use super::name::{Component, Name, NameBuf};
use super::{Error, tlv};

/// Component types that are written as a word and 64 hex digits.
const DIGESTS: [(u16, &str); 2] = [
    (Component::IMPLICIT_DIGEST, "sha256digest"),
    (Component::PARAMETERS_DIGEST, "params-sha256"),
];
/// Component types that are written as a word and a decimal number.
const NUMBERS: [(u16, &str); 5] = [(50, "seg"), (52, "off"), (54, "v"), (56, "t"), (58, "seq")];
/// `.` and `..` have a special meaning in a URI, so this is added to a component that has only
/// periods.
const PERIODS: &str = "...";

/// Why a text is not a valid NDN URI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UriError {
    /// The text is empty.
    #[error("the name is empty; write one such as /lora/n1/temp/0")]
    Empty,
    /// A component is empty, `.` or `..`.
    #[error("a component is empty, `.` or `..`; remove it, or write an empty one as `...`")]
    EmptyComponent,
    /// A percent escape is incomplete.
    #[error("a `%` is not followed by two hex digits; write a percent sign as %25")]
    BadEscape,
    /// The text before `=` is not a component type.
    #[error("what comes before `=` is not a component type; write an equals sign as %3D")]
    BadType,
    /// A numeric component does not hold a 64-bit decimal number.
    #[error("seg=, off=, v=, t= and seq= take a decimal number below 2^64")]
    BadNumber,
    /// A digest component does not hold 64 hexadecimal digits.
    #[error("a digest component takes 64 hex digits")]
    BadDigest,
    /// The encoded name exceeds this many bytes.
    #[error("the name takes more than {0} bytes; shorten it")]
    TooLong(usize),
}

impl Display for Component<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let word = |table: &[(u16, &'static str)]| {
            let (_, word) = table.iter().find(|(kind, _)| *kind == self.kind)?;
            Some(*word)
        };
        if let Some(word) = word(&DIGESTS) {
            write!(f, "{word}=")?;
            return self.value.iter().try_for_each(|b| write!(f, "{b:02x}"));
        }
        // A number that is not in its shortest encoding is written in the general form. As a
        // decimal it would be parsed back into different bytes.
        if let (Some(word), Ok(number)) = (word(&NUMBERS), tlv::uint(self.value))
            && tlv::uint_len(number) == self.value.len()
        {
            return write!(f, "{word}={number}");
        }
        if self.kind != Self::GENERIC {
            write!(f, "{}=", self.kind)?;
        }
        if self.value.iter().all(|&byte| byte == b'.') {
            f.write_str(PERIODS)?;
        }
        self.value.iter().try_for_each(|&byte| {
            if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
                f.write_char(byte.into())
            } else {
                write!(f, "%{byte:02X}")
            }
        })
    }
}

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.is_empty() {
            return f.write_char('/');
        }
        self.components().try_for_each(|part| write!(f, "/{part}"))
    }
}

impl<const N: usize> Display for NameBuf<N> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Display::fmt(&self.as_name(), f)
    }
}

impl Debug for Component<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Debug for Name<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl<const N: usize> Debug for NameBuf<N> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// Parses a URI. The scheme `ndn:`, the first slash and a trailing slash are optional.
impl<const N: usize> FromStr for NameBuf<N> {
    type Err = UriError;

    fn from_str(uri: &str) -> Result<Self, UriError> {
        let path = uri.strip_prefix("ndn:").unwrap_or(uri);
        if path.is_empty() {
            return Err(UriError::Empty);
        }
        let mut name = Self::new();
        for text in path.strip_prefix('/').unwrap_or(path).split_terminator('/') {
            let mut value = heapless::Vec::<u8, N>::new();
            let kind = parse_component(text, &mut |byte| {
                value.push(byte).map_err(|_| UriError::TooLong(N))
            })?;
            let value = &value;
            name.push(Component { kind, value })
                .map_err(|error| match error {
                    Error::TooLong => UriError::TooLong(N),
                    Error::BadValue(_) => UriError::BadDigest,
                    _ => UriError::BadType,
                })?;
        }
        Ok(name)
    }
}

type Push<'a> = &'a mut dyn FnMut(u8) -> Result<(), UriError>;

/// Pushes the component's value and returns its type.
fn parse_component(text: &str, push: Push) -> Result<u16, UriError> {
    let Some((label, text)) = text.split_once('=') else {
        return unescape(text, push).map(|()| Component::GENERIC);
    };
    let kind = |table: &[(u16, &str)]| Some(table.iter().find(|(_, word)| *word == label)?.0);
    if let Some(kind) = kind(&DIGESTS) {
        for pair in text.as_bytes().chunks(2) {
            push(hex_byte(pair).ok_or(UriError::BadDigest)?)?;
        }
        Ok(kind)
    } else if let Some(kind) = kind(&NUMBERS) {
        let number: u64 = text.parse().map_err(|_| UriError::BadNumber)?;
        for &byte in &number.to_be_bytes()[8 - tlv::uint_len(number)..] {
            push(byte)?;
        }
        Ok(kind)
    } else {
        let kind = label.parse().map_err(|_| UriError::BadType)?;
        unescape(text, push).map(|()| kind)
    }
}

fn unescape(mut text: &str, push: Push) -> Result<(), UriError> {
    if text.bytes().all(|byte| byte == b'.') {
        text = text.strip_prefix(PERIODS).ok_or(UriError::EmptyComponent)?;
    }
    let mut rest = text.as_bytes();
    while let Some((&first, after)) = rest.split_first() {
        rest = after;
        push(match first {
            b'%' => rest
                .split_off(..2)
                .and_then(hex_byte)
                .ok_or(UriError::BadEscape)?,
            plain => plain,
        })?;
    }
    Ok(())
}

fn hex_byte(pair: &[u8]) -> Option<u8> {
    let digit = |at: usize| char::from(*pair.get(at)?).to_digit(16);
    Some((digit(0)? << 4 | digit(1)?) as u8)
}
