//! Asks the sink which reading numbers a name has used, before a blank node is told where to start.
//!
//! The access list already gives each board that has had a name its own range of numbers. The sink
//! is needed in two other cases: a board has lost its log but kept its key, or the site has no
//! list.

use icn_dsme::Label;
use icn_dsme::numbering::NumberingQuery;
use icn_dsme::registration::Request;
use micros::{Duration, Instant, count};
use ndn::{Interest, RttEstimator};

use crate::context::Context;
use crate::custody::{Disposition, first_number_above};

/// The most queries, open or answered, that are kept. While there is no room, further blank nodes
/// are left to repeat their requests.
const MAX_QUERIES: usize = 16;

/// During this many first attempts, the registration request stays at the head of the intake's
/// queue, so that a prompt answer can be used at once. The frames of all other nodes wait behind
/// it.
const QUICK_ATTEMPTS: u8 = 2;
const QUICK_INTERVAL: Duration = Duration::from_secs(1);

/// How many times a query is sent before it fails, which takes three minutes. With 30 % loss on
/// each link, one query in 300,000 fails.
const MAX_ATTEMPTS: u8 = 46;
const SLOW_INTERVAL: Duration = Duration::from_secs(4);

/// How long an answer is protected from eviction. The protection ends early once a registration
/// request has used the answer.
const ANSWER_LIFETIME: Duration = Duration::from_secs(300);

/// One query for the reading numbers that a node name has used.
#[derive(Debug)]
struct Query {
    node: Label,
    /// The id of the blank node's log.
    log_id: u32,
    /// The lowest number at which that log may start. The query is open as long as this is `None`.
    first_number: Option<u32>,
    attempts: u8,
    /// When an open query is sent again, or when a closed one may be evicted.
    due: Instant,
}

/// The queries to the sink, and their answers.
#[derive(Debug, Default)]
pub(crate) struct NumberingQueries {
    queries: heapless::Vec<Query, MAX_QUERIES>,
    /// Whether answers have been slow. If so, no frame waits for one.
    is_sink_slow: bool,
    /// Whether a query has failed and the sink has sent nothing since. If so, no query is made.
    is_sink_silent: bool,
}

impl NumberingQueries {
    /// Allows queries again after a failure, because the sink has shown that it is reachable.
    pub(crate) fn resume(&mut self) {
        self.is_sink_silent = false;
    }

    /// Handles the sink's reply, which is one more than the highest number that it holds, or 0.
    pub(crate) fn handle_reply(&mut self, now: Instant, log_id: u32, content: &[u8]) {
        self.resume();
        let query =
            (self.queries.iter_mut()).find(|it| it.log_id == log_id && it.first_number.is_none());
        if let (Some(query), Some(next)) = (query, content.first_chunk()) {
            query.first_number = Some(match u32::from_be_bytes(*next) {
                0 => 0,
                next => first_number_above(next),
            });
            query.due = now + ANSWER_LIFETIME;
            self.is_sink_slow = query.attempts > QUICK_ATTEMPTS;
        }
    }

    /// Sends the queries that are due, and returns the next deadline. A query that has had
    /// [`MAX_ATTEMPTS`] is closed as if the sink had no reading under the name.
    #[inline(never)]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Instant {
        let mut deadline = Instant::NEVER;
        for query in self
            .queries
            .iter_mut()
            .filter(|it| it.first_number.is_none())
        {
            if query.due <= cx.now {
                if query.attempts == MAX_ATTEMPTS {
                    count(&mut cx.counters.unanswered_numbers);
                    (query.first_number, query.due) = (Some(0), cx.now + ANSWER_LIFETIME);
                    self.is_sink_silent = true;
                    continue;
                }
                query.attempts += 1;
                let is_late = query.attempts > QUICK_ATTEMPTS;
                self.is_sink_slow |= is_late;
                let interval = if is_late {
                    SLOW_INTERVAL
                } else {
                    QUICK_INTERVAL
                };
                query.due = cx.after_host_time(interval);
                send(cx, query);
            }
            deadline = deadline.min(query.due);
        }
        deadline
    }

    /// Returns the lowest number at which a blank node may start, as far as the sink knows.
    ///
    /// Until the sink has answered, the error is the request's disposition: `Waiting` while a quick
    /// answer is likely, and otherwise `Done`, which leaves the node to repeat its request.
    #[inline(never)]
    pub(super) fn first_number(
        &mut self,
        cx: &mut Context<'_>,
        request: &Request,
    ) -> Result<u32, Disposition> {
        let (node, log_id, now) = (&request.declaration.node, request.log, cx.now);
        let query = (self.queries.iter_mut()).find(|it| it.log_id == log_id && it.node == *node);
        let is_recent = match query {
            Some(Query {
                first_number: Some(start),
                due,
                ..
            }) => {
                *due = now;
                return Ok(*start);
            }
            _ if self.is_sink_silent => return Ok(0),
            Some(query) => query.attempts <= QUICK_ATTEMPTS,
            None => self.add_query(node, log_id, now),
        };
        if is_recent && !self.is_sink_slow {
            return Err(Disposition::Waiting);
        }
        count(&mut cx.counters.deferred_registrations);
        Err(Disposition::Done)
    }

    /// Adds a query for the next poll to send. Returns false if there is no room.
    fn add_query(&mut self, node: &Label, log_id: u32, now: Instant) -> bool {
        let query = Query {
            node: node.clone(),
            log_id,
            first_number: None,
            attempts: 0,
            due: now,
        };
        match (self.queries.iter_mut()).find(|it| it.first_number.is_some() && it.due <= now) {
            Some(evicted) => {
                *evicted = query;
                true
            }
            None => self.queries.push(query).is_ok(),
        }
    }
}

fn send(cx: &mut Context<'_>, query: &Query) -> Option<()> {
    let query = NumberingQuery {
        site: cx.settings.site.clone(),
        node: query.node.clone(),
        log: query.log_id,
    };
    let name = query.name(cx.settings.sink()?).ok()?;
    let mut interest = Interest::new(name.as_name());
    interest.nonce = Some(cx.nonce());
    interest.lifetime = Some(RttEstimator::LIFETIME);
    cx.send(|buffer| interest.emit(buffer));
    Some(())
}
