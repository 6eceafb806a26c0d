//! A coordinator's keys, and which frames it believes.
//!
//! Every key is derived from a secret that lasts until the next start, and nothing here is stored.
//! So no power cut can make a frame counter repeat under one key.

use micros::{Duration, Instant, count};

use super::budget::Claim;
use super::members::Lane;
use super::queue::{Queued, State};
use super::{Coordinator, CoordinatorEvent};
use crate::cipher::{Aes, Key};
use crate::radio::FrameBytes;
use crate::service::{Extended, GroupKey, LinkKeys, Payload, SendError, Short};
use crate::wire::beacon::Element;
use crate::wire::security::{Lock, Sealed};
use crate::wire::{Address, Body, Frame, Header};

const LINK: u8 = 1;
const GROUP: u8 = 2;

pub(super) struct Keys {
    aes: Aes,
    secret: Key,
    /// Of the next frame, under whichever key.
    counter: u32,
    /// The generation of the group key.
    group: u16,
    /// The generation that follows it, and the first beacon under that.
    next: Option<(u16, u32)>,
}

impl Keys {
    pub fn new(aes: Aes, secret: Key) -> Self {
        Self {
            aes,
            secret,
            counter: 0,
            group: 0,
            next: None,
        }
    }

    /// AES is a pseudorandom function of one block, as SP 800-108 uses it.
    fn derive(&self, purpose: u8, address: Extended, short: Short, generation: u16) -> Key {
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
            key: self.derive(GROUP, Extended(0), Short::BROADCAST, generation),
        }
    }

    /// Changes the group key if beacon `number` is the time for it, or else announces the change.
    pub fn rotation(&mut self, number: u32) -> Option<Element<'static>> {
        if let Some((generation, _)) = self.next.take_if(|(_, first)| *first <= number) {
            self.group = generation;
        }
        let (generation, first) = self.next?;
        Some(Element::Rekey {
            index: self.group_key(generation).index,
            beacons: u16::try_from(first - number).unwrap_or(u16::MAX),
        })
    }
}

