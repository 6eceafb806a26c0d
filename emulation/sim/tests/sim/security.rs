//! Tests sites with intruders and unauthorised nodes. Where possible, the same scenario also runs
//! without security, to show that the attack then does harm.

use lora_icn_sim::{Report, Summary};

use crate::{assert_nothing_lost, frames, is_legal, report, simulate};

const SITE: &str = r#"
    duration = "90m"
    drain = "30m"
    nodes = [{ count = 3, jitter = "10s" }, { count = 1, mode = "pull", jitter = "10s" }]
"#;
/// The number of nodes in `SITE`. A node that a test adds has this index.
const HONEST: usize = 4;

const OPEN: &str = "protocol.security=false";

/// Runs the site with security, and then without.
fn with_and_without_security(settings: &[&str]) -> [Summary; 2] {
    [settings, &[settings, &[OPEN]].concat()].map(|settings| simulate(SITE, settings))
}

/// Returns a counter. `name` is the part and the counter, as in `gateway.handshakes`.
fn count(summary: &Summary, name: &str) -> u64 {
    let (part, name) = name.split_once('.').unwrap();
    summary.counters[part][name]
}

/// Asserts that the honest nodes kept sampling, that each of their readings arrived once, and that
/// nothing else arrived.
#[track_caller]
fn assert_harmless(summary: &Summary) {
    let honest = &summary.nodes[..HONEST];
    for node in honest {
        assert!(
            node.produced >= 60 && node.delivered == node.produced,
            "{node:?}"
        );
    }
    assert_eq!(
        (summary.wrong, summary.duplicates, summary.reused_names),
        (0, 0, 0)
    );
    assert!(summary.sample_time.max_error_s.unwrap() <= 1.0);
    assert!(is_legal(summary), "{:?}", summary.duty);
}

#[track_caller]
fn assert_refused(summary: &Summary, why: &str) {
    let outsider = &summary.nodes[HONEST];
    assert!(
        (outsider.refusal.as_ref()).is_some_and(|refusal| refusal.contains(why)),
        "{outsider:?}"
    );
}

/// Returns the time in seconds of the first beacon under each group key, with the key's index.
fn group_keys(report: &Report) -> Vec<(f64, u8)> {
    let beacons = frames(report).into_iter().filter(|(_, it)| it[0] & 7 == 0);
    let mut indices = Vec::from_iter(beacons.map(|(at, beacon)| (at, beacon[12])));
    indices.dedup_by_key(|(_, index)| *index);
    indices
}

#[test]
fn an_unlisted_node_is_refused() {
    let [secured, open] = with_and_without_security(&["nodes.2.listed=false"]);
    assert_harmless(&secured);
    assert_refused(&secured, "not on the site's list");
    assert!(count(&secured, "gateway.refused_nodes") > 1);
    assert_eq!(count(&secured, "gateway_mac.associations"), HONEST as u64);
    assert_eq!(secured.joined, HONEST);
    assert!(open.nodes[HONEST].delivered > 60);
}

#[test]
fn a_node_cannot_take_anothers_name_even_if_it_comes_first() {
    for (listed, why, counter) in [
        ("true", "another name", "gateway.refused_registrations"),
        ("false", "not on the site's list", "gateway.refused_nodes"),
    ] {
        let listed = format!("nodes.2.listed={listed}");
        let [secured, open] =
            with_and_without_security(&["nodes.0.start=10m", "nodes.2.claims=n1", &listed]);
        assert_harmless(&secured);
        assert_refused(&secured, why);
        assert!(count(&secured, counter) > 1);
        assert_eq!(secured.joined, HONEST);
        assert!(open.wrong > 60 && open.nodes[0].joined_s.is_none());
    }
}

