//! The driver's state machine, which takes an operation through prepare, start and finish.

use embassy_futures::select::{Either3, select3};
use embedded_hal::digital::{InputPin, OutputPin, PinState};
use embedded_hal::spi::SpiDevice;
use embedded_hal_async::digital::Wait;
use micros::{Duration, Instant};

use crate::chip::Chip;
use crate::config::SpreadingFactor;
use crate::registers::{self as reg, Mode};
use crate::{Channel, Clock, Config, Error, Operation, Outcome, Wiring};

// Section 7.2 asks for a pulse of over 100 us and then a wait of 5 ms, or 10 ms after power-on.
const RESET_PULSE: Duration = Duration::from_millis(1);
const RESET_RECOVERY: Duration = Duration::from_millis(10);
/// The wait for image calibration: twice its typical duration (section 2.1.3.8).
const CALIBRATION: Duration = Duration::from_millis(20);
/// The wait for the crystal to start after sleep, since the FIFO does not work until then. It is
/// twice the typical TS_OSC.
const CRYSTAL_START: Duration = Duration::from_micros(500);
/// The range of the chip's own receive timeout. A longer window uses continuous reception, which
/// the driver ends itself.
const MIN_TIMEOUT_SYMBOLS: u16 = 4;
const MAX_TIMEOUT_SYMBOLS: u32 = 1023;
/// How long the chip may overrun its receive timeout, and how long channel activity detection may
/// take.
const GRACE_SYMBOLS: u32 = 4;

/// An operation for which the chip has been set up.
#[derive(Clone, Copy)]
struct PreparedOperation {
    /// The mode that starts the operation.
    mode: Mode,
    spreading: SpreadingFactor,
    /// The time from the start of the operation to its first deadline.
    timeout: Duration,
}

/// What the chip is doing, as far as the driver knows.
#[derive(Clone, Copy)]
enum State {
    /// The chip has not been configured yet, or its last reset failed.
    NeedsReset,
    Asleep,
    Standby,
    Prepared(PreparedOperation),
    Running {
        prepared: PreparedOperation,
        /// When to check on the chip if no interrupt comes first.
        deadline: Instant,
        /// Set once a frame is seen arriving: the time by which the longest frame would be over.
        frame_deadline: Option<Instant>,
    },
}

/// The driver of one SX1276.
pub struct Sx1276<Spi, Out, In, C> {
    chip: Chip<Spi>,
    reset: Out,
    antenna: Option<Out>,
    dio0: In,
    dio1: In,
    clock: C,
    config: Config,
    state: State,
}

impl<Spi: SpiDevice, Out: OutputPin, In: InputPin + Wait, C: Clock> Sx1276<Spi, Out, In, C> {
    /// Creates the driver without touching the chip. Call [`reset`](Self::reset) next.
    pub fn new(wiring: Wiring<Spi, Out, In>, clock: C, config: Config) -> Self {
        Self {
            chip: Chip(wiring.spi),
            reset: wiring.reset,
            antenna: wiring.antenna,
            dio0: wiring.dio0,
            dio1: wiring.dio1,
            clock,
            config,
            state: State::NeedsReset,
        }
    }

    /// Resets, identifies, calibrates and configures the chip, and leaves it asleep. This takes 31
    /// ms.
    pub async fn reset(&mut self) -> Result<(), Error> {
        self.state = State::NeedsReset;
        self.reset.set_low().or(Err(Error::Bus))?;
        self.switch_antenna(PinState::Low)?;
        self.pause(RESET_PULSE).await;
        self.reset.set_high().or(Err(Error::Bus))?;
        self.pause(RESET_RECOVERY).await;
        if self.chip.read(reg::VERSION)? != reg::SX1276_VERSION {
            return Err(Error::NotFound);
        }

        // After a reset the chip calibrates itself for 434 MHz only. Calibration for our band can
        // only be started from FSK standby.
        self.chip.set_frequency(self.config.band_hz)?;
        self.chip.write(reg::PA_CONFIG, 0)?;
        let start = reg::IMAGE_CAL_START | reg::TEMP_THRESHOLD_10;
        self.chip.write(reg::IMAGE_CAL, start)?;
        self.pause(CALIBRATION).await;
        if self.chip.read(reg::IMAGE_CAL)? & reg::IMAGE_CAL_RUNNING != 0 {
            return Err(Error::Timeout);
        }

        self.chip.configure(&self.config)?;
        self.state = State::Asleep;
        Ok(())
    }

