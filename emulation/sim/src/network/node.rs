//! A node's board, with the real MAC and node core on it.

use control::CommandId;
use dsme_lora::radio::Mac;
use dsme_lora::{Device, DeviceConfig, GroupKey, Key};
use icn_dsme::{Format, Refusal, ResetCause};
use journal::Journal;
use journal::flash::{Flash, FlashOp, PAGE_SIZE, WORD_SIZE};
use lora_icn_capture::keys::SessionKeys;
use lora_icn_node::{
    BootRequest, CallError, Event, FLASH_PAGES, Node, Platform, RunningFirmware, STAGING_PAGES,
    Sensor, SensorError, Settings, Stream, Target, TargetMismatch,
};
use micros::{Duration, Instant};
use ndn::Name;

use super::application::{Bootloader, Methods, check_target, read_staged};
use super::board::{Board, Program};
use super::content;
use crate::model::air::{Air, RadioOutcome};
use crate::model::flash::FlashChip;
use crate::model::sensors::{self, AnySensor};
use crate::report::RunLog;
use crate::run::RunError;
use crate::scenario::{NodeNaming, Scenario};

/// The lifetime of the Interests with which a node fetches content, as in section 5.6 of the paper.
const FETCH_LIFETIME: Duration = Duration::from_secs(600);

/// Something that the simulator has observed on a node.
pub enum NodeEvent {
    /// The node has registered. If its log is new, the value is the number of its first reading.
    Registered(Option<u32>),
    /// A gateway has refused the node.
    Refused(Refusal),
    /// The node has lost its registration.
    Lost,
    /// The node's MAC has new keys.
    NewKeys(SessionKeys),
    /// A reading has been written to flash completely.
    Logged(LoggedSample),
    /// The node has received the scenario's content with this number.
    Fetched(u32, Vec<u8>),
    /// A fetch that the method `fetch` started has ended, with the Data if any came.
    FetchFinished(Option<(String, Vec<u8>, bool)>),
    /// The node has accepted a command.
    CommandReceived(CommandId),
    /// The node has called this method of its application.
    MethodCalled(String),
    /// A command has taken effect: its method has run, or a gateway has accepted its setting.
    CommandApplied(CommandId),
    /// New remote settings are in force.
    Configured,
    /// The node has joined or left a multicast session.
    DownloadToggled,
    /// The node has handed a downloaded file to its application, or an image to its bootloader.
    Staged(Vec<u8>),
    /// The node has requested a restart, which takes this long.
    Restart(Duration),
}

/// A reading as the sensor gave it.
pub struct LoggedSample {
    /// The index of the reading's series: see [`ReadingId`](crate::log::ReadingId).
    pub series: usize,
    pub format: Format,
    pub number: u32,
    pub at: Instant,
    pub value: Vec<u8>,
}

/// What the simulator attaches to a node: its sensor, its application, and what is needed to
/// observe it. It survives the node's restarts.
struct Probe {
    sensor: AnySensor,
    /// The names and the format with which the node was last started.
    naming: NodeNaming,
    supply_mv: u16,
    /// The prefix of the names that the node fetches.
    prefix: ndn::NameBuf,
    /// The end of the scenario's warm-up, before which the sensor gives no value.
    first_reading: Instant,
    /// Whether `first_reading` has passed.
    is_warm: bool,
    /// The sensor's latest value, until the core reports the reading's number.
    last_value: Vec<u8>,
    /// A reading that has been sampled and is not yet known to be in flash.
    pending: Option<LoggedSample>,
    /// The MAC's keys after the last run.
    keys: Option<(Key, GroupKey)>,
    methods: Methods,
    bootloader: Bootloader,
    /// The product and board that the scenario gives the node.
    target: Option<Target>,
    /// The time to erase and write one page of flash.
    page_time: Duration,
    /// The core's count of commands after the last run.
    commands: u32,
    /// Whether the node was in a multicast session after the last run.
    is_downloading: bool,
    /// Whether the node's latest command has taken effect since the last run.
    has_applied_command: bool,
    /// Whether the node's latest setting is in force. A restart can make the node report that
    /// twice.
    is_configured: bool,
    events: Vec<NodeEvent>,
}

