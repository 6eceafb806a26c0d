//! Bad clocks, lost beacons, failing radios and gateways that restart.

use dsme_lora::{ChannelAccess, LossReason, Params, SuperframeConfig, TxStatus};
use micros::{Duration, Instant};

use crate::network::{BOTH_WAYS, Network, hours, minutes, seconds, sensor};

/// A schedule with short slots, and so with the shortest guard time.
const TIGHT: SuperframeConfig = SuperframeConfig {
    so: 2,
    mo: 4,
    ..SuperframeConfig::PAPER
};

#[test]
fn drifting_clocks_and_late_platforms_keep_their_slots() {
    for interval in [minutes(1), minutes(15)] {
        let mut network = Network::switched_off(TIGHT, Params::DEFAULT, sensor(interval), 1);
        network.air.lateness_us = 1_500;
        network.platforms[0].ppm = -40;
        network.start_gateway();
        network.add_nodes(4);
        for (platform, ppm) in network.platforms[1..]
            .iter_mut()
            .zip([40, -40, 10_000, -10_000])
        {
            platform.ppm = ppm;
        }
        network.join_within(minutes(10));
        network.send_readings(interval, 116);
        network.run(interval * 100);
        assert!(network.check_slots(Instant::ZERO) >= 4 * 99);
        for node in &network.nodes {
            assert!(node.count(TxStatus::Acknowledged) >= 99);
            assert_eq!(node.mac.counters().missed_beacons, 0);
        }
    }
}

#[test]
fn a_clock_that_drifts_with_temperature_keeps_its_slot() {
    for interval in [minutes(1), minutes(15)] {
        let mut network = Network::new(TIGHT, Params::DEFAULT, sensor(interval), 1);
        network.send_readings(interval, 116);
        // Back and forth over 30 ppm, at 10 ppm an hour.
        for step in 0..200i64 {
            network.platforms[1].set_ppm((step % 60 - 30).abs(), network.now);
            network.run(minutes(6));
        }
        let sent = network.check_slots(Instant::ZERO);
        assert!(sent as u64 >= hours(19).as_secs() / interval.as_secs());
        assert_eq!(network.nodes[0].count(TxStatus::Unacknowledged), 0);
    }
}

#[test]
fn a_clock_too_wrong_to_follow_stays_silent() {
    let mut network = Network::new(SuperframeConfig::PAPER, Params::DEFAULT, BOTH_WAYS, 1);
    network.platforms[1].ppm = 30_000;
    network.run(hours(2));
    assert_eq!(network.sent(1, Instant::ZERO).count(), 0);
}

/// Returns a network whose node sends in every multi-superframe and has just missed this many
/// beacons, and when the outage began.
fn after_missed_beacons(beacons: u64) -> (Network, Instant) {
    let mut network = Network::joined(Params::DEFAULT, 1);
    let interval = network.schedule.beacon_interval();
    network.send_readings(interval, 20);
    network.run(minutes(10));
    let start = network.now;
    network.platforms[1].deaf = true;
    network.run(interval * beacons);
    network.platforms[1].deaf = false;
    (network, start)
}

#[test]
fn a_few_missed_beacons_change_nothing_but_the_acknowledgements() {
    for missed in [1, 3] {
        let (mut network, start) = after_missed_beacons(missed);
        network.run(network.schedule.multisuperframe() * 4);
        assert_eq!(network.check_slots(start) as u64, missed + 4);
        let (node, counters) = (&network.nodes[0], network.nodes[0].mac.counters());
        assert_eq!(
            (counters.missed_beacons, counters.sync_losses),
            (missed as u32, 0)
        );
        assert_eq!(node.count(TxStatus::Unacknowledged) as u64, missed);
    }
}

