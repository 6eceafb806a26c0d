//! The node's firmware: `lora_icn_node` on a board, with the chip's thermometer as its sensor.
#![no_std]
#![no_main]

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
use static_cell::StaticCell;

use app::{App, Network, Problem};
use port::Port;
use reports::Reports;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    lora_icn_board::crash_with_trace()
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static EXECUTOR: StaticCell<Executor> = StaticCell::new();
    EXECUTOR.init(Executor::new()).run(start)
}

/// Not inlined, so that its temporaries leave the stack again.
#[inline(never)]
fn start(spawner: Spawner) {
    static SHELL: StaticCell<Shell<NodeSettings>> = StaticCell::new();
    static PORT: StaticCell<Port> = StaticCell::new();
    static APP: StaticCell<RefCell<App>> = StaticCell::new();

    let mut board = Board::new::<{ lora_icn_node::FLASH_PAGES }>();
    let (shell, loaded) = Shell::load(SHELL.uninit(), board.nameplate, &mut board.log);
    let port = PORT.init(Port::new(
        board.log,
        board.sensors,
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
