//! Admission: whether a node's duty limit can carry its streams, and which slots they need.
//!
//! A gateway applies these rules to each registration, and the `capacity` crate applies the same
//! ones to a whole site for the simulator and the planner.
//!
//! Slots are reserved for a node's whole life, during which its reading numbers grow. The sizes here
//! are therefore allowances, a few bytes above the typical sizes that `capacity` measures.

use dsme_lora::{Band, ChannelAccess, GtsRequirements, Region, Schedule};
use micros::Duration;

use crate::fragment;
use crate::limits::SIGNATURE_LEN;
use crate::profile::Profile;

/// The time between two health reports of a node, in a profile with custody.
pub const HEALTH_REPORT_INTERVAL: Duration = Duration::from_secs(3600);

/// The most readings that a node puts into one frame.
pub const MAX_BATCH_READINGS: usize = 20;

/// The longest wait for a downlink slot of a pull node that declares no `max_delay`.
const DEFAULT_PULL_DELAY: Duration = Duration::from_secs(31);

/// The longest wait for a slot of readings that share a frame: two multi-superframes of the paper's
/// chapter 6. Raising it fits more fast nodes into a schedule, and delays their readings.
const MAX_BATCH_DELAY: Duration = Duration::from_secs(62);

/// The longest time between a node's uplink slots, which bounds the delay of health reports and
/// resent readings.
const MAX_UPLINK_GAP: Duration = Duration::from_secs(1800);

/// The bytes allowed for a batch's first reading besides its value: the header octet, the largest
/// reading number, a UTC timestamp and a length.
const BATCH_ALLOWANCE: usize = 13;

/// The bytes allowed for each further reading of a batch besides its value: the header octet, and a
/// time of up to five hours since the previous reading.
const ENTRY_ALLOWANCE: usize = 4;

/// The bytes allowed for an uncompressed Data packet besides its value, with short names and an
/// empty signature.
const DATA_ALLOWANCE: usize = 48;

/// The length of a SHA-256 digest.
const DIGEST_LEN: usize = 32;

/// What makes a node sample a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The node samples by its own clock, and sends each reading without being asked.
    Push,
    /// The node samples when a consumer asks for a reading.
    Pull,
}

/// The traffic of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    /// Whether the stream is pushed or pulled.
    pub mode: Mode,
    /// The mean time between samples, or between requests.
    pub interval: Duration,
    /// The length of the longest value, in bytes.
    pub size: u16,
}

impl Load {
    /// Returns the share of the time, in parts per million, for which a node may transmit readings.
    /// It is nine tenths of the region's duty limit. The rest is left for health reports and for
    /// the margin of the MAC's duty ledger.
    pub fn usable_duty_ppm(region: &Region) -> u64 {
        // Microseconds of airtime in each second are parts per million.
        (region.hourly_limit(Band::Uplink) * 9 / 10 / 3600).as_micros()
    }

    /// Returns the same stream as sent by a node that signs its readings.
    pub fn signed(self) -> Self {
        let size = self.size.saturating_add(SIGNATURE_LEN as u16);
        Self { size, ..self }
    }

    /// Returns the bytes allowed for a packet with one reading.
    pub fn packet_len(&self, profile: &Profile) -> usize {
        let overhead = match (profile.uses_batches(), profile.digest) {
            (true, _) => BATCH_ALLOWANCE,
            (false, true) => DATA_ALLOWANCE + DIGEST_LEN,
            (false, false) => DATA_ALLOWANCE,
        };
        usize::from(self.size) + overhead
    }

    /// Returns the number of frames that a packet of [`Load::packet_len`] bytes takes.
    pub fn frames_per_reading(&self, profile: &Profile, schedule: &Schedule) -> u64 {
        fragment::count(self.packet_len(profile), schedule.max_payload()) as u64
    }

    /// Returns the number of readings that can share a frame, which is at least 1.
    pub fn readings_per_frame(&self, profile: &Profile, schedule: &Schedule) -> u64 {
        if !profile.uses_batches() {
            return 1;
        }
        let room = schedule.max_payload().saturating_sub(BATCH_ALLOWANCE);
        (room / (usize::from(self.size) + ENTRY_ALLOWANCE)).max(1) as u64
    }

    /// Checks that a node's duty limit can carry these streams. If it cannot, the error is the share
    /// of the time, in parts per million, for which the node would have to send.
    ///
    /// Only pushed streams with custody count, because only they must deliver every reading.
    /// Without custody, an experiment may overload a node on purpose. The consumer of a pull stream
    /// can be told to wait.
    pub fn check_duty(loads: &[Self], profile: &Profile, schedule: &Schedule) -> Result<(), u64> {
        let uses_slots = profile.mapping.data_up == ChannelAccess::Slot;
        let must_keep_up = profile.custody && profile.mac.duty_limit && uses_slots;
        let duty = (loads.iter())
            .filter(|load| must_keep_up && load.mode == Mode::Push)
            .map(|load| load.duty_ppm(profile, schedule))
            .fold(0, u64::saturating_add);
        (duty <= Self::usable_duty_ppm(schedule.region()))
            .then_some(())
            .ok_or(duty)
    }

