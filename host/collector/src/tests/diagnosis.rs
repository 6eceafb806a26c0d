use icn_dsme::ResetCause;

use super::*;
use crate::status::Device;

const HOUR: i64 = 3600;

/// The state and the findings' codes of each device, gateways first.
fn verdicts(status: &Status) -> Vec<String> {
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

/// A gateway and two nodes, all of which report after one hour.
fn site() -> Site {
    let mut site = Site::new();
    site.gateway_reports(HOUR, 30);
    site.report(HOUR, "n2", 0, &health(3600, 0..0));
    site.report(HOUR, "n10", 0, &health(3600, 0..0));
    site
}

#[test]
fn a_node_that_falls_silent_alone_is_explained_by_its_last_report() {
    type Change = fn(&mut Health, &mut Quality);
    let cases: [(Change, &str); 10] = [
        (|_, _| {}, "unexplained"),
        (|it, _| it.supply_mv = Some(2200), "low_supply"),
        (|it, _| it.boot = 4, "resets"),
        (|it, _| it.boot = 3, "unexplained"),
        (|it, _| it.reset_cause = ResetCause::Watchdog, "resets"),
        (|it, _| it.sensor_failures = 5, "sensor"),
        (|_, it| it.snr_db = -18, "weak_signal"),
        (|it, _| it.missed_beacons = 40, "missed_beacons"),
        (|it, _| it.missed_beacons = 20, "unexplained"),
        (|it, _| it.backlog = 50, "backlog"),
    ];
    for (change, code) in cases {
        let (mut site, mut last) = (site(), health(7200, 0..0));
        change(&mut last, &mut site.quality);
        site.report(2 * HOUR, "n2", 1, &last);
        site.quality = Site::new().quality;
        site.arrive(3 * HOUR, temp("n10", 0, utc(3 * HOUR)));
        let status = site.status(3 * HOUR);
        assert_eq!(
            verdicts(&status),
            ["gw well", &format!("n2 silent {code}"), "n10 well"]
        );
        assert!(!status.is_well());
    }
}

#[test]
fn nodes_that_fall_silent_together_point_at_their_gateway() {
    let site = site();
    assert!(site.status(HOUR + 300).is_well());
    assert_eq!(
        verdicts(&site.status(HOUR + 301)),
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
    for (fault, code) in [
        ("alive_ms = NULL", "collector_stopped"),
        ("alive_ms = alive_ms - 60000", "collector_stopped"),
        ("links_down = 1", "wire_down"),
        ("started_ms = alive_ms - 5000", "collector_starting"),
    ] {
        let site = site();
        site.status(2 * HOUR);
        site.database
            .sql
            .execute(&format!("UPDATE collector SET {fault}"), [])
            .unwrap();
        let status = Status::read(&site.database, at(2 * HOUR)).unwrap();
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
    last.lease = dsme_lora::Lease::from_bytes(&[0x10, 3, 20, 0, 0, 0, 0]);
    site.report(HOUR, "n2", 1, &last);
    assert_eq!(verdicts(&site.status(HOUR + 1950))[1], "n2 well");
    assert!(verdicts(&site.status(HOUR + 1970))[1].starts_with("n2 silent"));
}
