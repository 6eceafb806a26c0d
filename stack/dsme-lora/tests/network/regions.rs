//! Networks in a made-up region, whose frequencies and limits are not EU868's.

use std::collections::BTreeSet;

use dsme_lora::region::{LorawanPlan, SubBand};
use dsme_lora::{
    ChannelAccess, GtsRequirements, Params, Placement, Region, Schedule, ScheduleError,
    ShortAddress, SuperframeConfig, TxStatus, allocate_all,
};
use micros::{Duration, Instant};

use crate::network::{BOTH_WAYS, FAST, Network, hours, minutes, seconds, sensor};

const COMMON_HZ: u32 = 915_200_000;
const UPLINKS_HZ: [u32; 4] = [921_500_000, 921_100_000, 921_700_000, 921_300_000];

const fn sub_band(start_hz: u32, limit_s: u64) -> SubBand {
    SubBand {
        name: "made up",
        hz: start_hz..start_hz + 1_000_000,
        hourly_limit: seconds(limit_s),
        max_erp_dbm: 10,
    }
}

/// Half of EU868's limits, and four uplink channels.
const MADE_UP: Region = Region {
    name: "XX915",
    nominal_hz: 915_000_000,
    common_channel_hz: COMMON_HZ,
    uplink_channels_hz: &UPLINKS_HZ,
    sub_bands: &[sub_band(915_000_000, 180), sub_band(921_000_000, 18)],
    other_hourly_limit: Duration::ZERO,
    lorawan: LorawanPlan {
        channels_hz: &UPLINKS_HZ,
        rx2_hz: COMMON_HZ,
        max_payload: [51; 6],
    },
};

/// A network in the made-up region, with its coordinator switched on and no nodes.
fn made_up_network() -> Network {
    let mut network = Network::switched_off(FAST, Params::DEFAULT, BOTH_WAYS, 1);
    network.schedule = Schedule::in_region(FAST, &MADE_UP).unwrap();
    (network.node_region, network.air.common_hz) = (&MADE_UP, COMMON_HZ);
    network.start_gateway();
    network
}

#[test]
fn a_saturated_network_uses_its_regions_channels_up_to_its_regions_limits() {
    let mut network = made_up_network();
    network.add_nodes(6);
    network.join_within(minutes(15));
    network.send_readings(seconds(5), 116);
    for _ in 0..2 * 360 {
        for device in (1..=6).map(ShortAddress) {
            let gateway = network.gateway();
            gateway.send(device, ChannelAccess::Slot, &[0; 116]).ok();
        }
        network.run(seconds(10));
    }
    let used: BTreeSet<_> = network
        .air
        .frames
        .iter()
        .map(|it| it.frequency_hz)
        .collect();
    assert_eq!(used, UPLINKS_HZ.into_iter().chain([COMMON_HZ]).collect());
    assert!((seconds(150)..=seconds(180)).contains(&network.busiest_hour(0, false)));
    for (station, node) in (1..).zip(&network.nodes) {
        assert!((seconds(16)..=seconds(18)).contains(&network.busiest_hour(station, true)));
        assert!(node.count(TxStatus::Acknowledged) > 140 && node.received.len() > 140);
    }
}

#[test]
fn allocations_and_placements_follow_the_regions_number_of_channels() {
    let period = |schedule: Schedule| {
        let requirements: GtsRequirements = sensor(schedule.multisuperframe() * 8);
        let allocation = allocate_all(&schedule, [requirements].into_iter()).next();
        allocation.unwrap().unwrap().uplink().unwrap().period()
    };
    // Every eighth position of a sequence of four is the same channel.
    assert_eq!(period(Schedule::in_region(FAST, &MADE_UP).unwrap()), 7);
    assert_eq!(period(Schedule::new(FAST).unwrap()), 8);
    assert!(Placement::in_region(0, 2, 3, &MADE_UP).is_some());
    assert!(Placement::in_region(0, 2, 4, &MADE_UP).is_none());
}

#[test]
fn a_region_whose_limits_the_mac_cannot_keep_is_refused() {
    const INVALID: &[Region] = &[
        Region {
            uplink_channels_hz: &[],
            ..MADE_UP
        },
        Region {
            uplink_channels_hz: &[921_100_000, 915_400_000],
            ..MADE_UP
        },
        Region {
            common_channel_hz: 900_000_000,
            ..MADE_UP
        },
        Region {
            common_channel_hz: 921_900_000,
            ..MADE_UP
        },
        Region {
            sub_bands: &[sub_band(915_000_000, 180), sub_band(921_000_000, 3)],
            ..MADE_UP
        },
    ];
    const ONE_UNLIMITED_BAND: Region = Region {
        common_channel_hz: 921_900_000,
        sub_bands: &[sub_band(921_000_000, 3_600)],
        ..MADE_UP
    };
    for region in INVALID {
        let schedule = Schedule::in_region(SuperframeConfig::PAPER, region);
        assert_eq!(schedule, Err(ScheduleError::Region), "{region:?}");
    }
    assert!(Schedule::in_region(SuperframeConfig::PAPER, &ONE_UNLIMITED_BAND).is_ok());

    // This device is on the coordinator's common channel, and still never sends.
    let mut network = made_up_network();
    network.node_region = &INVALID[0];
    network.add_nodes(1);
    network.run(hours(1));
    assert!(network.nodes[0].mac.counters().malformed > 0);
    assert_eq!(network.sent(1, Instant::ZERO).count(), 0);
}
