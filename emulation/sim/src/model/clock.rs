//! Models a board's clock, which starts from zero at each boot and runs slightly fast or slow.

use micros::{Duration, Instant};

use super::random::Random;

/// The specification of a clock crystal, from which each board's constant frequency error is drawn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Crystal {
    /// The error is drawn uniformly from `offset_ppm` plus or minus this many parts per million.
    pub drift_ppm: f64,
    /// The mean error in parts per million. A positive error makes the clock run fast.
    pub offset_ppm: f64,
}

/// Converts between true time and the local time of one board.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    /// The true time at which the clock showed zero.
    boot: Instant,
    /// The clock's relative error: the local seconds that it gains in each true second.
    frequency_error: f64,
}

impl Clock {
    /// Creates a clock with an error that is drawn from the crystal's specification.
    pub(crate) fn new(crystal: Crystal, random: &mut Random) -> Self {
        let ppm = crystal.offset_ppm + random.between(-crystal.drift_ppm, crystal.drift_ppm);
        Self {
            boot: Instant::ZERO,
            frequency_error: ppm * 1e-6,
        }
    }

    /// Sets the clock to zero, as a boot does.
    pub(crate) fn restart(&mut self, now: Instant) {
        self.boot = now;
    }

    /// Returns what the clock shows at the true time `at`.
    pub(crate) fn local_time(&self, at: Instant) -> Instant {
        let elapsed = (at - self.boot).as_micros();
        Instant::from_micros(
            elapsed.saturating_add_signed((elapsed as f64 * self.frequency_error) as i64),
        )
    }

    /// Returns the first true time at which the clock shows `local` or later.
    pub(crate) fn true_time(&self, local: Instant) -> Instant {
        // From 2^52 µs on, the floating-point estimate below is inexact. No run lasts a hundredth
        // as long.
        if local.as_micros() >= 1 << 52 {
            return Instant::NEVER;
        }
        let estimate = (local.as_micros() as f64 / (1.0 + self.frequency_error)) as u64;
        let mut at = self.boot + Duration::from_micros(estimate.saturating_sub(2));
        while self.local_time(at) < local {
            at += Duration::from_micros(1);
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use super::super::random::Purpose;
    use super::*;

    fn clock(offset_ppm: f64) -> Clock {
        Clock::new(
            Crystal {
                drift_ppm: 0.0,
                offset_ppm,
            },
            &mut Random::new(1, Purpose::Clock, 0),
        )
    }

    #[test]
    fn a_clock_counts_from_its_boot_at_its_own_rate() {
        let boot = Instant::from_micros(5_000_000);
        let mut fast = clock(20.0);
        fast.restart(boot);
        assert_eq!(fast.local_time(boot), Instant::ZERO);
        let gained = fast
            .local_time(boot + Duration::from_secs(1000))
            .as_micros()
            - 1_000_000_000;
        assert!(gained.abs_diff(20_000) <= 1);
    }

    #[test]
    fn a_deadline_comes_neither_early_nor_late() {
        let mut random = Random::new(1, Purpose::Clock, 1);
        for _ in 0..10_000 {
            let clock = clock(random.between(-20_000.0, 20_000.0));
            let deadline = Instant::from_micros(1 + random.bits() % (1 << 45));
            let at = clock.true_time(deadline);
            assert!(clock.local_time(at) >= deadline);
            assert!(clock.local_time(at - Duration::from_micros(1)) < deadline);
        }
        assert_eq!(clock(-20.0).true_time(Instant::NEVER), Instant::NEVER);
    }
}
