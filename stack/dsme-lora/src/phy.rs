//! LoRa timing: the length of a symbol and the airtime of a frame.

use micros::Duration;

use crate::radio::{BANDWIDTH_HZ, LOCK_SYMBOLS, PREAMBLE_SYMBOLS};

/// The length of one chip in microseconds. A LoRa symbol has 2^SF chips.
const CHIP_US: u32 = 1_000_000 / BANDWIDTH_HZ;

/// Returns the duration of `count` LoRa symbols.
pub(crate) fn symbol_time(spreading_factor: u8, count: u16) -> Duration {
    Duration::from_micros(u64::from(count) * u64::from(CHIP_US << spreading_factor.clamp(7, 12)))
}

/// Returns how long after a frame's start a receiver has locked on to it, with one symbol to spare.
pub(crate) fn lock_time(spreading_factor: u8) -> Duration {
    symbol_time(spreading_factor, LOCK_SYMBOLS + 1)
}

/// Returns how much of a preamble a receiver can miss and still have [`lock_time`] left in which to
/// lock on.
pub(crate) fn skippable_preamble(spreading_factor: u8) -> Duration {
    symbol_time(spreading_factor, PREAMBLE_SYMBOLS) - lock_time(spreading_factor)
}

/// Returns how long a frame of `frame_len` bytes, FCS included, is on the air.
///
/// The formula is that of the SX1276 datasheet, section 4.1.1.7. The spreading factor is clamped to
/// 7..=12 and the length to 255.
pub fn airtime(spreading_factor: u8, frame_len: usize) -> Duration {
    let factor = u32::from(spreading_factor.clamp(7, 12));
    let bits = (8 * frame_len.min(255) as u32 + 44).saturating_sub(4 * factor);
    let low_data_rate = if factor >= 11 { 2 } else { 0 };
    let payload_symbols = 8 + 5 * bits.div_ceil(4 * (factor - low_data_rate));
    let quarter_symbols = 4 * (u32::from(PREAMBLE_SYMBOLS) + payload_symbols) + 17;
    Duration::from_micros(u64::from((quarter_symbols * CHIP_US / 4) << factor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn airtime_matches_the_datasheet_formula() {
        for (factor, len, micros) in [
            (7, 5, 30_976),
            (7, 27, 66_816),
            (7, 127, 210_176),
            (8, 127, 379_392),
            (9, 64, 390_144),
            (10, 32, 452_608),
            (11, 32, 987_136),
            (12, 64, 2_793_472),
        ] {
            assert_eq!(airtime(factor, len).as_micros(), micros);
        }
    }
}
