//! Writes and reads the backup of a site: one TOML file, encrypted with a passphrase in the `age`
//! format. It contains no link keys or frame counters, which exist only on boards.

use std::path::Path;

use age::secrecy::SecretString;
use age::{DecryptError, scrypt};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tracing::warn;
use trust::{Identity, SecretKey};

use crate::error::bad_input;
use crate::files::{self, AsString, VERSION};
use crate::site::Site;
use crate::site_file::SiteFile;

/// The first bytes of every `age` file.
const AGE_MAGIC: &[u8] = b"age-encryption.org/";

/// The highest scrypt work factor that is accepted, which takes 4 GiB. The library's own limit
/// depends on the host's speed, so a slow or busy host would refuse a good backup.
pub const MAX_WORK_FACTOR: u8 = 22;

/// What a passphrase is needed for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PassphraseUse {
    /// To encrypt a new backup. There is no existing backup against which a typing mistake would
    /// show.
    New,
    /// To open a backup that exists.
    Existing,
}

/// The plaintext of a backup.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Backup {
    version: u32,
    made: String,
    #[serde(with = "hex")]
    secret: [u8; 32],
    revoked: Vec<AsString<Identity>>,
    /// The identities in `revoked` that were gateways.
    #[serde(default)]
    revoked_gateways: Vec<AsString<Identity>>,
    list: SiteFile,
}

/// Writes a backup to `path`. An existing file is replaced only if it is a backup of the same site
/// and, if it is encrypted, has the same passphrase.
///
/// Each guess of the passphrase costs scrypt 2 to the power of `work_factor` KiB.
pub fn write_backup(
    path: &Path,
    site: &Site,
    get_passphrase: impl Fn(PassphraseUse) -> Result<String>,
    work_factor: u8,
) -> Result<()> {
    let name = path.display();
    let old = path.exists().then(|| files::read_bytes(path)).transpose()?;
    let is_ours = |text: &[u8]| parse(text, path).is_ok_and(|old| old.secret == site.secret);
    let not_our_backup = || {
        bad_input(format!(
            "{name} exists, and is no backup of this site: give another file"
        ))
    };
    let passphrase: SecretString = match &old {
        None => get_passphrase(PassphraseUse::New)?.into(),
        Some(old) if old.starts_with(AGE_MAGIC) => {
            let passphrase = SecretString::from(get_passphrase(PassphraseUse::Existing)?);
            let text = decrypt(old, passphrase.clone(), path)
                .context("the file is left as it is; for a new passphrase, give a new file")?;
            is_ours(&text)
                .then_some(passphrase)
                .ok_or_else(not_our_backup)?
        }
        Some(old) if is_ours(old) => {
            warn!("{name} held the site's key in the clear, and its disk may keep traces of that");
            get_passphrase(PassphraseUse::New)?.into()
        }
        Some(_) => return Err(not_our_backup()),
    };
    let backup = Backup {
        version: VERSION,
        made: files::now(),
        secret: site.secret.0,
        revoked: site
            .node_list
            .revoked()
            .iter()
            .copied()
            .map(AsString)
            .collect(),
        revoked_gateways: site
            .node_list
            .revoked_gateways()
            .iter()
            .copied()
            .map(AsString)
            .collect(),
        list: SiteFile::of(site),
    };
    let comment = "A backup of a LoRa-ICN site. Whoever reads it controls the site.";
    let mut recipient = scrypt::Recipient::new(passphrase);
    recipient.set_work_factor(work_factor);
    let text = files::to_text(comment, &backup)?;
    files::write_bytes(path, &age::encrypt(&recipient, text.as_bytes())?)
}

/// Reads a backup. It also accepts an unencrypted one, as the first release and `age --decrypt`
/// write it.
pub fn read_backup(
    path: &Path,
    get_passphrase: impl Fn(PassphraseUse) -> Result<String>,
) -> Result<Site> {
    let bytes = files::read_bytes(path)?;
    match bytes.starts_with(AGE_MAGIC) {
        true => {
            let passphrase = get_passphrase(PassphraseUse::Existing)?;
            parse(&decrypt(&bytes, passphrase.into(), path)?, path)
        }
        false => parse(&bytes, path),
    }
}

fn decrypt(bytes: &[u8], passphrase: SecretString, path: &Path) -> Result<Vec<u8>> {
    let (mut identity, name) = (scrypt::Identity::new(passphrase), path.display());
    identity.set_max_work_factor(MAX_WORK_FACTOR);
    age::decrypt(&identity, bytes).map_err(|error| {
        bad_input(match error {
            DecryptError::DecryptionFailed => format!("the passphrase does not open {name}"),
            DecryptError::NoMatchingKeys => {
                format!(
                    "{name} is encrypted to a key and not a passphrase: open it with `age` first"
                )
            }
            _ => format!("{name} is damaged, so use another copy: {error}"),
        })
    })
}

fn parse(text: &[u8], path: &Path) -> Result<Site> {
    let backup: Backup = files::parse(text, path)?;
    let mut site = backup.list.into_site(SecretKey(backup.secret))?;
    for AsString(identity) in backup.revoked {
        site.node_list.revoke(identity);
    }
    for AsString(identity) in backup.revoked_gateways {
        site.node_list.revoke_gateway(identity);
    }
    site.drop_revoked_gateways();
    Ok(site)
}
