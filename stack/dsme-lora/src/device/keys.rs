//! A device's keys and frame counters, which last for one association.

use crate::cipher::{Aes, Key};
use crate::radio::FrameBytes;
use crate::service::{ExtendedAddress, GroupKey, LinkKeys};
use crate::wire::Frame;
use crate::wire::security::{SecuredFrame, SecurityContext};

/// Whether a device has the keys of its association.
#[derive(Clone, Debug)]
pub(super) enum KeyState {
    /// The device has no keys yet. The last beacon is kept, to be authenticated when they arrive.
    Pending(FrameBytes),
    Installed(SessionKeys),
}

/// The keys and frame counters of one association.
#[derive(Clone, Copy, Debug)]
pub(super) struct SessionKeys {
    link: Key,
    group: GroupKey,
    /// The group key that is about to come into force.
    next_group: Option<GroupKey>,
    /// The index of the last group key that the upper layer was told to fetch.
    announced_index: u8,
    /// The frame counter of the last frame sent.
    tx_counter: u32,
    /// The lowest frame counters that are not replays, under the link key and under the group key.
    min_rx_counters: [u32; 2],
}

impl KeyState {
    pub(super) const NONE: Self = Self::Pending(FrameBytes::new());

    pub(super) fn session(&mut self) -> Option<&mut SessionKeys> {
        match self {
            Self::Installed(session) => Some(session),
            Self::Pending(_) => None,
        }
    }
}

impl SessionKeys {
    pub(super) fn new(keys: LinkKeys) -> Self {
        Self {
            link: keys.link,
            group: keys.group,
            next_group: None,
            announced_index: 0,
            tx_counter: 0,
            min_rx_counters: [keys.frame_counter; 2],
        }
    }

    /// Returns the link key and the group key in use.
    pub(super) fn in_use(&self) -> (Key, GroupKey) {
        (self.link, self.group)
    }

    /// Stores the next group key, unless it is already in use.
    pub(super) fn set_next_group(&mut self, next: GroupKey) {
        self.next_group = Some(next).filter(|it| it.index != self.group.index);
    }

    /// Records that a beacon announces the group key with this index. Returns true the first time,
    /// unless the device has the key.
    pub(super) fn record_announcement(&mut self, index: u8) -> bool {
        self.next_group.is_none_or(|next| next.index != index)
            && core::mem::replace(&mut self.announced_index, index) != index
    }

    /// Secures a frame under the link key. Returns `None` if no frame counter is left, which at the
    /// duty limit takes over 60 years.
    pub(super) fn secure(
        &mut self,
        aes: Aes,
        sender: ExtendedAddress,
        plain: &[u8],
    ) -> Option<FrameBytes> {
        self.tx_counter = self.tx_counter.checked_add(1)?;
        let key = &self.link;
        SecurityContext { aes, key, sender }.secure(plain, self.tx_counter, None)
    }

    /// Returns whether a frame's counter is above all those received under its kind of key.
    pub(super) fn is_new(&self, frame: &SecuredFrame<'_>) -> bool {
        frame.frame_counter >= self.min_rx_counters[usize::from(frame.key_index.is_some())]
    }

    /// Records an accepted frame's counter, so that the frame cannot be replayed.
    pub(super) fn record_received(&mut self, frame: &SecuredFrame<'_>) {
        let lowest = &mut self.min_rx_counters[usize::from(frame.key_index.is_some())];
        *lowest = frame.frame_counter.saturating_add(1);
    }

    /// Unsecures a frame under the key that it names. The first authentic frame under the next
    /// group key puts that key into force.
    pub(super) fn unsecure<'b>(
        &mut self,
        aes: Aes,
        sender: ExtendedAddress,
        secured_frame: &SecuredFrame<'_>,
        buffer: &'b mut FrameBytes,
    ) -> Option<Frame<'b>> {
        let next = self
            .next_group
            .filter(|it| Some(it.index) == secured_frame.key_index);
        let group = next.unwrap_or(self.group);
        let key = secured_frame.key_index.map_or(&self.link, |_| &group.key);
        let frame = secured_frame.unsecure(Some(SecurityContext { aes, key, sender }), buffer)?;
        if next.is_some() {
            (self.group, self.next_group) = (group, None);
        }
        Some(frame)
    }
}
