//! The times of the feed: broadcasts in a burst at the end of each CAP.
//!
//! They start with backoff periods, so that a contender's CAD sees each preamble, and follow one
//! another too closely for its contention window.

use micros::Duration;

use crate::schedule::Schedule;

/// A burst can fill one part in this many of all time: a little more than the duty limit allows.
const TIME_SHARE: u64 = 9;

impl Schedule {
    /// Backoff periods from one frame of a burst to the next.
    fn feed_pitch(&self) -> u64 {
        let frame = self.longest_airtime() + self.guard();
        frame
            .as_micros()
            .div_ceil(self.backoff_period().as_micros())
    }

    /// The frames in a burst, which leaves at least half of the CAP.
    fn burst(&self) -> u64 {
        let wanted = (self.cap_spacing().as_micros())
            .div_ceil(self.longest_airtime().as_micros() * TIME_SHARE);
        wanted.min(self.periods_per_cap() / 2 / self.feed_pitch())
    }

    /// The mean time from one chance for a frame of the feed to the next.
    pub(crate) fn feed_spacing(&self) -> Duration {
        self.cap_spacing() / self.burst()
    }

    /// When the first frame of the feed after `time` can start.
    pub(crate) fn feed_after(&self, time: Duration) -> Duration {
        let (per_cap, pitch) = (self.periods_per_cap(), self.feed_pitch());
        let period = self.period_after(time);
        let end = (period / per_cap + 1) * per_cap;
        self.period_start(match (end - period) / pitch {
            0 => end + per_cap - pitch * self.burst(),
            left => end - pitch * left.min(self.burst()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::Orders;

    #[test]
    fn under_every_schedule_feed_frames_lie_apart_in_the_second_half_of_a_cap() {
        let mut schedules = 0;
        for code in 0..6 * 10 * 4 * 2u32 {
            let (so, later) = ((code / 6 % 10) as u8, (code / 60 % 4) as u8);
            let Ok(schedule) = Schedule::new(Orders {
                spreading_factor: 7 + (code % 6) as u8,
                so,
                mo: so + later,
                bo: so + later,
                cap_reduction: code >= 240,
                secured: true,
                ..Orders::PAPER
            }) else {
                continue;
            };
            schedules += 1;
            let mut start = schedule.feed_after(Duration::ZERO);
            for _ in 0..40 {
                let (cap, end) = (schedule.cap_at(start), start + schedule.longest_airtime());
                assert!(start - cap.start >= cap.end - start && end <= cap.end);
                assert_eq!(schedule.feed_after(start - Duration::from_micros(1)), start);
                start = schedule.feed_after(start);
                assert!(start >= end + schedule.guard());
            }
        }
        assert!(schedules > 100, "{schedules}");
    }
}
