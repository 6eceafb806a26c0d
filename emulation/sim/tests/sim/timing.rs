//! Tests clock drift, lost beacons and the duty limit at their extremes.

use crate::{SMALL, assert_nothing_lost, frames, is_legal, report, simulate};

const BEACON_INTERVAL_S: f64 = 30.72;

fn is_beacon(frame: &[u8]) -> bool {
    frame[0] & 7 == 0
}

/// Starts the gateway an hour and three months after this many nodes.
fn assert_nodes_wait_cheaply_and_join(count: usize) {
    let nodes = format!("nodes=[{{count={count}}}]");
    // For comparison, listening all the time takes 38 mW.
    for (start, duration, budget_mw) in [("1h", "4h", 20.0), ("90d", "90d 6h", 0.25)] {
        let settings = [
            format!("gateway.start={start}"),
            format!("duration={duration}"),
        ];
        let summary = simulate(SMALL, &[&settings[0], &settings[1], &nodes]);
        assert_nothing_lost(&summary, start);
        assert_eq!(summary.joined, count, "{start}");
        for node in &summary.nodes {
            assert!(
                node.join_energy_mj / node.joined_s.unwrap() < budget_mw,
                "{node:?}"
            );
        }
    }
}

#[test]
fn nodes_wait_cheaply_for_a_late_gateway_and_all_join() {
    assert_nodes_wait_cheaply_and_join(4);
}

#[test]
#[ignore = "long"]
fn fifty_nodes_wait_cheaply_for_a_late_gateway_and_all_join() {
    assert_nodes_wait_cheaply_and_join(50);
}

#[test]
#[ignore = "long"]
fn counters_wrap_without_a_trace() {
    // The run passes 2^16 readings and beacons and 2^32 ms, and both journals wrap around several
    // times.
    let summary = simulate(SMALL, &["duration=51d", "nodes=[{}]"]);
    assert_nothing_lost(&summary, "51 days");
    assert!(
        summary.produced > 1 << 16
            && summary.flash.nodes.worst_page > 2
            && summary.flash.gateway.worst_page > 2
    );
    assert!(
        summary.latency_s.max.unwrap() < 3.0 * BEACON_INTERVAL_S,
        "{:?}",
        summary.latency_s
    );
    assert_eq!(summary.counters["node_mac"]["missed_beacons"], 0);
}

#[test]
fn clocks_at_opposite_ends_of_their_tolerance_keep_their_slots() {
    let summary = simulate(
        SMALL,
        &[
            "nodes.drift_ppm=0",
            "nodes.offset_ppm=40",
            "gateway.offset_ppm=-40",
        ],
    );
    assert_nothing_lost(&summary, "80 ppm apart");
    assert_eq!(
        (summary.joined, summary.counters["node_mac"]["sync_losses"]),
        (5, 0)
    );
    assert!(
        summary.latency_s.max.unwrap() < 3.0 * BEACON_INTERVAL_S,
        "{:?}",
        summary.latency_s
    );
}

#[test]
fn a_clock_one_percent_off_never_sends_outside_its_slot() {
    for offset in [-10_000, 10_000] {
        let nodes =
            format!("nodes=[{{count=3}}, {{offset_ppm={offset}}}, {{count=3, start='20m'}}]");
        let report = report(SMALL, &[&nodes, "gateway.drift_ppm=0"]);
        assert_nothing_lost(&report.summary, &nodes);
        assert!(report.summary.joined >= 6);
        // The gateway's clock has no error, so the slots lie on a fixed grid from the first beacon.
        let frames = frames(&report);
        let mut used = std::collections::HashSet::new();
        for (start, bytes) in frames.iter().filter(|(_, bytes)| !is_beacon(bytes)) {
            let slot_at = |time: f64| ((time - frames[0].0) / 0.48) as u64;
            let slots = [
                slot_at(*start),
                slot_at(start + dsme_lora::airtime(7, bytes.len()).as_secs_f64()),
            ];
            let is_in_cap = slots.iter().all(|slot| (1..=8).contains(&(slot % 16)));
            let is_alone_in_slot =
                slots[0] == slots[1] && slots[0] % 16 > 8 && used.insert(slots[0]);
            assert!(
                is_in_cap || is_alone_in_slot,
                "{nodes}: the frame at {start} s"
            );
        }
    }
}

#[test]
fn a_node_rides_out_a_few_missed_beacons_and_falls_silent_after_many() {
    let run = |beacons: f64| {
        let jam = format!(
            "faults=[{{kind='jam', at='1h', for='{}ms'}}]",
            (beacons * BEACON_INTERVAL_S * 1e3) as u64
        );
        let report = report(SMALL, &[&jam, "nodes=[{interval='30s'}]"]);
        assert_nothing_lost(&report.summary, &jam);
        report
    };
    for beacons in [1.0, 3.0] {
        let counters = &run(beacons).summary.counters["node_mac"];
        assert!(
            counters["missed_beacons"] > 0 && counters["sync_losses"] == 0,
            "{beacons}: {counters:?}"
        );
    }
    let long = run(20.0);
    let last_beacons = 3600.0 + 16.0 * BEACON_INTERVAL_S..3600.0 + 20.0 * BEACON_INTERVAL_S;
    assert!(
        frames(&long)
            .iter()
            .all(|(start, bytes)| is_beacon(bytes) || !last_beacons.contains(start))
    );
    assert_eq!(long.summary.counters["node_mac"]["sync_losses"], 1);
}

/// Asks two nodes for a reading every 2 s and a third every 2 min, for this many minutes.
/// `more` holds further settings.
fn assert_a_greedy_consumer_is_contained(minutes: u64, more: &[&str]) {
    let nodes = "nodes=[{count=2, mode='pull', interval='2s', max_delay='4s'}, {mode='pull', interval='2m'}]";
    let duration = format!("duration={minutes}m");
    let settings = [
        nodes,
        &duration,
        "consumer.persistent=false",
        "schedule.so=2",
        "schedule.mo=2",
    ];
    let summary = simulate(SMALL, &[&settings[..], more].concat());
    assert!(is_legal(&summary), "{:?}", summary.duty);
    let modest = &summary.nodes[2];
    assert!(
        modest.produced > minutes * 80 / 180 && modest.delivered == modest.produced,
        "{modest:?}"
    );
    assert_eq!((summary.wrong, summary.reused_names), (0, 0));
}

#[test]
fn a_greedy_consumer_breaks_no_duty_limit_and_starves_no_other_node() {
    assert_a_greedy_consumer_is_contained(65, &["drain=5m", "protocol.security=false"]);
}

#[test]
#[ignore = "long"]
fn a_greedy_consumer_breaks_no_duty_limit_in_three_hours() {
    assert_a_greedy_consumer_is_contained(180, &[]);
}

#[test]
fn waits_allow_for_a_node_that_is_at_its_duty_limit() {
    let nodes = "nodes=[{count=3, mode='pull', interval='10s', payload=80}]";
    let summary = simulate(SMALL, &[nodes, "duration=80m"]);
    assert_nothing_lost(&summary, "at the duty limit");
    assert!(
        summary
            .duty
            .iter()
            .any(|band| band.busiest_node > 0.85 * band.limit),
        "{:?}",
        summary.duty
    );
    let gateway = &summary.counters["gateway"];
    assert!(
        gateway["unanswered"] * 100 < gateway["waits"],
        "{gateway:?}"
    );
}
