//! A coordinator and devices under a minimal layer above, which registers them and sends readings.
//!
//! Every run checks that each ticket is reported once, and that what is reported as acknowledged
//! was stored.

use std::collections::{HashMap, HashSet};

use dsme_lora::radio::Mac;
use dsme_lora::{
    ChannelAccess, Coordinator, CoordinatorConfig, CoordinatorEvent, CoordinatorTables, Device,
    DeviceConfig, DeviceEntry, DeviceEvent, ExtendedAddress, FrameHandle, GtsAllocation,
    GtsRequirements, LossReason, Params, QueuedFrame, Region, Schedule, ShortAddress,
    SuperframeConfig, TxStatus,
};
use micros::{Duration, Instant};
use oorandom::Rand32;

use crate::air::{Air, EU868_COMMON_HZ, Port, Transmission};

/// A registration is its mark and the node's index, padded to this length.
const REGISTRATION_LEN: usize = 100;
const REGISTRATION: u8 = 0xff;
const LEASE: u8 = 0xfe;

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn minutes(count: u64) -> Duration {
    seconds(60 * count)
}

pub const fn hours(count: u64) -> Duration {
    minutes(60 * count)
}

/// A schedule with enough GTSs to break both duty limits: 28 in 15.36 s.
pub const FAST: SuperframeConfig = SuperframeConfig {
    so: 2,
    mo: 4,
    bo: 4,
    ..SuperframeConfig::PAPER
};

/// A slot each way in every cycle.
pub const BOTH_WAYS: GtsRequirements = GtsRequirements {
    uplink_gap: Some(GtsRequirements::EVERY_MULTISUPERFRAME),
    downlink_gap: Some(GtsRequirements::EVERY_MULTISUPERFRAME),
    preferred_uplink_gap: None,
    shared_downlink: false,
    first_gts: None,
};

/// A sensor that reports at this interval.
pub const fn sensor(interval: Duration) -> GtsRequirements {
    GtsRequirements {
        uplink_gap: Some(interval),
        downlink_gap: Some(interval),
        shared_downlink: true,
        ..BOTH_WAYS
    }
}

pub struct Node {
    pub mac: Device,
    /// How often it sends a reading, and how long that is.
    pub readings: Option<(Duration, usize)>,
    pub ready_at: Option<Instant>,
    pub losses: Vec<(Instant, LossReason)>,
    pub received: Vec<(Instant, ChannelAccess, Vec<u8>)>,
    pub outcomes: Vec<TxStatus>,
    open: HashMap<FrameHandle, Vec<u8>>,
    register_at: Instant,
    sample_at: Instant,
}

impl Node {
    pub fn count(&self, delivery: TxStatus) -> usize {
        self.outcomes.iter().filter(|it| **it == delivery).count()
    }
}

pub struct Network {
    pub now: Instant,
    pub air: Air,
    pub schedule: Schedule,
    /// The region of the nodes. The coordinator's is that of the schedule.
    pub node_region: &'static Region,
    pub params: Params,
    pub needs: GtsRequirements,
    pub pan: u16,
    pub table_size: usize,
    /// Whether the gateway stores and acknowledges slot frames.
    pub storing: bool,
    /// The coordinator's first; then node n has port n + 1.
    pub ports: Vec<Port>,
    pub nodes: Vec<Node>,
    pub stored: HashSet<Vec<u8>>,
    /// The coordinator's events, except receptions.
    pub events: Vec<CoordinatorEvent>,
    gateway: Option<Coordinator<'static>>,
    serial: u32,
}

fn address(node: usize) -> ExtendedAddress {
    ExtendedAddress(0x0200_0000_0000_0000 + node as u64)
}

impl Network {
    /// Everything is switched off.
    pub fn switched_off(
        orders: SuperframeConfig,
        params: Params,
        needs: GtsRequirements,
        seed: u64,
    ) -> Self {
        let mut port = Port::new(0);
        port.reset(Instant::NEVER);
        Self {
            now: Instant::ZERO,
            air: Air {
                frames: Vec::new(),
                common_hz: EU868_COMMON_HZ,
                loss: 0.0,
                faults: 0.0,
                garbling: 0.0,
                lateness_us: 0,
                beacon_lag: 0,
                random: Rand32::new(seed),
            },
            schedule: Schedule::new(orders).unwrap(),
            node_region: dsme_lora::region::DEFAULT,
            params,
            needs,
            pan: 0xabcd,
            table_size: 1_024,
            storing: true,
            ports: vec![port],
            nodes: Vec::new(),
            stored: HashSet::new(),
            events: Vec::new(),
            gateway: None,
            serial: 0,
        }
    }

