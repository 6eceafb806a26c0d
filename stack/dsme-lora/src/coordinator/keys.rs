//! Derives a coordinator's link keys and group keys, and keeps its frame counter.
//!
//! Every key is derived from a secret that lasts until the next start, and nothing is stored in
//! flash. So no power cut can make a frame counter repeat under one key.

use micros::{Duration, Instant, count};

use super::budget::AirtimePriority;
use super::devices::DataKind;
use super::queue::{FrameState, QueuedFrame};
use super::{Coordinator, CoordinatorEvent};
use crate::cipher::{Aes, Key};
use crate::radio::FrameBytes;
use crate::service::{ExtendedAddress, GroupKey, LinkKeys, Payload, SendError, ShortAddress};
use crate::wire::beacon::Element;
use crate::wire::security::{SecuredFrame, SecurityContext};
use crate::wire::{Address, Body, Frame, Header};

const LABEL_LINK_KEY: u8 = 1;
const LABEL_GROUP_KEY: u8 = 2;

/// The source of all keys of one start of a coordinator.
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
    pub fn new(aes: Aes, secret: Key) -> Self {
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
        purpose: u8,
        address: ExtendedAddress,
        short: ShortAddress,
        generation: u16,
    ) -> Key {
        let fields = u128::from(purpose) << 96
            | u128::from(address.0) << 32
            | u128::from(short.0) << 16
            | u128::from(generation);
        let mut block = fields.to_be_bytes();
        (self.aes)(&self.secret, &mut block);
        block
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
    pub fn advance_rotation(&mut self, number: u32) -> Option<Element<'static>> {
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

impl Coordinator<'_> {
    /// Returns the number that identifies this start of the coordinator.
    pub fn epoch(&self) -> u16 {
        self.epoch
    }

    /// Returns the generation of the newest link key for a short address.
    ///
    /// It changes with each [`Coordinator::issue_keys`] and never repeats in this epoch, so a
    /// handshake message that quotes it cannot be replayed.
    pub fn key_generation(&self, device: ShortAddress) -> Option<u16> {
        Some(self.devices.candidate(device)?.issued_generation)
    }

    /// Issues a new link key for a device that has authenticated itself. The upper layer must hand
    /// the keys over confidentially.
    ///
    /// The device's old link key stays valid until its first frame under the new one, which
    /// produces [`CoordinatorEvent::Associated`].
    pub fn issue_keys(&mut self, device: ShortAddress) -> Option<LinkKeys> {
        let member = self.devices.candidate_mut(device)?;
        member.issued_generation = member.issued_generation.checked_add(1)?;
        let link = (self.keys).derive(
            LABEL_LINK_KEY,
            member.address,
            device,
            member.issued_generation,
        );
        self.next_beacon.withdraw_notice(device);
        Some(LinkKeys {
            link,
            group: self.keys.group_key(self.keys.group_generation),
            frame_counter: self.keys.frame_counter,
            next_beacon: self.next_beacon.number,
        })
    }

    /// Queues an unsecured CAP frame, to answer a [`CoordinatorEvent::Unsecured`]. No `Sent` event
    /// follows.
    pub fn send_unsecured(&mut self, to: ShortAddress, payload: &[u8]) -> Result<(), SendError> {
        self.devices.candidate(to).ok_or(SendError::NotAssociated)?;
        self.enqueue(to, FrameState::Cap(None), payload, true)
            .map(drop)
    }

    /// Replaces the group key after `delay`. Until then beacons announce the new key, so that
    /// devices fetch it.
    pub fn rotate_group_key(&mut self, delay: Duration) {
        let beacons = delay.as_micros() / self.schedule.beacon_interval().as_micros();
        let latest = self
            .keys
            .next_group
            .map_or(self.keys.group_generation, |(next, _)| next);
        let first = self.next_beacon.number.saturating_add(beacons as u32 + 1);
        self.keys.next_group = Some((latest.wrapping_add(1), first));
    }

    /// Returns the key that [`Coordinator::rotate_group_key`] has announced, until it comes into
    /// force.
    pub fn next_group_key(&self) -> Option<GroupKey> {
        (self.keys.next_group).map(|(generation, _)| self.keys.group_key(generation))
    }

    /// Secures a frame if the network is secured. For a beacon, `to` is [`Address::BROADCAST`].
    pub(super) fn secure_frame(&mut self, plain: FrameBytes, to: Address) -> Option<FrameBytes> {
        if !self.schedule.config().secured {
            return Some(plain);
        }
        let (key, index) = if to == Address::BROADCAST {
            let group = self.keys.group_key(self.keys.group_generation);
            (group.key, Some(group.index))
        } else {
            let short = self.devices.resolve(to)?;
            let member = self.devices.get(short)?;
            let key = self.keys.derive(
                LABEL_LINK_KEY,
                member.address,
                short,
                member.active_generation,
            );
            (key, None)
        };
        let counter = self.keys.frame_counter;
        // At the duty limit the counter lasts for over 60 years.
        self.keys.frame_counter = counter.checked_add(1)?;
        let lock = SecurityContext {
            aes: self.keys.aes,
            key: &key,
            sender: self.address,
        };
        lock.secure(&plain, counter, index)
    }

    /// Returns the body of a secured frame if it is authentic and no replay. The first frame under
    /// a newly issued key starts the device's association.
    pub(super) fn unsecure_frame<'b>(
        &mut self,
        header: &Header,
        sealed: &SecuredFrame<'_>,
        at: Instant,
        buffer: &'b mut FrameBytes,
    ) -> Option<Body<'b>> {
        let short = self.devices.resolve(header.source);
        let Some((short, &member)) = short.and_then(|it| Some((it, self.devices.candidate(it)?)))
        else {
            self.reject_unknown_device(header.source);
            return None;
        };
        let (aes, sender) = (self.keys.aes, member.address);
        let key = |generation| self.keys.derive(LABEL_LINK_KEY, sender, short, generation);
        let fits = |key: &Key| {
            let lock = SecurityContext { aes, key, sender };
            sealed
                .unsecure(Some(lock), &mut FrameBytes::new())
                .is_some()
        };
        let fresh = member.has_unused_key() && fits(&key(member.issued_generation));
        let key = &key(if fresh {
            member.issued_generation
        } else {
            member.active_generation
        });
        let frame = sealed.unsecure(Some(SecurityContext { aes, key, sender }), buffer);
        let (Some(Frame::Addressed(_, body)), true) = (frame, fresh || member.is_associated())
        else {
            count(&mut self.counters.unauthentic);
            return None;
        };
        if fresh {
            if self.events.is_full() {
                count(&mut self.counters.overruns);
                return None;
            }
            self.devices.associate(short, at - self.origin);
            self.start_association(short, sender);
        } else if sealed.frame_counter <= member.frame_counter {
            count(&mut self.counters.replays);
            return None;
        }
        self.devices.get_mut(short)?.frame_counter = sealed.frame_counter;
        Some(body)
    }

    /// Hands a handshake message to the upper layer, if there is airtime to answer it. Returns
    /// whether to acknowledge it.
    ///
    /// Anybody can have sent it, so it changes nothing for a device that has keys.
    pub(super) fn receive_unsecured(
        &mut self,
        from: ShortAddress,
        sequence: u8,
        payload: &[u8],
        at: Instant,
    ) -> bool {
        let Some(&member) = self.devices.candidate(from) else {
            count(&mut self.counters.strangers);
            return false;
        };
        if member
            .duplicates
            .is_duplicate(DataKind::Handshake, sequence)
        {
            count(&mut self.counters.duplicates);
            return true;
        }
        let cushion = self
            .budget
            .downlink_reserve(self.devices.allocator.downlink_count(), at);
        if !self
            .budget
            .allows(AirtimePriority::Handshake, cushion / 2, at)
            || self.queue.is_at_unsecured_limit()
        {
            count(&mut self.counters.refused_handshakes);
            return false;
        }
        let address = member.address;
        let taken = Payload::from_slice(payload).is_ok_and(|payload| {
            self.push_event(CoordinatorEvent::Unsecured {
                from,
                address,
                payload,
            })
        });
        if let Some(member) = self.devices.candidate_mut(from).filter(|_| taken) {
            member.duplicates.record(DataKind::Handshake, sequence);
        }
        taken
    }

    /// Reports a new association, and gives up the CAP frames of the device's previous one.
    pub(super) fn start_association(&mut self, device: ShortAddress, address: ExtendedAddress) {
        let stale = self.queue.waiting_for(Address::Short(device));
        stale
            .filter(|it| it.is_cap())
            .for_each(QueuedFrame::abandon);
        self.next_beacon.withdraw_notice(device);
        count(&mut self.counters.associations);
        self.push_event(CoordinatorEvent::Associated { device, address });
    }
}