impl Sensor for Probe {
    fn format(&self) -> Format {
        self.naming.format(self.sensor.format())
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        if !self.is_warm {
            return Err(SensorError);
        }
        self.last_value = sensors::sample(&mut *self.sensor, value.len())?;
        value[..self.last_value.len()].copy_from_slice(&self.last_value);
        Ok(self.last_value.len())
    }
}

/// The platform that the node core runs on, for the length of one call.
struct SimPlatform<'a> {
    now: Instant,
    board: &'a mut Board,
    probe: &'a mut Probe,
}

impl Flash for SimPlatform<'_> {
    fn pages(&self) -> u32 {
        self.board.flash.pages()
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.board.flash.read(offset, buffer);
    }
}

impl Platform for SimPlatform<'_> {
    fn sensor(&mut self, _stream: usize) -> &mut dyn Sensor {
        self.probe.is_warm = self.now >= self.probe.first_reading;
        self.probe
    }

    fn supply_mv(&mut self) -> Option<u16> {
        Some(self.probe.supply_mv)
    }

    fn random(&mut self) -> u64 {
        self.board.random.bits()
    }

    fn crypto(&self) -> &dyn trust::Crypto {
        &self.board.crypto
    }

    fn handle_event(&mut self, event: Event<'_>) {
        let probe = &mut *self.probe;
        let sighting = match event {
            Event::Registered => Some(NodeEvent::Registered(None)),
            Event::Refused(refusal) => Some(NodeEvent::Refused(refusal)),
            Event::Lost => Some(NodeEvent::Lost),
            Event::Sampled { number, .. } => {
                probe.pending = Some(LoggedSample {
                    series: probe.naming.series,
                    format: probe.format(),
                    number,
                    at: self.now,
                    value: std::mem::take(&mut probe.last_value),
                });
                None
            }
            Event::Logged { .. } => probe.pending.take().map(NodeEvent::Logged),
            Event::Fetched {
                name,
                content,
                is_verified,
            } if std::mem::take(&mut probe.methods.is_fetching) => {
                probe.methods.fetched = Some(content.into());
                Some(NodeEvent::FetchFinished(Some((
                    name.to_string(),
                    content.into(),
                    is_verified,
                ))))
            }
            Event::Unanswered if std::mem::take(&mut probe.methods.is_fetching) => {
                Some(NodeEvent::FetchFinished(None))
            }
            Event::Configured { .. } => {
                probe.has_applied_command |= !std::mem::replace(&mut probe.is_configured, true);
                Some(NodeEvent::Configured)
            }
            Event::Received { len, .. } => {
                Some(NodeEvent::Staged(read_staged(&self.board.flash, len)))
            }
            Event::Fetched { name, content, .. } if name.starts_with(probe.prefix.as_name()) => {
                content::number(name).map(|number| NodeEvent::Fetched(number, content.into()))
            }
            _ => None,
        };
        probe.events.extend(sighting);
    }

    fn call_method(
        &mut self,
        method: &str,
        argument: &[u8],
        result: &mut [u8],
    ) -> Result<usize, CallError> {
        self.probe
            .events
            .push(NodeEvent::MethodCalled(method.into()));
        let outcome = self.probe.methods.call(method, argument, result);
        self.probe.has_applied_command |= matches!(outcome, Ok(_) | Err(CallError::Failed));
        outcome
    }

    fn firmware(&self) -> Option<RunningFirmware> {
        Some(self.probe.bootloader.firmware())
    }

    fn check_target(&self, target: Target) -> Result<(), TargetMismatch> {
        check_target(self.probe.target, target)
    }

    fn request_boot(&mut self, request: BootRequest) -> bool {
        let probe = &mut *self.probe;
        match request {
            BootRequest::TryImage { len } => {
                let image = read_staged(&self.board.flash, len);
                let is_taken = probe.bootloader.try_image(&image);
                probe.events.push(NodeEvent::Staged(image));
                return is_taken;
            }
            BootRequest::KeepImage => probe.bootloader.keep(),
            _ => {
                let swap = probe.page_time * probe.bootloader.pages_to_swap().into();
                probe.events.push(NodeEvent::Restart(swap));
            }
        }
        true
    }
}

