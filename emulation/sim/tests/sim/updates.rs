//! Tests sending files and firmware to nodes by multicast.

use lora_icn_sim::Summary;
use lora_icn_sim::summary::UpdateSummary;
use oorandom::Rand32;

use crate::{assert_nothing_lost, simulate};

const SITE: &str = "
    duration = '2h'
    drain = '2h'
    radio.loss = 0.1
    nodes = [{ count = 3, interval = '5m' }]
    updates = [{ at = '30m', size = 30000 }]
";

const INSTALLED: &str = "runs the new image";

/// Asserts that the update has finished, and that each node's last status contains the
/// corresponding text.
#[track_caller]
fn assert_statuses(update: &UpdateSummary, expected: &[&str]) {
    let agree = (update.nodes.values().zip(expected)).all(|(word, it)| word.contains(it));
    let is_whole = update.nodes.len() == expected.len() && update.finished_s.is_some();
    assert!(agree && is_whole, "{update:#?}");
    assert_reports_are_true(update, "");
}

/// Asserts that what the sender reported about each node is what happened to that node.
#[track_caller]
fn assert_reports_are_true(update: &UpdateSummary, what: &str) {
    for (node, it) in &update.results {
        let is_true = match it.reported {
            Some(true) => it.had_it,
            Some(false) => !it.took_it,
            None => it.word.is_some(),
        };
        assert!(is_true, "{node}: {it:?}: {what}");
    }
}

fn versions(summary: &Summary) -> Vec<u32> {
    summary.nodes.iter().flat_map(|it| it.firmware).collect()
}

#[test]
fn keys_settings_and_the_backlog_survive_an_update() {
    let settings = [
        "commands=[{ at = '20m', nodes = 'n1', set = 'interval=20m' }]",
        "nodes.1.interval=10s",
    ];
    let summary = simulate(SITE, &settings);
    assert_statuses(&summary.updates[0], &[INSTALLED; 4]);
    assert_eq!(
        (summary.updates[0].received, versions(&summary)),
        (4, vec![2; 4])
    );
    assert_nothing_lost(&summary, "an update");
    assert!(summary.nodes[0].produced < 10, "{:?}", summary.nodes[0]);
    assert_eq!(summary.counters["node"]["handshakes"], 4);
}

#[test]
fn a_file_of_any_size_goes_only_to_the_chosen_nodes() {
    for size in [64, 100, 101, 12_800, 12_801, 196_608] {
        let update =
            format!("{{ at = '30m', kind = 'file', size = {size}, nodes = ['n1', 'n3'] }}");
        let summary = simulate(SITE, &[&format!("updates=[{update}]"), "duration=1h"]);
        assert_statuses(&summary.updates[0], &["received"; 2]);
        assert_eq!(summary.updates[0].received, 2, "{size} bytes");
        assert_eq!(summary.counters["node"]["dropped_blocks"], 0);
        assert_eq!(versions(&summary), [1; 3]);
        assert_nothing_lost(&summary, &update);
    }
}

#[test]
fn an_image_arrives_at_slow_spreading_factors() {
    let slow = [
        "nodes.interval=30m",
        "updates.size=3000",
        "updates.at=4h",
        "duration=12h",
    ];
    for sf in [9, 12] {
        let sf = format!("radio.sf={sf}");
        let summary = simulate(SITE, &[&slow[..], &[&sf, "drain=6h"]].concat());
        assert_statuses(&summary.updates[0], &[INSTALLED; 3]);
        assert_nothing_lost(&summary, &sf);
    }
}

#[test]
fn older_damaged_and_wrongly_signed_images_are_refused_and_a_valid_one_is_installed() {
    let updates = "updates=[{ at = '30m', size = 3000, version = 0 },
        { at = '31m', size = 3000, version = 1 },
        { at = '32m', size = 3000, flaw = 'signature' },
        { at = '33m', size = 3000, flaw = 'content' },
        { at = '34m', size = 3000, nodes = 'n1' }]";
    let summary = simulate(SITE, &[updates]);
    let statuses = ["newer version", "already", "not signed", "does not match"];
    for (update, word) in summary.updates.iter().zip(statuses) {
        assert_statuses(update, &[word; 3]);
        assert_eq!(update.received, 0);
    }
    assert_statuses(&summary.updates[4], &[INSTALLED]);
    assert_eq!(versions(&summary), [2, 1, 1]);
    assert_nothing_lost(&summary, "refused images");
}

