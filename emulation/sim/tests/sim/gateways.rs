//! Tests sites with several gateways.

use crate::{assert_nothing_lost, simulate};

/// Nodes in the middle are in range of both gateways. Those at the ends are in range of one, and
/// interfere with the nodes of the other.
const PAIR: &str = "
    duration = '5h'
    drain = '2h'
    gateways = [{}, { position = '1500m' }]
    nodes = [{ count = 4, distance = ['100m', '400m'] }, { count = 4, near = 'gateway2' }]
";

#[test]
fn neighbours_keep_their_beacons_apart_while_their_clocks_drift() {
    for (count, seed) in [(2, 1), (4, 2)] {
        let gateways = (0..count).map(|at| format!("{{ position = '{}m' }},", 300 * at));
        let summary = simulate(
            PAIR,
            &[
                &format!("gateways=[{}]", String::from_iter(gateways)),
                "gateway.drift_ppm=50",
                "faults=[{ kind = 'gateway-off', gateways = 'gateway', at = '2h', for = '7s' }]",
                "drain=0",
                "duration=5h",
                "nodes.interval=15m",
                &format!("seed={seed}"),
            ],
        );
        let (mac, schedule) = (&summary.counters["gateway_mac"], summary.schedule.unwrap());
        // A gateway listens for its neighbours only in their beacon slots. Uncorrected drift would
        // move their beacons out of those slots within an hour.
        let all = f64::from(count * (count - 1)) * summary.duration_s / schedule.beacon_interval_s;
        let heard = mac["neighbour_beacons"] as f64;
        assert!(heard > 0.9 * all, "{heard} of {all}, seed {seed}");
        assert_eq!(mac["clashing_neighbours"], 0);
        assert!(summary.produced - summary.delivered <= 8, "seed {seed}");
    }
}

#[test]
fn a_gateway_that_dies_in_the_middle_of_a_backlog_loses_nothing_and_names_still_resolve() {
    let tasks = "
        faults = [{ kind = 'sink-off', at = '1h', for = '1h' },
                  { kind = 'gateway-off', gateways = 'gateway', at = '2h 1s' }]
        commands = [{ at = '2h 1m', nodes = 'n1', call = 'led', lifetime = '1h' },
                    { at = '4h', nodes = 'n8', call = 'fetch', argument = '/lora/n2/temp/5' }]";
    for seed in 1..=2 {
        let summary = simulate(
            &format!("{PAIR}{tasks}"),
            &[
                "gateways.1.start=30m",
                "nodes.2.mode=pull",
                "nodes.interval=3m",
                "radio.loss=0.1",
                &format!("seed={seed}"),
            ],
        );
        assert_nothing_lost(&summary, &format!("seed {seed}"));
        assert!(summary.counters["node"]["repairs"] > 0);
        for node in &summary.nodes {
            assert_eq!(node.gateway.as_deref(), Some("gateway2"));
        }
        assert!(summary.nodes[8].delivered > 80, "{:?}", summary.nodes[8]);
        assert_eq!(summary.commands[0].outcome.as_deref(), Some("applied"));
        assert_eq!(summary.fetches[0].name.as_deref(), Some("/lora/n2/temp/5"));
    }
}

#[test]
fn gateways_that_start_unheard_with_overlapping_beacons_get_into_step() {
    let summary = simulate(
        "duration = '90m'
         drain = '3h'
         seed = 11025
         gateways = [{}, { position = '200m' }]
         nodes = [{ interval = '2m' }]
         faults = [{ kind = 'gateway-off', at = '2702285ms', for = '59216ms' },
                   { kind = 'jam', at = '2700308ms', for = '1236228ms' }]",
        &[],
    );
    assert!(summary.air.collided > 20, "the beacons never overlapped");
    assert_nothing_lost(&summary, "overlapping beacons");
}
