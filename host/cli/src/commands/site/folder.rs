//! `site init`, `site backup` and `site restore`: create, back up and restore a site's folder.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use icn_dsme::Label;
use lora_icn_site::{
    MAX_WORK_FACTOR, Site, SiteFolder, apply_revocations, read_backup, write_backup,
};
use tracing::warn;
use trust::{SecretKey, SoftwareCrypto};

use super::options::{Dir, sync};
use crate::faces::Uri;
use crate::process::{bad_input, random_seed};
use crate::site::Passphrase;

/// Create a site, with a new key
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site init farm --name farm")]
pub(crate) struct Init {
    /// The folder to keep it in, which is made if need be
    dir: PathBuf,
    /// The first component of all the site's names
    #[arg(long, value_name = "SITE")]
    name: Label,
}

impl Init {
    pub(crate) fn run(self) -> Result<()> {
        if ["localhost", "localhop"].contains(&self.name.as_str()) {
            return Err(bad_input(
                "forwarders keep this name for themselves: choose another",
            ));
        }
        let (secret, anchor) = SecretKey::generate(&SoftwareCrypto, &mut random_seed);
        SiteFolder::create(&self.dir, Site::new(self.name.clone(), secret)?)?;
        Ok(writeln!(
            stdout(),
            "created the site {} in {}\nanchor {anchor}\n\
             its key cannot be made again: keep a copy with `lora-icn site backup`",
            self.name,
            self.dir.display()
        )?)
    }
}

/// Write the site, its secret key included, to one file that is encrypted with a passphrase
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site backup /media/stick/farm.backup --dir farm
  lora-icn site backup /media/stick/farm.backup --dir farm --passphrase-file secret.txt")]
pub(crate) struct Backup {
    /// A new file, or an earlier backup of this site
    file: PathBuf,
    #[command(flatten)]
    dir: Dir,
    #[command(flatten)]
    passphrase: Passphrase,
    /// Each step doubles the time and memory that trying a passphrase takes; 18 takes 256 MiB
    #[arg(long, value_name = "N", default_value_t = 18)]
    #[arg(value_parser = clap::value_parser!(u8).range(10..=i64::from(MAX_WORK_FACTOR)))]
    work_factor: u8,
}

impl Backup {
    pub(crate) fn run(self) -> Result<()> {
        let site = self.dir.read()?;
        write_backup(
            &self.file,
            &site,
            |purpose| self.passphrase.get(purpose),
            self.work_factor,
        )?;
        let file = self.file.display();
        Ok(writeln!(
            stdout(),
            "wrote {file}; it cannot be restored without its passphrase, so keep that elsewhere"
        )?)
    }
}

/// Make a site's folder from a backup, and add the revocations made since
#[derive(clap::Args)]
#[command(
    after_help = "No gateway can be certified from the folder until it has those revocations. \
What is left of the site in DIR is kept, so this can be run again with another source.

Examples:
  lora-icn site restore farm.backup --dir farm --revocations revoked.txt
  lora-icn site restore farm.backup --dir farm --no-revocations --via tcp://127.0.0.1:6363"
)]
pub(crate) struct Restore {
    /// What `backup` wrote
    file: PathBuf,
    #[command(flatten)]
    dir: Dir,
    #[command(flatten)]
    passphrase: Passphrase,
    /// Take them from a kept revoked.txt, or from the old folder; may be repeated
    #[arg(long, value_name = "PATH")]
    revocations: Vec<PathBuf>,
    /// Take them, and newer nodes, from the gateways; may be repeated. This is enough by itself
    /// only if there are at least two and all answer
    #[arg(long, value_name = "URI")]
    via: Vec<Uri>,
    /// State that no node or gateway has been revoked since the backup
    #[arg(long, conflicts_with = "revocations")]
    no_revocations: bool,
}

impl Restore {
    pub(crate) async fn run(self) -> Result<()> {
        let mut backup = read_backup(&self.file, |purpose| self.passphrase.get(purpose))?;
        for path in &self.revocations {
            apply_revocations(path, &mut backup)?;
        }
        let mut folder = SiteFolder::restore(&self.dir.dir, backup).with_context(|| {
            format!(
                "cannot restore into {}, so try a new folder",
                self.dir.dir.display()
            )
        })?;
        folder.site.are_revocations_given = self.no_revocations || !self.revocations.is_empty();
        if !self.via.is_empty()
            && let Err(error) = sync(&mut folder, &self.via).await
        {
            warn!("{error:#}");
        }
        folder.site.awaits_revocations &= !folder.site.are_revocations_given;
        folder.save()?;
        let site = &folder.site;
        writeln!(
            stdout(),
            "restored the site {}: {} gateways, {} nodes, {} revoked",
            site.name,
            site.gateways.len(),
            site.node_list.nodes().len(),
            site.node_list.revoked().len()
        )?;
        folder.check_revocations_current()
    }
}