    /// A coordinator and `count` nodes that have just been switched on.
    pub fn new(
        orders: SuperframeConfig,
        params: Params,
        needs: GtsRequirements,
        count: usize,
    ) -> Self {
        let mut network = Self::switched_off(orders, params, needs, 1);
        network.start_gateway();
        network.add_nodes(count);
        network
    }

    /// `count` nodes that are ready, with a slot each way in the paper's schedule.
    pub fn joined(params: Params, count: usize) -> Self {
        let mut network = Self::new(SuperframeConfig::PAPER, params, BOTH_WAYS, count);
        network.join_within(minutes(15));
        network
    }

    pub fn start_gateway(&mut self) {
        let config = CoordinatorConfig {
            placement: dsme_lora::Placement::ALONE,
            pan_id: self.pan,
            address: ExtendedAddress(1),
            schedule: self.schedule,
            params: self.params,
            secret: [0; 16],
            aes: dsme_lora::software_aes,
            epoch: self.air.random.rand_u32() as u16,
            seed: self.air.random.rand_u32().into(),
        };
        let tables = CoordinatorTables {
            devices: vec![DeviceEntry::EMPTY; self.table_size].into(),
            queue: vec![QueuedFrame::EMPTY; 64].into(),
        };
        self.gateway = Some(Coordinator::new(config, tables, self.gateway_time()));
        self.ports[0].reset(self.now);
    }

    pub fn stop_gateway(&mut self) {
        self.gateway = None;
        self.ports[0].reset(Instant::NEVER);
    }

    /// Adds nodes whose clocks are up to 20 ppm off.
    pub fn add_nodes(&mut self, count: usize) {
        for _ in 0..count {
            let mut port = Port::new(self.ports.len());
            port.offset = self.ports[0].offset + hours(1);
            port.ppm = i64::from(self.air.random.rand_range(0..41)) - 20;
            self.ports.push(port);
            let node = self.boot(self.nodes.len());
            self.nodes.push(node);
        }
    }

    pub fn boot(&mut self, index: usize) -> Node {
        let port = &mut self.ports[index + 1];
        port.reset(self.now);
        let config = DeviceConfig {
            address: address(index),
            secured: self.schedule.config().secured,
            aes: dsme_lora::software_aes,
            spreading_factor: self.schedule.config().spreading_factor,
            params: self.params,
            seed: self.air.random.rand_u32().into(),
        };
        Node {
            mac: Device::in_region(config, self.node_region, port.local(self.now)),
            readings: None,
            ready_at: None,
            losses: Vec::new(),
            received: Vec::new(),
            outcomes: Vec::new(),
            open: HashMap::new(),
            register_at: Instant::NEVER,
            sample_at: Instant::NEVER,
        }
    }

    pub fn gateway_time(&self) -> Instant {
        self.ports[0].local(self.now)
    }

