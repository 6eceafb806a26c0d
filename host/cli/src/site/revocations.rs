//! `revoked.txt`: a heading that names the site, then one line for each revoked node. Lines are
//! only ever added, so any two copies can be merged.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use trust::Identity;

use super::Site;
use super::files::{self, VERSION};
use crate::process::bad_input;

pub const FILE: &str = "revoked.txt";
const TITLE: &str = "lora-icn revocations";

fn heading(site: &Site) -> String {
    format!("{TITLE} {VERSION} {}", site.anchor())
}

/// Reads a site's revocations from a file, or from the folder that holds it.
pub fn read_revocations(path: &Path, site: &Site) -> Result<BTreeSet<Identity>> {
    let path = if path.is_dir() {
        &path.join(FILE)
    } else {
        path
    };
    parse(&files::read_text(path)?, site)
        .map_err(|cause| bad_input(format!("{}: {cause}", path.display())))
}

fn parse(text: &str, site: &Site) -> Result<BTreeSet<Identity>, String> {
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
    let identity = |(number, line): (u32, &str)| {
        let word = line.split_whitespace().next().unwrap_or_default();
        word.parse().map_err(|_| {
            format!("line {number} does not start with an identity: mend it from another copy")
        })
    };
    lines.map(identity).collect()
}

/// Adds the revocations that the file lacks. `remark` says what is known of each.
pub fn append(dir: &Path, site: &Site, remark: impl Fn(&Identity) -> String) -> Result<()> {
    let path = dir.join(FILE);
    let (known, mut text) = match path.exists() {
        true => (read_revocations(&path, site)?, files::read_text(&path)?),
        false => (BTreeSet::new(), heading(site)),
    };
    if !text.ends_with('\n') {
        text.push('\n');
    }
    for identity in site.roster.revoked().difference(&known) {
        writeln!(text, "{identity} {}", remark(identity))?;
    }
    files::write_text(&path, &text)
}
