//! Sends one object, a file or a firmware image, to many nodes through each of a site's gateways.
//!
//! For each gateway, a [`link`] alternates between listing the registered nodes and sending the
//! frames that its [`scheduler`] has queued. The gateway's replies carry the nodes' reports, which
//! update the shared table of [`recipients`]. For firmware, [`rollout`] decides which nodes may
//! install.
//!
//! The site's key signs the manifests and the commands to gateways. Whatever those repeat from the
//! network, such as addresses, comes from replies that a gateway's key has signed.

mod link;
mod object;
mod progress;
mod recipients;
mod rollout;
mod scheduler;

use std::collections::{BTreeMap, BTreeSet};

use control::Message;
use control::multicast::{GatewayInfo, NodeReport, QueueStatus, RegisteredNode, Reservation};
use icn_dsme::bytes::Reader;
use icn_dsme::{Error, Label};
use micros::{Duration, Instant};
use oorandom::Rand64;
use trust::manage::Failure;
use trust::{PublicKey, SecretKey};

use self::link::{GatewayLink, Obstacle, Step};
pub use self::object::{Object, ObjectError, TransferEstimate};
pub use self::progress::NodeProgress;
use self::recipients::RecipientTable;
use self::rollout::Rollout;
use crate::{ManageError, ManagementJob, ManagementOutcome, Manager};

/// How long a failing gateway and its nodes are waited for, on the host's clock.
const MAX_OUTAGE: Duration = Duration::from_secs(24 * 3600);

/// The pause before a failed command is repeated, on the host's clock.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// For this long after a gateway has started, its nodes may still be joining.
const JOINING_TIME: Duration = Duration::from_secs(30 * 60);

/// What a [`Publisher`](crate::Publisher) reports to its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PublishEvent {
    /// This gateway does not answer, or refuses the commands. It is tried again.
    GatewayError(Label, ManageError),
    /// Every gateway is failing, and nothing has been sent yet. They are tried again.
    Unreachable(ManageError),
    /// This gateway is sending another publisher's object, so this one waits.
    Occupied(Label),
    /// The gateways have listed their nodes, and sending is about to start. Nothing is on the air
    /// yet.
    Estimated(TransferEstimate),
    /// This node tries the image before the others may install it.
    Canary(Label),
    /// A node's progress has changed.
    Node(Label, NodeProgress),
    /// Sending has ended. [`Publisher::nodes`](crate::Publisher::nodes) has each node's result,
    /// even after an error.
    Finished(Result<(), PublishError>),
}

/// Why publishing failed as a whole. The results of single nodes are in [`NodeProgress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// Every gateway has been failing for a day.
    #[error(transparent)]
    Gateway(#[from] ManageError),
    /// There is no node to send to.
    #[error("no node is registered: wait for them to join")]
    NoNodes,
    /// A gateway's frames are too short for a block.
    #[error("the gateway's slots do not hold a full frame: give it a schedule with a higher SO")]
    ShortFrames,
    /// [`Publisher::stop`](crate::Publisher::stop) was called while the gateways were still being
    /// listed.
    #[error("it was stopped before anything was sent")]
    Stopped,
}

/// Selects the nodes that an object is sent to.
#[derive(Clone, Debug, Default)]
pub struct NodeSelection {
    /// The nodes that the operator has named. If it is empty, the object goes to every node that is
    /// registered at some time during the sending. An image is then tried on one node first, and
    /// nodes of release 0.1 are left out.
    pub named: Vec<Label>,
    /// The nodes on the site's node list. If a gateway is failing or has just started, those that
    /// are not registered yet are waited for.
    pub admitted: BTreeSet<Label>,
}

/// The stages of a publisher's run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The gateways are listing their nodes for the first time.
    Listing,
    Sending,
    /// The reservations are being released. This result is reported afterwards.
    Stopping(Result<(), PublishError>),
    Finished,
}

/// Sends one [`Object`] to the selected nodes by multicast.
#[derive(Debug)]
pub struct Publisher {
    site: Label,
    secret: SecretKey,
    object: Object,
    selection: NodeSelection,
    /// A random id by which gateways distinguish this run from other publishers.
    sender: u32,
    /// The multicast session id that beacons announce.
    session: u16,
    /// One link for each gateway. Closed links stay, so that indices remain valid.
    links: Vec<GatewayLink>,
    table: RecipientTable,
    rollout: Rollout,
    phase: Phase,
    /// The time of the first poll, on the host's clock.
    started: Option<Instant>,
    random: Rand64,
}

