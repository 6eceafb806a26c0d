//! A site as its operator keeps it: the key, the lists, and how they reach boards.

mod backup;
mod claims;
mod files;
mod folder;
mod gateways;
mod list;
mod passphrase;
mod revocations;
mod sheet;
mod shell;
mod sync;
mod trusted;

use std::collections::BTreeMap;

use anyhow::Result;
use icn_dsme::Label;
use lora_icn_client::{NodeEntry, NodeList, NodeListError};
use trust::{SiteAuthority, Identity, PublicKey, SecretKey, SoftwareCrypto};

pub use backup::{MAX_WORK_FACTOR, read_backup, write_backup};
pub use claims::{claimed_names, warn_of_misnamed};
pub use folder::{SiteFolder, check_revocations_current, read_site};
pub use gateways::{GatewayTransport, waiting_nodes};
pub use passphrase::Passphrase;
pub use revocations::apply_revocations;
pub use sheet::read_node_csv;
pub use shell::Shell;
pub use sync::sync;
pub use trusted::TrustFile;

use crate::process::bad_input;

/// Names under a site's prefix that the protocol uses.
const RESERVED: [&str; 2] = [icn_dsme::push::SINK, "KEY"];

/// Who signs a node's readings.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Signer {
    #[default]
    Gateway,
    Node,
}

pub struct Site {
    pub name: Label,
    secret: SecretKey,
    pub gateways: BTreeMap<Label, PublicKey>,
    /// The name that each retired, replaced or revoked gateway had.
    pub previous_gateways: BTreeMap<Identity, Label>,
    pub node_list: NodeList,
    /// Restored from a backup, and not yet told of the revocations since.
    pub awaits_revocations: bool,
    /// The operator has just given those revocations, or said that there are none. This is not saved.
    pub are_revocations_given: bool,
}

impl Site {
    pub fn new(name: Label, secret: SecretKey) -> Result<Self> {
        if SiteAuthority::new(&SoftwareCrypto, &name, &secret).is_none() {
            return Err(bad_input("the site's key is not valid: restore a backup"));
        }
        Ok(Self {
            name,
            secret,
            gateways: BTreeMap::new(),
            previous_gateways: BTreeMap::new(),
            node_list: NodeList::default(),
            awaits_revocations: false,
            are_revocations_given: false,
        })
    }

    fn authority(&self) -> SiteAuthority<'_> {
        SiteAuthority::new(&SoftwareCrypto, &self.name, &self.secret)
            .expect("`new` has checked the key")
            .after_revoking(self.node_list.revoked_gateways())
    }

    pub fn anchor(&self) -> PublicKey {
        self.authority().anchor()
    }

    pub fn into_secret(self) -> SecretKey {
        self.secret
    }

    /// Lists a node, and says whether that changed anything. Without `sign`, a listed node keeps
    /// its signer.
    pub fn admit(
        &mut self,
        name: &Label,
        identity: Identity,
        key: Option<PublicKey>,
        sign: Option<Signer>,
    ) -> Result<bool> {
        check_unreserved(name)?;
        if self.gateways.contains_key(name) {
            return Err(bad_input(format!(
                "{name} is the name of a gateway: choose another"
            )));
        }
        if let Some(gateway) = self.gateway_with(&identity) {
            return Err(bad_input(format!(
                "{identity} is the gateway {gateway}, and no node"
            )));
        }
        if let Some(gateway) = self.previous_gateways.get(&identity) {
            return Err(bad_input(format!(
                "{identity} was the gateway {gateway}: erase the board, so that it makes a new key"
            )));
        }
        let signed = self.node_list.nodes().get(name).is_some_and(|old| old.signs);
        let node = NodeEntry {
            identity,
            key,
            signs: sign.map_or(signed, |sign| sign == Signer::Node),
        };
        self.node_list.admit(name.clone(), node).map_err(bad_input)
    }

    /// Records a gateway, and gives the key of the one that it replaces.
    pub fn certify(&mut self, name: &Label, key: PublicKey) -> Result<Option<PublicKey>> {
        check_unreserved(name)?;
        if self.node_list.nodes().contains_key(name) {
            return Err(bad_input(format!(
                "{name} is the name of a node: choose another"
            )));
        }
        (self.node_list.access_list(&self.authority(), name, key)).map_err(bad_input)?;
        self.gateways.retain(|_, other| *other != key);
        self.previous_gateways.remove(&key.identity());
        let replaced = self.retire(name);
        self.gateways.insert(name.clone(), key);
        Ok(replaced)
    }

    /// Stops managing a gateway, and gives its key.
    pub fn retire(&mut self, name: &Label) -> Option<PublicKey> {
        let key = self.gateways.remove(name)?;
        self.previous_gateways.insert(key.identity(), name.clone());
        Some(key)
    }

    /// Revokes as a gateway each revoked board that is or was one, and stops managing it. Whatever
    /// adds revocations calls this afterwards.
    pub fn drop_revoked_gateways(&mut self) {
        for (name, key) in self.gateways.clone() {
            if self.node_list.revoked().contains(&key.identity()) {
                self.retire(&name);
            }
        }
        for identity in self.previous_gateways.keys() {
            if self.node_list.revoked().contains(identity) {
                self.node_list.revoke_gateway(*identity);
            }
        }
    }

    pub fn gateway_with(&self, identity: &Identity) -> Option<&Label> {
        let mut gateways = self.gateways.iter();
        gateways.find_map(|(name, key)| (key.identity() == *identity).then_some(name))
    }

    /// Fails if no gateway could hold the list.
    pub fn check_size(&self) -> Result<()> {
        let charter = self.node_list.access_list(&self.authority(), "any", self.anchor());
        charter.map(drop).map_err(bad_input)
    }

    /// The charter of one of the site's gateways.
    fn access_list(&self, gateway: &Label) -> Result<Vec<u8>, NodeListError> {
        (self.node_list).access_list(&self.authority(), gateway, self.gateways[gateway])
    }
}

fn check_unreserved(name: &Label) -> Result<()> {
    match RESERVED.contains(&name.as_str()) {
        true => Err(bad_input(format!(
            "the name {name} is reserved: choose another"
        ))),
        false => Ok(()),
    }
}