/// The state that a node loses at a power cut.
struct Volatile {
    mac: Device,
    core: Node,
}

/// A node that is switched on, in the form that [`Board::run`] takes.
struct Running<'a>(&'a mut Volatile, &'a mut Probe);

impl Program for Running<'_> {
    fn mac(&mut self) -> &mut dyn Mac {
        &mut self.0.mac
    }

    fn poll(&mut self, now: Instant, board: &mut Board) -> Instant {
        let (Self(Volatile { mac, core }, probe), local) = (self, board.clock.local_time(now));
        let was_blank = core.status().next.is_none();
        let pins = &mut SimPlatform { now, board, probe };
        let mut deadline = core.poll(local, mac, pins);
        if let Some(name) = pins.probe.methods.pending_fetch.take() {
            let outcome = core.fetch(local, name.as_name(), FETCH_LIFETIME, mac, pins);
            probe.methods.is_fetching |= outcome.is_ok();
            probe
                .events
                .extend(outcome.err().map(|_| NodeEvent::FetchFinished(None)));
            deadline = local;
        }
        for sighting in probe.events.iter_mut().filter(|_| was_blank) {
            if let NodeEvent::Registered(first) = sighting {
                *first = core.status().next.map(|next| next[0]);
            }
        }
        deadline
    }

    fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.0.core.flash_op()
    }

    fn flash_done(&mut self) {
        self.0.core.flash_done();
    }
}

/// A simulated node.
pub struct NodeBoard {
    /// The node's index in the scenario, which is also the number of its radio.
    index: usize,
    pub board: Board,
    probe: Probe,
    /// The running software, or `None` while the node is off.
    volatile: Option<Box<Volatile>>,
}

impl NodeBoard {
    /// Creates the scenario's node `index`, switched off.
    pub fn new(scenario: &Scenario, index: usize) -> Self {
        let spec = &scenario.nodes[index];
        let probe = Probe {
            sensor: scenario.sensor(index),
            naming: scenario.renames.naming_at(index, Instant::ZERO),
            supply_mv: (scenario.energy.voltage_v * 1e3).round() as u16,
            prefix: scenario
                .series_prefix(index)
                .parse()
                .expect("labels make a name"),
            first_reading: scenario.first_reading,
            is_warm: false,
            last_value: Vec::new(),
            pending: None,
            keys: None,
            methods: Methods::default(),
            bootloader: Bootloader::FLASHED,
            target: spec.target,
            page_time: scenario.energy.flash_erase
                + scenario.energy.flash_word * (PAGE_SIZE / WORD_SIZE).into(),
            commands: 0,
            has_applied_command: false,
            is_configured: false,
            is_downloading: false,
            events: Vec::new(),
        };
        Self {
            index,
            board: Board::new(
                scenario,
                index,
                spec.crystal,
                (FLASH_PAGES + STAGING_PAGES, FLASH_PAGES),
            ),
            probe,
            volatile: None,
        }
    }

    /// Replaces the board, which must be off, with a newly flashed one.
    pub fn replace(&mut self) {
        self.board.replace();
        self.probe.bootloader = Bootloader::FLASHED;
    }

    /// Returns the version of the running firmware.
    pub fn firmware(&self) -> u32 {
        self.probe.bootloader.firmware().version
    }

    /// Returns the PAN id of the gateway that the node is using.
    pub fn pan(&self) -> Option<u16> {
        self.volatile.as_ref()?.mac.pan_id()
    }

