//! The radio task's calls, which are [`dsme_lora::radio`] translated for C.

use dsme_lora::radio::{self, Mac, Operation, Quality, Step};
use micros::Instant;

use crate::error::{Error, code};
use crate::instance::{Instance, Link, Memory};
use crate::pointer;

/// The length of the longest frame, in bytes. The modem must use 125 kHz, coding rate 4/5, an
/// explicit header and the LoRa CRC.
pub const LORA_ICN_MAX_FRAME: usize = 127;
/// The LoRa sync word, in the one-byte form that an SX127x takes.
pub const LORA_ICN_SYNC_WORD: u8 = 0x17;
/// The length of the preamble, as it is programmed into the modem.
pub const LORA_ICN_PREAMBLE_SYMBOLS: u16 = 8;
const _: () = assert!(
    LORA_ICN_MAX_FRAME == radio::MAX_FRAME
        && LORA_ICN_SYNC_WORD == radio::SYNC_WORD
        && LORA_ICN_PREAMBLE_SYMBOLS == radio::PREAMBLE_SYMBOLS
);

/// The kinds of radio operation.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub enum Radio {
    /// Sleep until `at_us`, which may be UINT64_MAX, or until the next poll has run. Do not report
    /// the end of a sleep.
    Sleep = 0,
    /// Send the frame. The outcome is SENT.
    Transmit = 1,
    /// Listen for one frame. The window limits the wait for a preamble; a frame that has begun by
    /// then is received to its end. The outcome is RECEIVED, DAMAGED or SILENCE.
    Receive = 2,
    /// Run channel activity detection. The outcome is CLEAR or BUSY.
    Detect = 3,
}

/// How a radio operation ended.
#[repr(C)]
pub enum Outcome {
    /// The frame has been sent.
    Sent = 1,
    /// A frame with a good CRC has been received.
    Received = 2,
    /// A frame arrived with a bad LoRa header or CRC.
    Damaged = 3,
    /// No frame arrived.
    Silence = 4,
    /// Channel activity detection found nothing.
    Clear = 5,
    /// Channel activity detection found a transmission.
    Busy = 6,
    /// The radio failed, or the port was too late to start the operation. Any operation can end
    /// this way.
    Fault = 7,
}

/// The bits that lora_icn_pending() sets.
#[repr(C)]
pub enum Pending {
    /// Call lora_icn_poll().
    Poll = 1,
    /// End the running RECEIVE now with the outcome SILENCE, unless a frame is arriving.
    Radio = 2,
}

/// An operation that the radio must carry out.
#[repr(C)]
pub struct RadioOp {
    /// Set this to sizeof(lora_icn_radio_op).
    pub size: u32,
    /// A lora_icn_radio value.
    pub kind: u32,
    /// When to start the operation or, for SLEEP, when to wake.
    pub at_us: u64,
    /// For RECEIVE, the length of the window. It counts from `at_us`, however late the receiver
    /// starts.
    pub window_us: u64,
    /// The channel's centre frequency.
    pub frequency_hz: u32,
    /// The spreading factor, from 7 to 12.
    pub spreading_factor: u32,
    /// For TRANSMIT, the number of bytes in `frame`.
    pub length: u8,
    /// For TRANSMIT, the frame to send.
    pub frame: [u8; LORA_ICN_MAX_FRAME],
}

/// The result of a radio operation. The fields after `outcome` are read only for RECEIVED.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RadioResult {
    /// Set this to sizeof(lora_icn_radio_result).
    pub size: u32,
    /// A lora_icn_outcome value.
    pub outcome: u32,
    /// When the frame's last symbol ended. The node synchronises to the gateway by this time.
    pub end_us: u64,
    /// The received bytes.
    pub frame: *const u8,
    /// The number of received bytes. A frame over LORA_ICN_MAX_FRAME counts as damaged, and is not
    /// read.
    pub length: usize,
    /// The frame's signal strength.
    pub rssi_dbm: i32,
    /// The frame's signal-to-noise ratio.
    pub snr_db: i32,
}

