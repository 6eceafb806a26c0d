//! The test bench: a gateway, nodes and a sink, joined by a lossless radio and wire. Flash
//! operations take no time.

use std::collections::BTreeMap;

use dsme_lora::radio::{LinkQuality, Mac, Operation, Outcome, Step};
use dsme_lora::{
    Coordinator, CoordinatorConfig, CoordinatorTables, Device, DeviceConfig, DeviceEntry,
    ExtendedAddress, QueuedFrame, Schedule, SuperframeConfig, airtime,
};
use icn_dsme::{Format, Mode, Profile, Reading, Refusal, ResetCause};
use journal::flash::{Flash, FlashOp, PAGE_SIZE};
use lora_icn_client::{Inventory, Sink, TrustPolicy};
use lora_icn_gateway::{Gateway, Tables};
use lora_icn_node::{CallError, Node, Sensor, SensorError, Stream};
use micros::{Duration, Instant};
use ndn::management::{Command, Response, Verb};
use ndn::{Data, Interest};
use oorandom::Rand64;
use trust::{Credentials, Crypto, PublicKey, SecretKey, SiteAuthority, SoftwareCrypto};

pub(crate) const SITE_KEY: SecretKey = SecretKey([0x51; 32]);

/// Returns the key pair of the board with this number. The gateway's board is number 0.
pub(crate) fn key_of(board: u64) -> (SecretKey, PublicKey) {
    let secret = SecretKey([board as u8 + 1; 32]);
    let public = SoftwareCrypto.public_key(&secret).unwrap();
    (secret, public)
}

pub(crate) fn authority() -> SiteAuthority<'static> {
    SiteAuthority::new(&SoftwareCrypto, "lora", &SITE_KEY).unwrap()
}

pub(crate) fn credentials(board: u64) -> Option<Credentials> {
    let (secret, anchor) = (key_of(board).0, authority().anchor());
    Some(Credentials { secret, anchor })
}

const ACCESS_LIST_PAGES: u32 = 24;

/// The name and content of Data that a node has fetched, and whether it has verified them.
pub(crate) type Fetched = (String, Vec<u8>, bool);

/// The platform of a node or of the gateway.
pub(crate) struct Board {
    flash: Vec<u8>,
    random: Rand64,
    /// The byte that fills the next sample, which rises by one each time. `None` is a broken
    /// sensor.
    pub sensor: Option<u8>,
    pub format: Format,
    /// The power fails after this many bytes of a node's next short reading.
    pub cut_after: Option<usize>,
    /// The gateway's flash stops after so many more operations, in the middle of the next.
    pub operations_left: usize,
    upstream: Vec<Vec<u8>>,
    pub refusals: Vec<Refusal>,
    /// How each of a node's fetches has ended.
    pub fetches: Vec<Option<Fetched>>,
    /// How many times a node's methods have been called.
    pub calls: usize,
}

impl Board {
    pub(crate) fn blank(pages: u32, seed: u64) -> Self {
        Self {
            flash: vec![0xFF; (pages * PAGE_SIZE) as usize],
            random: Rand64::new(seed.into()),
            sensor: Some(0),
            format: Format::default(),
            cut_after: None,
            operations_left: usize::MAX,
            upstream: Vec::new(),
            refusals: Vec::new(),
            fetches: Vec::new(),
            calls: 0,
        }
    }

    pub(crate) fn erase(&mut self) {
        self.flash.fill(0xFF);
    }

    /// Carries out a flash operation. Returns false if the power failed during it.
    pub(crate) fn apply(&mut self, op: FlashOp<'_>) -> bool {
        match op {
            FlashOp::Write { offset, bytes } => {
                let is_short_reading = matches!(bytes, [1..=20, 0, ..]);
                let cut = self.cut_after.take_if(|_| is_short_reading);
                let bytes = &bytes[..cut.unwrap_or(bytes.len())];
                self.flash[offset as usize..][..bytes.len()].copy_from_slice(bytes);
                cut.is_none()
            }
            FlashOp::Erase { page } => {
                self.flash[(page * PAGE_SIZE) as usize..][..PAGE_SIZE as usize].fill(0xFF);
                true
            }
        }
    }
}

