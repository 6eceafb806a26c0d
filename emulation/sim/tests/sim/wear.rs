//! Tests a gateway that gets more readings than its flash could store for ten years, and the
//! estimate of that wear.

use capacity::{Estimate, FlashWear};
use lora_icn_sim::{Scenario, Summary};

use crate::{assert_nothing_lost, parse, simulate};

/// Written one by one, these readings would wear out the journal in 1.5 years. Nothing is signed,
/// which keeps the runs short.
const BUSY: &str = r#"
    duration = "1h"
    drain = "2m"
    protocol.security = false
    nodes = [{ count = 16, interval = "4s" }]
"#;

/// Returns the years that `lora-icn plan` gives for the journal, or its reason for a refusal.
fn flash_years(scenario: &Scenario) -> Result<f64, FlashWear> {
    let estimate = Estimate::new(&scenario.capacity_model(), scenario.schedule().unwrap());
    estimate.unwrap().flash_years
}

fn planned_years(settings: &[&str]) -> Result<f64, FlashWear> {
    flash_years(&parse(BUSY, settings).unwrap())
}

/// Returns the years until each of the journal's 160 pages has been erased 10,000 times, at the rate of the
/// hour that follows so many minutes of joining.
fn measured_years(settings: &[&str], joining: u32) -> f64 {
    let erases = |minutes| {
        let duration = format!("duration={minutes}m");
        let summary = simulate(BUSY, &[settings, &[&duration]].concat());
        assert_nothing_lost(&summary, &settings.join(" "));
        assert!(summary.last_join_s.unwrap() < f64::from(joining) * 60.0);
        summary.flash.gateway.erases as f64
    };
    160.0 * 10_000.0 / (erases(joining + 60) - erases(joining)) / (24.0 * 365.25)
}

fn gateway_counter(summary: &Summary, counter: &str) -> u64 {
    summary.counters["gateway"][counter]
}

#[test]
fn a_busy_gateways_journal_lasts_ten_years_and_costs_its_nodes_no_repeats() {
    let summary = simulate(BUSY, &[]);
    assert_nothing_lost(&summary, "a busy site");
    let yearly = summary.flash.gateway.erases as f64 * 24.0 * 365.25;
    assert!(10.0 * yearly < 160.0 * 10_000.0, "{:?}", summary.flash);
    assert_eq!(gateway_counter(&summary, "repeats"), 0);
}

#[test]
#[ignore = "long"]
fn the_journal_lasts_ten_years_at_the_highest_load_that_a_plan_accepts() {
    for load in [
        "nodes.interval=3s",
        "nodes.interval=30s nodes.payload=90",
        "nodes.interval=30s nodes.sign=node",
    ] {
        let accepted = |count| {
            let settings = format!("{load} protocol.security=true nodes.count={count}");
            let scenario = parse(BUSY, &Vec::from_iter(settings.split(' '))).ok()?;
            flash_years(&scenario).ok().map(|_| settings)
        };
        let settings = (1..=200).rev().find_map(accepted).unwrap() + " drain=1h";
        let settings = Vec::from_iter(settings.split(' '));
        let planned = planned_years(&settings).unwrap();
        let years = measured_years(&settings, 40);
        println!("{settings:?}: {planned:.1} years planned, {years:.1} measured");
        assert!(years >= 10.0);
    }
}

#[test]
fn a_plan_refuses_a_load_that_wears_the_journal_out() {
    let overload = ["nodes.count=45", "nodes.interval=3s", "gateway.baud=38400"];
    assert!(matches!(
        planned_years(&overload),
        Err(FlashWear::Load { .. })
    ));
    assert!(planned_years(&[]).unwrap() >= 10.0);
}

#[test]
fn a_plan_refuses_an_uplink_that_wears_the_journal_out_and_its_remedies_work() {
    let site = [
        "nodes.count=100",
        "nodes.interval=60s",
        "protocol.security=true",
    ];
    let with = |more: &[&str]| planned_years(&[&site[..], more].concat());
    for wire in ["wire.delay=500ms", "wire.delay=2500ms", "wire.loss=0.3"] {
        let Err(FlashWear::Wire { safe_nodes, .. }) = with(&[wire]) else {
            panic!("the plan does not blame {wire}");
        };
        assert!(safe_nodes >= 20, "{safe_nodes}");
        let fewer = format!("nodes.count={safe_nodes}");
        for remedy in [fewer.as_str(), "nodes.interval=5m"] {
            assert!(with(&[wire, remedy]).unwrap() >= 10.0, "{wire} {remedy}");
        }
    }
    assert!(with(&[]).unwrap() >= 10.0);
    assert!(with(&["wire.delay=500ms", "schedule.mo=5"]).unwrap() >= 10.0);
}

#[test]
#[ignore = "long"]
fn a_plan_predicts_the_wear_that_a_slow_uplink_causes() {
    let slow = ["wire.delay=1s"];
    let Err(FlashWear::Wire { years, .. }) = planned_years(&slow) else {
        panic!("the plan does not blame the uplink");
    };
    let (planned, measured) = (years, measured_years(&slow, 10));
    assert!(
        (0.7..1.1).contains(&(planned / measured)),
        "{planned} {measured}"
    );
}

#[test]
fn a_schedule_that_would_wear_the_journal_out_is_passed_over() {
    let site = [
        "nodes.count=33",
        "nodes.interval=5s",
        "protocol.security=true",
    ];
    assert!(planned_years(&site).unwrap() >= 10.0);
    let short = [
        "schedule.so=2",
        "schedule.mo=3",
        "schedule.bo=3",
        "schedule.cap_reduction=false",
    ];
    assert!(matches!(
        planned_years(&[&site[..], &short].concat()),
        Err(FlashWear::Load { .. })
    ));
}

#[test]
fn a_reading_that_is_only_in_ram_is_never_acknowledged_to_its_node() {
    // The collector goes away, and then the gateway loses power at all points of the cycle.
    let faults = "faults=[{kind='sink-off', at='10m', for='70s', every='301s'}, \
                  {kind='gateway-off', at='10m 3s', for='2s', every='307s'}]";
    let summary = simulate(BUSY, &[faults, "drain=30m", "nodes.count=8"]);
    assert_nothing_lost(&summary, faults);
    assert!(gateway_counter(&summary, "pushed_from_ram") > 1000);
    // A reading that the gateway had acknowledged and lost would have to be asked for again.
    assert_eq!(gateway_counter(&summary, "resend_requests"), 0);
}

#[test]
fn a_busy_gateway_loses_nothing_when_radio_and_wire_lose_packets() {
    let settings = [
        "radio.loss=0.1",
        "wire.loss=0.1",
        "nodes.interval=8s",
        "drain=10m",
    ];
    let summary = simulate(BUSY, &[&settings[..], &["duration=30m"]].concat());
    assert_nothing_lost(&summary, "loss everywhere");
    assert!(gateway_counter(&summary, "pushed_from_ram") > 1000);
}
