//! Runs a node and a gateway with their real MACs, with a tap on the air and another on the wire.

use std::sync::LazyLock;

use dsme_lora::radio::Mac;
use dsme_lora::{
    Coordinator, CoordinatorConfig, CoordinatorTables, Device, DeviceConfig, DeviceEntry,
    ExtendedAddress, QueuedFrame, Schedule, SuperframeConfig,
};
use icn_dsme::ask::Answer;
use icn_dsme::{Format, Kind, Mode, Profile, ResetCause};
use journal::flash::Flash;
use lora_icn_client::{NodeEntry, NodeList};
use lora_icn_gateway::{Gateway, Tables};
use lora_icn_node::{Node, Sensor, SensorError, Stream};
use micros::{Duration, Instant};
use oorandom::Rand64;
use trust::{Crypto, Identity};

use crate::crypto::{
    GATEWAY, GATEWAY_KEY, NODE, NODE_KEY, SITE, Transparent, authority, credentials, null_aes,
    public,
};
use crate::flash::Memory;
use crate::hosts::{Hosts, PULLED, PUSHED};
use crate::radio::Radio;
use crate::tap::Tap;

pub(crate) const JOURNAL_PAGES: u32 = 10;
const ACCESS_LIST_PAGES: u32 = 24;
/// The length of a recorded run, which is enough to join, and to push and pull a few readings.
const RUN_TIME: Duration = Duration::from_secs(100);
/// How long a run continues after its last replaced message.
const SETTLING_TIME: Duration = Duration::from_secs(20);
/// The most steps in a run. Time alone is no bound, because a mutated beacon can make slots very
/// short.
const MAX_STEPS: usize = 5000;
/// The number of steps at one instant that counts as a livelock.
const MAX_SPINS: usize = 2000;

/// The state from which a run starts.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) profile: Profile,
    pub(crate) node_flash: Memory,
    pub(crate) gateway_flash: Memory,
    /// The access list to install at the start.
    pub(crate) access_list: Option<Vec<u8>>,
}

/// The four setups: secured with a signing node, secured after a restart of both boards, unsecured,
/// and `paper`.
pub(crate) static SETUPS: LazyLock<[Setup; 4]> = LazyLock::new(|| {
    let blank = |mut profile: Profile, access_list| {
        // The duty limit and the contention window would only make a run longer.
        (profile.mac.duty_limit, profile.mac.csma.contention_window) = (false, 1);
        Setup {
            profile,
            node_flash: Memory::blank(JOURNAL_PAGES),
            gateway_flash: Memory::blank(JOURNAL_PAGES + ACCESS_LIST_PAGES),
            access_list,
        }
    };
    let mut open = Profile::DEFAULT;
    open.secured = false;
    [
        blank(Profile::DEFAULT, Some(access_list(true))),
        Site::record(&blank(Profile::DEFAULT, Some(access_list(false)))).restart(),
        blank(open, None),
        blank(Profile::PAPER, None),
    ]
});

/// Returns an access list with our node and one revoked identity.
pub(crate) fn access_list(signs: bool) -> Vec<u8> {
    let (mut node_list, key) = (NodeList::default(), public(&NODE_KEY));
    let entry = NodeEntry {
        identity: key.identity(),
        key: Some(key),
        signs,
    };
    node_list.admit(NODE.parse().unwrap(), entry).unwrap();
    node_list.revoke(Identity([9; 16]));
    (node_list.access_list(&authority(), GATEWAY, public(&GATEWAY_KEY))).unwrap()
}

/// Runs the setup that the first byte selects, with the rest as the edits of the tap on the air.
pub(crate) fn tap_air(input: &[u8]) {
    if let Some((setup, edits)) = pick(input) {
        let mut site = Site::boot(setup).unwrap();
        site.air = Tap::new(edits);
        site.run(SETTLING_TIME);
    }
}

