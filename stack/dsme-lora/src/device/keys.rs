//! A device's keys, which last for one association, and the checks of secured frames.

use micros::{Duration, count};

use super::Device;
use super::mailbox::StoredEvent;
use crate::cipher::{Aes, Key};
use crate::radio::FrameBytes;
use crate::service::{ExtendedAddress, GroupKey, LinkKeys};
use crate::wire::security::{SecuredFrame, SecurityContext};
use crate::wire::{Address, Frame};

/// How long a device sleeps after finding that it has followed replayed beacons.
const REPLAY_PAUSE: Duration = Duration::from_secs(60);

/// Whether a device has the keys of its association.
#[derive(Clone, Debug)]
pub enum KeyState {
    /// The device has no keys yet. The last beacon is kept, to be authenticated when they arrive.
    Pending(FrameBytes),
    Installed(SessionKeys),
}

/// The keys and frame counters of one association.
#[derive(Clone, Copy, Debug)]
pub struct SessionKeys {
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
    pub const NONE: Self = Self::Pending(FrameBytes::new());

    fn session(&mut self) -> Option<&mut SessionKeys> {
        match self {
            Self::Installed(session) => Some(session),
            Self::Pending(_) => None,
        }
    }
}

impl SessionKeys {
    /// Unsecures a frame under the key that it names. The first authentic frame under the next
    /// group key puts that key into force.
    fn unsecure<'b>(
        &mut self,
        aes: Aes,
        sender: ExtendedAddress,
        sealed: &SecuredFrame<'_>,
        buffer: &'b mut FrameBytes,
    ) -> Option<Frame<'b>> {
        let next = self
            .next_group
            .filter(|it| Some(it.index) == sealed.key_index);
        let group = next.unwrap_or(self.group);
        let key = sealed.key_index.map_or(&self.link, |_| &group.key);
        let frame = sealed.unsecure(Some(SecurityContext { aes, key, sender }), buffer)?;
        if next.is_some() {
            (self.group, self.next_group) = (group, None);
        }
        Some(frame)
    }
}

impl Device {
    /// Starts to use the keys that a handshake has delivered. Frames that wait to be sent are given
    /// up.
    ///
    /// If the keys show that the beacons so far were replayed, the association ends instead.
    /// Replayed beacons have valid MICs, so their acknowledgements and times would be trusted.
    pub fn install_keys(&mut self, keys: LinkKeys) {
        if (self.tracker.as_ref()).is_some_and(|tracker| tracker.upcoming < keys.next_beacon) {
            count(&mut self.counters.replays);
            return self.pause(REPLAY_PAUSE);
        }
        let (KeyState::Pending(beacon), Some(sender)) = (&self.keys, self.coordinator_address())
        else {
            return;
        };
        let mut session = SessionKeys {
            link: keys.link,
            group: keys.group,
            next_group: None,
            announced_index: 0,
            tx_counter: 0,
            min_rx_counters: [keys.frame_counter; 2],
        };
        let buffer = &mut FrameBytes::new();
        let sealed = SecuredFrame::parse(beacon);
        let frame = sealed.and_then(|it| session.unsecure(self.aes, sender, &it, buffer));
        if let Some(Frame::Beacon(beacon)) = frame {
            self.update_utc(&beacon);
        }
        self.keys = KeyState::Installed(session);
        self.mailbox.flush();
        (self.attempt, self.has_new_work) = (None, true);
    }

    /// Stores the group key that beacons have announced, for when it comes into force.
    pub fn set_next_group_key(&mut self, next: GroupKey) {
        if let Some(session) = self.keys.session() {
            session.next_group = Some(next).filter(|it| it.index != session.group.index);
        }
    }

    /// Returns the link key and the group key in use, with which a capture can be decrypted.
    pub fn keys(&self) -> Option<(Key, GroupKey)> {
        match &self.keys {
            KeyState::Installed(session) => Some((session.link, session.group)),
            KeyState::Pending(_) => None,
        }
    }

