//! The gateways and nodes of a site, as `site.toml` and a backup store them.

use std::collections::BTreeMap;

use anyhow::Result;
use icn_dsme::Label;
use lora_icn_apps::Listed;
use serde::{Deserialize, Serialize};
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
    gateways: BTreeMap<Text<Label>, Text<PublicKey>>,
    nodes: BTreeMap<Text<Label>, Node>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    identity: Text<Identity>,
    key: Option<Text<PublicKey>>,
    #[serde(default)]
    sign: Sign,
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
            };
            (Text(name.clone()), node)
        };
        Self {
            version: VERSION,
            site: Text(site.name.clone()),
            anchor: Text(site.anchor()),
            awaits_revocations: site.is_stale,
            gateways: site.gateways.iter().map(gateway).collect(),
            nodes: site.roster.nodes().iter().map(node).collect(),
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
        for (Text(name), node) in self.nodes {
            let node = Listed {
                identity: node.identity.0,
                key: node.key.map(|key| key.0),
                signs: node.sign == Sign::Node,
            };
            let listed = site.roster.admit(name.clone(), node);
            listed.map_err(|error| bad_input(format!("the list is damaged at {name}: {error}")))?;
        }
        Ok(site)
    }
}
