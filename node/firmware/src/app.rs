//! The task that runs the node core.

use core::cell::RefCell;

use dsme_lora::radio::Shared;
use dsme_lora::{Device, DeviceConfig};
use icn_dsme::ResetCause;
use lora_icn_board::flash::Progress;
use lora_icn_board::radio::{self, Handle, Locked, Radio};
use lora_icn_board::{Keys, Led, clock};
use lora_icn_console::NodeSettings;
use lora_icn_console::key::KeyError;
use lora_icn_console::store::StoreError;
use lora_icn_node::{Node, Port as _, Settings, SetupError, Stream};
use micros::{Duration, Instant};
use static_cell::StaticCell;

use crate::port::Port;

/// How long the LED shows sync after a reset, a keystroke or the button. It draws many times
/// as much as the rest of the node.
const LED_TIME: Duration = Duration::from_secs(600);

/// How long the method `fetch` tries.
const FETCH_TIME: Duration = Duration::from_secs(600);

/// Why the node could not start.
pub enum Problem {
    Key(KeyError),
    Settings(StoreError),
    Setup(SetupError),
}

pub struct Network {
    pub node: &'static mut Node,
    pub mac: Handle<Device>,
    /// As the node started with them.
    pub settings: NodeSettings,
    pub stream: &'static str,
}

impl Network {
    pub fn start(
        settings: &NodeSettings,
        keys: &Keys,
        reset_cause: ResetCause,
        radio: Radio,
        port: &mut Port,
    ) -> Result<Self, Problem> {
        let node = start_node(settings, keys, reset_cause, port).map_err(Problem::Setup)?;
        Ok(Self {
            node,
            mac: radio.start(start_mac(settings, keys, port)),
            settings: settings.clone(),
            stream: port.attached.stream,
        })
    }
}

// These two are not inlined, so that their large values are never on the stack together.

#[inline(never)]
fn start_node(
    stored: &NodeSettings,
    keys: &Keys,
    reset_cause: ResetCause,
    port: &mut Port,
) -> Result<&'static mut Node, SetupError> {
    static NODE: StaticCell<Result<Node, SetupError>> = StaticCell::new();
    let common = stored.common();
    let name = port.attached.stream.parse().or(Err(SetupError::Streams))?;
    let stream = Stream::new(name, stored.mode(), stored.interval(), port.attached.size);
    let mut settings = Settings::new(common.site().clone(), common.name().clone());
    settings.profile = common.profile();
    settings.credentials = keys.credentials(common.anchor());
    settings.max_delay = stored.max_delay();
    settings.streams.push(stream).or(Err(SetupError::Streams))?;
    let node = NODE.init_with(|| Node::new(settings, reset_cause, port, clock::now()));
    node.as_mut().map_err(|error| *error)
}

#[inline(never)]
fn start_mac(stored: &NodeSettings, keys: &Keys, port: &mut Port) -> &'static Locked<Device> {
    static MAC: StaticCell<Locked<Device>> = StaticCell::new();
    let profile = stored.common().profile();
    let config = DeviceConfig {
        address: keys.public.identity().address(),
        spreading_factor: stored.common().spreading_factor(),
        params: profile.mac,
        seed: port.random(),
        secured: profile.secured,
        aes: port.crypto().aes(),
    };
    MAC.init_with(|| Locked::new(Device::new(config, clock::now())))
}

/// What the core's task and the shell share. Neither keeps it borrowed while it waits.
pub struct App {
    pub network: Result<Network, Problem>,
    pub port: &'static mut Port,
    led: Led,
    led_until: Instant,
}

impl App {
    pub fn new(network: Result<Network, Problem>, port: &'static mut Port, led: Led) -> Self {
        Self {
            network,
            port,
            led,
            led_until: Instant::ZERO,
        }
    }

    /// Someone is at the board.
    pub fn attend(&mut self) {
        self.led_until = clock::now() + LED_TIME;
        radio::wake_core();
    }

    /// Polls the core and advances its flash operation. `None` if there is no core.
    fn turn(&mut self) -> Option<(Instant, Option<Progress>)> {
        let Network { node, mac, .. } = self.network.as_mut().ok()?;
        let now = clock::now();
        let mut deadline = node.poll(now, mac, self.port);
        if let Some(name) = self.port.methods.take_fetch() {
            deadline = now;
            if (node.fetch(now, name.as_name(), FETCH_TIME, mac, self.port)).is_err() {
                self.port.methods.end_fetch(None);
            }
        }
        self.led
            .set(now < self.led_until && mac.with(|mac| mac.is_synchronised()));
        mac.resume();
        let progress = node.flash_op().map(|op| self.port.advance(op));
        if progress == Some(Progress::Done) {
            node.flash_done();
        }
        Some((deadline, progress))
    }
}

#[embassy_executor::task]
pub async fn run(app: &'static RefCell<App>) {
    lora_icn_board::run_core(|| app.borrow_mut().turn()).await
}