    /// Returns the PAN ID of the network last heard.
    pub fn pan_id(&self) -> Option<u16> {
        self.tracker.as_ref().map(|tracker| tracker.pan_id)
    }

    /// Returns the epoch of the network last heard, which changes when its coordinator restarts.
    pub fn epoch(&self) -> Option<u16> {
        self.tracker.as_ref().map(|tracker| tracker.epoch)
    }

    /// Returns the coordinator's extended address, while the device is associated.
    pub fn coordinator_address(&self) -> Option<ExtendedAddress> {
        match self.association()?.coordinator {
            Address::Extended(address) => Some(address),
            Address::Short(_) => None,
        }
    }

    pub(super) fn has_keys(&self) -> bool {
        matches!(self.keys, KeyState::Installed(_))
    }

    /// Tells the upper layer to fetch a group key that a beacon announces, once for each key.
    pub(super) fn handle_key_announcement(&mut self, index: u8, within: Duration) {
        if let Some(session) = self.keys.session()
            && session.next_group.is_none_or(|next| next.index != index)
            && core::mem::replace(&mut session.announced_index, index) != index
        {
            let seconds = (within.as_micros() / 1_000_000) as u32;
            (self.mailbox).push_event(StoredEvent::GroupKeyExpiring(seconds), &mut self.counters);
        }
    }

    /// Secures a frame if the device has keys. Returns `None` once the frame counter is used up.
    pub(super) fn secure_frame(&mut self, plain: FrameBytes) -> Option<FrameBytes> {
        let Some(session) = self.keys.session() else {
            return Some(plain);
        };
        // At the duty limit the counter lasts for over 60 years.
        session.tx_counter = session.tx_counter.checked_add(1)?;
        let lock = SecurityContext {
            aes: self.aes,
            key: &session.link,
            sender: self.address,
        };
        lock.secure(&plain, session.tx_counter, None)
    }

    /// Unsecures a frame, and returns it with whether it is authentic and no replay.
    ///
    /// The only frames returned without that proof are beacons, while the device has no keys or is
    /// scanning.
    pub(super) fn unsecure_frame<'b>(
        &mut self,
        sealed: &SecuredFrame<'_>,
        buffer: &'b mut FrameBytes,
    ) -> Option<(Frame<'b>, bool)> {
        let header = sealed.header();
        if header.is_some_and(|header| !self.is_for_me(&header)) {
            return None;
        }
        let (aes, sender) = (self.aes, self.coordinator_address());
        let Some((session, sender)) = self.keys.session().zip(sender) else {
            return Some((sealed.unsecure(None, buffer)?, false));
        };
        // Every device has the group key, so that key cannot authenticate a unicast frame.
        let shared = header.is_none_or(|header| header.destination == Address::BROADCAST);
        let genuine = shared == sealed.key_index.is_some()
            && session.unsecure(aes, sender, sealed, buffer).is_some();
        if !genuine {
            let frame = sealed.unsecure(None, buffer);
            // Only a device that has lost its beacons considers that this may be a restarted or
            // different coordinator.
            let searching = self.scan.is_some() && matches!(frame, Some(Frame::Beacon(_)));
            if !searching {
                count(&mut self.counters.unauthentic);
            }
            return frame.filter(|_| searching).map(|frame| (frame, false));
        }
        let frame = sealed.parse_unsecured(buffer)?;
        let fresh = &mut session.min_rx_counters[usize::from(shared)];
        let is_new = match (frame, &self.tracker) {
            // A beacon is judged by its number and not its frame counter: it is new if its time has
            // not passed.
            (Frame::Beacon(beacon), Some(tracker)) => beacon.number >= tracker.upcoming,
            _ => sealed.frame_counter >= *fresh,
        };
        if !is_new {
            count(&mut self.counters.replays);
            return None;
        }
        *fresh = sealed.frame_counter.saturating_add(1);
        Some((frame, true))
    }
}
