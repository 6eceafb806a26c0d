//! A LoRa driver for the SX1276, for MACs that keep time slots. It knows nothing of any MAC.
//!
//! Start reading at [`Sx1276`]. An operation has three steps: [`Sx1276::prepare`] does all the slow
//! work ahead of time, [`Sx1276::start`] begins the operation with one register write, and
//! [`Sx1276::finish`] waits for its end, never past a deadline. After any [`Error`],
//! [`Sx1276::reset`] makes the driver usable again.
//!
//! The modem uses 862 to 1020 MHz, 125 kHz, coding rate 4/5, an explicit header and the LoRa CRC.
//! Section numbers refer to the SX1276/77/78/79 datasheet.
#![no_std]

mod chip;
mod config;
mod driver;
mod registers;

use micros::{Duration, Instant};

pub use config::{Amplifier, Channel, Config};
pub use driver::Sx1276;

/// The time source for deadlines and timestamps.
pub trait Clock {
    /// Returns the current time.
    fn now(&self) -> Instant;

    /// Completes at `deadline`, or at once if that has passed.
    fn until(&self, deadline: Instant) -> impl Future<Output = ()>;
}

/// The bus and the pins that connect the chip to the processor.
pub struct Wiring<Spi, Out, In> {
    /// The SPI device, in mode 0 and at no more than 10 MHz.
    pub spi: Spi,
    /// The NRESET line. It should be open drain, because the chip drives the line itself at
    /// power-on (section 7.2).
    pub reset: Out,
    /// The antenna switch, which the driver sets high while transmitting and low otherwise. `None`
    /// if the module switches by itself.
    pub antenna: Option<Out>,
    /// The interrupt line for TxDone, RxDone and CadDone.
    pub dio0: In,
    /// The interrupt line for RxTimeout.
    pub dio1: In,
}

/// One thing that the radio can be told to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    /// Sends a frame of 1 to 255 bytes.
    Transmit(&'a [u8]),
    /// Listens for one frame.
    Receive {
        /// How long to wait for a preamble. The radio waits at least four symbols, and a frame that
        /// is arriving when the window ends is received in full.
        window: Duration,
    },
    /// Runs channel activity detection (CAD), which looks for a LoRa preamble.
    DetectActivity,
}

/// How an [`Operation`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The frame has been transmitted.
    Sent,
    /// A frame with a good CRC is in the caller's buffer.
    Received {
        /// The frame's length in bytes.
        length: usize,
        /// When the frame's last symbol ended.
        end: Instant,
        /// The frame's signal strength.
        rssi_dbm: i16,
        /// The frame's signal-to-noise ratio.
        snr_db: i8,
    },
    /// A frame arrived, but had a bad header, a bad or missing CRC, or did not fit the buffer.
    Damaged,
    /// The receive window ended without a frame.
    NoFrame,
    /// Channel activity detection found no preamble.
    ChannelClear,
    /// Channel activity detection found a preamble.
    ChannelBusy,
}

/// Why a call of the driver failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The version register does not identify an SX1276.
    #[error("no SX1276 answers; check that the shield is seated")]
    NotFound,
    /// The chip has left LoRa mode, as it does when it restarts, or no longer answers.
    #[error("the SX1276 lost its settings; check its supply and the SPI wires")]
    ConfigurationLost,
    /// An operation or the calibration did not end in time.
    #[error("the SX1276 missed a deadline; check its supply")]
    Timeout,
    /// An interrupt line rose without its flag being set, or a flag was set without its line
    /// rising.
    #[error("DIO0 or DIO1 disagrees with the SX1276's flags; check those wires")]
    InterruptMismatch,
    /// The SPI device or a pin returned an error.
    #[error("the SPI bus or a pin failed")]
    Bus,
    /// A setting is outside the chip's range.
    #[error("the SX1276 has no such frequency, spreading factor, power or frame length")]
    Unsupported,
    /// A method was called in a state that does not allow it.
    #[error("the steps must come in order: reset, prepare, start, finish")]
    OutOfOrder,
}
