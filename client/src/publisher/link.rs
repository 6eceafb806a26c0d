//! The publisher's sequence of commands to one gateway, which continues across the gateway's
//! restarts.
//!
//! A gateway multicasts for one publisher at a time. So each command with frames carries a
//! [`Reservation`], which also tells the gateway whether another publisher may take over.

use std::collections::BTreeMap;

use control::Message;
use control::multicast::{GatewayInfo, RegisteredNode, Reservation};
use icn_dsme::bytes::Reader;
use icn_dsme::{Error, Label};
use micros::{Duration, Instant};
use trust::PublicKey;

use super::object::Object;
use super::recipients::RecipientTable;
use super::scheduler::FrameScheduler;
use crate::encoding::to_bytes;
use crate::manager::{ManageError, ManagementJob, Manager};

/// After the last progress, no other publisher may take over the gateway for at least this long.
/// That is enough for a node to restart into a new image and report.
const MIN_RESERVATION: Duration = Duration::from_secs(5 * 60);

/// How long a failing gateway and its nodes are waited for, on the host's clock.
const MAX_OUTAGE: Duration = Duration::from_secs(24 * 3600);

/// What the link is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The gateway's nodes are being listed. The map holds the pages received so far.
    Listing(BTreeMap<Label, RegisteredNode>),
    /// The listing is complete. The link waits in this state only at the start, for the other
    /// gateways.
    Listed,
    /// A command with frames is under way.
    Sending,
    /// A command is under way that gives up the reservation, and so ends the announcement in
    /// beacons.
    Closing,
    /// The link is no longer used.
    Closed,
}

/// The state of a listing after one more page.
pub(super) enum Listing {
    /// More pages are needed, and the next has been requested.
    Incomplete,
    /// The gateway cannot send the object, because a block does not fit its frames.
    ShortFrames,
    /// These are all of the gateway's nodes.
    Complete(BTreeMap<Label, RegisteredNode>),
}

/// Why a gateway is not sending the object at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StallReason {
    /// The gateway's commands have been failing since this time on the host's clock.
    Error(ManageError, Instant),
    /// Another publisher has reserved the gateway.
    Occupied,
}

/// The publisher's state for one gateway.
#[derive(Debug)]
pub(super) struct GatewayLink {
    pub name: Label,
    pub key: PublicKey,
    /// Sends the commands, one at a time.
    pub manager: Manager,
    pub step: Step,
    pub scheduler: FrameScheduler,
    pub stall: Option<StallReason>,
    /// Whether the gateway has accepted a reservation, which has to be released at the end.
    pub has_reservation: bool,
    /// The gateway's uptime in its last reply. It is `None` after an interruption, whose duration
    /// is not counted.
    pub uptime: Option<Duration>,
    /// The time since sending started, by this gateway's clock.
    elapsed: Duration,
    /// The value of [`RecipientTable::elapsed`] from which another publisher may take the
    /// reservation over.
    reserved_until: Duration,
}

impl GatewayLink {
    pub(super) fn new(index: usize, (name, key): (Label, PublicKey), manager: Manager) -> Self {
        Self {
            name,
            key,
            manager,
            step: Step::Listing(BTreeMap::new()),
            scheduler: FrameScheduler::new(index),
            stall: None,
            has_reservation: false,
            uptime: None,
            elapsed: Duration::ZERO,
            reserved_until: Duration::ZERO,
        }
    }

    /// Returns the error that the gateway's commands fail with, and since when they have been
    /// failing.
    pub(super) fn error(&self) -> Option<(ManageError, Instant)> {
        match self.stall? {
            StallReason::Error(error, since) => Some((error, since)),
            StallReason::Occupied => None,
        }
    }

    /// Whether the link is still in use.
    pub(super) fn is_open(&self) -> bool {
        self.step != Step::Closed
    }

    /// Whether the gateway has been failing for longer than [`MAX_OUTAGE`].
    pub(super) fn has_failed_too_long(&self, now: Instant) -> bool {
        (self.error()).is_some_and(|(_, since)| now - since > MAX_OUTAGE)
    }

