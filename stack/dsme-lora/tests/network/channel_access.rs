//! Each kind of channel access, and the queues behind them.

use std::collections::HashSet;

use dsme_lora::{
    ChannelAccess, CoordinatorEvent, FrameHandle, GtsRequirements, Params, SendError, ShortAddress,
    SuperframeConfig, TxStatus,
};
use micros::Duration;

use crate::network::{Network, hours, minutes, seconds, sensor};

/// The timing of the paper's chapter 5.
const CHAPTER_5: SuperframeConfig = SuperframeConfig {
    symbol: Duration::from_micros(1_024),
    bo: 7,
    ..SuperframeConfig::PAPER
};

fn without_slots(change: impl FnOnce(&mut Params), count: usize) -> Network {
    let mut params = Params::PAPER;
    change(&mut params);
    let mut network = Network::new(CHAPTER_5, params, GtsRequirements::default(), count);
    network.join_within(minutes(20));
    network.run(minutes(1));
    network
}

fn outcome(network: &Network, of: FrameHandle) -> Option<TxStatus> {
    network.events.iter().find_map(|event| match *event {
        CoordinatorEvent::Sent { handle, status, .. } if handle == of => Some(status),
        _ => None,
    })
}

fn received(network: &Network, node: usize) -> Vec<(ChannelAccess, u8)> {
    let frames = network.nodes[node].received.iter();
    frames
        .map(|(_, access, payload)| (*access, payload[0]))
        .collect()
}

#[test]
fn payloads_share_a_beacon_and_reach_only_their_receivers() {
    let mut network = without_slots(|params| params.indirect = true, 2);
    let (first, interval) = (network.short(0), network.schedule.beacon_interval());
    let gateway = network.gateway();
    let longest = gateway.max_payload(ChannelAccess::Beacon);
    assert_eq!(
        gateway.send(first, ChannelAccess::Beacon, &vec![0; longest + 1]),
        Err(SendError::TooLong)
    );
    gateway
        .send(first, ChannelAccess::Beacon, &[1; 20])
        .unwrap();
    gateway
        .send(ShortAddress::BROADCAST, ChannelAccess::Beacon, &[2; 20])
        .unwrap();
    gateway
        .send(first, ChannelAccess::Beacon, &vec![3; longest])
        .unwrap();
    network.run(interval);
    assert_eq!(
        received(&network, 0),
        [(ChannelAccess::Beacon, 1), (ChannelAccess::Beacon, 2)]
    );
    assert_eq!(received(&network, 1), [(ChannelAccess::Beacon, 2)]);
    network.run(interval);
    assert_eq!(network.nodes[0].received[2].2, vec![3; longest]);
}

#[test]
fn indirect_frames_are_announced_and_fetched() {
    let mut network = without_slots(|params| params.indirect = true, 10);
    let mut handles = Vec::new();
    for node in 0..10 {
        let short = network.short(node);
        for mark in [1, 2] {
            handles.push(
                network
                    .gateway()
                    .send(short, ChannelAccess::Indirect, &[mark; 30])
                    .unwrap(),
            );
        }
        network.run(minutes(1));
    }
    network.run(minutes(10));
    network
        .gateway()
        .send(ShortAddress::BROADCAST, ChannelAccess::Indirect, &[3])
        .unwrap();
    network
        .gateway()
        .send(ShortAddress::BROADCAST, ChannelAccess::Indirect, &[4])
        .unwrap();
    network.run(minutes(3));
    for node in 0..10 {
        assert_eq!(
            received(&network, node),
            [1, 2, 3, 4].map(|mark| (ChannelAccess::Cap, mark))
        );
    }
    assert!(
        handles
            .iter()
            .all(|it| outcome(&network, *it) == Some(TxStatus::Acknowledged))
    );
}

#[test]
fn frames_for_a_device_that_is_not_listening_end_with_an_event() {
    let mut network = without_slots(|_| {}, 1);
    let short = network.short(0);
    network.stop_registering(0);
    let direct = network
        .gateway()
        .send(short, ChannelAccess::Cap, &[1])
        .unwrap();
    let indirect = network
        .gateway()
        .send(short, ChannelAccess::Indirect, &[2])
        .unwrap();
    network.run(minutes(40));
    assert_eq!(outcome(&network, direct), Some(TxStatus::Unacknowledged));
    assert_eq!(outcome(&network, indirect), Some(TxStatus::NotSent));
}

#[test]
fn cap_frames_cross_both_ways_at_most_once_despite_loss() {
    let mut network = without_slots(|params| params.listen_in_cap = true, 4);
    network.air.loss = 0.2;
    let mut handles = Vec::new();
    for round in 0..250 {
        let node = usize::from(round % 4);
        let short = network.short(node);
        network.send(node, ChannelAccess::Cap, 40);
        handles.push(
            network
                .gateway()
                .send(short, ChannelAccess::Cap, &[round])
                .unwrap(),
        );
        network.run(seconds(45));
    }
    let marks: Vec<_> = (0..4).flat_map(|node| received(&network, node)).collect();
    assert_eq!(marks.iter().collect::<HashSet<_>>().len(), marks.len());
    assert!(marks.len() > 235 && network.stored.len() > 225);
    for (round, handle) in (0..).zip(handles) {
        let acknowledged = outcome(&network, handle).unwrap() == TxStatus::Acknowledged;
        assert!(!acknowledged || marks.contains(&(ChannelAccess::Cap, round)));
    }
    assert!(network.gateway().counters().duplicates > 0);
    assert!(network.nodes[0].mac.counters().duplicates > 0);
}

