//! Supplies the node core with its platform, and observes the node from outside the stack.

use dsme_lora::{Device, GroupKey, Key};
use icn_dsme::Format;
use journal::flash::{Flash, PAGE_SIZE, WORD_SIZE};
use lora_icn_node::{
    BootRequest, CallError, Event, Node, Platform, RunningFirmware, Sensor, SensorError, Target,
    TargetMismatch,
};
use micros::{Duration, Instant};
use ndn::NameBuf;

use super::application::{Bootloader, Methods, check_target, read_staged};
use super::event::{FetchedData, NodeEvent};
use super::last_record::is_logged;
use crate::model::flash::FlashChip;
use crate::model::sensors::{self, AnySensor};
use crate::network::board::Board;
use crate::network::content;
use crate::run_log::{ReadingId, Sample, SessionKeys};
use crate::scenario::{NodeNaming, Scenario};

/// What the simulator attaches to a node: its sensor, its application, and what is needed to
/// observe it. It survives the node's restarts.
pub(super) struct Harness {
    sensor: AnySensor,
    /// The names and the format with which the node was last started.
    naming: NodeNaming,
    supply_mv: u16,
    /// The prefix of the names that the node fetches.
    prefix: NameBuf,
    /// The end of the scenario's warm-up, before which the sensor gives no value.
    warm_up_end: Instant,
    /// Whether `warm_up_end` had passed when the core last asked for the sensor.
    is_past_warm_up: bool,
    /// The sensor's latest value, until the core reports the reading's number.
    last_value: Vec<u8>,
    /// A reading that has been sampled and is not yet known to be in flash.
    unlogged_reading: Option<(ReadingId, Sample)>,
    /// The MAC's keys at the last [`Self::observe`].
    keys: Option<(Key, GroupKey)>,
    methods: Methods,
    bootloader: Bootloader,
    /// The product and board that the scenario gives the node.
    target: Option<Target>,
    /// The time to erase and write one page of flash.
    page_time: Duration,
    /// The core's count of commands at the last [`Self::observe`].
    command_count: u32,
    /// Whether the node was in a multicast session when it was last observed.
    is_downloading: bool,
    /// Whether the node's latest command has taken effect since the last [`Self::observe`].
    has_applied_command: bool,
    /// Whether the settings of the latest command have been reported as in force. After a restart
    /// the node can report that again, and the command must not be logged as applied twice.
    is_configured: bool,
    events: Vec<NodeEvent>,
}

impl Harness {
    pub(super) fn new(scenario: &Scenario, index: usize) -> Self {
        let spec = &scenario.nodes[index];
        Self {
            sensor: scenario.sensor(index),
            naming: scenario.renames.naming_at(index, Instant::ZERO),
            supply_mv: (scenario.energy.voltage_v * 1e3).round() as u16,
            prefix: scenario
                .series_prefix(index)
                .parse()
                .expect("labels make a name"),
            warm_up_end: scenario.warm_up_end,
            is_past_warm_up: false,
            last_value: Vec::new(),
            unlogged_reading: None,
            keys: None,
            methods: Methods::default(),
            bootloader: Bootloader::FLASHED,
            target: spec.target,
            page_time: scenario.energy.flash_erase
                + scenario.energy.flash_word * (PAGE_SIZE / WORD_SIZE).into(),
            command_count: 0,
            has_applied_command: false,
            is_configured: false,
            is_downloading: false,
            events: Vec::new(),
        }
    }