#[test]
fn an_image_that_cannot_rejoin_is_rolled_back_with_no_reading_lost() {
    let summary = simulate(SITE, &["nodes.1.bad_version=2"]);
    let statuses = [INSTALLED, INSTALLED, INSTALLED, "went back"];
    assert_statuses(&summary.updates[0], &statuses);
    assert_eq!(versions(&summary), [2, 2, 2, 1]);
    assert_nothing_lost(&summary, "a rollback");
}

#[test]
fn a_download_goes_on_after_power_cuts() {
    let large = "updates.0.size=100000";
    let whole = &simulate(SITE, &[large]).updates[0];
    for kind in ["node-off", "gateway-off"] {
        let fault = format!("faults=[{{ kind = '{kind}', at = '62m', for = '2s' }}]");
        let summary = simulate(SITE, &[large, &fault]);
        let update = &summary.updates[0];
        assert!(whole.received_s > Some(32.0 * 60.0), "{whole:?}");
        assert_statuses(update, &[INSTALLED; 3]);
        // Starting over would repeat everything that had been sent, in addition to the blocks that
        // were missed.
        assert!(update.airtime_s < 1.5 * whole.airtime_s, "{update:?}");
        assert_nothing_lost(&summary, kind);
    }
}

/// Cuts the nodes' power at this many evenly spaced times of an update, each in a run of its own.
fn assert_an_update_survives_power_cuts(steps: usize) {
    let small = [
        "updates.0.size=3000",
        "nodes.count=6",
        "duration=1h",
        "radio.loss=0",
    ];
    let end = simulate(SITE, &small).updates[0].finished_s.unwrap() as usize;
    for after in (0..end).step_by(end / steps) {
        let fault = format!(
            "{{ kind = 'node-off', at = '{}s', for = '1s' }}",
            1800 + after
        );
        let faults = format!("faults=[{fault}]");
        let summary = simulate(SITE, &[&small[..], &["drain=40m", &faults]].concat());
        assert_statuses(&summary.updates[0], &[INSTALLED; 6]);
        assert_nothing_lost(&summary, &fault);
    }
}

#[test]
fn after_a_power_cut_during_an_update_every_node_still_gets_the_image() {
    assert_an_update_survives_power_cuts(3);
}

#[test]
#[ignore = "long"]
fn after_a_power_cut_at_any_step_every_node_still_gets_the_image() {
    assert_an_update_survives_power_cuts(16);
}

#[test]
fn dead_nodes_are_named_and_hold_nobody_up() {
    let settings = [
        "nodes.1.start=3h",
        "updates.0.nodes=['n1', 'n2', 'n4']",
        "drain=3h",
        "faults=[{ kind = 'node-off', at = '35m', nodes = 'n2' }]",
    ];
    let summary = simulate(SITE, &settings);
    let statuses = [INSTALLED, "fell silent", "is not registered"];
    assert_statuses(&summary.updates[0], &statuses);
    assert!(summary.updates[0].received_s < Some(30.0 * 60.0));
}

#[test]
fn an_update_goes_through_neighbours_and_follows_nodes_whose_gateway_dies() {
    let site = [
        "gateways=[{}, { position = '1800m' }]",
        "nodes.1.count=2",
        "nodes.1.near=gateway2",
        "duration=3h",
    ];
    let dies = "faults=[{ kind = 'gateway-off', gateways = 'gateway', at = '38m' }]";
    for faults in ["faults=[]", dies] {
        let summary = simulate(SITE, &[&site[..], &[faults]].concat());
        assert_statuses(&summary.updates[0], &[INSTALLED; 5]);
        assert_nothing_lost(&summary, faults);
    }
}

#[test]
fn repair_costs_far_less_than_resending_what_each_missed_and_the_estimate_holds() {
    let settings = [
        "nodes.count=20",
        "nodes.interval=15m",
        "updates.size=60000",
        "drain=30m",
    ];
    let summary = simulate(SITE, &settings);
    let update = &summary.updates[0];
    assert_statuses(update, &[INSTALLED; 20]);
    // Without erasure coding, a block would be sent 2.07 times on average before all 20 nodes had
    // it.
    assert!(update.airtime_s < 1.7 * update.once_s, "{update:?}");
    let error = update.estimated_s.unwrap() / update.received_s.unwrap() - 1.0;
    assert!((-0.1..0.35).contains(&error), "{update:?}");
    assert_nothing_lost(&summary, "20 nodes");
}

