//! Registers the gateway's prefixes with the forwarder upstream, using NFD's management commands.
//!
//! The prefixes are the site's, the gateway's own, and that of each registered node. The site's
//! prefix keeps stored readings reachable after their node has gone, and brings Interests for
//! unknown nodes here to be refused.

use icn_dsme::name_from_words;
use micros::{Duration, Instant, count};
use ndn::management::{Command, Response, Scope, Verb};
use ndn::{Data, NameBuf, RttEstimator};

use crate::context::{Context, backoff};
use crate::custody::{NodeTable, Store};

/// The site's and the gateway's prefixes are registered again at this interval, because a forwarder
/// may restart unnoticed. A node's prefix is refreshed when a frame from that node arrives.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// The longest pause between unanswered rounds. A forwarder with static routes may never answer.
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// A prefix that is still refused after this many failed rounds, which makes two tries in each
/// scope, is left until its next refresh, so that it does not delay the others.
const MAX_FAILURES: u8 = 3;

/// The most commands in one round. While the forwarder answers, several are sent together, so that
/// a long round trip does not limit how many nodes can keep their routes. Others wait for a later
/// round.
const MAX_COMMANDS_PER_ROUND: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Prefix {
    /// `/<site>`.
    Site,
    /// `/<site>/<gateway>`. It is not taken from the node table, because a forwarder may answer
    /// before a blank gateway has written its own record.
    Gateway,
    /// `/<site>/<node>`, for the node with this index.
    Node(u16),
}

/// Sends prefix commands in rounds, and repeats them until the forwarder answers.
#[derive(Debug)]
pub(crate) struct RouteAnnouncer {
    /// The commands of this round that await their replies.
    pending: heapless::Vec<(Prefix, Verb), MAX_COMMANDS_PER_ROUND>,
    /// When the first round since the last completed command was sent.
    unanswered_since: Option<Instant>,
    next_round: Instant,
    /// The number of consecutive rounds that completed no command.
    failures: u8,
    /// The round trip to the forwarder, in host time.
    rtt: RttEstimator,
    /// The scope that last worked. The gateway cannot know whether the forwarder treats this face
    /// as local, so it tries both `/localhost` and `/localhop`.
    scope: Scope,
    /// When the site's prefix is next registered.
    site_due: Instant,
    /// Whether the gateway's own prefix has to be registered, as it is after each registration of
    /// the site's.
    is_gateway_due: bool,
}

impl RouteAnnouncer {
    pub(crate) fn new() -> Self {
        Self {
            pending: heapless::Vec::new(),
            unanswered_since: None,
            next_round: Instant::ZERO,
            failures: 0,
            rtt: RttEstimator::default(),
            scope: Scope::Localhost,
            site_due: Instant::ZERO,
            is_gateway_due: false,
        }
    }

    /// Starts to register every prefix again, for a forwarder that has restarted.
    pub(crate) fn restart(&mut self, nodes: &mut NodeTable<'_>) {
        *self = Self {
            scope: self.scope,
            ..Self::new()
        };
        nodes.reannounce_routes();
    }

    /// Handles the forwarder's reply to a command.
    pub(crate) fn handle_reply(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        data: &Data<'_>,
    ) {
        let Ok(command) = Command::parse(data.name) else {
            return;
        };
        let is_answered = |&(prefix, verb): &(Prefix, Verb)| {
            let name = name_of(cx, store, prefix);
            command.verb == verb && command.parameters.prefix == name.as_ref().map(NameBuf::as_name)
        };
        let Some(at) = self.pending.iter().position(is_answered) else {
            return;
        };
        let (prefix, verb) = self.pending[at];
        // Any reply completes a withdrawal, since a route that is already gone may yield an error.
        if verb != Verb::Register || Response::parse(data.content).is_ok_and(|it| it.is_ok()) {
            count(&mut cx.counters.announcements);
            self.scope = command.scope;
        } else {
            count(&mut cx.counters.refused_announcements);
            if self.failures < MAX_FAILURES {
                return;
            }
        }
        if let Some(since) = self.unanswered_since.take()
            && cx.settings.profile.adaptive_timers
        {
            let elapsed = (cx.now - since) / cx.settings.time_scale();
            (self.rtt).handle_answer(elapsed, u32::from(self.failures) + 1);
        }
        self.pending.swap_remove(at);
        self.failures = 0;
        if self.pending.is_empty() {
            self.next_round = cx.now;
        }
        match prefix {
            Prefix::Site => {
                self.site_due = cx.after_host_time(REFRESH_INTERVAL);
                self.is_gateway_due = true;
            }
            Prefix::Gateway => self.is_gateway_due = false,
            Prefix::Node(index) => store.nodes_mut().complete_route_change(index, verb),
        }
    }

