//! The parameters of the superframe structure and of channel hopping, which beacons announce.

use micros::Duration;

/// The number of superframes that can start with a beacon: the bits of the one-byte beacon bitmap.
pub(crate) const MAX_BEACON_SLOTS: u32 = 8;

/// The parameters that define a [`Schedule`](crate::Schedule), which checks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SuperframeConfig {
    /// The MAC symbol, which is the unit of slot lengths: 100 to 65,535 microseconds. It is not the
    /// LoRa symbol.
    pub symbol: Duration,
    /// The superframe order (SO). A slot lasts 60 × 2^SO symbols.
    pub so: u8,
    /// The multi-superframe order (MO). A multi-superframe lasts 960 × 2^MO symbols.
    pub mo: u8,
    /// The beacon order (BO). A beacon interval lasts 960 × 2^BO symbols.
    pub bo: u8,
    /// Whether only the first superframe of a multi-superframe has a CAP. The others then have 15
    /// GTSs in place of 7.
    pub cap_reduction: bool,
    /// The LoRa spreading factor of every frame, 7 to 12.
    pub spreading_factor: u8,
    /// Whether frames are authenticated and encrypted, which makes them longer.
    pub secured: bool,
}

impl SuperframeConfig {
    /// The schedule of the paper's chapter 6: 28 GTSs of 0.48 s in a multi-superframe of 30.72 s.
    pub const PAPER: Self = Self {
        symbol: Duration::from_millis(1),
        so: 3,
        mo: 5,
        bo: 5,
        cap_reduction: false,
        spreading_factor: 7,
        secured: false,
    };
}

/// The channel hopping parameters that a beacon announces, from the Channel Hopping Specification
/// and Beacon Bitmap fields of its DSME PAN descriptor.
///
/// Neighbouring coordinators count superframes and beacons from a common origin, so different
/// channel offsets keep their uplinks on different channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HoppingSpec {
    /// The coordinator's offset into the hopping sequence.
    pub channel_offset: u16,
    /// The SD index: which superframe of the neighbours' common beacon interval this beacon starts.
    pub sd_index: u8,
    /// How far the neighbours' common beacon sequence number (BSN) is ahead of this beacon's own,
    /// modulo 256.
    pub bsn_offset: u8,
}

impl HoppingSpec {
    /// The highest SD index.
    pub(crate) const MAX_SD_INDEX: u16 = MAX_BEACON_SLOTS as u16 - 1;
}