/// Like [`tap_air`], with the tap on the wire to the gateway.
pub(crate) fn tap_wire(input: &[u8]) {
    if let Some((setup, edits)) = pick(input) {
        let mut site = Site::boot(setup).unwrap();
        site.wire = Tap::new(edits);
        site.run(SETTLING_TIME);
    }
}

pub(crate) fn air_seeds() -> Vec<Vec<u8>> {
    seeds(|site| site.air.seeds())
}

pub(crate) fn wire_seeds() -> Vec<Vec<u8>> {
    seeds(|site| site.wire.seeds())
}

fn pick(input: &[u8]) -> Option<(&'static Setup, &[u8])> {
    let (first, rest) = input.split_first()?;
    Some((&SETUPS[usize::from(*first) % SETUPS.len()], rest))
}

fn seeds(of: fn(&Site<'_>) -> Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let of_setup = |(first, setup)| {
        let seeds = of(&Site::record(setup)).into_iter();
        seeds.map(move |seed| [vec![first], seed].concat())
    };
    (0..).zip(SETUPS.iter()).flat_map(of_setup).collect()
}

/// Returns every packet that crosses the wire, in either direction, in the runs of all setups.
pub(crate) fn packets() -> Vec<Vec<u8>> {
    let sites = SETUPS.iter().map(Site::record);
    (sites.flat_map(|site| [site.wire.seen, site.sent_upstream].concat())).collect()
}

/// Returns the Data of the readings among [`packets`].
pub(crate) fn readings() -> Vec<Vec<u8>> {
    let inner = |wire: &Vec<u8>| match Answer::parse(&ndn::Data::parse(wire).ok()?)? {
        Answer::Wrapped(reading) => Some(reading.to_vec()),
        _ => None,
    };
    packets().iter().filter_map(inner).collect()
}

/// The platform of the node or of the gateway.
struct Board {
    flash: Memory,
    random: Rand64,
    upstream: Vec<Vec<u8>>,
    has_registered: bool,
}

impl Board {
    fn new(flash: &Memory, seed: u128) -> Self {
        Self {
            flash: flash.clone(),
            random: Rand64::new(seed),
            upstream: Vec::new(),
            has_registered: false,
        }
    }
}

impl Flash for Board {
    fn pages(&self) -> u32 {
        self.flash.pages()
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.flash.read(offset, buffer);
    }
}

impl Sensor for Board {
    fn format(&self) -> Format {
        Format {
            kind: Kind::Signed,
            scale: -2,
            unit: "C".parse().unwrap(),
        }
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        value.fill(7);
        Ok(value.len())
    }
}

impl lora_icn_node::Platform for Board {
    fn sensor(&mut self, _: usize) -> &mut dyn Sensor {
        self
    }

    fn supply_mv(&mut self) -> Option<u16> {
        Some(3000)
    }

    fn random(&mut self) -> u64 {
        self.random.rand_u64()
    }

    fn crypto(&self) -> &dyn Crypto {
        &Transparent
    }

    fn handle_event(&mut self, event: lora_icn_node::Event<'_>) {
        self.has_registered |= event == lora_icn_node::Event::Registered;
    }
}

impl lora_icn_gateway::Platform for Board {
    fn random(&mut self) -> u64 {
        self.random.rand_u64()
    }

    fn crypto(&self) -> &dyn Crypto {
        &Transparent
    }

    fn send(&mut self, packet: &[u8]) -> bool {
        self.upstream.push(packet.to_vec());
        true
    }

    fn handle_event(&mut self, _: lora_icn_gateway::Event<'_>) {}
}

/// A node or a gateway: its protocol core, MAC, platform and radio.
struct Instance<C, M> {
    core: C,
    mac: M,
    board: Board,
    radio: Radio,
    due: Instant,
}

impl<C, M: Mac> Instance<C, M> {
    fn new(core: C, mac: M, board: Board) -> Self {
        Self {
            core,
            mac,
            board,
            radio: Radio::default(),
            due: Instant::ZERO,
        }
    }

