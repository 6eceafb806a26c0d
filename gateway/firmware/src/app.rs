//! The task that runs the gateway core.

use core::cell::RefCell;

use dsme_lora::{Coordinator, CoordinatorConfig, CoordinatorTables, Member, Queued, ScheduleError};
use heapless::Vec;
use icn_dsme::ResetCause;
use lora_icn_board::flash::Progress;
use lora_icn_board::radio::{self, Locked, Radio};
use lora_icn_board::{Keys, Led, clock};
use lora_icn_console::key::KeyError;
use lora_icn_console::store::StoreError;
use lora_icn_console::{GatewaySettings, Report, Sink};
use lora_icn_gateway::{DOWNLINK_FRAMES, Gateway, Memory, NODES, Port as _, Settings, SetupError};
use micros::Instant;
use static_cell::{ConstStaticCell, StaticCell};

use crate::outbox;
use crate::port::Port;
use crate::tap::{Tap, Tapped};

/// Why the gateway could not start.
pub enum Problem {
    Key(KeyError),
    Settings(StoreError),
    Schedule(ScheduleError),
    Setup(SetupError),
}

pub struct Network {
    pub gateway: &'static mut Gateway<'static>,
    pub mac: Tapped,
    /// As the gateway started with them.
    pub settings: GatewaySettings,
}

impl Network {
    pub fn start(
        settings: &GatewaySettings,
        keys: &Keys,
        reset_cause: ResetCause,
        radio: Radio,
        port: &mut Port,
    ) -> Result<Self, Problem> {
        let config = CoordinatorConfig {
            pan: settings.pan(),
            address: keys.public.identity().address(),
            schedule: settings.schedule().map_err(Problem::Schedule)?,
            placement: settings.placement(),
            params: settings.common().profile().mac,
            epoch: port.random() as u16,
            seed: port.random(),
            secret: (u128::from(port.random()) << 64 | u128::from(port.random())).to_le_bytes(),
            aes: port.crypto().aes(),
        };
        Ok(Self {
            gateway: start_gateway(settings, keys, reset_cause, port).map_err(Problem::Setup)?,
            mac: Tapped(radio.start(start_mac(config))),
            settings: settings.clone(),
        })
    }
}

// These two are not inlined, so that their large values are never on the stack together.

#[inline(never)]
fn start_gateway(
    stored: &GatewaySettings,
    keys: &Keys,
    reset_cause: ResetCause,
    port: &mut Port,
) -> Result<&'static mut Gateway<'static>, SetupError> {
    static MEMORY: ConstStaticCell<Memory> = ConstStaticCell::new(Memory::EMPTY);
    static GATEWAY: StaticCell<Gateway> = StaticCell::new();
    let common = stored.common();
    let mut settings = Settings::new(common.site().clone(), common.name().clone());
    settings.profile = common.profile();
    settings.credentials = keys.credentials(common.anchor());
    match stored.sink() {
        Sink::Site => {}
        Sink::None => settings.sink = None,
        Sink::Named(name) => settings.sink = Some(name),
    }
    let (tables, place) = (MEMORY.take().tables(), GATEWAY.uninit());
    Gateway::new(settings, tables, reset_cause, port, clock::now())
        .map(|gateway| place.write(gateway))
}

#[inline(never)]
fn start_mac(config: CoordinatorConfig) -> &'static Locked<Tap> {
    static DEVICES: ConstStaticCell<[Member; NODES]> = ConstStaticCell::new([Member::EMPTY; _]);
    // An empty entry is not all zeros, so an array of them would take as much ROM as RAM.
    static QUEUE: ConstStaticCell<Vec<Queued, DOWNLINK_FRAMES>> = ConstStaticCell::new(Vec::new());
    static MAC: StaticCell<Locked<Tap>> = StaticCell::new();
    let queue = QUEUE.take();
    queue.extend(core::iter::repeat_n(Queued::EMPTY, DOWNLINK_FRAMES));
    let tables = CoordinatorTables {
        devices: DEVICES.take().as_mut_slice().into(),
        queue: queue.as_mut_slice().into(),
    };
    MAC.init_with(|| Locked::new(Tap::new(Coordinator::new(config, tables, clock::now()))))
}

/// What the core's task and the line's share. Neither keeps it borrowed while it waits.
pub struct App {
    pub network: Result<Network, Problem>,
    pub port: &'static mut Port,
    /// Lit while the radio works.
    pub led: Led,
    /// What the console was last told.
    pub radio_failing: bool,
}

impl App {
    #[inline(never)]
    pub fn receive(&mut self, packet: &[u8]) {
        if let Ok(Network { gateway, mac, .. }) = &mut self.network {
            gateway.receive(clock::now(), packet, mac, self.port);
        }
    }

    pub fn upstream_restarted(&mut self) {
        if let Ok(network) = &mut self.network {
            network.gateway.upstream_restarted();
            network.mac.stop_copying();
        }
    }

    pub fn start_copying(&mut self) {
        if let Ok(network) = &mut self.network {
            network.mac.start_copying(&self.port.link);
        }
    }

    /// Polls the core and advances its flash operation. `None` if there is no core.
    fn turn(&mut self) -> Option<(Instant, Option<Progress>)> {
        let Network { gateway, mac, .. } = self.network.as_mut().ok()?;
        let deadline = gateway.poll(clock::now(), mac, self.port);
        mac.0.resume();
        mac.pass_copies_on(&self.port.link);
        let failure = radio::failure();
        self.led.set(failure.is_none());
        let was_failing = core::mem::replace(&mut self.radio_failing, failure.is_some());
        match failure {
            Some(error) if !was_failing => Report::new(&mut outbox::text).message("radio", &error),
            None if was_failing => outbox::text("radio: ok\n"),
            _ => {}
        }
        let progress = gateway.flash_op().map(|op| self.port.log.advance(op));
        if progress == Some(Progress::Done) {
            gateway.flash_done();
        }
        Some((deadline, progress))
    }
}

#[embassy_executor::task]
pub async fn run(app: &'static RefCell<App>) {
    lora_icn_board::run_core(|| app.borrow_mut().turn()).await
}
