//! Register addresses and bits, under the datasheet's names (sections 6.2 and 6.4). They apply to
//! LoRa mode unless marked otherwise.

/// Set in the address byte to write a register instead of reading it.
pub(crate) const WRITE: u8 = 0x80;

pub(crate) const FIFO: u8 = 0x00;
pub(crate) const OP_MODE: u8 = 0x01;
pub(crate) const FRF_MSB: u8 = 0x06;
pub(crate) const PA_CONFIG: u8 = 0x09;
pub(crate) const PA_RAMP: u8 = 0x0A;
pub(crate) const OCP: u8 = 0x0B;
pub(crate) const LNA: u8 = 0x0C;
pub(crate) const FIFO_ADDR_PTR: u8 = 0x0D;
pub(crate) const FIFO_TX_BASE_ADDR: u8 = 0x0E;
pub(crate) const FIFO_RX_BASE_ADDR: u8 = 0x0F;
pub(crate) const FIFO_RX_CURRENT_ADDR: u8 = 0x10;
pub(crate) const IRQ_FLAGS: u8 = 0x12;
pub(crate) const RX_NB_BYTES: u8 = 0x13;
pub(crate) const MODEM_STAT: u8 = 0x18;
pub(crate) const PKT_SNR_VALUE: u8 = 0x19;
pub(crate) const PKT_RSSI_VALUE: u8 = 0x1A;
pub(crate) const HOP_CHANNEL: u8 = 0x1C;
pub(crate) const MODEM_CONFIG_1: u8 = 0x1D;
pub(crate) const MODEM_CONFIG_2: u8 = 0x1E;
pub(crate) const SYMB_TIMEOUT_LSB: u8 = 0x1F;
pub(crate) const PREAMBLE_MSB: u8 = 0x20;
pub(crate) const PREAMBLE_LSB: u8 = 0x21;
pub(crate) const PAYLOAD_LENGTH: u8 = 0x22;
pub(crate) const MAX_PAYLOAD_LENGTH: u8 = 0x23;
pub(crate) const MODEM_CONFIG_3: u8 = 0x26;
pub(crate) const IF_FREQ_2: u8 = 0x2F;
pub(crate) const IF_FREQ_1: u8 = 0x30;
pub(crate) const DETECT_OPTIMIZE: u8 = 0x31;
pub(crate) const HIGH_BW_OPTIMIZE_1: u8 = 0x36;
pub(crate) const SYNC_WORD: u8 = 0x39;
/// This register exists only in FSK mode.
pub(crate) const IMAGE_CAL: u8 = 0x3B;
pub(crate) const DIO_MAPPING_1: u8 = 0x40;
pub(crate) const VERSION: u8 = 0x42;
pub(crate) const PA_DAC: u8 = 0x4D;

/// The value of [`VERSION`] on an SX1276.
pub(crate) const SX1276_VERSION: u8 = 0x12;

// OP_MODE
pub(crate) const LORA: u8 = 0x80;
pub(crate) const MODE_MASK: u8 = 0x07;

/// The operating modes, as the low bits of [`OP_MODE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Sleep = 0,
    Standby = 1,
    Transmit = 3,
    ReceiveContinuous = 5,
    ReceiveSingle = 6,
    ChannelActivityDetection = 7,
}

// IRQ_FLAGS
pub(crate) const RX_TIMEOUT: u8 = 0x80;
pub(crate) const RX_DONE: u8 = 0x40;
pub(crate) const PAYLOAD_CRC_ERROR: u8 = 0x20;
pub(crate) const VALID_HEADER: u8 = 0x10;
pub(crate) const TX_DONE: u8 = 0x08;
pub(crate) const CAD_DONE: u8 = 0x04;
pub(crate) const CAD_DETECTED: u8 = 0x01;

/// The bits of MODEM_STAT for signal detected, signal synchronised and header valid.
pub(crate) const FRAME_ARRIVING: u8 = 0b1011;

// HOP_CHANNEL
pub(crate) const CRC_ON_PAYLOAD: u8 = 0x40;

/// The value of MODEM_CONFIG_1 for 125 kHz, coding rate 4/5 and an explicit header.
pub(crate) const BW_125_CR_4_5_EXPLICIT: u8 = 0x72;

// MODEM_CONFIG_2
pub(crate) const RX_PAYLOAD_CRC_ON: u8 = 0x04;

// MODEM_CONFIG_3
pub(crate) const LOW_DATA_RATE_OPTIMIZE: u8 = 0x08;
pub(crate) const AGC_AUTO_ON: u8 = 0x04;

/// The value of DETECT_OPTIMIZE after a reset, with bit 7 (AutomaticIFOn) cleared.
pub(crate) const SF7_TO_12_WITHOUT_AUTOMATIC_IF: u8 = 0x43;

// IMAGE_CAL
pub(crate) const IMAGE_CAL_START: u8 = 0x40;
pub(crate) const IMAGE_CAL_RUNNING: u8 = 0x20;
pub(crate) const TEMP_THRESHOLD_10: u8 = 0x02;

// DIO_MAPPING_1. All three values leave RxTimeout on DIO1.
pub(crate) const DIO0_RX_DONE: u8 = 0x00;
pub(crate) const DIO0_TX_DONE: u8 = 0x40;
pub(crate) const DIO0_CAD_DONE: u8 = 0x80;

pub(crate) const PA_RAMP_40_US: u8 = 0x09;
pub(crate) const LNA_MAX_GAIN_BOOSTED: u8 = 0x23;
