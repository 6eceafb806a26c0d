//! The radio task's calls, which are [`dsme_lora::radio`] translated for C.

use dsme_lora::radio::{self, LinkQuality, Mac, Operation, Step};
use micros::Instant;

use crate::error::{Error, to_code};
use crate::instance::{Instance, MacState, NodeMemory};
use crate::pointer;
use crate::radio_types::{LORA_ICN_MAX_FRAME, Outcome, RadioOp, RadioOpKind, RadioResult, Wants};

/// Asks the MAC for its next operation, and records it as running.
fn next(mac_state: &mut MacState, now_us: u64) -> Result<RadioOp, Error> {
    if mac_state.running != RadioOpKind::Sleep {
        return Err(Error::Order);
    }
    let mut op = RadioOp {
        size: 0,
        kind: RadioOpKind::Sleep as u32,
        at_us: 0,
        window_us: 0,
        frequency_hz: 0,
        spreading_factor: 0,
        length: 0,
        frame: [0; _],
    };
    match mac_state.mac.poll(mac_state.latest_time.advance(now_us)?) {
        Step::Sleep { until } => op.at_us = until.as_micros(),
        Step::Run(command) => {
            mac_state.running = match command.operation {
                Operation::Transmit(frame) => {
                    op.frame[..frame.len()].copy_from_slice(&frame);
                    op.length = frame.len() as u8;
                    RadioOpKind::Transmit
                }
                Operation::Receive { window } => {
                    op.window_us = window.as_micros();
                    RadioOpKind::Receive
                }
                Operation::Detect => RadioOpKind::Detect,
            };
            (op.kind, op.at_us) = (mac_state.running as u32, command.at.as_micros());
            op.frequency_hz = command.frequency_hz;
            op.spreading_factor = command.spreading_factor.into();
        }
    }
    Ok(op)
}

impl RadioResult {
    /// Converts the result for the MAC. Refuses an outcome that the running operation cannot have.
    unsafe fn check(&self, running: RadioOpKind, now_us: u64) -> Result<radio::Outcome<'_>, Error> {
        let is = |outcome: Outcome| self.outcome == outcome as u32;
        Ok(match running {
            RadioOpKind::Sleep => return Err(Error::Order),
            _ if is(Outcome::Fault) => radio::Outcome::Fault,
            RadioOpKind::Transmit if is(Outcome::Sent) => radio::Outcome::Sent,
            RadioOpKind::Detect if is(Outcome::Clear) => radio::Outcome::Clear,
            RadioOpKind::Detect if is(Outcome::Busy) => radio::Outcome::Busy,
            RadioOpKind::Receive if is(Outcome::Silence) => radio::Outcome::Silence,
            RadioOpKind::Receive if is(Outcome::Damaged) => radio::Outcome::Damaged,
            RadioOpKind::Receive if is(Outcome::Received) => self.received(now_us)?,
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
            quality: LinkQuality {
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
    node: *mut NodeMemory,
    now_us: u64,
    op: *mut RadioOp,
) -> i32 {
    to_code(|| {
        pointer::fill(op, || {
            Instance::with_mac(node, |mac_state| next(mac_state, now_us))
        })
    })
}

/// Reports the end of the running operation. Every operation except SLEEP must be reported once, as
/// a FAULT if it could not be carried out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_radio_done(
    node: *mut NodeMemory,
    now_us: u64,
    result: *const RadioResult,
) -> i32 {
    to_code(|| {
        let result = pointer::read(result)?;
        Instance::with_mac(node, |mac_state| {
            let outcome = result.check(mac_state.running, now_us)?;
            mac_state
                .mac
                .complete(mac_state.latest_time.advance(now_us)?, outcome);
            mac_state.running = RadioOpKind::Sleep;
            Ok(())
        })
    })
}

/// Sets `wants` to the lora_icn_wants bits that apply now. Call this after lora_icn_poll(),
/// lora_icn_radio_next() and lora_icn_radio_done().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_pending(node: *mut NodeMemory, wants: *mut u32) -> i32 {
    to_code(|| {
        pointer::check(wants)?;
        Instance::with_mac(node, |MacState { mac, .. }| {
            let bit = |bit: Wants, is_set: bool| if is_set { bit as u32 } else { 0 };
            let poll = bit(Wants::Poll, mac.has_events());
            wants.write(poll | bit(Wants::Radio, mac.wants_radio()));
            Ok(())
        })
    })
}