impl Flash for Board {
    fn pages(&self) -> u32 {
        self.flash.len() as u32 / PAGE_SIZE
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.flash[offset as usize..][..buffer.len()]);
    }
}

impl Sensor for Board {
    fn format(&self) -> Format {
        self.format
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        let byte = self.sensor.as_mut().ok_or(SensorError)?;
        value.fill(*byte);
        *byte = byte.wrapping_add(1);
        Ok(value.len())
    }
}

impl lora_icn_node::Platform for Board {
    fn sensor(&mut self, _: usize) -> &mut dyn Sensor {
        self
    }

    fn supply_mv(&mut self) -> Option<u16> {
        None
    }

    fn random(&mut self) -> u64 {
        self.random.rand_u64()
    }

    fn crypto(&self) -> &dyn Crypto {
        &SoftwareCrypto
    }

    fn handle_event(&mut self, event: lora_icn_node::Event<'_>) {
        use lora_icn_node::Event;
        match event {
            Event::Refused(refusal) => self.refusals.push(refusal),
            Event::Fetched {
                name,
                content,
                is_verified,
            } => (self.fetches).push(Some((name.to_string(), content.into(), is_verified))),
            Event::Unanswered => self.fetches.push(None),
            _ => {}
        }
    }

    fn call_method(&mut self, _: &str, _: &[u8], _: &mut [u8]) -> Result<usize, CallError> {
        self.calls += 1;
        Ok(0)
    }
}

impl lora_icn_gateway::Platform for Board {
    fn random(&mut self) -> u64 {
        self.random.rand_u64()
    }

    fn crypto(&self) -> &dyn Crypto {
        &SoftwareCrypto
    }

    fn send(&mut self, packet: &[u8]) -> bool {
        self.upstream.push(packet.to_vec());
        true
    }

    fn handle_event(&mut self, _: lora_icn_gateway::Event<'_>) {}
}

#[derive(Default)]
struct Radio {
    due: Instant,
    /// The operation in progress. It is `None` while the radio sleeps.
    running: Option<dsme_lora::radio::Command>,
    heard: Option<Vec<u8>>,
}

/// A frame's start, end, frequency and bytes.
type Transmission = (Instant, Instant, u32, Vec<u8>);

impl Radio {
    fn finish(&mut self, now: Instant, mac: &mut dyn Mac) {
        let Some(command) = self.running.take_if(|_| self.due <= now) else {
            return;
        };
        let heard = self.heard.take();
        let (end, quality) = (now, LinkQuality::default());
        let outcome = match (command.operation, &heard) {
            (Operation::Transmit(_), _) => Outcome::Sent,
            (Operation::Detect, _) => Outcome::Clear,
            (_, Some(frame)) => Outcome::Received {
                frame,
                end,
                quality,
            },
            (_, None) => Outcome::Silence,
        };
        mac.complete(now, outcome);
    }

    fn start(&mut self, now: Instant, mac: &mut dyn Mac, air: &mut Vec<Transmission>) {
        if self.is_listening() && mac.wants_radio() {
            self.due = now;
            self.finish(now, mac);
        }
        if self.running.is_some() {
            return;
        }
        match mac.poll(now) {
            Step::Sleep { until } => self.due = until,
            Step::Run(command) => {
                self.due = command.at
                    + match &command.operation {
                        Operation::Transmit(frame) => airtime(7, frame.len()),
                        Operation::Receive { window } => *window,
                        Operation::Detect => Duration::from_millis(2),
                    };
                if let Operation::Transmit(frame) = &command.operation {
                    air.push((command.at, self.due, command.frequency_hz, frame.to_vec()));
                }
                self.running = Some(command);
            }
        }
    }

    fn is_listening(&self) -> bool {
        let operation = self.running.as_ref().map(|command| &command.operation);
        matches!(operation, Some(Operation::Receive { .. })) && self.heard.is_none()
    }

