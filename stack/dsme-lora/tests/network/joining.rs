//! Scanning, association, and normal operation without faults.

use std::collections::HashSet;

use dsme_lora::{
    ChannelAccess, CoordinatorEvent, GtsRequirements, Params, RxWindowMode, SendError,
    SuperframeConfig, TxStatus,
};
use micros::{Duration, Instant};

use crate::network::{BOTH_WAYS, Network, hours, minutes, seconds, sensor};

#[test]
fn every_reading_of_a_full_schedule_is_acknowledged_in_its_slot() {
    let mut network = Network::joined(Params::DEFAULT, 14);
    let start = network.now;
    network.send_readings(minutes(1), 116);
    // Long enough for beacon and frame sequence numbers to wrap.
    network.run(hours(5));
    assert!(network.check_slots(start) >= 14 * 299);
    for node in &network.nodes {
        assert!(node.count(TxStatus::Acknowledged) >= 299);
        assert_eq!(node.count(TxStatus::Acknowledged), node.outcomes.len());
        assert_eq!(node.mac.counters().missed_beacons, 0);
    }
    let slots = network.sent(1, start).filter(|it| it.is_uplink_slot());
    let channels: HashSet<_> = slots.map(|frame| frame.frequency_hz).collect();
    assert_eq!(channels.len(), 15);
}

#[test]
fn fifty_nodes_switched_on_together_join_with_and_without_loss() {
    for (params, loss) in [
        (Params::DEFAULT, 0.0),
        (Params::DEFAULT, 0.2),
        (Params::PAPER, 0.2),
    ] {
        let mut network = Network::new(SuperframeConfig::PAPER, params, sensor(minutes(2)), 50);
        network.air.loss = loss;
        network.join_within(minutes(20));
        let shorts: HashSet<_> = (0..50).map(|node| network.short(node)).collect();
        assert_eq!((shorts.len(), network.allocation_count()), (50, 50));
    }
}

#[test]
fn fifty_nodes_wait_ninety_days_for_their_gateway_within_the_scanning_budget() {
    let mut network = Network::switched_off(
        SuperframeConfig::PAPER,
        Params::DEFAULT,
        sensor(minutes(2)),
        1,
    );
    network.add_nodes(50);
    let wait = hours(90 * 24);
    network.run(wait);
    assert!(network.air.frames.is_empty());
    assert!(
        network
            .platforms
            .iter()
            .all(|it| it.listened < wait * 55 / 10_000)
    );
    network.start_gateway();
    network.join_within(hours(8));
    assert!(network.busiest_hour(0, false) <= seconds(360));
}

#[test]
fn every_spreading_factor_carries_full_frames_both_ways() {
    for (spreading_factor, so) in [(7, 2), (8, 3), (9, 4), (10, 5), (11, 6), (12, 6), (12, 7)] {
        let superframe = SuperframeConfig {
            spreading_factor,
            so,
            mo: so + 1,
            bo: so + 1,
            ..SuperframeConfig::PAPER
        };
        let mut network = Network::new(superframe, Params::DEFAULT, BOTH_WAYS, 5);
        network.air.lateness_us = 1_500;
        network.join_within(hours(3));
        let (start, len, short) = (
            network.now,
            network.schedule.max_payload(),
            network.short(0),
        );
        network.send_readings(minutes(15), len);
        network
            .gateway()
            .send(short, ChannelAccess::Slot, &vec![1; len])
            .unwrap();
        network.run(hours(3));
        assert!(network.check_slots(start) >= 5 * 12);
        assert_eq!(network.nodes[0].received.len(), 1);
        for (index, node) in network.nodes.iter().enumerate() {
            assert!(
                node.count(TxStatus::Acknowledged) >= 12,
                "SF{spreading_factor}"
            );
            assert!(network.busiest_hour(index + 1, true) <= seconds(36));
        }
        assert!(network.busiest_hour(0, false) <= seconds(360));
    }
}

#[test]
fn cap_reduction_and_several_multisuperframes_to_a_beacon_keep_acknowledgements_apart() {
    let superframe = SuperframeConfig {
        cap_reduction: true,
        bo: 7,
        ..SuperframeConfig::PAPER
    };
    let mut network = Network::new(superframe, Params::DEFAULT, BOTH_WAYS, 26);
    network.join_within(hours(1));
    let start = network.now;
    network.air.loss = 0.1;
    network.send_readings(seconds(31), 20);
    network.run(hours(1));
    assert!(network.check_slots(start) > 26 * 100);
    for node in &network.nodes {
        assert!(node.count(TxStatus::Acknowledged) > 60);
        assert!(node.count(TxStatus::Unacknowledged) > 0);
    }
}

#[test]
fn a_full_table_refuses_new_devices_and_keeps_serving() {
    let mut network = Network::switched_off(SuperframeConfig::PAPER, Params::DEFAULT, BOTH_WAYS, 1);
    network.table_size = 2;
    network.start_gateway();
    network.add_nodes(3);
    network.run(hours(3));
    let (inside, outside): (Vec<_>, Vec<_>) =
        (0..3).partition(|&it| network.nodes[it].ready_at.is_some());
    assert_eq!(inside.len(), 2);
    let refusals = network.nodes[outside[0]]
        .mac
        .counters()
        .refused_associations;
    assert!((1..30).contains(&refusals));
    assert_eq!(
        network.nodes[outside[0]].mac.send(ChannelAccess::Cap, &[]),
        Err(SendError::NotAssociated)
    );
}

