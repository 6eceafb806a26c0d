//! The estimated time of a sample, and the test of whether a reading needs one.

/// The start of 2025, in microseconds since 1970. A clock that shows an earlier time has not been
/// set.
pub const EARLIEST_SET_TIME: u64 = 1_735_689_600_000_000;

/// The largest error of a node's UTC, in microseconds.
pub(super) const MAX_UTC_ERROR: u64 = 1_000_000;

/// When a reading was sampled, in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeEstimate {
    /// The best guess. If only bounds are known, as after power cuts, it is near the upper bound.
    pub time: u64,
    /// The lower bound, if one is known.
    pub earliest: Option<u64>,
    /// The upper bound. It is `None` only while the host's clock is not set.
    pub latest: Option<u64>,
}

impl TimeEstimate {
    /// An estimate whose [`Self::width`] is at most this is not worth recomputing.
    pub const NARROW_WIDTH: u64 = 4 * MAX_UTC_ERROR;

    /// Returns the estimate for a reading of which only the arrival time is known.
    pub fn from_arrival(received: u64) -> Self {
        Self {
            time: received,
            earliest: None,
            latest: Some(received).filter(|&it| it >= EARLIEST_SET_TIME),
        }
    }

    /// Whether this estimate should replace a stored one. A new estimate can be worse, because a
    /// [`TimeEstimator`](crate::TimeEstimator) forgets old boots.
    pub fn is_better_than(&self, stored: &Self) -> bool {
        self.width() < stored.width()
    }

    /// Returns the distance between the bounds, in microseconds. An unknown bound counts as the
    /// smallest or largest possible time.
    pub fn width(&self) -> u64 {
        (self.latest.unwrap_or(u64::MAX)).saturating_sub(self.earliest.unwrap_or(0))
    }
}

/// Whether a UTC timestamp can be right for a reading that arrived at `received`. A timestamp in
/// the future means that the host's clock has been set back since the node got the time from it.
pub fn is_plausible_timestamp(timestamp: u64, received: u64) -> bool {
    timestamp >= EARLIEST_SET_TIME
        && (timestamp <= received.saturating_add(MAX_UTC_ERROR) || received < EARLIEST_SET_TIME)
}
