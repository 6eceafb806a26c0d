//! The node's firmware: `lora_icn_node` on a board, with the sensor that [`run`] is given.
#![no_std]

mod app;
mod console;
mod methods;
mod port;
mod reports;

use core::cell::RefCell;

use embassy_executor::{Executor, Spawner};
use lora_icn_board::update::Standing;
use lora_icn_board::{Board, Shell};
use lora_icn_console::NodeSettings;
use lora_icn_node::Sensor;
use static_cell::StaticCell;

use app::{App, Network, Problem};
use port::{Attached, Port};
use reports::Reports;

pub use embassy_nrf;
pub use lora_icn_board::Spare;
pub use lora_icn_board::sensors::millivolts;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    lora_icn_board::crash_with_trace()
}

/// Runs a node whose readings are `/SITE/NAME/<stream>/NUMBER`, of up to `size` bytes each.
/// `attach` makes the sensor. It runs in thread mode, as the sensor will.
pub fn run<S: Sensor + 'static>(
    stream: &'static str,
    size: u16,
    attach: impl FnOnce(Spare) -> S,
) -> ! {
    static EXECUTOR: StaticCell<Executor> = StaticCell::new();
    let mut place = None;
    let place = &raw mut place;
    // SAFETY: this function neither returns nor unwinds, and has no other use of `place`.
    #[allow(unsafe_code)]
    let place: &'static mut Option<S> = unsafe { &mut *place };
    let attach = |spare| Attached {
        stream,
        size,
        sensor: place.insert(attach(spare)),
    };
    (EXECUTOR.init(Executor::new())).run(|spawner| start(spawner, attach))
}

/// Keeps the processor busy for at least this long, while a sensor settles. The radio goes on.
pub fn wait_us(micros: u16) {
    cortex_m::asm::delay(64 * u32::from(micros));
}

/// Not inlined, so that its temporaries leave the stack again.
#[inline(never)]
fn start(spawner: Spawner, attach: impl FnOnce(Spare) -> Attached) {
    static SHELL: StaticCell<Shell<NodeSettings>> = StaticCell::new();
    static PORT: StaticCell<Port> = StaticCell::new();
    static APP: StaticCell<RefCell<App>> = StaticCell::new();

    let mut board = Board::new::<{ lora_icn_node::FLASH_PAGES }>();
    let (shell, loaded) = Shell::load(SHELL.uninit(), board.nameplate, &mut board.log);
    let port = PORT.init(Port::new(
        board.log,
        attach(board.spare),
        board.random,
        board.second_led,
    ));
    let network = loaded.map_err(Problem::Settings).and_then(|()| {
        let (keys, cause) = (
            board.keys.map_err(Problem::Key)?,
            board.nameplate.reset_cause,
        );
        Network::start(shell.settings(), &keys, cause, board.radio, port)
    });
    if network.is_err() && port.bootloader.standing() == Standing::OnTrial {
        lora_icn_board::reboot();
    }
    let app = APP.init(RefCell::new(App::new(network, port, board.led)));
    let console = console::run(board.serial, shell, Reports(app));
    if let (Ok(core), Ok(console)) = (app::run(app), console) {
        spawner.spawn(core);
        spawner.spawn(console);
    }
}
