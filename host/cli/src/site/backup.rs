//! A whole site in one file. Link keys and counters exist only on boards, so it has none.

use std::path::Path;

use anyhow::Result;
use lora_icn_collector::Utc;
use serde::{Deserialize, Serialize};
use trust::{Identity, SecretKey};

use super::Site;
use super::files::{self, Text, VERSION};
use super::list::List;
use crate::process::bad_input;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Backup {
    version: u32,
    made: String,
    #[serde(with = "hex")]
    secret: [u8; 32],
    revoked: Vec<Text<Identity>>,
    /// The part of `revoked` that were gateways.
    #[serde(default)]
    revoked_gateways: Vec<Text<Identity>>,
    list: List,
}

/// Replaces only an earlier backup of the same site.
pub fn write_backup(path: &Path, site: &Site) -> Result<()> {
    if path.exists() && !read_backup(path).is_ok_and(|old| old.secret == site.secret) {
        return Err(bad_input(format!(
            "{} exists, and is no backup of this site: give another file",
            path.display()
        )));
    }
    let backup = Backup {
        version: VERSION,
        made: Utc::now().to_string(),
        secret: site.secret.0,
        revoked: site.roster.revoked().iter().copied().map(Text).collect(),
        revoked_gateways: site
            .roster
            .revoked_gateways()
            .iter()
            .copied()
            .map(Text)
            .collect(),
        list: List::of(site),
    };
    let comment = "A backup of a LoRa-ICN site. Whoever reads it controls the site.";
    files::write(path, comment, &backup)
}

pub fn read_backup(path: &Path) -> Result<Site> {
    let backup: Backup = files::read(path)?;
    let mut site = backup.list.into_site(SecretKey(backup.secret))?;
    for Text(identity) in backup.revoked {
        site.roster.revoke(identity);
    }
    for Text(identity) in backup.revoked_gateways {
        site.roster.revoke_gateway(identity);
    }
    site.drop_revoked_gateways();
    Ok(site)
}