    /// Returns the platform for one call of the node core.
    pub(super) fn platform<'a>(
        &'a mut self,
        now: Instant,
        board: &'a mut Board,
    ) -> SimPlatform<'a> {
        SimPlatform {
            now,
            board,
            harness: self,
        }
    }

    /// Returns the version of the running firmware.
    pub(super) fn firmware(&self) -> u32 {
        self.bootloader.firmware().version
    }

    /// Goes back to the firmware of a newly flashed board.
    pub(super) fn reflash(&mut self) {
        self.bootloader = Bootloader::FLASHED;
    }

    /// Runs the bootloader, and starts the application afresh under the names in `naming`.
    pub(super) fn boot(&mut self, naming: NodeNaming, flash: &mut FlashChip) {
        self.naming = naming;
        flash.busy_time += self.swap_time();
        self.bootloader.start();
        (self.methods, self.command_count) = (Methods::default(), 0);
    }

    /// Queues the events that a power cut causes, and returns whether the reading that was being
    /// written turns out to be in flash.
    ///
    /// A record can be complete although the core never learned that its write had finished. The
    /// next boot will send that reading, so it counts as logged.
    pub(super) fn handle_power_cut(&mut self, flash: &FlashChip) -> bool {
        let logged = (self.unlogged_reading.take())
            .filter(|((_, number), sample)| is_logged(flash, *number, &sample.value));
        let has_logged = logged.is_some();
        (self.events).extend(logged.map(|(id, sample)| NodeEvent::Logged(id, sample)));
        self.observe_download(false);
        has_logged
    }

    /// Takes the name that the method `fetch` has been called with.
    pub(super) fn take_pending_fetch(&mut self) -> Option<NameBuf> {
        self.methods.pending_fetch.take()
    }

    /// Notes whether the core has accepted the fetch from [`Self::take_pending_fetch`].
    pub(super) fn note_fetch_started(&mut self, is_started: bool) {
        match is_started {
            true => self.methods.is_fetching = true,
            false => self.events.push(NodeEvent::FetchFinished(None)),
        }
    }

    /// Adds a blank node's first reading number to the [`NodeEvent::Registered`] that has just been
    /// queued.
    pub(super) fn note_first_number(&mut self, number: Option<u32>) {
        for event in &mut self.events {
            if let NodeEvent::Registered(first) = event {
                *first = number;
            }
        }
    }

    /// Queues events for the changes that the core does not report itself: commands, multicast
    /// sessions and keys. Call this after each run of the board.
    pub(super) fn observe(&mut self, now: Instant, core: &Node, mac: &Device, board: &Board) {
        let (status, commands) = (core.status(), core.counters().commands);
        if std::mem::replace(&mut self.command_count, commands) != commands {
            self.is_configured = false;
            (self.events).extend(status.command.map(NodeEvent::CommandReceived));
        }
        if std::mem::take(&mut self.has_applied_command) {
            (self.events).extend(status.command.map(NodeEvent::CommandApplied));
        }
        self.observe_download(status.is_downloading);
        let keys = mac.keys();
        if std::mem::replace(&mut self.keys, keys) != keys {
            (self.events).extend(session_keys(now, mac, board).map(NodeEvent::NewKeys));
        }
    }

    pub(super) fn take_events(&mut self) -> Vec<NodeEvent> {
        std::mem::take(&mut self.events)
    }

    fn observe_download(&mut self, is_downloading: bool) {
        if std::mem::replace(&mut self.is_downloading, is_downloading) != is_downloading {
            self.events.push(NodeEvent::DownloadToggled);
        }
    }

    /// Returns how long the bootloader takes to swap images at the next start.
    fn swap_time(&self) -> Duration {
        self.page_time * self.bootloader.pages_to_swap().into()
    }
}

impl Sensor for Harness {
    fn format(&self) -> Format {
        self.naming.format(self.sensor.format())
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        if !self.is_past_warm_up {
            return Err(SensorError);
        }
        self.last_value = sensors::sample(&mut *self.sensor, value.len())?;
        value[..self.last_value.len()].copy_from_slice(&self.last_value);
        Ok(self.last_value.len())
    }
}