    /// Runs the bootloader, and boots the node from what its flash holds.
    pub fn switch_on(
        &mut self,
        now: Instant,
        scenario: &Scenario,
        cause: ResetCause,
    ) -> Result<(), RunError> {
        let (board, probe) = (&mut self.board, &mut self.probe);
        board.switch_on(now);
        probe.naming = scenario.renames.naming_at(self.index, now);
        board.flash.busy += probe.page_time * probe.bootloader.pages_to_swap().into();
        probe.bootloader.start();
        (probe.methods, probe.commands) = (Methods::default(), 0);
        let is_bad =
            scenario.nodes[self.index].bad_version == Some(probe.bootloader.firmware().version);
        let config = DeviceConfig {
            address: board.address,
            // The version that the scenario calls bad listens on the wrong spreading factor, so it
            // cannot join.
            spreading_factor: 7 + (scenario.spreading_factor - 7 + u8::from(is_bad)) % 6,
            params: scenario.profile.mac,
            seed: board.random.bits(),
            secured: scenario.profile.secured,
            aes: dsme_lora::software_aes,
        };
        let mut settings = settings(scenario, self.index, probe.naming);
        settings.credentials = scenario.credentials(&board.secret);
        let pins = &mut SimPlatform {
            now,
            board,
            probe: &mut self.probe,
        };
        let core =
            Node::new(settings, cause, pins, Instant::ZERO).map_err(|error| RunError::Boot {
                board: Scenario::node_name(self.index),
                cause: error.to_string(),
            })?;
        self.volatile = Some(Box::new(Volatile {
            mac: Device::new(config, Instant::ZERO),
            core,
        }));
        Ok(())
    }

    /// Cuts the power.
    pub fn switch_off(&mut self, now: Instant, air: &mut Air, record: &mut RunLog) {
        // A record can be complete in flash although its write was never confirmed. The next boot
        // will send it, so it counts as logged.
        self.board.switch_off(now, air);
        let logged = (self.probe.pending.take()).filter(|it| is_logged(&self.board.flash, it));
        record.count("boards", [("logged_at_power_cut", logged.is_some())]);
        self.probe.events.extend(logged.map(NodeEvent::Logged));
        let was_downloading = std::mem::take(&mut self.probe.is_downloading);
        self.probe
            .events
            .extend(was_downloading.then_some(NodeEvent::DownloadToggled));
        self.record_counters(record);
    }

    /// Logs the node's backlog at the end of the run, and its counters.
    pub fn finish(&mut self, record: &mut RunLog) {
        let backlog = self
            .volatile
            .as_ref()
            .map_or(0, |ram| ram.core.status().backlog);
        record.count("at_end", [("node_backlog", backlog)]);
        self.record_counters(record);
    }

    /// Adds the counters of this boot to the log, and drops the volatile state.
    fn record_counters(&mut self, record: &mut RunLog) {
        record.nodes[self.index].wear = self.board.flash.wear;
        record.nodes[self.index].firmware = Some(self.firmware());
        if let Some(ram) = self.volatile.take() {
            record.count("node", ram.core.counters().named());
            record.count("node_mac", ram.mac.counters().named());
            record.transmissions.node.interests += u64::from(ram.core.counters().air_interests);
            record.transmissions.node.data += u64::from(ram.core.counters().air_data);
        }
    }

    pub fn stop_sampling(&mut self) {
        if let Some(ram) = &mut self.volatile {
            ram.core.stop_sampling();
        }
    }

    /// Makes the node deregister from its gateway.
    pub fn leave(&mut self) {
        if let Some(ram) = &mut self.volatile {
            ram.core.leave(&mut ram.mac);
            self.board.wake_core();
        }
    }

    /// Makes the node fetch a name. Returns false if the node is off or could not queue the
    /// Interest.
    pub fn fetch(&mut self, now: Instant, name: Name<'_>) -> bool {
        let Some(ram) = &mut self.volatile else {
            return false;
        };
        self.board.wake_core();
        let local = self.board.clock.local_time(now);
        let pins = &mut SimPlatform {
            now,
            board: &mut self.board,
            probe: &mut self.probe,
        };
        ram.core
            .fetch(local, name, FETCH_LIFETIME, &mut ram.mac, pins)
            .is_ok()
    }

