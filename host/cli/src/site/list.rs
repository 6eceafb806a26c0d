//! The format in which `site.toml` and backups store a site's gateways and nodes.

use std::collections::BTreeMap;

use anyhow::Result;
use icn_dsme::Label;
use lora_icn_client::{NodeEntry, PreviousName};
use serde::{Deserialize, Serialize};
use trust::access_list::NumberRange;
use trust::{Identity, PublicKey, SecretKey};

use super::files::{AsString, VERSION};
use super::{Signer, Site};
use crate::process::bad_input;

/// The contents of `site.toml`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SiteFile {
    version: u32,
    site: AsString<Label>,
    anchor: AsString<PublicKey>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    awaits_revocations: bool,
    #[serde(default, skip_serializing_if = "is_zero")]
    skipped_ranges: u16,
    gateways: BTreeMap<AsString<Label>, AsString<PublicKey>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    former_gateways: BTreeMap<AsString<Identity>, AsString<Label>>,
    nodes: BTreeMap<AsString<Label>, Node>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former: Vec<PreviousNameEntry>,
}

/// One node in the file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    identity: AsString<Identity>,
    key: Option<AsString<PublicKey>>,
    #[serde(default)]
    sign: Signer,
    /// The range of reading numbers that is assigned to this board under this name.
    #[serde(default, skip_serializing_if = "is_zero")]
    range: u16,
}

/// A name that a board had earlier, and the range of reading numbers that it used under that name.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PreviousNameEntry {
    name: AsString<Label>,
    identity: AsString<Identity>,
    range: u16,
}

fn is_zero(number: &u16) -> bool {
    *number == 0
}

impl SiteFile {
    pub fn of(site: &Site) -> Self {
        let gateway = |(name, key): (&Label, &PublicKey)| (AsString(name.clone()), AsString(*key));
        let node = |(name, node): (&Label, &NodeEntry)| {
            let node = Node {
                identity: AsString(node.identity),
                key: node.key.map(AsString),
                sign: if node.signs {
                    Signer::Node
                } else {
                    Signer::Gateway
                },
                range: site.node_list.range_of(name).0,
            };
            (AsString(name.clone()), node)
        };
        let former = |former: &PreviousName| PreviousNameEntry {
            name: AsString(former.name.clone()),
            identity: AsString(former.identity),
            range: former.range.0,
        };
        Self {
            version: VERSION,
            site: AsString(site.name.clone()),
            anchor: AsString(site.anchor()),
            awaits_revocations: site.awaits_revocations,
            gateways: site.gateways.iter().map(gateway).collect(),
            former_gateways: (site.previous_gateways.iter())
                .map(|(identity, name)| (AsString(*identity), AsString(name.clone())))
                .collect(),
            nodes: site.node_list.nodes().iter().map(node).collect(),
            former: site.node_list.previous_names().iter().map(former).collect(),
            skipped_ranges: site.node_list.skipped_ranges,
        }
    }

    /// Builds the site, and fails if `secret` is not the key that the file names.
    pub fn into_site(self, secret: SecretKey) -> Result<Site> {
        let mut site = Site::new(self.site.0, secret)?;
        if site.anchor() != self.anchor.0 {
            return Err(bad_input(
                "the secret key is not this site's: restore a backup",
            ));
        }
        site.awaits_revocations = self.awaits_revocations;
        site.gateways = (self.gateways.into_iter().map(|(name, key)| (name.0, key.0))).collect();
        for (AsString(identity), AsString(name)) in self.former_gateways {
            site.previous_gateways.insert(identity, name);
        }
        for (AsString(name), node) in self.nodes {
            let range = NumberRange(node.range);
            let node = NodeEntry {
                identity: node.identity.0,
                key: node.key.map(|key| key.0),
                signs: node.sign == Signer::Node,
            };
            let listed = site.node_list.admit_with_range(name.clone(), node, range);
            listed.map_err(|error| bad_input(format!("the list is damaged at {name}: {error}")))?;
        }
        for former in self.former {
            site.node_list.add_previous_name(PreviousName {
                name: former.name.0,
                identity: former.identity.0,
                range: NumberRange(former.range),
            });
        }
        site.node_list.skipped_ranges = self.skipped_ranges;
        Ok(site)
    }
}
