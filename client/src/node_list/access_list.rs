//! Encodes the node list as the signed access list of one gateway, and decodes an access list
//! again.

use std::collections::{BTreeMap, BTreeSet};

use icn_dsme::bytes::Reader;
use trust::access_list::{
    self, Completeness, DIGESTS_PER_ENTRY, Digest, DigestKey, Entry, Header, bucket_of,
    signed_bytes,
};
use trust::{Crypto, PublicKey, Role, Signature, SiteAuthority, SoftwareCrypto};

use super::{NodeEntry, NodeList, NodeListError, PreviousName};
use crate::encoding::to_bytes;

/// The part of the site's node list that an access list contains.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessListPart {
    /// The entries that the access list has in full.
    pub list: NodeList,
    /// How much of the site's list those entries cover.
    pub completeness: Completeness,
    /// The bucket and keyed digest of each node whose full entry did not fit: see
    /// [`access_list::Digest`].
    digests: BTreeSet<(u8, Digest)>,
}

impl AccessListPart {
    /// Decodes an access list that was read from a gateway, and verifies that the site's key has
    /// signed it.
    pub fn verified(bytes: &[u8], anchor: &PublicKey) -> Result<Self, NodeListError> {
        let (part, signature) = Self::read(bytes)?;
        let signature = signature.ok_or(NodeListError::Unsigned)?;
        let unsigned = &bytes[..bytes.len() - signature.0.len()];
        match SoftwareCrypto.verify(anchor, &signed_bytes(unsigned), &signature) {
            true => Ok(part),
            false => Err(NodeListError::Unsigned),
        }
    }

    /// Decodes an access list without verifying its signature. Use the result only to show it to
    /// the operator.
    pub fn unverified(bytes: &[u8]) -> Result<NodeList, NodeListError> {
        Ok(Self::read(bytes)?.0.list)
    }

    /// Returns how many of the digests match no current or previous name in `list`. `gateway` is
    /// the key of the gateway that the access list was made for.
    pub fn count_unknown(
        &self,
        list: &NodeList,
        site: &SiteAuthority<'_>,
        gateway: &PublicKey,
    ) -> usize {
        let mut unknown = self.digests.clone();
        if let Some(key) = site.digest_key(gateway).filter(|_| !unknown.is_empty()) {
            let listed = list.nodes.iter().map(|(name, it)| (name, &it.identity));
            let previous = list.previous.iter().map(|it| (&it.name, &it.identity));
            for (name, identity) in listed.chain(previous) {
                unknown.remove(&(bucket_of(identity.address()), key.digest(identity, name)));
            }
        }
        unknown.len()
    }

    fn read(bytes: &[u8]) -> Result<(Self, Option<Signature>), NodeListError> {
        let (reader, mut signed) = (&mut Reader::new(bytes), None);
        let mut part = Self {
            list: NodeList::default(),
            completeness: Completeness::Partial,
            digests: BTreeSet::new(),
        };
        Header::read(reader).map_err(|_| NodeListError::Unreadable)?;
        while !reader.rest().is_empty() {
            match Entry::read(reader).map_err(|_| NodeListError::Unreadable)? {
                _ if signed.is_some() => return Err(NodeListError::Unreadable),
                Entry::Node {
                    identity,
                    name,
                    range,
                    certified,
                } => {
                    let key = certified.map(|(key, _)| key);
                    let node = NodeEntry {
                        identity,
                        key,
                        signs: key.is_some(),
                    };
                    part.list.admit_with_range(name, node, range)?;
                }
                Entry::RevokedGateway(identity) => _ = part.list.revoke_gateway(identity),
                Entry::Revoked(identity) => _ = part.list.revoke(identity),
                Entry::PreviousName {
                    identity,
                    name,
                    range,
                } => part.list.add_previous_name(PreviousName {
                    name,
                    identity,
                    range,
                }),
                Entry::Digests {
                    bucket, digests, ..
                } => (part.digests).extend(digests.iter().map(|&digest| (bucket, digest))),
                Entry::End {
                    completeness,
                    signature,
                } => {
                    (part.completeness, signed) = (completeness, Some(signature));
                }
            }
        }
        Ok((part, signed))
    }
}

