//! The radio task, which runs a MAC at interrupt priority, and the protocol core's handle on it.
//!
//! The two share the MAC through a lock that masks no interrupts. The core can therefore delay
//! only the choice of the next command, for which there is `LEAD` to spare, and never the start
//! of an operation or a timestamp.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering};

use dsme_lora::radio::{self as port, Command, Mac, Operation, Outcome, Quality, Shared, Step};
use embassy_executor::InterruptExecutor;
use embassy_futures::select::{Either, select};
use embassy_nrf::Peri;
use embassy_nrf::gpio::{Input, Level, Output, OutputDrive, Pull};
use embassy_nrf::interrupt::{self, InterruptExt};
use embassy_nrf::peripherals::SPI2;
use embassy_sync::blocking_mutex::CriticalSectionMutex;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::mutex::Mutex;
use lora_icn_boot::watchdog;
use micros::{Duration, Instant, count};
use static_cell::StaticCell;
use sx1276::{Channel, Error, Sx1276, Wiring};

use crate::bell::Bell;
use crate::clock::{self, Rtc};
use crate::dk::{AMPLIFIER, RadioPins};
use crate::flash;
use crate::spi::Spi;

/// A transmission or detection that would start later than this is dropped.
const MAX_LATENESS: Duration = Duration::from_millis(2);
/// How often a radio that does not answer is tried again.
const RETRY: Duration = Duration::from_secs(10);

type Driver = Sx1276<Spi, Output<'static>, Input<'static>, Rtc>;

/// A MAC, ready to be shared with the radio task.
pub type Locked<M> = Mutex<CriticalSectionRawMutex, M>;