    fn hear(&mut self, (start, end, frequency_hz, bytes): &Transmission) {
        let is_tuned = |c: &dsme_lora::radio::Command| {
            c.frequency_hz == *frequency_hz && c.at <= *start + Duration::from_millis(3)
        };
        if self.is_listening() && self.running.as_ref().is_some_and(is_tuned) && *start < self.due {
            (self.heard, self.due) = (Some(bytes.clone()), *end);
        }
    }
}

/// A node with its MAC, board and radio.
pub(crate) struct Station {
    /// A test sets this to `None` to drive the MAC itself.
    pub node: Option<Node>,
    pub mac: Device,
    pub board: Board,
    radio: Radio,
    pub due: Instant,
}

/// A gateway, its nodes by board number, and the hosts upstream.
pub(crate) struct Site {
    pub now: Instant,
    pub settings: lora_icn_gateway::Settings,
    pub gateway: Gateway<'static>,
    pub stations: BTreeMap<u64, Station>,
    /// Whether the sink answers.
    pub collecting: bool,
    /// Whether the sink tells the time, and which numbers a name has used.
    pub tells_time: bool,
    /// Whether the forwarder is a stock one, which drops reflexive Interests.
    pub is_stock: bool,
    /// The Content of each pushed reading, by name.
    pub collected: BTreeMap<String, Vec<u8>>,
    pub formats: BTreeMap<String, Option<Format>>,
    pub inventories: BTreeMap<String, Inventory>,
    pub routes: Vec<String>,
    /// Prefixes that the forwarder refuses.
    pub forbidden: &'static [&'static str],
    /// What the gateway sent upstream, except to the sink and the forwarder.
    pub replies: Vec<Vec<u8>>,
    /// The Interests that the gateway sent upstream for its nodes.
    pub forwarded: Vec<Vec<u8>>,
    /// A site epoch that beacons claim falsely, as those of altered firmware could.
    pub claimed_epoch: Option<u16>,
    pub board: Board,
    pub mac: Coordinator<'static>,
    radio: Radio,
    due: Instant,
    air: Vec<Transmission>,
    sink: Sink,
}

fn boot(
    settings: &lora_icn_gateway::Settings,
    board: &mut Board,
    now: Instant,
) -> (Gateway<'static>, Coordinator<'static>) {
    let config = CoordinatorConfig {
        placement: dsme_lora::Placement::ALONE,
        pan_id: 1,
        address: ExtendedAddress(u64::MAX),
        schedule: Schedule::new(SuperframeConfig {
            secured: settings.profile.secured,
            ..SuperframeConfig::PAPER
        })
        .unwrap(),
        params: settings.profile.mac,
        epoch: board.random.rand_u64() as u16,
        seed: 1,
        secret: u128::from(board.random.rand_u64()).to_le_bytes(),
        aes: SoftwareCrypto.aes(),
    };
    let tables = CoordinatorTables {
        devices: vec![DeviceEntry::EMPTY; 64].into(),
        queue: vec![QueuedFrame::EMPTY; lora_icn_gateway::DOWNLINK_FRAMES].into(),
    };
    let cause = ResetCause::PowerOn;
    let gateway = Gateway::new(settings.clone(), Tables::allocate(), cause, board, now);
    (gateway.unwrap(), Coordinator::new(config, tables, now))
}

/// Returns the settings of a node in site `lora`. Each stream has a value of `size` bytes a minute.
pub(crate) fn node(name: &str, mode: Mode, streams: &[&str], size: u16) -> lora_icn_node::Settings {
    let mut settings = lora_icn_node::Settings::new("lora".parse().unwrap(), name.parse().unwrap());
    let interval = Duration::from_secs(60);
    let stream = |name: &&str| Stream::new(name.parse().unwrap(), mode, interval, size);
    settings.streams = streams.iter().map(stream).collect();
    settings
}

