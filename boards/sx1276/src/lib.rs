//! A LoRa driver for the SX1276, for MACs that keep time slots. It knows nothing of any MAC.
//!
//! An operation has three steps. [`Sx1276::prepare`] does all the slow work ahead of time,
//! [`Sx1276::fire`] starts the operation with one register write, and [`Sx1276::finish`] waits
//! for its end, never past a deadline. After any [`Error`], [`Sx1276::reset`] starts afresh.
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
    fn now(&self) -> Instant;

    /// Completes at `deadline`, or at once if that has passed.
    fn until(&self, deadline: Instant) -> impl Future<Output = ()>;
}

/// How the chip is connected.
pub struct Wiring<Spi, Out, In> {
    /// Mode 0, at most 10 MHz.
    pub spi: Spi,
    /// Should be open drain, since the chip drives this line itself at power-on (section 7.2).
    pub reset: Out,
    /// High while transmitting and low otherwise. `None` if the module switches by itself.
    pub antenna: Option<Out>,
    pub dio0: In,
    pub dio1: In,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    Transmit(&'a [u8]),
    /// Listen for one frame. The window bounds the wait for a preamble, and lasts at least four
    /// symbols. A frame that is arriving by its end is received in full.
    Receive {
        window: Duration,
    },
    /// Channel activity detection.
    DetectActivity,
}

/// How an [`Operation`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Sent,
    /// A frame with a good CRC is in the buffer.
    Received {
        length: usize,
        /// When its last symbol ended.
        end: Instant,
        rssi_dbm: i16,
        snr_db: i8,
    },
    /// A frame had a bad header, a bad CRC or none, or did not fit the buffer.
    Damaged,
    NoFrame,
    ChannelClear,
    ChannelBusy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("no SX1276 answers; check that the shield is seated")]
    NotFound,
    #[error("the SX1276 lost its settings; check its supply and the SPI wires")]
    ConfigurationLost,
    #[error("the SX1276 missed a deadline; check its supply")]
    Timeout,
    #[error("DIO0 or DIO1 disagrees with the SX1276's flags; check those wires")]
    InterruptMismatch,
    #[error("the SPI bus or a pin failed")]
    Bus,
    #[error("the SX1276 has no such frequency, spreading factor, power or frame length")]
    Unsupported,
    #[error("the steps must come in order: reset, prepare, fire, finish")]
    OutOfOrder,
}
