//! Files and firmware by multicast.

use lora_icn_sim::Summary;
use lora_icn_sim::summary::UpdateSummary;

use crate::{assert_nothing_lost, simulate};

const SITE: &str = "
    duration = '2h'
    drain = '2h'
    radio.loss = 0.1
    nodes = [{ count = 3, interval = '2m' }]
    updates = [{ at = '30m', size = 30000 }]
";

const INSTALLED: &str = "runs the new image";

/// Each node's last word has the words that are given for it.
#[track_caller]
fn assert_words(update: &UpdateSummary, expected: &[&str]) {
    let agree = (update.nodes.values().zip(expected)).all(|(word, it)| word.contains(it));
    let is_whole = update.nodes.len() == expected.len() && update.finished_s.is_some();
    assert!(agree && is_whole, "{update:#?}");
}

fn versions(summary: &Summary) -> Vec<u32> {
    summary.nodes.iter().flat_map(|it| it.firmware).collect()
}

#[test]
fn keys_settings_and_the_backlog_survive_an_update() {
    let settings = [
        "commands=[{ at = '20m', nodes = 'n1', set = 'interval=10m' }]",
        "nodes.1.interval=10s",
    ];
    let summary = simulate(SITE, &settings);
    assert_words(&summary.updates[0], &[INSTALLED; 4]);
    assert_eq!(
        (summary.updates[0].received, versions(&summary)),
        (4, vec![2; 4])
    );
    assert_nothing_lost(&summary, "an update");
    assert!(summary.nodes[0].produced < 20, "{:?}", summary.nodes[0]);
    assert_eq!(summary.counters["node"]["handshakes"], 4);
}

#[test]
fn a_file_of_any_size_goes_only_to_the_chosen_nodes() {
    for size in [64, 100, 101, 12_800, 12_801, 196_608] {
        let update =
            format!("{{ at = '30m', kind = 'file', size = {size}, nodes = ['n1', 'n3'] }}");
        let summary = simulate(SITE, &[&format!("updates=[{update}]"), "duration=1h"]);
        assert_words(&summary.updates[0], &["received"; 2]);
        assert_eq!(summary.updates[0].received, 2, "{size} bytes");
        assert_eq!(summary.counters["node"]["dropped_blocks"], 0);
        assert_eq!(versions(&summary), [1; 3]);
        assert_nothing_lost(&summary, &update);
    }
}

#[test]
fn an_image_arrives_at_every_spreading_factor() {
    let slow = [
        "nodes.interval=30m",
        "updates.size=3000",
        "updates.at=4h",
        "duration=12h",
    ];
    for sf in 8..=12 {
        let sf = format!("radio.sf={sf}");
        let summary = simulate(SITE, &[&slow[..], &[&sf, "drain=6h"]].concat());
        assert_words(&summary.updates[0], &[INSTALLED; 3]);
        assert_nothing_lost(&summary, &sf);
    }
}

#[test]
fn older_damaged_and_wrongly_signed_images_are_refused_and_a_sound_one_still_taken() {
    let updates = "updates=[{ at = '30m', size = 3000, version = 0 },
        { at = '31m', size = 3000, version = 1 },
        { at = '32m', size = 3000, flaw = 'signature' },
        { at = '33m', size = 3000, flaw = 'content' },
        { at = '34m', size = 3000, nodes = 'n1' }]";
    let summary = simulate(SITE, &[updates]);
    let words = ["newer version", "already", "not signed", "does not match"];
    for (update, word) in summary.updates.iter().zip(words) {
        assert_words(update, &[word; 3]);
        assert_eq!(update.received, 0);
    }
    assert_words(&summary.updates[4], &[INSTALLED]);
    assert_eq!(versions(&summary), [2, 1, 1]);
    assert_nothing_lost(&summary, "refused images");
}

#[test]
fn an_image_that_cannot_rejoin_is_rolled_back_with_no_reading_lost() {
    let summary = simulate(SITE, &["nodes.1.bad_version=2"]);
    let words = [INSTALLED, INSTALLED, INSTALLED, "went back"];
    assert_words(&summary.updates[0], &words);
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
        assert_words(update, &[INSTALLED; 3]);
        // Starting over would cost again all that had been sent, besides what was missed.
        assert!(update.airtime_s < 1.5 * whole.airtime_s, "{update:?}");
        assert_nothing_lost(&summary, kind);
    }
}

#[test]
fn after_a_power_cut_at_any_step_a_node_runs_the_image_that_the_sender_is_told() {
    let small = [
        "updates.0.size=3000",
        "nodes.count=6",
        "duration=1h",
        "radio.loss=0",
    ];
    let end = simulate(SITE, &small).updates[0].finished_s.unwrap() as usize;
    let mut installed = 0;
    for after in (0..end).step_by(end / 16) {
        let fault = format!(
            "{{ kind = 'node-off', at = '{}s', for = '1s' }}",
            1800 + after
        );
        let faults = format!("faults=[{fault}]");
        let summary = simulate(SITE, &[&small[..], &["drain=20m", &faults]].concat());
        for node in &summary.nodes {
            let word = &summary.updates[0].nodes[&node.name];
            match node.firmware {
                Some(2) => assert!(word == INSTALLED, "{word}: {fault}"),
                _ => assert!(word.contains("went back"), "{word}: {fault}"),
            }
        }
        installed += summary.updates[0].succeeded;
        assert_nothing_lost(&summary, &fault);
    }
    assert!(installed > 6 * 8, "{installed}");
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
    let words = [INSTALLED, "fell silent", "is not registered"];
    assert_words(&summary.updates[0], &words);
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
        assert_words(&summary.updates[0], &[INSTALLED; 5]);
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
    assert_words(update, &[INSTALLED; 20]);
    // Until all of 20 nodes have it, a block would be sent 2.07 times on average.
    assert!(update.airtime_s < 1.7 * update.once_s, "{update:?}");
    let error = update.estimated_s.unwrap() / update.received_s.unwrap() - 1.0;
    assert!(error.abs() < 0.2, "{update:?}");
    assert_nothing_lost(&summary, "20 nodes");
}