#[test]
fn contenders_back_off_to_different_period_boundaries() {
    let mut network = Network::joined(Params::DEFAULT, 14);
    let start = network.now;
    (0..14).for_each(|node| _ = network.send(node, ChannelAccess::Cap, 116));
    network.run(minutes(3));
    assert!(
        network
            .nodes
            .iter()
            .all(|it| it.outcomes == [TxStatus::Acknowledged])
    );
    assert!(
        network
            .nodes
            .iter()
            .any(|it| it.mac.counters().channel_busy > 0)
    );
    let (schedule, beacon) = (network.schedule, network.air.frames[0].start);
    let period = schedule.backoff_period().as_micros();
    for frame in (1..=14).flat_map(|station| network.sent(station, start)) {
        let offset =
            |time: micros::Instant| (time - beacon).as_micros() % schedule.superframe().as_micros();
        assert!((offset(frame.start) + 100) % period < 200);
        let cap = schedule.slot().as_micros()..9 * schedule.slot().as_micros();
        assert!(cap.contains(&offset(frame.start)) && cap.contains(&offset(frame.end)));
    }
}

#[test]
fn the_largest_network_of_chapter_5_joins_and_fills_its_slots() {
    let requirements = GtsRequirements {
        uplink_gap: Some(GtsRequirements::EVERY_MULTISUPERFRAME),
        ..GtsRequirements::default()
    };
    let mut network = Network::new(
        SuperframeConfig { mo: 7, ..CHAPTER_5 },
        Params::PAPER,
        requirements,
        112,
    );
    network.join_within(minutes(40));
    let start = network.now;
    (0..112).for_each(|node| _ = network.send(node, ChannelAccess::Slot, 116));
    network.run(network.schedule.multisuperframe() + seconds(1));
    assert_eq!(
        (network.check_slots(start), network.stored.len()),
        (112, 112)
    );
}

#[test]
fn devices_that_share_a_downlink_gts_take_turns() {
    let requirements = GtsRequirements {
        downlink_gap: Some(GtsRequirements::EVERY_MULTISUPERFRAME),
        ..sensor(minutes(1))
    };
    let mut network = Network::new(SuperframeConfig::PAPER, Params::DEFAULT, requirements, 4);
    network.join_within(minutes(5));
    for node in 0..4 {
        let short = network.short(node);
        network
            .gateway()
            .send(short, ChannelAccess::Slot, &[node as u8])
            .unwrap();
    }
    network.run(network.schedule.multisuperframe() * 4 + seconds(1));
    for node in 0..4 {
        assert_eq!(
            received(&network, node),
            [(ChannelAccess::Slot, node as u8)]
        );
    }
}

#[test]
fn unsent_frames_can_be_extended_and_withdrawn() {
    let mut network = Network::joined(Params::DEFAULT, 1);
    let short = network.short(0);
    let gateway = network.gateway();
    let [withdrawn, extended] =
        [1, 2].map(|it| gateway.send(short, ChannelAccess::Slot, &[it]).unwrap());
    assert!(gateway.cancel(withdrawn) && !gateway.cancel(withdrawn));
    assert!(gateway.append(extended, &[3]) && !gateway.append(extended, &[0; 115]));
    let handles = [ChannelAccess::Slot, ChannelAccess::Cap]
        .map(|it| network.nodes[0].mac.send(it, &[9]).unwrap());
    network.run(Duration::from_millis(1));
    assert!(handles.iter().all(|it| network.nodes[0].mac.cancel(*it)));
    network.run(minutes(2));
    assert_eq!(network.nodes[0].received[0].2, [2, 3]);
    assert_eq!(
        (network.nodes[0].received.len(), network.stored.len()),
        (1, 0)
    );
    assert_eq!(outcome(&network, withdrawn), None);
    assert!(!network.gateway().cancel(extended) && !network.gateway().append(extended, &[4]));
}

#[test]
fn full_queues_refuse_and_leave_room_for_other_devices() {
    let mut network = Network::joined(Params::DEFAULT, 14);
    let queued = (0..9)
        .filter_map(|_| network.send(0, ChannelAccess::Slot, 20))
        .count();
    assert_eq!((queued, network.nodes[0].mac.counters().queue_full), (4, 5));
    let device = &mut network.nodes[1].mac;
    assert_eq!(
        device.send(ChannelAccess::Slot, &[0; 117]),
        Err(SendError::TooLong)
    );
    assert_eq!(
        device.send(ChannelAccess::Beacon, &[0]),
        Err(SendError::NoGts)
    );
    let gateway = network.gateway();
    assert_eq!(
        gateway.send(ShortAddress(15), ChannelAccess::Cap, &[0]),
        Err(SendError::NotAssociated)
    );
    assert_eq!(
        gateway.send(ShortAddress::BROADCAST, ChannelAccess::Slot, &[0]),
        Err(SendError::NoGts)
    );
    let mut fill = |short| {
        (0..20)
            .filter_map(|_| {
                gateway
                    .send(ShortAddress(short), ChannelAccess::Slot, &[0])
                    .ok()
            })
            .count()
    };
    let taken: Vec<_> = (1..=14).map(&mut fill).collect();
    assert_eq!(taken, [12, 12, 12, 6, 3, 2, 1, 1, 1, 1, 1, 1, 1, 1]);
    network.run(hours(1));
    let arrived = network.nodes.iter().map(|node| node.received.len());
    assert_eq!(arrived.sum::<usize>(), 55);
}
