//! LoRa airtime and the EU868 channel plan.

use micros::Duration;

use crate::radio::{LOCK_SYMBOLS, PREAMBLE_SYMBOLS};

/// Where beacons, the CAP and downlink slots are.
pub(crate) const COMMON_HZ: u32 = 869_525_000;

/// The default hopping sequence of IEEE 802.15.4, without the common channel 26.
pub(crate) const HOPPING_SEQUENCE: [u8; 15] =
    [16, 17, 23, 18, 15, 25, 22, 19, 11, 12, 13, 24, 14, 20, 21];

/// A sub-band with a duty limit of its own (ETSI EN 300 220).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Band {
    /// 869.4 to 869.65 MHz, 10 %: beacons, the CAP and downlink slots.
    Common,
    /// 865 to 868 MHz, 1 %: uplink slots.
    Uplink,
}

impl Band {
    /// The airtime that one transmitter may use in any hour.
    pub const fn hourly_limit(self) -> Duration {
        Duration::from_secs(match self {
            Self::Common => 360,
            Self::Uplink => 36,
        })
    }
}

/// The frequency at a position of the hopping sequence, which repeats.
pub(crate) fn hop_hz(position: u32) -> u32 {
    let channel = HOPPING_SEQUENCE[position as usize % HOPPING_SEQUENCE.len()];
    865_100_000 + 200_000 * u32::from(channel - 11)
}

/// The length of `count` LoRa symbols at 125 kHz.
pub(crate) fn symbol_time(spreading_factor: u8, count: u16) -> Duration {
    Duration::from_micros(u64::from(count) * u64::from(8u32 << spreading_factor.clamp(7, 12)))
}

/// How long after a frame's start a receiver has locked on, with a symbol to spare.
pub(crate) fn lock_time(spreading_factor: u8) -> Duration {
    symbol_time(spreading_factor, LOCK_SYMBOLS + 1)
}

/// The start of a preamble, which a receiver can sleep through and still have its [`lock_time`].
pub(crate) fn skippable_preamble(spreading_factor: u8) -> Duration {
    symbol_time(spreading_factor, PREAMBLE_SYMBOLS) - lock_time(spreading_factor)
}

/// How long a frame of `frame_len` bytes, FCS included, is on the air (SX1276 datasheet,
/// section 4.1.1.7). The spreading factor is held to 7..=12 and the length to 255.
pub fn airtime(spreading_factor: u8, frame_len: usize) -> Duration {
    let factor = u32::from(spreading_factor.clamp(7, 12));
    let bits = (8 * frame_len.min(255) as u32 + 44).saturating_sub(4 * factor);
    let low_data_rate = if factor >= 11 { 2 } else { 0 };
    let payload_symbols = 8 + 5 * bits.div_ceil(4 * (factor - low_data_rate));
    let quarter_symbols = 4 * (u32::from(PREAMBLE_SYMBOLS) + payload_symbols) + 17;
    Duration::from_micros(u64::from(quarter_symbols << (factor + 1)))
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

    #[test]
    fn hopping_visits_fifteen_channels_of_one_sub_band() {
        let mut visited: [u32; 15] = core::array::from_fn(|i| hop_hz(i as u32));
        visited.sort_unstable();
        let channels = core::array::from_fn(|i| 865_100_000 + 200_000 * i as u32);
        assert_eq!(visited, channels);
    }
}
