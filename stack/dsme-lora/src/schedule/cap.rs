//! The timing of the contention access period (CAP).
//!
//! Backoff periods are numbered consecutively through all CAPs, so a backoff countdown pauses
//! between two CAPs without special handling.

use core::ops::Range;

use micros::{Duration, Instant};
use oorandom::Rand32;

use super::Schedule;
use crate::phy::{lock_time, symbol_time};

use crate::scheduler::{RxWindow, TIMING_MARGIN};
use crate::wire::MAX_ACK_LEN;
use crate::wire::security::{GROUP_KEY_OVERHEAD, LINK_KEY_OVERHEAD};

impl Schedule {
    /// Returns the length of a backoff period (aUnitBackoffPeriod).
    ///
    /// It is 20 MAC symbols, but at least 20 ms at SF7. That minimum doubles with each higher
    /// spreading factor, as the LoRa symbol does.
    pub fn backoff_period(&self) -> Duration {
        let config = self.config();
        let symbol = (config.symbol.as_micros() as u32).max(1_000 << (config.spreading_factor - 7));
        Duration::from_micros((20 * symbol).into())
    }

    /// Returns the time from the end of a frame to the start of its acknowledgement. The radio
    /// takes up to a symbol to report the end.
    pub(crate) fn turnaround(&self) -> Duration {
        Duration::from_millis(10) + symbol_time(self.config().spreading_factor, 2)
    }

    /// Returns the window in which to listen for the acknowledgement of a frame that was seen to
    /// end at `end`.
    pub(crate) fn ack_window(&self, end: Instant) -> RxWindow {
        let start = end + self.turnaround();
        let lock = lock_time(self.config().spreading_factor);
        RxWindow::common(start - TIMING_MARGIN, start + TIMING_MARGIN * 2 + lock)
    }

    /// Returns how many backoff periods a frame and its acknowledgement take. `frame_len` does not
    /// include the security overhead.
    pub(crate) fn exchange_periods(&self, frame_len: usize) -> u32 {
        let frame_len = (frame_len + self.if_secured(GROUP_KEY_OVERHEAD)).min(self.max_frame_len());
        let ack = self.airtime(MAX_ACK_LEN + self.if_secured(LINK_KEY_OVERHEAD));
        let exchange = self.airtime(frame_len) + self.turnaround() + ack;
        (exchange.as_micros() as u32).div_ceil(self.backoff_period().as_micros() as u32)
    }

    /// Returns the number of backoff periods in a CAP. The last ends at least a guard time before
    /// the CAP's eight slots do.
    pub(crate) fn periods_per_cap(&self) -> u64 {
        let usable = (self.slot() * 8 - self.guard()).as_micros() as u32;
        (usable / self.backoff_period().as_micros() as u32).into()
    }

    /// Returns the base-2 logarithm of the number of slots from one CAP to the next.
    fn cap_shift(&self) -> u8 {
        match self.config().cap_reduction {
            true => self.multisuperframe_shift(),
            false => 4,
        }
    }

    /// Returns the time from the start of one CAP to the start of the next.
    pub(crate) fn cap_spacing(&self) -> Duration {
        self.slot_start(1 << self.cap_shift())
    }

    /// Returns the start and end of the CAP with this number, in network time.
    fn cap(&self, number: u64) -> Range<Duration> {
        let start = self.slot_start((number << self.cap_shift()) + 1);
        start..start + self.backoff_period() * self.periods_per_cap()
    }

    /// Returns the number of the current CAP if more than one backoff period of it is left at
    /// `time`, and otherwise the number of the next CAP.
    fn cap_number(&self, time: Duration) -> u64 {
        let number = self.slot_at(time) >> self.cap_shift();
        number + u64::from(time + self.backoff_period() >= self.cap(number).end)
    }

    /// Returns the current or next CAP, in network time.
    pub(crate) fn cap_at(&self, time: Duration) -> Range<Duration> {
        self.cap(self.cap_number(time))
    }

    pub(crate) fn period_start(&self, period: u64) -> Duration {
        let per_cap = self.periods_per_cap();
        self.cap(period / per_cap).start + self.backoff_period() * (period % per_cap)
    }

    /// Returns the first backoff period that starts after `time`.
    pub(crate) fn period_after(&self, time: Duration) -> u64 {
        let number = self.cap_number(time);
        let since = (time + self.backoff_period()) - self.cap(number).start;
        number * self.periods_per_cap() + (since / self.backoff_period().as_micros()).as_micros()
    }

    /// Returns the network time at which `periods` whole backoff periods have passed since `time`.
    pub(crate) fn after_periods(&self, time: Duration, periods: u32) -> Duration {
        self.period_start(self.period_after(time) + u64::from(periods))
    }

    /// Draws a backoff period at random from the `range` periods that start at `from`. If fewer
    /// than `length` periods of that CAP are then left, it draws again from the start of the next
    /// CAP.
    pub(crate) fn draw_backoff(
        &self,
        from: u64,
        range: u32,
        length: u32,
        random: &mut Rand32,
    ) -> u64 {
        let per_cap = self.periods_per_cap();
        let mut period = from;
        loop {
            period += u64::from(random.rand_u32() % range);
            let left = per_cap - period % per_cap;
            if left >= u64::from(length).min(per_cap) {
                return period;
            }
            period += left;
        }
    }
}
