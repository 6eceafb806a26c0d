//! Tests networks without faults, and what their summaries say.

use std::collections::HashSet;

use crate::{assert_nothing_lost, files, readings_csv, report, simulate};

const DEMO: &str = include_str!("../../../../examples/demo.toml");

/// Runs `examples/demo.toml` for this many hours, and checks the summary and every row of the
/// table of readings.
fn assert_the_demo_delivers_exactly_once(hours: u32) {
    let report = report(DEMO, &["nodes.drift_ppm=20", &format!("duration={hours}h")]);
    let summary = &report.summary;
    assert_nothing_lost(summary, "the demo");
    assert_eq!(summary.joined, 14);
    for node in &summary.nodes {
        let minutes = (summary.duration_s - node.joined_s.unwrap()) / 60.0;
        assert!(
            minutes > f64::from(hours * 60 - 20) && (node.produced as f64 - minutes).abs() < 2.0,
            "{node:?}"
        );
    }
    assert!(summary.wait_error_s.min.unwrap() >= 0.0, "a WAIT was early");

    let table = readings_csv(&report);
    assert!(table.starts_with("name,produced_s,delivered_s,produced_hex,delivered_hex"));
    let mut names = HashSet::new();
    for row in table.lines().skip(1) {
        let cells: Vec<_> = row.split(',').collect();
        assert!(
            cells[0].starts_with("/lora/n") && names.insert(cells[0]),
            "{row}"
        );
        assert!(
            cells[1].parse::<f64>().unwrap() < cells[2].parse().unwrap(),
            "{row}"
        );
        assert!(cells[3].len() == 8 && cells[3] == cells[4], "{row}");
    }
    assert_eq!(names.len() as u64, summary.produced);
}

#[test]
fn a_mixed_network_delivers_every_reading_exactly_once() {
    assert_the_demo_delivers_exactly_once(3);
}

#[test]
#[ignore = "long"]
fn a_mixed_network_delivers_every_reading_of_a_day_exactly_once() {
    assert_the_demo_delivers_exactly_once(24);
}

#[test]
fn the_same_seed_gives_the_same_bytes() {
    let faults =
        "faults=[{kind='gateway-off', at='20m', for='5m'}, {kind='node-off', at='40m', for='1m'}]";
    let run = |seed| {
        files(&report(
            DEMO,
            &[
                "duration=1h",
                "radio.loss=0.1",
                "wire.loss=0.05",
                faults,
                seed,
            ],
        ))
    };
    let first = run("seed=7");
    assert!(first == run("seed=7"));
    assert!(
        first
            .iter()
            .zip(&run("seed=8"))
            .all(|(one, other)| one != other)
    );
}

#[test]
fn pull_requests_survive_radio_and_wire_loss() {
    let summary = simulate(
        DEMO,
        &[
            "nodes.0.count=2",
            "duration=6h",
            "drain=1h",
            "radio.loss=0.2",
            "wire.loss=0.05",
        ],
    );
    assert_nothing_lost(&summary, "lossy links");
    assert!(
        summary.nodes.iter().all(|node| node.produced > 200),
        "{:?}",
        summary.nodes
    );
}

#[test]
fn a_kilobyte_arrives_in_fragments() {
    let large = [
        "duration=6h",
        "drain=2h",
        "nodes.count=2",
        "nodes.payload=1024",
        "nodes.interval=30m",
    ];
    for loss in ["radio.loss=0", "radio.loss=0.1"] {
        assert_nothing_lost(&simulate(DEMO, &[&large[..], &[loss]].concat()), loss);
    }
}

#[test]
fn every_spreading_factor_delivers_within_the_duty_limit() {
    for sf in 7..=12 {
        let sf = format!("radio.sf={sf}");
        let summary = simulate(
            DEMO,
            &[
                &sf,
                "duration=12h",
                "drain=2h",
                "nodes=[{count=5, interval='15m'}]",
            ],
        );
        assert_nothing_lost(&summary, &sf);
        assert_eq!(summary.joined, 5, "{sf}");
    }
}