#[test]
fn after_twenty_missed_beacons_a_node_has_stopped_sending_and_then_resumes() {
    let (mut network, start) = after_missed_beacons(20);
    assert!(network.sent(1, start).count() <= 4);
    assert!(!network.nodes[0].mac.is_synchronised());
    assert_eq!(network.nodes[0].mac.next_uplink(Instant::ZERO), None);
    let resumed = network.now;
    network.run(minutes(10));
    assert!(network.check_slots(resumed) >= 10);
    let node = &network.nodes[0];
    assert_eq!((node.losses.len(), node.count(TxStatus::NotSent)), (0, 0));
    assert_eq!(node.mac.counters().sync_losses, 1);
}

#[test]
fn a_fifth_of_all_frames_lost_seldom_starts_a_search_and_never_ends_an_association() {
    let mut network = Network::joined(Params::DEFAULT, 10);
    network.air.loss = 0.2;
    network.send_readings(seconds(31), 20);
    network.run(hours(24));
    let searches = network.nodes.iter().map(|it| it.mac.counters().sync_losses);
    assert!(searches.sum::<u32>() <= 5);
    assert!(network.nodes.iter().all(|node| node.losses.is_empty()));
}

#[test]
fn a_restart_between_two_beacons_is_noticed_within_minutes() {
    for (seed, params) in (0..12).zip([Params::DEFAULT, Params::PAPER].into_iter().cycle()) {
        let mut network = Network::switched_off(SuperframeConfig::PAPER, params, BOTH_WAYS, seed);
        network.start_gateway();
        network.add_nodes(8);
        network.join_within(minutes(10));
        network.send_readings(minutes(1), 20);
        network.run(minutes(5) + seconds(seed * 5));
        network.start_gateway();
        network.run(minutes(5));
        for node in &network.nodes {
            assert!(matches!(
                node.losses[..],
                [(_, LossReason::CoordinatorChanged)]
            ));
        }
        network.join_within(minutes(5));
    }
}

#[test]
fn a_restart_on_the_old_timing_acknowledges_nothing_from_before() {
    let mut network = Network::joined(Params::DEFAULT, 14);
    network.send_readings(seconds(10), 20);
    let boot_to_beacon = network.air.frames[0].start - Instant::ZERO;
    let next = network
        .air
        .frames
        .iter()
        .rfind(|it| it.is_beacon())
        .unwrap()
        .start
        + network.schedule.beacon_interval() * 3;
    network.run(next - boot_to_beacon - network.now);
    network.start_gateway();
    network.run(boot_to_beacon + seconds(1));
    for node in &network.nodes {
        assert!(matches!(
            node.losses[..],
            [(_, LossReason::CoordinatorChanged)]
        ));
        assert!(node.count(TxStatus::Unacknowledged) == 1 && node.count(TxStatus::NotSent) > 0);
    }
}

#[test]
fn a_gateway_is_found_within_about_a_quarter_of_its_absence() {
    for outage in [minutes(10), hours(1), hours(6)] {
        let mut network = Network::joined(Params::DEFAULT, 3);
        network.stop_gateway();
        network.run(outage);
        let given_up = network.nodes[0]
            .losses
            .iter()
            .any(|it| it.1 == LossReason::AckTimeout);
        assert_eq!(given_up, outage > hours(2));
        network.start_gateway();
        network.run(outage / 4 + minutes(4));
        assert!(network.all_ready() && network.allocation_count() == 3);
    }
}

#[test]
fn radio_faults_are_counted_and_later_slots_work() {
    let mut network = Network::new(SuperframeConfig::PAPER, Params::DEFAULT, BOTH_WAYS, 5);
    network.air.faults = 0.1;
    network.join_within(minutes(30));
    // Faster than the multi-superframe, so that every slot has a frame.
    network.send_readings(seconds(30), 20);
    network.run(hours(1));
    network.air.faults = 1.0;
    network.run(minutes(1));
    network.air.faults = 0.0;
    network.run(minutes(3));
    network.nodes.iter_mut().for_each(|it| it.outcomes.clear());
    network.run(minutes(10));
    assert!(network.gateway().counters().radio_faults > 0);
    for node in &network.nodes {
        assert!(node.mac.counters().radio_faults > 0);
        assert!(node.outcomes.len() >= 19);
        assert_eq!(node.count(TxStatus::Acknowledged), node.outcomes.len());
    }
}