    pub fn gateway(&mut self) -> &mut Coordinator<'static> {
        self.gateway.as_mut().unwrap()
    }

    pub fn short(&self, node: usize) -> ShortAddress {
        self.nodes[node].mac.short_address().unwrap()
    }

    /// Has every node send readings of `len` bytes in its slot.
    pub fn send_readings(&mut self, interval: Duration, len: usize) {
        for node in &mut self.nodes {
            (node.readings, node.sample_at) = (Some((interval, len)), self.now);
        }
    }

    /// Stops a node's hourly registration.
    pub fn stop_registering(&mut self, node: usize) {
        self.nodes[node].register_at = Instant::NEVER;
    }

    /// Queues a payload that is like no other, if the node's MAC takes it.
    pub fn send(&mut self, node: usize, access: ChannelAccess, len: usize) -> Option<FrameHandle> {
        self.serial += 1;
        let mut payload = self.serial.to_be_bytes().to_vec();
        payload.resize(len, 0);
        let ticket = self.nodes[node].mac.send(access, &payload).ok()?;
        self.nodes[node].open.insert(ticket, payload);
        Some(ticket)
    }

    /// The frames that a station has sent since `since`.
    pub fn sent(&self, station: usize, since: Instant) -> impl Iterator<Item = &Transmission> {
        (self.air.frames.iter()).filter(move |it| it.sender == station && it.start >= since)
    }

    pub fn all_ready(&self) -> bool {
        self.nodes.iter().all(|node| node.ready_at.is_some())
    }

    /// Runs until every node is ready, and says how long that took.
    #[track_caller]
    pub fn join_within(&mut self, limit: Duration) -> Duration {
        let start = self.now;
        while !self.all_ready() {
            let ready = self.nodes.iter().filter(|it| it.ready_at.is_some()).count();
            assert!(self.now - start < limit, "only {ready} nodes are ready");
            self.run(seconds(10).max(limit / 500));
        }
        self.now - start
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.now + time;
        let stations = 0..self.ports.len();
        stations.clone().for_each(|station| self.nudge(station));
        let mut due: Vec<_> = stations.map(|station| self.due(station)).collect();
        loop {
            let (station, &at) = due.iter().enumerate().min_by_key(|it| it.1).unwrap();
            if at > end {
                break;
            }
            self.now = at.max(self.now);
            let frames = self.air.frames.len();
            self.step(station);
            due[station] = self.due(station);
            for index in frames..self.air.frames.len() {
                for (port, due) in self.ports.iter_mut().zip(&mut due) {
                    let before = port.due;
                    port.hear(&mut self.air, index);
                    if port.due != before {
                        *due = port.due.min(*due);
                    }
                }
            }
        }
        self.now = end;
    }

    fn due(&self, station: usize) -> Instant {
        let node = station.checked_sub(1).map(|index| &self.nodes[index]);
        let work = node.map_or(Instant::NEVER, |it| it.register_at.min(it.sample_at));
        self.ports[station].due.min(work)
    }

    fn with_mac(&mut self, station: usize, call: impl FnOnce(&mut Port, &mut dyn Mac, &mut Air)) {
        let mac: &mut dyn Mac = match (station, &mut self.gateway) {
            (0, None) => return,
            (0, Some(gateway)) => gateway,
            _ => &mut self.nodes[station - 1].mac,
        };
        call(&mut self.ports[station], mac, &mut self.air);
    }

    fn nudge(&mut self, station: usize) {
        let now = self.now;
        self.with_mac(station, |port, mac, _| port.nudge(mac, now));
    }

    fn step(&mut self, station: usize) {
        let now = self.now;
        let finished = self.ports[station].due <= now;
        if finished {
            self.with_mac(station, |port, mac, air| port.complete(mac, air, now));
        }
        self.serve(station);
        match finished {
            true => self.with_mac(station, |port, mac, air| port.poll(mac, air, now)),
            false => self.nudge(station),
        }
        if station > 0 && self.nodes[station - 1].mac.has_events() {
            self.serve(station);
            self.nudge(station);
        }
    }

    fn serve(&mut self, station: usize) {
        match station.checked_sub(1) {
            Some(node) => self.serve_node(node),
            None => self.serve_gateway(),
        }
    }

    fn serve_gateway(&mut self) {
        let garbled = self.air.garbling > 0.0;
        let Some(gateway) = &mut self.gateway else {
            return;
        };
        while let Some(event) = gateway.poll_event() {
            let CoordinatorEvent::Received {
                from,
                payload,
                ack_token: receipt,
                ..
            } = event
            else {
                self.events.push(event);
                continue;
            };
            if let [REGISTRATION, low, high, ..] = payload[..] {
                let node = u16::from_le_bytes([low, high]).into();
                assert!(garbled || gateway.extended_address_of(from) == Some(address(node)));
                if let Ok(lease) = gateway.allocate_gts(from, self.needs) {
                    let reply = [&[LEASE][..], &lease.to_bytes(), &[0; 32]].concat();
                    gateway.send(from, ChannelAccess::Cap, &reply).ok();
                }
            } else if self.storing {
                let new = self.stored.insert(payload.to_vec());
                assert!(new || garbled, "delivered twice");
                receipt.into_iter().for_each(|it| gateway.acknowledge(it));
            }
        }
    }

    fn serve_node(&mut self, index: usize) {
        let now = self.now;
        while let Some(event) = self.nodes[index].mac.poll_event() {
            self.handle(index, event);
        }
        let node = &mut self.nodes[index];
        if node.register_at <= now {
            node.register_at = Instant::NEVER;
            let mut request = vec![REGISTRATION, index as u8, (index >> 8) as u8];
            request.resize(REGISTRATION_LEN.min(self.schedule.max_payload()), 0);
            match node.mac.request(&request) {
                Ok(ticket) => drop(node.open.insert(ticket, request)),
                Err(_) => node.register_at = now + self.schedule.multisuperframe(),
            }
        }
        if let Some((interval, len)) = node.readings.filter(|_| node.sample_at <= now) {
            node.sample_at = now + interval;
            self.send(index, ChannelAccess::Slot, len);
        }
    }

    fn handle(&mut self, index: usize, event: DeviceEvent) {
        let (node, now) = (&mut self.nodes[index], self.now);
        match event {
            DeviceEvent::Associated => node.register_at = now,
            DeviceEvent::Ready => _ = node.ready_at.get_or_insert(now),
            DeviceEvent::Lost(loss) => {
                assert!(node.open.is_empty(), "a ticket outlived its association");
                (node.ready_at, node.register_at) = (None, Instant::NEVER);
                node.losses.push((now, loss));
            }
            DeviceEvent::Received { payload, .. } if payload.first() == Some(&LEASE) => {
                if GtsAllocation::from_bytes(&payload[1..=GtsAllocation::LEN])
                    .is_some_and(|it| node.mac.use_allocation(it))
                {
                    node.register_at = now + hours(1);
                }
            }
            DeviceEvent::Received {
                payload, access, ..
            } => node.received.push((now, access, payload.to_vec())),
            DeviceEvent::Sent {
                handle: ticket,
                status: delivery,
            } => {
                let payload = node.open.remove(&ticket).expect("reported twice");
                if payload[0] != REGISTRATION {
                    node.outcomes.push(delivery);
                    match delivery {
                        _ if self.air.garbling > 0.0 => {}
                        TxStatus::Acknowledged => assert!(self.stored.contains(&payload)),
                        TxStatus::NotSent => assert!(!self.stored.contains(&payload)),
                        _ => {}
                    }
                } else if node.register_at == Instant::NEVER {
                    node.register_at = now + self.schedule.multisuperframe() * 2;
                }
            }
            _ => unreachable!(),
        }
    }

    /// Checks that every uplink slot frame since `since` lies inside a slot that its sender holds
    /// now, by the coordinator's clock, and says how many there were.
    #[track_caller]
    pub fn check_slots(&self, since: Instant) -> usize {
        let (schedule, clock) = (&self.schedule, &self.ports[0]);
        let beacon = self.air.frames.iter().rfind(|it| it.is_beacon()).unwrap();
        let frames = self.air.frames.iter();
        let frames = frames.filter(|frame| frame.start >= since && frame.is_uplink_slot());
        let cycle = schedule.multisuperframe().as_micros();
        let phase = |time| {
            let since_beacon =
                clock.local(time).as_micros() as i64 - clock.local(beacon.start).as_micros() as i64;
            Duration::from_micros(since_beacon.rem_euclid(cycle as i64) as u64)
        };
        frames
            .inspect(|frame| {
                let lease = self.nodes[frame.sender - 1].mac.allocation().unwrap();
                let start = schedule.gts_offset(lease.uplink().unwrap().index());
                let slot = start..start + schedule.slot();
                assert!(slot.contains(&phase(frame.start)), "{frame:?}");
                assert!(slot.contains(&phase(frame.end)), "{frame:?}");
            })
            .count()
    }

    /// The most that a station has sent in one sub-band in any hour.
    pub fn busiest_hour(&self, station: usize, uplink_band: bool) -> Duration {
        let frames = self.sent(station, Instant::ZERO);
        let frames: Vec<_> = (frames.filter(|it| it.is_uplink_slot() == uplink_band)).collect();
        let (mut first, mut sum, mut most) = (0, Duration::ZERO, Duration::ZERO);
        for frame in &frames {
            sum += frame.end - frame.start;
            while frames[first].end + hours(1) < frame.start {
                sum -= frames[first].end - frames[first].start;
                first += 1;
            }
            most = most.max(sum);
        }
        most
    }
}