    /// Ends any running operation, wakes the chip and sets it up for `operation`.
    ///
    /// This waits only when a transmission follows sleep, for 0.5 ms.
    pub async fn prepare(
        &mut self,
        channel: Channel,
        operation: Operation<'_>,
    ) -> Result<(), Error> {
        let (prepared, rx_symbols) = self.plan_operation(channel, operation)?;
        let was_asleep = matches!(self.state, State::Asleep);
        self.enter_idle_mode(Mode::Standby)?;
        // This read only checks that the chip is still in LoRa mode, so its answer is not used.
        self.chip.is_in_mode(Mode::Standby)?;
        if was_asleep && prepared.mode == Mode::Transmit {
            self.pause(CRYSTAL_START).await;
        }
        let dio0 = match prepared.mode {
            Mode::Transmit => reg::DIO0_TX_DONE,
            Mode::ChannelActivityDetection => reg::DIO0_CAD_DONE,
            _ => reg::DIO0_RX_DONE,
        };
        self.chip.set_frequency(channel.frequency_hz)?;
        self.chip
            .set_up_operation(prepared.spreading, rx_symbols, dio0)?;
        if let Operation::Transmit(frame) = operation {
            self.chip.write_frame(frame)?;
        }
        self.state = State::Prepared(prepared);
        Ok(())
    }

    /// Starts the prepared operation.
    pub fn start(&mut self) -> Result<(), Error> {
        let State::Prepared(prepared) = self.state else {
            return Err(Error::OutOfOrder);
        };
        self.switch_antenna((prepared.mode == Mode::Transmit).into())?;
        self.chip.set_mode(prepared.mode)?;
        self.state = State::Running {
            prepared,
            deadline: self.clock.now() + prepared.timeout,
            frame_deadline: None,
        };
        Ok(())
    }

    /// Waits for the running operation to end, and leaves the chip in standby. A received frame is
    /// copied into `buffer`.
    ///
    /// The future may be dropped and created again. A frame's timestamp is taken when the future is
    /// polled after the interrupt, so any delay in polling makes the timestamp late.
    pub async fn finish(&mut self, buffer: &mut [u8]) -> Result<Outcome, Error> {
        loop {
            let State::Running { deadline, .. } = self.state else {
                return Err(Error::OutOfOrder);
            };
            // Waiting for levels rather than edges means that no interrupt can be missed.
            let (dio0, dio1) = (self.dio0.wait_for_high(), self.dio1.wait_for_high());
            let cause = select3(dio0, dio1, self.clock.until(deadline)).await;
            let interrupted = !matches!(cause, Either3::Third(()));
            if let Some(result) = self.check_outcome(interrupted, buffer).transpose() {
                self.enter_idle_mode(Mode::Standby)?;
                self.chip.write(reg::IRQ_FLAGS, 0xFF)?;
                return result;
            }
        }
    }

    /// Returns whether a frame is arriving or has arrived. Ending the reception now would lose that
    /// frame.
    pub fn is_receiving(&mut self) -> Result<bool, Error> {
        Ok(self.chip.read(reg::MODEM_STAT)? & reg::FRAME_ARRIVING != 0
            || self.chip.read(reg::IRQ_FLAGS)? & reg::RX_DONE != 0)
    }

    /// Ends any running operation, and puts the chip to sleep.
    pub fn sleep(&mut self) -> Result<(), Error> {
        match self.state {
            State::Asleep => Ok(()),
            _ => self.enter_idle_mode(Mode::Sleep),
        }
    }

    /// Chooses the mode and deadline for an operation. Also returns the receive timeout to program,
    /// in symbols.
    fn plan_operation(
        &self,
        channel: Channel,
        operation: Operation<'_>,
    ) -> Result<(PreparedOperation, u16), Error> {
        let spreading = SpreadingFactor::new(channel.spreading_factor)?;
        let mut rx_symbols = MIN_TIMEOUT_SYMBOLS;
        let (mode, timeout) = match operation {
            Operation::Transmit(frame) => match u8::try_from(frame.len()) {
                Ok(length @ 1..) => (Mode::Transmit, self.frame_timeout(spreading, length)),
                _ => return Err(Error::Unsupported),
            },
            Operation::Receive { window } => match spreading.symbols_covering(window) {
                Some(symbols @ ..=MAX_TIMEOUT_SYMBOLS) => {
                    rx_symbols = rx_symbols.max(symbols as u16);
                    let timeout = spreading.symbols(u32::from(rx_symbols) + GRACE_SYMBOLS);
                    (Mode::ReceiveSingle, timeout)
                }
                _ => (Mode::ReceiveContinuous, window),
            },
            Operation::DetectActivity => (
                Mode::ChannelActivityDetection,
                spreading.symbols(GRACE_SYMBOLS),
            ),
        };
        let prepared = PreparedOperation {
            mode,
            spreading,
            timeout,
        };
        Ok((prepared, rx_symbols))
    }

