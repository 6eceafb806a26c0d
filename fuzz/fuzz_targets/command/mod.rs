//! The parsers of `lora-icn`, which is no library, with the little that they use of the rest of it.
#![allow(dead_code)]

#[path = "../../../host/cli/src/faces/uri.rs"]
pub mod face;
#[path = "../../../host/cli/src/site/files.rs"]
mod files;
#[path = "../../../host/cli/src/flags.rs"]
pub mod flags;
#[path = "../../../host/cli/src/site/revocations.rs"]
pub mod revocations;
#[path = "../../../host/cli/src/site/sheet.rs"]
pub mod sheet;

use lora_icn_fuzz::crypto::authority;

pub enum Sign {
    Gateway,
    Node,
}

#[derive(Default)]
pub struct Site {
    roster: lora_icn_apps::Roster,
}

impl Site {
    pub fn anchor(&self) -> trust::PublicKey {
        authority().anchor()
    }
}

pub fn bad_input(message: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{message}")
}
