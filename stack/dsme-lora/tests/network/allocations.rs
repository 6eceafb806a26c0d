//! How GTSs are allocated, kept, deallocated and revoked.

use dsme_lora::{
    AllocationError, ChannelAccess, CoordinatorEvent, GtsRequirements, LossReason, Params,
    ShortAddress, SuperframeConfig, TxStatus,
};
use micros::Instant;

use crate::network::{BOTH_WAYS, Network, hours, minutes, seconds, sensor};

fn commands(network: &Network, since: Instant) -> Vec<u8> {
    let frames = network.air.frames.iter().filter(|it| it.start >= since);
    frames.filter_map(|frame| frame.command()).collect()
}

#[test]
fn slots_are_allocated_and_released_over_the_air() {
    const HANDSHAKES: [u8; 6] = [0x15, 0x16, 0x17, 0x15, 0x16, 0x17];
    let mut network = Network::joined(Params::DEFAULT, 1);
    let (device, joined) = (network.short(0), network.now);
    assert_eq!(
        commands(&network, Instant::ZERO),
        [&[0x13, 0x14][..], &HANDSHAKES].concat()
    );
    network.run(hours(3));
    assert_eq!(
        commands(&network, joined),
        [],
        "the same allocation again needs no handshake"
    );
    network.nodes[0].mac.leave();
    network.run(minutes(2));
    assert_eq!(
        commands(&network, joined),
        [&HANDSHAKES[..], &[0x03]].concat()
    );
    assert_eq!(
        network.events.last(),
        Some(&CoordinatorEvent::Left { device })
    );
    assert_eq!(network.allocation_count(), 0);
    assert!(matches!(
        network.nodes[0].losses[..],
        [(_, LossReason::Left)]
    ));
    let (left, listened) = (network.now, network.platforms[1].listened);
    network.run(hours(3));
    assert_eq!(
        (network.sent(1, left).count(), network.platforms[1].listened),
        (0, listened)
    );
}

#[test]
fn a_fixed_schedule_takes_no_handshake_and_starts_at_the_requested_gts() {
    let requirements = GtsRequirements {
        first_gts: Some(6),
        ..BOTH_WAYS
    };
    let mut network = Network::new(SuperframeConfig::PAPER, Params::PAPER, requirements, 1);
    network.join_within(minutes(3));
    assert_eq!(commands(&network, Instant::ZERO), [0x13, 0x14]);
    let allocation = network.nodes[0].mac.allocation().unwrap();
    assert_eq!(
        (
            allocation.downlink().unwrap().index(),
            allocation.uplink().unwrap().index()
        ),
        (6, 7)
    );
    network.send(0, ChannelAccess::Slot, 20).unwrap();
    network.run(seconds(31));
    assert_eq!(
        (network.stored.len(), &network.nodes[0].outcomes[..]),
        (1, &[TxStatus::Unconfirmed][..])
    );
}

#[test]
fn an_allocation_survives_a_silent_day() {
    let mut network = Network::joined(Params::DEFAULT, 1);
    network.stop_registering(0);
    network.run(hours(24));
    network.send(0, ChannelAccess::Slot, 20).unwrap();
    network.run(minutes(2));
    assert_eq!(network.nodes[0].outcomes, [TxStatus::Acknowledged]);
    assert_eq!(network.nodes[0].losses, []);
}

#[test]
fn slots_in_use_do_not_change_under_a_device() {
    let mut network = Network::joined(Params::DEFAULT, 1);
    let (device, allocation) = (network.short(0), network.nodes[0].mac.allocation().unwrap());
    let gateway = network.gateway();
    assert_eq!(
        gateway.allocate_gts(device, GtsRequirements::default()),
        Err(AllocationError::InUse)
    );
    assert_eq!(gateway.allocate_gts(device, BOTH_WAYS), Ok(allocation));
    assert_eq!(
        gateway.allocate_gts(ShortAddress(9), BOTH_WAYS),
        Err(AllocationError::NotAssociated)
    );
    network.requirements = sensor(minutes(15));
    network.requirements.downlink_gap = None;
    network.nodes[0].mac.rejoin(minutes(5));
    let paused = network.now;
    network.run(minutes(5));
    assert_eq!(network.sent(1, paused).count(), 0);
    network.join_within(minutes(3));
    assert_eq!(network.nodes[0].mac.allocation().unwrap().downlink(), None);
}

