//! The life of an operation: prepare, fire, finish.

use embassy_futures::select::{Either3, select3};
use embedded_hal::digital::{InputPin, OutputPin, PinState};
use embedded_hal::spi::SpiDevice;
use embedded_hal_async::digital::Wait;
use micros::{Duration, Instant};

use crate::chip::Chip;
use crate::config::SpreadingFactor;
use crate::registers::{self as reg, Mode};
use crate::{Channel, Clock, Config, Error, Operation, Outcome, Wiring};

// Section 7.2: over 100 us low, then 5 ms; 10 ms after power-on.
const RESET_PULSE: Duration = Duration::from_millis(1);
const RESET_RECOVERY: Duration = Duration::from_millis(10);
/// Twice the typical time (section 2.1.3.8).
const CALIBRATION: Duration = Duration::from_millis(20);
/// Twice the typical TS_OSC. The FIFO needs the crystal.
const CRYSTAL_START: Duration = Duration::from_micros(500);
/// The range of the chip's own receive timeout. A longer window is timed here.
const MIN_TIMEOUT_SYMBOLS: u16 = 4;
const MAX_TIMEOUT_SYMBOLS: u32 = 1023;
/// How long the chip may overrun its receive timeout, and how long a detection may take.
const GRACE_SYMBOLS: u32 = 4;

#[derive(Clone, Copy)]
struct PreparedOperation {
    mode: Mode,
    spreading: SpreadingFactor,
    /// From the start to the first deadline.
    timeout: Duration,
}