impl Coordinator<'_> {
    pub fn epoch(&self) -> u16 {
        self.epoch
    }

    /// A number that changes with each [`Coordinator::grant`] for a short address, and does not
    /// come again in this epoch. A request that quotes it cannot be replayed.
    pub fn challenge(&self, device: Short) -> Option<u16> {
        Some(self.members.candidate(device)?.generation)
    }

    /// Makes new keys for a device that has proved who it is, to be handed over in secret.
    /// `Associated` follows the first frame under them. Until then its old link key holds.
    pub fn grant(&mut self, device: Short) -> Option<LinkKeys> {
        let member = self.members.candidate_mut(device)?;
        member.generation = member.generation.checked_add(1)?;
        let link = (self.keys).derive(LINK, member.address, device, member.generation);
        self.bulletin.withdraw_notice(device);
        Some(LinkKeys {
            link,
            group: self.keys.group_key(self.keys.group),
            counter: self.keys.counter,
            beacon: self.bulletin.number,
        })
    }

    /// Answers a [`CoordinatorEvent::Open`] in the CAP, without protection. No event follows.
    pub fn send_open(&mut self, to: Short, payload: &[u8]) -> Result<(), SendError> {
        self.members.candidate(to).ok_or(SendError::Unknown)?;
        self.enqueue(to, State::Cap(None), payload, true).map(drop)
    }

    /// Replaces the group key after a delay. Until then beacons ask devices to fetch the new one.
    pub fn rotate(&mut self, delay: Duration) {
        let beacons = delay.as_micros() / self.schedule.beacon_interval().as_micros();
        let latest = self.keys.next.map_or(self.keys.group, |(next, _)| next);
        let first = self.bulletin.number.saturating_add(beacons as u32 + 1);
        self.keys.next = Some((latest.wrapping_add(1), first));
    }

    /// The key that [`Coordinator::rotate`] has announced, until it comes into force.
    pub fn next_group_key(&self) -> Option<GroupKey> {
        (self.keys.next).map(|(generation, _)| self.keys.group_key(generation))
    }

    /// Protects a frame if the network is secured. A beacon is for [`Address::BROADCAST`].
    pub(super) fn seal(&mut self, plain: FrameBytes, to: Address) -> Option<FrameBytes> {
        if !self.schedule.orders().secured {
            return Some(plain);
        }
        let (key, index) = if to == Address::BROADCAST {
            let group = self.keys.group_key(self.keys.group);
            (group.key, Some(group.index))
        } else {
            let short = self.members.resolve(to)?;
            let member = self.members.get(short)?;
            let key = self
                .keys
                .derive(LINK, member.address, short, member.session);
            (key, None)
        };
        let counter = self.keys.counter;
        // At the duty limit the counter lasts for over 60 years.
        self.keys.counter = counter.checked_add(1)?;
        let lock = Lock {
            aes: self.keys.aes,
            key: &key,
            sender: self.address,
        };
        lock.seal(&plain, counter, index)
    }

    /// The body of a frame that a device of this network has sealed, and not sent before.
    pub(super) fn unseal<'b>(
        &mut self,
        header: &Header,
        sealed: &Sealed<'_>,
        at: Instant,
        buffer: &'b mut FrameBytes,
    ) -> Option<Body<'b>> {
        let short = self.members.resolve(header.from);
        let Some((short, &member)) = short.and_then(|it| Some((it, self.members.candidate(it)?)))
        else {
            self.turn_away(header.from);
            return None;
        };
        let (aes, sender) = (self.keys.aes, member.address);
        let key = |generation| self.keys.derive(LINK, sender, short, generation);
        let fits = |key: &Key| {
            let lock = Lock { aes, key, sender };
            sealed.open(Some(lock), &mut FrameBytes::new()).is_some()
        };
        let fresh = member.is_granted() && fits(&key(member.generation));
        let key = &key(if fresh {
            member.generation
        } else {
            member.session
        });
        let frame = sealed.open(Some(Lock { aes, key, sender }), buffer);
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
            self.members.promote(short, at - self.origin);
            self.welcome(short, sender);
        } else if sealed.counter <= member.counter {
            count(&mut self.counters.replays);
            return None;
        }
        self.members.get_mut(short)?.counter = sealed.counter;
        Some(body)
    }

    /// Hands up a step of a handshake, while there is airtime to answer it. Anybody can have sent
    /// it, so it changes nothing for a device that has keys.
    pub(super) fn receive_open(
        &mut self,
        from: Short,
        sequence: u8,
        payload: &[u8],
        at: Instant,
    ) -> bool {
        let Some(&member) = self.members.candidate(from) else {
            count(&mut self.counters.strangers);
            return false;
        };
        if member.repeats.is_last(Lane::Open, sequence) {
            count(&mut self.counters.duplicates);
            return true;
        }
        let cushion = self.budget.cushion(self.members.allocator.downlinks(), at);
        if !self.budget.allows(Claim::Handshake, cushion / 2, at) || self.queue.is_busy_with_open()
        {
            count(&mut self.counters.refused_handshakes);
            return false;
        }
        let address = member.address;
        let taken = Payload::from_slice(payload).is_ok_and(|payload| {
            self.report(CoordinatorEvent::Open {
                from,
                address,
                payload,
            })
        });
        if let Some(member) = self.members.candidate_mut(from).filter(|_| taken) {
            member.repeats.note(Lane::Open, sequence);
        }
        taken
    }

    /// Starts an association, ending the CAP traffic of the one before.
    pub(super) fn welcome(&mut self, device: Short, address: Extended) {
        let stale = self.queue.waiting(Address::Short(device));
        stale.filter(|it| it.is_cap()).for_each(Queued::abandon);
        self.bulletin.withdraw_notice(device);
        count(&mut self.counters.associations);
        self.report(CoordinatorEvent::Associated { device, address });
    }
}
