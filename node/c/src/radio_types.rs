//! The constants and types in which the port is told what the radio must do, and reports back.

use dsme_lora::radio;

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
pub enum RadioOpKind {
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
pub enum Wants {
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
