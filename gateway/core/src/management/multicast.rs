//! The gateway's part in a multicast session, which sends one file or firmware image to many nodes.
//!
//! A host, the *sender*, drives the session through management commands. The gateway queues the
//! sender's frames, repeats its announcement in beacons, and passes the nodes' reports back. It
//! stores no part of the object.

use control::multicast::{
    GatewayInfo, NodeReport, QueueStatus, RegisteredNode, Report, Reservation,
};
use dsme_lora::{ChannelAccess, FrameHandle, IdleListening, ShortAddress};
use icn_dsme::bytes::{Reader, Writer};
use micros::{Duration, Instant, count};
use trust::manage::{Failure, Reply};

use crate::context::Context;
use crate::custody::Store;
use crate::limits::MAX_NODES;

/// The most reports that wait for the sender. A further one is dropped, and its node is asked
/// again.
const MAX_REPORTS: usize = 16;

/// A session lasts this long after the sender's last command, in host time.
const SESSION_LIFETIME: Duration = Duration::from_secs(60);

/// The sender is told to send its next command when only this many frames will be left in the
/// queue, or after [`MAX_PAUSE`] if that is sooner.
const LOW_WATER_FRAMES: u64 = 6;
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// The bytes that a management reply has room for besides its own header.
const MAX_BODY_LEN: usize = Reply::MAX_LEN - 10;
const _: () = assert!(32 + MAX_REPORTS * NodeReport::MAX_LEN <= MAX_BODY_LEN);

/// The current multicast session. There is one at a time.
#[derive(Debug, Default)]
pub(crate) struct MulticastSender {
    /// The id of the host that holds the session.
    sender: u32,
    /// Whether another sender may take the session over before it expires.
    is_preemptible: bool,
    /// The payload for beacons. It is empty once the sender has ended the session.
    announcement: heapless::Vec<u8, 8, u8>,
    expires: Instant,
    /// The copy of the announcement that waits for the next beacon.
    queued_announcement: Option<FrameHandle>,
    /// The reports that the sender has yet to collect, each with its node index.
    reports: heapless::Deque<(u16, Report), MAX_REPORTS>,
}

impl MulticastSender {
    /// Keeps a node's report until the sender's next command.
    pub(crate) fn handle_report(&mut self, cx: &mut Context<'_>, index: u16, report: Report) {
        if self.reports.push_back((index, report)).is_err() {
            count(&mut cx.counters.dropped_reports);
        }
    }

    /// Handles the coordinator's report that a frame has left its queue.
    pub(crate) fn handle_sent(&mut self, frame: FrameHandle) {
        self.queued_announcement.take_if(|queued| *queued == frame);
    }

    /// Queues the announcement for the next beacon, unless it is queued already.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) {
        if self.queued_announcement.is_none() && self.is_active(cx.now) {
            let (to, payload) = (ShortAddress::BROADCAST, &self.announcement);
            self.queued_announcement =
                cx.mac(|mac| mac.send(to, ChannelAccess::Beacon, payload).ok());
        }
    }

    /// Starts, continues or ends a session, and queues as many of the frames as there is room for.
    /// Writes the state of the queue to `body`, and then the nodes' reports.
    #[inline(never)]
    pub(super) fn handle_command(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        reservation: &[u8],
        frames: &[u8],
        body: &mut Writer<'_>,
    ) -> Result<(), Failure> {
        self.reserve(cx, reservation)?;
        self.poll(cx);
        queue_frames(cx, frames).write(body);
        while let Some((index, report)) = self.reports.pop_front() {
            if let Some(registration) = store.registration(cx.platform, index) {
                let node = registration.declaration.node;
                NodeReport { node, report }.write(body);
            }
        }
        Ok(())
    }

    /// Gives the session to the sender of a reservation, unless another sender holds it.
    fn reserve(&mut self, cx: &Context<'_>, reservation: &[u8]) -> Result<(), Failure> {
        let wanted = Reservation::parse(reservation).or(Err(Failure::Malformed))?;
        let preempts = self.is_preemptible && !wanted.announcement.is_empty();
        if self.is_active(cx.now) && wanted.sender != self.sender && !preempts {
            return Err(Failure::MulticastBusy);
        }
        self.announcement =
            heapless::Vec::from_slice(wanted.announcement).or(Err(Failure::Malformed))?;
        (self.sender, self.is_preemptible) = (wanted.sender, wanted.is_preemptible);
        self.expires = cx.after_host_time(SESSION_LIFETIME);
        Ok(())
    }

    fn is_active(&self, now: Instant) -> bool {
        now < self.expires && !self.announcement.is_empty()
    }
}

/// Gives the coordinator frames until its queue is full, and computes how long the sender should
/// pause before its next command.
fn queue_frames(cx: &mut Context<'_>, frames: &[u8]) -> QueueStatus {
    let (mut accepted, frames) = (0, &mut Reader::new(frames));
    while let Ok(frame) = frames.counted()
        && cx.mac(|mac| mac.send_multicast(frame).is_ok())
    {
        accepted += 1;
        count(&mut cx.counters.fed_frames);
    }
    let (backlog, interval) =
        cx.mac(|mac| (mac.multicast_backlog() as u64, mac.multicast_pace().1));
    let pause = match accepted > 0 || backlog > LOW_WATER_FRAMES {
        true => (interval * backlog.saturating_sub(LOW_WATER_FRAMES)).min(MAX_PAUSE),
        false => MAX_PAUSE,
    };
    QueueStatus {
        accepted,
        backlog: backlog as u8,
        uptime: cx.now - Instant::ZERO,
        pause: pause / cx.settings.time_scale(),
    }
}

/// Writes what a sender needs to plan a session: the gateway's multicast timing, and then as many
/// registered nodes as fit, from the short address `from` on.
#[inline(never)]
pub(super) fn list_nodes(
    cx: &mut Context<'_>,
    store: &Store<'_>,
    from: u16,
    body: &mut Writer<'_>,
) {
    let uptime = cx.now - Instant::ZERO;
    let info = cx.mac(|mac| GatewayInfo {
        uptime,
        airtime: mac.multicast_pace().0,
        frame_interval: mac.multicast_pace().1,
        beacon_interval: mac.schedule().beacon_interval(),
        max_payload: mac.max_payload(ChannelAccess::Cap) as u8,
        has_neighbours: mac.has_neighbours(),
    });
    info.write(body);
    for device in (from..=MAX_NODES as u16).map(ShortAddress) {
        let Some(index) = store.nodes().registered_index_of(device) else {
            continue;
        };
        let Some(registration) = store.registration(cx.platform, index) else {
            continue;
        };
        if body.written() + RegisteredNode::MAX_LEN > MAX_BODY_LEN {
            return;
        }
        let beacon_gap = cx.mac(|mac| {
            Some(IdleListening::new(mac.schedule(), mac.allocation_of(device)?).max_beacon_gap())
        });
        let node = RegisteredNode {
            device,
            node: registration.declaration.node,
            max_beacon_gap_s: beacon_gap.unwrap_or_default().as_secs() as u16,
            is_outdated: !store.nodes()[index].reports_command_count(),
        };
        node.write(body);
    }
}
