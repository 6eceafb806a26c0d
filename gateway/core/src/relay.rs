//! The gateway's share in sending an object: it puts the sender's frames in the feed, announces
//! them in its beacons, and passes the nodes' reports back.

use control::feed::{Fed, Listener, Relayed, Report, Reservation, Survey};
use dsme_lora::{Access, Habits, Short, Ticket};
use icn_dsme::bytes::{Reader, Writer};
use micros::{Duration, Instant, count};
use trust::manage::{Failure, Reply};

use crate::NODES;
use crate::context::Context;
use crate::store::Store;

/// Reports that wait for the sender. A further one is dropped, and its node is asked again.
const REPORTS: usize = 16;

/// Beacons carry an announcement for this long after the sender's last command, on its clock.
const ANNOUNCED: Duration = Duration::from_secs(60);

/// The sender comes back when this many frames are left, but at most this long from now.
const LOW_WATER: u64 = 6;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What a reply has room for besides its own head.
const BODY: usize = Reply::MAX - 10;
const _: () = assert!(32 + REPORTS * Relayed::MAX <= BODY);

#[derive(Debug, Default)]
pub(crate) struct Relay {
    /// The sender that holds the feed until `until`, and whether it lets another take over.
    sender: u32,
    yields: bool,
    announcement: heapless::Vec<u8, 8, u8>,
    until: Instant,
    /// The announcement that waits for the next beacon.
    queued: Option<Ticket>,
    /// Each with its node's place in the registry.
    reports: heapless::Deque<(u16, Report), REPORTS>,
}

impl Relay {
    pub(crate) fn on_report(&mut self, cx: &mut Context<'_>, index: u16, report: Report) {
        if self.reports.push_back((index, report)).is_err() {
            count(&mut cx.counters.dropped_reports);
        }
    }

    pub(crate) fn on_sent(&mut self, ticket: Ticket) {
        self.queued.take_if(|queued| *queued == ticket);
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) {
        if self.queued.is_none() && cx.now < self.until && !self.announcement.is_empty() {
            let payload = &self.announcement;
            self.queued = cx.mac(|mac| mac.send(Short::BROADCAST, Access::Beacon, payload).ok());
        }
    }

    /// Queues as many of the frames as there is room for.
    #[inline(never)]
    pub(crate) fn feed(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        (reservation, frames): (&[u8], &[u8]),
        body: &mut Writer<'_>,
    ) -> Result<(), Failure> {
        let wanted = Reservation::parse(reservation).or(Err(Failure::Malformed))?;
        let is_held = cx.now < self.until && !self.announcement.is_empty();
        let takes_over = self.yields && !wanted.announcement.is_empty();
        if is_held && wanted.sender != self.sender && !takes_over {
            return Err(Failure::Occupied);
        }
        self.announcement =
            heapless::Vec::from_slice(wanted.announcement).or(Err(Failure::Malformed))?;
        (self.sender, self.yields) = (wanted.sender, wanted.yields);
        self.until = cx.after_wire_time(ANNOUNCED);
        self.poll(cx);
        let (mut taken, frames) = (0, &mut Reader::new(frames));
        while let Ok(frame) = frames.counted()
            && cx.mac(|mac| mac.feed(frame).is_ok())
        {
            taken += 1;
            count(&mut cx.counters.fed_frames);
        }
        let (backlog, pace) = cx.mac(|mac| (mac.feed_backlog() as u64, mac.feed_pace().1));
        let pause = match taken > 0 || backlog > LOW_WATER {
            true => (pace * backlog.saturating_sub(LOW_WATER)).min(LONGEST_PAUSE),
            false => LONGEST_PAUSE,
        };
        let fed = Fed {
            taken,
            backlog: backlog as u8,
            uptime: cx.now - Instant::ZERO,
            pause: pause / cx.settings.scale(),
        };
        fed.write(body);
        while let Some((index, report)) = self.reports.pop_front() {
            if let Some(node) = store
                .registration(cx.port, index)
                .map(|it| it.declaration.node)
            {
                Relayed { node, report }.write(body);
            }
        }
        Ok(())
    }
}

/// Describes the feed, and lists the registered nodes from one address on.
#[inline(never)]
pub(crate) fn survey(cx: &mut Context<'_>, store: &Store<'_>, from: u16, body: &mut Writer<'_>) {
    let uptime = cx.now - Instant::ZERO;
    let survey = cx.mac(|mac| Survey {
        uptime,
        airtime: mac.feed_pace().0,
        pace: mac.feed_pace().1,
        beacon_interval: mac.schedule().beacon_interval(),
        max_payload: mac.max_payload(Access::Cap) as u8,
        has_neighbours: mac.has_neighbours(),
    });
    survey.write(body);
    for device in (from..=NODES as u16).map(Short) {
        let index = store.registry.sender(device);
        let Some(found) = index.and_then(|index| store.registration(cx.port, index)) else {
            continue;
        };
        if body.written() + Listener::MAX > BODY {
            return;
        }
        let rest = cx.mac(|mac| Some(Habits::new(mac.schedule(), mac.lease_of(device)?).rest()));
        let listener = Listener {
            device,
            node: found.declaration.node,
            rest_s: rest.unwrap_or_default().as_secs() as u16,
            is_outdated: index.is_some_and(|index| !store.registry[index].counts_commands),
        };
        listener.write(body);
    }
}
