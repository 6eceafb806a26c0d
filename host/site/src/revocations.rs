//! Reads and extends `revoked.txt`, which has a heading that names the site and then one line for
//! each revoked board. Lines are only ever added, so any two copies can be merged.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use icn_dsme::Label;
use trust::{Identity, PublicKey};

use crate::error::bad_input;
use crate::files;
use crate::site::Site;

pub(crate) const FILE: &str = "revoked.txt";
const TITLE: &str = "lora-icn revocations";
const VERSION: u32 = 1;

/// The word that follows the name on the line of a gateway.
const GATEWAY: &str = "gateway";

/// One line of the file.
pub(crate) struct Revocation {
    pub(crate) identity: Identity,
    /// The name that the board had, if the line gives one.
    name: Option<Label>,
    is_gateway: bool,
}

fn heading(anchor: &PublicKey) -> String {
    format!("{TITLE} {VERSION} {anchor}")
}

/// Adds the revocations in a file, or in a folder's `revoked.txt`, to `site`.
///
/// The boards' names are recorded too. The node list may not know these boards, and no later board
/// may reuse their reading numbers.
pub fn apply_revocations(path: &Path, site: &mut Site) -> Result<()> {
    for line in read_revocations(path, &site.anchor())? {
        let identity = line.identity;
        if line.is_gateway {
            site.node_list.revoke_gateway(identity);
            (site.previous_gateways).extend(line.name.map(|name| (identity, name)));
            continue;
        }
        site.node_list.revoke(identity);
        if let Some(name) = line.name {
            site.node_list.add_revoked_name(name, identity);
        }
    }
    site.drop_revoked_gateways();
    Ok(())
}

/// Reads a file of revocations, or a folder's `revoked.txt`. It must belong to the site with this
/// `anchor`.
pub(crate) fn read_revocations(path: &Path, anchor: &PublicKey) -> Result<Vec<Revocation>> {
    let path = if path.is_dir() {
        &path.join(FILE)
    } else {
        path
    };
    parse(&files::read_text(path)?, anchor)
        .map_err(|cause| bad_input(format!("{}: {cause}", path.display())))
}

fn parse(text: &str, anchor: &PublicKey) -> Result<Vec<Revocation>, String> {
    let mut lines = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty());
    let first = lines.next().unwrap_or_default().1;
    if first != heading(anchor) {
        return Err(match first.strip_prefix(TITLE) {
            None => format!("it is no {FILE}, which starts with `{TITLE}`"),
            Some(rest) if rest.starts_with(&format!(" {VERSION} ")) => {
                "these are the revocations of another site".into()
            }
            Some(_) => "it is from a newer release: update lora-icn".into(),
        });
    }
    let revocation = |(number, line): (u32, &str)| {
        let mut words = line.split_whitespace();
        let identity = words.next().unwrap_or_default().parse().map_err(|_| {
            format!("line {number} does not start with an identity: mend it from another copy")
        })?;
        Ok(Revocation {
            identity,
            name: words.nth(1).and_then(|name| name.parse().ok()),
            is_gateway: words.next() == Some(GATEWAY),
        })
    };
    lines.map(revocation).collect()
}

/// Appends the revocations that the file lacks. `time_and_name` supplies the two words that follow
/// the identity on each line.
pub(crate) fn append(
    dir: &Path,
    site: &Site,
    time_and_name: impl Fn(&Identity) -> String,
) -> Result<()> {
    let (path, anchor) = (dir.join(FILE), &site.anchor());
    let (known, mut text) = match path.exists() {
        true => (read_revocations(&path, anchor)?, files::read_text(&path)?),
        false => (Vec::new(), heading(anchor)),
    };
    let known = BTreeSet::from_iter(known.iter().map(|line| (line.identity, line.is_gateway)));
    if !text.ends_with('\n') {
        text.push('\n');
    }
    for &identity in site.node_list.revoked() {
        let is_gateway = site.node_list.revoked_gateways().contains(&identity);
        match is_gateway {
            _ if known.contains(&(identity, is_gateway)) => {}
            true => writeln!(text, "{identity} {} {GATEWAY}", time_and_name(&identity))?,
            false => writeln!(text, "{identity} {}", time_and_name(&identity))?,
        }
    }
    files::write_text(&path, &text)
}
