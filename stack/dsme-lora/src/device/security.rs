//! The device's frame security procedures: installing keys, securing frames and checking received
//! ones.

use micros::{Duration, count};

use super::Device;
use super::keys::{KeyState, SessionKeys};
use super::queues::StoredEvent;
use crate::cipher::Key;
use crate::radio::FrameBytes;
use crate::service::{GroupKey, LinkKeys};
use crate::wire::security::SecuredFrame;
use crate::wire::{Address, Frame};

/// How long a device sleeps after finding that it has followed replayed beacons.
const REPLAY_PAUSE: Duration = Duration::from_secs(60);

impl Device {
    /// Starts to use the keys that a handshake has delivered. Frames that wait to be sent are given
    /// up.
    ///
    /// If the keys show that the beacons so far were replayed, the association ends instead.
    /// Replayed beacons have valid MICs, so their acknowledgements and times would be trusted.
    pub fn install_keys(&mut self, keys: LinkKeys) {
        if (self.tracker.as_ref()).is_some_and(|tracker| tracker.upcoming_beacon < keys.next_beacon)
        {
            count(&mut self.counters.replays);
            return self.pause(REPLAY_PAUSE);
        }
        let (KeyState::Pending(beacon), Some(sender)) = (&self.keys, self.coordinator_address())
        else {
            return;
        };
        let mut session = SessionKeys::new(keys);
        let buffer = &mut FrameBytes::new();
        let secured_frame = SecuredFrame::parse(beacon);
        let frame = secured_frame.and_then(|it| session.unsecure(self.aes, sender, &it, buffer));
        if let Some(Frame::Beacon(beacon)) = frame {
            self.update_utc(&beacon);
        }
        self.keys = KeyState::Installed(session);
        self.queues.flush();
        (self.attempt, self.has_new_work) = (None, true);
    }

    /// Stores the group key that beacons have announced, for when it comes into force.
    pub fn set_next_group_key(&mut self, next: GroupKey) {
        if let Some(session) = self.keys.session() {
            session.set_next_group(next);
        }
    }

    /// Returns the link key and the group key in use, with which a capture can be decrypted.
    pub fn keys(&self) -> Option<(Key, GroupKey)> {
        match &self.keys {
            KeyState::Installed(session) => Some(session.in_use()),
            KeyState::Pending(_) => None,
        }
    }

    pub(super) fn has_keys(&self) -> bool {
        matches!(self.keys, KeyState::Installed(_))
    }

    /// Tells the upper layer to fetch a group key that a beacon announces, once for each key.
    pub(super) fn handle_key_announcement(&mut self, index: u8, within: Duration) {
        if let Some(session) = self.keys.session()
            && session.record_announcement(index)
        {
            let seconds = (within.as_micros() / 1_000_000) as u32;
            (self.queues).push_event(StoredEvent::GroupKeyExpiring(seconds), &mut self.counters);
        }
    }

    /// Secures a frame if the device has keys. Returns `None` once the frame counter is used up.
    pub(super) fn secure_frame(&mut self, plain: FrameBytes) -> Option<FrameBytes> {
        match self.keys.session() {
            Some(session) => session.secure(self.aes, self.address, &plain),
            None => Some(plain),
        }
    }

    /// Unsecures a frame. Returns it together with whether it is proven to be authentic and not a
    /// replay.
    ///
    /// The only frames that are returned without that proof are beacons, while the device has no
    /// keys or is scanning.
    pub(super) fn unsecure_frame<'b>(
        &mut self,
        secured_frame: &SecuredFrame<'_>,
        buffer: &'b mut FrameBytes,
    ) -> Option<(Frame<'b>, bool)> {
        let header = secured_frame.header();
        if header.is_some_and(|header| !self.is_for_me(&header)) {
            return None;
        }
        let (aes, sender) = (self.aes, self.coordinator_address());
        let Some((session, sender)) = self.keys.session().zip(sender) else {
            return Some((secured_frame.unsecure(None, buffer)?, false));
        };
        // Every device has the group key, so that key cannot authenticate a unicast frame.
        let is_broadcast = header.is_none_or(|header| header.destination == Address::BROADCAST);
        let is_authentic = is_broadcast == secured_frame.key_index.is_some()
            && session
                .unsecure(aes, sender, secured_frame, buffer)
                .is_some();
        if !is_authentic {
            let frame = secured_frame.unsecure(None, buffer);
            // A beacon that fails the check may be from a restarted or different coordinator. The
            // device accepts that possibility only while it is scanning.
            let is_scanning = self.scan.is_some() && matches!(frame, Some(Frame::Beacon(_)));
            if !is_scanning {
                count(&mut self.counters.unauthentic);
            }
            return frame.filter(|_| is_scanning).map(|frame| (frame, false));
        }
        let frame = secured_frame.parse_unsecured(buffer)?;

        let is_new = match (frame, &self.tracker) {
            // A beacon is checked for replay by its number instead of its frame counter: it is new
            // unless the time for that number has passed.
            (Frame::Beacon(beacon), Some(tracker)) => beacon.number >= tracker.upcoming_beacon,
            _ => session.is_new(secured_frame),
        };
        if !is_new {
            count(&mut self.counters.replays);
            return None;
        }
        session.record_received(secured_frame);
        Some((frame, true))
    }
}
