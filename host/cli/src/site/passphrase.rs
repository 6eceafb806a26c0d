//! Obtains the passphrase of a backup. It is never taken as an argument, because other users of the
//! host can read those in the process list.

use std::io::{IsTerminal, stdin};
use std::path::PathBuf;

use anyhow::{Context, Result};
use lora_icn_site::{PassphraseUse, read_text};

use crate::process::bad_input;

const VARIABLE: &str = "LORA_ICN_PASSPHRASE";

/// The `--passphrase-file` option.
#[derive(clap::Args)]
pub(crate) struct Passphrase {
    /// Take the passphrase from this file's first line [default: $LORA_ICN_PASSPHRASE, or ask]
    #[arg(long, value_name = "PATH")]
    passphrase_file: Option<PathBuf>,
}

impl Passphrase {
    /// Reads the passphrase from the file, the environment or the terminal, in that order of
    /// preference. A new one must be typed twice, because a typing mistake would make the backup
    /// useless.
    pub(crate) fn get(&self, purpose: PassphraseUse) -> Result<String> {
        let passphrase: String = match (&self.passphrase_file, std::env::var_os(VARIABLE)) {
            (Some(path), _) => (read_text(path)?.lines().next().unwrap_or_default()).into(),
            (None, Some(value)) => (value.into_string())
                .map_err(|_| bad_input(format!("{VARIABLE} is not valid UTF-8")))?,
            (None, None) => ask(purpose == PassphraseUse::New)?,
        };
        match passphrase.trim().is_empty() {
            true => Err(bad_input("the passphrase is empty: give several words")),
            false => Ok(passphrase),
        }
    }
}

fn ask(is_new: bool) -> Result<String> {
    if !stdin().is_terminal() {
        return Err(bad_input(format!(
            "a backup is encrypted, and there is no terminal at which to ask for its passphrase: \
             give --passphrase-file, or set {VARIABLE}"
        )));
    }
    let prompt = |text| rpassword::prompt_password(text).context("cannot read the passphrase");
    let passphrase = prompt("Passphrase of the backup: ")?;
    if is_new && prompt("The same again: ")? != passphrase {
        return Err(bad_input(
            "the two passphrases differ, so nothing was written",
        ));
    }
    Ok(passphrase)
}