#[test]
fn a_node_out_of_range_joins_only_at_a_higher_spreading_factor() {
    let nodes = "nodes=[{distance='1km', interval='15m'}, {distance='3km', interval='15m'}]";
    let joined = |sf| simulate(DEMO, &["duration=2h", nodes, sf]).joined;
    assert_eq!([joined("radio.sf=7"), joined("radio.sf=9")], [1, 2]);
}

#[test]
fn a_node_produces_only_between_its_start_and_its_leaving() {
    let summary = simulate(
        include_str!("../../../../examples/join-and-leave.toml"),
        &[],
    );
    let visitor = &summary.nodes[3];
    assert!(visitor.joined_s.unwrap() > 1200.0);
    assert_eq!(
        visitor.produced,
        ((3000.0 - visitor.joined_s.unwrap()) / 60.0) as u64
    );
    assert!(visitor.delivered + 1 >= visitor.produced);
}

#[test]
fn power_follows_the_constants_that_the_scenario_gives() {
    let node = |settings: &[&str]| {
        simulate(DEMO, &[&["duration=1h", "nodes=[{}]"], settings].concat())
            .nodes
            .remove(0)
    };
    let (usual, changed) = (
        node(&[]),
        node(&["energy.transmit_ma=58", "energy.sleep_ua=0"]),
    );
    let transmit_mw = usual.transmit_s * 29.0 * 3.3 / usual.window_s;
    let expected_mw = usual.power_mw.unwrap() + transmit_mw - 0.0035 * 3.3;
    assert!((changed.power_mw.unwrap() - expected_mw).abs() < 1e-5);
}

const OUT_OF_RANGE: &str = "
    duration = '1h'
    nodes = [{ count = 2 }, { count = 3, distance = '50km' }, { count = 20, listed = false }]
";

#[test]
fn the_summary_names_every_node_that_never_joined_with_its_cause() {
    let report = crate::report(OUT_OF_RANGE, &["nodes.2.count=1"]);
    let text = report.to_string();
    let headline = text.lines().next().unwrap();
    assert!(
        headline.ends_with("4 of 6 nodes never joined (n3, n4, n5, n6)"),
        "{text}"
    );
    assert!(
        text.contains("3 never joined, out of range") && !text.contains("100 %"),
        "{text}"
    );
    assert!(text.contains("1 never joined, refused"), "{text}");
    assert_eq!(report.summary.unjoined, 4);

    let text = crate::report(OUT_OF_RANGE, &[]).to_string();
    let words = Vec::from_iter(text.split([' ', ',', '\n']));
    assert!(
        (3..=25).all(|node| words.contains(&&*format!("n{node}"))),
        "{text}"
    );
}

#[test]
fn requests_that_a_dead_pull_node_leaves_unmade_count_against_delivery() {
    let settings = [
        "nodes=[{mode='pull'}]",
        "duration=2h",
        "faults=[{kind='node-off', at='1h'}]",
    ];
    for persistent in ["consumer.persistent=true", "consumer.persistent=false"] {
        let report = crate::report(crate::SMALL, &[&settings[..], &[persistent]].concat());
        let (summary, text) = (&report.summary, report.to_string());
        let due = summary.produced + summary.skipped;
        assert!(
            (117..=120).contains(&due) && summary.delivered < 60,
            "{text}"
        );
        assert!(
            text.contains(&format!("{} of {due} delivered (4", summary.delivered)),
            "{text}"
        );
        assert_eq!(summary.nodes[0].skipped, summary.skipped);
    }
}

#[test]
fn a_ninth_gateway_is_refused_with_the_limit() {
    let nine = format!("gateways=[{}]", "{},".repeat(9));
    let error = crate::parse(crate::SMALL, &[&nine]).unwrap_err();
    assert!(
        error.key == "gateways" && error.cause.contains("the limit is 8"),
        "{error}"
    );
}
