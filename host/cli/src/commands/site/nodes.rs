//! `site import` and `site admit`: add nodes to the node list without their boards at hand.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use icn_dsme::Label;
use lora_icn_site::{Signer, Site, read_node_csv};
use tracing::warn;
use trust::Identity;

use super::options::{Delivery, Dir, signer};
use crate::process::bad_input;
use crate::site::{GatewayTransport, claimed_names};

/// The most invalid rows that an error message lists. Further ones are only counted.
const MAX_ERRORS_SHOWN: usize = 20;

/// Add the nodes in a CSV file to the node list: all of them or, if a row is wrong, none
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site import nodes.csv --dir farm
  lora-icn site import nodes.csv --dir farm --offline")]
pub(crate) struct Import {
    /// With the columns `identity` and `name`, and optionally `sign` and `key`
    file: PathBuf,
    #[command(flatten)]
    dir: Dir,
    #[command(flatten)]
    delivery: Delivery,
}

impl Import {
    pub(crate) async fn run(self) -> Result<()> {
        let mut folder = self.dir.open()?;
        let before = folder.site.node_list.clone();
        let (mut seen, mut wrong, mut revoked) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (number, row) in read_node_csv(&self.file)? {
            let listed = row.and_then(|row| {
                // A revoked node is skipped, so that the file of an earlier import stays usable.
                if before.revoked().contains(&row.identity) {
                    revoked.push((number, row.name));
                    return Ok(());
                }
                let site = &mut folder.site;
                (site.admit(&row.name, row.identity, row.key, row.sign))
                    .map_err(|error| error.to_string())?;
                let (first, sign) = seen.entry(row.name).or_insert((number, row.sign));
                match *sign == row.sign {
                    true => Ok(()),
                    false => Err(format!("row {first} gives this node another signer")),
                }
            });
            wrong.extend(
                listed
                    .err()
                    .map(|cause| format!("\n  row {number}: {cause}")),
            );
        }
        if !wrong.is_empty() {
            if wrong.len() > MAX_ERRORS_SHOWN {
                let more = wrong.split_off(MAX_ERRORS_SHOWN).len();
                wrong.push(format!("\n  and {more} more"));
            }
            let (file, wrong) = (self.file.display(), wrong.concat());
            return Err(bad_input(format!(
                "nothing was imported from {file}:{wrong}"
            )));
        }
        folder.site.check_size()?;
        folder.save()?;
        for (number, name) in revoked {
            warn!("row {number} is left out: {name} has been revoked");
        }
        let (old, now) = (before.nodes(), folder.site.node_list.nodes());
        let new = now.len() - old.len();
        let same = seen
            .keys()
            .filter(|name| old.get(*name) == now.get(*name))
            .count();
        let changed = seen.len() - new - same;
        self.delivery.deliver_and_check_names(&mut folder).await;
        Ok(writeln!(
            stdout(),
            "{new} new, {changed} changed, {same} listed already"
        )?)
    }
}

/// Add one node to the node list, such as one that `waiting` shows
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site admit 3fa109c2-77de4b10-a5e80c61-92bd45f7 --dir farm --name n3")]
pub(crate) struct Admit {
    /// As the node's `identity` command shows it
    identity: Identity,
    #[command(flatten)]
    dir: Dir,
    /// The name that is set on the node
    #[arg(long)]
    name: Label,
    /// Who signs its readings [default: as listed, or else the gateway]
    #[arg(long, value_name = "WHO", value_parser = signer())]
    sign: Option<Signer>,
    #[command(flatten)]
    delivery: Delivery,
}

impl Admit {
    /// Returns whether this command corrects a listed node's name: the node is listed under another
    /// name, and is asking a gateway to join under `--name`. Any other renaming would lock out a
    /// working node.
    async fn is_name_correction(&self, site: &Site) -> bool {
        let listed = site.node_list.name_of(&self.identity);
        if self.delivery.offline || listed.is_none_or(|name| *name == self.name) {
            return false;
        }
        let Ok(mut transport) = GatewayTransport::connect(&self.delivery.via.via).await else {
            return false;
        };
        claimed_names(site, &mut transport)
            .await
            .get(&self.identity)
            == Some(&self.name)
    }

    pub(crate) async fn run(self) -> Result<()> {
        let mut folder = self.dir.open()?;
        let (mut key, mut sign) = (None, self.sign);
        if self.is_name_correction(&folder.site).await
            && let Some(old) = folder.site.node_list.remove(&self.identity)
        {
            (key, sign) = (old.key, sign.or(old.signs.then_some(Signer::Node)));
        }
        folder.site.admit(&self.name, self.identity, key, sign)?;
        folder.site.check_size()?;
        folder.save()?;
        self.delivery.deliver_and_check_names(&mut folder).await;
        Ok(writeln!(
            stdout(),
            "listed /{}/{} {}",
            folder.site.name,
            self.name,
            self.identity
        )?)
    }
}
