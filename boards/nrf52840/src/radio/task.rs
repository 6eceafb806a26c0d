//! The radio task: it polls the MAC, runs each command on the SX1276 at its time, and reports the
//! outcome back to the MAC.

use core::convert::Infallible;

use dsme_lora::radio::{Command, LinkQuality, MAX_FRAME, Mac, Operation, Outcome, Step};
use embassy_executor::InterruptExecutor;
use embassy_futures::select::{Either, select};
use embassy_nrf::interrupt::{self, InterruptExt};
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::mutex::Mutex;
use embassy_sync::signal::Signal;
use lora_icn_boot::watchdog;
use micros::{Duration, Instant};
use sx1276::{Channel, Error};

use super::driver::Driver;
use super::health;
use crate::interrupts::RADIO_PRIORITY;
use crate::wake::wake_core;
use crate::{clock, erase_window};

/// A transmission or a channel activity detection that would start later than this is dropped.
const MAX_LATENESS: Duration = Duration::from_millis(2);
/// The pause before a chip whose reset has failed is tried again.
const RESET_RETRY_PAUSE: Duration = Duration::from_secs(10);

/// The lock through which the radio task and the protocol core share a MAC.
pub type MacMutex<M> = Mutex<CriticalSectionRawMutex, M>;
type SharedMac = MacMutex<dyn Mac + Send>;

static EXECUTOR: InterruptExecutor = InterruptExecutor::new();
/// Signalled after each poll of the core, which may have given the MAC new work.
static WAKE_RADIO: Signal<CriticalSectionRawMutex, ()> = Signal::new();

#[embassy_nrf::interrupt]
unsafe fn EGU1_SWI1() {
    // SAFETY: this is the interrupt on which the executor was started.
    unsafe { EXECUTOR.on_interrupt() }
}

/// Starts the task, on an executor that runs in a software interrupt.
pub(super) fn spawn(driver: &'static mut Driver, mac: &'static SharedMac) {
    erase_window::close();
    health::record_start();
    interrupt::EGU1_SWI1.set_priority(RADIO_PRIORITY);
    if let Ok(task) = radio_task(driver, mac) {
        EXECUTOR.start(interrupt::EGU1_SWI1).spawn(task);
    }
}

pub(super) fn wake() {
    WAKE_RADIO.signal(());
}

/// Resets the chip and runs the MAC, and starts over after every error.
#[embassy_executor::task]
async fn radio_task(driver: &'static mut Driver, mac: &'static SharedMac) {
    loop {
        let failure = driver.reset().await.err();
        health::record_reset(failure);
        if failure.is_some() {
            let retry_at = clock::now() + RESET_RETRY_PAUSE;
            while clock::now() < retry_at {
                sleep_until(retry_at).await;
            }
            continue;
        }
        let Err(error) = run_mac(driver, mac).await;
        health::record_fault(error);
    }
}

/// Carries out the MAC's commands until the chip fails.
async fn run_mac(driver: &mut Driver, mac: &SharedMac) -> Result<Infallible, Error> {
    let mut buffer = [0; MAX_FRAME];
    loop {
        if WAKE_RADIO.try_take().is_some() {
            watchdog::feed();
        }
        let step = poll_mac(&mut *mac.lock().await);
        let command = match step {
            Step::Run(ref command) => command,
            Step::Sleep { until } => {
                driver.sleep()?;
                sleep_until(until).await;
                continue;
            }
        };
        let result = run_command(driver, mac, command, &mut buffer).await;
        let mut mac = mac.lock().await;
        let outcome = match result {
            Ok(Some(outcome)) => to_mac_outcome(outcome, &buffer),
            Ok(None) | Err(_) => Outcome::Fault,
        };
        mac.complete(clock::now(), outcome);
        if mac.has_events() {
            wake_core();
        }
        result?;
    }
}

/// Asks the MAC for its next step, and wakes the core if that produced the MAC's first event.
fn poll_mac(mac: &mut dyn Mac) -> Step {
    // The core may leave events in the queue for later, and those must not wake it at every poll.
    let had_events = mac.has_events();
    let step = mac.poll(clock::now());
    if mac.has_events() && !had_events {
        wake_core();
    }
    step
}

/// Sleeps until `deadline` or until the core has been polled. Flash may be erased meanwhile.
async fn sleep_until(deadline: Instant) {
    erase_window::open_until(deadline);
    if let Either::First(()) = select(WAKE_RADIO.wait(), clock::until(deadline)).await {
        watchdog::feed();
    }
    erase_window::close();
}

/// Runs one command at its time. Returns `None` if it is too late to start the command.
async fn run_command(
    driver: &mut Driver,
    mac: &SharedMac,
    command: &Command,
    buffer: &mut [u8],
) -> Result<Option<sx1276::Outcome>, Error> {
    let (operation, max_lateness) = match &command.operation {
        Operation::Transmit(frame) => (sx1276::Operation::Transmit(frame), MAX_LATENESS),
        Operation::Detect => (sx1276::Operation::DetectActivity, MAX_LATENESS),
        &Operation::Receive { window } => {
            // A late receive window is shortened, so that it still ends on time.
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
    if clock::now() - command.at > max_lateness {
        health::record_late_operation();
        return Ok(None);
    }
    driver.start()?;
    loop {
        if let Either::First(result) = select(driver.finish(buffer), WAKE_RADIO.wait()).await {
            return result.map(Some);
        }
        watchdog::feed();
        // The core may have queued a frame, for which the MAC ends an idle receive window early.
        if matches!(command.operation, Operation::Receive { .. })
            && mac.lock().await.wants_radio()
            && !driver.is_receiving()?
        {
            return Ok(Some(sx1276::Outcome::NoFrame));
        }
    }
}

fn to_mac_outcome(outcome: sx1276::Outcome, buffer: &[u8]) -> Outcome<'_> {
    match outcome {
        sx1276::Outcome::Sent => Outcome::Sent,
        sx1276::Outcome::Received {
            length,
            end,
            rssi_dbm,
            snr_db,
        } => Outcome::Received {
            frame: &buffer[..length],
            end,
            quality: LinkQuality { rssi_dbm, snr_db },
        },
        sx1276::Outcome::Damaged => Outcome::Damaged,
        sx1276::Outcome::NoFrame => Outcome::Silence,
        sx1276::Outcome::ChannelClear => Outcome::Clear,
        sx1276::Outcome::ChannelBusy => Outcome::Busy,
    }
}
