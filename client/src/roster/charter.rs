//! Writing a site's list as the charter of one gateway, and reading it back.

use std::collections::{BTreeMap, BTreeSet};

use icn_dsme::bytes::Reader;
use trust::charter::{
    self, DIGESTS_PER_ENTRY, Digest, DigestKey, Entry, Extent, Header, bucket_of, signed_text,
};
use trust::{Authority, Crypto, PublicKey, Role, Signature, Software};

use super::{FormerName, Listed, Roster, RosterError};

/// What a charter says of the site's list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    /// The part of the list that the charter has in full.
    pub roster: Roster,
    pub extent: Extent,
    /// The bucket and digest of each other node.
    digests: BTreeSet<(u8, Digest)>,
}

impl Excerpt {
    /// Reads a charter that a gateway has sent back, if the site's key has signed it.
    pub fn verified(bytes: &[u8], anchor: &PublicKey) -> Result<Self, RosterError> {
        let (excerpt, signature) = Self::read(bytes)?;
        let signature = signature.ok_or(RosterError::Unsigned)?;
        let unsigned = &bytes[..bytes.len() - signature.0.len()];
        match Software.verify(anchor, &signed_text(unsigned), &signature) {
            true => Ok(excerpt),
            false => Err(RosterError::Unsigned),
        }
    }

    /// What a charter claims, whoever made it. This is only for showing to the operator.
    pub fn unverified(bytes: &[u8]) -> Result<Roster, RosterError> {
        Ok(Self::read(bytes)?.0.roster)
    }

    /// How many of the digests stand for boards that `roster` has never listed under those names.
    pub fn unknown_to(&self, roster: &Roster, site: &Authority<'_>, gateway: &PublicKey) -> usize {
        let mut unknown = self.digests.clone();
        if let Some(key) = site.digest_key(gateway).filter(|_| !unknown.is_empty()) {
            let listed = roster.nodes.iter().map(|(name, it)| (name, &it.identity));
            let former = roster.former.iter().map(|it| (&it.name, &it.identity));
            for (name, identity) in listed.chain(former) {
                unknown.remove(&(bucket_of(identity.address()), key.digest(identity, name)));
            }
        }
        unknown.len()
    }

    fn read(bytes: &[u8]) -> Result<(Self, Option<Signature>), RosterError> {
        let (reader, mut signed) = (&mut Reader::new(bytes), None);
        let mut excerpt = Self {
            roster: Roster::default(),
            extent: Extent::Part,
            digests: BTreeSet::new(),
        };
        Header::read(reader).map_err(|_| RosterError::Unreadable)?;
        while !reader.rest().is_empty() {
            match Entry::read(reader).map_err(|_| RosterError::Unreadable)? {
                _ if signed.is_some() => return Err(RosterError::Unreadable),
                Entry::Node {
                    identity,
                    name,
                    range,
                    certified,
                } => {
                    let key = certified.map(|(key, _)| key);
                    let node = Listed {
                        identity,
                        key,
                        signs: key.is_some(),
                    };
                    excerpt.roster.admit_in(name, node, range)?;
                }
                Entry::RevokedGateway(identity) => _ = excerpt.roster.revoke_gateway(identity),
                Entry::Revoked(identity) => _ = excerpt.roster.revoke(identity),
                Entry::Former {
                    identity,
                    name,
                    range,
                } => excerpt.roster.add_former(FormerName {
                    name,
                    identity,
                    range,
                }),
                Entry::Digests {
                    bucket, digests, ..
                } => (excerpt.digests).extend(digests.iter().map(|&digest| (bucket, digest))),
                Entry::End { extent, signature } => {
                    (excerpt.extent, signed) = (extent, Some(signature));
                }
            }
        }
        Ok((excerpt, signed))
    }
}