    /// Sends a round of commands if one is due, and returns the next deadline. `utc` is in
    /// microseconds since 1970, and gives the commands their timestamps.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        utc: Option<u64>,
    ) -> Instant {
        if cx.now < self.next_round {
            return self.next_round;
        }
        let scope = self.start_round();
        let is_answering = cx.settings.profile.adaptive_timers && self.failures == 0;
        let max_commands = if is_answering {
            MAX_COMMANDS_PER_ROUND
        } else {
            1
        };
        while self.pending.len() < max_commands
            && let Some((prefix, verb)) = self.next_command(cx.now, store.nodes_mut())
        {
            let Some(name) = name_of(cx, store, prefix) else {
                if let Prefix::Node(index) = prefix {
                    store.nodes_mut().complete_route_change(index, verb);
                }
                continue;
            };
            let random = cx.platform.random();
            let command = Command::new(scope, verb, name.as_name());
            cx.send(|buffer| command.emit(random, utc.map(|utc| utc / 1000), buffer));
            self.pending.extend([(prefix, verb)]);
        }
        if self.pending.is_empty() {
            self.unanswered_since = None;
            return self.site_due;
        }
        self.unanswered_since.get_or_insert(cx.now);
        // The pause grows only with every second failure, since the two scopes are tried in turn.
        let pause = backoff(self.failures / 2, MAX_BACKOFF).max(self.rtt.timeout());
        self.next_round = cx.after_host_time(pause);
        self.next_round
    }

    /// Abandons the last round, and returns the scope for the next. While rounds fail, every second
    /// one tries the other scope.
    fn start_round(&mut self) -> Scope {
        self.pending.clear();
        if self.unanswered_since.is_none() {
            return self.scope;
        }
        self.failures = self.failures.wrapping_add(1).max(1);
        match self.scope {
            scope if self.failures.is_multiple_of(2) => scope,
            Scope::Localhost => Scope::Localhop,
            Scope::Localhop => Scope::Localhost,
        }
    }

    /// Returns the next command that is due and is not part of this round yet.
    fn next_command(&self, now: Instant, nodes: &mut NodeTable<'_>) -> Option<(Prefix, Verb)> {
        let is_new = |command: &(Prefix, Verb)| !self.pending.contains(command);
        let [site, gateway] = [Prefix::Site, Prefix::Gateway].map(|it| (it, Verb::Register));
        if self.site_due <= now && is_new(&site) {
            return Some(site);
        }
        if self.is_gateway_due && is_new(&gateway) {
            return Some(gateway);
        }
        let next = (nodes.route_changes())
            .map(|(index, verb)| (Prefix::Node(index), verb))
            .find(is_new);
        if next.is_none() && self.pending.is_empty() {
            nodes.clear_route_changes();
        }
        next
    }
}

/// Returns a prefix's name, or `None` if it is a node's and the registration cannot be read.
fn name_of(cx: &Context<'_>, store: &Store<'_>, prefix: Prefix) -> Option<NameBuf> {
    let settings = cx.settings;
    match prefix {
        Prefix::Site => name_from_words(&[&settings.site]),
        Prefix::Gateway => name_from_words(&[&settings.site, &settings.name]),
        Prefix::Node(index) => {
            let declaration = store.registration(cx.platform, index)?.declaration;
            name_from_words(&[&declaration.site, &declaration.node])
        }
    }
    .ok()
}
