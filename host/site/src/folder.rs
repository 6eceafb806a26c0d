//! Loads and saves a site's folder. Any number of commands may read it, and one at a time may
//! change it.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use lora_icn_client::PreviousName;
use serde::{Deserialize, Serialize};
use tracing::warn;
use trust::SecretKey;

use crate::error::bad_input;
use crate::files::{self, VERSION};
use crate::revocations::{self, apply_revocations, read_revocations};
use crate::site::Site;
use crate::site_file::SiteFile;
use crate::trust_file::TrustFile;

const KEY_FILE: &str = "site.key";
const SITE_FILE: &str = "site.toml";

/// The contents of `site.key`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyFile {
    version: u32,
    #[serde(with = "hex")]
    secret: [u8; 32],
}

/// A site's folder, locked for changing. A command that only reads uses [`read_site`].
pub struct SiteFolder {
    dir: PathBuf,
    /// The site, which [`Self::save`] writes back.
    pub site: Site,
    _lock: File,
}

impl SiteFolder {
    /// Creates a site in a folder that does not hold one yet.
    pub fn create(dir: &Path, site: Site) -> Result<Self> {
        let lock = make_and_lock(dir)?;
        if dir.join(KEY_FILE).exists() || dir.join(SITE_FILE).exists() {
            return Err(bad_input(format!(
                "{} holds a site already: give another folder",
                dir.display()
            )));
        }
        Self::write_all(dir, site, lock)
    }

    /// Like [`Self::create`], but discards an earlier site that has the same key.
    pub fn create_or_replace(dir: &Path, site: Site) -> Result<Self> {
        if !read_key(dir).is_ok_and(|key| key == site.secret) {
            return Self::create(dir, site);
        }
        let (lock, path) = (lock(dir)?, dir.join(revocations::FILE));
        if path.exists() {
            std::fs::remove_file(path).context("cannot discard the last run's revocations")?;
        }
        Self::write_all(dir, site, lock)
    }

    /// Locks a site's folder, waiting for any other command that has locked it, and loads the site.
    pub fn open(dir: &Path) -> Result<Self> {
        check_is_site(dir)?;
        let lock = lock(dir)?;
        Ok(Self::new(dir, read_site(dir)?, lock))
    }

    /// Restores a backup into a folder. Whatever remains there of the same site is kept, and is
    /// treated as newer than the backup.
    pub fn restore(dir: &Path, mut backup: Site) -> Result<Self> {
        let lock = make_and_lock(dir)?;
        if dir.join(KEY_FILE).exists() && read_key(dir)? != backup.secret {
            return Err(bad_input(format!("{} holds another site", dir.display())));
        }
        let has_revocations = dir.join(revocations::FILE).exists();
        if has_revocations {
            apply_revocations(dir, &mut backup)?;
        }
        if !dir.join(SITE_FILE).exists() {
            backup.awaits_revocations = !has_revocations;
            backup.node_list.skipped_ranges = backup.node_list.skipped_ranges.saturating_add(1);
            return Self::write_all(dir, backup, lock);
        }
        let mut site =
            files::read::<SiteFile>(&dir.join(SITE_FILE))?.into_site(backup.secret.clone())?;
        site.awaits_revocations |= !has_revocations;
        (site.node_list.merge(&backup.node_list, false)).context("cannot merge the backup")?;
        for (name, key) in backup.gateways {
            let identity = key.identity();
            if site.gateway_with(&identity).is_none()
                && !site.previous_gateways.contains_key(&identity)
            {
                site.gateways.entry(name).or_insert(key);
            }
        }
        for (identity, name) in backup.previous_gateways {
            if site.gateway_with(&identity).is_none() {
                site.previous_gateways.entry(identity).or_insert(name);
            }
        }
        site.drop_revoked_gateways();
        Self::write_all(dir, site, lock)
    }

    fn new(dir: &Path, site: Site, lock: File) -> Self {
        Self {
            dir: dir.into(),
            site,
            _lock: lock,
        }
    }

    /// Writes every file of the site, including its key.
    fn write_all(dir: &Path, site: Site, lock: File) -> Result<Self> {
        if dir.join(revocations::FILE).exists() {
            read_revocations(dir, &site.anchor())?;
        }
        // `site.toml` is written before `revoked.txt`, because it records whether revocations are
        // awaited. In the other order, a power cut could leave only a `revoked.txt` with the
        // backup's revocations, which the next restore would take to be current.
        write_site_file(dir, &site)?;
        let key = KeyFile {
            version: VERSION,
            secret: site.secret.0,
        };
        let comment = "The site's secret key. Whoever reads it controls the site.";
        files::write(&dir.join(KEY_FILE), comment, &key)?;
        let mut folder = Self::new(dir, site, lock);
        folder.save()?;
        Ok(folder)
    }

