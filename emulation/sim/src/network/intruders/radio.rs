//! Simulates an intruder with one transmitter, who ignores the duty limit and does not listen
//! before sending.
//!
//! The intruder receives every frame on every channel, and knows the whole frame as soon as it
//! starts. It can therefore send a substitute at the same moment, which no real radio could.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dsme_lora::radio::{FrameBytes, Operation};
use dsme_lora::{Schedule, airtime};
use micros::{Duration, Instant};
use trust::handshake::edhoc::InitiatorWaitM2;
use trust::{SecretKey, SoftwareCrypto};

use super::forgery::{
    self, ACK, ASSOCIATION_REQUEST, BEACON, COMMAND, DATA, ForgedSecurity, FrameFields,
};
use crate::model::air::{Air, Channel, Transmission};
use crate::model::random::Random;
use crate::scenario::{IntruderSpec, RadioAttack};

/// The size of each collection of recorded frames. When one is full, its oldest frame is dropped.
const MAX_RECORDED_FRAMES: usize = 64;

/// The CAP starts after the first slot of its superframe. A frame that starts at most this many
/// slots after that still ends within the CAP.
const CAP_SLOTS: u64 = 7;

/// The type, destination and source that a series of frames has in common.
type Flow = (u16, Vec<u8>, Vec<u8>);

/// An intruder that replays, alters or forges frames, or floods the gateway with association
/// requests.
pub(crate) struct RadioIntruder {
    /// The number of the intruder's radio.
    pub id: usize,
    attack: RadioAttack,
    spec: IntruderSpec,
    schedule: Schedule,
    random: Random,
    /// The frames to send, by start time. A frame that falls due while another is being sent is
    /// dropped.
    scheduled: BTreeMap<Instant, (Channel, FrameBytes)>,
    is_sending: bool,
    /// The start time and channel of the last beacon.
    beacon: (Instant, Channel),
    /// Recorded frames for replay, by flow.
    flows: BTreeMap<Flow, VecDeque<FrameBytes>>,
    /// Recorded frames that nodes have sent in the CAP.
    cap_frames: VecDeque<FrameBytes>,
    /// The end of the last frame that requested an acknowledgement.
    ack_requested_at: Instant,
    /// The delay from such a frame to its acknowledgement, once that has been observed.
    turnaround: Option<Duration>,
    /// The extended addresses that a flood has used since the last beacon.
    fake_addresses: BTreeSet<[u8; 8]>,
    /// The number of frames sent.
    pub frames_sent: u64,
}

fn record_frame(collection: &mut VecDeque<FrameBytes>, frame: &[u8]) {
    if collection.len() == MAX_RECORDED_FRAMES {
        collection.pop_front();
    }
    collection.extend(FrameBytes::from_slice(frame));
}

/// Picks one of the recorded frames at random.
fn pick_recorded(collection: &VecDeque<FrameBytes>, random: &mut Random) -> Option<FrameBytes> {
    let index = random.bits().checked_rem(collection.len() as u64)?;
    collection.get(index as usize).cloned()
}

fn end_of(frame: &Transmission) -> Instant {
    frame.start + airtime(frame.channel.spreading_factor, frame.bytes.len())
}

impl RadioIntruder {
    pub(crate) fn new(
        id: usize,
        attack: RadioAttack,
        spec: IntruderSpec,
        schedule: Schedule,
        random: Random,
    ) -> Self {
        Self {
            id,
            attack,
            spec,
            schedule,
            random,
            scheduled: BTreeMap::new(),
            is_sending: false,
            beacon: Default::default(),
            flows: BTreeMap::new(),
            cap_frames: VecDeque::new(),
            ack_requested_at: Instant::ZERO,
            turnaround: None,
            fake_addresses: BTreeSet::new(),
            frames_sent: 0,
        }
    }

    pub(crate) fn next_at(&self) -> Instant {
        (self.scheduled.first_key_value()).map_or(Instant::NEVER, |(at, _)| *at)
    }

    /// Starts the transmission that is due, if there is one.
    pub(crate) fn step(&mut self, now: Instant, air: &mut Air) {
        let due = self
            .scheduled
            .first_entry()
            .filter(|first| *first.key() <= now);
        if let Some((channel, frame)) = due.map(|first| first.remove())
            && !std::mem::replace(&mut self.is_sending, true)
        {
            self.frames_sent += 1;
            air.start(now, self.id, now, channel, Operation::Transmit(frame));
        }
    }

    pub(crate) fn handle_sent(&mut self) {
        self.is_sending = false;
    }

    /// Reacts to a frame of the site at the moment that it starts. The intruder listens from the
    /// start of the run, also while it is not active.
    pub(crate) fn overhear(&mut self, frame: &Transmission, is_from_gateway: bool) {
        let Some(fields) = FrameFields::parse(&frame.bytes) else {
            return;
        };
        if fields.kind() == BEACON {
            self.beacon = (frame.start, frame.channel);
        }
        let attacks = self.random.chance(self.spec.probability);
        let substitute = match self.attack {
            RadioAttack::Replay => self.replay(frame, &fields, is_from_gateway),
            RadioAttack::Alter => forgery::altered(&frame.bytes, self.random.bits()),
            RadioAttack::ForgeBeacon => self.forge_beacon(&fields),
            RadioAttack::ForgeAck => self.forge_ack(frame, &fields, attacks && !is_from_gateway),
            RadioAttack::JoinFlood(interval) => return self.flood(frame, &fields, interval),
        };
        self.send(frame.start, frame.channel, substitute.filter(|_| attacks));
    }

