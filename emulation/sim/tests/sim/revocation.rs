//! Tests revoking a gateway that stays on, and revoking a node that signs its own readings.

use lora_icn_sim::Summary;

use crate::{assert_nothing_lost, simulate};

/// Every node joins the first gateway, because the second starts later.
const PAIR: &str = "
    duration = '3h'
    drain = '2h'
    gateways = [{}, { position = '300m', start = '30m' }]
    nodes = [{ count = 3, interval = '5m' }, { interval = '5m', sign = 'node' }]
";

const REVOKE: &str = "{ kind = 'revoke', gateways = ['gateway'], at = '1h' }";

fn with_faults(faults: &str, settings: &[&str]) -> Summary {
    let faults = format!("faults=[{faults}]");
    simulate(PAIR, &[&[faults.as_str()], settings].concat())
}

#[track_caller]
fn assert_all_are_with(gateway: &str, summary: &Summary) {
    for node in &summary.nodes {
        assert_eq!(node.gateway.as_deref(), Some(gateway), "{}", node.name);
    }
}

#[test]
fn nodes_leave_a_revoked_gateway_that_stays_on_and_send_again_what_it_acknowledged() {
    for loss in ["radio.loss=0", "radio.loss=0.1"] {
        let summary = with_faults(REVOKE, &[loss]);
        assert_nothing_lost(&summary, loss);
        assert_all_are_with("gateway2", &summary);
        assert!(summary.counters["sink"]["unauthentic"] > 0);
        assert!(summary.counters["node"]["repairs"] >= 4);
        assert!(summary.counters["node_mac"]["handovers"] >= 4);
    }
}

#[test]
fn a_consumer_refuses_a_revoked_gateway_and_gets_readings_again_through_another() {
    let summary = with_faults(REVOKE, &["nodes=[{ mode = 'pull', interval = '5m' }]"]);
    assert_all_are_with("gateway2", &summary);
    assert!(summary.counters["consumer"]["unauthentic"] > 0);
    // Twelve requests fit before the revocation, and the node has changed gateway within half an
    // hour after it.
    assert!(summary.delivered >= 26, "{}", summary.delivered);
}

/// The nodes do not meet the revoked gateway until it is the only one left.
#[test]
fn a_node_that_has_heard_of_a_revocation_never_joins_that_gateway_even_after_a_power_cut() {
    let faults = |first| {
        format!(
            "{first}
             {{ kind = 'gateway-off', gateways = 'gateway', at = '2h' }},
             {{ kind = 'node-off', nodes = ['n1', 'n4'], at = '2h 10m', for = '1m' }}"
        )
    };
    let control = with_faults(&faults(""), &["drain=0"]);
    assert_all_are_with("gateway2", &control);

    let revoke = "{ kind = 'revoke', gateways = 'gateway2', at = '1h' },";
    let summary = with_faults(&faults(revoke), &["drain=0"]);
    assert_eq!(summary.counters["at_end"]["gateway_nodes"], 0);
    assert_eq!(summary.counters["node"]["handshakes"], 4);
    assert!(summary.counters["node_mac"]["outdated_beacons"] > 0);
}

#[test]
fn a_gateway_that_gets_the_new_list_after_the_collector_catches_up() {
    let faults = "{ kind = 'sink-off', at = '50m', for = '9m' },
                  { kind = 'gateway-off', gateways = 'gateway', at = '58m', for = '20m' },
                  { kind = 'gateway-off', gateways = 'gateway2', at = '55m' },
                  { kind = 'revoke', gateways = 'gateway2', at = '1h' }";
    let summary = with_faults(faults, &[]);
    assert_nothing_lost(&summary, "");
    assert_all_are_with("gateway", &summary);
}

#[test]
fn a_spare_takes_the_place_of_the_only_gateway_once_that_is_revoked() {
    let faults = format!("{REVOKE}, {{ kind = 'gateway-replace', at = '2h' }}");
    assert_nothing_lost(&with_faults(&faults, &["gateways=[{}]"]), "");
}

#[test]
fn an_outage_of_the_collector_costs_a_few_scans_and_moves_no_node() {
    let quiet = with_faults("{ kind = 'sink-off', at = '1h', for = '10m' }", &[]);
    assert_eq!(quiet.counters["node_mac"]["neighbour_scans"], 0);

    let summary = with_faults("{ kind = 'sink-off', at = '1h', for = '100m' }", &[]);
    assert_nothing_lost(&summary, "");
    assert_all_are_with("gateway", &summary);
    let mac = &summary.counters["node_mac"];
    assert!((4..=4 * 6).contains(&mac["neighbour_scans"]), "{mac:?}");
    assert_eq!((mac["handovers"], mac["associations"]), (0, 4));
}

#[test]
fn the_readings_of_a_revoked_signing_node_do_not_hold_up_its_gateway() {
    let faults = "{ kind = 'sink-off', at = '30m', for = '90m' },
                  { kind = 'revoke', nodes = 'n4', at = '110m' }";
    let summary = with_faults(faults, &["gateways=[{}]"]);
    assert_eq!(summary.counters["at_end"]["gateway_backlog"], 0);
    for node in &summary.nodes[..3] {
        assert_eq!(node.delivered, node.produced, "{}", node.name);
    }
    // The gateway vouches for the readings that it received before the revocation.
    assert!(summary.nodes[3].delivered >= 20, "{:?}", summary.nodes[3]);
}

#[test]
fn a_node_gets_no_data_that_a_revoked_gateway_has_signed() {
    let fetch = |faults| {
        let settings = [
            "nodes=[{ interval = '5m' }, { interval = '5m', start = '50m', near = 'gateway2' }]",
            "gateways=[{}, { position = '30km' }]",
            "commands=[{ at = '90m', nodes = 'n2', call = 'fetch', argument = '/lora/n1/temp/2' }]",
            "duration=2h",
            "drain=0",
        ];
        with_faults(faults, &settings).fetches.remove(0).name
    };
    assert_eq!(fetch("").as_deref(), Some("/lora/n1/temp/2"));
    assert_eq!(fetch(REVOKE), None);
}
