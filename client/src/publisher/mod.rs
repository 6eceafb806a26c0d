//! Sending one object to many nodes, through each of a site's gateways.
//!
//! The site's key signs the object's manifests and the commands to gateways. Whatever those repeat
//! from the network, such as addresses, comes from replies that a gateway's key has signed.

mod audience;
mod channel;
mod link;
mod object;
mod progress;
mod rollout;

use std::collections::{BTreeMap, BTreeSet};

use control::Message;
use control::feed::{Fed, Listener, Relayed, Reservation, Survey};
use icn_dsme::bytes::Reader;
use icn_dsme::{Error, Label};
use micros::{Duration, Instant};
use oorandom::Rand64;
use trust::manage::Failure;
use trust::{PublicKey, SecretKey};

use self::audience::Audience;
use self::link::{Hindrance, Link, Step};
pub use self::object::{Estimate, Object, ObjectError};
pub use self::progress::Progress;
use self::rollout::Rollout;
use crate::{Job, ManageError, Manager, Outcome};

/// A gateway that does not answer, and its nodes, are waited for this long on the host's clock.
const OUTAGE: Duration = Duration::from_secs(24 * 3600);

/// The pause before a gateway is tried again, on the host's clock.
const RETRY: Duration = Duration::from_secs(2);

/// For this long after a gateway has started, its nodes may still be joining.
const JOINING: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PublishEvent {
    /// A gateway does not answer, or refuses. It is tried again.
    Trouble(Label, ManageError),
    /// That is so for every gateway, and nothing has been sent yet. They are tried again.
    Unreachable(ManageError),
    /// A gateway is sending another object, and this one waits.
    Occupied(Label),
    /// Nothing is on the air yet.
    Estimated(Estimate),
    /// This node tries the image before the others may install it.
    Canary(Label),
    Node(Label, Progress),
    /// [`Publisher::nodes`] has each node's result, also after an error.
    Finished(Result<(), PublishError>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    #[error(transparent)]
    Gateway(#[from] ManageError),
    #[error("no node is registered: wait for them to join")]
    Nobody,
    #[error("the gateway's slots do not hold a full frame: give it a schedule with a higher SO")]
    ShortFrames,
    #[error("it was stopped before anything was sent")]
    Stopped,
}

/// The nodes that an object is for.
#[derive(Clone, Debug, Default)]
pub struct Recipients {
    /// Empty for every node that is registered at some time during the sending. An image is then
    /// tried on one node first, and nodes of release 0.1 are left out.
    pub named: Vec<Label>,
    /// The nodes on the site's list. While a gateway is out or has just started, those of them that
    /// are not registered are waited for.
    pub listed: BTreeSet<Label>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The gateways are being asked for their nodes.
    Listing,
    Sending,
    Stopping(Result<(), PublishError>),
    Over,
}

#[derive(Debug)]
pub struct Publisher {
    site: Label,
    secret: SecretKey,
    object: Object,
    recipients: Recipients,
    /// Tells this run from other senders, at the gateways.
    sender: u32,
    session: u16,
    links: Vec<Link>,
    audience: Audience,
    rollout: Rollout,
    phase: Phase,
    /// The time of the first poll.
    started: Option<Instant>,
    random: Rand64,
}

impl Publisher {
    /// `secret` is the site's key. `seed` must differ from run to run.
    pub fn new(
        (site, secret): (Label, SecretKey),
        gateways: impl IntoIterator<Item = (Label, PublicKey)>,
        object: Object,
        recipients: Recipients,
        seed: u64,
    ) -> Self {
        let mut random = Rand64::new(seed.into());
        let needs_canary = object.manifest.kind.is_firmware() && recipients.named.is_empty();
        let mut publisher = Self {
            site,
            secret,
            object,
            recipients,
            sender: random.rand_u64() as u32,
            session: random.rand_u64() as u16,
            links: Vec::new(),
            audience: Audience::default(),
            rollout: match needs_canary {
                true => Rollout::Choosing(Default::default()),
                false => Rollout::Direct,
            },
            phase: Phase::Listing,
            started: None,
            random,
        };
        publisher.set_gateways(gateways);
        publisher
    }

    /// Follows the site's gateways as they are added, replaced or revoked. The keys must come from
    /// the site's folder, never from the network. Poll next.
    pub fn set_gateways(&mut self, gateways: impl IntoIterator<Item = (Label, PublicKey)>) {
        if !matches!(self.phase, Phase::Listing | Phase::Sending) {
            return;
        }
        let mut manager = |gateway: (Label, PublicKey)| {
            let (site, secret) = (self.site.clone(), self.secret.clone());
            let job = Job::Nodes { from: 0 };
            Manager::new(site, secret, gateway, job, self.random.rand_u64())
        };
        let mut gateways = BTreeMap::from_iter(gateways);
        for link in self.links.iter_mut().filter(|it| it.step != Step::Over) {
            match gateways.remove(&link.name) {
                Some(key) if key == link.key => continue,
                Some(key) => {
                    (link.key, link.manager) = (key, manager((link.name.clone(), key)));
                    link.step = Step::Listing(BTreeMap::new());
                }
                None => link.end(),
            }
            link.interrupt(&mut self.audience, true);
        }
        for gateway in gateways {
            let link = Link::new(self.links.len(), gateway.clone(), manager(gateway));
            self.links.push(link);
        }
    }

    /// Takes any packet from the forwarder. Poll next.
    pub fn receive(&mut self, now: Instant, wire: &[u8]) {
        (self.links.iter_mut()).any(|link| link.manager.receive(now, wire));
    }

    /// Does what is due, and says when to call again. Take the events before the packets, and stop
    /// at [`PublishEvent::Estimated`] if nothing is to be sent.
    pub fn poll(&mut self, now: Instant) -> Instant {
        self.started.get_or_insert(now);
        let mut deadline = Instant::NEVER;
        for at in 0..self.links.len() {
            deadline = deadline.min(self.links[at].manager.poll(now));
            if let Some(result) = self.links[at].manager.take_result() {
                self.on_result(now, at, result);
                deadline = now;
            }
        }
        let is_listed = |link: &Link| link.step == Step::Listed;
        let has_been_tried = |link: &Link| is_listed(link) || link.trouble().is_some();
        match self.phase {
            Phase::Listing if self.links().any(is_listed) && self.links().all(has_been_tried) => {
                self.start(now);
                now
            }
            Phase::Stopping(result) if self.links().next().is_none() => {
                (self.audience.events).push_back(PublishEvent::Finished(result));
                self.phase = Phase::Over;
                Instant::NEVER
            }
            _ => deadline,
        }
    }

    pub fn pop_packet(&mut self) -> Option<Vec<u8>> {
        (self.links.iter_mut()).find_map(|link| link.manager.pop_packet())
    }

    pub fn pop_event(&mut self) -> Option<PublishEvent> {
        self.audience.events.pop_front()
    }

    /// How far each node has come.
    pub fn nodes(&self) -> BTreeMap<Label, Progress> {
        let recipients = self.audience.recipients.iter();
        (recipients.map(|(node, it)| (node.clone(), it.progress))).collect()
    }

    /// The blocks sent, and those that are known to be needed.
    pub fn position(&self) -> (u64, u64) {
        let channels = self.links().map(|link| &link.channel);
        channels.fold((0, 0), |(sent, needed), it| {
            (sent + u64::from(it.cursor), needed + u64::from(it.end))
        })
    }

    /// Whether it only waits for silent nodes, and would let another object go out meanwhile.
    pub fn is_waiting(&self) -> bool {
        let mut answering = self.links().filter(|it| it.trouble().is_none()).peekable();
        self.phase == Phase::Sending
            && answering.peek().is_some()
            && answering.all(|link| link.yields(&self.audience))
    }

    /// Has the gateways stop, and then finishes with the nodes as they are.
    pub fn stop(&mut self, now: Instant) {
        match self.phase {
            Phase::Listing => self.finish(now, Err(PublishError::Stopped)),
            _ => self.finish(now, Ok(())),
        }
    }

    /// The gateways that are still in use.
    fn links(&self) -> impl Iterator<Item = &Link> {
        self.links.iter().filter(|link| link.step != Step::Over)
    }

    fn finish(&mut self, now: Instant, result: Result<(), PublishError>) {
        if !matches!(self.phase, Phase::Listing | Phase::Sending) {
            return;
        }
        self.phase = Phase::Stopping(result);
        (self.audience).set_all(Progress::Unfinished, |_, it| it.progress.is_open());
        for link in &mut self.links {
            match link.has_fed && link.hindrance.is_none() && link.step != Step::Over {
                true => link.release(self.sender, now),
                false => link.end(),
            }
        }
    }

    /// Every gateway has said who is there, or has not answered.
    fn start(&mut self, now: Instant) {
        let mut estimate = Estimate::default();
        for at in 0..self.links.len() {
            if self.links[at].step == Step::Listed
                && let Some(rest) = self.add_newcomers(at)
            {
                estimate.add(&self.object, &self.links[at].channel.survey, rest);
            }
        }
        let recipients = self.audience.recipients.values();
        estimate.nodes = recipients.filter(|it| it.progress.is_open()).count();
        self.add_absent();
        if self.audience.recipients.is_empty() {
            return self.finish(now, Err(PublishError::Nobody));
        }
        self.phase = Phase::Sending;
        (self.audience.events).push_front(PublishEvent::Estimated(estimate));
        for at in 0..self.links.len() {
            if self.links[at].step == Step::Listed {
                self.go_on(at, now);
            }
        }
    }

    /// Invites the nodes that a gateway lists for the first time, and gives their longest rest.
    fn add_newcomers(&mut self, at: usize) -> Option<Duration> {
        let (named, mut longest) = (&self.recipients.named, None);
        for listener in self.links[at].channel.present.values() {
            let Listener { node, rest_s, .. } = listener;
            let known = self.audience.recipients.get(node);
            if known.is_none_or(|it| it.progress == Progress::Absent)
                && (named.is_empty() || named.contains(node))
            {
                let rest = Duration::from_secs((*rest_s).into());
                self.audience.add(node.clone(), Progress::Invited, rest);
                if listener.is_outdated && !self.rollout.offers_v1() {
                    self.audience.set(node, Progress::Outdated);
                } else {
                    longest = longest.max(Some(rest));
                }
            }
        }
        longest
    }

    /// Notes the nodes that no gateway lists at the start, and waits for those that may be joining.
    fn add_absent(&mut self) {
        let may_be_joining =
            (self.links()).any(|it| it.trouble().is_some() || it.channel.survey.uptime < JOINING);
        let Recipients { named, listed } = &self.recipients;
        let others = listed.iter().filter(|_| named.is_empty() && may_be_joining);
        for node in named.iter().chain(others) {
            if !self.audience.recipients.contains_key(node) {
                (self.audience).add(node.clone(), Progress::Absent, Duration::ZERO);
                let event = PublishEvent::Node(node.clone(), Progress::Absent);
                self.audience.events.push_back(event);
                if !may_be_joining || !listed.contains(node) {
                    self.audience.set(node, Progress::Absent);
                }
            }
        }
    }

    fn on_result(&mut self, now: Instant, at: usize, result: Result<Outcome, ManageError>) {
        let is_stale = result == Err(ManageError::Refused(Failure::Stale));
        match self.links[at].step {
            // A command that was still on its way has used the sequence number.
            Step::Closing if is_stale => return self.links[at].release(self.sender, now),
            Step::Closing | Step::Over => return self.links[at].end(),
            _ => {}
        }
        let malformed = ManageError::Refused(Failure::Malformed);
        let outcome = result.and_then(|outcome| {
            let Outcome::Reply(body) = outcome else {
                return Err(malformed);
            };
            let body = &mut Reader::new(&body);
            let outcome = match self.links[at].step {
                Step::Feeding => self.on_fed(now, at, body),
                _ => self.on_page(now, at, body),
            };
            outcome.or(Err(malformed))
        });
        let link = &mut self.links[at];
        match outcome {
            Ok(()) => {}
            // A reply was lost, or the gateway has restarted. Its next reply shows which.
            Err(ManageError::Refused(Failure::Stale)) if link.step == Step::Feeding => {
                link.channel.drop_rolls();
                self.go_on(at, now);
            }
            Err(ManageError::Refused(Failure::Occupied)) => {
                if link.hindrance.replace(Hindrance::Occupied) != Some(Hindrance::Occupied) {
                    link.interrupt(&mut self.audience, false);
                    let event = PublishEvent::Occupied(link.name.clone());
                    self.audience.events.push_back(event);
                }
                self.go_on(at, now + RETRY);
            }
            Err(error) => self.on_trouble(now, at, error),
        }
    }

    fn on_trouble(&mut self, now: Instant, at: usize, error: ManageError) {
        let link = &mut self.links[at];
        let before = link.trouble();
        let since = before.map_or(now, |(_, since)| since);
        link.hindrance = Some(Hindrance::Trouble(error, since));
        link.list(now + RETRY);
        if before.is_none() {
            link.interrupt(&mut self.audience, true);
        }
        if before.is_none_or(|(last, _)| last != error) {
            let event = PublishEvent::Trouble(link.name.clone(), error);
            self.audience.events.push_back(event);
        }
        let all_are_out = self.links().all(|link| link.trouble().is_some());
        if all_are_out && before.is_none() && self.phase == Phase::Listing {
            (self.audience.events).push_back(PublishEvent::Unreachable(error));
        }
        if self.links().all(|link| is_given_up(link, now)) {
            self.finish(now, Err(error.into()));
        }
    }

    /// Takes a page of a gateway's list of its nodes.
    fn on_page(&mut self, now: Instant, at: usize, body: &mut Reader<'_>) -> Result<(), Error> {
        let (link, survey) = (&mut self.links[at], Survey::read(body)?);
        let Step::Listing(nodes) = &mut link.step else {
            return Ok(());
        };
        if usize::from(survey.max_payload) < Message::MAX_FEED {
            self.finish(now, Err(PublishError::ShortFrames));
            return Ok(());
        }
        // Pages from before a restart hold addresses that now mean other nodes.
        if !nodes.is_empty() && survey.uptime < link.channel.survey.uptime {
            link.list(now);
            return Ok(());
        }
        link.channel.survey = survey;
        let page = Vec::from_iter(std::iter::from_fn(|| Listener::read(body).ok()));
        if let Some(from) = page.last().and_then(|it| it.device.0.checked_add(1)) {
            nodes.extend(page.into_iter().map(|it| (it.node.clone(), it)));
            link.manager.go_on(Job::Nodes { from }, now);
            return Ok(());
        }
        let present = std::mem::take(nodes);
        (link.step, link.hindrance) = (Step::Listed, None);
        if self.phase == Phase::Listing {
            link.channel.present = present;
            return Ok(());
        }
        link.on_uptime(survey.uptime, &mut self.audience, &self.object);
        link.channel.on_listing(&mut self.audience, present);
        if self.add_newcomers(at).is_some() {
            self.links[at].hold(&self.audience);
        }
        (self.links[at].channel).call_roll(
            &self.audience,
            &self.rollout,
            &self.object,
            self.session,
        );
        self.go_on(at, now);
        Ok(())
    }

    /// Takes a gateway's reply to frames, with the reports that it has collected.
    fn on_fed(&mut self, now: Instant, at: usize, body: &mut Reader<'_>) -> Result<(), Error> {
        let (link, audience, object) = (&mut self.links[at], &mut self.audience, &self.object);
        let fed = Fed::read(body)?;
        (link.has_fed, link.hindrance) = (true, None);
        link.channel.on_fed(&fed);
        link.on_uptime(fed.uptime, audience, object);
        let since = now - self.started.unwrap_or(now);
        while let Ok(Relayed { node, report }) = Relayed::read(body) {
            let replacement =
                (report.held).and_then(|it| object.replacing(&self.secret, it, since));
            if report.session == self.session
                && audience.on_report((&node, at), &report, object, replacement)
            {
                link.channel.on_report(audience, &node, &report, object);
                link.hold(audience);
            }
        }
        self.go_on(at, now + fed.pause);
        Ok(())
    }

    /// Draws the consequences of the latest reports and silences, for all gateways.
    fn review(&mut self, now: Instant) {
        let (elapsed, audience) = (self.audience.elapsed, &mut self.audience);
        for link in self.links.iter().filter(|link| link.step != Step::Over) {
            if link.hindrance.is_some() && !is_given_up(link, now) {
                (link.channel.own(audience)).for_each(|it| it.excused = elapsed);
            }
        }
        audience.give_up_on_the_silent(self.object.manifest.kind.is_firmware());
        if self.rollout.advance(audience) {
            (self.links.iter_mut()).for_each(|link| link.channel.roll_due = elapsed);
        }
        if std::mem::take(&mut audience.needs_new_session) {
            self.session = self.session.wrapping_add(1);
            for link in self.links.iter_mut().filter(|link| link.step != Step::Over) {
                link.invite(audience, &self.object);
            }
        }
    }

    /// Gives a gateway its next command.
    fn go_on(&mut self, at: usize, when: Instant) {
        self.review(when);
        if self.audience.is_finished() {
            return self.finish(when, Ok(()));
        }
        let (audience, object) = (&mut self.audience, &self.object);
        // Neighbours' feeds have the same times, so they take turns.
        let blocks_others = |link: &Link| {
            let is_working = link.hindrance.is_none() && link.step != Step::Over;
            is_working
                && link.channel.survey.has_neighbours
                && link.channel.is_streaming(audience, object)
        };
        let may_stream = !self.links[at].channel.survey.has_neighbours
            || !self.links[..at].iter().any(blocks_others);
        let link = &mut self.links[at];
        if link.hindrance.is_none() {
            link.channel.fill(audience, object, may_stream);
            if link.channel.is_streaming(audience, object) {
                link.hold(audience);
            }
            if link.channel.needs_listing(audience) {
                return link.list(when);
            }
        }
        let session = self.session;
        let reservation = Reservation {
            sender: self.sender,
            yields: link.yields(audience),
            announcement: &channel::encode(&Message::Announcement { session }),
        };
        link.feed(reservation, when);
    }
}

fn is_given_up(link: &Link, now: Instant) -> bool {
    link.trouble()
        .is_some_and(|(_, since)| now - since > OUTAGE)
}
