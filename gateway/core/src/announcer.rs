//! Telling the forwarder upstream which prefixes lead here, one NFD command at a time.
//!
//! These are the site's, the gateway's own and each registered node's. The site's keeps custody
//! reachable after a node has gone, and brings Interests for unknown nodes here to be refused.

use icn_dsme::name_of;
use micros::{Duration, Instant, count};
use ndn::management::{Command, Response, Scope, Verb};
use ndn::{Data, NameBuf};

use crate::context::{Context, backoff};
use crate::registry::Route;
use crate::store::Store;

/// A forwarder may restart without the gateway's hearing of it. The site's prefix is then back
/// within this time, and a node's when the node is next heard.
const REFRESH: Duration = Duration::from_secs(60);

/// A forwarder with static routes may never answer.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A prefix that is refused after this many failures, which is two tries in each scope, is left
/// until its next refresh, so that it holds up no other.
const GIVE_UP_AFTER: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Subject {
    Site,
    /// The gateway's own prefix. A forwarder may answer before a blank gateway has its own record.
    Own,
    Member(u16),
}

#[derive(Debug)]
pub(crate) struct Announcer {
    /// The command that awaits its reply.
    open: Option<(Subject, Verb)>,
    due: Instant,
    failures: u8,
    /// Whether this face counts as local upstream is found by trying.
    scope: Scope,
    site_due: Instant,
    is_own_due: bool,
    /// Whether a member's route may have changed.
    has_news: bool,
}

impl Announcer {
    pub(crate) const NEW: Self = Self {
        open: None,
        due: Instant::ZERO,
        failures: 0,
        scope: Scope::Localhost,
        site_due: Instant::ZERO,
        is_own_due: false,
        has_news: false,
    };

    pub(crate) fn set_route(&mut self, store: &mut Store<'_>, index: u16, route: Route) {
        let member = &mut store.registry[index];
        (member.route, member.route_age) = (route, 0);
        self.has_news = true;
    }

    pub(crate) fn restart(&mut self, store: &mut Store<'_>) {
        *self = Self {
            scope: self.scope,
            ..Self::NEW
        };
        for index in store.registry.nodes() {
            if store.registry[index].reachable().is_some() {
                self.set_route(store, index, Route::ToRegister);
            }
        }
    }

    pub(crate) fn on_reply(&mut self, cx: &mut Context<'_>, store: &mut Store, data: &Data<'_>) {
        let (Some((subject, verb)), Ok(command)) = (self.open, Command::parse(data.name)) else {
            return;
        };
        let prefix = prefix(cx, store, subject);
        let is_it = command.verb == verb
            && command.parameters.prefix == prefix.as_ref().map(NameBuf::as_name);
        if !is_it {
            return;
        }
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
        (self.open, self.due, self.failures) = (None, cx.now, 0);
        match subject {
            Subject::Site => {
                self.site_due = cx.after_wire_time(REFRESH);
                self.is_own_due = true;
            }
            Subject::Own => self.is_own_due = false,
            Subject::Member(index) if store.registry[index].route.verb() == Some(verb) => {
                store.registry[index].route = Route::Told;
            }
            Subject::Member(_) => {}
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
        if self.open.take().is_some() {
            self.failures = self.failures.wrapping_add(1).max(1);
            if self.failures % 2 == 1 {
                scope = match scope {
                    Scope::Localhost => Scope::Localhop,
                    Scope::Localhop => Scope::Localhost,
                };
            }
        }
        while let Some((subject, verb)) = self.next(cx, store) {
            let Some(prefix) = prefix(cx, store, subject) else {
                if let Subject::Member(index) = subject {
                    store.registry[index].route = Route::Told;
                }
                continue;
            };
            let random = cx.port.random();
            let command = Command::new(scope, verb, prefix.as_name());
            cx.send(|buffer| command.emit(random, utc.map(|utc| utc / 1000), buffer));
            self.open = Some((subject, verb));
            // Both scopes get a quick try before the pauses grow.
            self.due = cx.after_wire_time(backoff(self.failures / 2, LONGEST_PAUSE));
            return self.due;
        }
        self.site_due
    }

    fn next(&mut self, cx: &Context<'_>, store: &Store<'_>) -> Option<(Subject, Verb)> {
        if self.site_due <= cx.now {
            return Some((Subject::Site, Verb::Register));
        }
        if self.is_own_due {
            return Some((Subject::Own, Verb::Register));
        }
        let mut members = store.registry.all().take_while(|_| self.has_news);
        let next = members.find_map(|(index, m)| Some((Subject::Member(index), m.route.verb()?)));
        self.has_news = next.is_some();
        next
    }
}

fn prefix(cx: &Context<'_>, store: &Store<'_>, subject: Subject) -> Option<NameBuf> {
    let settings = cx.settings;
    match subject {
        Subject::Site => name_of(&[&settings.site]),
        Subject::Own => name_of(&[&settings.site, &settings.name]),
        Subject::Member(index) => {
            let declaration = store.registration(cx.port, index)?.declaration;
            name_of(&[&declaration.site, &declaration.node])
        }
    }
    .ok()
}
