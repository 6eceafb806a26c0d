//! The parameters of the LoRaWAN model, which a scenario sets and is checked against.

use dsme_lora::Region;
use dsme_lora::radio::MAX_FRAME;

/// The bytes that LoRaWAN adds to a payload: header, address, control, counter, port and MIC.
pub(crate) const OVERHEAD: usize = 13;

/// A scenario's `[lorawan]` table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LorawanConfig {
    /// Whether nodes send confirmed uplinks, which the network server acknowledges.
    pub confirmed: bool,
    /// The number of channels that the gateway listens on at once, and that nodes choose from.
    pub channels: usize,
    /// The most transmissions of a confirmed frame, the first included.
    pub attempts: u8,
    /// The spreading factor of the second receive window.
    pub rx2_spreading_factor: u8,
}

impl LorawanConfig {
    /// Returns the defaults, with every LoRaWAN channel of the region.
    pub(crate) fn new(region: &Region) -> Self {
        Self {
            confirmed: false,
            channels: region.lorawan.channels_hz.len(),
            attempts: 8,
            rx2_spreading_factor: 12,
        }
    }
}

/// Returns the longest payload at a spreading factor from 7 to 12: the region's limit, or what fits
/// in a frame of the modelled channel if that is less.
pub(crate) fn max_payload(region: &Region, spreading_factor: u8) -> usize {
    let limit = region.lorawan.max_payload[usize::from(spreading_factor - 7)];
    usize::from(limit).min(MAX_FRAME - OVERHEAD)
}
