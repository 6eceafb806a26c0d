//! A site in memory, and the rules for adding and removing its boards.

use std::collections::BTreeMap;

use anyhow::Result;
use icn_dsme::Label;
use lora_icn_client::{NodeEntry, NodeList, NodeListError};
use trust::{Identity, PublicKey, SecretKey, SiteAuthority, SoftwareCrypto};

use crate::error::bad_input;

/// The names directly under a site's prefix that the protocol reserves.
const RESERVED_NAMES: [&str; 2] = [icn_dsme::push::SINK, "KEY"];

/// Who signs a node's readings.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signer {
    /// The gateway signs the readings when it turns them into Data.
    #[default]
    Gateway,
    /// The node signs each reading with its own key.
    Node,
}

/// A site: its name and key, its gateways, and its node list.
pub struct Site {
    /// The first component of all of the site's NDN names.
    pub name: Label,
    pub(crate) secret: SecretKey,
    /// The public key of each gateway in service, by name.
    pub gateways: BTreeMap<Label, PublicKey>,
    /// The name that each retired, replaced or revoked gateway had.
    pub previous_gateways: BTreeMap<Identity, Label>,
    /// The admitted nodes and the revoked identities.
    pub node_list: NodeList,
    /// Whether the site was restored from a backup, and has not yet been given the revocations made
    /// since.
    pub awaits_revocations: bool,
    /// Whether the operator has just supplied those revocations, or stated that there are none.
    /// This is not saved.
    pub are_revocations_given: bool,
}

impl Site {
    /// Creates a site without gateways or nodes. It fails if `secret` is not a valid P-256 key.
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

    /// Returns the site's signing authority, whose sink key depends on the revoked gateways.
    pub fn authority(&self) -> SiteAuthority<'_> {
        SiteAuthority::new(&SoftwareCrypto, &self.name, &self.secret)
            .expect("`new` has checked the key")
            .after_revoking(self.node_list.revoked_gateways())
    }

    /// Returns the site's public key, which is the trust anchor of all its signatures.
    pub fn anchor(&self) -> PublicKey {
        self.authority().anchor()
    }

    /// Returns the site's secret key.
    pub fn secret(&self) -> &SecretKey {
        &self.secret
    }

    /// Returns the site's secret key, and drops the rest.
    pub fn into_secret(self) -> SecretKey {
        self.secret
    }

    /// Adds a node to the node list, and returns whether that changed anything. Without `sign`, a
    /// node that is already listed keeps its signer.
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
                "{identity} is the gateway {gateway}, not a node"
            )));
        }
        if let Some(gateway) = self.previous_gateways.get(&identity) {
            return Err(bad_input(format!(
                "{identity} was the gateway {gateway}: erase the board, so that it makes a new key"
            )));
        }
        let signed = self
            .node_list
            .nodes()
            .get(name)
            .is_some_and(|old| old.signs);
        let node = NodeEntry {
            identity,
            key,
            signs: sign.map_or(signed, |sign| sign == Signer::Node),
        };
        self.node_list.admit(name.clone(), node).map_err(bad_input)
    }

    /// Records a gateway, and returns the key of the gateway that it replaces, if any.
    pub fn certify(&mut self, name: &Label, key: PublicKey) -> Result<Option<PublicKey>> {
        check_unreserved(name)?;
        if self.node_list.nodes().contains_key(name) {
            return Err(bad_input(format!(
                "{name} is the name of a node: choose another"
            )));
        }
        // The access list is built only to check that this gateway can be given one.
        (self.node_list.access_list(&self.authority(), name, key)).map_err(bad_input)?;
        self.gateways.retain(|_, other| *other != key);
        self.previous_gateways.remove(&key.identity());
        let replaced = self.retire(name);
        self.gateways.insert(name.clone(), key);
        Ok(replaced)
    }

    /// Takes a gateway out of service, and returns its key. Returns `None` if there is no such
    /// gateway.
    pub fn retire(&mut self, name: &Label) -> Option<PublicKey> {
        let key = self.gateways.remove(name)?;
        self.previous_gateways.insert(key.identity(), name.clone());
        Some(key)
    }

    /// Retires each revoked gateway, and marks its revocation as that of a gateway. Call this after
    /// adding revocations.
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

    /// Returns the name of the gateway in service that has this identity.
    pub fn gateway_with(&self, identity: &Identity) -> Option<&Label> {
        let mut gateways = self.gateways.iter();
        gateways.find_map(|(name, key)| (key.identity() == *identity).then_some(name))
    }

    /// Fails if the access list would be too large for a gateway.
    pub fn check_size(&self) -> Result<()> {
        let access_list = self
            .node_list
            .access_list(&self.authority(), "any", self.anchor());
        access_list.map(drop).map_err(bad_input)
    }

    /// Builds and signs the access list for `gateway`, which must be one of the site's gateways.
    pub fn access_list(&self, gateway: &Label) -> Result<Vec<u8>, NodeListError> {
        (self.node_list).access_list(&self.authority(), gateway, self.gateways[gateway])
    }
}

fn check_unreserved(name: &Label) -> Result<()> {
    match RESERVED_NAMES.contains(&name.as_str()) {
        true => Err(bad_input(format!(
            "the name {name} is reserved: choose another"
        ))),
        false => Ok(()),
    }
}
