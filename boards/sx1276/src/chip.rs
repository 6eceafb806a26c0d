//! Register access over SPI, and the register sequences that need no waiting.

use embedded_hal::spi::{Operation, SpiDevice};

use crate::Error;
use crate::config::{Config, SpreadingFactor, frequency_registers};
use crate::registers::{self as reg, Mode};

/// The registers that have the same value in every configuration, in the order of writing.
const FIXED_REGISTERS: &[(u8, u8)] = &[
    // The LoRa bit can only be changed in sleep mode.
    (reg::OP_MODE, Mode::Sleep as u8),
    (reg::OP_MODE, reg::LORA | Mode::Sleep as u8),
    (reg::PA_RAMP, reg::PA_RAMP_40_US),
    (reg::LNA, reg::LNA_MAX_GAIN_BOOSTED),
    (reg::FIFO_TX_BASE_ADDR, 0),
    (reg::FIFO_RX_BASE_ADDR, 0),
    (reg::MODEM_CONFIG_1, reg::BW_125_CR_4_5_EXPLICIT),
    // Errata 2.1, sensitivity: the value for bandwidths below 500 kHz.
    (reg::HIGH_BW_OPTIMIZE_1, 0x03),
    // Errata 2.3, spurious reception: a fixed intermediate frequency at 125 kHz.
    (reg::DETECT_OPTIMIZE, reg::SF7_TO_12_WITHOUT_AUTOMATIC_IF),
    (reg::IF_FREQ_2, 0x40),
    (reg::IF_FREQ_1, 0x00),
];

/// The chip's registers, reached through an SPI device.
pub(crate) struct Chip<Spi>(pub(crate) Spi);

impl<Spi: SpiDevice> Chip<Spi> {
    /// Sends an address and a value, and returns the byte that the chip sent during the value.
    fn exchange(&mut self, address: u8, value: u8) -> Result<u8, Error> {
        let mut bytes = [address, value];
        self.0.transfer_in_place(&mut bytes).or(Err(Error::Bus))?;
        Ok(bytes[1])
    }

    pub(crate) fn read(&mut self, address: u8) -> Result<u8, Error> {
        self.exchange(address, 0)
    }

    pub(crate) fn write(&mut self, address: u8, value: u8) -> Result<(), Error> {
        self.exchange(address | reg::WRITE, value).map(drop)
    }

    fn write_each(&mut self, values: &[(u8, u8)]) -> Result<(), Error> {
        values
            .iter()
            .try_for_each(|&(address, value)| self.write(address, value))
    }

    /// Writes to consecutive registers, or to the FIFO, in one transaction (section 4.3).
    fn write_burst(&mut self, address: u8, bytes: &[u8]) -> Result<(), Error> {
        self.transact([
            Operation::Write(&[address | reg::WRITE]),
            Operation::Write(bytes),
        ])
    }