    fn is_due(&self, now: Instant) -> bool {
        self.due <= now || self.mac.has_events()
    }
}

fn boot_node(setup: &Setup) -> Option<Instance<Node, Device>> {
    let mut settings = lora_icn_node::Settings::new(SITE.parse().ok()?, NODE.parse().ok()?);
    (settings.profile, settings.credentials) = (setup.profile, Some(credentials(NODE_KEY)));
    for (name, mode, seconds, size) in [(PUSHED, Mode::Push, 20, 2), (PULLED, Mode::Pull, 300, 120)]
    {
        let stream = Stream::new(name.parse().ok()?, mode, Duration::from_secs(seconds), size);
        settings.streams.push(stream).ok()?;
    }
    settings.max_delay = Some(Duration::from_secs(8));
    let config = DeviceConfig {
        address: public(&NODE_KEY).identity().address(),
        spreading_factor: 7,
        params: setup.profile.mac,
        seed: 1,
        secured: setup.profile.secured,
        aes: null_aes,
    };
    let mut board = Board::new(&setup.node_flash, 1);
    let node = Node::new(settings, ResetCause::PowerOn, &mut board, Instant::ZERO).ok()?;
    Some(Instance::new(
        node,
        Device::new(config, Instant::ZERO),
        board,
    ))
}

fn boot_gateway(setup: &Setup) -> Option<Instance<Gateway<'static>, Coordinator<'static>>> {
    let mut settings = lora_icn_gateway::Settings::new(SITE.parse().ok()?, GATEWAY.parse().ok()?);
    (settings.profile, settings.credentials) = (setup.profile, Some(credentials(GATEWAY_KEY)));
    let superframe = SuperframeConfig {
        so: 2,
        mo: 3,
        bo: 3,
        secured: setup.profile.secured,
        ..SuperframeConfig::PAPER
    };
    let config = CoordinatorConfig {
        placement: dsme_lora::Placement::ALONE,
        pan_id: 1,
        address: ExtendedAddress(2),
        schedule: Schedule::new(superframe).unwrap(),
        params: setup.profile.mac,
        epoch: 3,
        seed: 4,
        secret: [5; 16],
        aes: null_aes,
    };
    let tables = CoordinatorTables {
        devices: vec![DeviceEntry::EMPTY; 4].into(),
        queue: vec![QueuedFrame::EMPTY; 16].into(),
    };
    let (mut board, now) = (Board::new(&setup.gateway_flash, 2), Instant::ZERO);
    let gateway = Gateway::new(
        settings,
        Tables::allocate(),
        ResetCause::PowerOn,
        &mut board,
        now,
    );
    Some(Instance::new(
        gateway.ok()?,
        Coordinator::new(config, tables, now),
        board,
    ))
}

/// The node's MAC at the end of a reception, that time, and the frame.
pub(crate) type Reception = (Device, Instant, Vec<u8>);

/// One node, its gateway and the hosts behind it.
pub(crate) struct Site<'a> {
    setup: &'a Setup,
    node: Instance<Node, Device>,
    gateway: Instance<Gateway<'static>, Coordinator<'static>>,
    hosts: Hosts<'a>,
    air: Tap<'a>,
    wire: Tap<'a>,
    sent_upstream: Vec<Vec<u8>>,
    /// The node's receptions, which only [`Site::record`] keeps.
    pub(crate) receptions: Option<Vec<Reception>>,
}

impl<'a> Site<'a> {
    /// Starts both boards, or returns `None` if one refuses the contents of its flash.
    pub(crate) fn boot(setup: &'a Setup) -> Option<Self> {
        let mut hosts = Hosts::new(setup.profile.secured);
        setup.access_list.iter().for_each(|it| hosts.install(it));
        Some(Self {
            setup,
            node: boot_node(setup)?,
            gateway: boot_gateway(setup)?,
            hosts,
            air: Tap::default(),
            wire: Tap::default(),
            sent_upstream: Vec::new(),
            receptions: None,
        })
    }

