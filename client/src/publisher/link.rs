//! The sender's exchange with one gateway, which outlasts the gateway's restarts.

use std::collections::BTreeMap;

use control::multicast::{RegisteredNode, Reservation};
use icn_dsme::Label;
use micros::{Duration, Instant};
use trust::PublicKey;

use super::recipients::RecipientTable;
use super::scheduler::FrameScheduler;
use super::object::Object;
use crate::{ManagementJob, ManageError, Manager};

/// After the last news from a node, the feed is kept from other senders for at least this long.
/// That is time enough for a node to restart into an image and report.
const MIN_HOLD: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// With the nodes of the pages so far.
    Listing(BTreeMap<Label, RegisteredNode>),
    /// Listed for the first time, while other gateways are not.
    Listed,
    Sending,
    /// Its beacons are to stop announcing.
    Closing,
    Closed,
}

/// Why a gateway sends nothing at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// It does not answer as it should, since this time on the host's clock.
    Error(ManageError, Instant),
    /// Another sender holds its feed.
    Occupied,
}

#[derive(Debug)]
pub(super) struct GatewayLink {
    pub name: Label,
    pub key: PublicKey,
    pub manager: Manager,
    pub step: Step,
    pub scheduler: FrameScheduler,
    pub obstacle: Option<Obstacle>,
    /// Whether the gateway has accepted a reservation, which then has to be given up.
    pub has_reservation: bool,
    /// The gateway's clock at its last reply. None after a break, whose length does not count.
    pub uptime: Option<Duration>,
    /// The time since the start, by that clock.
    elapsed: Duration,
    /// From then on, another sender may take the feed over.
    held_until: Duration,
}

impl GatewayLink {
    pub fn new(index: usize, (name, key): (Label, PublicKey), manager: Manager) -> Self {
        Self {
            name,
            key,
            manager,
            step: Step::Listing(BTreeMap::new()),
            scheduler: FrameScheduler::new(index),
            obstacle: None,
            has_reservation: false,
            uptime: None,
            elapsed: Duration::ZERO,
            held_until: Duration::ZERO,
        }
    }

    pub fn error(&self) -> Option<(ManageError, Instant)> {
        match self.obstacle? {
            Obstacle::Error(error, since) => Some((error, since)),
            Obstacle::Occupied => None,
        }
    }

    /// Takes the gateway's clock from a reply. After a break or a restart, the nodes are invited
    /// again.
    pub fn handle_uptime(&mut self, uptime: Duration, audience: &mut RecipientTable, object: &Object) {
        let before = self.uptime.replace(uptime);
        if let Some(before) = before.filter(|&before| before <= uptime) {
            self.elapsed += uptime - before;
            audience.elapsed = audience.elapsed.max(self.elapsed);
            return;
        }
        if before.is_some() {
            self.interrupt(audience, true);
            self.uptime = Some(uptime);
        }
        self.elapsed = audience.elapsed;
        self.invite(audience, object);
    }

    pub fn invite(&mut self, audience: &mut RecipientTable, object: &Object) {
        let rest = self.scheduler.invite(audience, object);
        self.held_until = (self.held_until).max(audience.elapsed + audience.answer_time(rest));
    }

    /// The nodes here have stopped hearing this sender. After an outage they also have to rejoin.
    pub fn interrupt(&mut self, audience: &mut RecipientTable, is_outage: bool) {
        self.uptime = None;
        self.scheduler.drop_bitmaps();
        let now = audience.elapsed;
        for it in self.scheduler.local_recipients(audience) {
            it.forget_gateway(now);
            (it.excused_until, it.had_outage) = (now, it.had_outage || is_outage);
        }
    }

    /// There is progress here, so the feed is kept for a while longer.
    pub fn extend_hold(&mut self, audience: &RecipientTable) {
        let until = audience.elapsed + audience.answer_time(Duration::ZERO).max(MIN_HOLD);
        self.held_until = self.held_until.max(until);
    }

    /// Whether it only waits for nodes that are silent.
    pub fn can_yield(&self, audience: &RecipientTable) -> bool {
        self.obstacle.is_none() && self.held_until <= audience.elapsed
    }

    pub fn request_listing(&mut self, when: Instant) {
        self.step = Step::Listing(BTreeMap::new());
        self.manager.continue_with(ManagementJob::ListNodes { from: 0 }, when);
    }

    /// Offers the channel's next frames, or with an empty announcement gives the feed up.
    pub fn send_frames(&mut self, reservation: Reservation<'_>, when: Instant) {
        let (step, frames) = match reservation.announcement {
            [] => (Step::Closing, Vec::new()),
            _ => (Step::Sending, self.scheduler.next_frames()),
        };
        let job = ManagementJob::Multicast {
            announcement: crate::to_bytes(|writer| reservation.write(writer)),
            frames,
        };
        self.step = step;
        self.manager.continue_with(job, when);
    }

    /// Gives the feed up, so that another sender need not wait for the reservation to lapse.
    pub fn release(&mut self, sender: u32, when: Instant) {
        let reservation = Reservation {
            sender,
            is_preemptible: true,
            announcement: &[],
        };
        self.send_frames(reservation, when);
    }

    pub fn close(&mut self) {
        self.manager.continue_with(ManagementJob::Status, Instant::NEVER);
        self.step = Step::Closed;
    }
}