impl Publisher {
    /// Creates a publisher that sends through these gateways. `secret` is the site's key, and
    /// `seed` must differ between runs.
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

    /// Updates the gateways after some were added, replaced or revoked. The keys must come from the
    /// site's folder, never from the network. Call [`Self::poll`] next.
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

    /// Handles a packet from the forwarder. Call [`Self::poll`] next.
    pub fn handle_packet(&mut self, now: Instant, wire: &[u8]) {
        (self.links.iter_mut()).any(|link| link.manager.handle_packet(now, wire));
    }

    /// Handles the gateways' replies and sends the commands that are due. Returns when to call it
    /// again.
    ///
    /// Take the events before the packets. For a dry run, stop at [`PublishEvent::Estimated`].
    pub fn poll(&mut self, now: Instant) -> Instant {
        self.started.get_or_insert(now);
        let mut deadline = Instant::NEVER;
        for index in 0..self.links.len() {
            deadline = deadline.min(self.links[index].manager.poll(now));
            if let Some(result) = self.links[index].manager.poll_result() {
                self.handle_result(now, index, result);
                deadline = now;
            }
        }
        let is_listed = |link: &GatewayLink| link.step == Step::Listed;
        let has_been_tried = |link: &GatewayLink| is_listed(link) || link.error().is_some();
        match self.phase {
            Phase::Listing
                if self.open_links().any(is_listed) && self.open_links().all(has_been_tried) =>
            {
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

    /// Returns the next packet to send to the forwarder.
    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        (self.links.iter_mut()).find_map(|link| link.manager.poll_transmit())
    }

    /// Returns the next event.
    pub fn poll_event(&mut self) -> Option<PublishEvent> {
        self.table.events.pop_front()
    }

    /// Returns each node's progress.
    pub fn nodes(&self) -> BTreeMap<Label, NodeProgress> {
        let recipients = self.table.recipients.iter();
        (recipients.map(|(node, it)| (node.clone(), it.progress))).collect()
    }

    /// Returns how many blocks have been sent and how many are planned, summed over the gateways.
    pub fn block_counts(&self) -> (u64, u64) {
        let channels = self.open_links().map(|link| &link.scheduler);
        channels.fold((0, 0), |(sent, needed), it| {
            (
                sent + u64::from(it.blocks_made),
                needed + u64::from(it.blocks_planned),
            )
        })
    }

    /// Whether the publisher only waits for silent nodes, and would let another object go out
    /// meanwhile.
    pub fn is_waiting(&self) -> bool {
        let mut answering = self
            .open_links()
            .filter(|it| it.error().is_none())
            .peekable();
        self.phase == Phase::Sending
            && answering.peek().is_some()
            && answering.all(|link| link.can_yield(&self.table))
    }

    /// Stops sending. The gateways are released, and [`PublishEvent::Finished`] follows. Nodes
    /// without a result become [`NodeProgress::Unfinished`].
    pub fn stop(&mut self, now: Instant) {
        match self.phase {
            Phase::Listing => self.finish(now, Err(PublishError::Stopped)),
            _ => self.finish(now, Ok(())),
        }
    }

    /// Iterates over the links that are still in use.
    fn open_links(&self) -> impl Iterator<Item = &GatewayLink> {
        self.links.iter().filter(|link| link.step != Step::Closed)
    }

    /// Starts to release the gateways, after which the run ends with `result`.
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

    /// Starts sending, once every gateway has listed its nodes or failed.
    fn start(&mut self, now: Instant) {
        let mut estimate = TransferEstimate::default();
        for index in 0..self.links.len() {
            if self.links[index].step == Step::Listed
                && let Some(wake_interval) = self.add_newcomers(index)
            {
                estimate.add_gateway(
                    &self.object,
                    &self.links[index].scheduler.info,
                    wake_interval,
                );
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
        for index in 0..self.links.len() {
            if self.links[index].step == Step::Listed {
                self.send_next_command(index, now);
            }
        }
    }

    /// Invites the selected nodes that a gateway lists for the first time. Returns their longest
    /// wake interval, or `None` if there are none.
    fn add_newcomers(&mut self, index: usize) -> Option<Duration> {
        let (named, mut longest) = (&self.selection.named, None);
        for registered in self.links[index].scheduler.registered.values() {
            let RegisteredNode {
                node,
                max_beacon_gap_s,
                ..
            } = registered;
            let known = self.table.recipients.get(node);
            if known.is_none_or(|it| it.progress == NodeProgress::Absent)
                && (named.is_empty() || named.contains(node))
            {
                let wake_interval = Duration::from_secs((*max_beacon_gap_s).into());
                self.table
                    .add(node.clone(), NodeProgress::Invited, wake_interval);
                if registered.is_outdated && !self.rollout.offers_v1() {
                    self.table.set_progress(node, NodeProgress::Outdated);
                } else {
                    longest = longest.max(Some(wake_interval));
                }
            }
        }
        longest
    }

    /// Adds the selected nodes that no gateway lists at the start. Those that may still be joining
    /// are waited for.
    fn add_absent(&mut self) {
        let may_be_joining = (self.open_links())
            .any(|it| it.error().is_some() || it.scheduler.info.uptime < JOINING_TIME);
        let NodeSelection {
            named,
            admitted: listed,
        } = &self.selection;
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

    /// Handles the result of the last command to the gateway with this index.
    fn handle_result(
        &mut self,
        now: Instant,
        index: usize,
        result: Result<ManagementOutcome, ManageError>,
    ) {
        let is_stale = result == Err(ManageError::Refused(Failure::StaleSequence));
        match self.links[index].step {
            // A command that was still on its way has used up the sequence number.
            Step::Closing if is_stale => return self.links[index].release(self.sender, now),
            Step::Closing | Step::Closed => return self.links[index].close(),
            _ => {}
        }
        let malformed = ManageError::Refused(Failure::Malformed);
        let outcome = result.and_then(|outcome| {
            let ManagementOutcome::Reply(body) = outcome else {
                return Err(malformed);
            };
            let body = &mut Reader::new(&body);
            let outcome = match self.links[index].step {
                Step::Sending => self.handle_multicast_reply(now, index, body),
                _ => self.handle_listing_page(now, index, body),
            };
            outcome.or(Err(malformed))
        });
        let link = &mut self.links[index];
        match outcome {
            Ok(()) => {}
            // A reply was lost, or the gateway has restarted. The next reply shows which.
            Err(ManageError::Refused(Failure::StaleSequence)) if link.step == Step::Sending => {
                link.scheduler.drop_bitmaps();
                self.send_next_command(index, now);
            }
            Err(ManageError::Refused(Failure::MulticastBusy)) => {
                if link.obstacle.replace(Obstacle::Occupied) != Some(Obstacle::Occupied) {
                    link.interrupt(&mut self.table, false);
                    let event = PublishEvent::Occupied(link.name.clone());
                    self.table.events.push_back(event);
                }
                self.send_next_command(index, now + RETRY_PAUSE);
            }
            Err(error) => self.handle_error(now, index, error),
        }
    }

    /// Reports a failed command and lists the gateway's nodes again after a pause. The run ends if
    /// all gateways have failed for too long.
    fn handle_error(&mut self, now: Instant, index: usize, error: ManageError) {
        let link = &mut self.links[index];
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

    /// Handles one page of a gateway's list of nodes.
    fn handle_listing_page(
        &mut self,
        now: Instant,
        index: usize,
        body: &mut Reader<'_>,
    ) -> Result<(), Error> {
        let (link, info) = (&mut self.links[index], GatewayInfo::read(body)?);
        let Step::Listing(nodes) = &mut link.step else {
            return Ok(());
        };
        if usize::from(info.max_payload) < Message::MAX_MULTICAST_LEN {
            self.finish(now, Err(PublishError::ShortFrames));
            return Ok(());
        }
        // Pages from before a restart hold short addresses that now mean other nodes.
        if !nodes.is_empty() && info.uptime < link.scheduler.info.uptime {
            link.request_listing(now);
            return Ok(());
        }
        link.scheduler.info = info;
        let page = Vec::from_iter(std::iter::from_fn(|| RegisteredNode::read(body).ok()));
        if let Some(from) = page.last().and_then(|it| it.device.0.checked_add(1)) {
            nodes.extend(page.into_iter().map(|it| (it.node.clone(), it)));
            link.manager
                .continue_with(ManagementJob::ListNodes { from }, now);
            return Ok(());
        }
        let registered = std::mem::take(nodes);
        (link.step, link.obstacle) = (Step::Listed, None);
        if self.phase == Phase::Listing {
            link.scheduler.registered = registered;
            return Ok(());
        }
        link.handle_uptime(info.uptime, &mut self.table, &self.object);
        link.scheduler.handle_listing(&mut self.table, registered);
        if self.add_newcomers(index).is_some() {
            self.links[index].extend_hold(&self.table);
        }
        (self.links[index].scheduler).queue_bitmaps(
            &self.table,
            &self.rollout,
            &self.object,
            self.session,
        );
        self.send_next_command(index, now);
        Ok(())
    }

    /// Handles a gateway's reply to frames, which carries the reports that it has collected.
    fn handle_multicast_reply(
        &mut self,
        now: Instant,
        index: usize,
        body: &mut Reader<'_>,
    ) -> Result<(), Error> {
        let (link, table, object) = (&mut self.links[index], &mut self.table, &self.object);
        let status = QueueStatus::read(body)?;
        (link.has_reservation, link.obstacle) = (true, None);
        link.scheduler.handle_queue_status(&status);
        link.handle_uptime(status.uptime, table, object);
        let since = now - self.started.unwrap_or(now);
        while let Ok(NodeReport { node, report }) = NodeReport::read(body) {
            let replacement = (report.stored_file)
                .and_then(|it| object.replacement_manifest(&self.secret, it, since));
            if report.session == self.session
                && table.handle_report((&node, index), &report, object, replacement)
            {
                link.scheduler.handle_report(table, &node, &report, object);
                link.extend_hold(table);
            }
        }
        self.send_next_command(index, now + status.pause);
        Ok(())
    }

    /// Applies the timeouts and advances the rollout, for all gateways.
    fn update_recipients(&mut self, now: Instant) {
        let (elapsed, table) = (self.table.elapsed, &mut self.table);
        for link in self.links.iter().filter(|link| link.step != Step::Closed) {
            if link.obstacle.is_some() && !is_given_up(link, now) {
                (link.scheduler.local_recipients(table)).for_each(|it| it.excused_until = elapsed);
            }
        }
        table.give_up_on_silent_nodes(self.object.manifest.kind.is_firmware());
        if self.rollout.advance(table) {
            (self.links.iter_mut()).for_each(|link| link.scheduler.bitmap_due = elapsed);
        }
        if std::mem::take(&mut table.needs_new_session) {
            self.session = self.session.wrapping_add(1);
            for link in self
                .links
                .iter_mut()
                .filter(|link| link.step != Step::Closed)
            {
                link.invite(table, &self.object);
            }
        }
    }

    /// Chooses a gateway's next command and schedules it for `when`, or ends the run if all nodes
    /// have a result.
    fn send_next_command(&mut self, index: usize, when: Instant) {
        self.update_recipients(when);
        if self.table.is_finished() {
            return self.finish(when, Ok(()));
        }
        let (table, object) = (&mut self.table, &self.object);
        // Neighbouring gateways multicast at the same times, so they take turns, in order of index.
        let blocks_others = |link: &GatewayLink| {
            let is_working = link.obstacle.is_none() && link.step != Step::Closed;
            is_working
                && link.scheduler.info.has_neighbours
                && link.scheduler.is_streaming(table, object)
        };
        let may_stream = !self.links[index].scheduler.info.has_neighbours
            || !self.links[..index].iter().any(blocks_others);
        let link = &mut self.links[index];
        if link.obstacle.is_none() {
            link.scheduler.queue_blocks(table, object, may_stream);
            if link.scheduler.is_streaming(table, object) {
                link.extend_hold(table);
            }
            if link.scheduler.needs_listing(table) {
                return link.request_listing(when);
            }
        }
        let session = self.session;
        let reservation = Reservation {
            sender: self.sender,
            is_preemptible: link.can_yield(table),
            announcement: &scheduler::encode(&Message::Announcement { session }),
        };
        link.send_frames(reservation, when);
    }
}

/// Whether a gateway has been failing for longer than [`MAX_OUTAGE`].
fn is_given_up(link: &GatewayLink, now: Instant) -> bool {
    link.error()
        .is_some_and(|(_, since)| now - since > MAX_OUTAGE)
}