#[test]
fn a_rebooted_node_gets_its_address_and_allocation_again() {
    let mut network = Network::joined(Params::DEFAULT, 3);
    let (short, allocation) = (network.short(1), network.nodes[1].mac.allocation());
    network.events.clear();
    network.nodes[1] = network.boot(1);
    network.join_within(minutes(3));
    assert_eq!(
        (network.short(1), network.nodes[1].mac.allocation()),
        (short, allocation)
    );
    assert!(
        matches!(network.events[0], CoordinatorEvent::Associated { device, .. } if device == short)
    );
}

#[test]
fn whole_slot_windows_stay_open_and_measured_ones_skip_beacons() {
    let listened = |windows| {
        let mut params = Params::DEFAULT;
        params.windows = windows;
        let mut network = Network::new(SuperframeConfig::PAPER, params, sensor(minutes(15)), 1);
        network.run(hours(1));
        let (before, beacons) = (
            network.platforms[1].listened,
            network.nodes[0].mac.counters().beacons,
        );
        network.send_readings(minutes(15), 20);
        network.run(hours(10));
        assert!(network.nodes[0].count(TxStatus::Acknowledged) >= 40);
        (
            network.platforms[1].listened - before,
            network.nodes[0].mac.counters().beacons - beacons,
        )
    };
    let (time, beacons) = listened(RxWindowMode::WholeSlot);
    assert!(beacons >= 1_171 && time > Duration::from_millis(470) * beacons.into());
    let (time, beacons) = listened(RxWindowMode::Measured);
    assert!(beacons < 80 && time < seconds(15), "{beacons} {time:?}");
}

#[test]
fn utc_follows_the_beacons_and_is_withheld_once_it_may_be_wrong() {
    const UTC: u64 = 1_800_000_000_000_000;
    let mut network = Network::switched_off(SuperframeConfig::PAPER, Params::DEFAULT, BOTH_WAYS, 1);
    network.start_gateway();
    network.add_nodes(1);
    network.platforms[1].ppm = 10_000;
    network.run(minutes(10));
    let utc = |network: &Network, at| network.nodes[0].mac.utc(network.platforms[1].local(at));
    assert_eq!(utc(&network, network.now), None);
    network.gateway().set_utc(Some((Instant::ZERO, UTC)));
    network.run(minutes(10));
    network.stop_gateway();
    for at in [Instant::ZERO, network.now, network.now + hours(1)] {
        assert!(utc(&network, at).unwrap().abs_diff(UTC + at.as_micros()) < 1_000);
    }
    assert_eq!(utc(&network, network.now + hours(3)), None);
}

#[test]
fn a_refused_node_prefers_another_network_but_returns_if_there_is_none() {
    for other_pan in [false, true] {
        let requirements = GtsRequirements {
            uplink_gap: Some(seconds(1)),
            ..BOTH_WAYS
        };
        let mut network = Network::new(SuperframeConfig::PAPER, Params::DEFAULT, requirements, 1);
        network.run(minutes(3));
        network.nodes[0].mac.rejoin(seconds(1));
        (network.pan, network.requirements) = (network.pan + u16::from(other_pan), BOTH_WAYS);
        if other_pan {
            network.start_gateway();
        }
        let beacons = network.nodes[0].mac.counters().beacons;
        network.run(minutes(1));
        assert_eq!(network.nodes[0].mac.counters().beacons > beacons, other_pan);
        network.join_within(minutes(3));
    }
}

#[test]
fn a_crowd_in_a_short_cap_does_not_hold_up_those_that_have_begun() {
    let superframe = SuperframeConfig {
        so: 2,
        cap_reduction: true,
        ..SuperframeConfig::PAPER
    };
    let mut network = Network::new(superframe, Params::DEFAULT, BOTH_WAYS, 50);
    network.join_within(hours(1));
    for (index, node) in network.nodes.iter().enumerate() {
        let mut frames = network.sent(index + 1, Instant::ZERO);
        let registration = frames.find(|frame| frame.bytes.len() > 100).unwrap();
        assert!(node.ready_at.unwrap() - registration.start < minutes(5));
    }
}

#[test]
fn a_device_that_was_synchronised_by_replayed_beacons_installs_no_keys() {
    let superframe = SuperframeConfig {
        secured: true,
        ..SuperframeConfig::PAPER
    };
    for lag in [0, 1, 20] {
        let mut network = Network::new(superframe, Params::DEFAULT, BOTH_WAYS, 0);
        network.run(minutes(15));
        network.air.beacon_lag = lag;
        network.add_nodes(1);
        network.run(minutes(3));
        let short = network.short(0);
        let keys = network.gateway().issue_keys(short).unwrap();
        let device = &mut network.nodes[0].mac;
        device.install_keys(keys);
        assert_eq!(device.keys().is_some(), lag == 0, "{lag}");
        assert_eq!(device.counters().replays, u32::from(lag > 0));
    }
}
