//! Learns the time of day from the sink, for the beacons to carry.
//!
//! The sink reads its clock at some moment between a query and the reply. As in NTP, the gateway
//! assumes the middle of that round trip, so its error is half the difference between the two
//! directions' delays. Each reply thus gives a range in which UTC must lie, and the gateway narrows
//! its estimate by intersecting those ranges.

use icn_dsme::push::{self, TimeReply};
use micros::{Duration, Instant};
use ndn::Interest;

use crate::context::{Context, backoff};
use crate::security::GatewayIdentity;

/// The time from an accepted reply to the next query.
const REFRESH_INTERVAL: Duration = Duration::from_secs(600);

/// The longest pause between queries that get no reply.
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// The lifetime of a query's Interest, and so the longest round trip that can be used.
const QUERY_LIFETIME: Duration = Duration::from_secs(30);

/// The number of recent queries whose replies are accepted. A further query replaces the oldest.
const MAX_OPEN_QUERIES: usize = 8;

/// One reply is enough if it leaves no more uncertainty than this. A node adds at most 0.4 s, which
/// keeps a sample's time right to within a second.
const MAX_UNCERTAINTY: Duration = Duration::from_millis(500);

/// A reply with more uncertainty may have been delayed in one direction only. Unless their
/// intersection is precise enough, this many such replies must agree before the time is used.
const SLOW_REPLIES: u8 = 4;

/// The gateway's clock is assumed to drift by at most one part in this many (50 ppm).
const DRIFT_RATIO: u64 = 20_000;

/// For this long after a reply, drift adds no more than [`MAX_UNCERTAINTY`].
const HOLDOVER: Duration = Duration::from_secs(10_000);

/// The bounds on UTC at the instant `at`, in microseconds since 1970.
#[derive(Clone, Copy, Debug)]
struct UtcBounds {
    at: Instant,
    earliest: u64,
    latest: u64,
    /// How many replies agree with these bounds.
    replies: u8,
}

impl UtcBounds {
    /// Narrows these bounds by earlier ones. If the two do not overlap, the sink's clock has been
    /// changed, and the earlier bounds are dropped.
    fn intersect(self, earlier: Self) -> Self {
        let passed = (self.at - earlier.at).as_micros();
        let drift = passed / DRIFT_RATIO;
        let earliest = (self.earliest).max(earlier.earliest.saturating_add(passed - drift));
        let latest = (self.latest).min(earlier.latest.saturating_add(passed + drift));
        match earliest <= latest {
            true => Self {
                earliest,
                latest,
                replies: earlier.replies.saturating_add(1),
                ..self
            },
            false => self,
        }
    }

    /// Returns the largest possible error of the bounds' midpoint.
    fn uncertainty(self) -> Duration {
        Duration::from_micros((self.latest - self.earliest) / 2)
    }
}

/// An instant of the gateway's clock, and the UTC that it is taken to be.
#[derive(Clone, Copy, Debug)]
struct SyncPoint {
    at: Instant,
    /// Microseconds since 1970.
    utc: u64,
    /// When drift may have made the clock too inaccurate to use.
    expires: Instant,
}

/// The gateway's estimate of UTC, and its queries to the sink.
#[derive(Debug, Default)]
pub(crate) struct UtcClock {
    /// The time that beacons carry.
    sync: Option<SyncPoint>,
    bounds: Option<UtcBounds>,
    /// The id of each open query, and when it was sent. The newest comes first.
    queries: [Option<(u64, Instant)>; MAX_OPEN_QUERIES],
    next_query: Instant,
    /// The number of queries since the last usable reply.
    failures: u8,
    /// See [`Self::first_report_number`].
    first_report_number: Option<u32>,
}

impl UtcClock {
    /// Returns the time in microseconds since 1970, if it is known well enough.
    pub(crate) fn at(&self, now: Instant) -> Option<u64> {
        let sync = self.sync.filter(|sync| now < sync.expires)?;
        Some(sync.utc.saturating_add((now - sync.at).as_micros()))
    }

