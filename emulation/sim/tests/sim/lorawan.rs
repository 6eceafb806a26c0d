//! Tests the LoRaWAN model that LoRa-ICN is compared with.

use lora_icn_sim::Summary;

use crate::{files, is_legal, report, simulate};

const ALOHA: &str = r#"
    network = "lorawan"
    duration = "4h"
    radio.capture_db = "off"
    lorawan.channels = 1
    nodes = [{ count = 300, interval = "60s", arrivals = "exponential", distance = ["50m", "1km"] }]
"#;

/// The airtime of a 4-byte reading, which makes a frame of 17 bytes.
const AIRTIME_S: f64 = 0.051456;

fn share_delivered(summary: &Summary) -> f64 {
    summary.delivered as f64 / summary.produced as f64
}

/// Compares delivery with pure ALOHA's for each number of nodes and of channels.
fn assert_delivery_follows_aloha(sites: [(u32, u32); 2]) {
    for (nodes, channels) in sites {
        let settings = [
            format!("nodes.count={nodes}"),
            format!("lorawan.channels={channels}"),
        ];
        let summary = simulate(ALOHA, &[&settings[0], &settings[1]]);
        let load = f64::from(nodes - 1) * AIRTIME_S / 60.0 / f64::from(channels);
        let (share, expected) = (share_delivered(&summary), (-2.0 * load).exp());
        assert!(
            (share - expected).abs() < 0.01,
            "{settings:?}: {share}, not {expected}"
        );
        assert_eq!((summary.wrong, summary.duplicates), (0, 0));
    }
}

#[test]
fn without_capture_delivery_follows_aloha() {
    assert_delivery_follows_aloha([(50, 1), (300, 1)]);
}

#[test]
#[ignore = "long"]
fn without_capture_a_thousand_nodes_follow_aloha() {
    assert_delivery_follows_aloha([(1000, 1), (1000, 8)]);
}

#[test]
fn capture_saves_near_nodes() {
    let [without, with] =
        ["off", "6"].map(|db| simulate(ALOHA, &[&format!("radio.capture_db={db}")]));
    assert!(share_delivered(&with) > share_delivered(&without) + 0.03);
}

#[test]
fn confirmed_frames_are_resent_until_acknowledged() {
    let lossy = ["nodes.count=5", "radio.loss=0.2", "wire.loss=0.02"];
    let unconfirmed = simulate(ALOHA, &lossy);
    let confirmed = simulate(ALOHA, &[&lossy[..], &["lorawan.confirmed=true"]].concat());
    assert!((0.72..0.81).contains(&share_delivered(&unconfirmed)));
    assert_eq!(confirmed.delivered, confirmed.produced);
    assert!(confirmed.redundant > 0 && confirmed.duplicates == 0);
}

#[test]
fn acknowledgements_run_out_at_the_duty_limit() {
    let summary = simulate(
        ALOHA,
        &[
            "lorawan.confirmed=true",
            "lorawan.channels=8",
            "nodes.count=112",
        ],
    );
    assert!(is_legal(&summary), "{:?}", summary.duty);
    assert!(
        summary
            .duty
            .iter()
            .all(|band| band.gateway > 0.95 * band.limit)
    );
    assert!(summary.counters["lorawan"]["acknowledgements_dropped"] > 0);
}

#[test]
fn a_node_pays_for_its_uplink_and_two_empty_windows() {
    let summary = simulate(ALOHA, &["nodes.count=1", "nodes.arrivals=periodic"]);
    let windows_s = 6.0 * (0.001024 + 0.032768);
    let charge_mc = AIRTIME_S * 29.0 + windows_s * 11.5 + 0.003 * 1.6 + 0.006 * 3.3;
    let expected_mw = 3.3 * (charge_mc / 60.0 + 0.0035);
    assert!((summary.node_power_mw.mean.unwrap() / expected_mw - 1.0).abs() < 0.005);
}

#[test]
fn what_is_sent_during_an_outage_is_lost() {
    for kind in [
        "gateway-off",
        "wire-down",
        "jam",
        "forwarder-off",
        "sink-off",
    ] {
        let fault = format!("faults=[{{kind='{kind}', at='1h', for='1h'}}]");
        let summary = simulate(ALOHA, &["nodes.count=1", "nodes.arrivals=periodic", &fault]);
        assert_eq!((summary.produced, summary.delivered), (240, 180), "{kind}");
    }
}

#[test]
fn the_same_seed_gives_the_same_files() {
    let run = |seed| {
        files(&report(
            ALOHA,
            &["duration=10m", "lorawan.confirmed=true", seed],
        ))
    };
    assert!(run("seed=7") == run("seed=7"));
    assert!(run("seed=7")[1] != run("seed=8")[1]);
}
