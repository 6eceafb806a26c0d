//! Register addresses and bits (sections 6.2 and 6.4), in LoRa mode unless marked.

pub const WRITE: u8 = 0x80;

pub const FIFO: u8 = 0x00;
pub const OP_MODE: u8 = 0x01;
pub const FRF_MSB: u8 = 0x06;
pub const PA_CONFIG: u8 = 0x09;
pub const PA_RAMP: u8 = 0x0A;
pub const OCP: u8 = 0x0B;
pub const LNA: u8 = 0x0C;
pub const FIFO_ADDR_PTR: u8 = 0x0D;
pub const FIFO_TX_BASE_ADDR: u8 = 0x0E;
pub const FIFO_RX_BASE_ADDR: u8 = 0x0F;
pub const FIFO_RX_CURRENT_ADDR: u8 = 0x10;
pub const IRQ_FLAGS: u8 = 0x12;
pub const RX_NB_BYTES: u8 = 0x13;
pub const MODEM_STAT: u8 = 0x18;
pub const PKT_SNR_VALUE: u8 = 0x19;
pub const PKT_RSSI_VALUE: u8 = 0x1A;
pub const HOP_CHANNEL: u8 = 0x1C;
pub const MODEM_CONFIG_1: u8 = 0x1D;
pub const MODEM_CONFIG_2: u8 = 0x1E;
pub const SYMB_TIMEOUT_LSB: u8 = 0x1F;
pub const PREAMBLE_MSB: u8 = 0x20;
pub const PREAMBLE_LSB: u8 = 0x21;
pub const PAYLOAD_LENGTH: u8 = 0x22;
pub const MAX_PAYLOAD_LENGTH: u8 = 0x23;
pub const MODEM_CONFIG_3: u8 = 0x26;
pub const IF_FREQ_2: u8 = 0x2F;
pub const IF_FREQ_1: u8 = 0x30;
pub const DETECT_OPTIMIZE: u8 = 0x31;
pub const HIGH_BW_OPTIMIZE_1: u8 = 0x36;
pub const SYNC_WORD: u8 = 0x39;
/// FSK mode only.
pub const IMAGE_CAL: u8 = 0x3B;
pub const DIO_MAPPING_1: u8 = 0x40;
pub const VERSION: u8 = 0x42;
pub const PA_DAC: u8 = 0x4D;

pub const SX1276_VERSION: u8 = 0x12;

// OP_MODE
pub const LORA: u8 = 0x80;
pub const MODE_MASK: u8 = 0x07;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sleep = 0,
    Standby = 1,
    Transmit = 3,
    ReceiveContinuous = 5,
    ReceiveSingle = 6,
    ChannelActivityDetection = 7,
}

// IRQ_FLAGS
pub const RX_TIMEOUT: u8 = 0x80;
pub const RX_DONE: u8 = 0x40;
pub const PAYLOAD_CRC_ERROR: u8 = 0x20;
pub const VALID_HEADER: u8 = 0x10;
pub const TX_DONE: u8 = 0x08;
pub const CAD_DONE: u8 = 0x04;
pub const CAD_DETECTED: u8 = 0x01;

/// MODEM_STAT: signal detected, signal synchronised or header valid.
pub const FRAME_ARRIVING: u8 = 0b1011;

// HOP_CHANNEL
pub const CRC_ON_PAYLOAD: u8 = 0x40;

/// MODEM_CONFIG_1: 125 kHz, coding rate 4/5, explicit header.
pub const BW_125_CR_4_5_EXPLICIT: u8 = 0x72;

// MODEM_CONFIG_2
pub const RX_PAYLOAD_CRC_ON: u8 = 0x04;

// MODEM_CONFIG_3
pub const LOW_DATA_RATE_OPTIMIZE: u8 = 0x08;
pub const AGC_AUTO_ON: u8 = 0x04;

/// DETECT_OPTIMIZE: its value after a reset, less bit 7.
pub const SF7_TO_12_WITHOUT_AUTOMATIC_IF: u8 = 0x43;

// IMAGE_CAL
pub const IMAGE_CAL_START: u8 = 0x40;
pub const IMAGE_CAL_RUNNING: u8 = 0x20;
pub const TEMP_THRESHOLD_10: u8 = 0x02;

// DIO_MAPPING_1. All three leave RxTimeout on DIO1.
pub const DIO0_RX_DONE: u8 = 0x00;
pub const DIO0_TX_DONE: u8 = 0x40;
pub const DIO0_CAD_DONE: u8 = 0x80;

pub const PA_RAMP_40_US: u8 = 0x09;
pub const LNA_MAX_GAIN_BOOSTED: u8 = 0x23;
