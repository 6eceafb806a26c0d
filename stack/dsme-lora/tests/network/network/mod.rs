//! A coordinator and devices under a minimal upper layer, which registers them and sends readings.
//!
//! Every run checks that each frame is reported once, and that what is reported as acknowledged
//! was stored.

mod checks;
mod upper_layer;

use std::collections::{HashMap, HashSet};

use dsme_lora::radio::Mac;
use dsme_lora::{
    ChannelAccess, Coordinator, CoordinatorConfig, CoordinatorEvent, CoordinatorTables, Device,
    DeviceConfig, DeviceEntry, ExtendedAddress, FrameHandle, GtsRequirements, LossReason, Params,
    QueuedFrame, Region, Schedule, ShortAddress, SuperframeConfig, TxStatus,
};
use micros::{Duration, Instant};
use oorandom::Rand32;

use crate::air::{Air, EU868_COMMON_HZ, Platform, Transmission};

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) const fn minutes(count: u64) -> Duration {
    seconds(60 * count)
}

pub(crate) const fn hours(count: u64) -> Duration {
    minutes(60 * count)
}

/// A schedule with enough GTSs to break both duty limits: 28 in 15.36 s.
pub(crate) const FAST: SuperframeConfig = SuperframeConfig {
    so: 2,
    mo: 4,
    bo: 4,
    ..SuperframeConfig::PAPER
};

/// The requirements of a node with a GTS each way in every multi-superframe.
pub(crate) const BOTH_WAYS: GtsRequirements = GtsRequirements {
    uplink_gap: Some(GtsRequirements::EVERY_MULTISUPERFRAME),
    downlink_gap: Some(GtsRequirements::EVERY_MULTISUPERFRAME),
    preferred_uplink_gap: None,
    shared_downlink: false,
    first_gts: None,
};

/// Returns the requirements of a sensor that reports at this interval.
pub(crate) const fn sensor(interval: Duration) -> GtsRequirements {
    GtsRequirements {
        uplink_gap: Some(interval),
        downlink_gap: Some(interval),
        shared_downlink: true,
        ..BOTH_WAYS
    }
}

/// A device with its upper layer, and a record of what happened to it.
pub(crate) struct Node {
    pub mac: Device,
    /// The interval and the length of the node's readings.
    pub readings: Option<(Duration, usize)>,
    pub ready_at: Option<Instant>,
    pub losses: Vec<(Instant, LossReason)>,
    pub received: Vec<(Instant, ChannelAccess, Vec<u8>)>,
    pub outcomes: Vec<TxStatus>,
    /// The payloads whose `Sent` event has not come yet.
    unreported: HashMap<FrameHandle, Vec<u8>>,
    register_at: Instant,
    sample_at: Instant,
}

impl Node {
    pub(crate) fn count(&self, status: TxStatus) -> usize {
        self.outcomes.iter().filter(|it| **it == status).count()
    }
}