    /// Does the work that is due, and returns when to be called again.
    pub fn run(&mut self, now: Instant, air: &mut Air, ending: Option<RadioOutcome>) -> Instant {
        let Some(ram) = &mut self.volatile else {
            return Instant::NEVER;
        };
        let next = (self.board).run(now, air, ending, &mut Running(ram, &mut self.probe));
        let (probe, commands) = (&mut self.probe, ram.core.counters().commands);
        if std::mem::replace(&mut probe.commands, commands) != commands {
            probe.is_configured = false;
            (probe.events).extend(ram.core.status().command.map(NodeEvent::CommandReceived));
        }
        if std::mem::take(&mut probe.has_applied_command) {
            (probe.events).extend(ram.core.status().command.map(NodeEvent::CommandApplied));
        }
        if probe.is_downloading != ram.core.status().is_downloading {
            probe.is_downloading ^= true;
            probe.events.push(NodeEvent::DownloadToggled);
        }
        let keys = ram.mac.keys();
        if std::mem::replace(&mut self.probe.keys, keys) != keys {
            let session = session(now, &ram.mac, &self.board);
            self.probe.events.extend(session.map(NodeEvent::NewKeys));
        }
        next
    }

    /// Takes what has been observed since the last call.
    pub fn take_events(&mut self) -> Vec<NodeEvent> {
        std::mem::take(&mut self.probe.events)
    }
}

/// The pages of a node's flash that hold its journal.
struct LogPages<'a>(&'a FlashChip);

impl Flash for LogPages<'_> {
    fn pages(&self) -> u32 {
        FLASH_PAGES
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.0.read(offset, buffer);
    }
}

/// Returns whether the journal's last readable record is this sample, so that the next boot will
/// find it. In a reading's record, the number follows a two-byte tag, and the value comes last.
fn is_logged(chip: &FlashChip, sample: &LoggedSample) -> bool {
    let (flash, buffer) = (&LogPages(chip), &mut [0; PAGE_SIZE as usize]);
    let Ok(journal) = Journal::<0>::mount(flash) else {
        return false;
    };
    let records = Vec::from_iter(journal.records(flash, journal.start()));
    let mut readable = records.iter().rev().filter_map(|record| {
        let payload = record.read(flash, buffer)?;
        Some(
            payload.get(2..6) == Some(&sample.number.to_le_bytes())
                && payload.ends_with(&sample.value),
        )
    });
    readable.next() == Some(true)
}

/// Returns the keys and addresses of the node's session, if it has one.
fn session(now: Instant, mac: &Device, board: &Board) -> Option<SessionKeys> {
    let (link, group) = mac.keys()?;
    Some(SessionKeys {
        from: now,
        pan: mac.pan_id()?,
        gateway: mac.coordinator_address()?,
        epoch: mac.epoch()?,
        node: board.address,
        short: mac.short_address()?,
        link_key: link,
        group_key: group,
    })
}

/// Returns the settings that provisioning would give the scenario's node `index`.
fn settings(scenario: &Scenario, index: usize, naming: NodeNaming) -> Settings {
    let spec = &scenario.nodes[index];
    let series = &scenario.renames.series[naming.series];
    let named = &scenario.renames.series[spec.impersonates.unwrap_or(naming.series)];
    let mut settings = Settings::new(scenario.site.clone(), named.name.clone());
    settings.profile = scenario.profile;
    settings.max_delay = spec.max_delay;
    settings.first_slot = spec.first_slot;
    settings.streams.extend(spec.load().map(|load| {
        let mut stream = Stream::new(series.stream.clone(), load.mode, load.interval, load.size);
        stream.jitter = spec.traffic.jitter;
        stream.exponential = spec.traffic.exponential;
        stream
    }));
    settings
}