    fn transact(&mut self, mut parts: [Operation<'_, u8>; 2]) -> Result<(), Error> {
        self.0.transaction(&mut parts).or(Err(Error::Bus))
    }

    pub(crate) fn set_mode(&mut self, mode: Mode) -> Result<(), Error> {
        self.write(reg::OP_MODE, reg::LORA | mode as u8)
    }

    /// Returns whether the chip is in `mode`.
    ///
    /// It is an error if the chip is not in LoRa mode at all: a chip that has restarted is in FSK
    /// mode, and a disconnected chip reads as all zeros or all ones.
    pub(crate) fn is_in_mode(&mut self, mode: Mode) -> Result<bool, Error> {
        match self.read(reg::OP_MODE)? {
            value if value & !reg::MODE_MASK != reg::LORA => Err(Error::ConfigurationLost),
            value => Ok(value & reg::MODE_MASK == mode as u8),
        }
    }

    pub(crate) fn set_frequency(&mut self, hz: u32) -> Result<(), Error> {
        let bytes = frequency_registers(hz)?;
        self.write_burst(reg::FRF_MSB, &bytes)
    }

    /// Takes the chip from FSK standby to LoRa sleep, and writes the registers that stay the same
    /// for every operation.
    pub(crate) fn configure(&mut self, config: &Config) -> Result<(), Error> {
        let power = config.amplifier.registers()?;
        let [preamble_msb, preamble_lsb] = config.preamble_symbols.to_be_bytes();

        self.write_each(FIXED_REGISTERS)?;
        self.write_each(&[
            (reg::PA_CONFIG, power.config),
            (reg::PA_DAC, power.dac),
            (reg::OCP, power.ocp),
            (reg::PREAMBLE_MSB, preamble_msb),
            (reg::PREAMBLE_LSB, preamble_lsb),
            (reg::MAX_PAYLOAD_LENGTH, config.max_frame),
            (reg::SYNC_WORD, config.sync_word),
        ])
    }

    /// Sets up the modem for one operation, and clears the FIFO pointer and the interrupt flags.
    ///
    /// `timeout` is the receive timeout in symbols, and `dio0` selects the event that raises DIO0.
    pub(crate) fn set_up_operation(
        &mut self,
        spreading: SpreadingFactor,
        timeout: u16,
        dio0: u8,
    ) -> Result<(), Error> {
        let [timeout_msb, timeout_lsb] = timeout.to_be_bytes();
        let config_2 = spreading.value() << 4 | reg::RX_PAYLOAD_CRC_ON | timeout_msb;
        let low_rate =
            u8::from(spreading.needs_low_data_rate_optimize()) * reg::LOW_DATA_RATE_OPTIMIZE;
        self.write_each(&[
            (reg::MODEM_CONFIG_2, config_2),
            (reg::SYMB_TIMEOUT_LSB, timeout_lsb),
            (reg::MODEM_CONFIG_3, low_rate | reg::AGC_AUTO_ON),
            (reg::DIO_MAPPING_1, dio0),
            (reg::FIFO_ADDR_PTR, 0),
            (reg::IRQ_FLAGS, 0xFF),
        ])
    }

    /// Puts a frame to transmit into the FIFO.
    pub(crate) fn write_frame(&mut self, frame: &[u8]) -> Result<(), Error> {
        self.write(reg::PAYLOAD_LENGTH, frame.len() as u8)?;
        self.write_burst(reg::FIFO, frame)
    }

    /// Copies the last received frame into `buffer` and returns its length. Returns `None` if the
    /// frame does not fit or was sent without a CRC.
    pub(crate) fn read_frame(&mut self, buffer: &mut [u8]) -> Result<Option<usize>, Error> {
        let length = usize::from(self.read(reg::RX_NB_BYTES)?);
        let has_crc = self.read(reg::HOP_CHANNEL)? & reg::CRC_ON_PAYLOAD != 0;
        let Some(frame) = buffer.get_mut(..length).filter(|_| has_crc) else {
            return Ok(None);
        };
        let start = self.read(reg::FIFO_RX_CURRENT_ADDR)?;
        self.write(reg::FIFO_ADDR_PTR, start)?;
        self.transact([Operation::Write(&[reg::FIFO]), Operation::Read(frame)])?;
        Ok(Some(length))
    }

    /// Returns the last frame's strength in dBm and its signal-to-noise ratio in dB (section
    /// 5.5.5).
    pub(crate) fn signal_quality(&mut self) -> Result<(i16, i8), Error> {
        const HIGH_BAND_OFFSET_DBM: i16 = -157;
        let snr = self.read(reg::PKT_SNR_VALUE)?.cast_signed() / 4;
        let raw = i16::from(self.read(reg::PKT_RSSI_VALUE)?);
        let strength = match snr {
            0.. => raw * 16 / 15,
            _ => raw + i16::from(snr),
        };
        Ok((HIGH_BAND_OFFSET_DBM + strength, snr))
    }
}
