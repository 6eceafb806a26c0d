//! Reads and writes `trust.toml`, the part of a site's folder that consumers and collectors need.
//! It does not contain the site's secret key.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use icn_dsme::Label;
use lora_icn_client::TrustPolicy;
use lora_icn_collector::DeviceList;
use serde::{Deserialize, Serialize};
use trust::{Identity, PublicKey, SinkKey};

use super::Site;
use super::files::{self, AsString, VERSION};
use super::revocations::{self, read_revocations};
use crate::process::bad_input;

const FILE: &str = "trust.toml";

/// The contents of `trust.toml`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrustFile {
    version: u32,
    site: AsString<Label>,
    anchor: AsString<PublicKey>,
    /// The key that authenticates a collector to gateways. A consumer's copy may omit it.
    sink_key: Option<Secret>,
    /// The names of the nodes whose readings must carry their own signature.
    signing_nodes: BTreeSet<String>,
    /// The gateways and nodes whose signatures are no longer accepted.
    #[serde(default)]
    revoked: BTreeSet<AsString<Identity>>,
    /// The devices that `status` expects to hear. A file of version 1 lacks them.
    list: Option<DeviceNames>,
}

/// The gateways and nodes that are in service.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct DeviceNames {
    gateways: BTreeSet<String>,
    nodes: BTreeMap<String, AsString<Identity>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Secret(#[serde(with = "hex")] [u8; 32]);

impl TrustFile {
    /// Reads the `trust.toml` in the folder `dir`.
    pub fn read(dir: &Path) -> Result<Self> {
        if !dir.join(FILE).exists() {
            return Err(bad_input(format!(
                "{} is no folder with a {FILE}: give --trust the one that `lora-icn site init` \
                 made, or one with a copy of that file. A restored folder gets it once it has the \
                 revocations",
                dir.display()
            )));
        }
        let mut trusted: Self = files::read(&dir.join(FILE))?;
        // Version 1 kept the revocations only in `revoked.txt`.
        if trusted.version == 1 && dir.join(revocations::FILE).exists() {
            let lines = read_revocations(dir, &trusted.anchor.0)?;
            (trusted.revoked).extend(lines.iter().map(|line| AsString(line.identity)));
        }
        Ok(trusted)
    }

    pub(super) fn write(dir: &Path, site: &Site) -> Result<()> {
        let signing = site.node_list.nodes().iter().filter(|(_, node)| node.signs);
        let trusted = Self {
            version: VERSION,
            site: AsString(site.name.clone()),
            anchor: AsString(site.anchor()),
            sink_key: Some(Secret(site.authority().sink_key().0)),
            signing_nodes: signing.map(|(name, _)| name.to_string()).collect(),
            revoked: site
                .node_list
                .revoked()
                .iter()
                .copied()
                .map(AsString)
                .collect(),
            list: Some(DeviceNames {
                gateways: site.gateways.keys().map(Label::to_string).collect(),
                nodes: (site.node_list.nodes().iter())
                    .map(|(name, node)| (name.to_string(), AsString(node.identity)))
                    .collect(),
            }),
        };
        let comment =
            "For --trust. sink_key is a secret: leave it out of a copy that only `get` uses.";
        files::write(&dir.join(FILE), comment, &trusted)
    }

    /// Returns the site's name.
    pub fn site(&self) -> &Label {
        &self.site.0
    }

    pub fn list(&self) -> Option<DeviceList> {
        let DeviceNames { gateways, nodes } = self.list.clone()?;
        let nodes = nodes.into_iter().map(|(name, it)| (name, it.0.address()));
        Some(DeviceList {
            gateways,
            nodes: nodes.collect(),
        })
    }

    /// Returns the rules by which the site's signatures are verified.
    pub fn trust(&self) -> TrustPolicy {
        let mut trust = TrustPolicy::anchored(self.anchor.0);
        trust.signing_nodes = self.signing_nodes.clone();
        trust.revoked = self.revoked.iter().map(|it| it.0.key_id()).collect();
        trust
    }

    /// Returns the sink key, or an error if this copy of the file omits it.
    pub fn sink_key(&self) -> Result<SinkKey> {
        let key = self.sink_key.as_ref().map(|key| SinkKey(key.0));
        key.ok_or_else(|| {
            bad_input(format!(
                "the {FILE} of {} has no sink_key, which a collector needs: copy the whole file",
                self.site()
            ))
        })
    }
}
