//! The contract between a MAC and whatever drives its radio: a board or the simulator.
//!
//! The port calls [`Mac::poll`], does what the [`Step`] says, reports a command's end with
//! [`Mac::complete`], and polls again. The radio does one thing at a time and sleeps otherwise.

use micros::{Duration, Instant};

/// The longest frame, FCS included (aMaxPhyPacketSize).
pub const MAX_FRAME: usize = 127;

/// The LoRa sync word of DSME-LoRa.
pub const SYNC_WORD: u8 = 0x17;

/// Programmed preamble length, in LoRa symbols.
pub const PREAMBLE_SYMBOLS: u16 = 8;

/// Symbols of a preamble that a receiver must hear to lock on to it.
pub const LOCK_SYMBOLS: u16 = 5;

/// How long before its start a command is handed over, so that the port can wake and load the
/// radio. Raising it costs standby current; lowering it makes slow ports late.
pub const LEAD_TIME: Duration = Duration::from_millis(3);

/// A frame as it goes on the air, FCS included.
pub type FrameBytes = heapless::Vec<u8, MAX_FRAME>;

/// One radio operation. The modem always uses 125 kHz, coding rate 4/5, an explicit header and
/// the LoRa CRC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// When the operation starts: at most [`LEAD`] after the poll that returned it.
    pub at: Instant,
    pub frequency_hz: u32,
    /// 7 to 12.
    pub spreading_factor: u8,
    pub operation: Operation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    Transmit(FrameBytes),
    /// Listen for one frame. The window bounds the wait for a lock on its preamble; a frame that
    /// is locked on by then is received to its end.
    Receive {
        window: Duration,
    },
    /// Channel activity detection, which sees preambles only.
    Detect,
}

/// How well a frame was heard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkQuality {
    pub rssi_dbm: i16,
    pub snr_db: i8,
}

/// How a [`Command`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<'a> {
    Sent,
    Received {
        frame: &'a [u8],
        /// When the frame's last symbol ended.
        end: Instant,
        quality: LinkQuality,
    },
    /// A frame arrived with a bad LoRa header or CRC.
    Damaged,
    /// The window passed without a preamble, or was cut short (see [`Mac::wants_radio`]).
    Silence,
    Clear,
    Busy,
    /// The radio missed its deadline, or the port was too late to start. A transmission may or
    /// may not have gone out.
    Fault,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Put the radio to sleep. Poll again then, or as soon as the layer above has used the MAC.
    /// This is the only time at which the port may stall the processor to erase flash.
    Sleep {
        until: Instant,
    },
    Run(Command),
}

/// The radio side of a coordinator or device. Times are on the port's own clock.
pub trait Mac {
    /// What to do next. Not to be called while a command runs.
    fn poll(&mut self, now: Instant) -> Step;

    /// Reports the end of the running command.
    fn complete(&mut self, now: Instant, outcome: Outcome<'_>);

    /// Whether new work should cut the running [`Operation::Receive`] short. The port then ends
    /// it with [`Outcome::Silence`], unless a frame is already arriving.
    fn wants_radio(&self) -> bool;

    /// Whether events await the layer above, which the port should then run.
    fn has_events(&self) -> bool;
}

/// Access to a MAC that may run at a higher priority. Each call is short, so a board can make it
/// a critical section.
pub trait Shared<M> {
    fn with<R>(&mut self, call: impl FnOnce(&mut M) -> R) -> R;
}

impl<M: Mac> Shared<M> for M {
    fn with<R>(&mut self, call: impl FnOnce(&mut M) -> R) -> R {
        call(self)
    }
}
