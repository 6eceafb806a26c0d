//! The sender's exchange with one gateway, which outlasts the gateway's restarts.

use std::collections::BTreeMap;

use control::feed::{Listener, Reservation};
use icn_dsme::Label;
use micros::{Duration, Instant};
use trust::PublicKey;

use super::audience::Audience;
use super::channel::Channel;
use super::object::Object;
use crate::{Job, ManageError, Manager};

/// After the last news from a node, the feed is kept from other senders for at least this long.
/// That is time enough for a node to restart into an image and report.
const HOLD: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// With the nodes of the pages so far.
    Listing(BTreeMap<Label, Listener>),
    /// Listed for the first time, while other gateways are not.
    Listed,
    Feeding,
    /// Its beacons are to stop announcing.
    Closing,
    Over,
}

/// Why a gateway sends nothing at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hindrance {
    /// It does not answer as it should, since this time on the host's clock.
    Trouble(ManageError, Instant),
    /// Another sender holds its feed.
    Occupied,
}

#[derive(Debug)]
pub(super) struct Link {
    pub name: Label,
    pub key: PublicKey,
    pub manager: Manager,
    pub step: Step,
    pub channel: Channel,
    pub hindrance: Option<Hindrance>,
    /// Whether the gateway has accepted a reservation, which then has to be given up.
    pub has_fed: bool,
    /// The gateway's clock at its last reply. None after a break, whose length does not count.
    pub uptime: Option<Duration>,
    /// The time since the start, by that clock.
    elapsed: Duration,
    /// From then on, another sender may take the feed over.
    held_until: Duration,
}

impl Link {
    pub fn new(index: usize, (name, key): (Label, PublicKey), manager: Manager) -> Self {
        Self {
            name,
            key,
            manager,
            step: Step::Listing(BTreeMap::new()),
            channel: Channel::new(index),
            hindrance: None,
            has_fed: false,
            uptime: None,
            elapsed: Duration::ZERO,
            held_until: Duration::ZERO,
        }
    }

    pub fn trouble(&self) -> Option<(ManageError, Instant)> {
        match self.hindrance? {
            Hindrance::Trouble(error, since) => Some((error, since)),
            Hindrance::Occupied => None,
        }
    }

    /// Takes the gateway's clock from a reply. After a break or a restart, the nodes are invited
    /// again.
    pub fn on_uptime(&mut self, uptime: Duration, audience: &mut Audience, object: &Object) {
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

    pub fn invite(&mut self, audience: &mut Audience, object: &Object) {
        let rest = self.channel.invite(audience, object);
        self.held_until = (self.held_until).max(audience.elapsed + audience.grace(rest));
    }

    /// The nodes here have stopped hearing this sender. After an outage they also have to rejoin.
    pub fn interrupt(&mut self, audience: &mut Audience, is_outage: bool) {
        self.uptime = None;
        self.channel.drop_rolls();
        let now = audience.elapsed;
        for it in self.channel.own(audience) {
            it.lose_track(now);
            (it.excused, it.had_outage) = (now, it.had_outage || is_outage);
        }
    }

    /// There is progress here, so the feed is kept for a while longer.
    pub fn hold(&mut self, audience: &Audience) {
        let until = audience.elapsed + audience.grace(Duration::ZERO).max(HOLD);
        self.held_until = self.held_until.max(until);
    }

    /// Whether it only waits for nodes that are silent.
    pub fn yields(&self, audience: &Audience) -> bool {
        self.hindrance.is_none() && self.held_until <= audience.elapsed
    }

    pub fn list(&mut self, when: Instant) {
        self.step = Step::Listing(BTreeMap::new());
        self.manager.go_on(Job::Nodes { from: 0 }, when);
    }

    /// Offers the channel's next frames, or with an empty announcement gives the feed up.
    pub fn feed(&mut self, reservation: Reservation<'_>, when: Instant) {
        let (step, frames) = match reservation.announcement {
            [] => (Step::Closing, Vec::new()),
            _ => (Step::Feeding, self.channel.batch()),
        };
        let job = Job::Feed {
            announcement: crate::to_bytes(|writer| reservation.write(writer)),
            frames,
        };
        self.step = step;
        self.manager.go_on(job, when);
    }

    /// Gives the feed up, so that another sender need not wait for the reservation to lapse.
    pub fn release(&mut self, sender: u32, when: Instant) {
        let reservation = Reservation {
            sender,
            yields: true,
            announcement: &[],
        };
        self.feed(reservation, when);
    }

    pub fn end(&mut self) {
        self.manager.go_on(Job::Status, Instant::NEVER);
        self.step = Step::Over;
    }
}
