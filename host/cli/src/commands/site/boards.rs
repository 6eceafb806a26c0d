//! `site certify`, `site retire` and `site provision`: add boards to a site, and retire gateways.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use icn_dsme::Label;
use lora_icn_site::Signer;

use super::options::{Delivery, Dir, signer};
use crate::process::bad_input;
use crate::site::{self, Shell};

/// Make the gateway on a serial port one of the site's, and give it the access list
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site certify /dev/ttyACM0 --dir farm --name barn")]
pub(crate) struct Certify {
    /// The gateway's serial port, which no bridge may hold
    port: PathBuf,
    #[command(flatten)]
    dir: Dir,
    /// Its name; a spare takes that of the gateway it replaces [default: the name that it has]
    #[arg(long)]
    name: Option<Label>,
}

impl Certify {
    pub(crate) async fn run(self) -> Result<()> {
        let mut folder = self.dir.open()?;
        folder.check_revocations_current()?;
        let mut shell = Shell::of_gateway(&self.port).await?;
        let board = shell.read_info().await?;
        let identity = board.key.identity();
        let known = folder.site.gateway_with(&identity).cloned();
        let name = match self.name.or(known) {
            Some(name) => name,
            // Replacing a gateway must be the operator's explicit choice.
            None if folder.site.gateways.contains_key(&board.name) => {
                return Err(bad_input(format!(
                    "the board calls itself {0}, which is another gateway's name: give --name {0} \
                     to replace that one, or --name and a new name to add this one",
                    board.name
                )));
            }
            None => board.name,
        };
        let replaced = folder.site.certify(&name, board.key)?;
        shell.enrol(&folder.site, &name, board.key).await?;
        folder.save()?;
        let mut transport = shell.into_transport().expect("it is a gateway's shell");
        let synced = site::sync(&mut folder, &mut transport, std::slice::from_ref(&name)).await;
        synced.context("the gateway has no access list yet, so certify it again")?;
        writeln!(
            stdout(),
            "certified /{}/{name} {identity}",
            folder.site.name
        )?;
        if let Some(old) = replaced {
            writeln!(
                stdout(),
                "it replaces {0}, which must stay off; if that was lost or stolen, revoke it:\n  \
                 lora-icn site revoke {0} --dir {dir}",
                old.identity(),
                dir = self.dir.quoted()
            )?;
        }
        Ok(())
    }
}

/// Stop managing a gateway that is gone for good; `revoke` one that others may have
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site retire barn --dir farm")]
pub(crate) struct Retire {
    /// The gateway's name
    name: Label,
    #[command(flatten)]
    dir: Dir,
}

impl Retire {
    pub(crate) fn run(self) -> Result<()> {
        let (mut folder, name) = (self.dir.open()?, self.name);
        if folder.site.retire(&name).is_none() {
            return Err(bad_input(format!(
                "{name} is no gateway: see `lora-icn site list`"
            )));
        }
        folder.save()?;
        Ok(writeln!(
            stdout(),
            "retired {name}; it gets no more revocations, so it must stay off. If it was lost \
             or stolen, revoke it too"
        )?)
    }
}

/// Make the node on a serial port one of the site's, and tell the gateways
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site provision /dev/ttyACM1 --dir farm --name n1
  lora-icn site provision /dev/ttyACM1 --dir farm --name n2 --sign node --offline")]
pub(crate) struct Provision {
    /// The node's serial port
    port: PathBuf,
    #[command(flatten)]
    dir: Dir,
    /// Its readings are /SITE/NAME/...; a listed node is renamed
    #[arg(long)]
    name: Label,
    /// Who signs its readings [default: as listed, or else the gateway]
    #[arg(long, value_name = "WHO", value_parser = signer())]
    sign: Option<Signer>,
    #[command(flatten)]
    delivery: Delivery,
}

impl Provision {
    pub(crate) async fn run(self) -> Result<()> {
        let mut folder = self.dir.open()?;
        let mut shell = Shell::of_node(&self.port)?;
        let key = shell.read_info().await?.key;
        let (site, name, identity) = (&mut folder.site, &self.name, key.identity());
        let is_renamed = site.node_list.name_of(&identity) != Some(name);
        let signed = is_renamed
            && site
                .node_list
                .remove(&identity)
                .is_some_and(|old| old.signs);
        site.admit(
            name,
            identity,
            Some(key),
            self.sign.or(signed.then_some(Signer::Node)),
        )?;
        site.check_size()?;
        shell.enrol(site, name, key).await?;
        drop(shell);
        folder.save()?;
        self.delivery.deliver_or_warn(&mut folder).await;
        Ok(writeln!(
            stdout(),
            "provisioned /{}/{name} {identity}",
            folder.site.name
        )?)
    }
}
