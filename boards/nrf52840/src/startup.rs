//! Sets up the hardware after a reset.

use embassy_nrf::config::Config;
use embassy_nrf::{Peripherals, pac};
use icn_dsme::ResetCause;
use lora_icn_boot::watchdog;
use lora_icn_keystore::KeyError;
use trust::PublicKey;

use crate::boards::{BoardDefinition, SelectedBoard, Spare};
use crate::chip::split_chip;
use crate::flash::FlashRegion;
use crate::interrupts::{self, CLOCK_PRIORITY};
use crate::keys::Keys;
use crate::led::Led;
use crate::radio::Radio;
use crate::random::Random;
use crate::reset::{self, CrashTrace};
use crate::serial::Serial;

/// The board's hardware, ready for an image to use.
pub struct Board {
    /// What identifies the board, and why it started.
    pub info: BoardInfo,
    /// The board's key pair, or the reason why it has none.
    pub keys: Result<Keys, KeyError>,
    /// The radio, which is idle until it is given a MAC.
    pub radio: Radio,
    /// The serial port, closed.
    pub serial: Serial,
    /// The peripherals and pins that are left for a sensor.
    pub spare: Spare,
    /// The random number generator.
    pub random: Random,
    /// The LED that shows the network's state.
    pub status_led: Led,
    /// The LED that is left to the application.
    pub user_led: Led,
    /// The flash in which the protocol core keeps its readings and its state.
    pub log: FlashRegion,
}

/// What identifies a board, and why it last started. The shell's `status` shows all of this.
#[derive(Clone, Copy)]
pub struct BoardInfo {
    /// The chip's factory-programmed device id.
    pub chip_id: u64,
    /// The cause of the last reset.
    pub reset_cause: ResetCause,
    /// Where the firmware crashed, if that was the cause.
    pub(crate) crash: Option<CrashTrace>,
    pub(crate) public_key: Result<PublicKey, KeyError>,
}

impl Board {
    /// Starts the clocks and the watchdog, and loads the board's key or generates it. `LOG_PAGES` is
    /// the size of [`Self::log`].
    ///
    /// # Panics
    ///
    /// If it is called a second time.
    #[inline(never)]
    pub fn new<const LOG_PAGES: u32>() -> Self {
        let (reset_cause, crash) = reset::take_cause();
        let (gpio, chip) = split_chip(start_chip());
        let pins = SelectedBoard::assign_pins(gpio);
        let mut random = Random::new(chip.rng);
        let keys = Keys::load(&mut random);
        Self {
            info: BoardInfo {
                chip_id: chip_id(),
                reset_cause,
                crash,
                public_key: keys.as_ref().map(Keys::public).map_err(|error| *error),
            },
            keys,
            radio: Radio::new(chip.spi2, pins.radio),
            serial: Serial::new(chip.serial, pins.serial_rx, pins.serial_tx, pins.button),
            spare: Spare {
                twispi0: chip.twispi0,
                spi3: chip.spi3,
                uarte1: chip.uarte1,
                sda: pins.spare.sda,
                scl: pins.spare.scl,
                d6: pins.spare.d6,
                d7: pins.spare.d7,
                a1: pins.spare.a1,
                a2: pins.spare.a2,
                a5: pins.spare.a5,
            },
            random,
            status_led: Led::new(pins.status_led),
            user_led: Led::new(pins.user_led),
            log: const { FlashRegion::log(LOG_PAGES) },
        }
    }
}

/// Starts the clocks, the regulator and the watchdog, and sets the interrupts' priorities.
fn start_chip() -> Peripherals {
    let mut config = Config::default();
    SelectedBoard::configure_chip(&mut config);
    config.gpiote_interrupt_priority = CLOCK_PRIORITY;
    config.time_interrupt_priority = CLOCK_PRIORITY;
    let chip = embassy_nrf::init(config);
    watchdog::start();
    interrupts::set_driver_priorities();
    chip
}

fn chip_id() -> u64 {
    let word = |index| u64::from(pac::FICR.deviceid(index).read());
    word(1) << 32 | word(0)
}
