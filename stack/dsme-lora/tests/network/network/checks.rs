//! Measurements of the frames on the air, which use nothing of the MAC's own accounting.

use micros::{Duration, Instant};

use super::{Network, hours};

impl Network {
    /// Checks that every uplink slot frame since `since` lies inside a slot that its sender holds
    /// now, by the coordinator's clock, and returns how many there were.
    #[track_caller]
    pub(crate) fn check_slots(&self, since: Instant) -> usize {
        let (schedule, clock) = (&self.schedule, &self.platforms[0]);
        let beacon = self.air.frames.iter().rfind(|it| it.is_beacon()).unwrap();
        let frames = self.air.frames.iter();
        let frames = frames.filter(|frame| frame.start >= since && frame.is_uplink_slot());
        let multisuperframe = schedule.multisuperframe().as_micros();
        let phase = |time| {
            let since_beacon =
                clock.local(time).as_micros() as i64 - clock.local(beacon.start).as_micros() as i64;
            Duration::from_micros(since_beacon.rem_euclid(multisuperframe as i64) as u64)
        };
        frames
            .inspect(|frame| {
                let allocation = self.nodes[frame.sender - 1].mac.allocation().unwrap();
                let start = schedule.gts_offset(allocation.uplink().unwrap().index());
                let slot = start..start + schedule.slot();
                assert!(slot.contains(&phase(frame.start)), "{frame:?}");
                assert!(slot.contains(&phase(frame.end)), "{frame:?}");
            })
            .count()
    }

    /// Returns the most airtime that a station has used in one band in any hour.
    pub(crate) fn busiest_hour(&self, station: usize, uplink_band: bool) -> Duration {
        let frames = self.sent(station, Instant::ZERO);
        let frames: Vec<_> = (frames.filter(|it| it.is_uplink_slot() == uplink_band)).collect();
        let (mut first, mut sum, mut most) = (0, Duration::ZERO, Duration::ZERO);
        for frame in &frames {
            sum += frame.end - frame.start;
            while frames[first].end + hours(1) < frame.start {
                sum -= frames[first].end - frames[first].start;
                first += 1;
            }
            most = most.max(sum);
        }
        most
    }
}