    /// Adds one page to the listing of the gateway's nodes. An empty page is the last.
    pub(super) fn handle_listing_page(
        &mut self,
        now: Instant,
        body: &mut Reader<'_>,
    ) -> Result<Listing, Error> {
        let info = GatewayInfo::read(body)?;
        let Step::Listing(nodes) = &mut self.step else {
            return Ok(Listing::Incomplete);
        };
        if usize::from(info.max_payload) < Message::MAX_MULTICAST_LEN {
            return Ok(Listing::ShortFrames);
        }
        // Pages from before a restart hold short addresses that now mean other nodes.
        if !nodes.is_empty() && info.uptime < self.scheduler.info.uptime {
            self.request_listing(now);
            return Ok(Listing::Incomplete);
        }
        self.scheduler.info = info;
        let page = Vec::from_iter(std::iter::from_fn(|| RegisteredNode::read(body).ok()));
        if let Some(from) = page.last().and_then(|it| it.device.0.checked_add(1)) {
            nodes.extend(page.into_iter().map(|it| (it.node.clone(), it)));
            (self.manager).continue_with(ManagementJob::ListNodes { from }, now);
            return Ok(Listing::Incomplete);
        }
        let nodes = std::mem::take(nodes);
        (self.step, self.stall) = (Step::Listed, None);
        Ok(Listing::Complete(nodes))
    }

    /// Advances the elapsed time by how much the gateway's `uptime` has grown since its last reply.
    /// At the first reply, and after an interruption or a restart of the gateway, the nodes are
    /// invited instead.
    pub(super) fn handle_uptime(
        &mut self,
        uptime: Duration,
        table: &mut RecipientTable,
        object: &Object,
    ) {
        let before = self.uptime.replace(uptime);
        if let Some(before) = before.filter(|&before| before <= uptime) {
            self.elapsed += uptime - before;
            table.elapsed = table.elapsed.max(self.elapsed);
            return;
        }
        if before.is_some() {
            self.interrupt(table, true);
            self.uptime = Some(uptime);
        }
        self.elapsed = table.elapsed;
        self.invite(table, object);
    }

    /// Invites the nodes to the session, and keeps the reservation until they can have answered.
    pub(super) fn invite(&mut self, table: &mut RecipientTable, object: &Object) {
        let wake_interval = self.scheduler.invite(table, object);
        self.reserved_until =
            (self.reserved_until).max(table.elapsed + table.report_timeout(wake_interval));
    }

    /// Records that this gateway's nodes have stopped receiving the session, and restarts their
    /// silence limits. `is_outage` means that the gateway failed or restarted, so the nodes may
    /// also have to join again.
    pub(super) fn interrupt(&mut self, table: &mut RecipientTable, is_outage: bool) {
        self.uptime = None;
        self.scheduler.drop_bitmaps();
        let now = table.elapsed;
        for it in self.scheduler.local_recipients(table) {
            it.forget_gateway(now);
            (it.silence_counts_from, it.had_outage) = (now, it.had_outage || is_outage);
        }
    }

    /// Keeps the reservation for longer, because there has been progress.
    pub(super) fn extend_reservation(&mut self, table: &RecipientTable) {
        let until = table.elapsed + table.report_timeout(Duration::ZERO).max(MIN_RESERVATION);
        self.reserved_until = self.reserved_until.max(until);
    }

    /// Whether another publisher may take over, because this one only waits for silent nodes.
    pub(super) fn is_preemptible(&self, table: &RecipientTable) -> bool {
        self.stall.is_none() && self.reserved_until <= table.elapsed
    }

    /// Starts to list the gateway's nodes at the time `when`.
    pub(super) fn request_listing(&mut self, when: Instant) {
        self.step = Step::Listing(BTreeMap::new());
        self.manager
            .continue_with(ManagementJob::ListNodes { from: 0 }, when);
    }

    /// Sends the scheduler's next frames at the time `when`. With an empty announcement, it
    /// releases the reservation instead.
    pub(super) fn send_frames(&mut self, reservation: Reservation<'_>, when: Instant) {
        let (step, frames) = match reservation.announcement {
            [] => (Step::Closing, Vec::new()),
            _ => (Step::Sending, self.scheduler.next_frames()),
        };
        let job = ManagementJob::Multicast {
            reservation: to_bytes(|writer| reservation.write(writer)),
            frames,
        };
        self.step = step;
        self.manager.continue_with(job, when);
    }

    /// Releases the reservation, so that another publisher need not wait for it to expire.
    pub(super) fn release(&mut self, sender: u32, when: Instant) {
        let reservation = Reservation {
            sender,
            is_preemptible: true,
            announcement: &[],
        };
        self.send_frames(reservation, when);
    }

    /// Stops using the gateway, without sending it anything more.
    pub(super) fn close(&mut self) {
        self.manager
            .continue_with(ManagementJob::Status, Instant::NEVER);
        self.step = Step::Closed;
    }
}
