//! The gateways and nodes of a site, as `site.toml` and a backup store them.

use std::collections::BTreeMap;

use anyhow::Result;
use icn_dsme::Label;
use lora_icn_client::{FormerName, Listed};
use serde::{Deserialize, Serialize};
use trust::charter::NumberRange;
use trust::{Identity, PublicKey, SecretKey};

use super::files::{Text, VERSION};
use super::{Sign, Site};
use crate::process::bad_input;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct List {
    version: u32,
    site: Text<Label>,
    anchor: Text<PublicKey>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    awaits_revocations: bool,
    #[serde(default, skip_serializing_if = "is_zero")]
    skipped_ranges: u16,
    gateways: BTreeMap<Text<Label>, Text<PublicKey>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    former_gateways: BTreeMap<Text<Identity>, Text<Label>>,
    nodes: BTreeMap<Text<Label>, Node>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former: Vec<Former>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    identity: Text<Identity>,
    key: Option<Text<PublicKey>>,
    #[serde(default)]
    sign: Sign,
    #[serde(default, skip_serializing_if = "is_zero")]
    range: u16,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Former {
    name: Text<Label>,
    identity: Text<Identity>,
    range: u16,
}

fn is_zero(number: &u16) -> bool {
    *number == 0
}

impl List {
    pub fn of(site: &Site) -> Self {
        let gateway = |(name, key): (&Label, &PublicKey)| (Text(name.clone()), Text(*key));
        let node = |(name, node): (&Label, &Listed)| {
            let node = Node {
                identity: Text(node.identity),
                key: node.key.map(Text),
                sign: if node.signs {
                    Sign::Node
                } else {
                    Sign::Gateway
                },
                range: site.roster.range_of(name).0,
            };
            (Text(name.clone()), node)
        };
        let former = |former: &FormerName| Former {
            name: Text(former.name.clone()),
            identity: Text(former.identity),
            range: former.range.0,
        };
        Self {
            version: VERSION,
            site: Text(site.name.clone()),
            anchor: Text(site.anchor()),
            awaits_revocations: site.is_stale,
            gateways: site.gateways.iter().map(gateway).collect(),
            former_gateways: (site.former_gateways.iter())
                .map(|(identity, name)| (Text(*identity), Text(name.clone())))
                .collect(),
            nodes: site.roster.nodes().iter().map(node).collect(),
            former: site.roster.former_names().iter().map(former).collect(),
            skipped_ranges: site.roster.skipped_ranges,
        }
    }

    pub fn into_site(self, secret: SecretKey) -> Result<Site> {
        let mut site = Site::new(self.site.0, secret)?;
        if site.anchor() != self.anchor.0 {
            return Err(bad_input(
                "the secret key is not this site's: restore a backup",
            ));
        }
        site.is_stale = self.awaits_revocations;
        site.gateways = (self.gateways.into_iter().map(|(name, key)| (name.0, key.0))).collect();
        for (Text(identity), Text(name)) in self.former_gateways {
            site.former_gateways.insert(identity, name);
        }
        for (Text(name), node) in self.nodes {
            let range = NumberRange(node.range);
            let node = Listed {
                identity: node.identity.0,
                key: node.key.map(|key| key.0),
                signs: node.sign == Sign::Node,
            };
            let listed = site.roster.admit_in(name.clone(), node, range);
            listed.map_err(|error| bad_input(format!("the list is damaged at {name}: {error}")))?;
        }
        for former in self.former {
            site.roster.add_former(FormerName {
                name: former.name.0,
                identity: former.identity.0,
                range: NumberRange(former.range),
            });
        }
        site.roster.skipped_ranges = self.skipped_ranges;
        Ok(site)
    }
}