impl Site {
    /// Starts a gateway whose journal has `pages` pages. Security is off, unless `change` enables
    /// it.
    pub(crate) fn new(pages: u32, change: impl FnOnce(&mut lora_icn_gateway::Settings)) -> Self {
        let mut settings =
            lora_icn_gateway::Settings::new("lora".parse().unwrap(), "gw".parse().unwrap());
        (settings.profile.secured, settings.credentials) = (false, credentials(0));
        change(&mut settings);
        let mut board = Board::blank(pages + ACCESS_LIST_PAGES, 0);
        let key = settings.profile.secured.then(|| authority().sink_key());
        let trust = key
            .as_ref()
            .map(|_| TrustPolicy::anchored(authority().anchor()));
        let (gateway, mac) = boot(&settings, &mut board, Instant::ZERO);
        Self {
            now: Instant::ZERO,
            settings,
            gateway,
            stations: BTreeMap::new(),
            collecting: true,
            tells_time: false,
            collected: BTreeMap::new(),
            is_stock: false,
            formats: BTreeMap::new(),
            inventories: BTreeMap::new(),
            routes: Vec::new(),
            forbidden: &[],
            replies: Vec::new(),
            forwarded: Vec::new(),
            claimed_epoch: None,
            board,
            mac,
            radio: Radio::default(),
            due: Instant::ZERO,
            air: Vec::new(),
            sink: Sink::new(
                "/lora/sink".parse().unwrap(),
                trust.unwrap_or_default(),
                key,
                1,
            ),
        }
    }

    pub(crate) fn reboot(&mut self) {
        (self.gateway, self.mac) = boot(&self.settings, &mut self.board, self.now);
        (self.radio, self.due) = Default::default();
    }

    pub(crate) fn replace_gateway(&mut self) {
        self.board.erase();
        self.reboot();
    }

    /// Starts or restarts the board with this address. Its flash is kept.
    pub(crate) fn switch_on(&mut self, address: u64, mut settings: lora_icn_node::Settings) {
        let secured = self.settings.profile.secured;
        (settings.profile.secured, settings.credentials) = (secured, credentials(address));
        let old = self.stations.remove(&address).map(|station| station.board);
        let mut board = old.unwrap_or_else(|| Board::blank(8, address));
        let config = DeviceConfig {
            address: key_of(address).1.identity().address(),
            secured,
            aes: SoftwareCrypto.aes(),
            spreading_factor: 7,
            params: Profile::DEFAULT.mac,
            seed: board.random.rand_u64(),
        };
        let station = Station {
            node: Some(Node::new(settings, ResetCause::PowerOn, &mut board, self.now).unwrap()),
            mac: Device::new(config, self.now),
            board,
            radio: Radio::default(),
            due: Instant::ZERO,
        };
        self.stations.insert(address, station);
    }

    pub(crate) fn station(&mut self, address: u64) -> &mut Station {
        self.stations.get_mut(&address).unwrap()
    }

    /// Hands the gateway a packet from upstream.
    pub(crate) fn deliver(&mut self, packet: &[u8]) {
        (self.gateway).handle_packet(self.now, packet, &mut self.mac, &mut self.board);
        self.due = self.now;
        self.serve();
    }

