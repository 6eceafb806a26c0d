//! Reads and writes versioned TOML files. They are readable only by their owner, and are replaced
//! atomically.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::bad_input;

/// The version of the files that are written. Version 1 can be read too: the keys that it lacks all
/// have defaults.
pub(crate) const VERSION: u32 = 2;

/// The size limit of a file that is read. The longest node list that a gateway can hold takes 2
/// MiB, so there is ample room for previous names as well.
const MAX_BYTES: u64 = 16 << 20;

/// Reads a text file in the encoding that its byte order mark indicates, or else in UTF-8.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(decode(&read_bytes(path)?))
}

fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Reads a file of up to [`MAX_BYTES`].
pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let name = path.display();
    match read {
        Err(error) => Err(bad_input(format!("cannot read {name}: {error}"))),
        Ok(len) if len as u64 > MAX_BYTES => Err(bad_input(format!(
            "{name} is larger than {} MiB: is it the right file?",
            MAX_BYTES >> 20
        ))),
        Ok(_) => Ok(bytes),
    }
}

/// Reads a versioned TOML file.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse(&read_bytes(path)?, path)
}

/// Parses a versioned TOML file. `path` is used only in error messages.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let (text, name) = (decode(bytes), path.display());
    // The error's own message would quote the line, which may contain a secret.
    let damaged = |error: toml::de::Error| {
        let before = text
            .as_bytes()
            .iter()
            .take(error.span().map_or(0, |span| span.start));
        bad_input(format!(
            "{name} is damaged, or another kind of file: line {}: {}",
            1 + before.filter(|&&byte| byte == b'\n').count(),
            error.message()
        ))
    };
    match toml::from_str::<Versioned>(&text).map_err(damaged)?.version {
        1..=VERSION => toml::from_str(&text).map_err(damaged),
        other => Err(bad_input(format!(
            "{name} has version {other}, and this release reads up to version {VERSION}: update lora-icn"
        ))),
    }
}

/// Writes `value` as TOML, with `comment` as the first line.
pub(crate) fn write(path: &Path, comment: &str, value: &impl Serialize) -> Result<()> {
    write_text(path, &to_text(comment, value)?)
}

/// Returns the text that [`write()`] would put in a file.
pub(crate) fn to_text(comment: &str, value: &impl Serialize) -> Result<String> {
    Ok(format!("# {comment}\n{}", toml::to_string(value)?))
}

pub(crate) fn write_text(path: &Path, text: &str) -> Result<()> {
    write_bytes(path, text.as_bytes())
}

/// Replaces a file atomically and durably, unless it already has these contents.
pub(crate) fn write_bytes(path: &Path, bytes: &[u8]) -> Result<()> {
    if std::fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    replace(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    let parent = parent.unwrap_or(Path::new("."));
    // The temporary file is created with mode 0600.
    let mut file = tempfile::NamedTempFile::new_in(parent)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(parent)?.sync_all()
}

/// Returns the present time in RFC 3339, for the files that record when something happened.
pub(crate) fn now() -> String {
    // The formatter panics on a time before 1970.
    humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}

/// Serialises a value as a string, through its `Display` and `FromStr`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AsString<T>(pub(crate) T);

impl<T: std::fmt::Display> Serialize for AsString<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de, T: std::str::FromStr<Err: std::fmt::Display>> Deserialize<'de> for AsString<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parsed = String::deserialize(deserializer)?.parse();
        parsed.map(Self).map_err(serde::de::Error::custom)
    }
}