impl Roster {
    /// The same list always gives the same bytes. A revoked gateway gets none, since a charter
    /// holds the sink key.
    ///
    /// If the list does not fit in full, digests stand for the nodes that do not sign. The room
    /// that is left goes first to the former names of listed nodes, then to revocations, and then
    /// to the former names of revoked nodes. Of former names, the newest are kept.
    pub fn charter(
        &self,
        authority: &Authority<'_>,
        gateway: &str,
        key: PublicKey,
    ) -> Result<Vec<u8>, RosterError> {
        if self.revoked.contains(&key.identity()) {
            return Err(RosterError::Revoked);
        }
        let header = authority
            .after_revoking(&self.revoked_gateways)
            .header(gateway, key, self.revoked.len() as u32)
            .ok_or(RosterError::Key)?;
        let mut bytes = crate::to_bytes(|writer| header.write(writer));
        bytes.extend(self.node_entries(authority, true)?);
        let gateways = self.revoked_gateways.iter();
        bytes.extend(gateways.flat_map(|&it| encode(Entry::RevokedGateway(it))));
        let mut nodes = self.node_entries(authority, false)?;
        let revoked = self.revoked.difference(&self.revoked_gateways);
        let mut revoked = Vec::from_iter(revoked.map(|&it| encode(Entry::Revoked(it))));
        let mut former = Vec::from_iter(self.former.iter().map(FormerName::encode));
        let (mut extent, mut digests) = (Extent::Whole, Vec::new());

        let fixed = bytes.len() + end(extent).len();
        let optional: usize = revoked.iter().chain(&former).map(Vec::len).sum();
        if fixed + nodes.len() + optional > charter::MAX {
            nodes.clear();
            digests = self.digest_entries(&authority.digest_key(&key).ok_or(RosterError::Key)?);
            let needed = fixed + digests.len();
            let room = charter::MAX.checked_sub(needed);
            let room = room.ok_or(RosterError::TooLong(needed))?;
            extent = self.leave_out(room, &mut revoked, &mut former);
        }

        bytes.extend(
            [
                nodes,
                revoked.concat(),
                former.concat(),
                digests,
                end(extent),
            ]
            .concat(),
        );
        bytes.truncate(bytes.len() - size_of::<Signature>());
        let signature = authority.sign_charter(&bytes).ok_or(RosterError::Key)?;
        bytes.extend(signature.0);
        Ok(bytes)
    }

    /// The full entries of the nodes that sign, or of those that do not. A node that is to sign is
    /// left out until its key is known.
    fn node_entries(&self, authority: &Authority<'_>, signs: bool) -> Result<Vec<u8>, RosterError> {
        let mut bytes = Vec::new();
        for (name, node) in self.nodes.iter().filter(|(_, node)| node.signs == signs) {
            let certified = match (signs, node.key) {
                (false, _) => None,
                (true, None) => continue,
                (true, Some(key)) => {
                    let signature = authority.certify(Role::Node(name), key);
                    Some((key, signature.ok_or(RosterError::Key)?))
                }
            };
            bytes.extend(encode(Entry::Node {
                identity: node.identity,
                name: name.clone(),
                range: self.range_of(name),
                certified,
            }));
        }
        Ok(bytes)
    }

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
        entries.flat_map(encode).collect()
    }

    /// Empties those of the encoded entries for which there is no room.
    fn leave_out(
        &self,
        mut room: usize,
        revoked: &mut [Vec<u8>],
        former: &mut [Vec<u8>],
    ) -> Extent {
        let mut fit = |entry: &mut Vec<u8>| match room.checked_sub(entry.len()) {
            Some(left) => room = left,
            None => entry.clear(),
        };
        let newest_first = self.former.iter().zip(former).rev();
        let (renamed, gone): (Vec<_>, Vec<_>) =
            newest_first.partition(|(it, _)| self.name_of(&it.identity).is_some());
        renamed.into_iter().for_each(|(_, entry)| fit(entry));
        revoked.iter_mut().for_each(&mut fit);
        gone.into_iter().for_each(|(_, entry)| fit(entry));
        match revoked.iter().any(Vec::is_empty) {
            true => Extent::Part,
            false => Extent::Revocations,
        }
    }
}

impl FormerName {
    fn encode(&self) -> Vec<u8> {
        encode(Entry::Former {
            identity: self.identity,
            name: self.name.clone(),
            range: self.range,
        })
    }
}

fn encode(entry: Entry) -> Vec<u8> {
    crate::to_bytes(|writer| entry.write(writer))
}

/// The last entry, with zeros where its signature goes.
fn end(extent: Extent) -> Vec<u8> {
    let signature = Signature([0; _]);
    encode(Entry::End { extent, signature })
}