    /// Makes a whole run without edits. It checks that readings are delivered, since otherwise the
    /// seeds taken from it would reach little code.
    pub(crate) fn record(setup: &'a Setup) -> Self {
        let mut site = Self::boot(setup).unwrap();
        site.receptions = Some(Vec::new());
        site.run(RUN_TIME);
        let counters = site.gateway.core.counters();
        assert!(
            counters.pushed > 1 && counters.air_interests > 0,
            "{counters:?}"
        );
        let has_resumption_key = setup.profile.secured && setup.access_list.is_none();
        assert_eq!(counters.resumptions > 0, has_resumption_key);
        site
    }

    /// Returns the setup that continues from the present contents of both boards' flash.
    pub(crate) fn restart(&self) -> Setup {
        Setup {
            profile: self.setup.profile,
            node_flash: self.node.board.flash.clone(),
            gateway_flash: self.gateway.board.flash.clone(),
            access_list: None,
        }
    }

    /// Runs until the taps have made their edits, and then for `settling_time`.
    pub(crate) fn run(&mut self, settling_time: Duration) {
        let (mut now, mut end, mut spins) = (Instant::ZERO, Instant::ZERO + settling_time, 0);
        for _ in 0..MAX_STEPS {
            if self.air.has_edits() || self.wire.has_edits() {
                end = Instant::NEVER;
            } else {
                end = end.min(now + settling_time);
            }
            self.step(now);
            let (node, gateway) = (&self.node, &self.gateway);
            let next = (node.due.min(node.radio.due)).min(gateway.due.min(gateway.radio.due));
            spins = if next > now { 0 } else { spins + 1 };
            assert!(spins < MAX_SPINS, "time stands still");
            now = now.max(next);
            if now > end.min(Instant::ZERO + RUN_TIME + SETTLING_TIME) {
                return;
            }
        }
    }

    fn step(&mut self, now: Instant) {
        let (node, gateway) = (&mut self.node, &mut self.gateway);
        if let Some((receptions, frame)) = self.receptions.as_mut().zip(node.radio.arrival(now)) {
            receptions.push((node.mac.clone(), now, frame.to_vec()));
        }
        node.radio.finish(now, &mut node.mac);
        gateway.radio.finish(now, &mut gateway.mac);
        self.serve_node(now);
        self.serve_gateway(now);

        let (node, gateway) = (&mut self.node, &mut self.gateway);
        let up = node.radio.start(now, &mut node.mac);
        let down = gateway.radio.start(now, &mut gateway.mac);
        for (sent, receiver) in [(up, &mut gateway.radio), (down, &mut node.radio)] {
            if let Some(mut sent) = sent {
                self.air.pass(&mut sent.bytes);
                receiver.on_air = Some(sent);
            }
            receiver.listen();
        }
    }

    fn serve_node(&mut self, now: Instant) {
        let it = &mut self.node;
        if it.is_due(now) {
            it.due = it.core.poll(now, &mut it.mac, &mut it.board);
        }
        if let Some(op) = it.core.flash_op() {
            it.board.flash.apply(op);
            it.core.flash_done();
            it.due = now;
        }
        if std::mem::take(&mut it.board.has_registered) {
            self.hosts.ask_for_readings();
        }
    }

    fn serve_gateway(&mut self, now: Instant) {
        let it = &mut self.gateway;
        if it.is_due(now) {
            it.due = it.core.poll(now, &mut it.mac, &mut it.board);
        }
        for packet in it.board.upstream.drain(..) {
            self.hosts.receive(&packet);
            self.sent_upstream.push(packet);
        }
        if let Some(op) = it.core.flash_op() {
            it.board.flash.apply(op);
            it.core.flash_done();
            it.due = now;
        } else if let Some(mut packet) = self.hosts.packets.pop_front() {
            self.wire.pass(&mut packet);
            it.core
                .handle_packet(now, &packet, &mut it.mac, &mut it.board);
            it.due = now;
        }
    }
}
