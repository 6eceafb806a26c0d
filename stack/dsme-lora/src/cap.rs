//! The timing of the contention access period (CAP).
//!
//! Backoff periods are numbered through all CAPs, so a countdown pauses between them by itself.

use core::ops::Range;

use micros::{Duration, Instant};
use oorandom::Rand32;

use crate::scheduler::{TIMING_MARGIN, RxWindow};
use crate::phy::{lock_time, symbol_time};
use crate::schedule::Schedule;
use crate::wire::security::{GROUP_KEY_OVERHEAD, LINK_KEY_OVERHEAD};
use crate::wire::{Header, MAX_ACK_LEN};

/// How many backoff periods a device listens for a reply, and the coordinator tries to give one.
/// Raising it lets replies survive a busier CAP, and costs that much listening when none comes.
pub(crate) const REPLY_WAIT_PERIODS: u32 = 256;

/// The number of backoffs that an exponent allows.
pub(crate) fn backoff_range(exponent: u8) -> u32 {
    1 << exponent.min(15)
}

/// An acknowledgement that is about to be sent. It is protected if its frame was.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PendingAck {
    pub at: Instant,
    pub header: Header,
    pub is_unsecured: bool,
}

/// The sequence numbers of one sender.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SequenceNumbers {
    /// Receivers drop a CAP data frame that repeats the last number, so these count on their own.
    cap_data: u8,
    other: u8,
}

impl SequenceNumbers {
    pub fn new(random: &mut Rand32) -> Self {
        let [cap_data, other, ..] = random.rand_u32().to_le_bytes();
        Self { cap_data, other }
    }

    pub fn next(&mut self, cap_data: bool) -> u8 {
        let counter = match cap_data {
            true => &mut self.cap_data,
            false => &mut self.other,
        };
        *counter = counter.wrapping_add(1);
        *counter
    }
}

impl Schedule {
    /// aUnitBackoffPeriod, stretched where the MAC symbol is much shorter than LoRa's.
    pub fn backoff_period(&self) -> Duration {
        let orders = self.config();
        let symbol = (orders.symbol.as_micros() as u32).max(1_000 << (orders.spreading_factor - 7));
        Duration::from_micros((20 * symbol).into())
    }

    /// From the end of a frame to the start of its acknowledgement. The radio takes up to a
    /// symbol to report the end.
    pub(crate) fn turnaround(&self) -> Duration {
        Duration::from_millis(10) + symbol_time(self.config().spreading_factor, 2)
    }

    /// When to listen for the acknowledgement of a frame that was seen to end at `end`.
    pub(crate) fn ack_window(&self, end: Instant) -> RxWindow {
        let start = end + self.turnaround();
        let lock = lock_time(self.config().spreading_factor);
        RxWindow::common(start - TIMING_MARGIN, start + TIMING_MARGIN * 2 + lock)
    }

    /// The backoff periods that a frame and its acknowledgement take. The length is without
    /// protection.
    pub(crate) fn exchange_periods(&self, frame_len: usize) -> u32 {
        let frame_len = (frame_len + self.if_secured(GROUP_KEY_OVERHEAD)).min(self.max_frame_len());
        let ack = self.airtime(MAX_ACK_LEN + self.if_secured(LINK_KEY_OVERHEAD));
        let exchange = self.airtime(frame_len) + self.turnaround() + ack;
        (exchange.as_micros() as u32).div_ceil(self.backoff_period().as_micros() as u32)
    }

    pub(crate) fn periods_per_cap(&self) -> u64 {
        let usable = (self.slot() * 8 - self.guard()).as_micros() as u32;
        (usable / self.backoff_period().as_micros() as u32).into()
    }

    /// The base-2 logarithm of the slots from one CAP to the next.
    fn cap_shift(&self) -> u8 {
        match self.config().cap_reduction {
            true => self.multisuperframe_shift(),
            false => 4,
        }
    }

    /// From one CAP to the next.
    pub(crate) fn cap_spacing(&self) -> Duration {
        self.slot_start(1 << self.cap_shift())
    }

    fn cap(&self, number: u64) -> Range<Duration> {
        let start = self.slot_start((number << self.cap_shift()) + 1);
        start..start + self.backoff_period() * self.periods_per_cap()
    }

    /// The number of the CAP in which a frame could still be caught at `time`, or of the next.
    fn cap_number(&self, time: Duration) -> u64 {
        let number = self.slot_at(time) >> self.cap_shift();
        number + u64::from(time + self.backoff_period() >= self.cap(number).end)
    }

    /// The current or next CAP, in network time.
    pub(crate) fn cap_at(&self, time: Duration) -> Range<Duration> {
        self.cap(self.cap_number(time))
    }

    pub(crate) fn period_start(&self, period: u64) -> Duration {
        let per_cap = self.periods_per_cap();
        self.cap(period / per_cap).start + self.backoff_period() * (period % per_cap)
    }

    /// The first backoff period that starts after `time`.
    pub(crate) fn period_after(&self, time: Duration) -> u64 {
        let number = self.cap_number(time);
        let since = (time + self.backoff_period()) - self.cap(number).start;
        number * self.periods_per_cap() + (since / self.backoff_period().as_micros()).as_micros()
    }

    /// When `periods` backoff periods have passed since `time`.
    pub(crate) fn after_periods(&self, time: Duration, periods: u32) -> Duration {
        self.period_start(self.period_after(time) + u64::from(periods))
    }

    /// A period up to `range` later than `from`, with `length` periods of its CAP left. One that
    /// is too close to the end is drawn again in the next CAP.
    pub(crate) fn draw_backoff(&self, from: u64, range: u32, length: u32, random: &mut Rand32) -> u64 {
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
