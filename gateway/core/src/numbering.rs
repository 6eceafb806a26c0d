//! Asking the sink which numbers a name has used, before a blank node is told where to start.
//!
//! The charter already keeps a name's boards apart. The sink knows what no list can: that a board
//! has lost its log and kept its key, or that a name was used in a network that has no list.

use icn_dsme::Label;
use icn_dsme::numbering::NumberingQuery;
use icn_dsme::registration::Request;
use micros::{Duration, Instant, count};
use ndn::{Interest, RttEstimator};

use crate::context::Context;
use crate::intake::Progress;
use crate::records::start_above;

/// Open questions, and answers that wait for their nodes. While there is no room, further blank
/// nodes are left to repeat their requests.
const MAX_QUERIES: usize = 16;

/// Frames from all nodes wait during the first attempts, so that a quick sink's answer is used at
/// once.
const QUICK_ATTEMPTS: u8 = 2;
const QUICK_INTERVAL: Duration = Duration::from_secs(1);

/// All attempts take three minutes. With 30 % loss on each link, one question in 300,000 fails.
const MAX_ATTEMPTS: u8 = 46;
const INTERVAL: Duration = Duration::from_secs(4);

/// An answer does not give way for this long, unless its node has come back for it.
const KEEP: Duration = Duration::from_secs(300);

#[derive(Debug)]
struct Entry {
    node: Label,
    log: u32,
    /// Where that log may start, once the question is closed.
    start: Option<u32>,
    attempts: u8,
    /// When an open question is sent again, or a closed one may give way.
    due: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Numbering {
    entries: heapless::Vec<Entry, MAX_QUERIES>,
    /// Answers have not been coming quickly, so no frame waits for one.
    is_slow: bool,
    /// A question has failed, and nothing has come from the sink since.
    is_silent: bool,
}

impl Numbering {
    /// The lowest number at which a blank node may start, as far as the sink tells. Until that is
    /// known, the error says whether the request waits, or is left for the node to repeat.
    #[inline(never)]
    pub(crate) fn start_for(
        &mut self,
        cx: &mut Context<'_>,
        request: &Request,
    ) -> Result<u32, Progress> {
        let (node, log, now) = (&request.declaration.node, request.log, cx.now);
        let entry = (self.entries.iter_mut()).find(|it| it.log == log && it.node == *node);
        let is_young = match entry {
            Some(Entry {
                start: Some(start),
                due,
                ..
            }) => {
                *due = now;
                return Ok(*start);
            }
            _ if self.is_silent => return Ok(0),
            Some(entry) => entry.attempts <= QUICK_ATTEMPTS,
            None => self.open(node, log, now),
        };
        if is_young && !self.is_slow {
            return Err(Progress::Waiting);
        }
        count(&mut cx.counters.deferred_registrations);
        Err(Progress::Done)
    }

    /// Adds a question for the next poll to send. False if there is no room.
    fn open(&mut self, node: &Label, log: u32, now: Instant) -> bool {
        let entry = Entry {
            node: node.clone(),
            log,
            start: None,
            attempts: 0,
            due: now,
        };
        match (self.entries.iter_mut()).find(|it| it.start.is_some() && it.due <= now) {
            Some(spare) => {
                *spare = entry;
                true
            }
            None => self.entries.push(entry).is_ok(),
        }
    }

    /// The sink has shown that it is there.
    pub(crate) fn resume(&mut self) {
        self.is_silent = false;
    }

    pub(crate) fn on_reply(&mut self, now: Instant, log: u32, content: &[u8]) {
        self.resume();
        let entry = (self.entries.iter_mut()).find(|it| it.log == log && it.start.is_none());
        if let (Some(entry), Some(next)) = (entry, content.first_chunk()) {
            entry.start = Some(match u32::from_be_bytes(*next) {
                0 => 0,
                next => start_above(next),
            });
            entry.due = now + KEEP;
            self.is_slow = entry.attempts > QUICK_ATTEMPTS;
        }
    }

    /// Sends the questions that are due, and says when to call again.
    #[inline(never)]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Instant {
        let mut deadline = Instant::NEVER;
        for entry in self.entries.iter_mut().filter(|it| it.start.is_none()) {
            if entry.due <= cx.now {
                if entry.attempts == MAX_ATTEMPTS {
                    count(&mut cx.counters.unanswered_numbers);
                    (entry.start, entry.due) = (Some(0), cx.now + KEEP);
                    self.is_silent = true;
                    continue;
                }
                entry.attempts += 1;
                let is_late = entry.attempts > QUICK_ATTEMPTS;
                self.is_slow |= is_late;
                entry.due = cx.after_wire_time(if is_late { INTERVAL } else { QUICK_INTERVAL });
                ask(cx, entry);
            }
            deadline = deadline.min(entry.due);
        }
        deadline
    }
}

fn ask(cx: &mut Context<'_>, entry: &Entry) -> Option<()> {
    let question = NumberingQuery {
        site: cx.settings.site.clone(),
        node: entry.node.clone(),
        log: entry.log,
    };
    let name = question.name(cx.settings.sink()?).ok()?;
    let mut interest = Interest::new(name.as_name());
    interest.nonce = Some(cx.nonce());
    interest.lifetime = Some(RttEstimator::LIFETIME);
    cx.send(|buffer| interest.emit(buffer));
    Some(())
}
