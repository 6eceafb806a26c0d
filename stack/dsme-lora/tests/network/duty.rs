//! The duty limit, and how departure times and fair shares are kept under it.

use std::collections::HashMap;

use dsme_lora::{Band, ChannelAccess, GtsRequirements, Params, ShortAddress, TxStatus};
use micros::{Duration, Instant};

use crate::network::{BOTH_WAYS, FAST, Network, hours, minutes, seconds};

fn fast(params: Params, count: usize) -> Network {
    let mut network = Network::new(FAST, params, BOTH_WAYS, count);
    network.join_within(minutes(15));
    network
}

#[test]
fn a_backlog_drains_at_nearly_one_percent_even_on_a_fast_clock() {
    let mut network = Network::new(FAST, Params::DEFAULT, BOTH_WAYS, 1);
    network.platforms[1].ppm = 15_000;
    network.run(minutes(10));
    network.send_readings(seconds(5), 116);
    network.run(hours(3));
    assert!((seconds(34)..=seconds(36)).contains(&network.busiest_hour(1, true)));
    let slots = network
        .sent(1, Instant::ZERO)
        .filter(|it| it.is_uplink_slot());
    let on_air = slots.fold(Duration::ZERO, |sum, it| sum + (it.end - it.start));
    let reported = network.nodes[0]
        .mac
        .duty_status(Band::Uplink, Instant::ZERO);
    assert_eq!(reported.used, on_air);
    assert_eq!(network.nodes[0].count(TxStatus::NotSent), 0);
}

#[test]
fn only_the_ledger_keeps_these_slots_within_the_limit() {
    let mut params = Params::DEFAULT;
    params.duty_limit = false;
    let mut network = fast(params, 1);
    network.send_readings(seconds(5), 116);
    network.run(hours(1));
    assert!(network.busiest_hour(1, true) > seconds(45));
}

#[test]
fn reboots_gain_no_airtime() {
    let mut network = fast(Params::PAPER, 14);
    for _ in 0..12 {
        network.send_readings(seconds(5), 116);
        for _ in 0..120 {
            for short in (1..=14).map(ShortAddress) {
                network
                    .gateway()
                    .send(short, ChannelAccess::Slot, &[0; 116])
                    .ok();
            }
            network.run(seconds(10));
        }
        network.start_gateway();
        (0..14).for_each(|node| network.nodes[node] = network.boot(node));
    }
    assert!((seconds(280)..=seconds(360)).contains(&network.busiest_hour(0, false)));
    assert!((1..=14).all(|station| network.busiest_hour(station, true) <= seconds(36)));
}

#[test]
fn an_overloaded_downlink_keeps_its_beacons_its_promised_slots_and_a_lightly_loaded_devices_share()
{
    let mut network = fast(Params::DEFAULT, 14);
    network.run(minutes(5));
    let mut promises = HashMap::new();
    for round in 0..1_440u16 {
        let now = network.gateway_time();
        // The last node is asked every two minutes, and the others as often as the queue allows.
        for node in (0..14).rev().filter(|node| *node < 13 || round % 24 == 0) {
            let (short, mut payload) = (network.short(node), vec![node as u8]);
            payload.extend(round.to_le_bytes());
            payload.resize(116, 0);
            let gateway = network.gateway();
            let promised = gateway.next_downlink(short, now, 0, 116).unwrap();
            let Ok(handle) = gateway.send(short, ChannelAccess::Slot, &payload) else {
                assert!(node < 13);
                continue;
            };
            assert_eq!(gateway.departure_time(handle, now), Some(promised));
            assert!(node < 13 || promised - now < seconds(16));
            promises.insert(payload, promised);
        }
        network.run(seconds(5));
    }
    network.run(minutes(20));
    for (at, _, payload) in network.nodes.iter().flat_map(|node| &node.received) {
        let promised = promises.remove(payload).unwrap();
        assert!((promised..promised + network.schedule.slot()).contains(at));
    }
    assert!(promises.is_empty());
    assert!((seconds(310)..=seconds(360)).contains(&network.busiest_hour(0, false)));
    assert_eq!(network.gateway().counters().missed_beacons, 0);
    assert!(network.nodes.iter().all(|node| node.losses.is_empty()));
    let shares = network.nodes[..13].iter().map(|it| it.received.len());
    let (least, most) = (shares.clone().min().unwrap(), shares.max().unwrap());
    assert!(most < 2 * least, "{least} to {most}");
}

#[test]
fn the_promise_for_a_frame_behind_others_is_kept() {
    let mut network = fast(Params::DEFAULT, 3);
    let (short, now) = (network.short(0), network.gateway_time());
    let gateway = network.gateway();
    let promised = gateway.next_downlink(short, now, 9, 116).unwrap();
    let handles = [(); 10].map(|()| gateway.send(short, ChannelAccess::Slot, &[0; 116]).unwrap());
    assert_eq!(gateway.departure_time(handles[9], now), Some(promised));
    network.run(promised + seconds(1) - now);
    assert_eq!(network.nodes[0].received.len(), 10);
}

#[test]
fn a_flood_of_cap_frames_leaves_the_beacons_and_acknowledgements() {
    let mut params = Params::DEFAULT;
    params.listen_in_cap = true;
    let mut network = fast(params, 2);
    for round in 0..4_000 {
        while network
            .gateway()
            .send(ShortAddress::BROADCAST, ChannelAccess::Cap, &[0; 116])
            .is_ok()
        {}
        if round % 60 == 0 {
            network.send(0, ChannelAccess::Cap, 20).unwrap();
        }
        network.run(seconds(1));
    }
    assert!((seconds(310)..=seconds(360)).contains(&network.busiest_hour(0, false)));
    assert_eq!(network.gateway().counters().missed_beacons, 0);
    assert!(network.nodes[0].count(TxStatus::Acknowledged) >= 66);
}

#[test]
fn a_rebooted_node_gets_back_in_while_the_downlink_is_saturated() {
    let requirements = GtsRequirements {
        downlink_gap: Some(minutes(2)),
        ..GtsRequirements::default()
    };
    // Before and during the wave of hourly registrations, which also takes airtime.
    for reboot in [540, 600, 630, 660] {
        let mut network = Network::new(FAST, Params::DEFAULT, requirements, 120);
        network.join_within(minutes(30));
        for round in 0..=720.max(reboot + 120) {
            if round == reboot {
                network.nodes[0] = network.boot(0);
            }
            if round == reboot + 120 {
                assert!(network.all_ready(), "{reboot}");
            }
            for step in 0..120 {
                let short = ShortAddress(1 + (7 * round + step) % 120);
                network
                    .gateway()
                    .send(short, ChannelAccess::Slot, &[0; 116])
                    .ok();
            }
            network.run(seconds(5));
        }
        assert!(network.busiest_hour(0, false) > seconds(310));
    }
}
