//! Learning the time of day from the sink, for the beacons to carry.

use icn_dsme::push;
use micros::{Duration, Instant};
use ndn::Interest;

use crate::context::{Context, backoff};

const REFRESH: Duration = Duration::from_secs(600);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A node adds at most 0.4 s to this, which keeps a sample's time right to within a second.
const MAX_ERROR: Duration = Duration::from_millis(500);

/// The gateway's clock is taken to be off by at most one part in this many (50 ppm).
const DRIFT_RATIO: u64 = 20_000;

#[derive(Clone, Copy, Debug)]
struct Anchor {
    at: Instant,
    utc: u64,
    /// When its error may have grown past the limit.
    until: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Utc {
    anchor: Option<Anchor>,
    /// The unique part of the open question, and when it was sent.
    asked: Option<(u64, Instant)>,
    due: Instant,
    failures: u8,
}

impl Utc {
    /// Microseconds since 1970.
    pub(crate) fn at(&self, now: Instant) -> Option<u64> {
        let anchor = self.anchor.filter(|anchor| now < anchor.until)?;
        Some(anchor.utc.saturating_add((now - anchor.at).as_micros()))
    }

    /// The sink has shown that it is there, so a long pause can end.
    pub(crate) fn hurry(&mut self, cx: &Context<'_>) {
        if let Some((_, sent)) = self.asked {
            self.due = self
                .due
                .min(sent + Duration::from_secs(2) * cx.settings.scale());
        }
    }

    pub(crate) fn on_reply(&mut self, cx: &mut Context<'_>, unique: u64, content: &[u8]) {
        let asked = self.asked.filter(|&(asked, _)| asked == unique);
        let (Some((_, sent)), Some(utc)) = (asked, content.first_chunk()) else {
            return;
        };
        let half_trip = (cx.now - sent) / 2;
        let margin = MAX_ERROR - half_trip / cx.settings.scale();
        let holdover = margin * DRIFT_RATIO;
        if holdover <= REFRESH {
            return;
        }
        // A clock that is sped up cannot follow the sink's, so it is set once and runs on.
        let (until, due) = match cx.settings.scale() {
            1 => (cx.now + holdover, cx.now + REFRESH),
            _ => (Instant::NEVER, Instant::NEVER),
        };
        let (at, utc) = (sent + half_trip, u64::from_be_bytes(*utc));
        *self = Self {
            anchor: Some(Anchor { at, utc, until }),
            due,
            ..Self::default()
        };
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
            cx.mac(|mac| mac.set_utc(None));
        }
        if self.due <= cx.now {
            let unique = cx.port.random();
            let name = push::time_name(sink, unique).unwrap_or_default();
            let mut interest = Interest::new(name.as_name());
            interest.nonce = Some(cx.nonce());
            cx.send(|buffer| interest.emit(buffer));
            self.asked = Some((unique, cx.now));
            self.failures = self.failures.saturating_add(1);
            self.due = cx.after_wire_time(backoff(self.failures, LONGEST_PAUSE));
        }
        let until = self.anchor.map_or(Instant::NEVER, |anchor| anchor.until);
        self.due.min(until)
    }
}
