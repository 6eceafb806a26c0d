//! Sending one object to many nodes, through each of a site's gateways.
//!
//! The site's key signs the object's manifests and the commands to gateways. Whatever those repeat
//! from the network, such as addresses, comes from replies that a gateway's key has signed.

mod recipients;
mod scheduler;
mod link;
mod object;
mod progress;
mod rollout;

use std::collections::{BTreeMap, BTreeSet};

use control::Message;
use control::multicast::{QueueStatus, RegisteredNode, NodeReport, Reservation, GatewayInfo};
use icn_dsme::bytes::Reader;
use icn_dsme::{Error, Label};
use micros::{Duration, Instant};
use oorandom::Rand64;
use trust::manage::Failure;
use trust::{PublicKey, SecretKey};

use self::recipients::RecipientTable;
use self::link::{Obstacle, GatewayLink, Step};
pub use self::object::{TransferEstimate, Object, ObjectError};
pub use self::progress::NodeProgress;
use self::rollout::Rollout;
use crate::{ManagementJob, ManageError, Manager, ManagementOutcome};

/// A gateway that does not answer, and its nodes, are waited for this long on the host's clock.
const MAX_OUTAGE: Duration = Duration::from_secs(24 * 3600);

/// The pause before a gateway is tried again, on the host's clock.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// For this long after a gateway has started, its nodes may still be joining.
const JOINING_TIME: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PublishEvent {
    /// A gateway does not answer, or refuses. It is tried again.
    GatewayError(Label, ManageError),
    /// That is so for every gateway, and nothing has been sent yet. They are tried again.
    Unreachable(ManageError),
    /// A gateway is sending another object, and this one waits.
    Occupied(Label),
    /// Nothing is on the air yet.
    Estimated(TransferEstimate),
    /// This node tries the image before the others may install it.
    Canary(Label),
    Node(Label, NodeProgress),
    /// [`Publisher::nodes`] has each node's result, also after an error.
    Finished(Result<(), PublishError>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    #[error(transparent)]
    Gateway(#[from] ManageError),
    #[error("no node is registered: wait for them to join")]
    NoNodes,
    #[error("the gateway's slots do not hold a full frame: give it a schedule with a higher SO")]
    ShortFrames,
    #[error("it was stopped before anything was sent")]
    Stopped,
}

/// The nodes that an object is for.
#[derive(Clone, Debug, Default)]
pub struct NodeSelection {
    /// Empty for every node that is registered at some time during the sending. An image is then
    /// tried on one node first, and nodes of release 0.1 are left out.
    pub named: Vec<Label>,
    /// The nodes on the site's list. While a gateway is out or has just started, those of them that
    /// are not registered are waited for.
    pub admitted: BTreeSet<Label>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The gateways are being asked for their nodes.
    Listing,
    Sending,
    Stopping(Result<(), PublishError>),
    Finished,
}

#[derive(Debug)]
pub struct Publisher {
    site: Label,
    secret: SecretKey,
    object: Object,
    selection: NodeSelection,
    /// Tells this run from other senders, at the gateways.
    sender: u32,
    session: u16,
    links: Vec<GatewayLink>,
    table: RecipientTable,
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
        recipients: NodeSelection,
        seed: u64,
    ) -> Self {
        let mut random = Rand64::new(seed.into());
        let needs_canary = object.manifest.kind.is_firmware() && recipients.named.is_empty();
        let mut publisher = Self {
            site,
            secret,
            object,
            selection: recipients,
            sender: random.rand_u64() as u32,
            session: random.rand_u64() as u16,
            links: Vec::new(),
            table: RecipientTable::default(),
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
            let job = ManagementJob::ListNodes { from: 0 };
            Manager::new(site, secret, gateway, job, self.random.rand_u64())
        };
        let mut gateways = BTreeMap::from_iter(gateways);
        for link in self.links.iter_mut().filter(|it| it.step != Step::Closed) {
            match gateways.remove(&link.name) {
                Some(key) if key == link.key => continue,
                Some(key) => {
                    (link.key, link.manager) = (key, manager((link.name.clone(), key)));
                    link.step = Step::Listing(BTreeMap::new());
                }
                None => link.close(),
            }
            link.interrupt(&mut self.table, true);
        }
        for gateway in gateways {
            let link = GatewayLink::new(self.links.len(), gateway.clone(), manager(gateway));
            self.links.push(link);
        }
    }

    /// Takes any packet from the forwarder. Poll next.
    pub fn handle_packet(&mut self, now: Instant, wire: &[u8]) {
        (self.links.iter_mut()).any(|link| link.manager.handle_packet(now, wire));
    }

    /// Does what is due, and says when to call again. Take the events before the packets, and stop
    /// at [`PublishEvent::Estimated`] if nothing is to be sent.
    pub fn poll(&mut self, now: Instant) -> Instant {
        self.started.get_or_insert(now);
        let mut deadline = Instant::NEVER;
        for at in 0..self.links.len() {
            deadline = deadline.min(self.links[at].manager.poll(now));
            if let Some(result) = self.links[at].manager.poll_result() {
                self.handle_result(now, at, result);
                deadline = now;
            }
        }
        let is_listed = |link: &GatewayLink| link.step == Step::Listed;
        let has_been_tried = |link: &GatewayLink| is_listed(link) || link.error().is_some();
        match self.phase {
            Phase::Listing if self.open_links().any(is_listed) && self.open_links().all(has_been_tried) => {
                self.start(now);
                now
            }
            Phase::Stopping(result) if self.open_links().next().is_none() => {
                (self.table.events).push_back(PublishEvent::Finished(result));
                self.phase = Phase::Finished;
                Instant::NEVER
            }
            _ => deadline,
        }
    }

    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        (self.links.iter_mut()).find_map(|link| link.manager.poll_transmit())
    }

    pub fn poll_event(&mut self) -> Option<PublishEvent> {
        self.table.events.pop_front()
    }

    /// How far each node has come.
    pub fn nodes(&self) -> BTreeMap<Label, NodeProgress> {
        let recipients = self.table.recipients.iter();
        (recipients.map(|(node, it)| (node.clone(), it.progress))).collect()
    }

    /// The blocks sent, and those that are known to be needed.
    pub fn block_counts(&self) -> (u64, u64) {
        let channels = self.open_links().map(|link| &link.scheduler);
        channels.fold((0, 0), |(sent, needed), it| {
            (sent + u64::from(it.blocks_made), needed + u64::from(it.blocks_planned))
        })
    }

    /// Whether it only waits for silent nodes, and would let another object go out meanwhile.
    pub fn is_waiting(&self) -> bool {
        let mut answering = self.open_links().filter(|it| it.error().is_none()).peekable();
        self.phase == Phase::Sending
            && answering.peek().is_some()
            && answering.all(|link| link.can_yield(&self.table))
    }

    /// Has the gateways stop, and then finishes with the nodes as they are.
    pub fn stop(&mut self, now: Instant) {
        match self.phase {
            Phase::Listing => self.finish(now, Err(PublishError::Stopped)),
            _ => self.finish(now, Ok(())),
        }
    }

    /// The gateways that are still in use.
    fn open_links(&self) -> impl Iterator<Item = &GatewayLink> {
        self.links.iter().filter(|link| link.step != Step::Closed)
    }

    fn finish(&mut self, now: Instant, result: Result<(), PublishError>) {
        if !matches!(self.phase, Phase::Listing | Phase::Sending) {
            return;
        }
        self.phase = Phase::Stopping(result);
        (self.table).set_progress_where(NodeProgress::Unfinished, |_, it| it.progress.is_active());
        for link in &mut self.links {
            match link.has_reservation && link.obstacle.is_none() && link.step != Step::Closed {
                true => link.release(self.sender, now),
                false => link.close(),
            }
        }
    }

    /// Every gateway has said who is there, or has not answered.
    fn start(&mut self, now: Instant) {
        let mut estimate = TransferEstimate::default();
        for at in 0..self.links.len() {
            if self.links[at].step == Step::Listed
                && let Some(rest) = self.add_newcomers(at)
            {
                estimate.add_gateway(&self.object, &self.links[at].scheduler.survey, rest);
            }
        }
        let recipients = self.table.recipients.values();
        estimate.nodes = recipients.filter(|it| it.progress.is_active()).count();
        self.add_absent();
        if self.table.recipients.is_empty() {
            return self.finish(now, Err(PublishError::NoNodes));
        }
        self.phase = Phase::Sending;
        (self.table.events).push_front(PublishEvent::Estimated(estimate));
        for at in 0..self.links.len() {
            if self.links[at].step == Step::Listed {
                self.send_next_command(at, now);
            }
        }
    }

    /// Invites the nodes that a gateway lists for the first time, and gives their longest rest.
    fn add_newcomers(&mut self, at: usize) -> Option<Duration> {
        let (named, mut longest) = (&self.selection.named, None);
        for listener in self.links[at].scheduler.registered.values() {
            let RegisteredNode { node, max_beacon_gap_s: rest_s, .. } = listener;
            let known = self.table.recipients.get(node);
            if known.is_none_or(|it| it.progress == NodeProgress::Absent)
                && (named.is_empty() || named.contains(node))
            {
                let rest = Duration::from_secs((*rest_s).into());
                self.table.add(node.clone(), NodeProgress::Invited, rest);
                if listener.is_outdated && !self.rollout.offers_v1() {
                    self.table.set_progress(node, NodeProgress::Outdated);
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
            (self.open_links()).any(|it| it.error().is_some() || it.scheduler.survey.uptime < JOINING_TIME);
        let NodeSelection { named, admitted: listed } = &self.selection;
        let others = listed.iter().filter(|_| named.is_empty() && may_be_joining);
        for node in named.iter().chain(others) {
            if !self.table.recipients.contains_key(node) {
                (self.table).add(node.clone(), NodeProgress::Absent, Duration::ZERO);
                let event = PublishEvent::Node(node.clone(), NodeProgress::Absent);
                self.table.events.push_back(event);
                if !may_be_joining || !listed.contains(node) {
                    self.table.set_progress(node, NodeProgress::Absent);
                }
            }
        }
    }

    fn handle_result(&mut self, now: Instant, at: usize, result: Result<ManagementOutcome, ManageError>) {
        let is_stale = result == Err(ManageError::Refused(Failure::StaleSequence));
        match self.links[at].step {
            // A command that was still on its way has used the sequence number.
            Step::Closing if is_stale => return self.links[at].release(self.sender, now),
            Step::Closing | Step::Closed => return self.links[at].close(),
            _ => {}
        }
        let malformed = ManageError::Refused(Failure::Malformed);
        let outcome = result.and_then(|outcome| {
            let ManagementOutcome::Reply(body) = outcome else {
                return Err(malformed);
            };
            let body = &mut Reader::new(&body);
            let outcome = match self.links[at].step {
                Step::Sending => self.handle_multicast_reply(now, at, body),
                _ => self.handle_listing_page(now, at, body),
            };
            outcome.or(Err(malformed))
        });
        let link = &mut self.links[at];
        match outcome {
            Ok(()) => {}
            // A reply was lost, or the gateway has restarted. Its next reply shows which.
            Err(ManageError::Refused(Failure::StaleSequence)) if link.step == Step::Sending => {
                link.scheduler.drop_bitmaps();
                self.send_next_command(at, now);
            }
            Err(ManageError::Refused(Failure::MulticastBusy)) => {
                if link.obstacle.replace(Obstacle::Occupied) != Some(Obstacle::Occupied) {
                    link.interrupt(&mut self.table, false);
                    let event = PublishEvent::Occupied(link.name.clone());
                    self.table.events.push_back(event);
                }
                self.send_next_command(at, now + RETRY_PAUSE);
            }
            Err(error) => self.handle_error(now, at, error),
        }
    }

    fn handle_error(&mut self, now: Instant, at: usize, error: ManageError) {
        let link = &mut self.links[at];
        let before = link.error();
        let since = before.map_or(now, |(_, since)| since);
        link.obstacle = Some(Obstacle::Error(error, since));
        link.request_listing(now + RETRY_PAUSE);
        if before.is_none() {
            link.interrupt(&mut self.table, true);
        }
        if before.is_none_or(|(last, _)| last != error) {
            let event = PublishEvent::GatewayError(link.name.clone(), error);
            self.table.events.push_back(event);
        }
        let all_are_out = self.open_links().all(|link| link.error().is_some());
        if all_are_out && before.is_none() && self.phase == Phase::Listing {
            (self.table.events).push_back(PublishEvent::Unreachable(error));
        }
        if self.open_links().all(|link| is_given_up(link, now)) {
            self.finish(now, Err(error.into()));
        }
    }

    /// Takes a page of a gateway's list of its nodes.
    fn handle_listing_page(&mut self, now: Instant, at: usize, body: &mut Reader<'_>) -> Result<(), Error> {
        let (link, survey) = (&mut self.links[at], GatewayInfo::read(body)?);
        let Step::Listing(nodes) = &mut link.step else {
            return Ok(());
        };
        if usize::from(survey.max_payload) < Message::MAX_MULTICAST_LEN {
            self.finish(now, Err(PublishError::ShortFrames));
            return Ok(());
        }
        // Pages from before a restart hold addresses that now mean other nodes.
        if !nodes.is_empty() && survey.uptime < link.scheduler.survey.uptime {
            link.request_listing(now);
            return Ok(());
        }
        link.scheduler.survey = survey;
        let page = Vec::from_iter(std::iter::from_fn(|| RegisteredNode::read(body).ok()));
        if let Some(from) = page.last().and_then(|it| it.device.0.checked_add(1)) {
            nodes.extend(page.into_iter().map(|it| (it.node.clone(), it)));
            link.manager.continue_with(ManagementJob::ListNodes { from }, now);
            return Ok(());
        }
        let present = std::mem::take(nodes);
        (link.step, link.obstacle) = (Step::Listed, None);
        if self.phase == Phase::Listing {
            link.scheduler.registered = present;
            return Ok(());
        }
        link.handle_uptime(survey.uptime, &mut self.table, &self.object);
        link.scheduler.handle_listing(&mut self.table, present);
        if self.add_newcomers(at).is_some() {
            self.links[at].extend_hold(&self.table);
        }
        (self.links[at].scheduler).queue_bitmaps(
            &self.table,
            &self.rollout,
            &self.object,
            self.session,
        );
        self.send_next_command(at, now);
        Ok(())
    }

    /// Takes a gateway's reply to frames, with the reports that it has collected.
    fn handle_multicast_reply(&mut self, now: Instant, at: usize, body: &mut Reader<'_>) -> Result<(), Error> {
        let (link, audience, object) = (&mut self.links[at], &mut self.table, &self.object);
        let fed = QueueStatus::read(body)?;
        (link.has_reservation, link.obstacle) = (true, None);
        link.scheduler.handle_queue_status(&fed);
        link.handle_uptime(fed.uptime, audience, object);
        let since = now - self.started.unwrap_or(now);
        while let Ok(NodeReport { node, report }) = NodeReport::read(body) {
            let replacement =
                (report.stored_file).and_then(|it| object.replacement_manifest(&self.secret, it, since));
            if report.session == self.session
                && audience.handle_report((&node, at), &report, object, replacement)
            {
                link.scheduler.handle_report(audience, &node, &report, object);
                link.extend_hold(audience);
            }
        }
        self.send_next_command(at, now + fed.pause);
        Ok(())
    }

    /// Draws the consequences of the latest reports and silences, for all gateways.
    fn update_recipients(&mut self, now: Instant) {
        let (elapsed, audience) = (self.table.elapsed, &mut self.table);
        for link in self.links.iter().filter(|link| link.step != Step::Closed) {
            if link.obstacle.is_some() && !is_given_up(link, now) {
                (link.scheduler.local_recipients(audience)).for_each(|it| it.excused_until = elapsed);
            }
        }
        audience.give_up_on_silent_nodes(self.object.manifest.kind.is_firmware());
        if self.rollout.advance(audience) {
            (self.links.iter_mut()).for_each(|link| link.scheduler.bitmap_due = elapsed);
        }
        if std::mem::take(&mut audience.needs_new_session) {
            self.session = self.session.wrapping_add(1);
            for link in self.links.iter_mut().filter(|link| link.step != Step::Closed) {
                link.invite(audience, &self.object);
            }
        }
    }

    /// Gives a gateway its next command.
    fn send_next_command(&mut self, at: usize, when: Instant) {
        self.update_recipients(when);
        if self.table.is_finished() {
            return self.finish(when, Ok(()));
        }
        let (audience, object) = (&mut self.table, &self.object);
        // Neighbours' feeds have the same times, so they take turns.
        let blocks_others = |link: &GatewayLink| {
            let is_working = link.obstacle.is_none() && link.step != Step::Closed;
            is_working
                && link.scheduler.survey.has_neighbours
                && link.scheduler.is_streaming(audience, object)
        };
        let may_stream = !self.links[at].scheduler.survey.has_neighbours
            || !self.links[..at].iter().any(blocks_others);
        let link = &mut self.links[at];
        if link.obstacle.is_none() {
            link.scheduler.queue_blocks(audience, object, may_stream);
            if link.scheduler.is_streaming(audience, object) {
                link.extend_hold(audience);
            }
            if link.scheduler.needs_listing(audience) {
                return link.request_listing(when);
            }
        }
        let session = self.session;
        let reservation = Reservation {
            sender: self.sender,
            is_preemptible: link.can_yield(audience),
            announcement: &scheduler::encode(&Message::Announcement { session }),
        };
        link.send_frames(reservation, when);
    }
}

fn is_given_up(link: &GatewayLink, now: Instant) -> bool {
    link.error()
        .is_some_and(|(_, since)| now - since > MAX_OUTAGE)
}
