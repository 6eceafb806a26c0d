//! Tests nodes that get another name, stream name or format.

use crate::{assert_nothing_lost, parse, readings_csv, report, simulate};

const SITE: &str = "duration = '5h'\ndrain = '3h'\nnodes = [{ count = 3 }]";

#[test]
fn a_backlog_arrives_under_the_names_and_formats_that_it_was_sampled_with() {
    let faults = "faults=[
        {kind='jam', at='1h', for='2h'},
        {kind='node-rename', at='90m', unit='K', scale=-3},
        {kind='node-off', at='100m', for='1m', nodes='n2'},
        {kind='node-rename', at='2h', stream='level'},
        {kind='node-rename', at='150m', name='barn', nodes='n1'},
        {kind='node-rename', at='4h', name='*'}]";
    let report = report(SITE, &[faults]);
    assert_nothing_lost(&report.summary, "renames");
    assert_eq!(report.summary.counters["at_end"]["node_backlog"], 0);
    let table = readings_csv(&report);
    for prefix in ["/lora/n1/temp/", "/lora/n1/level/", "/lora/barn/level/"] {
        assert!(table.contains(prefix), "{prefix}");
    }
}

#[test]
fn what_a_destroyed_gateway_held_under_a_previous_name_is_sent_again() {
    let faults = "faults=[
        {kind='sink-off', at='1h', for='2h'},
        {kind='node-rename', at='90m'},
        {kind='gateway-replace', at='150m'}]";
    let summary = simulate(SITE, &[faults]);
    assert_nothing_lost(&summary, "a rename and a new gateway");
    assert!(summary.counters["node"]["repairs"] >= 6);
}

#[test]
fn renames_in_a_row_lose_nothing_on_a_lossy_link_or_to_power_cuts() {
    for seed in 1..=2 {
        let faults = "faults=[
            {kind='node-rename', at='30m', every='41m'},
            {kind='node-rename', at='45m', every='67m', name='*', stream='level'},
            {kind='node-off', at='20m', for='3s', every='17m 7s'},
            {kind='gateway-off', at='50m', for='40m', every='100m'}]";
        let seed = format!("seed={seed}");
        let settings = [faults, &seed, "radio.loss=10%", "energy.flash_word=20ms"];
        assert_nothing_lost(&simulate(SITE, &settings), &seed);
    }
}

#[test]
fn a_rename_that_cannot_work_is_refused() {
    for (keys, cause) in [
        ("name='n2', nodes='n1'", "something else has the name n2"),
        ("name='barn'", "something else has the name barn"),
        ("name='a b'", "is not a name"),
        ("stream='health'", "every node has it"),
        ("unit='thirteen byte'", "at most 12 bytes"),
    ] {
        let fault = format!("faults=[{{kind='node-rename', at='1h', {keys}}}]");
        let error = parse(SITE, &[&fault]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn answers_to_a_restart_loops_closing_reports_hold_up_no_command() {
    let summary = crate::simulate(
        "duration = '90m'
         drain = '4h'
         seed = 1396
         nodes = [{ interval = '10m' }]
         faults = [{ kind = 'node-rename', at = '20m', stream = 'level' },
                   { kind = 'jam', at = '1737059ms', for = '1399011ms' },
                   { kind = 'node-off', at = '45m', for = '1s', every = '90s' }]
         commands = [{ at = '270m', call = 'led', argument = 'on', lifetime = '45m' }]",
        &[],
    );
    assert_eq!(summary.commands[0].status, Some("applied"));
}