    /// Returns the approximate share of the time, in parts per million, for which a node must send
    /// to lose none of this stream's readings, if it fills every frame.
    fn duty_ppm(&self, profile: &Profile, schedule: &Schedule) -> u64 {
        let (size, room) = (usize::from(self.size), schedule.max_payload());
        let entry_len = size + ENTRY_ALLOWANCE;
        let fits_one_frame = |further: &usize| {
            let size = (size + further * entry_len) as u16;
            let batch = Self { size, ..*self };
            profile.uses_batches() && batch.frames_per_reading(profile, schedule) == 1
        };
        let readings = 1 + (1..).take_while(fits_one_frame).count();
        let full_frames = self.frames_per_reading(profile, schedule) - 1;
        let last_len = (readings * entry_len).saturating_sub(full_frames as usize * room);
        let airtime = schedule.payload_airtime(room) * full_frames
            + schedule.payload_airtime(last_len.min(room));
        (airtime * 1_000_000 / (self.interval * readings as u64).as_micros()).as_micros()
    }

    /// Returns the longest gap between uplink slots that can carry a node's `streams`, if all of
    /// them were like this one.
    fn max_uplink_gap(&self, profile: &Profile, schedule: &Schedule, streams: u64) -> Duration {
        let frames = self.frames_per_reading(profile, schedule);
        let interval = self.interval / streams;
        if frames > 1 {
            // Each fragment waits for the previous one's acknowledgement, so leave time for resends.
            return interval / (2 * frames);
        }
        // Readings may wait for a slot until half a frame is full, but no longer than
        // `MAX_BATCH_DELAY`.
        let half_a_batch = interval * self.readings_per_frame(profile, schedule) / 2;
        interval.max(half_a_batch.min(MAX_BATCH_DELAY))
    }
}

/// Returns the slots that a gateway requests from its MAC for a node with these streams.
///
/// `max_delay` is the longest wait for a downlink slot that the node has declared, and `first_slot`
/// is the GTS at which the search for free slots starts.
pub fn gts_requirements(
    profile: &Profile,
    schedule: &Schedule,
    loads: &[Load],
    max_delay: Option<Duration>,
    first_slot: Option<u16>,
) -> GtsRequirements {
    let mapping = &profile.mapping;
    let in_slot = |access| access == Some(ChannelAccess::Slot);
    // With custody, every node produces health reports.
    let produces = !loads.is_empty() || profile.custody;
    let consumes = mapping.interest_up.is_some();
    let is_pulled = loads.iter().any(|load| load.mode == Mode::Pull)
        || (produces && mapping.indication.is_some());
    let needs_uplink = in_slot(mapping.interest_up)
        || (produces && (mapping.data_up == ChannelAccess::Slot || in_slot(mapping.indication)));
    let needs_own_downlink = (is_pulled && mapping.interest_down == ChannelAccess::Slot)
        || (consumes && mapping.data_down == ChannelAccess::Slot && !mapping.broadcast_data);

    // As in the paper, a node without custody gets its slots in every multi-superframe. A
    // `max_delay` shorter than that cannot be met, and is passed on so that the allocator refuses
    // it.
    if !profile.custody {
        let every = GtsRequirements::EVERY_MULTISUPERFRAME;
        let too_short = max_delay.filter(|&delay| delay < schedule.multisuperframe());
        return GtsRequirements {
            uplink_gap: needs_uplink.then_some(every),
            downlink_gap: needs_own_downlink.then_some(too_short.unwrap_or(every)),
            preferred_uplink_gap: None,
            shared_downlink: false,
            first_gts: first_slot,
        };
    }

    let streams = loads.len() as u64;
    let gaps = loads
        .iter()
        .map(|it| it.max_uplink_gap(profile, schedule, streams));
    let gap = gaps.fold(MAX_UPLINK_GAP, Duration::min);
    let shortest_interval = loads.iter().map(|load| load.interval).min();
    let shortest_interval = shortest_interval.unwrap_or(MAX_UPLINK_GAP);

    // A node that exchanges requests and replies needs equally frequent slots in both directions.
    if is_pulled || consumes {
        let delay = max_delay.unwrap_or(DEFAULT_PULL_DELAY);
        let delay = delay.min(shortest_interval.max(schedule.multisuperframe()));
        return GtsRequirements {
            uplink_gap: needs_uplink.then_some(gap.min(delay)),
            downlink_gap: needs_own_downlink.then_some(delay),
            preferred_uplink_gap: None,
            shared_downlink: false,
            first_gts: first_slot,
        };
    }

    // A push node rarely receives anything, so it shares its downlink slot.
    let delay = max_delay.unwrap_or(shortest_interval.max(DEFAULT_PULL_DELAY));
    GtsRequirements {
        uplink_gap: needs_uplink.then_some(gap),
        downlink_gap: (mapping.interest_down == ChannelAccess::Slot).then_some(delay),
        preferred_uplink_gap: needs_uplink.then_some(gap / 2),
        shared_downlink: true,
        first_gts: first_slot,
    }
}
