//! The node's firmware: the node core of `lora_icn_node` on a board, with its shell and updates. It
//! holds no protocol logic.
//!
//! A program with its own sensor calls [`run`], and needs nothing else. To follow the code, start
//! there: it sets up the board and spawns two tasks, `app::run` for the core and
//! `serial_shell::run` for the shell.
#![no_std]
#![deny(unsafe_code)]

mod app;
mod image_header;
mod methods;
mod network;
mod notices;
mod platform;
mod reports;
mod serial_shell;

use core::cell::RefCell;

use embassy_executor::{Executor, Spawner};
use lora_icn_board::update::ImageState;
use lora_icn_board::{Board, Shell};
use lora_icn_node::Sensor;
use lora_icn_settings::NodeSettings;
use static_cell::StaticCell;

use app::App;
use network::{Network, StartError};
use platform::{AttachedSensor, NodePlatform};

pub use embassy_nrf;
pub use lora_icn_board::Spare;
pub use lora_icn_board::clock::wait_us;
pub use lora_icn_board::measure::millivolts;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    lora_icn_board::crash_with_trace()
}

/// Runs a node whose readings are named `/SITE/NAME/<stream>/NUMBER` and have up to `size` bytes.
///
/// `attach` builds the sensor from the pins and peripherals that the board leaves free. Both it and
/// the sensor run in thread mode, below the radio's priority.
pub fn run<S: Sensor + 'static>(
    stream: &'static str,
    size: u16,
    attach: impl FnOnce(Spare) -> S,
) -> ! {
    // A static cannot be generic, so the sensor lives in this function's stack frame.
    let mut storage = None;
    let storage = &raw mut storage;
    // SAFETY: this function neither returns nor unwinds, and has no other use of `storage`.
    #[allow(unsafe_code)]
    let storage: &'static mut Option<S> = unsafe { &mut *storage };
    run_static(stream, size, |spare| storage.insert(attach(spare)))
}

/// Like [`run`], for a sensor that `attach` keeps in a static and so off the stack.
pub fn run_static(
    stream: &'static str,
    size: u16,
    attach: impl FnOnce(Spare) -> &'static mut dyn Sensor,
) -> ! {
    static EXECUTOR: StaticCell<Executor> = StaticCell::new();
    let attach = |spare| AttachedSensor {
        stream,
        value_size: size,
        sensor: attach(spare),
    };
    (EXECUTOR.init(Executor::new())).run(|spawner| start(spawner, attach))
}

/// Sets up the board, loads the settings, starts the node and spawns the tasks. If the node cannot
/// start, the shell still runs and reports why.
///
/// This is not inlined, so that its temporaries leave the stack when it returns.
#[inline(never)]
fn start(spawner: Spawner, attach: impl FnOnce(Spare) -> AttachedSensor) {
    static SHELL: StaticCell<Shell<NodeSettings>> = StaticCell::new();
    static PLATFORM: StaticCell<NodePlatform> = StaticCell::new();
    static APP: StaticCell<RefCell<App>> = StaticCell::new();

    let mut board = Board::new::<{ lora_icn_node::FLASH_PAGES }>();
    let (shell, loaded) = Shell::load(SHELL.uninit(), board.info, &mut board.log);
    let platform = PLATFORM.init(NodePlatform::new(
        board.log,
        attach(board.spare),
        board.random,
        board.user_led,
    ));
    let network = loaded.map_err(StartError::Settings).and_then(|()| {
        let keys = board.keys.map_err(StartError::Key)?;
        let cause = board.info.reset_cause;
        Network::start(shell.settings(), &keys, cause, board.radio, platform)
    });
    if network.is_err() && platform.bootloader.image_state() == ImageState::OnTrial {
        // An update that cannot start is rolled back by this reset.
        lora_icn_board::reboot();
    }
    let app = APP.init(RefCell::new(App::new(network, platform, board.status_led)));
    let shell_task = serial_shell::run(board.serial, shell, app);
    if let (Ok(core_task), Ok(shell_task)) = (app::run(app), shell_task) {
        spawner.spawn(core_task);
        spawner.spawn(shell_task);
    }
}
