//! Finds the key of a secured frame, by trying the known keys until one verifies the frame's tag.

use std::collections::{BTreeSet, HashMap};

use dsme_lora::radio::FrameBytes;
use dsme_lora::wire::security::{SecuredFrame, SecurityContext};
use dsme_lora::wire::{Address, Frame};
use dsme_lora::{ExtendedAddress, Key, ShortAddress, software_aes};
use lora_icn_capture::keys::Keyring;

/// The PAN id, and the short addresses of sender and receiver.
type Link = (u16, Option<ShortAddress>, Option<ShortAddress>);

/// Decrypts frames with the keys of a keyring.
pub(crate) struct KeyFinder {
    keyring: Keyring,
    /// The key and sender that last verified on each link. They are tried first, because a large
    /// site has thousands of keys.
    recent: HashMap<Link, (Key, ExtendedAddress)>,
}

impl KeyFinder {
    pub(crate) fn new(keyring: Keyring) -> Self {
        let recent = HashMap::new();
        Self { keyring, recent }
    }

    /// Returns the key that verifies the frame, and leaves the decrypted frame in `buffer`.
    pub(crate) fn decrypt(
        &mut self,
        secured: &SecuredFrame<'_>,
        buffer: &mut FrameBytes,
    ) -> Option<Key> {
        let (pan, from, to) = match (secured.header(), secured.unsecure(None, buffer)) {
            (_, Some(Frame::Beacon(beacon))) => {
                (beacon.pan_id, Address::COORDINATOR, Address::BROADCAST)
            }
            (header, _) => header.map(|it| (it.pan_id, it.source, it.destination))?,
        };
        let short = |address| match address {
            Address::Short(short) => Some(short),
            Address::Extended(_) => None,
        };
        let mut verifies = |&(ref key, sender): &(Key, ExtendedAddress)| {
            let aes = software_aes;
            let context = SecurityContext { aes, key, sender };
            secured.unsecure(Some(context), buffer).is_some()
        };
        let link = (pan, short(from), short(to));
        if let Some((key, _)) = self.recent.get(&link).copied().filter(&mut verifies) {
            return Some(key);
        }
        let senders = match from {
            Address::Extended(sender) => &BTreeSet::from([sender]),
            Address::Short(short) => self.keyring.addresses.get(&(pan, short))?,
        };
        let index = secured.key_index.unwrap_or(0);
        let keys = self
            .keyring
            .keys
            .range((index, [0; 16])..=(index, [0xff; 16]));
        let mut pairs = keys.flat_map(|&(_, key)| senders.iter().map(move |&sender| (key, sender)));
        let found = pairs.find(verifies)?;
        self.recent.insert(link, found);
        Some(found.0)
    }
}
