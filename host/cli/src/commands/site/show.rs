//! `site list` and `site waiting`: show a site's boards, and the nodes that wait for admission.

use std::io::{Write, stdout};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::options::{Dir, Via};
use crate::site::{self, GatewayTransport};

/// Show the gateways, the nodes and the revoked identities
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site list --dir farm
  lora-icn site list --dir farm --json")]
pub(crate) struct List {
    #[command(flatten)]
    dir: Dir,
    /// Print each row as a JSON object
    #[arg(long)]
    json: bool,
}

impl List {
    pub(crate) fn run(self) -> Result<()> {
        let site = self.dir.read()?;
        if let Err(error) = lora_icn_site::check_revocations_current(&self.dir.dir, &site) {
            warn!("{error}");
        }
        let mut rows = Vec::new();
        for (name, key) in &site.gateways {
            let (name, identity) = (name.as_str(), key.identity().to_string());
            rows.push(json!({"kind": "gateway", "name": name, "identity": identity, "key": key.to_string()}));
        }
        for (name, node) in site.node_list.nodes() {
            rows.push(json!({
                "kind": "node",
                "name": name.as_str(),
                "identity": node.identity.to_string(),
                "key": node.key.map(|key| key.to_string()),
                "sign": if node.signs { "node" } else { "gateway" },
                "note": (node.signs && node.key.is_none()).then_some("waits for its key"),
            }));
        }
        for (identity, name) in &site.previous_gateways {
            if !site.node_list.revoked().contains(identity) {
                let note = format!("was the gateway {name}");
                rows.push(
                    json!({"kind": "retired", "identity": identity.to_string(), "note": note}),
                );
            }
        }
        for identity in site.node_list.revoked() {
            let mut row = json!({"kind": "revoked", "identity": identity.to_string()});
            if site.node_list.revoked_gateways().contains(identity) {
                row["note"] = json!(match site.previous_gateways.get(identity) {
                    Some(name) => format!("was the gateway {name}"),
                    None => "was a gateway".into(),
                });
            }
            rows.push(row);
        }
        if !self.json {
            writeln!(stdout(), "site {}, anchor {}", site.name, site.anchor())?;
        }
        print(
            &rows,
            &["kind", "name", "identity", "sign", "note"],
            self.json,
        )
    }
}

/// Show the nodes that have asked a gateway to join, and that its access list lacks under the name that they claim
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site waiting --dir farm")]
pub(crate) struct Waiting {
    #[command(flatten)]
    dir: Dir,
    #[command(flatten)]
    via: Via,
    /// Print each row as a JSON object
    #[arg(long)]
    json: bool,
}

impl Waiting {
    pub(crate) async fn run(self) -> Result<()> {
        let site = self.dir.read()?;
        if site.gateways.is_empty() {
            bail!("the site has no gateway yet: run `lora-icn site certify`");
        }
        let mut transport = GatewayTransport::connect(&self.via.via).await?;
        let (mut rows, mut failures) = (Vec::new(), Vec::new());
        for gateway in site.gateways.keys() {
            let candidates = site::waiting_nodes(&site, &mut transport, gateway).await;
            let failed = |error| failures.push(format!("{gateway}: {error}"));
            for candidate in candidates.map_err(failed).unwrap_or_default() {
                let identity = candidate.key.identity();
                let note = match site.node_list.name_of(&identity) {
                    Some(name) if *name != candidate.name => Some(format!(
                        "listed as {name}, but calls itself {}",
                        candidate.name
                    )),
                    Some(name) => Some(format!("listed as {name}: run `sync`")),
                    None if site.node_list.revoked().contains(&identity) => Some("revoked".into()),
                    None => None,
                };
                rows.push(json!({
                    "gateway": gateway.as_str(),
                    "name": candidate.name.as_str(),
                    "identity": identity.to_string(),
                    "key": candidate.key.to_string(),
                    "note": note,
                }));
            }
        }
        print(&rows, &["gateway", "name", "identity", "note"], self.json)?;
        if !failures.is_empty() {
            bail!("{}", failures.join("; "));
        } else if rows.is_empty() {
            info!("no node is waiting");
        }
        Ok(())
    }
}

/// Prints rows as JSON Lines, or else their `columns` as an aligned table.
fn print(rows: &[Value], columns: &[&str], json: bool) -> Result<()> {
    let mut out = stdout().lock();
    if json || rows.is_empty() {
        return Ok(rows.iter().try_for_each(|row| writeln!(out, "{row}"))?);
    }
    let mut table = vec![columns.to_vec()];
    for row in rows {
        table.push(Vec::from_iter(
            columns
                .iter()
                .map(|key| row[key].as_str().unwrap_or_default()),
        ));
    }
    let width = |at: usize| {
        table
            .iter()
            .map(|row| row[at].len())
            .max()
            .unwrap_or_default()
    };
    let widths = Vec::from_iter((0..columns.len()).map(width));
    for row in &table {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", String::from_iter(cells).trim_end())?;
    }
    Ok(())
}
