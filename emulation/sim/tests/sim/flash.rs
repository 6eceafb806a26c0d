//! Tests stuck bits in flash, and the wear that restarts cause.

use crate::{SMALL, assert_nothing_lost, simulate};

#[test]
fn stuck_bits_are_counted_and_lose_nothing() {
    // The outages keep readings in flash for long enough that their bits can become stuck.
    let faults = "faults=[
        {kind='flash-bit', at='10m', every='3m'},
        {kind='jam', at='40m', for='30m'},
        {kind='sink-off', at='90m', for='40m'},
        {kind='node-off', at='60m', for='1s', every='50m'},
        {kind='gateway-off', at='2h', for='1s'}]";
    for seed in [2, 5] {
        let seed = format!("seed={seed}");
        let summary = simulate(SMALL, &[faults, &seed]);
        assert_nothing_lost(&summary, &seed);
        for (boards, wear) in [
            ("node", summary.flash.nodes),
            ("gateway", summary.flash.gateway),
        ] {
            let noticed = summary.counters[boards]["flash_faults"];
            assert!(
                wear.stuck_bits > 80 && noticed >= wear.stuck_bits / 3,
                "{noticed} {wear:?}"
            );
        }
    }
}

#[test]
fn ten_thousand_restarts_neither_overwrite_a_backlog_nor_erase_a_page() {
    let site = "duration = '5h'\ndrain = '1h'\nnodes = [{}]";
    let faults = "faults=[
        {kind='jam', at='1h', for='2h'},
        {kind='node-off', at='2h', for='500ms', every='1s'}]";
    let summary = simulate(site, &[faults]);
    assert_nothing_lost(&summary, "a restart loop");
    assert!(summary.flash.nodes.erases < 6, "{:?}", summary.flash);
}
