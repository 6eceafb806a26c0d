//! The format in which `site.toml` and backups store a site's gateways and nodes.

use std::collections::BTreeMap;

use anyhow::Result;
use icn_dsme::Label;
use lora_icn_client::{NodeEntry, PreviousName};
use serde::{Deserialize, Serialize};
use trust::access_list::NumberRange;
use trust::{Identity, PublicKey, SecretKey};

use crate::error::bad_input;
use crate::files::{AsString, VERSION};
use crate::site::{Signer, Site};

/// The contents of `site.toml`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SiteFile {
    version: u32,
    site: AsString<Label>,
    anchor: AsString<PublicKey>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    awaits_revocations: bool,
    /// See [`lora_icn_client::NodeList::skipped_ranges`].
    #[serde(default, skip_serializing_if = "is_zero")]
    skipped_ranges: u16,
    gateways: BTreeMap<AsString<Label>, AsString<PublicKey>>,
    #[serde(rename = "former_gateways")]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    previous_gateways: BTreeMap<AsString<Identity>, AsString<Label>>,
    nodes: BTreeMap<AsString<Label>, Node>,
    #[serde(rename = "former")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    previous: Vec<PreviousNameEntry>,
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
    pub(crate) fn of(site: &Site) -> Self {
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
        let previous = |previous: &PreviousName| PreviousNameEntry {
            name: AsString(previous.name.clone()),
            identity: AsString(previous.identity),
            range: previous.range.0,
        };
        Self {
            version: VERSION,
            site: AsString(site.name.clone()),
            anchor: AsString(site.anchor()),
            awaits_revocations: site.awaits_revocations,
            gateways: site.gateways.iter().map(gateway).collect(),
            previous_gateways: (site.previous_gateways.iter())
                .map(|(identity, name)| (AsString(*identity), AsString(name.clone())))
                .collect(),
            nodes: site.node_list.nodes().iter().map(node).collect(),
            previous: site
                .node_list
                .previous_names()
                .iter()
                .map(previous)
                .collect(),
            skipped_ranges: site.node_list.skipped_ranges,
        }
    }

    /// Builds the site, and fails if `secret` is not the key that the file names.
    pub(crate) fn into_site(self, secret: SecretKey) -> Result<Site> {
        let mut site = Site::new(self.site.0, secret)?;
        if site.anchor() != self.anchor.0 {
            return Err(bad_input(
                "the secret key is not this site's: restore a backup",
            ));
        }
        site.awaits_revocations = self.awaits_revocations;
        site.gateways = (self.gateways.into_iter().map(|(name, key)| (name.0, key.0))).collect();
        for (AsString(identity), AsString(name)) in self.previous_gateways {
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
            listed.map_err(|error| {
                bad_input(format!("the node list is damaged at {name}: {error}"))
            })?;
        }
        for previous in self.previous {
            site.node_list.add_previous_name(PreviousName {
                name: previous.name.0,
                identity: previous.identity.0,
                range: NumberRange(previous.range),
            });
        }
        site.node_list.skipped_ranges = self.skipped_ranges;
        Ok(site)
    }
}
