//! Finding the key of a secured frame, by trying those at hand until its tag is right.

use std::collections::HashMap;

use dsme_lora::radio::FrameBytes;
use dsme_lora::wire::security::{Lock, Sealed};
use dsme_lora::wire::{Address, Frame};
use dsme_lora::{Key, Short, software_aes};
use lora_icn_capture::keys::Keyring;

pub struct Unlocker {
    keyring: Keyring,
    /// The key that last fitted, by PAN id and device. A large site has thousands to try.
    recent: HashMap<(u16, Option<Short>), Key>,
}

impl Unlocker {
    pub fn new(keyring: Keyring) -> Self {
        let recent = HashMap::new();
        Self { keyring, recent }
    }

    /// Gives the key that fits, and leaves the frame in `buffer` for [`Sealed::opened`].
    pub fn open(&mut self, sealed: &Sealed<'_>, buffer: &mut FrameBytes) -> Option<Key> {
        let (pan, from, to) = match (sealed.header(), sealed.open(None, buffer)) {
            (_, Some(Frame::Beacon(beacon))) => {
                (beacon.pan, Address::COORDINATOR, Address::BROADCAST)
            }
            (header, _) => header.map(|it| (it.pan, it.from, it.to))?,
        };
        let senders = match from {
            Address::Extended(sender) => vec![sender],
            Address::Short(short) => {
                Vec::from_iter(self.keyring.addresses.get(&(pan, short))?.iter().copied())
            }
        };
        let device = match if from == Address::COORDINATOR {
            to
        } else {
            from
        } {
            Address::Short(device) => Some(device),
            Address::Extended(_) => None,
        };
        let index = sealed.key_index.unwrap_or(0);
        let all = self
            .keyring
            .keys
            .range((index, [0; 16])..=(index, [0xff; 16]));
        let recent = self.recent.get(&(pan, device));
        let key = *(recent.into_iter().chain(all.map(|(_, key)| key))).find(|key| {
            senders.iter().any(|&sender| {
                let aes = software_aes;
                sealed
                    .open(Some(Lock { aes, key, sender }), buffer)
                    .is_some()
            })
        })?;
        self.recent.insert((pan, device), key);
        Some(key)
    }
}
