//! What the subcommands that use the collector's database share.

use lora_icn_collector::Error;

use crate::process::bad_input;

/// The database that `export` and `status` read by default.
pub(super) const DEFAULT_DATABASE: &str = "readings.db";

/// Converts a collector's error, so that the command exits with the right status for it.
pub(super) fn database_error(error: Error) -> anyhow::Error {
    match error {
        Error::Io(error) => error.into(),
        error if error.is_bad_input() => bad_input(error),
        error => error.into(),
    }
}