micros::counters! {
    /// Operations that went wrong.
    pub struct Counters {
        /// Dropped because their time had passed.
        late,
        /// Errors of the chip or its wiring, each of which is followed by a reset of the chip.
        faults,
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Condition {
    pub counters: Counters,
    /// Why the radio is out of use.
    pub failure: Option<Error>,
    pub last_fault: Option<Error>,
}

static EXECUTOR: InterruptExecutor = InterruptExecutor::new();
static CONDITION: CriticalSectionMutex<Cell<Option<Condition>>> =
    CriticalSectionMutex::new(Cell::new(None));
/// When the radio task next has work, while it sleeps. Before it starts it has none.
static QUIET_UNTIL: CriticalSectionMutex<Cell<Instant>> =
    CriticalSectionMutex::new(Cell::new(Instant::NEVER));
static STARTING: AtomicBool = AtomicBool::new(false);
static REPORT_SLEEP: AtomicBool = AtomicBool::new(false);
static WAKE_RADIO: Bell = Bell::new();
static WAKE_CORE: Bell = Bell::new();

#[embassy_nrf::interrupt]
unsafe fn EGU1_SWI1() {
    // SAFETY: this is the interrupt on which the executor was started.
    unsafe { EXECUTOR.on_interrupt() }
}

pub(crate) fn condition() -> Condition {
    CONDITION.lock(Cell::get).unwrap_or_default()
}

/// Why the radio is out of use. The core is woken when this changes.
pub fn failure() -> Option<Error> {
    condition().failure
}

/// Whether it is too early to tell if there is a radio.
pub(crate) fn is_starting() -> bool {
    STARTING.load(Ordering::Relaxed)
}

fn note(change: impl FnOnce(&mut Condition)) {
    let mut condition = condition();
    change(&mut condition);
    CONDITION.lock(|cell| cell.set(Some(condition)));
}

pub(crate) fn quiet_until() -> Instant {
    QUIET_UNTIL.lock(Cell::get)
}

pub(crate) fn report_next_sleep() {
    REPORT_SLEEP.store(true, Ordering::Relaxed);
}

/// Asks for the protocol core to be polled.
pub fn wake_core() {
    WAKE_CORE.ring();
}

pub(crate) fn core_woken() -> impl Future<Output = ()> {
    WAKE_CORE.heard()
}

/// The radio, before it has a MAC.
pub struct Radio(&'static mut Driver);

impl Radio {
    pub(crate) fn new(spi: Peri<'static, SPI2>, pins: RadioPins) -> Self {
        static DRIVER: StaticCell<Driver> = StaticCell::new();
        let wiring = Wiring {
            spi: Spi::new(spi, pins.spi),
            reset: Output::new(pins.reset, Level::High, OutputDrive::Standard0Disconnect1),
            antenna: pins
                .antenna
                .map(|pin| Output::new(pin, Level::Low, OutputDrive::Standard)),
            dio0: Input::new(pins.dio0, Pull::None),
            dio1: Input::new(pins.dio1, Pull::None),
        };
        let mut config = sx1276::Config::new(AMPLIFIER);
        config.sync_word = port::SYNC_WORD;
        config.preamble_symbols = port::PREAMBLE_SYMBOLS;
        config.max_frame = port::MAX_FRAME as u8;
        Self(DRIVER.init(Sx1276::new(wiring, Rtc, config)))
    }

    /// Starts the radio task.
    pub fn start<M: Mac + Send>(self, mac: &'static Locked<M>) -> Handle<M> {
        QUIET_UNTIL.lock(|quiet| quiet.set(Instant::ZERO));
        STARTING.store(true, Ordering::Relaxed);
        interrupt::EGU1_SWI1.set_priority(crate::RADIO_PRIORITY);
        if let Ok(task) = radio_task(self.0, mac) {
            EXECUTOR.start(interrupt::EGU1_SWI1).spawn(task);
        }
        Handle(mac)
    }
}

/// The MAC, as thread mode sees it.
pub struct Handle<M: 'static>(&'static Locked<M>);

impl<M> Handle<M> {
    /// Lets the radio task act on what the core has queued. This also feeds the watchdog, by way
    /// of that task, so that either one hanging resets the board.
    pub fn resume(&self) {
        WAKE_RADIO.ring();
    }
}

impl<M> Shared<M> for Handle<M> {
    fn with<R>(&mut self, call: impl FnOnce(&mut M) -> R) -> R {
        // The radio task never yields with the lock, so thread mode always finds it free.
        let Ok(mut mac) = self.0.try_lock() else {
            unreachable!()
        };
        call(&mut mac)
    }
}

type AnyMac = Locked<dyn Mac + Send>;

#[embassy_executor::task]
async fn radio_task(driver: &'static mut Driver, mac: &'static AnyMac) {
    loop {
        let failure = driver.reset().await.err();
        if failure != condition().failure {
            note(|condition| condition.failure = failure);
            wake_core();
        }
        STARTING.store(false, Ordering::Relaxed);
        if failure.is_some() {
            let retry = clock::now() + RETRY;
            while clock::now() < retry {
                rest(retry).await;
            }
            continue;
        }
        let Err(error) = serve(driver, mac).await;
        note(|condition| {
            condition.last_fault = Some(error);
            count(&mut condition.counters.faults);
        });
    }
}

/// Does what the MAC says until the chip fails.
async fn serve(driver: &mut Driver, mac: &AnyMac) -> Result<core::convert::Infallible, Error> {
    let mut buffer = [0; port::MAX_FRAME];
    loop {
        if WAKE_RADIO.take() {
            watchdog::feed();
        }
        let step = next_step(&mut *mac.lock().await);
        let command = match step {
            Step::Run(ref command) => command,
            Step::Sleep { until } => {
                driver.sleep()?;
                rest(until).await;
                continue;
            }
        };
        let result = run(driver, mac, command, &mut buffer).await;
        let mut mac = mac.lock().await;
        let outcome = result.unwrap_or(None).map(|end| outcome(end, &buffer));
        mac.complete(clock::now(), outcome.unwrap_or(Outcome::Fault));
        if mac.has_events() {
            wake_core();
        }
        result?;
    }
}

fn next_step(mac: &mut dyn Mac) -> Step {
    // Events that the core has left for later must not wake it over and over.
    let had_events = mac.has_events();
    let step = mac.poll(clock::now());
    if mac.has_events() && !had_events {
        wake_core();
    }
    step
}

/// Leaves the time until `deadline` to flash erases, unless the core has news first.
async fn rest(deadline: Instant) {
    QUIET_UNTIL.lock(|quiet| quiet.set(deadline));
    if deadline - clock::now() > flash::MIN_GAP && REPORT_SLEEP.swap(false, Ordering::Relaxed) {
        wake_core();
    }
    if let Either::First(()) = select(WAKE_RADIO.heard(), clock::until(deadline)).await {
        watchdog::feed();
    }
    QUIET_UNTIL.lock(|quiet| quiet.set(Instant::ZERO));
}

/// Carries out one command. `None` if it is too late for that.
async fn run(
    driver: &mut Driver,
    mac: &AnyMac,
    command: &Command,
    buffer: &mut [u8],
) -> Result<Option<sx1276::Outcome>, Error> {
    let (operation, latest) = match &command.operation {
        Operation::Transmit(frame) => (sx1276::Operation::Transmit(frame), MAX_LATENESS),
        Operation::Detect => (sx1276::Operation::Detect, MAX_LATENESS),
        &Operation::Receive { window } => {
            let window = window - (clock::now() - command.at);
            (sx1276::Operation::Receive { window }, Duration::MAX)
        }
    };
    let channel = Channel {
        frequency_hz: command.frequency_hz,
        spreading_factor: command.spreading_factor,
    };
    driver.prepare(channel, operation).await?;
    clock::until(command.at).await;
    if clock::now() - command.at > latest {
        note(|condition| count(&mut condition.counters.late));
        return Ok(None);
    }
    driver.fire()?;
    loop {
        if let Either::First(result) = select(driver.finish(buffer), WAKE_RADIO.heard()).await {
            return result.map(Some);
        }
        watchdog::feed();
        if matches!(command.operation, Operation::Receive { .. })
            && mac.lock().await.wants_radio()
            && !driver.is_receiving()?
        {
            return Ok(Some(sx1276::Outcome::Silence));
        }
    }
}

fn outcome(end: sx1276::Outcome, buffer: &[u8]) -> Outcome<'_> {
    match end {
        sx1276::Outcome::Sent => Outcome::Sent,
        sx1276::Outcome::Received {
            length,
            end,
            rssi_dbm,
            snr_db,
        } => Outcome::Received {
            frame: &buffer[..length],
            end,
            quality: Quality { rssi_dbm, snr_db },
        },
        sx1276::Outcome::Damaged => Outcome::Damaged,
        sx1276::Outcome::Silence => Outcome::Silence,
        sx1276::Outcome::Clear => Outcome::Clear,
        sx1276::Outcome::Busy => Outcome::Busy,
    }
}
