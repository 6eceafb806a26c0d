//! A site's list of nodes, and the charter that tells a gateway of it.

use std::collections::{BTreeMap, BTreeSet};

use icn_dsme::Label;
use icn_dsme::bytes::Reader;
use trust::charter::{self, Entry, Header};
use trust::{Authority, Identity, PublicKey, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub identity: Identity,
    /// Known once the node has been provisioned, or has asked a gateway to join.
    pub key: Option<PublicKey>,
    /// Whether it signs its own readings. It is admitted only once its key is known.
    pub signs: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RosterError {
    #[error("{0} is the name of another node: choose another name, or revoke that node first")]
    NameTaken(Label),
    #[error("this node is listed as {0} already: a node has one name")]
    Listed(Label),
    #[error("this node has been revoked: erase it, so that it makes a new key")]
    Revoked,
    #[error("the key does not belong to the identity, or is not valid: copy both again")]
    Key,
    #[error("the list takes {0} bytes and a gateway holds {max}: use shorter names or fewer signing nodes", max = charter::MAX)]
    TooLong(usize),
    #[error("the gateway's list is damaged, or from a newer release")]
    Unreadable,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    nodes: BTreeMap<Label, Listed>,
    names: BTreeMap<Identity, Label>,
    revoked: BTreeSet<Identity>,
}

impl Roster {
    pub fn nodes(&self) -> &BTreeMap<Label, Listed> {
        &self.nodes
    }

    pub fn name_of(&self, identity: &Identity) -> Option<&Label> {
        self.names.get(identity)
    }

    pub fn revoked(&self) -> &BTreeSet<Identity> {
        &self.revoked
    }

    /// Lists a node, or changes who signs for it. False if that changes nothing.
    pub fn admit(&mut self, name: Label, mut node: Listed) -> Result<bool, RosterError> {
        let old = self.nodes.get(&name).copied();
        if node.key.is_some_and(|key| key.identity() != node.identity) {
            return Err(RosterError::Key);
        } else if self.revoked.contains(&node.identity) {
            return Err(RosterError::Revoked);
        } else if let Some(other) = self.name_of(&node.identity).filter(|other| **other != name) {
            return Err(RosterError::Listed(other.clone()));
        } else if old.is_some_and(|old| old.identity != node.identity) {
            return Err(RosterError::NameTaken(name));
        }
        node.key = node.key.or(old.and_then(|old| old.key));
        self.names.insert(node.identity, name.clone());
        Ok(self.nodes.insert(name, node) != Some(node))
    }

    /// Takes a node off the list, so that it can be listed under another name.
    pub fn remove(&mut self, identity: &Identity) -> Option<Listed> {
        self.nodes.remove(&self.names.remove(identity)?)
    }

    /// Shuts a node out for good, listed or not. False if it was revoked already.
    pub fn revoke(&mut self, identity: Identity) -> bool {
        self.remove(&identity);
        self.revoked.insert(identity)
    }

    /// The same list always gives the same bytes.
    pub fn charter(
        &self,
        authority: &Authority<'_>,
        gateway: &str,
        key: PublicKey,
    ) -> Result<Vec<u8>, RosterError> {
        let header = authority
            .header(gateway, key, self.revoked.len() as u32)
            .ok_or(RosterError::Key)?;
        let mut entries = Vec::new();
        for (name, node) in self
            .nodes
            .iter()
            .filter(|(_, it)| !it.signs || it.key.is_some())
        {
            let certify = |key| Some((key, authority.certify(Role::Node(name), key)?));
            let certified = node
                .key
                .filter(|_| node.signs)
                .map(|key| certify(key).ok_or(RosterError::Key));
            entries.push(Entry::Node {
                identity: node.identity,
                name: name.clone(),
                certified: certified.transpose()?,
            });
        }
        entries.sort_by_key(|entry| {
            !matches!(
                entry,
                Entry::Node {
                    certified: Some(_),
                    ..
                }
            )
        });
        entries.extend(self.revoked.iter().copied().map(Entry::Revoked));
        let bytes = crate::to_bytes(|writer| {
            header.write(writer);
            entries.iter().for_each(|entry| entry.write(writer));
        });
        match bytes.len() {
            ..=charter::MAX => Ok(bytes),
            len => Err(RosterError::TooLong(len)),
        }
    }

    /// The list in a charter that a gateway has sent back.
    pub fn from_charter(bytes: &[u8]) -> Result<Self, RosterError> {
        let (mut roster, reader) = (Self::default(), &mut Reader::new(bytes));
        Header::read(reader).map_err(|_| RosterError::Unreadable)?;
        while !reader.rest().is_empty() {
            match Entry::read(reader).map_err(|_| RosterError::Unreadable)? {
                Entry::Revoked(identity) => roster.revoke(identity),
                Entry::Node {
                    identity,
                    name,
                    certified,
                } => {
                    let key = certified.map(|(key, _)| key);
                    roster.admit(
                        name,
                        Listed {
                            identity,
                            key,
                            signs: key.is_some(),
                        },
                    )?
                }
            };
        }
        Ok(roster)
    }
}
