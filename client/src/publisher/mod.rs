//! Sends one object, a file or a firmware image, to many nodes through each of a site's gateways.
//!
//! For each gateway, a [`link`] alternates between listing the registered nodes and sending the
//! frames that its [`scheduler`] has queued. The gateway's replies carry the nodes' reports, which
//! update the shared table of [`recipients`]. For firmware, [`rollout`] decides which nodes may
//! install.
//!
//! To *invite* a node is to mark it as a member in the recipient bitmap and request its report.
//!
//! The site's key signs the manifests and the commands to gateways. Any data from the network that
//! goes into them, such as short addresses, comes from replies that a gateway's key has signed.

mod event;
mod frames;
mod link;
mod object;
mod progress;
mod recipients;
mod replies;
mod rollout;
mod scheduler;
mod selection;

use std::collections::BTreeMap;

use control::Message;
use control::multicast::Reservation;
use icn_dsme::Label;
use micros::{Duration, Instant};
use oorandom::Rand64;
use trust::{PublicKey, SecretKey};

pub use self::event::{PublishError, PublishEvent};
use self::link::{GatewayLink, Step};
pub use self::object::{Object, ObjectError, TransferEstimate};
pub use self::progress::NodeProgress;
use self::recipients::RecipientTable;
use self::rollout::Rollout;
pub use self::selection::NodeSelection;
use crate::manager::{ManagementJob, Manager};

/// For this long after a gateway has started, its nodes may still be joining.
const JOINING_TIME: Duration = Duration::from_secs(30 * 60);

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
        selection: NodeSelection,
        seed: u64,
    ) -> Self {
        let mut random = Rand64::new(seed.into());
        let needs_canary = object.manifest.kind.is_firmware() && selection.named.is_empty();
        let mut publisher = Self {
            site,
            secret,
            object,
            selection,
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
        for link in self.links.iter_mut().filter(|it| it.is_open()) {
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
        let schedulers = self.open_links().map(|link| &link.scheduler);
        schedulers.fold((0, 0), |(sent, planned), it| {
            (
                sent + u64::from(it.blocks_queued),
                planned + u64::from(it.blocks_planned),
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
            && answering.all(|link| link.is_preemptible(&self.table))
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
        self.links.iter().filter(|link| link.is_open())
    }

    /// Starts to release the gateways, after which the run ends with `result`.
    fn finish(&mut self, now: Instant, result: Result<(), PublishError>) {
        if !matches!(self.phase, Phase::Listing | Phase::Sending) {
            return;
        }
        self.phase = Phase::Stopping(result);
        (self.table).set_progress_where(NodeProgress::Unfinished, |_, it| it.progress.is_active());
        for link in &mut self.links {
            match link.has_reservation && link.stall.is_none() && link.is_open() {
                true => link.release(self.sender, now),
                false => link.close(),
            }
        }
    }

    /// Starts sending, once every gateway has listed its nodes or failed.
    fn start(&mut self, now: Instant) {
        let mut estimate = TransferEstimate::default();
        for link in self.links.iter().filter(|it| it.step == Step::Listed) {
            let nodes = link.scheduler.registered.values();
            let invited = (self.selection).add_registered(&mut self.table, nodes, &self.rollout);
            if let Some(wake_interval) = invited {
                estimate.add_gateway(&self.object, &link.scheduler.info, wake_interval);
            }
        }
        let recipients = self.table.recipients.values();
        estimate.nodes = recipients.filter(|it| it.progress.is_active()).count();
        let may_be_joining = (self.open_links())
            .any(|it| it.error().is_some() || it.scheduler.info.uptime < JOINING_TIME);
        self.selection.add_absent(&mut self.table, may_be_joining);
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

    /// Applies the timeouts and advances the rollout, for all gateways.
    fn update_recipients(&mut self, now: Instant) {
        let (elapsed, table) = (self.table.elapsed, &mut self.table);
        for link in self.links.iter().filter(|link| link.is_open()) {
            if link.stall.is_some() && !link.has_failed_too_long(now) {
                (link.scheduler.local_recipients(table))
                    .for_each(|it| it.silence_counts_from = elapsed);
            }
        }
        table.give_up_on_silent_nodes(self.object.manifest.kind.is_firmware());
        if self.rollout.advance(table) {
            (self.links.iter_mut()).for_each(|link| link.scheduler.bitmap_due = elapsed);
        }
        if std::mem::take(&mut table.needs_new_session) {
            self.session = self.session.wrapping_add(1);
            for link in self.links.iter_mut().filter(|link| link.is_open()) {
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
        let has_turn = self.has_turn(index);
        let (table, object) = (&mut self.table, &self.object);
        let link = &mut self.links[index];
        if link.stall.is_none() {
            link.scheduler.queue_blocks(table, object, has_turn);
            if link.scheduler.has_blocks_to_send(table, object) {
                link.extend_reservation(table);
            }
            if link.scheduler.needs_listing(table) {
                return link.request_listing(when);
            }
        }
        let session = self.session;
        let reservation = Reservation {
            sender: self.sender,
            is_preemptible: link.is_preemptible(table),
            announcement: &frames::encode_message(&Message::Announcement { session }),
        };
        link.send_frames(reservation, when);
    }

    /// Whether a gateway may send blocks now. Neighbouring gateways multicast at the same times, so
    /// they take turns, in order of index.
    fn has_turn(&self, index: usize) -> bool {
        let is_sending_nearby = |link: &GatewayLink| {
            link.stall.is_none()
                && link.is_open()
                && link.scheduler.info.has_neighbours
                && link.scheduler.has_blocks_to_send(&self.table, &self.object)
        };
        !self.links[index].scheduler.info.has_neighbours
            || !self.links[..index].iter().any(is_sending_nearby)
    }
}