#[derive(Clone, Copy)]
enum State {
    /// Not configured yet, or no longer to be trusted.
    NeedsReset,
    Asleep,
    Standby,
    Prepared(PreparedOperation),
    Running {
        plan: PreparedOperation,
        deadline: Instant,
        /// Once a frame is seen arriving: the time by which the longest one would be over.
        frame_deadline: Option<Instant>,
    },
}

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
    /// Does not touch the chip: call [`reset`](Self::reset) next.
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

    /// Resets, identifies, calibrates and configures the chip, and leaves it asleep. Takes 31 ms.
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

        // The chip calibrates itself for 434 MHz only, and only FSK standby can repeat that.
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

    /// Ends whatever runs, wakes the chip and sets it up. Only a transmission from sleep waits,
    /// for 0.5 ms.
    pub async fn prepare(
        &mut self,
        channel: Channel,
        operation: Operation<'_>,
    ) -> Result<(), Error> {
        let (plan, timeout) = self.plan_operation(channel, operation)?;
        let was_asleep = matches!(self.state, State::Asleep);
        self.enter_idle_mode(Mode::Standby)?;
        self.chip.is_in_mode(Mode::Standby)?;
        if was_asleep && plan.mode == Mode::Transmit {
            self.pause(CRYSTAL_START).await;
        }
        let dio0 = match plan.mode {
            Mode::Transmit => reg::DIO0_TX_DONE,
            Mode::ChannelActivityDetection => reg::DIO0_CAD_DONE,
            _ => reg::DIO0_RX_DONE,
        };
        self.chip.set_frequency(channel.frequency_hz)?;
        self.chip.set_up_operation(plan.spreading, timeout, dio0)?;
        if let Operation::Transmit(frame) = operation {
            self.chip.write_frame(frame)?;
        }
        self.state = State::Prepared(plan);
        Ok(())
    }

    /// Starts the prepared operation.
    pub fn start(&mut self) -> Result<(), Error> {
        let State::Prepared(plan) = self.state else {
            return Err(Error::OutOfOrder);
        };
        self.switch_antenna((plan.mode == Mode::Transmit).into())?;
        self.chip.set_mode(plan.mode)?;
        self.state = State::Running {
            plan,
            deadline: self.clock.now() + plan.timeout,
            frame_deadline: None,
        };
        Ok(())
    }

    /// Waits for the running operation's end, and leaves the chip in standby. The future may be
    /// dropped and made again, but a timestamp is only as good as its waking is prompt.
    pub async fn finish(&mut self, buffer: &mut [u8]) -> Result<Outcome, Error> {
        loop {
            let State::Running { deadline, .. } = self.state else {
                return Err(Error::OutOfOrder);
            };
            // Levels rather than edges, so that none can be missed.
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

    /// Whether a frame is arriving or has arrived, which ending the reception now would lose.
    pub fn is_receiving(&mut self) -> Result<bool, Error> {
        Ok(self.chip.read(reg::MODEM_STAT)? & reg::FRAME_ARRIVING != 0
            || self.chip.read(reg::IRQ_FLAGS)? & reg::RX_DONE != 0)
    }

    /// Ends whatever runs, and puts the chip to sleep.
    pub fn sleep(&mut self) -> Result<(), Error> {
        match self.state {
            State::Asleep => Ok(()),
            _ => self.enter_idle_mode(Mode::Sleep),
        }
    }

    /// The plan for an operation, and the receive timeout to program, in symbols.
    fn plan_operation(&self, channel: Channel, operation: Operation<'_>) -> Result<(PreparedOperation, u16), Error> {
        let spreading = SpreadingFactor::new(channel.spreading_factor)?;
        let mut timeout = MIN_TIMEOUT_SYMBOLS;
        let (mode, limit) = match operation {
            Operation::Transmit(frame) => match u8::try_from(frame.len()) {
                Ok(length @ 1..) => (Mode::Transmit, self.frame_timeout(spreading, length)),
                _ => return Err(Error::Unsupported),
            },
            Operation::Receive { window } => match spreading.symbols_covering(window) {
                Some(symbols @ ..=MAX_TIMEOUT_SYMBOLS) => {
                    timeout = timeout.max(symbols as u16);
                    let limit = spreading.symbols(u32::from(timeout) + GRACE_SYMBOLS);
                    (Mode::ReceiveSingle, limit)
                }
                _ => (Mode::ReceiveContinuous, window),
            },
            Operation::DetectActivity => (Mode::ChannelActivityDetection, spreading.symbols(GRACE_SYMBOLS)),
        };
        let plan = PreparedOperation {
            mode,
            spreading,
            timeout: limit,
        };
        Ok((plan, timeout))
    }

    /// Decides, after an interrupt or at the deadline, how the operation ended, if it has.
    fn check_outcome(&mut self, interrupted: bool, buffer: &mut [u8]) -> Result<Option<Outcome>, Error> {
        let now = self.clock.now();
        let State::Running { plan, .. } = self.state else {
            return Err(Error::OutOfOrder);
        };
        // The mode is read first: had the chip stopped by then, the flags say why.
        let stopped = self.chip.is_in_mode(Mode::Standby)?;
        let flags = self.chip.read(reg::IRQ_FLAGS)?;
        let ends = match plan.mode {
            Mode::Transmit => reg::TX_DONE,
            Mode::ChannelActivityDetection => reg::CAD_DONE,
            _ => reg::RX_DONE | reg::RX_TIMEOUT,
        };
        if flags & ends == 0 {
            return match plan.mode {
                _ if interrupted => Err(Error::InterruptMismatch),
                Mode::Transmit | Mode::ChannelActivityDetection => Err(Error::Timeout),
                // A bad header raises no flag.
                _ if stopped => Ok(Some(Outcome::Damaged)),
                _ => self.extend_reception(now, flags),
            };
        }
        // An end without its interrupt lies an unknown time in the past.
        if !(is_high(&mut self.dio0)? || is_high(&mut self.dio1)?) {
            return Err(Error::InterruptMismatch);
        }
        Ok(Some(match plan.mode {
            Mode::Transmit => Outcome::Sent,
            Mode::ChannelActivityDetection if flags & reg::CAD_DETECTED != 0 => Outcome::ChannelBusy,
            Mode::ChannelActivityDetection => Outcome::ChannelClear,
            _ if flags & reg::RX_DONE == 0 => Outcome::NoFrame,
            _ if flags & reg::PAYLOAD_CRC_ERROR != 0 => Outcome::Damaged,
            _ => self.read_received_frame(now - plan.spreading.rx_done_lag(), buffer)?,
        }))
    }

    /// At a reception's deadline, grants more time for as long as a frame is arriving.
    fn extend_reception(&mut self, now: Instant, flags: u8) -> Result<Option<Outcome>, Error> {
        let State::Running {
            plan,
            frame_deadline,
            ..
        } = self.state
        else {
            return Err(Error::OutOfOrder);
        };
        let longest = self.frame_timeout(plan.spreading, self.config.max_frame);
        let last = frame_deadline.unwrap_or(now + longest);
        if now >= last || !self.is_receiving()? {
            return match (frame_deadline, plan.mode) {
                (Some(_), _) => Ok(Some(Outcome::Damaged)),
                (None, Mode::ReceiveContinuous) => Ok(Some(Outcome::NoFrame)),
                (None, _) => Err(Error::Timeout),
            };
        }
        // Noise can pass for a preamble, so until there is a header, look again soon.
        let deadline = match flags & reg::VALID_HEADER {
            0 => last.min(now + self.frame_timeout(plan.spreading, 0)),
            _ => last,
        };
        self.state = State::Running {
            plan,
            deadline,
            frame_deadline: Some(last),
        };
        Ok(None)
    }

    fn read_received_frame(&mut self, end: Instant, buffer: &mut [u8]) -> Result<Outcome, Error> {
        let (rssi_dbm, snr_db) = self.chip.signal_quality()?;
        // A continuous receiver could overwrite the frame.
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

    /// Enters sleep or standby.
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

    /// From a frame's start until its interrupt is overdue.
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