    /// Saves the site. The revocations are written first and override the node list, so a power cut
    /// between two files loses none of them.
    pub fn save(&mut self) -> Result<()> {
        let previous = self.site.node_list.previous_names().iter();
        let last_names = BTreeMap::from_iter(
            previous.map(|PreviousName { name, identity, .. }| (identity, name)),
        );
        revocations::append(&self.dir, &self.site, |identity| {
            let name =
                (self.site.previous_gateways.get(identity)).or(last_names.get(identity).copied());
            format!(
                "{} {}",
                files::now(),
                name.map_or("-", |name| name.as_str())
            )
        })?;
        write_site_file(&self.dir, &self.site)?;
        // `trust.toml` is not written while revocations may be missing. Its sink key depends on the
        // revoked gateways, so a collector that reloaded it could return to a key that a revoked
        // gateway knows.
        if self.site.awaits_revocations {
            return Ok(());
        }
        TrustFile::write(&self.dir, &self.site)
    }

    /// Returns the path of `revoked.txt`.
    pub fn revocations_file(&self) -> PathBuf {
        self.dir.join(revocations::FILE)
    }

    /// Fails if the site was restored from a backup and may lack later revocations.
    pub fn check_revocations_current(&self) -> Result<()> {
        check_revocations_current(&self.dir, &self.site)
    }
}

/// Reads the site as it was last saved. This needs no lock: each file is replaced atomically, and
/// they are read in the opposite order to [`SiteFolder::save`], so the revocations are no older
/// than the node list.
pub fn read_site(dir: &Path) -> Result<Site> {
    check_is_site(dir)?;
    let mut site = files::read::<SiteFile>(&dir.join(SITE_FILE))?.into_site(read_key(dir)?)?;
    apply_revocations(dir, &mut site)?;
    Ok(site)
}

/// Fails if `site` was restored from a backup and may lack later revocations, so that a revoked
/// board could be admitted again.
pub fn check_revocations_current(dir: &Path, site: &Site) -> Result<()> {
    if site.awaits_revocations {
        let gateways = match site.gateways.len() {
            0 => "",
            1 => {
                ". --via is not enough: a single gateway cannot show that it was not revoked itself"
            }
            _ => ". --via does too, with the way to every gateway (`site retire` one that is gone)",
        };
        bail!(
            "{} was restored from a backup, and may lack later revocations. Run `lora-icn site \
             restore` again with --revocations and the kept {}, or with --no-revocations if there \
             were none{gateways}",
            dir.display(),
            revocations::FILE
        );
    }
    Ok(())
}

fn check_is_site(dir: &Path) -> Result<()> {
    if !dir.join(KEY_FILE).exists() {
        return Err(bad_input(format!(
            "{} holds no {KEY_FILE}: give the folder that `lora-icn site init` made, or run \
             `lora-icn site restore`",
            dir.display()
        )));
    }
    Ok(())
}

fn write_site_file(dir: &Path, site: &Site) -> Result<()> {
    let comment = "The site's gateways and nodes. `lora-icn site` rewrites this file.";
    files::write(&dir.join(SITE_FILE), comment, &SiteFile::of(site))
}

fn read_key(dir: &Path) -> Result<SecretKey> {
    Ok(SecretKey(
        files::read::<KeyFile>(&dir.join(KEY_FILE))?.secret,
    ))
}

fn make_and_lock(dir: &Path) -> Result<File> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.map_err(|error| bad_input(format!("cannot make the folder {}: {error}", dir.display())))?;
    lock(dir)
}

/// Locks the folder itself. The operating system releases the lock when the process ends.
fn lock(dir: &Path) -> Result<File> {
    let name = dir.display();
    let folder = File::open(dir).with_context(|| format!("cannot open {name}"))?;
    let locked = match folder.try_lock() {
        Err(TryLockError::WouldBlock) => {
            warn!("waiting for another command that is changing {name}");
            folder.lock()
        }
        other => other.map_err(Into::into),
    };
    locked.with_context(|| format!("cannot lock {name}"))?;
    Ok(folder)
}