#[test]
fn a_run_across_the_wrap_of_any_narrower_clock_equals_a_run_from_zero() {
    let run = |offset| {
        let mut network =
            Network::switched_off(SuperframeConfig::PAPER, Params::DEFAULT, BOTH_WAYS, 1);
        network.platforms[0].offset = offset;
        network.start_gateway();
        network.add_nodes(3);
        network.send_readings(minutes(1), 20);
        network.run(hours(3));
        assert!(network.stored.len() > 500);
        let frames = network.air.frames.into_iter();
        frames.map(|it| (it.start, it.bytes)).collect::<Vec<_>>()
    };
    let from_zero = run(Duration::ZERO);
    for bits in [29, 32, 42, 48] {
        assert!(run(Duration::from_micros((1 << bits) - 100_000_000)) == from_zero);
    }
}

#[test]
fn a_network_recovers_from_garbled_frames_that_pass_the_fcs() {
    for seed in 0..8 {
        let mut params = Params::DEFAULT;
        params.indirect = seed % 2 == 0;
        let mut network = Network::switched_off(SuperframeConfig::PAPER, params, BOTH_WAYS, seed);
        network.air.garbling = 0.15;
        network.start_gateway();
        network.add_nodes(6);
        network.send_readings(minutes(1), 20);
        network.run(hours(6));
        assert!(network.gateway().counters().malformed > 0);
        // Still counted as garbled, since what is in flight may be.
        network.air.garbling = f32::MIN_POSITIVE;
        network.run(hours(8));
        for node in &network.nodes {
            assert_eq!(
                node.outcomes.last(),
                Some(&TxStatus::Acknowledged),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn random_faults_never_cause_a_false_acknowledgement_or_a_lasting_silence() {
    for seed in 0..30 {
        let mut network = Network::switched_off(
            SuperframeConfig::PAPER,
            Params::DEFAULT,
            sensor(minutes(1)),
            seed,
        );
        (
            network.air.loss,
            network.air.faults,
            network.air.lateness_us,
        ) = (0.2, 0.01, 1_500);
        network.start_gateway();
        network.add_nodes(6);
        for _ in 0..60 {
            network.send_readings(seconds(40), 20);
            let [fault, node, pause, _] = network.air.random.rand_u32().to_le_bytes();
            let node = usize::from(node % 6);
            match (fault % 10, network.nodes[node].mac.short_address()) {
                (0, _) => network.start_gateway(),
                (1, _) => network.nodes[node] = network.boot(node),
                (2, Some(short)) => network.gateway().expel(short),
                (3, _) => network.nodes[node].mac.rejoin(seconds(pause.into())),
                (4, _) => network.nodes[node].mac.leave(),
                (5, _) => network.platforms[node + 1].deaf ^= true,
                (6, _) => network.storing ^= true,
                _ => _ = network.send(node, ChannelAccess::Slot, 50),
            }
            network.run(seconds(pause.into()) * 2);
        }
        (network.air.loss, network.air.faults, network.storing) = (0.0, 0.0, true);
        network
            .platforms
            .iter_mut()
            .for_each(|platform| platform.deaf = false);
        for node in network
            .nodes
            .iter_mut()
            .filter(|it| it.mac.short_address().is_none())
        {
            node.mac.rejoin(Duration::ZERO);
        }
        network.send_readings(seconds(40), 20);
        network.run(hours(3));
        for node in &network.nodes {
            let left = node
                .losses
                .last()
                .is_some_and(|it| it.1 == LossReason::Left)
                && node.ready_at.is_none();
            assert!(
                left || node.outcomes.last() == Some(&TxStatus::Acknowledged),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn the_first_beacon_after_an_hour_of_jamming_is_heard() {
    let (mut network, _) = after_missed_beacons(120);
    assert!(!network.nodes[0].mac.is_synchronised());
    network.run(network.schedule.beacon_interval());
    assert!(network.nodes[0].mac.is_synchronised());
    assert!(network.platforms[1].listened < minutes(9));
}