#[test]
fn a_node_refuses_an_image_for_another_product_or_board() {
    let nodes = "nodes=[{}, { product = 'door' }, { product = 'door', board = 'xiao' }]";
    let updates = "updates=[{ at = '30m', size = 3000 },
        { at = '60m', size = 3000, product = 'door' }]";
    let summary = simulate(SITE, &[nodes, updates, "drain=20m"]);
    let (product, board) = ("runs another product", "is another board");
    assert_statuses(&summary.updates[0], &[INSTALLED, product, product]);
    assert_statuses(&summary.updates[1], &[product, INSTALLED, board]);
    assert_eq!(versions(&summary), [2, 2, 1]);
}

#[test]
fn an_image_that_fails_on_the_first_node_is_installed_on_no_other() {
    let summary = simulate(SITE, &["nodes.0.bad_version=2", "updates.0.size=3000"]);
    let withheld = "keeps its old image";
    assert_statuses(&summary.updates[0], &["went back", withheld, withheld]);
    assert_eq!(summary.updates[0].received, 1);
    assert_nothing_lost(&summary, "a failed first trial");
}

#[test]
fn a_dead_node_is_not_the_one_that_the_others_wait_for() {
    for at in ["29m", "38m"] {
        let fault = format!("faults=[{{ kind = 'node-off', at = '{at}', nodes = 'n1' }}]");
        let update = &simulate(SITE, &[&fault]).updates[0];
        assert_statuses(update, &["not known", INSTALLED, INSTALLED]);
        assert!(update.received_s < Some(45.0 * 60.0), "{update:?}");
    }
}

#[test]
fn an_update_for_a_dead_node_lets_another_go_first_and_ends_when_the_node_is_back() {
    let settings = [
        "updates=[{ at = '30m', size = 3000, nodes = 'n1' },
            { at = '31m', size = 3000, kind = 'file', nodes = 'n2' }]",
        "faults=[{ kind = 'node-off', at = '29m', for = '30m', nodes = 'n1' }]",
        "drain=0",
    ];
    let summary = simulate(SITE, &settings);
    let [first, second] = &summary.updates[..] else {
        panic!("{:?}", summary.updates);
    };
    assert_statuses(first, &[INSTALLED]);
    assert_statuses(second, &["received"]);
    assert!(
        second.at_s + second.received_s.unwrap() < 55.0 * 60.0,
        "{second:?}"
    );
}

#[test]
fn a_node_gets_the_image_soon_after_its_gateway_is_back() {
    let site = "
        duration = '2h'
        drain = '2h'
        nodes = [{ count = 1 }]
        updates = [{ at = '30m', size = 16000 }]
    ";
    for (kind, at, minutes) in [
        ("gateway-off", "32m", 1),
        ("gateway-off", "29m", 5),
        ("gateway-replace", "33m", 10),
    ] {
        let fault = format!("faults=[{{ kind = '{kind}', at = '{at}', for = '{minutes}m' }}]");
        let update = &simulate(site, &[&fault]).updates[0];
        assert_statuses(update, &[INSTALLED]);
        let limit = f64::from(minutes + 30) * 60.0;
        assert!(update.finished_s < Some(limit), "{fault}: {update:?}");
    }
}

#[test]
fn a_download_waits_out_a_gateway_that_is_off_for_hours() {
    let fault = "faults=[{ kind = 'gateway-off', at = '35m', for = '150m' }]";
    let settings = ["updates.0.size=12000", "nodes.count=1", "drain=3h", fault];
    assert_statuses(&simulate(SITE, &settings).updates[0], &[INSTALLED]);
}

