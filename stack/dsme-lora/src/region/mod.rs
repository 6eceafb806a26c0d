//! Radio regulations as data: one file for each region, and the registry of them.
//!
//! A [`Region`] has the channels that the MAC uses and the limits that apply there. The MAC, the
//! firmware, the planner and the simulator take them from it. Only the firmware checks the power
//! limit.
//!
//! # Adding a region
//!
//! 1. Copy `eu868.rs` to a new file in this folder, and change its values.
//! 2. Add one line to the `regions!` list in this file.
//!
//! The build fails if the region is not [valid](Region::is_valid). Otherwise a scenario can name it
//! as `radio.region`, and the firmware uses it once `REGION` in `boards/settings` names it.
//!
//! # What the data cannot express
//!
//! The only access rule is a limit on each transmitter's airtime in any hour, for each sub-band.
//! These need changes to the MAC itself:
//!
//! - Another bandwidth than [`BANDWIDTH_HZ`](crate::radio::BANDWIDTH_HZ).
//! - A limit on the length of one frame, or on the dwell time on one channel.
//! - Mandatory hopping: beacons, the CAP and downlinks never leave the common channel.
//! - Listen before talk: beacons and frames in a GTS are sent without assessing the channel.
//! - One limited sub-band for both the common and the uplink channels, since a device keeps a duty
//!   ledger for each of the two.
//!
//! US915, for example, needs one of the first three. Beacons do not name their region, so a device
//! and its coordinator must be given the same one. The firmware's radio driver covers only 862 to
//! 1020 MHz.

use core::ops::Range;

use micros::Duration;

/// Declares each region's module, and lists the region in [`REGIONS`].
macro_rules! regions {
    ($($module:ident::$region:ident,)+) => {
        $(pub mod $module;)+

        /// Every region that can be chosen by name.
        pub const REGIONS: &[&Region] = &[$(&$module::$region),+];

        $(const _: () = assert!($module::$region.is_valid());)+
    };
}

regions! {
    eu868::EU868,
}

/// The region that applies where none is given.
pub const DEFAULT: &Region = &eu868::EU868;

/// The lowest hourly limit under which the MAC can work. A duty ledger must hold a full frame at
/// SF12, which lasts almost 5 s, and needs as much again to refill.
const MIN_HOURLY_LIMIT: Duration = Duration::from_secs(10);
/// The hourly limit that restricts nothing.
const UNLIMITED: Duration = Duration::from_secs(3_600);

/// The channel plan and transmission limits of one regulatory region.
///
/// The name identifies it: two regions are equal if their names are.
#[derive(Debug)]
pub struct Region {
    /// The name that users give, as in the LoRaWAN regional parameters.
    pub name: &'static str,
    /// The band's nominal frequency, such as 868 MHz, at which a radio calibrates its receiver.
    pub nominal_hz: u32,
    /// The centre of the channel that carries beacons, the CAP and downlink GTSs.
    pub common_channel_hz: u32,
    /// The centres of the channels that carry uplink GTSs, in hopping order
    /// (macHoppingSequenceList).
    pub uplink_channels_hz: &'static [u32],
    /// The frequency ranges that have limits of their own.
    pub sub_bands: &'static [SubBand],
    /// The hourly limit against which the simulator checks frequencies outside those ranges. The
    /// MAC never uses such a frequency.
    pub other_hourly_limit: Duration,
    /// The region's LoRaWAN parameters, which only the simulator's comparison with LoRaWAN uses.
    pub lorawan: LorawanPlan,
}

/// A frequency range with its own limits on airtime and power.
#[derive(Debug)]
pub struct SubBand {
    /// The name that reports use.
    pub name: &'static str,
    /// The range of frequencies.
    pub hz: Range<u32>,
    /// The airtime that one transmitter may use in any hour, on all of the range's channels
    /// together. A whole hour means no limit.
    pub hourly_limit: Duration,
    /// The highest effective radiated power.
    pub max_erp_dbm: i8,
}

