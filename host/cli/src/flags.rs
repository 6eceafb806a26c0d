//! Parsers and helpers for the options that several commands share.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use micros::Duration;

use crate::process::bad_input;

/// Parses a duration of at least 1 ms. NDN counts in milliseconds, so a shorter one would be zero.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text).map(Duration::from) {
        Ok(time) if time >= Duration::from_millis(1) => Ok(time),
        Ok(_) => Err("it must be at least 1ms".into()),
        Err(error) => Err(format!("{error}; write a time like 500ms, 4s or 2m")),
    }
}

/// Formats a duration for people: rounded to the second, or to the minute from ten minutes on.
pub(crate) fn rounded(time: Duration) -> impl std::fmt::Display {
    let step = if time.as_secs() < 600 { 1000 } else { 60_000 };
    humantime::format_duration(
        Duration::from_millis((time.as_millis() + step / 2) / step * step).into(),
    )
}

/// Parses the `COUNT:TIME` of `--retransmit`.
pub(crate) fn retransmission(text: &str) -> Result<(u8, Duration), String> {
    let form = "use COUNT:TIME with a count up to 255, as in 3:1s";
    let (count, time) = text.split_once(':').ok_or(form)?;
    Ok((count.parse().map_err(|_| form)?, duration(time)?))
}

/// The file of `--counters`, if one was given. It is created at the start, so that a wrong path
/// does not waste a run.
pub(crate) struct CountersFile(Option<File>);

impl CountersFile {
    pub(crate) fn open(path: Option<PathBuf>) -> Result<Self> {
        let create = |path: PathBuf| {
            File::create(&path).map_err(|error| {
                bad_input(format!(
                    "cannot write {}: {error}; give --counters a file in a folder that you can write to",
                    path.display()
                ))
            })
        };
        Ok(Self(path.map(create).transpose()?))
    }

    /// Writes the counters as one JSON object.
    pub(crate) fn write(self, counters: impl Iterator<Item = (&'static str, u32)>) -> Result<()> {
        let Some(mut file) = self.0 else {
            return Ok(());
        };
        let json = serde_json::to_string_pretty(&BTreeMap::from_iter(counters))?;
        writeln!(file, "{json}").context("cannot write the file of --counters")
    }
}
