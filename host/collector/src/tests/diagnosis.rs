//! Tests the verdicts of `status` on hand-made histories.

use icn_dsme::ResetCause;

use super::*;
use crate::DeviceList;
use crate::status::model::Device;

const HOUR: i64 = 3600;

/// Returns the state and the finding codes of each device, gateways first.
pub(super) fn verdicts(status: &Status) -> Vec<String> {
    let gateways = status.gateways.iter().map(|gateway| &gateway.device);
    let line = |Device { name, verdict, .. }: &Device| {
        let codes = verdict
            .findings
            .iter()
            .map(|finding| format!(" {}", finding.code));
        format!(
            "{name} {}{}",
            verdict.state.name(),
            String::from_iter(codes)
        )
    };
    gateways
        .chain(status.nodes.iter().map(|node| &node.device))
        .map(line)
        .collect()
}

/// Creates a site with a gateway and two nodes, all of which report after one hour.
pub(super) fn site() -> Site {
    let mut site = Site::new();
    site.gateway_reports(HOUR, 30);
    site.report(HOUR, "n2", 0, &health(3600, 0..0));
    site.report(HOUR, "n10", 0, &health(3600, 0..0));
    site
}

#[test]
fn a_node_that_falls_silent_alone_is_explained_by_its_last_report() {
    type Change = fn(&mut NodeHealth, &mut LinkQuality);
    let cases: [(Change, &str); 10] = [
        (|_, _| {}, "unexplained"),
        (|it, _| it.supply_mv = Some(2200), "low_supply"),
        (|it, _| it.boot = 4, "resets"),
        (|it, _| it.boot = 3, "unexplained"),
        (|it, _| it.reset_cause = ResetCause::Watchdog, "resets"),
        (|it, _| it.sensor_failures = 5, "unexplained sensor"),
        (|_, it| it.snr_db = -18, "unexplained weak_signal"),
        (|it, _| it.missed_beacons = 40, "unexplained missed_beacons"),
        (|it, _| it.missed_beacons = 20, "unexplained"),
        (|it, _| it.backlog = 50, "unexplained backlog"),
    ];
    for (change, code) in cases {
        let (mut site, mut last) = (site(), health(7200, 0..0));
        change(&mut last, &mut site.quality);
        site.report(2 * HOUR, "n2", 1, &last);
        site.quality = Site::new().quality;
        for (number, time) in (0..).zip([2 * HOUR + 90, 2 * HOUR + 200, 3 * HOUR]) {
            site.arrive(time, temp("n10", number, utc(time)));
        }
        let status = site.status(3 * HOUR);
        assert_eq!(
            verdicts(&status),
            ["gw well", &format!("n2 silent {code}"), "n10 well"]
        );
        assert!(!status.is_well());
    }
}

#[test]
fn a_closing_report_does_not_hide_that_a_node_has_fallen_silent() {
    let ordinary = health(3600, 0..0);
    let closing = NodeHealth {
        is_previous: true,
        ..health(3610, 0..0)
    };
    let (first, second) = ((HOUR, 0, &ordinary), (HOUR + 10, 1, &closing));
    for arrivals in [[first, second], [second, first]] {
        let mut site = Site::new();
        for (time, number, report) in arrivals {
            site.report(time, "n1", number, report);
        }
        site.gateway_reports(HOUR + 900, 30);
        let status = site.status(HOUR + 900);
        assert_eq!(status.nodes[0].interval_s, 60.0);
        assert!(verdicts(&status)[1].starts_with("n1 silent"));
    }
}

#[test]
fn nodes_that_fall_silent_together_point_at_their_gateway() {
    let site = site();
    assert!(site.status(HOUR + 300).is_well());
    assert_eq!(
        verdicts(&site.status(HOUR + 301)),
        [
            "gw well",
            "n2 silent gateway_unheard",
            "n10 silent gateway_unheard"
        ]
    );
    assert_eq!(
        verdicts(&site.status(HOUR + 361)),
        [
            "gw silent gateway_silent",
            "n2 silent gateway_silent",
            "n10 silent gateway_silent"
        ]
    );
}