/// The regional parameters of LoRaWAN that the simulator's LoRaWAN network uses.
#[derive(Debug)]
pub struct LorawanPlan {
    /// The uplink channels, starting with those that every device has.
    pub channels_hz: &'static [u32],
    /// The channel of the second receive window.
    pub rx2_hz: u32,
    /// The longest application payload in bytes, from SF7 to SF12.
    pub max_payload: [u8; 6],
}

/// One of the two groups of channels that the MAC uses. Each has a duty ledger of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Band {
    /// The common channel, for beacons, the CAP and downlink GTSs.
    Common,
    /// The channels among which uplink GTSs hop.
    Uplink,
}

impl SubBand {
    /// The sub-band that is returned when an invalid region has none. It allows no transmission.
    const FORBIDDEN: Self = Self {
        name: "none",
        hz: 0..0,
        hourly_limit: Duration::ZERO,
        max_erp_dbm: i8::MIN,
    };

    const fn contains(&self, frequency_hz: u32) -> bool {
        self.hz.start <= frequency_hz && frequency_hz < self.hz.end
    }
}

impl Region {
    /// Returns the sub-band in which a band's channels lie. If an [invalid](Self::is_valid) region
    /// has none, the result allows no airtime.
    pub const fn sub_band(&self, band: Band) -> &SubBand {
        let frequency_hz = match (band, self.uplink_channels_hz) {
            (Band::Common, _) => self.common_channel_hz,
            (Band::Uplink, [first, ..]) => *first,
            (Band::Uplink, []) => return &SubBand::FORBIDDEN,
        };
        let mut sub_bands = self.sub_bands;
        while let [sub_band, rest @ ..] = sub_bands {
            if sub_band.contains(frequency_hz) {
                return sub_band;
            }
            sub_bands = rest;
        }
        &SubBand::FORBIDDEN
    }

    /// Returns the airtime that one transmitter may use in a band in any hour.
    pub const fn hourly_limit(&self, band: Band) -> Duration {
        self.sub_band(band).hourly_limit
    }

    /// Returns the highest effective radiated power that is legal on every channel of the MAC.
    pub const fn max_erp_dbm(&self) -> i8 {
        let common = self.sub_band(Band::Common).max_erp_dbm;
        let uplink = self.sub_band(Band::Uplink).max_erp_dbm;
        if common < uplink { common } else { uplink }
    }

    /// Returns whether the MAC can keep this region's limits. A [`Schedule`](crate::Schedule)
    /// refuses any other region. The conditions are:
    ///
    /// - There are at least two uplink channels, all in one sub-band.
    /// - The common channel lies in another sub-band, unless that one has no duty limit.
    /// - Both sub-bands allow at least 10 s and at most an hour of airtime in an hour.
    pub const fn is_valid(&self) -> bool {
        let uplink = self.sub_band(Band::Uplink);
        let mut channels = self.uplink_channels_hz;
        while let [channel, rest @ ..] = channels {
            if !uplink.contains(*channel) {
                return false;
            }
            channels = rest;
        }
        let is_unlimited = uplink.hourly_limit.as_micros() == UNLIMITED.as_micros();
        self.uplink_channels_hz.len() >= 2
            && (is_unlimited || !uplink.contains(self.common_channel_hz))
            && is_workable(uplink.hourly_limit)
            && is_workable(self.hourly_limit(Band::Common))
    }

    /// Returns the frequency at a position of the hopping sequence, which repeats. The region must
    /// be valid.
    pub(crate) fn hop_hz(&self, position: u32) -> u32 {
        self.uplink_channels_hz[position as usize % self.uplink_channels_hz.len()]
    }
}

/// Returns whether an hourly limit is in the range that the MAC supports.
const fn is_workable(hourly_limit: Duration) -> bool {
    let limit = hourly_limit.as_micros();
    MIN_HOURLY_LIMIT.as_micros() <= limit && limit <= UNLIMITED.as_micros()
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Region {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_regions_have_the_same_name_in_any_letter_case() {
        for region in REGIONS {
            let namesakes = (REGIONS.iter()).filter(|it| it.name.eq_ignore_ascii_case(region.name));
            assert_eq!(namesakes.count(), 1, "{}", region.name);
        }
    }
}
