//! The names that people give to sites, nodes and streams.

use core::fmt;
use core::ops::Deref;
use core::str::FromStr;

use crate::Error;

/// The name of a site, node or stream: 1 to 32 ASCII letters, digits, `.`, `_` or `-`.
///
/// A label starts with a letter or digit. Components that start with `_` are reserved for the
/// protocol.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(heapless::String<{ Label::MAX_LEN }, u8>);

/// The text is not a valid [`Label`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("use 1 to 32 letters, digits, '.', '_' or '-', starting with a letter or digit")]
pub struct LabelError;

impl Label {
    /// The longest label, in bytes.
    pub const MAX_LEN: usize = 32;

    /// Returns the label's text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Validates and copies a label from a packet or a flash record.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        validate(bytes)?.parse().map_err(|_| Error::Malformed)
    }
}

/// Returns the bytes as text if they are a valid label.
pub(crate) fn validate(bytes: &[u8]) -> Result<&str, Error> {
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let is_valid = bytes.len() <= Label::MAX_LEN
        && bytes.first().is_some_and(u8::is_ascii_alphanumeric)
        && bytes.iter().all(allowed);
    let text = str::from_utf8(bytes).ok();
    text.filter(|_| is_valid).ok_or(Error::Malformed)
}

impl FromStr for Label {
    type Err = LabelError;

    fn from_str(text: &str) -> Result<Self, LabelError> {
        validate(text.as_bytes()).map_err(|_| LabelError)?;
        text.try_into().map(Self).map_err(|_| LabelError)
    }
}

impl Deref for Label {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Returns component `index` of a name as text, if it is generic and a valid label.
pub(crate) fn component_at(name: ndn::Name<'_>, index: usize) -> Option<&str> {
    validate(name.get(index)?.as_generic()?).ok()
}