    /// Reads the chip's state after an interrupt or at the deadline, and returns how the operation
    /// ended, or `None` if it is still running.
    fn check_outcome(
        &mut self,
        interrupted: bool,
        buffer: &mut [u8],
    ) -> Result<Option<Outcome>, Error> {
        let now = self.clock.now();
        let State::Running { prepared, .. } = self.state else {
            return Err(Error::OutOfOrder);
        };
        // The mode is read before the flags, so that if the chip has stopped, the flags already
        // show why.
        let stopped = self.chip.is_in_mode(Mode::Standby)?;
        let flags = self.chip.read(reg::IRQ_FLAGS)?;
        let ends = match prepared.mode {
            Mode::Transmit => reg::TX_DONE,
            Mode::ChannelActivityDetection => reg::CAD_DONE,
            _ => reg::RX_DONE | reg::RX_TIMEOUT,
        };
        if flags & ends == 0 {
            return match prepared.mode {
                _ if interrupted => Err(Error::InterruptMismatch),
                Mode::Transmit | Mode::ChannelActivityDetection => Err(Error::Timeout),
                // A bad header stops the receiver without raising any flag.
                _ if stopped => Ok(Some(Outcome::Damaged)),
                _ => self.extend_reception(now, flags),
            };
        }
        // If the flag is set but no interrupt line is high, the time of the end is unknown.
        if !(is_high(&mut self.dio0)? || is_high(&mut self.dio1)?) {
            return Err(Error::InterruptMismatch);
        }
        Ok(Some(match prepared.mode {
            Mode::Transmit => Outcome::Sent,
            Mode::ChannelActivityDetection if flags & reg::CAD_DETECTED != 0 => {
                Outcome::ChannelBusy
            }
            Mode::ChannelActivityDetection => Outcome::ChannelClear,
            _ if flags & reg::RX_DONE == 0 => Outcome::NoFrame,
            _ if flags & reg::PAYLOAD_CRC_ERROR != 0 => Outcome::Damaged,
            _ => self.read_received_frame(now - prepared.spreading.rx_done_lag(), buffer)?,
        }))
    }

    /// Handles a reception's deadline: moves the deadline while a frame is arriving, and otherwise
    /// returns the outcome.
    fn extend_reception(&mut self, now: Instant, flags: u8) -> Result<Option<Outcome>, Error> {
        let State::Running {
            prepared,
            frame_deadline,
            ..
        } = self.state
        else {
            return Err(Error::OutOfOrder);
        };
        let longest = self.frame_timeout(prepared.spreading, self.config.max_frame);
        let last = frame_deadline.unwrap_or(now + longest);
        if now >= last || !self.is_receiving()? {
            return match (frame_deadline, prepared.mode) {
                (Some(_), _) => Ok(Some(Outcome::Damaged)),
                (None, Mode::ReceiveContinuous) => Ok(Some(Outcome::NoFrame)),
                (None, _) => Err(Error::Timeout),
            };
        }
        // Noise can look like a preamble, so check again soon until there is a valid header.
        let deadline = match flags & reg::VALID_HEADER {
            0 => last.min(now + self.frame_timeout(prepared.spreading, 0)),
            _ => last,
        };
        self.state = State::Running {
            prepared,
            deadline,
            frame_deadline: Some(last),
        };
        Ok(None)
    }

    /// Stops the receiver and copies the frame that ended at `end` into `buffer`.
    fn read_received_frame(&mut self, end: Instant, buffer: &mut [u8]) -> Result<Outcome, Error> {
        let (rssi_dbm, snr_db) = self.chip.signal_quality()?;
        // In continuous mode, the next frame could overwrite this one in the FIFO.
        self.chip.set_mode(Mode::Standby)?;
        Ok(match self.chip.read_frame(buffer)? {
            Some(length) => Outcome::Received {
                length,
                end,
                rssi_dbm,
                snr_db,
            },
            None => Outcome::Damaged,
        })
    }

    /// Enters sleep or standby, and switches the antenna to the receiver.
    fn enter_idle_mode(&mut self, mode: Mode) -> Result<(), Error> {
        if matches!(self.state, State::NeedsReset) {
            return Err(Error::OutOfOrder);
        }
        self.state = match mode {
            Mode::Sleep => State::Asleep,
            _ => State::Standby,
        };
        self.chip.set_mode(mode)?;
        self.switch_antenna(PinState::Low)
    }

    fn switch_antenna(&mut self, level: PinState) -> Result<(), Error> {
        match &mut self.antenna {
            Some(pin) => pin.set_state(level).or(Err(Error::Bus)),
            None => Ok(()),
        }
    }

    /// Returns the time from the start of a frame until its interrupt is overdue.
    fn frame_timeout(&self, spreading: SpreadingFactor, length: u8) -> Duration {
        spreading.frame_timeout(self.config.preamble_symbols, length)
    }

    fn pause(&self, time: Duration) -> impl Future<Output = ()> {
        self.clock.until(self.clock.now() + time)
    }
}

fn is_high(pin: &mut impl InputPin) -> Result<bool, Error> {
    pin.is_high().or(Err(Error::Bus))
}