    /// Schedules a frame, if there is one and the intruder is active at `at`.
    fn send(&mut self, at: Instant, channel: Channel, frame: Option<FrameBytes>) {
        if let Some(frame) = frame.filter(|_| self.spec.active.contains(&at)) {
            self.scheduled.insert(at, (channel, frame));
        }
    }

    /// Returns the time from the start of one CAP to the start of the next.
    fn cap_period(&self) -> Duration {
        match self.schedule.config().cap_reduction {
            true => self.schedule.multisuperframe(),
            false => self.schedule.superframe(),
        }
    }

    /// Schedules a frame at a random time in CAP number `cap`, counted from the last beacon.
    fn send_in_cap(&mut self, cap: u64, frame: Option<FrameBytes>) {
        let ((beacon, channel), slot) = (self.beacon, self.schedule.slot());
        let offset = slot + self.random.up_to(slot * CAP_SLOTS);
        self.send(beacon + self.cap_period() * cap + offset, channel, frame);
    }

    /// Draws one CAP of the current beacon interval, and returns its number for
    /// [`Self::send_in_cap`].
    fn random_cap(&mut self) -> u64 {
        let caps = self.schedule.beacon_interval().as_micros() / self.cap_period().as_micros();
        self.random.bits() % caps
    }

    /// Returns security fields for half of the forgeries of a secured frame. The other half go out
    /// unsecured.
    fn maybe_forge_security(&mut self, fields: &FrameFields<'_>) -> Option<ForgedSecurity> {
        let security = fields.forge_security(self.random.bits() as u32);
        security.filter(|_| self.random.chance(0.5))
    }

    /// Records a frame, and returns an earlier frame of the same flow. A beacon also triggers the
    /// replay of a frame in a CAP.
    fn replay(
        &mut self,
        frame: &Transmission,
        fields: &FrameFields<'_>,
        is_from_gateway: bool,
    ) -> Option<FrameBytes> {
        if fields.kind() == BEACON {
            let (cap, old) = (
                self.random_cap(),
                pick_recorded(&self.cap_frames, &mut self.random),
            );
            self.send_in_cap(cap, old);
        } else if !is_from_gateway && frame.channel == self.beacon.1 {
            record_frame(&mut self.cap_frames, &frame.bytes);
        }
        let flow = (fields.kind(), fields.to.to_vec(), fields.from.to_vec());
        let earlier = self.flows.entry(flow).or_default();
        let old = pick_recorded(earlier, &mut self.random);
        record_frame(earlier, &frame.bytes);
        old
    }

    /// Returns a substitute for a beacon that acknowledges every slot.
    fn forge_beacon(&mut self, fields: &FrameFields<'_>) -> Option<FrameBytes> {
        if fields.kind() != BEACON {
            return None;
        }
        let config = self.schedule.config();
        let slots = usize::from(self.schedule.gts_count()) << (config.bo - config.mo);
        fields.acknowledging_all(slots, self.maybe_forge_security(fields).as_ref())
    }

    /// Attacks a frame that requests an acknowledgement: returns noise to send over it, and
    /// schedules the acknowledgement that the gateway would have sent. Every frame is also used to
    /// measure `turnaround`, even if `attacks` is false.
    fn forge_ack(
        &mut self,
        frame: &Transmission,
        fields: &FrameFields<'_>,
        attacks: bool,
    ) -> Option<FrameBytes> {
        if fields.kind() == ACK {
            self.turnaround
                .get_or_insert(frame.start - self.ack_requested_at);
        }
        if !fields.wants_ack() {
            return None;
        }
        self.ack_requested_at = end_of(frame);
        let at = self.ack_requested_at + self.turnaround.filter(|_| attacks)?;
        let ack = fields.acknowledgement(self.maybe_forge_security(fields).as_ref());
        self.send(at, frame.channel, ack);
        forgery::noise(&frame.bytes)
    }

    /// Sends association requests, each from a new random address, and starts an EDHOC handshake
    /// for each that is granted. The intruder acknowledges nothing, so the gateway repeats its
    /// answers.
    fn flood(&mut self, frame: &Transmission, fields: &FrameFields<'_>, interval: Duration) {
        let sequence = self.random.bits() as u8;
        if fields.kind() == BEACON {
            self.fake_addresses.clear();
            let mut elapsed = self.random.exponential(interval);
            while elapsed < self.schedule.beacon_interval() {
                elapsed += self.random.exponential(interval);
                let (fake_address, cap) = (self.random.bits().to_le_bytes(), self.random_cap());
                let request = FrameFields::for_gateway(
                    COMMAND,
                    fields.pan,
                    &fake_address,
                    sequence,
                    &ASSOCIATION_REQUEST,
                );
                self.send_in_cap(cap, request.emit());
                self.fake_addresses.insert(fake_address);
            }
        } else if let Some(short) = fields.granted_address()
            && self.fake_addresses.remove(fields.to)
        {
            let ephemeral = SecretKey::ephemeral(&mut || self.random.bits());
            let opening =
                InitiatorWaitM2::new(&SoftwareCrypto, ephemeral).and_then(|(_, message)| {
                    FrameFields::for_gateway(DATA, fields.pan, &short, sequence, &message).emit()
                });
            let cap = (frame.start - self.beacon.0).as_micros() / self.cap_period().as_micros();
            self.send_in_cap(cap + 1, opening);
        }
    }
}