/// A coordinator, its nodes and the channel between them.
pub(crate) struct Network {
    pub now: Instant,
    pub air: Air,
    pub schedule: Schedule,
    /// The region of the nodes. The coordinator's is that of the schedule.
    pub node_region: &'static Region,
    pub params: Params,
    pub requirements: GtsRequirements,
    pub pan: u16,
    pub table_size: usize,
    /// Whether the gateway stores and acknowledges slot frames.
    pub storing: bool,
    /// The platform of each station. Station 0 is the coordinator, and node n is station n + 1.
    pub platforms: Vec<Platform>,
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
    /// Creates a network whose coordinator is switched off, and which has no nodes yet.
    pub(crate) fn switched_off(
        superframe: SuperframeConfig,
        params: Params,
        requirements: GtsRequirements,
        seed: u64,
    ) -> Self {
        let mut platform = Platform::new(0);
        platform.reset(Instant::NEVER);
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
            schedule: Schedule::new(superframe).unwrap(),
            node_region: dsme_lora::region::DEFAULT,
            params,
            requirements,
            pan: 0xabcd,
            table_size: 1_024,
            storing: true,
            platforms: vec![platform],
            nodes: Vec::new(),
            stored: HashSet::new(),
            events: Vec::new(),
            gateway: None,
            serial: 0,
        }
    }

    /// Creates a coordinator and `count` nodes that have just been switched on.
    pub(crate) fn new(
        superframe: SuperframeConfig,
        params: Params,
        requirements: GtsRequirements,
        count: usize,
    ) -> Self {
        let mut network = Self::switched_off(superframe, params, requirements, 1);
        network.start_gateway();
        network.add_nodes(count);
        network
    }

    /// Creates a network of `count` ready nodes, each with a GTS each way in the paper's schedule.
    pub(crate) fn joined(params: Params, count: usize) -> Self {
        let mut network = Self::new(SuperframeConfig::PAPER, params, BOTH_WAYS, count);
        network.join_within(minutes(15));
        network
    }

    pub(crate) fn start_gateway(&mut self) {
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
        self.platforms[0].reset(self.now);
    }

    pub(crate) fn stop_gateway(&mut self) {
        self.gateway = None;
        self.platforms[0].reset(Instant::NEVER);
    }

    /// Adds nodes whose clocks are up to 20 ppm off.
    pub(crate) fn add_nodes(&mut self, count: usize) {
        for _ in 0..count {
            let mut platform = Platform::new(self.platforms.len());
            platform.offset = self.platforms[0].offset + hours(1);
            platform.ppm = i64::from(self.air.random.rand_range(0..41)) - 20;
            self.platforms.push(platform);
            let node = self.boot(self.nodes.len());
            self.nodes.push(node);
        }
    }

    /// Returns a node that has just started, for the place of node `index`.
    pub(crate) fn boot(&mut self, index: usize) -> Node {
        let platform = &mut self.platforms[index + 1];
        platform.reset(self.now);
        let config = DeviceConfig {
            address: address(index),
            secured: self.schedule.config().secured,
            aes: dsme_lora::software_aes,
            spreading_factor: self.schedule.config().spreading_factor,
            params: self.params,
            seed: self.air.random.rand_u32().into(),
        };
        Node {
            mac: Device::in_region(config, self.node_region, platform.local(self.now)),
            readings: None,
            ready_at: None,
            losses: Vec::new(),
            received: Vec::new(),
            outcomes: Vec::new(),
            unreported: HashMap::new(),
            register_at: Instant::NEVER,
            sample_at: Instant::NEVER,
        }
    }

    pub(crate) fn gateway_time(&self) -> Instant {
        self.platforms[0].local(self.now)
    }

    pub(crate) fn gateway(&mut self) -> &mut Coordinator<'static> {
        self.gateway.as_mut().unwrap()
    }

    pub(crate) fn short(&self, node: usize) -> ShortAddress {
        self.nodes[node].mac.short_address().unwrap()
    }

    /// Returns how many devices the coordinator has allocated GTSs to.
    pub(crate) fn allocation_count(&mut self) -> usize {
        let devices = (1..=self.table_size as u16).map(ShortAddress);
        let gateway = self.gateway();
        devices.filter_map(|it| gateway.allocation_of(it)).count()
    }

    /// Makes every node send readings of `len` bytes in its slot.
    pub(crate) fn send_readings(&mut self, interval: Duration, len: usize) {
        for node in &mut self.nodes {
            (node.readings, node.sample_at) = (Some((interval, len)), self.now);
        }
    }

    /// Stops a node's hourly registration.
    pub(crate) fn stop_registering(&mut self, node: usize) {
        self.nodes[node].register_at = Instant::NEVER;
    }

    /// Queues a unique payload at a node. Returns `None` if its MAC refuses it.
    pub(crate) fn send(
        &mut self,
        node: usize,
        access: ChannelAccess,
        len: usize,
    ) -> Option<FrameHandle> {
        self.serial += 1;
        let mut payload = self.serial.to_be_bytes().to_vec();
        payload.resize(len, 0);
        let handle = self.nodes[node].mac.send(access, &payload).ok()?;
        self.nodes[node].unreported.insert(handle, payload);
        Some(handle)
    }

    /// Returns the frames that a station has sent since `since`.
    pub(crate) fn sent(
        &self,
        station: usize,
        since: Instant,
    ) -> impl Iterator<Item = &Transmission> {
        (self.air.frames.iter()).filter(move |it| it.sender == station && it.start >= since)
    }

    pub(crate) fn all_ready(&self) -> bool {
        self.nodes.iter().all(|node| node.ready_at.is_some())
    }

    /// Runs until every node is ready, and returns how long that took.
    #[track_caller]
    pub(crate) fn join_within(&mut self, limit: Duration) -> Duration {
        let start = self.now;
        while !self.all_ready() {
            let ready = self.nodes.iter().filter(|it| it.ready_at.is_some()).count();
            assert!(self.now - start < limit, "only {ready} nodes are ready");
            self.run(seconds(10).max(limit / 500));
        }
        self.now - start
    }

    pub(crate) fn run(&mut self, time: Duration) {
        let end = self.now + time;
        let stations = 0..self.platforms.len();
        stations.clone().for_each(|station| self.notify(station));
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
                for (platform, due) in self.platforms.iter_mut().zip(&mut due) {
                    let before = platform.due;
                    platform.try_lock(&mut self.air, index);
                    if platform.due != before {
                        *due = platform.due.min(*due);
                    }
                }
            }
        }
        self.now = end;
    }

    fn due(&self, station: usize) -> Instant {
        let node = station.checked_sub(1).map(|index| &self.nodes[index]);
        let work = node.map_or(Instant::NEVER, |it| it.register_at.min(it.sample_at));
        self.platforms[station].due.min(work)
    }

    fn with_mac(
        &mut self,
        station: usize,
        call: impl FnOnce(&mut Platform, &mut dyn Mac, &mut Air),
    ) {
        let mac: &mut dyn Mac = match (station, &mut self.gateway) {
            (0, None) => return,
            (0, Some(gateway)) => gateway,
            _ => &mut self.nodes[station - 1].mac,
        };
        call(&mut self.platforms[station], mac, &mut self.air);
    }

    fn notify(&mut self, station: usize) {
        let now = self.now;
        self.with_mac(station, |platform, mac, _| platform.notify(mac, now));
    }

    fn step(&mut self, station: usize) {
        let now = self.now;
        let finished = self.platforms[station].due <= now;
        if finished {
            self.with_mac(station, |platform, mac, air| {
                platform.complete(mac, air, now)
            });
        }
        self.serve(station);
        match finished {
            true => self.with_mac(station, |platform, mac, air| platform.poll(mac, air, now)),
            false => self.notify(station),
        }
        if station > 0 && self.nodes[station - 1].mac.has_events() {
            self.serve(station);
            self.notify(station);
        }
    }
}
