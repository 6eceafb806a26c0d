//! Derives a coordinator's link keys and group keys, and keeps its frame counter.
//!
//! Every key is derived from a secret that lasts until the next start, and nothing is stored in
//! flash. So no power cut can make a frame counter repeat under one key.

use crate::cipher::{Aes, Key};
use crate::service::{ExtendedAddress, GroupKey, ShortAddress};
use crate::wire::beacon::Element;
use crate::wire::security::SecurityContext;

const LABEL_LINK_KEY: u8 = 1;
const LABEL_GROUP_KEY: u8 = 2;

/// Derives all the keys that a coordinator uses from one start until the next.
pub(super) struct KeySchedule {
    aes: Aes,
    secret: Key,
    /// The counter of the next secured frame. All keys share it.
    frame_counter: u32,
    /// The generation of the group key in use.
    group_generation: u16,
    /// The generation of the announced group key, and the number of the first beacon under it.
    next_group: Option<(u16, u32)>,
}

impl KeySchedule {
    pub(super) fn new(aes: Aes, secret: Key) -> Self {
        Self {
            aes,
            secret,
            frame_counter: 0,
            group_generation: 0,
            next_group: None,
        }
    }

    /// Derives a key, using AES as a pseudorandom function of one block, as SP 800-108 does.
    fn derive(
        &self,
        label: u8,
        address: ExtendedAddress,
        short: ShortAddress,
        generation: u16,
    ) -> Key {
        let fields = u128::from(label) << 96
            | u128::from(address.0) << 32
            | u128::from(short.0) << 16
            | u128::from(generation);
        let mut block = fields.to_be_bytes();
        (self.aes)(&self.secret, &mut block);
        block
    }

    /// Returns a device's link key of one generation.
    pub(super) fn link_key(
        &self,
        address: ExtendedAddress,
        short: ShortAddress,
        generation: u16,
    ) -> Key {
        self.derive(LABEL_LINK_KEY, address, short, generation)
    }

    /// Returns the group key in use.
    pub(super) fn current_group_key(&self) -> GroupKey {
        self.group_key(self.group_generation)
    }

    /// Returns the group key that has been announced and is not in force yet.
    pub(super) fn next_group_key(&self) -> Option<GroupKey> {
        (self.next_group).map(|(generation, _)| self.group_key(generation))
    }

    /// Returns the counter that the next secured frame will carry.
    pub(super) fn frame_counter(&self) -> u32 {
        self.frame_counter
    }

    /// Returns the context with which to secure or unsecure the frames of `sender` under `key`.
    pub(super) fn context<'k>(&self, key: &'k Key, sender: ExtendedAddress) -> SecurityContext<'k> {
        SecurityContext {
            aes: self.aes,
            key,
            sender,
        }
    }

    /// Uses up a frame counter. Returns `None` if none is left, which at the duty limit takes over
    /// 60 years.
    pub(super) fn take_frame_counter(&mut self) -> Option<u32> {
        let counter = self.frame_counter;
        self.frame_counter = counter.checked_add(1)?;
        Some(counter)
    }

    /// Announces a new group key, which comes into force with beacon `first_beacon`. It replaces
    /// any key announced before.
    pub(super) fn start_rotation(&mut self, first_beacon: u32) {
        let latest = (self.next_group).map_or(self.group_generation, |(next, _)| next);
        self.next_group = Some((latest.wrapping_add(1), first_beacon));
    }

    fn group_key(&self, generation: u16) -> GroupKey {
        GroupKey {
            index: (generation % 255) as u8 + 1,
            key: self.derive(
                LABEL_GROUP_KEY,
                ExtendedAddress(0),
                ShortAddress::BROADCAST,
                generation,
            ),
        }
    }

    /// Switches to the announced group key if beacon `number` is its first. Before that beacon, it
    /// returns the element that announces the key.
    pub(super) fn advance_rotation(&mut self, number: u32) -> Option<Element<'static>> {
        if let Some((generation, _)) = self.next_group.take_if(|(_, first)| *first <= number) {
            self.group_generation = generation;
        }
        let (generation, first) = self.next_group?;
        Some(Element::Rekey {
            index: self.group_key(generation).index,
            beacons: u16::try_from(first - number).unwrap_or(u16::MAX),
        })
    }
}
