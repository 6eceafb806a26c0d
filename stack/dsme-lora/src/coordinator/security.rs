//! The coordinator's frame security procedures: which key secures a frame, and which received
//! frames are accepted.

use micros::{Duration, Instant, count};

use super::Coordinator;
use crate::cipher::Key;
use crate::radio::FrameBytes;
use crate::service::{GroupKey, LinkKeys, ShortAddress};
use crate::wire::security::SecuredFrame;
use crate::wire::{Address, Body, Frame, Header};

impl Coordinator<'_> {
    /// Returns the generation of the newest link key for a short address.
    ///
    /// The generation changes with each [`Coordinator::issue_keys`] and never repeats in this
    /// epoch, so a handshake message that includes it cannot be replayed.
    pub fn key_generation(&self, device: ShortAddress) -> Option<u16> {
        Some(
            self.devices
                .associated_or_joining(device)?
                .issued_generation,
        )
    }

    /// Issues a new link key for a device that has authenticated itself. The upper layer must hand
    /// the keys over confidentially.
    ///
    /// The device's old link key stays valid until its first frame under the new one, which
    /// produces an [`Associated`](super::CoordinatorEvent::Associated) event.
    pub fn issue_keys(&mut self, device: ShortAddress) -> Option<LinkKeys> {
        let entry = self.devices.associated_or_joining_mut(device)?;
        entry.issued_generation = entry.issued_generation.checked_add(1)?;
        let link = (self.keys).link_key(entry.address, device, entry.issued_generation);
        self.next_beacon.remove_expelled(device);
        Some(LinkKeys {
            link,
            group: self.keys.current_group_key(),
            frame_counter: self.keys.frame_counter(),
            next_beacon: self.next_beacon.number,
        })
    }

    /// Replaces the group key after `delay`. Until then beacons announce the new key, so that
    /// devices fetch it.
    pub fn rotate_group_key(&mut self, delay: Duration) {
        let beacons = delay.as_micros() / self.schedule.beacon_interval().as_micros();
        let first = self.next_beacon.number.saturating_add(beacons as u32 + 1);
        self.keys.start_rotation(first);
    }

    /// Returns the key that [`Coordinator::rotate_group_key`] has announced, until it comes into
    /// force.
    pub fn next_group_key(&self) -> Option<GroupKey> {
        self.keys.next_group_key()
    }

    /// Secures a frame if the network is secured. For a beacon, `to` is [`Address::BROADCAST`].
    pub(super) fn secure_frame(&mut self, plain: FrameBytes, to: Address) -> Option<FrameBytes> {
        if !self.schedule.config().secured {
            return Some(plain);
        }
        let (key, index) = if to == Address::BROADCAST {
            let group = self.keys.current_group_key();
            (group.key, Some(group.index))
        } else {
            let short = self.devices.resolve(to)?;
            let entry = self.devices.get(short)?;
            let key = self
                .keys
                .link_key(entry.address, short, entry.active_generation);
            (key, None)
        };
        let counter = self.keys.take_frame_counter()?;
        (self.keys.context(&key, self.address)).secure(&plain, counter, index)
    }

    /// Returns the body of a secured frame if the frame is authentic and not a replay. The first
    /// frame under a newly issued key starts the device's association.
    pub(super) fn unsecure_frame<'b>(
        &mut self,
        header: &Header,
        secured_frame: &SecuredFrame<'_>,
        at: Instant,
        buffer: &'b mut FrameBytes,
    ) -> Option<Body<'b>> {
        let short = self.devices.resolve(header.source);
        let Some((short, &entry)) =
            short.and_then(|it| Some((it, self.devices.associated_or_joining(it)?)))
        else {
            self.reject_unknown_device(header.source);
            return None;
        };
        let sender = entry.address;
        let key = |generation| self.keys.link_key(sender, short, generation);
        let is_secured_with = |key: &Key| {
            let context = self.keys.context(key, sender);
            secured_frame
                .unsecure(Some(context), &mut FrameBytes::new())
                .is_some()
        };
        let is_under_new_key =
            entry.has_unused_key() && is_secured_with(&key(entry.issued_generation));
        let key = &key(if is_under_new_key {
            entry.issued_generation
        } else {
            entry.active_generation
        });
        let frame = secured_frame.unsecure(Some(self.keys.context(key, sender)), buffer);
        let (Some(Frame::Addressed(_, body)), true) =
            (frame, is_under_new_key || entry.is_associated())
        else {
            count(&mut self.counters.unauthentic);
            return None;
        };
        if is_under_new_key {
            if self.events.is_full() {
                count(&mut self.counters.overruns);
                return None;
            }
            self.devices.associate(short, at - self.origin);
            self.start_association(short, sender);
        } else if secured_frame.frame_counter <= entry.frame_counter {
            count(&mut self.counters.replays);
            return None;
        }
        self.devices.get_mut(short)?.frame_counter = secured_frame.frame_counter;
        Some(body)
    }
}
