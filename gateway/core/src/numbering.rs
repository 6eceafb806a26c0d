//! Asking the sink which numbers a name has used, before a blank node is told where to start.
//!
//! The charter already keeps a name's boards apart. The sink knows what no list can: that a board
//! has lost its log and kept its key, or that a name was used in a network that has no list.

use icn_dsme::numbering::Question;
use icn_dsme::registration::Request;
use micros::{Duration, Instant, count};
use ndn::Interest;

use crate::context::Context;
use crate::records::start_above;

/// Frames from all nodes wait while a question is open, so it is sent only twice, a second apart.
const ATTEMPTS: u8 = 2;
const INTERVAL: Duration = Duration::from_secs(1);

/// After a question without a reply none is asked for this long, so that a slow or absent sink
/// does not hold up joining.
const PAUSE: Duration = Duration::from_secs(120);

/// The one question that can be open.
#[derive(Debug, Default)]
pub(crate) struct Numbering {
    /// The log that the last question was about.
    log: Option<u32>,
    /// Where that log may start, once the question is closed.
    start: Option<u32>,
    attempts: u8,
    due: Instant,
    paused_until: Instant,
}

impl Numbering {
    /// The lowest number at which a blank node may start, as far as the sink tells. None until
    /// that is known: call again after a reply, and at [`Self::deadline`].
    #[inline(never)]
    pub(crate) fn start_for(&mut self, cx: &mut Context<'_>, request: &Request) -> Option<u32> {
        if self.log.replace(request.log) != Some(request.log) {
            (self.attempts, self.due) = (0, cx.now);
            self.start = (cx.now < self.paused_until).then_some(0);
        }
        if self.start.is_none() && self.due <= cx.now {
            if self.attempts == ATTEMPTS {
                count(&mut cx.counters.unanswered_numbers);
                (self.start, self.paused_until) = (Some(0), cx.after_wire_time(PAUSE));
            } else {
                (self.attempts, self.due) = (self.attempts + 1, cx.after_wire_time(INTERVAL));
                ask(cx, request);
            }
        }
        self.start
    }

    pub(crate) fn on_reply(&mut self, log: u32, content: &[u8]) {
        if let Some(next) = content.first_chunk().filter(|_| self.log == Some(log)) {
            self.start = Some(match u32::from_be_bytes(*next) {
                0 => 0,
                next => start_above(next),
            });
        }
    }

    pub(crate) fn deadline(&self, now: Instant) -> Instant {
        match self.start.is_none() && now < self.due {
            true => self.due,
            false => Instant::NEVER,
        }
    }
}

fn ask(cx: &mut Context<'_>, request: &Request) -> Option<()> {
    let question = Question {
        site: request.declaration.site.clone(),
        node: request.declaration.node.clone(),
        log: request.log,
    };
    let name = question.name(cx.settings.sink()?).ok()?;
    let mut interest = Interest::new(name.as_name());
    interest.nonce = Some(cx.nonce());
    cx.send(|buffer| interest.emit(buffer));
    Some(())
}
