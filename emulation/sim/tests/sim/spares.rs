//! Tests that a name never has two values, whichever boards are replaced.

use crate::simulate;

const TWO_GATEWAYS: &str = "gateways=[{position='0m'}, {position='200m'}]";

/// Asserts that no name is reused and that nearly everything arrives. Each replaced board may take
/// two unsent readings with it.
#[track_caller]
fn assert_spares_deliver(settings: &[&str], replacements: u64) {
    let scenario = "duration = '2h'\ndrain = '1h'\nseed = 2\nnodes = [{ interval = '60s' }]";
    let summary = simulate(scenario, settings);
    let faults = (summary.reused_names, summary.wrong, summary.duplicates);
    assert_eq!(faults, (0, 0, 0), "{settings:?}");
    let (produced, delivered) = (summary.produced, summary.delivered);
    assert!(
        produced > 70 && delivered + 2 * replacements >= produced,
        "{delivered} of {produced}: {settings:?}"
    );
}

#[test]
fn a_spare_node_at_a_spare_gateway_repeats_no_name() {
    let faults = "faults=[{kind='gateway-replace', at='40m'}, {kind='node-replace', at='40m'}]";
    assert_spares_deliver(&[faults], 1);
    assert_spares_deliver(&[faults, "protocol.security=false"], 1);
}

#[test]
fn the_list_alone_keeps_spares_apart_while_the_collector_is_off() {
    let faults = "faults=[{kind='gateway-replace', at='40m'}, {kind='node-replace', at='40m'},
                          {kind='sink-off', at='39m', for='30m'}]";
    assert_spares_deliver(&[faults], 2);
}

#[test]
fn one_spare_after_another_repeats_no_name_at_either_of_two_gateways() {
    let faults = "faults=[{kind='node-replace', at='20m', for='14s', every='20m'}]";
    assert_spares_deliver(&[faults, TWO_GATEWAYS], 5);
}
