//! From what a node will send to the slots that it needs.

use dsme_lora::{ChannelAccess, GtsRequirements, Schedule};
use micros::Duration;

use crate::{Profile, fragment};

/// The longest wait for a downlink slot, unless the node says otherwise.
const PULL_DELAY: Duration = Duration::from_secs(31);

/// Readings that share a frame may wait this long for a slot: two cycles of chapter 6.
/// Raising it fits more fast nodes and delays their readings.
const BATCH_DELAY: Duration = Duration::from_secs(62);

/// Health reports and repairs never wait longer than this for a slot.
const LONGEST_GAP: Duration = Duration::from_secs(1800);

/// Bytes besides the value: of a run's first reading, of each further one, and of a whole Data.
const RUN_OVERHEAD: usize = 13;
const ENTRY_OVERHEAD: usize = 4;
const DATA_OVERHEAD: usize = 48;
const DIGEST: usize = 32;

/// Whether the node or a consumer decides when a stream is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The node samples by its own clock and sends unasked.
    Push,
    /// The node samples when asked.
    Pull,
}

/// The traffic of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    /// Whether the stream is pushed or pulled.
    pub mode: Mode,
    /// The mean time between samples, or between requests.
    pub interval: Duration,
    /// The longest value, in bytes.
    pub size: u16,
}

impl Load {
    /// Of the 1 % that the law allows, what the MAC's ledger and the health reports leave.
    pub const USABLE_DUTY_PPM: u64 = 9_000;

    /// The same stream from a node that signs its readings.
    pub fn signed(self) -> Self {
        let size = self
            .size
            .saturating_add(crate::limits::SIGNATURE_LEN as u16);
        Self { size, ..self }
    }

    /// About how many bytes one reading takes on the air, alone.
    pub fn packet_len(&self, profile: &Profile) -> usize {
        let overhead = match (profile.uses_batches(), profile.digest) {
            (true, _) => RUN_OVERHEAD,
            (false, true) => DATA_OVERHEAD + DIGEST,
            (false, false) => DATA_OVERHEAD,
        };
        usize::from(self.size) + overhead
    }

    /// About how many frames one reading takes.
    pub fn frames_per_reading(&self, profile: &Profile, schedule: &Schedule) -> u64 {
        fragment::count(self.packet_len(profile), schedule.max_payload()) as u64
    }

    /// About how many readings can share a frame: at least 1.
    pub fn readings_per_frame(&self, profile: &Profile, schedule: &Schedule) -> u64 {
        let room = schedule.max_payload().saturating_sub(RUN_OVERHEAD);
        let fitting = room / (usize::from(self.size) + ENTRY_OVERHEAD);
        if profile.uses_batches() {
            fitting.max(1) as u64
        } else {
            1
        }
    }

    /// Checks that a node's duty limit can carry these streams. If it cannot, gives the share of the
    /// time, in parts per million, for which the node would have to send.
    ///
    /// Only a node that must keep up can fail. Without custody an overload is an experiment, and
    /// the consumer of a pull stream can be told to wait.
    pub fn check_duty(loads: &[Self], profile: &Profile, schedule: &Schedule) -> Result<(), u64> {
        let must_keep_up = profile.custody
            && profile.mac.duty_limit
            && profile.mapping.data_up == ChannelAccess::Slot;
        let duty = (loads.iter())
            .filter(|load| must_keep_up && load.mode == Mode::Push)
            .map(|load| load.duty_ppm(profile, schedule))
            .fold(0, u64::saturating_add);
        (duty <= Self::USABLE_DUTY_PPM).then_some(()).ok_or(duty)
    }

    /// About the share of the time, in parts per million, for which a node must send this stream
    /// in its slots, with every frame full, if it is to lose nothing.
    fn duty_ppm(&self, profile: &Profile, schedule: &Schedule) -> u64 {
        let (size, room) = (usize::from(self.size), schedule.max_payload());
        let frames = self.frames_per_reading(profile, schedule);
        let fit = |extra: &usize| {
            let size = (size + extra * (size + ENTRY_OVERHEAD)) as u16;
            profile.uses_batches()
                && Self { size, ..*self }.frames_per_reading(profile, schedule) == 1
        };
        let sharers = 1 + (1..).take_while(fit).count();
        let last = (sharers * (size + ENTRY_OVERHEAD)).saturating_sub((frames as usize - 1) * room);
        let airtime = schedule.payload_airtime(room) * (frames - 1)
            + schedule.payload_airtime(last.min(room));
        (airtime * 1_000_000 / (self.interval * sharers as u64).as_micros()).as_micros()
    }

    /// The longest gap between uplink slots that carries this many streams like it.
    fn gap(&self, profile: &Profile, schedule: &Schedule, streams: u64) -> Duration {
        let (frames, interval) = (
            self.frames_per_reading(profile, schedule),
            self.interval / streams,
        );
        if frames > 1 {
            // Each fragment waits for the last one's acknowledgement, so leave time for resends.
            return interval / (2 * frames);
        }
        let batched = interval * self.readings_per_frame(profile, schedule) / 2;
        interval.max(batched.min(BATCH_DELAY))
    }
}

/// The slots that a gateway leases to a node with these streams.
pub fn gts_requirements(
    profile: &Profile,
    schedule: &Schedule,
    loads: &[Load],
    max_delay: Option<Duration>,
    first_slot: Option<u16>,
) -> GtsRequirements {
    let mapping = &profile.mapping;
    let in_slot = |access| access == Some(ChannelAccess::Slot);
    let produces = !loads.is_empty() || profile.custody;
    let consumes = mapping.interest_up.is_some();
    let is_asked = loads.iter().any(|load| load.mode == Mode::Pull)
        || (produces && mapping.indication.is_some());
    let sends = (produces
        && (mapping.data_up == ChannelAccess::Slot || in_slot(mapping.indication)))
        || in_slot(mapping.interest_up);
    let owns_down = (is_asked && mapping.interest_down == ChannelAccess::Slot)
        || (consumes && mapping.data_down == ChannelAccess::Slot && !mapping.broadcast_data);

    if !profile.custody {
        let cycle = GtsRequirements::EVERY_MULTISUPERFRAME;
        let too_short = max_delay.filter(|&delay| delay < schedule.multisuperframe());
        return GtsRequirements {
            uplink_gap: sends.then_some(cycle),
            downlink_gap: owns_down.then_some(too_short.unwrap_or(cycle)),
            preferred_uplink_gap: None,
            shared_downlink: false,
            first_gts: first_slot,
        };
    }

    let streams = loads.len() as u64;
    let gaps = loads.iter().map(|it| it.gap(profile, schedule, streams));
    let gap = gaps.fold(LONGEST_GAP, Duration::min);
    let shortest = loads.iter().map(|load| load.interval).min();
    let shortest = shortest.unwrap_or(LONGEST_GAP);
    if is_asked || consumes {
        let delay = max_delay.unwrap_or(PULL_DELAY);
        let delay = delay.min(shortest.max(schedule.multisuperframe()));
        return GtsRequirements {
            uplink_gap: sends.then_some(gap.min(delay)),
            downlink_gap: owns_down.then_some(delay),
            preferred_uplink_gap: None,
            shared_downlink: false,
            first_gts: first_slot,
        };
    }
    let delay = max_delay.unwrap_or(shortest.max(PULL_DELAY));
    GtsRequirements {
        uplink_gap: sends.then_some(gap),
        downlink_gap: (mapping.interest_down == ChannelAccess::Slot).then_some(delay),
        preferred_uplink_gap: sends.then_some(gap / 2),
        shared_downlink: true,
        first_gts: first_slot,
    }
}
