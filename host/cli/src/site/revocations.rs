//! `revoked.txt`: a heading that names the site, then one line for each revoked node. Lines are
//! only ever added, so any two copies can be merged.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use icn_dsme::Label;
use trust::Identity;

use super::Site;
use super::files;
use crate::process::bad_input;

pub const FILE: &str = "revoked.txt";
const TITLE: &str = "lora-icn revocations";
const VERSION: u32 = 1;

/// A revoked identity, and the name that it had if the line gives one.
type Revocation = (Identity, Option<Label>);

fn heading(site: &Site) -> String {
    format!("{TITLE} {VERSION} {}", site.anchor())
}

/// Adds to a site the revocations in a file, or in the folder that holds it. Their names tell of
/// boards that the list may not know, whose numbers no later board may have.
pub fn apply_revocations(path: &Path, site: &mut Site) -> Result<()> {
    for (identity, name) in read_revocations(path, site)? {
        site.roster.revoke(identity);
        if let Some(name) = name {
            site.roster.add_revoked_name(name, identity);
        }
    }
    Ok(())
}

pub fn read_revocations(path: &Path, site: &Site) -> Result<Vec<Revocation>> {
    let path = if path.is_dir() {
        &path.join(FILE)
    } else {
        path
    };
    parse(&files::read_text(path)?, site)
        .map_err(|cause| bad_input(format!("{}: {cause}", path.display())))
}

fn parse(text: &str, site: &Site) -> Result<Vec<Revocation>, String> {
    let mut lines = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty());
    let first = lines.next().unwrap_or_default().1;
    if first != heading(site) {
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
        Ok((identity, words.nth(1).and_then(|name| name.parse().ok())))
    };
    lines.map(revocation).collect()
}

/// Adds the revocations that the file lacks. `remark` says what is known of each.
pub fn append(dir: &Path, site: &Site, remark: impl Fn(&Identity) -> String) -> Result<()> {
    let path = dir.join(FILE);
    let (known, mut text) = match path.exists() {
        true => (read_revocations(&path, site)?, files::read_text(&path)?),
        false => (Vec::new(), heading(site)),
    };
    let known = BTreeSet::from_iter(known.into_iter().map(|(identity, _)| identity));
    if !text.ends_with('\n') {
        text.push('\n');
    }
    for identity in site.roster.revoked().difference(&known) {
        writeln!(text, "{identity} {}", remark(identity))?;
    }
    files::write_text(&path, &text)
}
