//! What both firmwares need of an nRF52840 and an SX1276. It knows nothing of nodes or gateways.
//!
//! Priorities, highest first: the clock and pin interrupts; the radio task; other drivers'
//! interrupts; and thread mode, where the protocol core and the shell take turns.
#![no_std]

mod aes;
mod bell;
mod builtins;
pub mod clock;
mod crypto;
mod dk;
pub mod flash;
mod keys;
pub mod radio;
mod random;
mod reset;
pub mod sensors;
pub mod serial;
mod shell;
mod spi;
mod stack;
pub mod update;

use embassy_futures::select::select;
use embassy_futures::yield_now;
use embassy_nrf::gpio::{Level, Output, OutputDrive};
use embassy_nrf::interrupt::{self, InterruptExt, Priority};
use embassy_nrf::peripherals::{SPI2, UARTE0};
use embassy_nrf::{buffered_uarte, pac, spim};
use lora_icn_boot::watchdog;
use lora_icn_console::key::KeyError;
use micros::{Duration, Instant};

use aes::encrypt_block;
pub use crypto::Engine;
pub use dk::Spare;
pub use keys::Keys;
pub use random::Random;
pub use reset::{crash_with_trace, reboot};
pub use shell::{Nameplate, Reboot, Shell};

use flash::{Progress, Region};
use radio::Radio;
use serial::Serial;

/// The longest that the core sleeps, well within the watchdog's period. Lowering it costs wake-ups.
const HEARTBEAT: Duration = Duration::from_secs(30);

const CLOCK_PRIORITY: Priority = Priority::P1;
const RADIO_PRIORITY: Priority = Priority::P2;
const DRIVER_PRIORITY: Priority = Priority::P3;

embassy_nrf::bind_interrupts!(struct Irqs {
    SPI2 => spim::InterruptHandler<SPI2>;
    UARTE0 => buffered_uarte::InterruptHandler<UARTE0>;
});

pub struct Board {
    pub nameplate: Nameplate,
    pub keys: Result<Keys, KeyError>,
    pub radio: Radio,
    pub serial: Serial,
    pub spare: Spare,
    pub random: Random,
    pub led: Led,
    /// For the application.
    pub second_led: Led,
    /// The flash for readings.
    pub log: Region,
}

impl Board {
    /// Starts the clocks and the watchdog, and loads or makes the key. Call it once.
    #[inline(never)]
    pub fn new<const LOG_PAGES: u32>() -> Self {
        let (reset_cause, crash) = reset::take_cause();
        let mut config = dk::chip_config();
        config.gpiote_interrupt_priority = CLOCK_PRIORITY;
        config.time_interrupt_priority = CLOCK_PRIORITY;
        let chip = embassy_nrf::init(config);
        watchdog::start();
        for driver in [
            interrupt::SAADC,
            interrupt::SPI2,
            interrupt::TEMP,
            interrupt::UARTE0,
            interrupt::TWISPI0,
            interrupt::SPIM3,
            interrupt::UARTE1,
        ] {
            driver.set_priority(DRIVER_PRIORITY);
        }

        let pins = dk::take_pins!(chip);
        let id_word = |index| u64::from(pac::FICR.deviceid(index).read());
        let mut random = Random::new(chip.RNG);
        let keys = Keys::load(&mut random);
        Self {
            nameplate: Nameplate {
                chip_id: id_word(1) << 32 | id_word(0),
                reset_cause,
                crash,
                key: keys
                    .as_ref()
                    .map(|keys| keys.public)
                    .map_err(|error| *error),
            },
            keys,
            radio: Radio::new(chip.SPI2, pins.radio),
            serial: Serial {
                uarte: chip.UARTE0,
                timer: chip.TIMER1,
                channels: (chip.PPI_CH0, chip.PPI_CH1),
                group: chip.PPI_GROUP0,
                rx: pins.serial_rx,
                tx: pins.serial_tx,
                button: pins.button,
            },
            spare: pins.spare,
            random,
            led: Led::new(pins.led),
            second_led: Led::new(pins.second_led),
            log: const { Region::log(LOG_PAGES) },
        }
    }
}

pub struct Led(Output<'static>);

impl Led {
    fn new(pin: dk::Pin) -> Self {
        Self(Output::new(pin, Level::High, OutputDrive::Standard))
    }

    pub fn set(&mut self, lit: bool) {
        self.0.set_level((!lit).into());
    }

    pub fn is_lit(&self) -> bool {
        self.0.is_set_low()
    }
}

/// Runs a protocol core for ever. `turn` polls it and advances its flash operation, if it has one,
/// and gives the core's deadline and that progress. On a board that could not start a core it
/// gives `None`, and the board stays up for its shell.
pub async fn run_core(mut turn: impl FnMut() -> Option<(Instant, Option<Progress>)>) -> ! {
    loop {
        let deadline = match turn() {
            Some((_, Some(Progress::Done | Progress::Partial))) => Instant::ZERO,
            Some((deadline, _)) => deadline,
            None => {
                watchdog::feed();
                Instant::NEVER
            }
        };
        let now = clock::now();
        if deadline <= now {
            yield_now().await;
        } else {
            let alarm = clock::until(deadline.min(now + HEARTBEAT));
            select(radio::core_woken(), alarm).await;
        }
    }
}