    /// Returns whether the sink has replied, even if not yet precisely enough for the beacons.
    pub(crate) fn has_reply(&self) -> bool {
        self.bounds.is_some()
    }

    /// Returns a number above that of every gateway health report that the sink had stored when it
    /// first replied after this boot.
    pub(crate) fn first_report_number(&self) -> u32 {
        self.first_report_number.unwrap_or(0)
    }

    /// Cuts short a long backoff, because the sink has shown that it is reachable.
    pub(crate) fn retry_soon(&mut self, cx: &Context<'_>) {
        if let Some((_, sent)) = self.queries[0].filter(|_| self.failures > 0) {
            let pause = QUERY_LIFETIME / MAX_OPEN_QUERIES as u64;
            self.next_query = self.next_query.min(sent + pause * cx.settings.time_scale());
        }
    }

    /// Handles the sink's reply to a query, and sets the beacons' time if it is now precise enough.
    pub(crate) fn handle_reply(&mut self, cx: &mut Context<'_>, query_id: u64, content: &[u8]) {
        let query = (self.queries.iter_mut()).find_map(|it| it.take_if(|(id, _)| *id == query_id));
        let (Some((_, sent)), Some(time)) = (query, TimeReply::parse(content)) else {
            return;
        };
        let (round_trip, scale) = (cx.now - sent, cx.settings.time_scale());
        if round_trip > QUERY_LIFETIME * scale {
            return;
        }
        self.first_report_number.get_or_insert(time.next_report);
        let reply = UtcBounds {
            at: cx.now,
            earliest: time.utc,
            latest: time.utc.saturating_add(round_trip.as_micros()),
            replies: 1,
        };
        // In a simulation that is sped up, the gateway's clock runs faster than the sink's. It is
        // then set only once.
        let (expires, next_query) = match scale {
            1 => (cx.now + HOLDOVER, cx.now + REFRESH_INTERVAL),
            _ if self.sync.is_some() => return,
            _ => (Instant::NEVER, Instant::NEVER),
        };
        let bounds = (self.bounds).map_or(reply, |earlier| reply.intersect(earlier));
        self.bounds = Some(bounds);
        if scale == 1 && bounds.uncertainty() > MAX_UNCERTAINTY && bounds.replies < SLOW_REPLIES {
            (self.next_query, self.failures) = (cx.now, 0);
            return;
        }
        let (at, utc) = (cx.now, bounds.earliest + bounds.uncertainty().as_micros());
        self.sync = Some(SyncPoint { at, utc, expires });
        (self.next_query, self.failures) = (next_query, 0);
        cx.mac(|mac| mac.set_utc(Some((at, utc))));
    }

    /// Forgets a time that has expired, sends a query that is due, and returns the next deadline.
    #[inline(never)]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, identity: &GatewayIdentity) -> Instant {
        let can_query = cx.settings.profile.custody && !identity.needs_access_list();
        let Some(sink) = cx.settings.sink().filter(|_| can_query) else {
            return Instant::NEVER;
        };
        if self.sync.take_if(|sync| sync.expires <= cx.now).is_some() {
            self.bounds = None;
            cx.mac(|mac| mac.set_utc(None));
        }
        if self.next_query <= cx.now {
            let query_id = cx.platform.random();
            let name = push::time_name(sink, query_id).unwrap_or_default();
            let mut interest = Interest::new(name.as_name());
            interest.nonce = Some(cx.nonce());
            interest.lifetime = Some(QUERY_LIFETIME);
            cx.send(|buffer| interest.emit(buffer));
            self.queries.copy_within(..MAX_OPEN_QUERIES - 1, 1);
            self.queries[0] = Some((query_id, cx.now));
            self.failures = self.failures.saturating_add(1);
            self.next_query = cx.after_host_time(backoff(self.failures, MAX_BACKOFF));
        }
        let expires = self.sync.map_or(Instant::NEVER, |sync| sync.expires);
        self.next_query.min(expires)
    }
}