#[test]
fn both_ends_agree_on_a_slot_that_comes_every_nth_multisuperframe() {
    let mut network = Network::new(
        SuperframeConfig::PAPER,
        Params::DEFAULT,
        sensor(minutes(15)),
        5,
    );
    network.join_within(minutes(5));
    for node in 0..5 {
        let (short, now) = (network.short(node), network.gateway_time());
        let promised = network.gateway().next_uplink(short, now).unwrap();
        let (platform, mac) = (&network.platforms[node + 1], &network.nodes[node].mac);
        let own = mac.next_uplink(platform.local(network.now)).unwrap();
        assert!(
            platform
                .true_time(own)
                .as_micros()
                .abs_diff(promised.as_micros())
                < 1_000
        );
        assert!(mac.next_uplink(own).unwrap() - own > minutes(14));
        network.send(node, ChannelAccess::Slot, 20).unwrap();
        network.run(minutes(16));
        let mut frames = network.sent(node + 1, now).filter(|it| it.is_uplink_slot());
        let offset = frames.next().unwrap().start - promised;
        assert!(
            offset
                .as_micros()
                .abs_diff(network.schedule.guard().as_micros())
                < 1_000
        );
    }
}

#[test]
fn an_expelled_device_finds_out_from_a_beacon() {
    let mut network = Network::joined(Params::DEFAULT, 2);
    let device = network.short(0);
    let handle = network
        .gateway()
        .send(device, ChannelAccess::Slot, &[1])
        .unwrap();
    network.events.clear();
    network.gateway().expel(device);
    assert_eq!(
        (
            network.gateway().extended_address_of(device),
            network.allocation_count()
        ),
        (None, 1)
    );
    network.run(minutes(3));
    let status = TxStatus::NotSent;
    assert_eq!(
        network.events[0],
        CoordinatorEvent::Sent {
            handle,
            to: device,
            status
        }
    );
    assert!(matches!(
        network.nodes[0].losses[..],
        [(_, LossReason::Expelled)]
    ));
    assert_eq!(network.nodes[1].losses, []);
}

#[test]
fn more_expelled_devices_than_a_beacon_names_all_find_out() {
    let mut network = Network::joined(Params::DEFAULT, 14);
    network.send_readings(minutes(1), 20);
    (1..=14).for_each(|short| network.gateway().expel(ShortAddress(short)));
    network.run(minutes(10));
    for node in &network.nodes {
        assert!(matches!(node.losses[..], [(_, LossReason::Expelled)]));
    }
}

#[test]
fn an_expelled_devices_slots_go_to_another_only_once_it_must_have_stopped() {
    let mut network = Network::joined(Params::DEFAULT, 14);
    network.send_readings(minutes(1), 20);
    network.run(minutes(5));
    let (device, allocation) = (network.short(0), network.nodes[0].mac.allocation());
    network.platforms[1].deaf = true;
    network.gateway().expel(device);
    network.add_nodes(1);
    network.run(hours(3));
    assert_eq!(network.nodes[14].mac.allocation(), allocation);
    let [(gave_up, LossReason::AckTimeout)] = network.nodes[0].losses[..] else {
        panic!("{:?}", network.nodes[0].losses);
    };
    assert!(Some(gave_up) < network.nodes[14].ready_at);
}

#[test]
fn the_slots_of_a_long_dead_device_are_free_at_once() {
    let mut network = Network::joined(Params::DEFAULT, 14);
    let device = network.short(0);
    network.platforms[1].deaf = true;
    network.run(hours(3));
    network.gateway().expel(device);
    network.add_nodes(1);
    network.run(minutes(3));
    assert!(network.nodes[14].ready_at.is_some() && network.short(14) == device);
}

#[test]
fn a_device_that_never_gets_an_allocation_is_dropped() {
    let requirements = GtsRequirements {
        uplink_gap: Some(seconds(1)),
        ..BOTH_WAYS
    };
    let mut network = Network::new(SuperframeConfig::PAPER, Params::DEFAULT, requirements, 1);
    network.run(minutes(3));
    let device = network.short(0);
    network.platforms[1].deaf = true;
    network.run(minutes(35));
    assert_eq!(
        network.events.last(),
        Some(&CoordinatorEvent::Left { device })
    );
    assert_eq!(network.gateway().extended_address_of(device), None);
}

#[test]
fn a_frame_that_the_gateway_did_not_store_is_not_acknowledged() {
    let mut network = Network::joined(Params::DEFAULT, 1);
    network.storing = false;
    network.send_readings(minutes(1), 20);
    network.run(hours(3));
    let node = &network.nodes[0];
    assert!(node.outcomes.len() >= 179 && node.losses.is_empty());
    assert_eq!(node.count(TxStatus::Unacknowledged), node.outcomes.len());
}