#[test]
fn a_node_that_fell_silent_before_its_gateway_is_not_excused_by_it() {
    let mut site = site();
    site.arrive(2 * HOUR, temp("n10", 0, utc(2 * HOUR)));
    site.gateway_reports(2 * HOUR + 100, 60);
    assert_eq!(
        verdicts(&site.status(2 * HOUR + 400)),
        [
            "gw well",
            "n2 silent unexplained",
            "n10 silent gateway_unheard"
        ]
    );
    assert_eq!(
        verdicts(&site.status(3 * HOUR)),
        [
            "gw silent gateway_silent",
            "n2 silent unexplained",
            "n10 silent gateway_silent"
        ]
    );
}

#[test]
fn a_fault_at_the_collector_is_not_blamed_on_the_network() {
    let locked = "SQLite: database is locked";
    for (fault, running, store_error, code) in [
        ("alive_ms = NULL", false, None, "collector_stopped"),
        (
            "alive_ms = alive_ms + 86400000",
            false,
            None,
            "collector_stopped",
        ),
        (
            "alive_ms = alive_ms - 60000",
            true,
            None,
            "collector_unresponsive",
        ),
        (
            "alive_ms = alive_ms - 60000",
            true,
            Some(locked),
            "cannot_store",
        ),
        ("links_down = 1", true, None, "wire_down"),
        (
            "resumed_ms = alive_ms - 5000",
            true,
            None,
            "collector_starting",
        ),
    ] {
        let site = site();
        site.status(2 * HOUR);
        site.database
            .sql
            .execute(&format!("UPDATE collector SET {fault}"), [])
            .unwrap();
        let lock_state = LockState {
            running,
            store_error: store_error.map(String::from),
        };
        let status = Status::read_with(&site.database, at(2 * HOUR), lock_state).unwrap();
        assert_eq!(
            verdicts(&status),
            ["gw", "n2", "n10"].map(|it| format!("{it} silent {code}"))
        );
    }
}

#[test]
fn a_replaced_gateway_needs_no_attention() {
    let mut site = site();
    site.gateway = "spare";
    site.arrive(2 * HOUR, temp("n2", 0, utc(2 * HOUR)));
    site.arrive(2 * HOUR, temp("n10", 0, utc(2 * HOUR)));
    let status = site.status(2 * HOUR);
    assert_eq!(
        verdicts(&status),
        ["gw unused no_nodes", "spare well", "n2 well", "n10 well"]
    );
    assert!(status.is_well());
}

#[test]
fn duty_is_that_of_the_last_hour_and_not_the_mean_since_the_start() {
    let mut site = site();
    site.gateway_reports(9 * HOUR, 270);
    site.gateway_reports(10 * HOUR, 600);
    let status = site.status(10 * HOUR);
    assert_eq!(
        status.gateways[0].health.as_ref().unwrap().hourly_airtime_s,
        330.0
    );
    assert_eq!(verdicts(&status)[0], "gw warning duty");
}

#[test]
fn a_node_without_health_reports_is_judged_by_its_own_pace() {
    let mut site = Site::new();
    for number in 0..5 {
        site.arrive(900 * i64::from(number), temp("n1", number, None));
    }
    assert_eq!(verdicts(&site.status(HOUR + 2800)), ["gw well", "n1 well"]);
    assert_eq!(
        verdicts(&site.status(HOUR + 2900))[1],
        "n1 silent gateway_unheard"
    );
}

#[test]
fn a_node_is_not_silent_while_it_waits_for_a_rare_slot() {
    let (mut site, mut last) = (site(), health(3600, 0..0));
    // One cycle in 20 is a slot every 614 s.
    last.allocation = dsme_lora::GtsAllocation::from_bytes(&[0x10, 3, 20, 0, 0, 0, 0]);
    site.report(HOUR, "n2", 1, &last);
    assert_eq!(verdicts(&site.status(HOUR + 1950))[1], "n2 well");
    assert!(verdicts(&site.status(HOUR + 1970))[1].starts_with("n2 silent"));
}

