//! Europe's band from 863 to 870 MHz, under ETSI EN 300 220.

use micros::Duration;

use super::{LorawanPlan, Region, SubBand};

/// EU868: fifteen uplink channels that share a duty limit of 1 %, and a common channel with 10 %.
pub static EU868: Region = Region {
    name: "EU868",
    nominal_hz: 868_000_000,
    // Channel 26 of DSME-LoRa.
    common_channel_hz: 869_525_000,
    // The default hopping sequence of IEEE 802.15.4, without the common channel.
    uplink_channels_hz: &channels([16, 17, 23, 18, 15, 25, 22, 19, 11, 12, 13, 24, 14, 20, 21]),
    sub_bands: &[
        SubBand {
            name: "865-868 MHz",
            hz: 865_000_000..868_000_000,
            hourly_limit: Duration::from_secs(36),
            max_erp_dbm: 14,
        },
        SubBand {
            name: "868-868.6 MHz",
            hz: 868_000_000..868_600_000,
            hourly_limit: Duration::from_secs(36),
            max_erp_dbm: 14,
        },
        SubBand {
            name: "869.4-869.65 MHz",
            hz: 869_400_000..869_650_000,
            hourly_limit: Duration::from_secs(360),
            max_erp_dbm: 27,
        },
    ],
    // 0.1 %, the strictest limit in the band.
    other_hourly_limit: Duration::from_millis(3_600),
    lorawan: LorawanPlan {
        // The three channels that every device has, then the five that networks usually add.
        channels_hz: &[
            868_100_000,
            868_300_000,
            868_500_000,
            867_100_000,
            867_300_000,
            867_500_000,
            867_700_000,
            867_900_000,
        ],
        rx2_hz: 869_525_000,
        max_payload: [242, 242, 115, 51, 51, 51],
    },
};

/// Converts the channel numbers 11 to 25 to frequencies: 200 kHz apart, from 865.1 MHz.
const fn channels<const N: usize>(mut numbers: [u32; N]) -> [u32; N] {
    let mut index = 0;
    while index < N {
        numbers[index] = 865_100_000 + 200_000 * (numbers[index] - 11);
        index += 1;
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::region::Band;

    #[test]
    fn hopping_visits_fifteen_channels_of_one_sub_band() {
        let mut visited: [u32; 15] = core::array::from_fn(|i| EU868.hop_hz(i as u32));
        visited.sort_unstable();
        let channels = core::array::from_fn(|i| 865_100_000 + 200_000 * i as u32);
        assert_eq!(visited, channels);
    }

    #[test]
    fn the_mac_keeps_to_ten_and_one_percent_and_25_milliwatts() {
        let limits = [Band::Common, Band::Uplink].map(|band| EU868.hourly_limit(band).as_secs());
        assert_eq!((limits, EU868.max_erp_dbm()), ([360, 36], 14));
    }
}
