//! Finds nodes in the access list of a site that has too many nodes for a full entry each.
//!
//! Such a list holds a keyed digest of 5 bytes for each node that does not sign. The digests are
//! sorted into 256 buckets, by the last byte of the node's address.

use dsme_lora::ExtendedAddress;
use icn_dsme::Label;
use journal::flash::Flash;
use trust::access_list::{Digest, DigestKey, Entry, NumberRange, bucket_of};
use trust::{Credentials, Identity};

use super::access_list::StoredAccessList;
use crate::platform::Platform;

/// This many neighbouring buckets share one entry of the index.
const BUCKETS_PER_GROUP: usize = 8;

/// The key of a list's digests, and an index with which a lookup reads about a thirtieth of them.
pub(super) struct DigestIndex {
    list: StoredAccessList,
    key: DigestKey,
    /// The offset of each group's first entry in the list, or 0 if the group has none.
    starts: [u16; 256 / BUCKETS_PER_GROUP],
}

impl DigestIndex {
    /// Indexes a list's digests. Returns `None` if the list has none.
    pub(super) fn build(
        list: StoredAccessList,
        platform: &dyn Platform,
        own: &Credentials,
    ) -> Option<Self> {
        let mut starts = [0; _];
        for (entry, offsets) in list.walk(platform, None) {
            if let Entry::Digests { bucket, .. } = entry {
                let start = &mut starts[usize::from(bucket) / BUCKETS_PER_GROUP];
                if *start == 0 {
                    *start = offsets.start as u16;
                }
            }
        }
        starts.iter().find(|&&start| start != 0)?;
        let key = DigestKey::agree(platform.crypto(), &own.secret, &own.anchor)?;
        Some(Self { list, key, starts })
    }

    /// Returns the digest that lists this identity under this name, if the list has it.
    pub(super) fn find_identity(
        &self,
        flash: &dyn Flash,
        identity: Identity,
        name: &Label,
    ) -> Option<Digest> {
        let wanted = self.key.digest(&identity, name);
        self.find(flash, identity.address(), &mut |digest| *digest == wanted)?;
        Some(wanted)
    }

    /// Returns the range of reading numbers of the node that is listed with this address and name.
    pub(super) fn find_name(
        &self,
        flash: &dyn Flash,
        address: ExtendedAddress,
        name: &Label,
    ) -> Option<NumberRange> {
        let matches = self.key.matcher(address, name);
        self.find(flash, address, &mut |digest| matches(digest))
    }

    /// Returns the number range of the first digest in an address's bucket that `accepts` accepts.
    #[inline(never)]
    pub(super) fn find(
        &self,
        flash: &dyn Flash,
        address: ExtendedAddress,
        accepts: &mut dyn FnMut(&Digest) -> bool,
    ) -> Option<NumberRange> {
        let wanted = bucket_of(address);
        let start = self.starts[usize::from(wanted) / BUCKETS_PER_GROUP];
        let start = (start != 0).then_some(start.into())?;
        for (entry, _) in self.list.walk(flash, Some(start)) {
            match entry {
                Entry::Digests {
                    bucket,
                    range,
                    digests,
                } if bucket <= wanted => {
                    if bucket == wanted && digests.iter().any(&mut *accepts) {
                        return Some(range);
                    }
                }
                _ => break,
            }
        }
        None
    }
}