#[test]
fn a_trial_that_a_gateways_outage_spoils_is_repeated() {
    let small = ["updates.0.size=3000", "nodes.count=1", "drain=1h"];
    let restarts_s = 1800.0 + simulate(SITE, &small).updates[0].received_s.unwrap();
    let fault =
        format!("faults=[{{ kind = 'gateway-off', at = '{restarts_s:.0}s', for = '70m' }}]");
    let summary = simulate(SITE, &[&small[..], &[&fault]].concat());
    assert_statuses(&summary.updates[0], &[INSTALLED]);
}

#[test]
fn an_update_gets_through_a_slow_or_lossy_wire() {
    for wire in ["wire.delay=2500ms", "wire.loss=0.2"] {
        let summary = simulate(SITE, &["updates.0.size=3000", "drain=0", wire]);
        assert_statuses(&summary.updates[0], &[INSTALLED; 3]);
    }
}

#[test]
fn a_far_ahead_version_locks_no_node_out_of_files() {
    let file = |(turn, (version, nodes)): (u32, (u32, &str))| {
        let (at, size) = (30 + 20 * turn, 300 + turn);
        format!("{{ at = '{at}m', kind = 'file', size = {size}, version = {version}, {nodes} }},")
    };
    let files = [
        (u32::MAX, "nodes = ['n1', 'n2']"),
        (5, "nodes = 'n1'"),
        (6, "nodes = ['n1', 'n2', 'n3']"),
        (6, "nodes = ['n1', 'n2', 'n3']"),
        (4, "nodes = ['n1', 'n2', 'n3']"),
    ];
    let updates = format!(
        "updates=[{}]",
        String::from_iter((0..).zip(files).map(file))
    );
    let restart = "faults=[{ kind = 'node-off', at = '65m', for = '1s' }]";
    let summary = simulate(SITE, &[&updates, restart, "drain=20m"]);
    let statuses: [&[&str]; 5] = [
        &["received"; 2],
        &["received"],
        &["received"; 3],
        &["received"; 3],
        &["newer version"; 3],
    ];
    for (update, statuses) in summary.updates.iter().zip(statuses) {
        assert_statuses(update, statuses);
    }
}

/// For each seed, updates a site with two gateways in range of each other, under restarts and
/// replacements at random times.
fn update_under_faults(seeds: impl IntoIterator<Item = u64>) {
    for seed in seeds {
        let mut random = Rand32::new(seed);
        let mut faults = String::new();
        for turn in 0..3 {
            let (at, length) = (
                1800 + 600 * turn + random.rand_range(0..290),
                random.rand_range(1..300),
            );
            let (gateway, node) = (random.rand_range(0..2), random.rand_range(1..5));
            let gateway = ["gateway", "gateway2"][gateway as usize];
            let what = match random.rand_range(0..3) {
                0 => format!("kind = 'gateway-off', gateways = '{gateway}'"),
                1 => format!("kind = 'gateway-replace', gateways = '{gateway}'"),
                _ => format!("kind = 'node-off', nodes = 'n{node}'"),
            };
            faults += &format!("{{ {what}, at = '{at}s', for = '{length}s' }},");
        }
        let chosen = ["", ", nodes = ['n1', 'n4']"][(seed % 2) as usize];
        let text = format!(
            "seed = {seed}
             duration = '150m'
             drain = '0s'
             radio.loss = 0.1
             gateways = [{{}}, {{ position = '1800m' }}]
             nodes = [{{ count = 2, interval = '2m' }}, {{ count = 2, near = 'gateway2' }}]
             updates = [{{ at = '30m', size = 8000{chosen} }}]
             faults = [{faults}]"
        );
        let summary = simulate(&text, &[]);
        let update = &summary.updates[0];
        assert_reports_are_true(update, &text);
        let expected = if chosen.is_empty() {
            [2; 4]
        } else {
            [2, 1, 1, 2]
        };
        assert_eq!(versions(&summary), expected, "{text}\n{update:#?}");
        assert_eq!(update.succeeded, update.nodes.len(), "{text}\n{update:#?}");
    }
}

#[test]
fn an_update_survives_restarts_and_replacements_and_reaches_only_its_nodes() {
    update_under_faults(0..2);
}

#[test]
fn a_node_that_joins_the_farther_gateway_still_receives_its_bitmaps() {
    update_under_faults([76, 131]);
}

#[test]
#[ignore = "long"]
fn an_update_survives_two_hundred_sequences_of_restarts_and_replacements() {
    update_under_faults(2..200);
}
