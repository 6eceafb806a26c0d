//! Builds and reads LoRaWAN data frames. A node's address is its index, the payload is not
//! encrypted, and the MIC is zero.

use dsme_lora::radio::FrameBytes;

use crate::model::lorawan::OVERHEAD;

// The message types, as values of the MAC header (MHDR).
const UNCONFIRMED_UP: u8 = 0x40;
const UNCONFIRMED_DOWN: u8 = 0x60;
const CONFIRMED_UP: u8 = 0x80;

/// The bit of the frame control field (FCtrl) that acknowledges a confirmed frame.
const ACK: u8 = 0x20;

/// The port (FPort) of readings.
const PORT: u8 = 1;

const MIC_LEN: usize = 4;

/// Returns the uplink that carries a node's reading with this number.
pub(super) fn uplink(node: usize, number: u32, value: &[u8], is_confirmed: bool) -> FrameBytes {
    let header = match is_confirmed {
        true => CONFIRMED_UP,
        false => UNCONFIRMED_UP,
    };
    emit(header, node, 0, number, &[&[PORT], value].concat())
}

/// Returns the downlink that acknowledges a node's reading. It has no port and no payload.
pub(super) fn acknowledgement(node: usize, number: u32) -> FrameBytes {
    emit(UNCONFIRMED_DOWN, node, ACK, number, &[])
}

fn emit(header: u8, node: usize, control: u8, counter: u32, body: &[u8]) -> FrameBytes {
    let (address, counter) = ((node as u32).to_le_bytes(), (counter as u16).to_le_bytes());
    let fields = [
        &[header],
        &address[..],
        &[control],
        &counter,
        body,
        &[0; MIC_LEN],
    ];
    fields.into_iter().flatten().copied().collect()
}

/// Returns the index of the node that a frame is from or for.
pub(super) fn node(frame: &[u8]) -> usize {
    u32::from_le_bytes([frame[1], frame[2], frame[3], frame[4]]) as usize
}

/// Returns the frame counter (FCnt), which holds the low 16 bits of the reading's number.
pub(super) fn counter(frame: &[u8]) -> u16 {
    u16::from_le_bytes([frame[6], frame[7]])
}

/// Returns the reading's value in an uplink.
pub(super) fn payload(frame: &[u8]) -> &[u8] {
    &frame[OVERHEAD - MIC_LEN..frame.len() - MIC_LEN]
}

pub(super) fn is_confirmed(frame: &[u8]) -> bool {
    frame[0] == CONFIRMED_UP
}
