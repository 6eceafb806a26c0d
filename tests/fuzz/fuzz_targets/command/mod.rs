//! The parsers of `lora-icn`, which is no library, with the little that they use of the rest of it.
#![allow(dead_code)]

#[path = "../../../../host/cli/src/site/backup.rs"]
pub mod backup;
#[path = "../../../../host/cli/src/faces/uri.rs"]
pub mod face;
#[path = "../../../../host/cli/src/site/files.rs"]
mod files;
#[path = "../../../../host/cli/src/flags.rs"]
pub mod flags;
#[path = "../../../../host/cli/src/site/list.rs"]
mod list;
#[path = "../../../../host/cli/src/site/revocations.rs"]
pub mod revocations;
#[path = "../../../../host/cli/src/site/sheet.rs"]
pub mod sheet;
#[path = "../../../../host/cli/src/site/trusted.rs"]
mod trusted;

use std::collections::BTreeMap;
use std::path::Path;

use age::secrecy::SecretString;
use anyhow::{Context, Result};
use icn_dsme::Label;
use lora_icn_client::Roster;
use lora_icn_fuzz::crypto::Transparent;
use trust::{Authority, Identity, PublicKey, SecretKey};

#[derive(Default, serde::Serialize, serde::Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Sign {
    #[default]
    Gateway,
    Node,
}

pub struct Site {
    name: Label,
    secret: SecretKey,
    pub gateways: BTreeMap<Label, PublicKey>,
    former_gateways: BTreeMap<Identity, Label>,
    pub roster: Roster,
    is_stale: bool,
}

impl Site {
    pub fn new(name: Label, secret: SecretKey) -> Result<Self> {
        Authority::new(&Transparent, &name, &secret).context("no key")?;
        Ok(Self {
            name,
            secret,
            gateways: BTreeMap::new(),
            former_gateways: BTreeMap::new(),
            roster: Roster::default(),
            is_stale: false,
        })
    }

    fn authority(&self) -> Authority<'_> {
        Authority::new(&Transparent, &self.name, &self.secret).unwrap()
    }

    pub fn anchor(&self) -> PublicKey {
        self.authority().anchor()
    }

    /// No parser depends on what the command does here.
    fn drop_revoked_gateways(&mut self) {}
}

/// Without one, an encrypted backup is refused before its header can ask for gigabytes of scrypt.
pub struct Passphrase(pub Option<&'static str>);

impl Passphrase {
    fn get(&self, _is_new: bool) -> Result<SecretString> {
        self.0.map(Into::into).context("no passphrase")
    }
}

pub fn read_trusted(path: &Path) -> Result<trusted::Trusted> {
    files::read(path)
}

pub fn bad_input(message: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{message}")
}
