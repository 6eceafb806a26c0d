//! `site revoke`: permanently excludes a node or a gateway from a site.

use std::io::{Write, stdout};

use anyhow::{Context, Result};
use icn_dsme::Label;
use lora_icn_site::Site;
use tracing::warn;
use trust::Identity;

use super::options::{Delivery, Dir};
use crate::process::bad_input;

/// Shut a node or a gateway out for good
#[derive(clap::Args)]
#[command(
    after_help = "Revoking a gateway changes the sink key, so each collector needs the new \
trust.toml.

Examples:
  lora-icn site revoke n1 --dir farm
  lora-icn site revoke barn --dir farm
  lora-icn site revoke 3fa109c2-77de4b10-a5e80c61-92bd45f7 --dir farm"
)]
pub(crate) struct Revoke {
    /// Its name or its identity
    board: String,
    #[command(flatten)]
    dir: Dir,
    /// State that an identity which the folder does not know was a gateway's
    #[arg(long)]
    gateway: bool,
    #[command(flatten)]
    delivery: Delivery,
}

impl Revoke {
    pub(crate) async fn run(self) -> Result<()> {
        let mut folder = self.dir.open()?;
        let site = &mut folder.site;
        let identity = find(site, &self.board, &self.shared_flags())?;
        let (node, was_revoked) = (
            site.node_list.name_of(&identity).cloned(),
            site.node_list.revoked().contains(&identity),
        );
        match &node {
            Some(name) if self.gateway => {
                return Err(bad_input(format!("{name} is a node: leave --gateway out")));
            }
            _ if self.gateway => site.node_list.revoke_gateway(identity),
            _ => site.node_list.revoke(identity),
        };
        site.drop_revoked_gateways();
        let is_gateway = site.node_list.revoked_gateways().contains(&identity);
        if node.is_none() && !was_revoked && !is_gateway {
            warn!(
                "no listed node has this identity; it is revoked all the same. If it was a \
                 gateway's, run this again with --gateway"
            );
        }
        folder.save()?;
        if let Err(error) = folder.check_revocations_current() {
            warn!("{error}. Until then trust.toml does not change");
        }
        let mut message = format!(
            "revoked {identity}\nkeep a copy of {} beside your backup: a spare gateway needs it",
            folder.revocations_file().display()
        );
        if is_gateway {
            message += "\nthe sink key has changed";
        }
        message +=
            "\ncopy trust.toml to each collector and consumer that does not read this folder";
        // A closed pipe must not prevent the revocation from reaching the gateways.
        let _ = writeln!(stdout(), "{message}");
        let delivered = self.delivery.deliver(&mut folder).await.map(drop);
        delivered.context("not every gateway knows of it yet, so run `lora-icn site sync`")
    }

    /// Returns this command's `--dir` and delivery flags, for suggesting the same command with
    /// another board.
    fn shared_flags(&self) -> String {
        format!("--dir {}{}", self.dir.quoted(), self.delivery.flags())
    }
}

/// Resolves a name or an identity to the board to revoke.
///
/// A name matches the board that has it now, and any unrevoked gateway that had it earlier. A
/// revocation cannot be undone, so a name that matches several boards is refused.
fn find(site: &Site, text: &str, flags: &str) -> Result<Identity> {
    let name = text.parse::<Label>().ok();
    let node = name
        .as_ref()
        .and_then(|name| site.node_list.nodes().get(name));
    let gateway = name.as_ref().and_then(|name| site.gateways.get(name));
    let listed = (node.map(|it| it.identity)).or(gateway.map(|key| key.identity()));
    let previous = site.previous_gateways.iter().filter(|&(identity, had)| {
        Some(had) == name.as_ref() && !site.node_list.revoked().contains(identity)
    });
    let mut boards = Vec::from_iter(previous.map(|(it, _)| (*it, "a gateway that had the name")));
    boards.extend(listed.map(|it| (it, "the board that has the name now")));
    match boards[..] {
        [] => text.parse().map_err(|_| {
            bad_input(format!(
                "{text} is neither a listed name nor an identity: see `lora-icn site list`"
            ))
        }),
        [(identity, _)] => Ok(identity),
        _ => {
            let choices = boards.iter().map(|(identity, role)| {
                format!("\nFor {role}:\n  lora-icn site revoke {identity} {flags}")
            });
            Err(bad_input(format!(
                "several boards have had the name {text}, so nothing was revoked.{}",
                String::from_iter(choices)
            )))
        }
    }
}
