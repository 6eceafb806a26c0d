//! Measures a transmitter's airtime in each EU868 sub-band over a sliding hour.
//!
//! The measurement is taken at the antenna. It shares neither code nor limits with the MAC's duty
//! ledger, so that it is an independent check of that ledger.

use std::collections::VecDeque;
use std::ops::Range;

use micros::{Duration, Instant};

/// The window over which a duty limit applies.
pub const HOUR: Duration = Duration::from_secs(3600);

/// A frequency sub-band with its duty limit.
pub struct Band {
    /// The name under which the summary lists the sub-band.
    pub name: &'static str,
    hz: Range<u32>,
    /// The airtime that one transmitter may use in any hour (EN 300 220).
    pub budget: Duration,
}

const fn band(name: &'static str, hz: Range<u32>, budget_ms: u64) -> Band {
    Band {
        name,
        hz,
        budget: Duration::from_millis(budget_ms),
    }
}

/// The sub-bands of EU868 that the stack and LoRaWAN use. The last entry covers every other
/// frequency.
pub const BANDS: [Band; 4] = [
    band("865-868 MHz", 865_000_000..868_000_000, 36_000),
    band("868-868.6 MHz", 868_000_000..868_600_000, 36_000),
    band("869.4-869.65 MHz", 869_400_000..869_650_000, 360_000),
    band("other", 0..u32::MAX, 3_600),
];

/// Returns the index in [`BANDS`] of the sub-band that contains the frequency.
fn band_of(frequency_hz: u32) -> usize {
    BANDS
        .iter()
        .position(|band| band.hz.contains(&frequency_hz))
        .unwrap_or(BANDS.len() - 1)
}

/// The last hour of transmissions in one sub-band.
#[derive(Default)]
struct Window {
    frames: VecDeque<Range<Instant>>,
    /// The total airtime of `frames`.
    sum: Duration,
    /// The most airtime that any hour has held so far.
    peak: Duration,
}

/// One transmitter's airtime, by sub-band.
#[derive(Default)]
pub struct DutyMeter([Window; BANDS.len()]);

impl DutyMeter {
    /// Records a transmission. Transmissions in a sub-band must be recorded in order of time.
    pub fn record(&mut self, frequency_hz: u32, frame: Range<Instant>) {
        let window = &mut self.0[band_of(frequency_hz)];
        // The busiest hour always ends where a frame ends, so only those hours are examined.
        let opens = frame.end - HOUR;
        window.sum += frame.end - frame.start;
        window.frames.push_back(frame);
        while let Some(old) = window.frames.pop_front_if(|old| old.end <= opens) {
            window.sum -= old.end - old.start;
        }
        let outside = window
            .frames
            .front()
            .map_or(Duration::ZERO, |old| opens - old.start);
        window.peak = window.peak.max(window.sum - outside);
    }

    /// Returns the first time from `at` on at which a frame with this airtime keeps to the duty
    /// limit.
    pub fn earliest_legal_start(
        &self,
        frequency_hz: u32,
        at: Instant,
        airtime: Duration,
    ) -> Instant {
        let band = band_of(frequency_hz);
        let mut excess = self.0[band].sum + airtime - BANDS[band].budget;
        let mut legal = at;
        for old in &self.0[band].frames {
            if excess == Duration::ZERO {
                break;
            }
            excess -= old.end - old.start;
            legal = legal.max(old.end + HOUR);
        }
        legal
    }

    /// Returns the airtime in the busiest hour so far, for each of [`BANDS`].
    pub fn peaks(&self) -> [Duration; BANDS.len()] {
        self.0.each_ref().map(|window| window.peak)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(count: u64) -> Instant {
        Instant::ZERO + Duration::from_secs(count)
    }

    #[test]
    fn the_busiest_hour_may_start_anywhere() {
        let mut meter = DutyMeter::default();
        for start in [3000, 3500, 4000, 6595, 20_000] {
            meter.record(865_100_000, second(start)..second(start + 10));
        }
        meter.record(869_525_000, second(0)..second(1));
        assert_eq!(meter.peaks().map(Duration::as_secs), [35, 0, 1, 0]);
    }

    #[test]
    fn a_spent_band_opens_when_enough_has_aged_out() {
        let mut meter = DutyMeter::default();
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