/// The platform that the node core runs on, for the length of one call.
pub(super) struct SimPlatform<'a> {
    now: Instant,
    board: &'a mut Board,
    harness: &'a mut Harness,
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
        self.harness.is_past_warm_up = self.now >= self.harness.warm_up_end;
        self.harness
    }

    fn supply_mv(&mut self) -> Option<u16> {
        Some(self.harness.supply_mv)
    }

    fn random(&mut self) -> u64 {
        self.board.random.bits()
    }

    fn crypto(&self) -> &dyn trust::Crypto {
        &self.board.crypto
    }

    fn handle_event(&mut self, event: Event<'_>) {
        let harness = &mut *self.harness;
        let event = match event {
            Event::Registered => Some(NodeEvent::Registered(None)),
            Event::Refused(refusal) => Some(NodeEvent::Refused(refusal)),
            Event::Lost => Some(NodeEvent::RegistrationLost),
            Event::Sampled { number, .. } => {
                let sample = Sample {
                    at: self.now,
                    value: std::mem::take(&mut harness.last_value).into(),
                    format: harness.format(),
                };
                harness.unlogged_reading = Some(((harness.naming.series, number), sample));
                None
            }
            Event::Logged { .. } => harness
                .unlogged_reading
                .take()
                .map(|(id, sample)| NodeEvent::Logged(id, sample)),
            Event::Fetched {
                name,
                content,
                is_verified,
            } if std::mem::take(&mut harness.methods.is_fetching) => {
                harness.methods.fetched = Some(content.into());
                Some(NodeEvent::FetchFinished(Some(FetchedData {
                    name: name.to_string(),
                    content: content.into(),
                    is_verified,
                })))
            }
            Event::Unanswered if std::mem::take(&mut harness.methods.is_fetching) => {
                Some(NodeEvent::FetchFinished(None))
            }
            Event::Configured { .. } => {
                harness.has_applied_command |= !std::mem::replace(&mut harness.is_configured, true);
                Some(NodeEvent::Configured)
            }
            Event::Received { len, .. } => Some(NodeEvent::ObjectReceived(read_staged(
                &self.board.flash,
                len,
            ))),
            Event::Fetched { name, content, .. } if name.starts_with(harness.prefix.as_name()) => {
                content::number(name).map(|number| NodeEvent::Fetched(number, content.into()))
            }
            _ => None,
        };
        harness.events.extend(event);
    }

    fn call_method(
        &mut self,
        method: &str,
        argument: &[u8],
        result: &mut [u8],
    ) -> Result<usize, CallError> {
        self.harness
            .events
            .push(NodeEvent::MethodCalled(method.into()));
        let outcome = self.harness.methods.call(method, argument, result);
        self.harness.has_applied_command |= matches!(outcome, Ok(_) | Err(CallError::Failed));
        outcome
    }

    fn firmware(&self) -> Option<RunningFirmware> {
        Some(self.harness.bootloader.firmware())
    }

    fn check_target(&self, target: Target) -> Result<(), TargetMismatch> {
        check_target(self.harness.target, target)
    }

    fn request_boot(&mut self, request: BootRequest) -> bool {
        let harness = &mut *self.harness;
        match request {
            BootRequest::TryImage { len } => {
                let image = read_staged(&self.board.flash, len);
                let is_taken = harness.bootloader.try_image(&image);
                harness.events.push(NodeEvent::ObjectReceived(image));
                return is_taken;
            }
            BootRequest::KeepImage => harness.bootloader.confirm_image(),
            _ => {
                harness.events.push(NodeEvent::Restart(harness.swap_time()));
            }
        }
        true
    }
}

/// Returns the keys and addresses of the node's session, if it has one.
fn session_keys(now: Instant, mac: &Device, board: &Board) -> Option<SessionKeys> {
    let (link_key, group_key) = mac.keys()?;
    Some(SessionKeys {
        from: now,
        pan: mac.pan_id()?,
        gateway: mac.coordinator_address()?,
        epoch: mac.epoch()?,
        node: board.address,
        short: mac.short_address()?,
        link_key,
        group_key,
    })
}
