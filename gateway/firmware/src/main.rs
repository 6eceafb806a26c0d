//! The gateway's firmware: the gateway core of `lora_icn_gateway` on a board, linked to its host by
//! ethos on the serial port. It holds no protocol logic.
//!
//! Start reading at [`start`], which sets up the board and spawns two tasks: [`app::run`] for the
//! core, and [`host_link::run`] for the serial port and the shell.
#![no_std]
#![no_main]
#![deny(unsafe_code)]

mod app;
mod capture;
mod host_link;
mod network;
mod outbox;
mod platform;
mod reports;

use core::cell::RefCell;

use embassy_executor::{Executor, Spawner};
use lora_icn_board::serial::Serial;
use lora_icn_board::{Board, Shell};
use lora_icn_settings::GatewaySettings;
use static_cell::StaticCell;

use app::App;
use network::{Network, StartError};
use platform::GatewayPlatform;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    lora_icn_board::crash_with_trace()
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static EXECUTOR: StaticCell<Executor> = StaticCell::new();
    EXECUTOR.init(Executor::new()).run(start)
}

/// Sets up the board, loads the settings, starts the gateway and spawns the tasks. If the gateway
/// cannot start, the shell still runs and reports why.
///
/// This is not inlined, so that its temporaries leave the stack when it returns.
#[inline(never)]
fn start(spawner: Spawner) {
    static SHELL: StaticCell<Shell<GatewaySettings>> = StaticCell::new();
    static APP: StaticCell<RefCell<App>> = StaticCell::new();

    let mut board = Board::new::<{ lora_icn_gateway::FLASH_PAGES }>();
    let (shell, loaded) = Shell::load(SHELL.uninit(), board.info, &mut board.log);
    let platform = GatewayPlatform::init(board.log, board.random, board.info.chip_id);
    let network = loaded.map_err(StartError::Settings).and_then(|()| {
        let keys = board.keys.map_err(StartError::Key)?;
        let cause = board.info.reset_cause;
        Network::start(shell.settings(), &keys, cause, board.radio, platform)
    });
    let app = APP.init(RefCell::new(App::new(network, platform, board.status_led)));
    spawn_tasks(spawner, app, board.serial, shell);
}

/// Spawns the core's task and the host link's task. This is not inlined, so that the tasks' futures
/// are not on the stack while the gateway starts.
#[inline(never)]
fn spawn_tasks(
    spawner: Spawner,
    app: &'static RefCell<App>,
    serial: Serial,
    shell: &'static mut Shell<GatewaySettings>,
) {
    if let (Ok(core_task), Ok(link_task)) = (app::run(app), host_link::run(serial, shell, app)) {
        spawner.spawn(core_task);
        spawner.spawn(link_task);
    }
}