/// Asks the MAC for its next operation, and records it as running.
fn next(link: &mut Link, now_us: u64) -> Result<RadioOp, Error> {
    if link.running != Radio::Sleep {
        return Err(Error::Order);
    }
    let mut op = RadioOp {
        size: 0,
        kind: Radio::Sleep as u32,
        at_us: 0,
        window_us: 0,
        frequency_hz: 0,
        spreading_factor: 0,
        length: 0,
        frame: [0; _],
    };
    match link.mac.poll(link.clock.advance(now_us)?) {
        Step::Sleep { until } => op.at_us = until.as_micros(),
        Step::Run(command) => {
            link.running = match command.operation {
                Operation::Transmit(frame) => {
                    op.frame[..frame.len()].copy_from_slice(&frame);
                    op.length = frame.len() as u8;
                    Radio::Transmit
                }
                Operation::Receive { window } => {
                    op.window_us = window.as_micros();
                    Radio::Receive
                }
                Operation::Detect => Radio::Detect,
            };
            (op.kind, op.at_us) = (link.running as u32, command.at.as_micros());
            op.frequency_hz = command.frequency_hz;
            op.spreading_factor = command.spreading_factor.into();
        }
    }
    Ok(op)
}

impl RadioResult {
    /// Converts the result for the MAC. Refuses an outcome that the running operation cannot have.
    unsafe fn check(&self, running: Radio, now_us: u64) -> Result<radio::Outcome<'_>, Error> {
        let is = |outcome: Outcome| self.outcome == outcome as u32;
        Ok(match running {
            Radio::Sleep => return Err(Error::Order),
            _ if is(Outcome::Fault) => radio::Outcome::Fault,
            Radio::Transmit if is(Outcome::Sent) => radio::Outcome::Sent,
            Radio::Detect if is(Outcome::Clear) => radio::Outcome::Clear,
            Radio::Detect if is(Outcome::Busy) => radio::Outcome::Busy,
            Radio::Receive if is(Outcome::Silence) => radio::Outcome::Silence,
            Radio::Receive if is(Outcome::Damaged) => radio::Outcome::Damaged,
            Radio::Receive if is(Outcome::Received) => self.received(now_us)?,
            _ => return Err(Error::Argument),
        })
    }

    unsafe fn received(&self, now_us: u64) -> Result<radio::Outcome<'_>, Error> {
        pointer::check(self.frame)?;
        if self.end_us > now_us {
            return Err(Error::Time);
        }
        if self.length > LORA_ICN_MAX_FRAME {
            return Ok(radio::Outcome::Damaged);
        }
        Ok(radio::Outcome::Received {
            frame: core::slice::from_raw_parts(self.frame, self.length),
            end: Instant::from_micros(self.end_us),
            quality: Quality {
                rssi_dbm: self.rssi_dbm.clamp(i16::MIN.into(), i16::MAX.into()) as i16,
                snr_db: self.snr_db.clamp(i8::MIN.into(), i8::MAX.into()) as i8,
            },
        })
    }
}

/// Fills `op` with the radio's next operation, which starts 1 to 3 ms after `now_us` unless it is
/// SLEEP. Call this when an operation or a sleep has ended, and after a poll if the radio is
/// asleep.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_radio_next(
    node: *mut Memory,
    now_us: u64,
    op: *mut RadioOp,
) -> i32 {
    code(|| pointer::fill(op, || Instance::with_link(node, |link| next(link, now_us))))
}

/// Reports the end of the running operation. Every operation except SLEEP must be reported once, as
/// a FAULT if it could not be carried out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_radio_done(
    node: *mut Memory,
    now_us: u64,
    result: *const RadioResult,
) -> i32 {
    code(|| {
        let result = pointer::read(result)?;
        Instance::with_link(node, |link| {
            let outcome = result.check(link.running, now_us)?;
            link.mac.complete(link.clock.advance(now_us)?, outcome);
            link.running = Radio::Sleep;
            Ok(())
        })
    })
}

/// Sets `wants` to the lora_icn_wants bits that apply now. Call this after lora_icn_poll(),
/// lora_icn_radio_next() and lora_icn_radio_done().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_pending(node: *mut Memory, wants: *mut u32) -> i32 {
    code(|| {
        pointer::check(wants)?;
        Instance::with_link(node, |Link { mac, .. }| {
            let bit = |bit: Pending, is_set: bool| if is_set { bit as u32 } else { 0 };
            let poll = bit(Pending::Poll, mac.has_events());
            wants.write(poll | bit(Pending::Radio, mac.wants_radio()));
            Ok(())
        })
    })
}