#[test]
fn a_revoked_node_is_shut_out_and_the_others_change_keys_without_rejoining() {
    for settings in [
        ["radio.loss=0", "seed=1"],
        ["radio.loss=0.1", "seed=1"],
        ["radio.loss=0.1", "seed=2"],
        ["radio.loss=0.1", "seed=3"],
    ] {
        let revoke = [
            "nodes.2.count=1",
            "faults=[{kind='revoke', at='20m', nodes='n5'}]",
        ];
        let report = report(SITE, &[revoke, settings].concat());
        let summary = &report.summary;
        assert_harmless(summary);
        assert_refused(summary, "revoked");
        assert_eq!(count(summary, "gateway.refused_nodes"), 1);
        let revoked = &summary.nodes[HONEST];
        let minutes_listed = 20.0 - revoked.joined_s.unwrap() / 60.0;
        assert!(revoked.produced > 60, "{revoked:?}");
        assert!(
            (1..=minutes_listed as u64).contains(&revoked.delivered),
            "{revoked:?}"
        );

        let [(_, 1), (changed_s, 2)] = group_keys(&report)[..] else {
            panic!("{:?}", group_keys(&report));
        };
        assert!((50.0..52.0).contains(&(changed_s / 60.0)), "{changed_s}");
        assert_eq!(
            count(summary, "gateway_mac.associations"),
            5,
            "{settings:?}"
        );
    }
}

#[test]
fn a_spare_gateway_admits_the_listed_nodes_but_not_a_revoked_one() {
    // The node is off during the revocation, so the old gateway cannot tell it.
    let faults = "faults=[{kind='node-off', at='19m', for='21m', nodes='n5'}, \
                  {kind='revoke', at='20m', nodes='n5'}, {kind='gateway-replace', at='30m'}]";
    let [secured, open] = with_and_without_security(&["nodes.2.count=1", faults]);
    assert_harmless(&secured);
    assert_refused(&secured, "revoked");
    assert_eq!(count(&secured, "gateway.handshakes"), 5 + HONEST as u64);
    assert!(secured.nodes[HONEST].delivered < 19);
    assert!(open.nodes[HONEST].delivered > 60);
}

#[test]
fn restarts_of_either_side_need_no_new_handshake() {
    let faults = "faults=[{kind='gateway-off', at='20m', for='1m', every='40m'}, \
                  {kind='node-off', at='40m', for='5s', every='40m'}]";
    let summary = simulate(SITE, &[faults]);
    assert_nothing_lost(&summary, "restarts");
    assert_eq!(count(&summary, "gateway.handshakes"), HONEST as u64);
    assert_eq!(count(&summary, "gateway.resumptions"), 4 * HONEST as u64);
}

#[test]
fn replayed_frames_are_refused() {
    let [secured, open] =
        with_and_without_security(&["intruders=[{kind='replay', at='10m', chance=0.1}]"]);
    assert_harmless(&secured);
    assert!(count(&secured, "gateway_mac.replays") > 20);
    assert!(count(&secured, "node_mac.replays") > 20);
    assert_eq!(count(&secured, "gateway_mac.associations"), HONEST as u64);
    assert!(count(&open, "gateway_mac.associations") > 4 * HONEST as u64);
}

#[test]
fn altered_frames_are_refused() {
    // An altered handshake message makes the handshake start over, so joining takes longer.
    let altering = "intruders.kind=alter-frames";
    let [secured, open] =
        with_and_without_security(&["duration=150m", "nodes.payload=20", altering]);
    assert_harmless(&secured);
    assert!(count(&secured, "gateway_mac.unauthentic") > 20);
    assert!(count(&secured, "node_mac.unauthentic") > 20);
    assert!(open.wrong > 5);
}

#[test]
fn a_forged_beacon_acknowledges_nothing() {
    let [secured, open] =
        with_and_without_security(&["radio.loss=0.15", "intruders.kind=forge-beacons"]);
    assert_harmless(&secured);
    assert!(count(&secured, "node_mac.unauthentic") > 20);
    // A reading that is acknowledged without having arrived stays lost until the sink notices the
    // gap.
    assert_eq!(count(&secured, "gateway.resend_requests"), 0);
    assert!(count(&open, "gateway.resend_requests") > 0);
    assert_eq!(count(&open, "node_mac.malformed"), 0);
}