impl NodeList {
    /// Encodes and signs the access list for one gateway. The same list always gives the same
    /// bytes. A revoked gateway gets none, since an access list contains the sink key.
    ///
    /// If the list does not fit in full, nodes that do not sign are replaced by digests. The
    /// remaining room goes first to the previous names of listed nodes, then to revocations, and
    /// then to the previous names of revoked nodes. Among previous names, the newest are kept.
    pub fn access_list(
        &self,
        authority: &SiteAuthority<'_>,
        gateway: &str,
        key: PublicKey,
    ) -> Result<Vec<u8>, NodeListError> {
        if self.revoked.contains(&key.identity()) {
            return Err(NodeListError::Revoked);
        }
        let header = authority
            .after_revoking(&self.revoked_gateways)
            .access_list_header(gateway, key, self.revoked.len() as u32)
            .ok_or(NodeListError::BadKey)?;
        let mut bytes = to_bytes(|writer| header.write(writer));
        bytes.extend(self.node_entries(authority, true)?);
        let gateways = self.revoked_gateways.iter();
        bytes.extend(gateways.flat_map(|&it| encode_entry(Entry::RevokedGateway(it))));
        let mut nodes = self.node_entries(authority, false)?;
        let revoked = self.revoked.difference(&self.revoked_gateways);
        let mut revoked = Vec::from_iter(revoked.map(|&it| encode_entry(Entry::Revoked(it))));
        let mut previous = Vec::from_iter(self.previous.iter().map(PreviousName::encode));
        let (mut completeness, mut digests) = (Completeness::Complete, Vec::new());

        let fixed = bytes.len() + end_entry(completeness).len();
        let optional: usize = revoked.iter().chain(&previous).map(Vec::len).sum();
        if fixed + nodes.len() + optional > access_list::MAX_LEN {
            nodes.clear();
            digests =
                self.digest_entries(&authority.digest_key(&key).ok_or(NodeListError::BadKey)?);
            let needed = fixed + digests.len();
            let room = access_list::MAX_LEN.checked_sub(needed);
            let room = room.ok_or(NodeListError::TooLong(needed))?;
            completeness = self.drop_excess_entries(room, &mut revoked, &mut previous);
        }

        bytes.extend(
            [
                nodes,
                revoked.concat(),
                previous.concat(),
                digests,
                end_entry(completeness),
            ]
            .concat(),
        );
        bytes.truncate(bytes.len() - size_of::<Signature>());
        let signature = authority
            .sign_access_list(&bytes)
            .ok_or(NodeListError::BadKey)?;
        bytes.extend(signature.0);
        Ok(bytes)
    }

    /// Encodes the full entries of either the nodes that sign or those that do not. A signing node
    /// is left out until its key is known.
    fn node_entries(
        &self,
        authority: &SiteAuthority<'_>,
        signs: bool,
    ) -> Result<Vec<u8>, NodeListError> {
        let mut bytes = Vec::new();
        for (name, node) in self.nodes.iter().filter(|(_, node)| node.signs == signs) {
            let certified = match (signs, node.key) {
                (false, _) => None,
                (true, None) => continue,
                (true, Some(key)) => {
                    let signature = authority.certify(Role::Node(name), key);
                    Some((key, signature.ok_or(NodeListError::BadKey)?))
                }
            };
            bytes.extend(encode_entry(Entry::Node {
                identity: node.identity,
                name: name.clone(),
                range: self.range_of(name),
                certified,
            }));
        }
        Ok(bytes)
    }

    /// Encodes the nodes that do not sign as digests, grouped by bucket and number range.
    fn digest_entries(&self, key: &DigestKey) -> Vec<u8> {
        let mut groups = BTreeMap::<_, Vec<Digest>>::new();
        for (name, node) in self.nodes.iter().filter(|(_, node)| !node.signs) {
            let group = groups.entry((bucket_of(node.identity.address()), self.range_of(name)));
            group.or_default().push(key.digest(&node.identity, name));
        }
        let entries = groups.iter().flat_map(|(&(bucket, range), digests)| {
            let entry = move |chunk: &[Digest]| Entry::Digests {
                bucket,
                range,
                digests: chunk.iter().copied().collect(),
            };
            digests.chunks(DIGESTS_PER_ENTRY).map(entry)
        });
        entries.flat_map(encode_entry).collect()
    }

    /// Clears the encoded entries that do not fit into `room` bytes, and returns how complete the
    /// rest is.
    fn drop_excess_entries(
        &self,
        mut room: usize,
        revoked: &mut [Vec<u8>],
        previous: &mut [Vec<u8>],
    ) -> Completeness {
        let mut fit = |entry: &mut Vec<u8>| match room.checked_sub(entry.len()) {
            Some(left) => room = left,
            None => entry.clear(),
        };
        let newest_first = self.previous.iter().zip(previous).rev();
        let (renamed, gone): (Vec<_>, Vec<_>) =
            newest_first.partition(|(it, _)| self.name_of(&it.identity).is_some());
        renamed.into_iter().for_each(|(_, entry)| fit(entry));
        revoked.iter_mut().for_each(&mut fit);
        gone.into_iter().for_each(|(_, entry)| fit(entry));
        match revoked.iter().any(Vec::is_empty) {
            true => Completeness::Partial,
            false => Completeness::AllRevocations,
        }
    }
}

impl PreviousName {
    fn encode(&self) -> Vec<u8> {
        encode_entry(Entry::PreviousName {
            identity: self.identity,
            name: self.name.clone(),
            range: self.range,
        })
    }
}

fn encode_entry(entry: Entry) -> Vec<u8> {
    to_bytes(|writer| entry.write(writer))
}

/// Encodes the last entry, with zeros in place of its signature.
fn end_entry(completeness: Completeness) -> Vec<u8> {
    let signature = Signature([0; _]);
    encode_entry(Entry::End {
        completeness,
        signature,
    })
}
