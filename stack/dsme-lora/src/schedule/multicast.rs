//! When multicast frames are sent: in a burst at the end of each CAP, without CSMA-CA.
//!
//! Each frame starts on a backoff period boundary, so a contending device's channel assessment sees
//! its preamble. The frames follow one another too closely for a contention window to fit between
//! them.

use micros::Duration;

use super::Schedule;

/// Bursts are sized to take one ninth of all time. That is a little more than a duty limit of 10 %
/// allows, so the duty limit and not the burst length sets the rate.
const BURST_TIME_DIVISOR: u64 = 9;

impl Schedule {
    /// Returns the number of backoff periods from one frame of a burst to the next.
    fn periods_per_multicast_frame(&self) -> u64 {
        let frame = self.max_frame_airtime() + self.guard();
        frame
            .as_micros()
            .div_ceil(self.backoff_period().as_micros())
    }

    /// Returns the number of frames in a burst. At least half of the CAP is left for contention.
    fn frames_per_burst(&self) -> u64 {
        let wanted = (self.cap_spacing().as_micros())
            .div_ceil(self.max_frame_airtime().as_micros() * BURST_TIME_DIVISOR);
        wanted.min(self.periods_per_cap() / 2 / self.periods_per_multicast_frame())
    }

    /// Returns the mean time between two opportunities to send a multicast frame.
    pub(crate) fn multicast_spacing(&self) -> Duration {
        self.cap_spacing() / self.frames_per_burst()
    }

    /// Returns the first network time after `time` at which a multicast frame can start.
    pub(crate) fn next_multicast_start(&self, time: Duration) -> Duration {
        let (per_cap, per_frame) = (self.periods_per_cap(), self.periods_per_multicast_frame());
        let period = self.period_after(time);
        let end = (period / per_cap + 1) * per_cap;
        self.period_start(match (end - period) / per_frame {
            0 => end + per_cap - per_frame * self.frames_per_burst(),
            left => end - per_frame * left.min(self.frames_per_burst()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::superframe::SuperframeConfig;

    #[test]
    fn under_every_schedule_multicast_frames_lie_apart_in_the_second_half_of_a_cap() {
        let mut schedules = 0;
        for code in 0..6 * 10 * 4 * 2u32 {
            let (so, later) = ((code / 6 % 10) as u8, (code / 60 % 4) as u8);
            let Ok(schedule) = Schedule::new(SuperframeConfig {
                spreading_factor: 7 + (code % 6) as u8,
                so,
                mo: so + later,
                bo: so + later,
                cap_reduction: code >= 240,
                secured: true,
                ..SuperframeConfig::PAPER
            }) else {
                continue;
            };
            schedules += 1;
            let mut start = schedule.next_multicast_start(Duration::ZERO);
            for _ in 0..40 {
                let (cap, end) = (schedule.cap_at(start), start + schedule.max_frame_airtime());
                assert!(start - cap.start >= cap.end - start && end <= cap.end);
                assert_eq!(
                    schedule.next_multicast_start(start - Duration::from_micros(1)),
                    start
                );
                start = schedule.next_multicast_start(start);
                assert!(start >= end + schedule.guard());
            }
        }
        assert!(schedules > 100, "{schedules}");
    }
}
