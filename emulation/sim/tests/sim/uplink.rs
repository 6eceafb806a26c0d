//! Tests sites behind a slow or lossy uplink. A packet crosses two links between a gateway and a
//! host.

use crate::{assert_nothing_lost, simulate};

/// Links that make a round trip of 10 s, and links that each lose 30 % of the packets.
const POOR: [&str; 2] = ["wire.delay=2500ms", "wire.loss=0.3"];

#[test]
fn a_hundred_nodes_keep_up_over_a_poor_uplink() {
    let site = "duration = '35m'\ndrain = '5m'\nnodes = [{ count = 100, interval = '30s' }]";
    for wire in POOR {
        let summary = simulate(site, &[wire, "protocol.security=false"]);
        assert_nothing_lost(&summary, wire);
        assert_eq!(summary.joined, 100);
        assert!(summary.latency_s.p95.unwrap() < 120.0, "{wire}");
    }
}

#[test]
fn a_slow_uplink_soon_needs_no_retransmissions() {
    let site = "duration = '1h'\ndrain = '5m'\nnodes = [{ count = 10 }]";
    let summary = simulate(site, &["wire.delay=2s"]);
    assert_nothing_lost(&summary, "2 s on each link");
    let (gateway, sink) = (&summary.counters["gateway"], &summary.counters["sink"]);
    for sent in [gateway["triggers"], sink["interests"]] {
        assert!(sent < gateway["pushed"] * 11 / 10, "{gateway:?} {sink:?}");
    }
}

#[test]
fn requests_are_answered_and_verified_over_a_poor_uplink() {
    let site = "duration = '1h'\ndrain = '10m'\n\
                nodes = [{ count = 2, mode = 'pull', interval = '5m', sign = 'node' }]";
    for wire in POOR {
        let summary = simulate(site, &[wire]);
        assert_nothing_lost(&summary, wire);
        assert_eq!(summary.skipped, 0, "{wire}");
    }
}

#[test]
fn a_backlog_drains_at_the_speed_of_the_serial_line_and_does_not_overflow_it() {
    let site = "duration = '1h'\ndrain = '1m'\nprotocol.security = false\n\
                nodes = [{ count = 20, interval = '30s' }]\n\
                faults = [{ kind = 'sink-off', at = '5m', for = '53m' }]";
    let summary = simulate(site, &["wire.delay=250ms"]);
    assert_nothing_lost(&summary, "a backlog of 2,000");
    assert_eq!(summary.counters["serial"]["refused_up"], 0);
}
