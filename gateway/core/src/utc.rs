//! Learning the time of day from the sink, for the beacons to carry.
//!
//! The sink read its clock at some moment between a question and its reply. As in NTP, the gateway
//! takes the middle of that round trip, so its error is half the difference between the two
//! directions' delays. Where delays vary, it keeps the overlap of what all replies allow.

use icn_dsme::push::{self, TimeReply};
use micros::{Duration, Instant};
use ndn::Interest;

use crate::context::{Context, backoff};

const REFRESH: Duration = Duration::from_secs(600);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// How long a question stays in the forwarders' tables, and so the longest round trip that serves.
const LIFETIME: Duration = Duration::from_secs(30);

/// Questions whose replies are still taken. One more pushes out the oldest.
const MAX_OPEN_QUERIES: usize = 8;

/// One reply is enough if it leaves no more doubt than this. A node adds at most 0.4 s, which
/// keeps a sample's time right to within a second.
const MAX_UNCERTAINTY: Duration = Duration::from_millis(500);

/// A slower reply may have waited in a queue in one direction, so it takes this many.
const SLOW_REPLIES: u8 = 4;

/// The gateway's clock is taken to be off by at most one part in this many (50 ppm).
const DRIFT_RATIO: u64 = 20_000;

/// For this long after a reply, drift adds no more than [`SMALL_DOUBT`].
const HOLDOVER: Duration = Duration::from_secs(10_000);

/// At the moment `at`, UTC was between these two, in microseconds since 1970.
#[derive(Clone, Copy, Debug)]
struct UtcBounds {
    at: Instant,
    earliest: u64,
    latest: u64,
    /// How many replies agree with it.
    replies: u8,
}

impl UtcBounds {
    /// Narrows it by an earlier range, unless they disagree because the sink's clock was set.
    fn within(self, earlier: Self) -> Self {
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

    fn uncertainty(self) -> Duration {
        Duration::from_micros((self.latest - self.earliest) / 2)
    }
}

#[derive(Clone, Copy, Debug)]
struct Anchor {
    at: Instant,
    utc: u64,
    /// When drift may have taken it too far off.
    until: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct UtcClock {
    /// The time that beacons carry.
    anchor: Option<Anchor>,
    range: Option<UtcBounds>,
    /// The unique part of each open question, and when it was sent. The newest comes first.
    asked: [Option<(u64, Instant)>; MAX_OPEN_QUERIES],
    due: Instant,
    failures: u8,
    /// What the first reply since the boot said of health reports' numbers.
    first_report: Option<u32>,
}

impl UtcClock {
    /// Microseconds since 1970.
    pub(crate) fn at(&self, now: Instant) -> Option<u64> {
        let anchor = self.anchor.filter(|anchor| now < anchor.until)?;
        Some(anchor.utc.saturating_add((now - anchor.at).as_micros()))
    }

    /// Whether the sink has told the time, even if too vaguely for the beacons so far.
    pub(crate) fn has_reply(&self) -> bool {
        self.range.is_some()
    }

    /// The sink had no gateway's health report with this number or a higher one at this boot.
    pub(crate) fn first_report(&self) -> u32 {
        self.first_report.unwrap_or(0)
    }

    /// The sink has shown that it is there, so a long pause can end.
    pub(crate) fn hurry(&mut self, cx: &Context<'_>) {
        if let Some((_, sent)) = self.asked[0].filter(|_| self.failures > 0) {
            let pause = LIFETIME / MAX_OPEN_QUERIES as u64;
            self.due = self.due.min(sent + pause * cx.settings.time_scale());
        }
    }

    pub(crate) fn on_reply(&mut self, cx: &mut Context<'_>, unique: u64, content: &[u8]) {
        let mut open = self.asked.iter_mut();
        let asked = open.find_map(|it| it.take_if(|(asked, _)| *asked == unique));
        let (Some((_, sent)), Some(time)) = (asked, TimeReply::parse(content)) else {
            return;
        };
        let (trip, scale) = (cx.now - sent, cx.settings.time_scale());
        if trip > LIFETIME * scale {
            return;
        }
        self.first_report.get_or_insert(time.next_report);
        let reply = UtcBounds {
            at: cx.now,
            earliest: time.utc,
            latest: time.utc.saturating_add(trip.as_micros()),
            replies: 1,
        };
        // A clock that is sped up cannot follow the sink's, so it is set once and runs on.
        let (until, due) = match scale {
            1 => (cx.now + HOLDOVER, cx.now + REFRESH),
            _ if self.anchor.is_some() => return,
            _ => (Instant::NEVER, Instant::NEVER),
        };
        let range = self.range.map_or(reply, |earlier| reply.within(earlier));
        self.range = Some(range);
        if scale == 1 && range.uncertainty() > MAX_UNCERTAINTY && range.replies < SLOW_REPLIES {
            (self.due, self.failures) = (cx.now, 0);
            return;
        }
        let (at, utc) = (cx.now, range.earliest + range.uncertainty().as_micros());
        self.anchor = Some(Anchor { at, utc, until });
        (self.due, self.failures) = (due, 0);
        cx.mac(|mac| mac.set_utc(Some((at, utc))));
    }

    /// Says when to call again.
    #[inline(never)]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Instant {
        let Some(sink) = cx
            .settings
            .sink()
            .filter(|_| cx.settings.profile.custody && cx.can_reach_sink())
        else {
            return Instant::NEVER;
        };
        if self
            .anchor
            .take_if(|anchor| anchor.until <= cx.now)
            .is_some()
        {
            self.range = None;
            cx.mac(|mac| mac.set_utc(None));
        }
        if self.due <= cx.now {
            let unique = cx.platform.random();
            let name = push::time_name(sink, unique).unwrap_or_default();
            let mut interest = Interest::new(name.as_name());
            interest.nonce = Some(cx.nonce());
            interest.lifetime = Some(LIFETIME);
            cx.send(|buffer| interest.emit(buffer));
            self.asked.copy_within(..MAX_OPEN_QUERIES - 1, 1);
            self.asked[0] = Some((unique, cx.now));
            self.failures = self.failures.saturating_add(1);
            self.due = cx.after_wire_time(backoff(self.failures, MAX_BACKOFF));
        }
        let until = self.anchor.map_or(Instant::NEVER, |anchor| anchor.until);
        self.due.min(until)
    }
}
