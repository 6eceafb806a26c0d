//! The gateway's firmware: `lora_icn_gateway` on a board, with ethos to the host.
#![no_std]
#![no_main]

mod app;
mod line;
mod outbox;
mod port;
mod reports;
mod tap;

use core::cell::RefCell;

use embassy_executor::{Executor, Spawner};
use lora_icn_board::serial::Serial;
use lora_icn_board::{Board, Shell};
use lora_icn_console::GatewaySettings;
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
    static SHELL: StaticCell<Shell<GatewaySettings>> = StaticCell::new();
    static APP: StaticCell<RefCell<App>> = StaticCell::new();

    let mut board = Board::new::<{ lora_icn_gateway::FLASH_PAGES }>();
    let (shell, loaded) = Shell::load(SHELL.uninit(), board.nameplate, &mut board.log);
    let port = Port::take(board.log, board.random, board.nameplate.chip_id);
    let network = loaded.map_err(Problem::Settings).and_then(|()| {
        let (keys, cause) = (
            board.keys.map_err(Problem::Key)?,
            board.nameplate.reset_cause,
        );
        Network::start(shell.settings(), &keys, cause, board.radio, port)
    });
    let app = APP.init(RefCell::new(App {
        network,
        port,
        led: board.led,
        radio_failing: false,
    }));
    spawn(spawner, app, board.serial, shell);
}

/// Not inlined, so that the tasks are not on the stack while the gateway starts.
#[inline(never)]
fn spawn(
    spawner: Spawner,
    app: &'static RefCell<App>,
    serial: Serial,
    shell: &'static mut Shell<GatewaySettings>,
) {
    if let (Ok(core), Ok(line)) = (app::run(app), line::run(serial, shell, Reports(app))) {
        spawner.spawn(core);
        spawner.spawn(line);
    }
}
