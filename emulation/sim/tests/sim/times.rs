//! Tests sample times across replacements, power cuts, slow wires and steps of the host's clock.

use crate::{SMALL, assert_nothing_lost, simulate};

#[test]
fn estimates_stay_right_after_a_gateways_and_then_a_nodes_replacement() {
    let summary = simulate(
        "duration = '12h'
         seed = 2
         nodes = [{ count = 3, interval = '15m' }]
         faults = [{ kind = 'gateway-replace', at = '4h', for = '2h' },
                   { kind = 'node-replace', nodes = ['n1'], at = '8h', for = '1h' }]",
        &[],
    );
    let times = summary.sample_time;
    assert!(
        times.estimated > 0 && times.max_estimate_error_s < Some(1.0),
        "{times:?}"
    );
    assert_eq!((times.wrong, times.bounded, times.unknown), (0, 0, 0));
}

#[test]
fn readings_between_two_power_cuts_get_bounds_that_hold() {
    let faults = "faults=[{kind='gateway-off', at='30m', for='2h'},
                          {kind='node-off', at='40m', for='20m', every='50m'}]";
    let summary = simulate(SMALL, &[faults, "drain=3h"]);
    assert_nothing_lost(&summary, "power cuts without a gateway");
    assert!(
        summary.sample_time.bounded > 100,
        "{:?}",
        summary.sample_time
    );
}

#[test]
fn times_are_exact_over_a_slow_wire() {
    for delay in ["wire.delay=240ms", "wire.delay=2500ms"] {
        let times = simulate(SMALL, &[delay, "nodes=[{interval='5m'}]"]).sample_time;
        assert!(
            times.exact >= 33 && times.max_error_s < Some(1.0),
            "{times:?}: {delay}"
        );
    }
}

/// Steps the collector's clock by each of `steps` for half an hour, in a run of its own.
fn assert_clock_steps_are_survived(steps: &[&str]) {
    let reports = |summary: &lora_icn_sim::Summary| summary.counters["sink"]["gateway_reports"];
    let undisturbed = simulate(SMALL, &["duration=8h"]);
    for by in steps {
        // The spare gateway starts after the clock has been corrected, and does not know the
        // numbers of earlier reports.
        let faults = format!(
            "faults=[{{kind='clock-step', by='{by}', at='1h', for='30m'}},
                     {{kind='gateway-replace', at='95m'}}]"
        );
        let summary = simulate(SMALL, &["duration=8h", &faults]);
        let times = summary.sample_time;
        assert_eq!(summary.delivered, summary.produced, "{by}");
        assert_eq!(
            (times.wrong, summary.reused_names),
            (0, 0),
            "{times:?}: {by}"
        );
        assert!(
            times.exact + 100 > undisturbed.sample_time.exact,
            "{times:?}: {by}"
        );
        assert!(reports(&summary) + 2 >= reports(&undisturbed), "{by}");
    }
}

#[test]
fn a_step_of_the_collectors_clock_stops_neither_times_nor_a_gateways_reports() {
    assert_clock_steps_are_survived(&["-1d"]);
}

#[test]
#[ignore = "long"]
fn no_step_of_the_collectors_clock_stops_times_or_a_gateways_reports() {
    assert_clock_steps_are_survived(&["1d", "20m", "-20m", "399d"]);
}
