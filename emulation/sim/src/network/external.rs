//! Connects the gateways of a live site to hosts outside the simulator.

use std::collections::{HashMap, VecDeque};

use micros::Instant;

use super::hub::Hub;
use super::notice::Notice;
use crate::run_log::ReadingId;

/// The most packets, and the most notices, that wait to be taken. When a queue is full, its oldest
/// entry is dropped.
const QUEUE_CAPACITY: usize = 4096;

/// The host's end of the gateways' serial lines in a live run.
pub(crate) struct ExternalLink {
    /// Whether packets pass. It is false while a `wire-down` fault lasts.
    is_up: bool,
    /// The forwarder that joins several gateways. A single gateway needs none.
    hub: Option<Box<Hub>>,
    /// When each reading first reached a gateway.
    arrivals: HashMap<ReadingId, Instant>,
    packets: VecDeque<Vec<u8>>,
    notices: VecDeque<Notice>,
}

impl ExternalLink {
    /// Creates the link for a site that runs `speed` times as fast as real time.
    pub(super) fn new(gateways: usize, speed: u32, seed: u64) -> Self {
        Self {
            is_up: true,
            hub: (gateways > 1).then(|| Box::new(Hub::new(gateways, speed, seed))),
            arrivals: HashMap::new(),
            packets: VecDeque::new(),
            notices: VecDeque::new(),
        }
    }

    pub(super) fn set_up(&mut self, is_up: bool) {
        self.is_up = is_up;
    }

    /// Routes a packet from the gateway `from`, or from outside if that is `None`. Packets for the
    /// outside are queued, and packets for gateways are returned with their gateways' indices.
    pub(super) fn route(
        &mut self,
        now: Instant,
        from: Option<usize>,
        packet: Vec<u8>,
    ) -> Vec<(usize, Vec<u8>)> {
        let routed = match (&mut self.hub, from) {
            _ if !self.is_up => Vec::new(),
            (Some(hub), _) => hub.forward(now, from, packet),
            (None, Some(_)) => vec![(None, packet)],
            (None, None) => vec![(Some(0), packet)],
        };
        let mut for_gateways = Vec::new();
        for (to, packet) in routed {
            match to {
                Some(gateway) => for_gateways.push((gateway, packet)),
                None => enqueue(&mut self.packets, packet),
            }
        }
        for_gateways
    }

    /// Notes that a reading has reached a gateway.
    pub(super) fn note_arrival(&mut self, now: Instant, id: ReadingId) {
        self.arrivals.entry(id).or_insert(now);
    }

    /// Returns when each reading first reached a gateway.
    pub(super) fn arrivals(&self) -> &HashMap<ReadingId, Instant> {
        &self.arrivals
    }

    pub(super) fn push_notice(&mut self, notice: Notice) {
        enqueue(&mut self.notices, notice);
    }

    pub(crate) fn pop_packet(&mut self) -> Option<Vec<u8>> {
        self.packets.pop_front()
    }

    pub(crate) fn pop_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }
}

fn enqueue<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == QUEUE_CAPACITY {
        queue.pop_front();
    }
    queue.push_back(item);
}
