//! Reads and writes `trust.toml`, the part of a site's folder that consumers and collectors need.
//! It does not contain the site's secret key.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use icn_dsme::Label;
use lora_icn_client::TrustPolicy;
use serde::{Deserialize, Serialize};
use trust::{Identity, PublicKey, SinkKey};

use crate::error::bad_input;
use crate::files::{self, AsString, VERSION};
use crate::revocations::{self, read_revocations};
use crate::site::Site;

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
    /// Returns the path of the `trust.toml` in the folder `dir`.
    pub fn path(dir: &Path) -> PathBuf {
        dir.join(FILE)
    }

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
        let mut file: Self = files::read(&dir.join(FILE))?;
        // Version 1 kept the revocations only in `revoked.txt`.
        if file.version == 1 && dir.join(revocations::FILE).exists() {
            let lines = read_revocations(dir, &file.anchor.0)?;
            (file.revoked).extend(lines.iter().map(|line| AsString(line.identity)));
        }
        Ok(file)
    }

    /// Writes the `trust.toml` of `site` into the folder `dir`.
    pub(crate) fn write(dir: &Path, site: &Site) -> Result<()> {
        let signing = site.node_list.nodes().iter().filter(|(_, node)| node.signs);
        let file = Self {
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
        files::write(&dir.join(FILE), comment, &file)
    }

    /// Returns the site's name.
    pub fn site(&self) -> &Label {
        &self.site.0
    }

    /// Returns the names of the gateways in service, and the name and identity of each node. A file
    /// of version 1 has neither.
    pub fn devices(&self) -> Option<(BTreeSet<String>, BTreeMap<String, Identity>)> {
        let DeviceNames { gateways, nodes } = self.list.clone()?;
        let nodes = nodes.into_iter().map(|(name, identity)| (name, identity.0));
        Some((gateways, nodes.collect()))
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
