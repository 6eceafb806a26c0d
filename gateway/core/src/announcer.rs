//! Telling the forwarder upstream which prefixes lead here, with NFD's commands.
//!
//! These are the site's, the gateway's own and each registered node's. The site's keeps custody
//! reachable after a node has gone, and brings Interests for unknown nodes here to be refused.

use icn_dsme::name_from_words;
use micros::{Duration, Instant, count};
use ndn::management::{Command, Response, Scope, Verb};
use ndn::{Data, NameBuf, RttEstimator};

use crate::context::{Context, backoff};
use crate::registry::RouteState;
use crate::store::Store;

/// A forwarder may restart without the gateway's hearing of it. The site's prefix is then back
/// within this time, and a node's when the node is next heard.
const REFRESH: Duration = Duration::from_secs(60);

/// A forwarder with static routes may never answer.
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// A prefix that is refused after this many failures, which is two tries in each scope, is left
/// until its next refresh, so that it holds up no other.
const GIVE_UP_AFTER: u8 = 3;

/// Commands sent together while the forwarder answers, so that a long round trip does not limit
/// how many nodes can keep their routes. Further ones wait for the next round.
const BATCH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Prefix {
    Site,
    /// The gateway's own prefix. A forwarder may answer before a blank gateway has its own record.
    Own,
    Node(u16),
}

#[derive(Debug)]
pub(crate) struct RouteAnnouncer {
    /// The commands of this round that await their replies.
    open: heapless::Vec<(Prefix, Verb), BATCH>,
    /// While no command of this round is settled, when the first such round in a row began.
    unanswered_since: Option<Instant>,
    due: Instant,
    /// Rounds in a row that settled no command.
    failures: u8,
    /// To the forwarder and back, in the hosts' time.
    round_trip: RttEstimator,
    /// Whether this face counts as local upstream is found by trying.
    scope: Scope,
    site_due: Instant,
    is_own_due: bool,
    /// Whether a member's route may have changed.
    has_changes: bool,
}

impl RouteAnnouncer {
    pub(crate) fn new(scope: Scope) -> Self {
        Self {
            open: heapless::Vec::new(),
            unanswered_since: None,
            due: Instant::ZERO,
            failures: 0,
            round_trip: RttEstimator::default(),
            scope,
            site_due: Instant::ZERO,
            is_own_due: false,
            has_changes: false,
        }
    }

    pub(crate) fn set_route(&mut self, store: &mut Store<'_>, index: u16, route: RouteState) {
        let member = &mut store.nodes[index];
        (member.route, member.route_age) = (route, 0);
        self.has_changes = true;
    }

    pub(crate) fn restart(&mut self, store: &mut Store<'_>) {
        *self = Self::new(self.scope);
        for index in store.nodes.node_indices() {
            if store.nodes[index].registered_device().is_some() {
                self.set_route(store, index, RouteState::ToRegister);
            }
        }
    }

    pub(crate) fn on_reply(&mut self, cx: &mut Context<'_>, store: &mut Store, data: &Data<'_>) {
        let Ok(command) = Command::parse(data.name) else {
            return;
        };
        let is_it = |&(subject, verb): &(Prefix, Verb)| {
            let prefix = prefix(cx, store, subject);
            command.verb == verb
                && command.parameters.prefix == prefix.as_ref().map(NameBuf::as_name)
        };
        let Some(at) = self.open.iter().position(is_it) else {
            return;
        };
        let (subject, verb) = self.open[at];
        // A route that is already gone may be reported as an error.
        if verb != Verb::Register || Response::parse(data.content).is_ok_and(|r| r.is_ok()) {
            count(&mut cx.counters.announcements);
            self.scope = command.scope;
        } else {
            count(&mut cx.counters.refused_announcements);
            if self.failures < GIVE_UP_AFTER {
                return;
            }
        }
        if let Some(since) = self.unanswered_since.take()
            && cx.settings.profile.adaptive_timers
        {
            let elapsed = (cx.now - since) / cx.settings.time_scale();
            (self.round_trip).handle_answer(elapsed, u32::from(self.failures) + 1);
        }
        self.open.swap_remove(at);
        self.failures = 0;
        if self.open.is_empty() {
            self.due = cx.now;
        }
        match subject {
            Prefix::Site => {
                self.site_due = cx.after_wire_time(REFRESH);
                self.is_own_due = true;
            }
            Prefix::Own => self.is_own_due = false,
            Prefix::Node(index) if store.nodes[index].route.verb() == Some(verb) => {
                store.nodes[index].route = RouteState::UpToDate;
            }
            Prefix::Node(_) => {}
        }
    }

    /// `utc` is in microseconds. Says when to call again.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        utc: Option<u64>,
    ) -> Instant {
        if cx.now < self.due {
            return self.due;
        }
        let mut scope = self.scope;
        self.open.clear();
        if self.unanswered_since.is_some() {
            self.failures = self.failures.wrapping_add(1).max(1);
            if self.failures % 2 == 1 {
                scope = match scope {
                    Scope::Localhost => Scope::Localhop,
                    Scope::Localhop => Scope::Localhost,
                };
            }
        }
        let is_answering = cx.settings.profile.adaptive_timers && self.failures == 0;
        while self.open.len() < if is_answering { BATCH } else { 1 }
            && let Some((subject, verb)) = self.next(cx, store)
        {
            let Some(prefix) = prefix(cx, store, subject) else {
                if let Prefix::Node(index) = subject {
                    store.nodes[index].route = RouteState::UpToDate;
                }
                continue;
            };
            let random = cx.platform.random();
            let command = Command::new(scope, verb, prefix.as_name());
            cx.send(|buffer| command.emit(random, utc.map(|utc| utc / 1000), buffer));
            self.open.extend([(subject, verb)]);
        }
        if self.open.is_empty() {
            self.unanswered_since = None;
            return self.site_due;
        }
        self.unanswered_since.get_or_insert(cx.now);
        // Both scopes get a quick try before the pauses grow.
        let pause = backoff(self.failures / 2, MAX_BACKOFF).max(self.round_trip.timeout());
        self.due = cx.after_wire_time(pause);
        self.due
    }

    /// The next command that is not part of this round already.
    fn next(&mut self, cx: &Context<'_>, store: &Store<'_>) -> Option<(Prefix, Verb)> {
        let is_new = |command: &(Prefix, Verb)| !self.open.contains(command);
        let (site, own) = (
            (Prefix::Site, Verb::Register),
            (Prefix::Own, Verb::Register),
        );
        if self.site_due <= cx.now && is_new(&site) {
            return Some(site);
        }
        if self.is_own_due && is_new(&own) {
            return Some(own);
        }
        let members = store.nodes.all().take_while(|_| self.has_changes);
        let next = members
            .filter_map(|(index, m)| Some((Prefix::Node(index), m.route.verb()?)))
            .find(is_new);
        self.has_changes &= next.is_some() || !self.open.is_empty();
        next
    }
}

fn prefix(cx: &Context<'_>, store: &Store<'_>, subject: Prefix) -> Option<NameBuf> {
    let settings = cx.settings;
    match subject {
        Prefix::Site => name_from_words(&[&settings.site]),
        Prefix::Own => name_from_words(&[&settings.site, &settings.name]),
        Prefix::Node(index) => {
            let declaration = store.registration(cx.platform, index)?.declaration;
            name_from_words(&[&declaration.site, &declaration.node])
        }
    }
    .ok()
}
