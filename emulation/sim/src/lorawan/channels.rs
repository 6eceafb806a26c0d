//! Defines where and when LoRaWAN may transmit: uplink channels, receive windows and duty limit.

use micros::{Duration, Instant};

use crate::model::air::{Air, Channel};
use crate::scenario::Scenario;

/// One of the two receive windows that a class A node opens after each uplink.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Window {
    Rx1,
    Rx2,
}

impl Window {
    /// Returns the time from the end of the uplink until the window opens.
    pub(super) fn delay(self) -> Duration {
        match self {
            Self::Rx1 => Duration::from_secs(1),
            Self::Rx2 => Duration::from_secs(2),
        }
    }

    /// Returns the window's channel after an uplink on the channel `uplink`.
    pub(super) fn channel(self, scenario: &Scenario, uplink: Channel) -> Channel {
        match self {
            Self::Rx1 => Channel {
                inverted: true,
                ..uplink
            },
            Self::Rx2 => Channel {
                frequency_hz: scenario.region.lorawan.rx2_hz,
                spreading_factor: scenario.lorawan.rx2_spreading_factor,
                inverted: true,
            },
        }
    }
}

/// Returns the uplink channel with this index.
pub(super) fn uplink_channel(scenario: &Scenario, index: usize) -> Channel {
    Channel {
        frequency_hz: scenario.region.lorawan.channels_hz[index],
        spreading_factor: scenario.spreading_factor,
        inverted: false,
    }
}

/// Returns the first time from `at` on at which the duty limit lets `radio` send for `airtime`.
/// That is `at` itself if the scenario has turned the limit off.
pub(super) fn earliest_legal_start(
    scenario: &Scenario,
    air: &Air,
    radio: usize,
    channel: Channel,
    at: Instant,
    airtime: Duration,
) -> Instant {
    match scenario.profile.mac.duty_limit {
        true => (air.duty_meter(radio)).earliest_legal_start(channel.frequency_hz, at, airtime),
        false => at,
    }
}
