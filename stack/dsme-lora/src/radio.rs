//! The contract between the MAC and the platform that drives its radio: a board or the simulator.
//!
//! The platform calls [`Mac::poll`], carries out the returned [`Step`], reports the end of a
//! [`Command`] with [`Mac::complete`], and polls again. The radio does one thing at a time and
//! sleeps otherwise.

use micros::{Duration, Instant};

/// The length of the longest frame in bytes, FCS included (aMaxPhyPacketSize).
pub const MAX_FRAME: usize = 127;

/// The LoRa sync word of DSME-LoRa.
pub const SYNC_WORD: u8 = 0x17;

/// The LoRa bandwidth. Every symbol time and airtime assumes it.
pub const BANDWIDTH_HZ: u32 = 125_000;

/// The preamble length to program into the radio, in LoRa symbols.
pub const PREAMBLE_SYMBOLS: u16 = 8;

/// The number of preamble symbols that a receiver must hear to lock on to a frame.
pub const LOCK_SYMBOLS: u16 = 5;

/// How long before its start a [`Command`] is handed over, so that the platform can wake and load
/// the radio. Raising it costs standby current; lowering it makes slow platforms late.
pub const LEAD_TIME: Duration = Duration::from_millis(3);

/// A frame as it goes on the air, FCS included.
pub type FrameBytes = heapless::Vec<u8, MAX_FRAME>;

/// One radio operation, with its start time and channel.
///
/// The modem always uses [`BANDWIDTH_HZ`], coding rate 4/5, an explicit header and the LoRa CRC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// When the operation starts: at most [`LEAD_TIME`] after the poll that returned it.
    pub at: Instant,
    /// The centre frequency.
    pub frequency_hz: u32,
    /// The LoRa spreading factor, 7 to 12.
    pub spreading_factor: u8,
    /// What the radio does.
    pub operation: Operation,
}

/// What the radio does in a [`Command`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Sends this frame.
    Transmit(FrameBytes),
    /// Listens for one frame.
    Receive {
        /// How long to wait for a lock on a preamble. A frame that the receiver has locked on to by
        /// then is received to its end.
        window: Duration,
    },
    /// Runs LoRa channel activity detection (CAD), which serves as the clear channel assessment
    /// (CCA). It detects only preambles.
    Detect,
}

/// The signal quality of a received frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkQuality {
    /// The received signal strength.
    pub rssi_dbm: i16,
    /// The signal-to-noise ratio.
    pub snr_db: i8,
}

/// How a [`Command`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<'a> {
    /// The frame was transmitted.
    Sent,
    /// A frame arrived with a good LoRa CRC.
    Received {
        /// The frame, FCS included.
        frame: &'a [u8],
        /// When the frame's last symbol ended.
        end: Instant,
        /// The frame's signal quality.
        quality: LinkQuality,
    },
    /// A frame arrived with a bad LoRa header or CRC.
    Damaged,
    /// The receive window passed without a preamble, or was cut short (see [`Mac::wants_radio`]).
    Silence,
    /// Channel activity detection found no preamble.
    Clear,
    /// Channel activity detection found a preamble.
    Busy,
    /// The radio missed its deadline, or the platform was too late to start. A transmission may or
    /// may not have gone out.
    Fault,
}

/// What the platform must do next, as returned by [`Mac::poll`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Put the radio to sleep. This is the only time at which the platform may stall the processor
    /// to erase flash.
    Sleep {
        /// When to poll again. The platform polls sooner if the upper layer has used the MAC.
        until: Instant,
    },
    /// Run this command, and then call [`Mac::complete`].
    Run(Command),
}

/// The radio side of a coordinator or device. All times are on the platform's own clock.
pub trait Mac {
    /// Returns what the radio must do next. Must not be called while a command runs.
    fn poll(&mut self, now: Instant) -> Step;

    /// Reports the end of the running command.
    fn complete(&mut self, now: Instant, outcome: Outcome<'_>);

    /// Returns whether new work should cut the running [`Operation::Receive`] short. The platform
    /// then ends it with [`Outcome::Silence`], unless a frame is already arriving.
    fn wants_radio(&self) -> bool;

    /// Returns whether events are waiting for the upper layer, which the platform should then run.
    fn has_events(&self) -> bool;
}

/// Gives the upper layer access to a MAC that may run at a higher priority.
///
/// Each call is short, so a board can make it a critical section.
pub trait Shared<M> {
    /// Runs `call` with exclusive access to the MAC.
    fn with<R>(&mut self, call: impl FnOnce(&mut M) -> R) -> R;
}

impl<M: Mac> Shared<M> for M {
    fn with<R>(&mut self, call: impl FnOnce(&mut M) -> R) -> R {
        call(self)
    }
}