    pub(crate) fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            self.step();
            let stations = self.stations.values();
            let dues = stations.flat_map(|station| [station.due, station.radio.due]);
            let next = dues.fold(end.min(self.due).min(self.radio.due), Instant::min);
            self.now = self.now.max(next);
        }
    }

    fn step(&mut self) {
        let now = self.now;
        self.radio.finish(now, &mut self.mac);
        self.serve();
        if let Some(epoch) = self.claimed_epoch {
            self.mac.set_site_status(dsme_lora::SiteStatus {
                epoch,
                backhaul_down: false,
            });
        }
        self.radio.start(now, &mut self.mac, &mut self.air);
        for it in self.stations.values_mut() {
            it.radio.finish(now, &mut it.mac);
            if it.due <= now || it.mac.has_events() {
                it.due = Instant::NEVER;
                while let Some(node) = &mut it.node {
                    it.due = node.poll(now, &mut it.mac, &mut it.board);
                    let Some(op) = node.flash_op() else { break };
                    match it.board.apply(op) {
                        true => node.flash_done(),
                        false => it.node = None,
                    }
                }
            }
            it.radio.start(now, &mut it.mac, &mut self.air);
        }
        self.air.retain(|&(_, end, ..)| now < end);
        let radios = self.stations.values_mut().map(|station| &mut station.radio);
        for radio in radios.chain([&mut self.radio]) {
            self.air.iter().for_each(|frame| radio.hear(frame));
        }
    }

    /// Runs the gateway and the hosts upstream until they have nothing more to do now.
    fn serve(&mut self) {
        let mut polls = 0..100_000;
        while self.due <= self.now || self.mac.has_events() {
            polls.next().expect("the gateway spins");
            self.due = self.gateway.poll(self.now, &mut self.mac, &mut self.board);
            match (self.gateway.flash_op(), self.board.operations_left) {
                (Some(FlashOp::Write { offset, bytes }), 0) => {
                    let bytes = &bytes[..bytes.len() / 2];
                    self.board.apply(FlashOp::Write { offset, bytes });
                }
                (Some(op), 1..) => {
                    self.board.apply(op);
                    self.board.operations_left -= 1;
                    self.gateway.flash_done();
                    self.due = self.now;
                }
                _ => {}
            }
            for packet in std::mem::take(&mut self.board.upstream) {
                for reply in self.upstream(packet) {
                    (self.gateway).handle_packet(self.now, &reply, &mut self.mac, &mut self.board);
                    self.due = self.now;
                }
            }
        }
    }

    fn upstream(&mut self, packet: Vec<u8>) -> Vec<Vec<u8>> {
        let name = ndn::Frame::parse(&packet).unwrap().packet.name();
        if let Ok(command) = Command::parse(name) {
            let prefix = command.parameters.prefix.unwrap().to_string();
            self.routes.retain(|route| *route != prefix);
            let is_allowed = !self.forbidden.contains(&prefix.as_str());
            (self.routes).extend((command.verb == Verb::Register && is_allowed).then_some(prefix));
            self.routes.sort();
            let response =
                Response::new(if is_allowed { 200 } else { 403 }, "", command.parameters);
            return vec![response.emit(name, &mut [0; 999]).unwrap().to_vec()];
        }
        if Interest::parse(&packet).is_ok()
            && icn_dsme::strip_words(name, &["lora", "sink"]).is_none()
        {
            self.forwarded.push(packet.clone());
        }
        let is_reply = Interest::parse(&packet).is_err() && !is_reflexive(&packet);
        let is_reply = is_reply && trust::Role::parse(name).is_none();
        if is_reply && !self.is_stock {
            self.replies.push(packet);
        } else if self.collecting {
            self.sink.poll(self.now);
            let utc = 1_800_000_000_000_000 + (self.now - Instant::ZERO).as_micros();
            let utc = self.tells_time.then_some(utc);
            self.sink.handle_packet(self.now, utc, &packet);
        }
        if let Some(question) = self.sink.poll_numbering_query() {
            let inventory = self.inventories.get(question.node.as_str());
            (self.sink).answer_numbering_query(&question, inventory.and_then(Inventory::highest));
        }
        while let Some(delivery) = self.sink.poll_delivery() {
            let data = Data::parse(&delivery.data).unwrap();
            let old = (self.collected).insert(data.name.to_string(), data.content.to_vec());
            assert!(old.is_none_or(|old| old == data.content), "{}", data.name);
            let reading = Reading::from_data(&data).unwrap();
            self.formats.insert(data.name.to_string(), reading.format);
            let inventory = self.inventories.entry(reading.node.into()).or_default();
            inventory.record(&reading);
            self.sink
                .acknowledge(delivery.id, inventory.missing_for(&reading));
        }
        let packets = std::iter::from_fn(|| self.sink.poll_transmit());
        let is_routed = |packet: &Vec<u8>| !(self.is_stock && is_reflexive(packet));
        packets.filter(is_routed).collect()
    }
}

fn is_reflexive(packet: &[u8]) -> bool {
    let first = ndn::Frame::parse(packet).unwrap().packet.name().get(0);
    first.is_some_and(|first| first.kind == ndn::reflexive::COMPONENT_TYPE)
}
