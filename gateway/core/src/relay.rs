//! The gateway's share in sending an object: it puts the sender's frames in the feed, announces
//! them in its beacons, and passes the nodes' reports back.

use control::multicast::{QueueStatus, RegisteredNode, NodeReport, Report, Reservation, GatewayInfo};
use dsme_lora::{ChannelAccess, IdleListening, ShortAddress, FrameHandle};
use icn_dsme::bytes::{Reader, Writer};
use micros::{Duration, Instant, count};
use trust::manage::{Failure, Reply};

use crate::MAX_NODES;
use crate::context::Context;
use crate::store::Store;

/// Reports that wait for the sender. A further one is dropped, and its node is asked again.
const MAX_REPORTS: usize = 16;

/// Beacons carry an announcement for this long after the sender's last command, on its clock.
const ANNOUNCEMENT_LIFETIME: Duration = Duration::from_secs(60);

/// The sender comes back when this many frames are left, but at most this long from now.
const LOW_WATER: u64 = 6;
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// What a reply has room for besides its own head.
const BODY: usize = Reply::MAX_LEN - 10;
const _: () = assert!(32 + MAX_REPORTS * NodeReport::MAX_LEN <= BODY);

#[derive(Debug, Default)]
pub(crate) struct MulticastSender {
    /// The sender that holds the feed until `until`, and whether it lets another take over.
    sender: u32,
    yields: bool,
    announcement: heapless::Vec<u8, 8, u8>,
    until: Instant,
    /// The announcement that waits for the next beacon.
    queued: Option<FrameHandle>,
    /// Each with its node's place in the registry.
    reports: heapless::Deque<(u16, Report), MAX_REPORTS>,
}

impl MulticastSender {
    pub(crate) fn on_report(&mut self, cx: &mut Context<'_>, index: u16, report: Report) {
        if self.reports.push_back((index, report)).is_err() {
            count(&mut cx.counters.dropped_reports);
        }
    }

    pub(crate) fn on_sent(&mut self, ticket: FrameHandle) {
        self.queued.take_if(|queued| *queued == ticket);
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) {
        if self.queued.is_none() && cx.now < self.until && !self.announcement.is_empty() {
            let payload = &self.announcement;
            self.queued = cx.mac(|mac| mac.send(ShortAddress::BROADCAST, ChannelAccess::Beacon, payload).ok());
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
            return Err(Failure::MulticastBusy);
        }
        self.announcement =
            heapless::Vec::from_slice(wanted.announcement).or(Err(Failure::Malformed))?;
        (self.sender, self.yields) = (wanted.sender, wanted.is_preemptible);
        self.until = cx.after_wire_time(ANNOUNCEMENT_LIFETIME);
        self.poll(cx);
        let (mut taken, frames) = (0, &mut Reader::new(frames));
        while let Ok(frame) = frames.counted()
            && cx.mac(|mac| mac.send_multicast(frame).is_ok())
        {
            taken += 1;
            count(&mut cx.counters.fed_frames);
        }
        let (backlog, pace) = cx.mac(|mac| (mac.multicast_backlog() as u64, mac.multicast_pace().1));
        let pause = match taken > 0 || backlog > LOW_WATER {
            true => (pace * backlog.saturating_sub(LOW_WATER)).min(MAX_PAUSE),
            false => MAX_PAUSE,
        };
        let fed = QueueStatus {
            accepted: taken,
            backlog: backlog as u8,
            uptime: cx.now - Instant::ZERO,
            pause: pause / cx.settings.time_scale(),
        };
        fed.write(body);
        while let Some((index, report)) = self.reports.pop_front() {
            if let Some(node) = store
                .registration(cx.platform, index)
                .map(|it| it.declaration.node)
            {
                NodeReport { node, report }.write(body);
            }
        }
        Ok(())
    }
}

/// Describes the feed, and lists the registered nodes from one address on.
#[inline(never)]
pub(crate) fn survey(cx: &mut Context<'_>, store: &Store<'_>, from: u16, body: &mut Writer<'_>) {
    let uptime = cx.now - Instant::ZERO;
    let survey = cx.mac(|mac| GatewayInfo {
        uptime,
        airtime: mac.multicast_pace().0,
        frame_interval: mac.multicast_pace().1,
        beacon_interval: mac.schedule().beacon_interval(),
        max_payload: mac.max_payload(ChannelAccess::Cap) as u8,
        has_neighbours: mac.has_neighbours(),
    });
    survey.write(body);
    for device in (from..=MAX_NODES as u16).map(ShortAddress) {
        let index = store.nodes.registered_index_of(device);
        let Some(found) = index.and_then(|index| store.registration(cx.platform, index)) else {
            continue;
        };
        if body.written() + RegisteredNode::MAX_LEN > BODY {
            return;
        }
        let rest = cx.mac(|mac| Some(IdleListening::new(mac.schedule(), mac.allocation_of(device)?).max_beacon_gap()));
        let listener = RegisteredNode {
            device,
            node: found.declaration.node,
            max_beacon_gap_s: rest.unwrap_or_default().as_secs() as u16,
            is_outdated: index.is_some_and(|index| !store.nodes[index].counts_commands),
        };
        listener.write(body);
    }
}