#[test]
fn a_forged_acknowledgement_on_the_air_is_refused() {
    let [secured, open] =
        with_and_without_security(&["mapping.data_up=cap", "intruders.kind=forge-mac-acks"]);
    assert_harmless(&secured);
    assert!(count(&secured, "node_mac.unauthentic") > 50);
    assert_eq!(count(&secured, "gateway.resend_requests"), 0);
    assert!(count(&open, "gateway.resend_requests") > 0 || open.delivered < open.produced);
}

#[test]
fn a_forged_acknowledgement_on_the_wire_is_refused() {
    let [secured, open] = with_and_without_security(&[
        "intruders=[{kind='forge-sink-acks', at='70m', for='30m', chance=1}]",
    ]);
    assert_harmless(&secured);
    let forged = count(&secured, "intruders.packets");
    assert!(forged > 50 && count(&secured, "gateway.unauthentic") == forged);
    assert!(open.delivered + 50 < open.produced);
}

#[test]
fn data_that_is_altered_on_the_wire_is_refused() {
    // The second tap also alters the gateway's certificate, which the forwarder then caches.
    for tap in ["at='5m'", "chance=1, for='15m'"] {
        let [secured, open] =
            with_and_without_security(&[&format!("intruders=[{{kind='alter-data', {tap}}}]")]);
        assert_harmless(&secured);
        assert!(count(&secured, "sink.unauthentic") > 10);
        assert!(count(&secured, "consumer.unauthentic") > 5);
        assert!(open.wrong > 10);
    }
}

#[test]
fn nodes_turn_from_a_false_gateway_to_the_true_one() {
    let [secured, open] = with_and_without_security(&[
        "duration=3h",
        "gateway.start=5m",
        "intruders.kind=false-gateway",
    ]);
    assert_harmless(&secured);
    assert!(count(&secured, "node.false_gateways") >= HONEST as u64);
    assert_eq!(count(&secured, "intruders.registrations"), 0);
    assert_eq!(count(&secured, "intruders.readings"), 0);
    assert!(count(&open, "intruders.readings") > 200 && open.delivered == 0);
}

#[test]
fn a_flood_of_join_attempts_admits_nobody_and_stops_nobody() {
    let flood = "intruders=[{kind='join-flood', at='10m', for='1h'}]";
    let [secured, open] = with_and_without_security(&[flood, "nodes.2.start=30m"]);
    assert_harmless(&secured);
    assert!(count(&secured, "intruders.frames") > 1500);
    assert!(count(&secured, "gateway_mac.refused_associations") > 500);
    assert!(
        secured.latency_s.max.unwrap() < 180.0,
        "{:?}",
        secured.latency_s
    );
    // The flood can keep a new node from joining, but only while it lasts.
    assert!(secured.nodes[HONEST].joined_s.unwrap() < 80.0 * 60.0);
    assert_eq!(count(&secured, "gateway_mac.associations"), 5);
    assert!(count(&open, "gateway_mac.associations") > 100);
}

#[test]
fn nodes_that_sign_deliver_by_push_and_pull() {
    let large = [
        "nodes.payload=1024",
        "nodes.interval=30m",
        "duration=3h",
        "drain=2h",
    ];
    for size in [&["nodes.interval=2m"][..], &large] {
        let summary = simulate(
            SITE,
            &[&["nodes.sign=node", "radio.loss=0.1"], size].concat(),
        );
        assert_nothing_lost(&summary, "sign = node");
        assert!(summary.nodes.iter().all(|node| node.delivered >= 4));
        // The consumer and the sink would not accept a gateway's signature for these nodes.
        for counter in [
            "gateway.unsigned_readings",
            "sink.overruled",
            "consumer.unauthentic",
        ] {
            assert_eq!(count(&summary, counter), 0, "{counter}");
        }
    }
}
