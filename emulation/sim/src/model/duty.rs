//! Measures a transmitter's airtime in each sub-band over a sliding hour.
//!
//! The measurement is taken at the antenna, and shares no code with the MAC's duty ledger, so it is
//! an independent check of that ledger. It takes only the table of sub-bands from the region.

use std::collections::VecDeque;
use std::ops::Range;

use dsme_lora::Region;
use micros::{Duration, Instant};

/// The window over which a duty limit applies.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// Returns the name and the hourly airtime limit of each of the region's sub-bands, and then of
/// "other", which stands for every other frequency.
pub(crate) fn bands(region: &Region) -> impl Iterator<Item = (&'static str, Duration)> {
    let listed = region.sub_bands.iter().map(|it| (it.name, it.hourly_limit));
    listed.chain([("other", region.other_hourly_limit)])
}

/// The last hour of transmissions in one sub-band.
#[derive(Default)]
struct Window {
    /// The airtime that a transmitter may use in any hour.
    limit: Duration,
    frames: VecDeque<Range<Instant>>,
    /// The total airtime of `frames`.
    total_airtime: Duration,
    /// The airtime of the busiest hour so far.
    peak: Duration,
}

/// One transmitter's airtime, by sub-band.
pub(crate) struct DutyMeter {
    region: &'static Region,
    /// One window for each of the region's [`bands`].
    windows: Vec<Window>,
}

impl DutyMeter {
    pub(crate) fn new(region: &'static Region) -> Self {
        let window = |(_, limit)| Window {
            limit,
            ..Window::default()
        };
        Self {
            region,
            windows: bands(region).map(window).collect(),
        }
    }

    /// Records a transmission. Transmissions in a sub-band must be recorded in order of time.
    pub(crate) fn record(&mut self, frequency_hz: u32, frame: Range<Instant>) {
        let band = self.band_of(frequency_hz);
        let window = &mut self.windows[band];
        // The busiest hour always ends where a frame ends, so only those hours are examined.
        let opens = frame.end - HOUR;
        window.total_airtime += frame.end - frame.start;
        window.frames.push_back(frame);
        while let Some(old) = window.frames.pop_front_if(|old| old.end <= opens) {
            window.total_airtime -= old.end - old.start;
        }
        let outside = window
            .frames
            .front()
            .map_or(Duration::ZERO, |old| opens - old.start);
        window.peak = window.peak.max(window.total_airtime - outside);
    }

    /// Returns the first time from `at` on at which a frame with this airtime keeps to the duty
    /// limit.
    pub(crate) fn earliest_legal_start(
        &self,
        frequency_hz: u32,
        at: Instant,
        airtime: Duration,
    ) -> Instant {
        let window = &self.windows[self.band_of(frequency_hz)];
        let mut excess = window.total_airtime + airtime - window.limit;
        let mut legal = at;
        for old in &window.frames {
            if excess == Duration::ZERO {
                break;
            }
            excess -= old.end - old.start;
            legal = legal.max(old.end + HOUR);
        }
        legal
    }

    /// Returns the airtime in the busiest hour so far. `band` is an index into [`bands`].
    pub(crate) fn peak(&self, band: usize) -> Duration {
        self.windows[band].peak
    }

    /// Returns the index in [`bands`] of the sub-band that contains the frequency.
    fn band_of(&self, frequency_hz: u32) -> usize {
        let sub_bands = self.region.sub_bands;
        let listed = sub_bands
            .iter()
            .position(|it| it.hz.contains(&frequency_hz));
        listed.unwrap_or(sub_bands.len())
    }
}

#[cfg(test)]
mod tests {
    use dsme_lora::region::eu868::EU868;

    use super::*;

    fn second(count: u64) -> Instant {
        Instant::ZERO + Duration::from_secs(count)
    }

    /// The MAC reads the same table, so a mistake in it would otherwise pass the meter's check.
    #[test]
    fn the_sub_bands_of_eu868_are_those_of_en_300_220() {
        let ranges = EU868.sub_bands.iter().map(|it| it.hz.clone());
        assert!(ranges.eq([
            865_000_000..868_000_000,
            868_000_000..868_600_000,
            869_400_000..869_650_000,
        ]));
        let limits = bands(&EU868).map(|(_, limit)| limit);
        assert!(limits.eq([HOUR / 100, HOUR / 100, HOUR / 10, HOUR / 1000]));
    }

    #[test]
    fn the_busiest_hour_may_start_anywhere() {
        let mut meter = DutyMeter::new(&EU868);
        for start in [3000, 3500, 4000, 6595, 20_000] {
            meter.record(865_100_000, second(start)..second(start + 10));
        }
        meter.record(869_525_000, second(0)..second(1));
        assert_eq!(
            [0, 1, 2, 3].map(|band| meter.peak(band).as_secs()),
            [35, 0, 1, 0]
        );
    }

    #[test]
    fn a_spent_band_opens_when_enough_has_aged_out() {
        let mut meter = DutyMeter::new(&EU868);
        meter.record(868_100_000, second(0)..second(5));
        meter.record(868_300_000, second(100)..second(130));
        let earliest =
            |hz, length| meter.earliest_legal_start(hz, second(200), Duration::from_secs(length));
        assert_eq!(earliest(868_500_000, 1), second(200));
        assert_eq!(earliest(868_500_000, 2), second(3605));
        assert_eq!(earliest(868_500_000, 7), second(3730));
        assert_eq!(earliest(867_100_000, 7), second(200));
    }
}