impl Site {
    fn list(&mut self, seconds: i64, gateways: &[&str], nodes: &[&str]) {
        let addresses = (1..).map(dsme_lora::ExtendedAddress);
        let list = DeviceList {
            gateways: gateways.iter().map(|it| it.to_string()).collect(),
            nodes: nodes
                .iter()
                .map(|it| it.to_string())
                .zip(addresses)
                .collect(),
        };
        let stored = self.database.store_list("lora", Some(&list), at(seconds));
        stored.unwrap();
    }
}

#[test]
fn a_listed_device_that_was_never_heard_raises_an_alarm() {
    let mut site = site();
    site.list(0, &["gw", "spare"], &["n2", "n3", "n10"]);
    let status = site.status(HOUR);
    assert_eq!(
        verdicts(&status),
        [
            "gw well",
            "spare silent never_heard",
            "n2 well",
            "n3 silent never_heard",
            "n10 well"
        ]
    );
    assert!(!status.is_well());
}

#[test]
fn a_node_that_has_left_the_list_raises_no_alarm() {
    let mut site = site();
    site.list(0, &["gw"], &["n2", "n10"]);
    // n2 is renamed to n5, and n10 is revoked.
    site.list(HOUR + 10, &["gw"], &["n5"]);
    for (number, time) in (0..).zip([HOUR + 20, 30 * HOUR]) {
        site.gateway_reports(time, 30);
        site.arrive(time, temp("n5", number, utc(time)));
        // What it sampled before the renaming still arrives under its old name.
        site.arrive(time, temp("n2", number, utc(HOUR)));
        let status = site.status(time);
        let found = verdicts(&status);
        assert_eq!(
            [&found[1], &found[3]],
            ["n2 unused retired", "n10 unused retired"]
        );
        assert!(status.is_well(), "{status}");
    }
}

#[test]
fn a_node_that_an_old_copy_of_the_list_lacks_is_not_passed_over() {
    let mut site = site();
    site.list(0, &["gw"], &["n2"]);
    assert_eq!(verdicts(&site.status(HOUR))[2], "n10 warning unlisted");
}

#[test]
fn only_retiring_a_listed_gateway_ends_its_alarm() {
    let mut site = site();
    site.list(0, &["gw", "spare"], &["n2", "n10"]);
    site.gateway = "spare";
    site.arrive(2 * HOUR, temp("n2", 0, utc(2 * HOUR)));
    assert_eq!(
        verdicts(&site.status(2 * HOUR))[0],
        "gw silent gateway_silent"
    );
    site.list(2 * HOUR, &["spare"], &["n2", "n10"]);
    assert_eq!(
        verdicts(&site.status(2 * HOUR)),
        [
            "gw unused retired",
            "spare well",
            "n2 well",
            "n10 silent gateway_retired"
        ]
    );
}

#[test]
fn a_list_of_eight_full_gateways_is_followed() {
    let mut site = site();
    let names = Vec::from_iter((1..=8192).map(|n| format!("n{n}")));
    site.list(
        0,
        &["gw"],
        &Vec::from_iter(names.iter().map(String::as_str)),
    );
    let text = site.status(HOUR).to_string();
    assert!(text.ends_with("Nodes: 2 well, 0 with a warning, 8190 silent.\n"));
}

#[test]
fn a_node_whose_readings_are_quarantined_is_not_taken_for_dead() {
    let mut site = site();
    site.list(0, &["gw"], &["n2", "n3", "n10"]);
    site.gateway_reports(2 * HOUR, 60);
    for node in ["n2", "n3"] {
        let insert = "INSERT INTO quarantine
                          (site, node, stream, number, raw, packet, reason, received_ms, gateway)
                      VALUES ('lora', ?, 'temp', 0, x'', x'', 'wrong signer', ?, 'gw')";
        (site.database.sql.execute(insert, (node, at(2 * HOUR)))).unwrap();
    }
    assert_eq!(
        verdicts(&site.status(2 * HOUR))[1..3],
        ["n2 silent quarantined", "n3 silent quarantined"]
    );
}
