//! The driver's settings, and the register values and durations that follow from them.

use micros::Duration;

use crate::Error;

/// The power amplifier that the module connects to its antenna, and its output power.
///
/// A module uses only one of the chip's two amplifiers. Choosing the wrong one gives almost no
/// range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amplifier {
    /// The RFO_HF output.
    Rfo {
        /// The output power, from -4 to 14 dBm.
        dbm: i8,
    },
    /// The PA_BOOST output.
    Boost {
        /// The output power, from 2 to 20 dBm. Above 17 dBm the chip allows a duty cycle of only
        /// 1 % (section 5.4.3).
        dbm: i8,
    },
}

/// The values of RegPaConfig, RegPaDac and RegOcp for one output power.
pub(crate) struct PowerRegisters {
    pub config: u8,
    pub dac: u8,
    pub ocp: u8,
}

impl Amplifier {
    /// Returns the output power in dBm.
    pub const fn dbm(self) -> i8 {
        let (Self::Rfo { dbm } | Self::Boost { dbm }) = self;
        dbm
    }

    /// Returns the register values that select this amplifier and power (sections 5.4.2 to 5.4.4).
    pub(crate) fn registers(self) -> Result<PowerRegisters, Error> {
        const PA_BOOST: u8 = 0x80;
        const MAX_POWER_15_DBM: u8 = 0x70;
        const DAC_NORMAL: u8 = 0x84;
        const DAC_20_DBM: u8 = 0x87;
        const OCP_100_MA: u8 = 0x2B;
        const OCP_140_MA: u8 = 0x31;

        let (range, level, dac, ocp) = match self {
            Self::Rfo { dbm: dbm @ -4..0 } => (0, dbm + 4, DAC_NORMAL, OCP_100_MA),
            Self::Rfo { dbm: dbm @ 0..=14 } => (MAX_POWER_15_DBM, dbm, DAC_NORMAL, OCP_100_MA),
            Self::Boost { dbm: dbm @ 2..=17 } => (PA_BOOST, dbm - 2, DAC_NORMAL, OCP_100_MA),
            Self::Boost { dbm: dbm @ 18..=20 } => (PA_BOOST, dbm - 5, DAC_20_DBM, OCP_140_MA),
            _ => return Err(Error::Unsupported),
        };
        Ok(PowerRegisters {
            config: range | level.cast_unsigned(),
            dac,
            ocp,
        })
    }
}

/// The settings that stay the same for every operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The amplifier and power for transmissions.
    pub amplifier: Amplifier,
    /// The LoRa sync word, which separates networks on one channel.
    pub sync_word: u8,
    /// The length of the preamble, not counting the 4.25 symbols that the modem adds.
    pub preamble_symbols: u16,
    /// The longest frame to receive, in bytes. A header that announces a longer frame is rejected,
    /// which frees the receiver early.
    pub max_frame: u8,
    /// The middle of the band in use, for which the receiver is calibrated.
    pub band_hz: u32,
}

impl Config {
    /// Returns the chip's own default settings, with calibration for 868 MHz.
    pub const fn new(amplifier: Amplifier) -> Self {
        Self {
            amplifier,
            sync_word: 0x12,
            preamble_symbols: 8,
            max_frame: u8::MAX,
            band_hz: 868_000_000,
        }
    }
}

/// The frequency and spreading factor of one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel {
    /// The centre frequency, from 862 to 1020 MHz.
    pub frequency_hz: u32,
    /// The spreading factor, from 7 to 12.
    pub spreading_factor: u8,
}

/// Returns the value of RegFrf, most significant byte first. One step is 32 MHz / 2^19, which is
/// 15625/256 Hz.
pub(crate) fn frequency_registers(hz: u32) -> Result<[u8; 3], Error> {
    if !(862_000_000..=1_020_000_000).contains(&hz) {
        return Err(Error::Unsupported);
    }
    let [_, msb, mid, lsb] = (hz / 15_625 * 256 + hz % 15_625 * 256 / 15_625).to_be_bytes();
    Ok([msb, mid, lsb])
}

/// A spreading factor from 7 to 12.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpreadingFactor(u8);

impl SpreadingFactor {
    pub(crate) fn new(factor: u8) -> Result<Self, Error> {
        match factor {
            7..=12 => Ok(Self(factor)),
            _ => Err(Error::Unsupported),
        }
    }

    pub(crate) fn value(self) -> u8 {
        self.0
    }

    /// Returns whether LowDataRateOptimize is required, as it is once a symbol lasts over 16 ms
    /// (section 4.1.1.6).
    pub(crate) fn needs_low_data_rate_optimize(self) -> bool {
        self.0 >= 11
    }

    /// Returns the duration of `count` symbols.
    pub(crate) fn symbols(self, count: u32) -> Duration {
        Duration::from_micros(u64::from(count) * u64::from(self.symbol_micros()))
    }

    /// Returns the number of symbols that last at least `time`, or `None` if `time` is over 71
    /// minutes.
    pub(crate) fn symbols_covering(self, time: Duration) -> Option<u32> {
        let micros = u32::try_from(time.as_micros()).ok()?;
        Some(micros.div_ceil(self.symbol_micros()))
    }

    fn symbol_micros(self) -> u32 {
        8 << self.0
    }

    /// Returns a time that is a few symbols longer than a frame of `length` bytes takes (section
    /// 4.1.1.7).
    pub(crate) fn frame_timeout(self, preamble_symbols: u16, length: u8) -> Duration {
        let bits_per_symbol = u32::from(self.0 - 2 * u8::from(self.needs_low_data_rate_optimize()));
        let payload = 10 * (u32::from(length) + 2) / bits_per_symbol;
        self.symbols(u32::from(preamble_symbols) + 20 + payload)
    }

    /// Returns how long after a frame's last symbol the chip raises RxDone. The datasheet gives no
    /// figure; these are the values by which IBM's LMIC corrects its timestamps.
    pub(crate) fn rx_done_lag(self) -> Duration {
        const MICROS: [u16; 6] = [0, 1_648, 3_265, 7_049, 13_641, 31_189];
        Duration::from_micros(MICROS[usize::from(self.0 - 7)].into())
    }
}
