//! What the charter says about a node, whether it lists that node in full or by a digest.

use dsme_lora::ExtendedAddress;
use icn_dsme::{Label, Refusal};
use trust::access_list::{Digest, DigestKey, Entry, NumberRange, bucket_of};
use trust::{Credentials, Identity};

use crate::Platform;
use crate::charter::StoredAccessList;
use crate::context::Context;

/// So many neighbouring buckets share a place in the index.
const BUCKETS_PER_GROUP: usize = 8;

/// Where a charter's digests lie, so that a lookup reads about a thirtieth of them.
pub(crate) struct DigestIndex {
    key: DigestKey,
    /// The offset of each place's first entry, or 0 if it has none.
    starts: [u16; 256 / BUCKETS_PER_GROUP],
}

impl DigestIndex {
    /// None if the charter lists every node in full.
    pub(crate) fn of(charter: StoredAccessList, port: &dyn Platform, own: &Credentials) -> Option<Self> {
        let mut starts = [0; _];
        for (entry, offsets) in charter.walk(port, None) {
            if let Entry::Digests { bucket, .. } = entry {
                let start = &mut starts[usize::from(bucket) / BUCKETS_PER_GROUP];
                if *start == 0 {
                    *start = offsets.start as u16;
                }
            }
        }
        starts.iter().find(|&&start| start != 0)?;
        let key = DigestKey::agree(port.crypto(), &own.secret, &own.anchor)?;
        Some(Self { key, starts })
    }
}

/// The terms on which a board may have a name.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Permit {
    /// Whether it is to sign its readings.
    pub signs: bool,
    /// The lowest number at which it may start, if it is blank.
    pub first_number: u32,
}

impl Context<'_> {
    /// Whether a board may register under a name. Where there is no security, any board may.
    #[inline(never)]
    pub(crate) fn permit(&self, address: ExtendedAddress, node: &Label) -> Result<Permit, Refusal> {
        let (signs, range) = match self.listing(address) {
            _ if self.office.is_none() => return Ok(Permit::default()),
            Some(Entry::Node {
                name,
                range,
                certified,
                ..
            }) if name == *node => (certified.is_some(), range),
            Some(Entry::Node { .. }) => return Err(Refusal::WrongName),
            Some(_) => return Err(Refusal::Revoked),
            None => {
                let range = self.range_by_digest(address, node);
                (false, range.ok_or(Refusal::Unlisted)?)
            }
        };
        let first = range.start();
        Ok(Permit { signs, first_number: first })
    }

    /// If a board had a name before it was renamed, the end of the numbers that it may still
    /// deliver under that name. Higher numbers belong to the name's later boards.
    pub(crate) fn former_numbers(&self, address: ExtendedAddress, node: &Label) -> Option<u32> {
        let entries = self.mandate()?.charter.entries(self.platform);
        let ends = entries.filter_map(|entry| match entry {
            Entry::PreviousName {
                identity,
                name,
                range,
            } if identity.address() == address && name == *node => Some(range.end()),
            _ => None,
        });
        ends.max()
    }

    /// Whether a board that has proved its identity may have keys. If so, this gives what its bond
    /// is to be derived from.
    #[inline(never)]
    pub(crate) fn recognise(&self, identity: Identity, name: &Label) -> Result<Identity, Refusal> {
        let listing = self.listing(identity.address());
        match listing.filter(|entry| entry.identity() == Some(identity)) {
            Some(Entry::Node { .. }) => Ok(identity),
            Some(_) => Err(Refusal::Revoked),
            None => (self.recognise_by_digest(identity, name)).ok_or(Refusal::Unlisted),
        }
    }

    /// Like [`Self::recognise`], among the digests alone.
    pub(crate) fn recognise_by_digest(&self, identity: Identity, name: &Label) -> Option<Identity> {
        let (address, wanted) = (identity.address(), self.key()?.digest(&identity, name));
        self.find_digest(address, &mut |digest| *digest == wanted)?;
        Some(bond_input(address, &wanted))
    }

    /// Offers `is_it` each input from which a listed board's bond may have been derived, until it
    /// accepts one. A board whose digest has left the charter therefore has no bond any more.
    #[inline(never)]
    pub(crate) fn find_bond(&self, address: ExtendedAddress, is_it: &mut dyn FnMut(Identity) -> bool) {
        match self.listing(address) {
            Some(Entry::Node { identity, .. }) => _ = is_it(identity),
            Some(_) => {}
            None => _ = self.find_digest(address, &mut |it| is_it(bond_input(address, it))),
        }
    }

    /// The range of a board that a digest lists under this name.
    pub(crate) fn range_by_digest(&self, address: ExtendedAddress, name: &Label) -> Option<NumberRange> {
        let matches = self.key()?.matcher(address, name);
        self.find_digest(address, &mut |digest| matches(digest))
    }

    fn key(&self) -> Option<&DigestKey> {
        Some(&self.mandate()?.digests.as_ref()?.key)
    }

    /// The range of the first digest in an address's bucket that `is_it` accepts.
    #[inline(never)]
    fn find_digest(
        &self,
        address: ExtendedAddress,
        is_it: &mut dyn FnMut(&Digest) -> bool,
    ) -> Option<NumberRange> {
        let (mandate, wanted) = (self.mandate()?, bucket_of(address));
        let start = mandate.digests.as_ref()?.starts[usize::from(wanted) / BUCKETS_PER_GROUP];
        let start = (start != 0).then_some(start.into())?;
        for (entry, _) in mandate.charter.walk(self.platform, Some(start)) {
            match entry {
                Entry::Digests {
                    bucket,
                    range,
                    digests,
                } if bucket <= wanted => {
                    if bucket == wanted && digests.iter().any(&mut *is_it) {
                        return Some(range);
                    }
                }
                _ => break,
            }
        }
        None
    }
}

/// Stands in for the identity of a board that a digest lists, since a resumption does not show it.
fn bond_input(address: ExtendedAddress, digest: &Digest) -> Identity {
    let mut input = [0; 16];
    input[..8].copy_from_slice(&address.0.to_be_bytes());
    input[8..13].copy_from_slice(digest);
    Identity(input)
}
