//! A plan beside a run of the same scenario.

use lora_icn_sim::{Plan, PlanError};
use proptest::prelude::*;
use serde_json::Value;

use super::{parse, simulate};

const SITE: &str = r#"
    duration = "6h"
    nodes = [{ count = 2 }]
"#;

/// Settings are separated by spaces.
fn words(settings: &str) -> Vec<&str> {
    settings.split_whitespace().collect()
}

fn plan(settings: &str) -> Value {
    let plan = Plan::new(&parse(SITE, &words(settings)).unwrap()).unwrap();
    serde_json::to_value(plan).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn power_is_within_a_tenth_of_a_runs() {
    for settings in [
        "",
        "nodes.interval=10s duration=2h",
        "nodes.interval=15m duration=24h",
        "nodes.interval=15m nodes.jitter=7m nodes.max_delay=60s duration=24h",
        "nodes.interval=5m nodes.arrivals=exponential nodes.payload=50 duration=48h",
        "nodes.interval=2m radio.loss=0.2 duration=12h",
        "nodes.drift_ppm=1000 protocol.security=false",
        "nodes.interval=5m nodes.sign=node",
        "nodes.interval=1h nodes.payload=600 nodes.count=14 duration=24h",
        "radio.sf=12 nodes.interval=15m duration=24h",
        "nodes.mode=pull nodes.max_delay=16s",
        "nodes.mode=pull nodes.max_delay=16s radio.loss=0.1",
        "nodes.mode=pull nodes.interval=10s radio.sf=9",
        "nodes.1.mode=pull nodes.1.payload=200 nodes.1.interval=5m",
        "profile=paper",
        "profile=paper nodes.mode=pull radio.sf=9",
        "energy.transmit_ma=90 energy.sleep_ua=40",
    ] {
        let planned = number(&plan(settings)["node_power_mw"]["mean"]);
        let run = simulate(SITE, &words(settings)).node_power_mw.mean.unwrap();
        assert!(
            (planned / run - 1.0).abs() < 0.1,
            "{planned} mW planned, {run} mW in a run: {settings}"
        );
    }
}

#[test]
fn the_worst_delay_and_the_airtime_are_those_of_a_run() {
    for settings in ["", "nodes.mode=pull nodes.max_delay=8s"] {
        let (plan, run) = (plan(settings), simulate(SITE, &words(settings)));
        let (worst, longest) = (number(&plan["worst_delay_s"]), run.latency_s.max.unwrap());
        // A run's latency has the wires too.
        assert!((worst - longest).abs() < 1.0, "{worst} s for {longest} s");
        assert_eq!(
            plan["schedule"],
            serde_json::to_value(run.schedule).unwrap()
        );
        for (band, sender) in [(0, "busiest_node"), (1, "gateway")] {
            let planned = &plan["duty"][band];
            let used = run.duty.iter().find(|it| it.band == planned["band"]);
            let used = number(&serde_json::to_value(used).unwrap()[sender]);
            // A run gives its busiest hour, which has the joining.
            let share = number(&planned[sender]) / used;
            assert!((0.75..1.02).contains(&share), "{share} for the {sender}");
        }
    }
}

#[test]
fn the_fullest_limit_comes_first() {
    for (settings, limit) in [
        ("nodes.count=1000 nodes.interval=15m", "table of nodes"),
        (
            "nodes.count=112 nodes.interval=30s",
            "slots of this schedule",
        ),
        ("radio.sf=10", "duty limit of the busiest node"),
        (
            "nodes.interval=5m nodes.payload=50 nodes.count=30",
            "slots of the busiest node",
        ),
        (
            "nodes.interval=15m gateway.baud=1200 nodes.count=100",
            "serial line",
        ),
    ] {
        let limits = &plan(settings)["limits"];
        let first = limits[0]["name"].as_str().unwrap();
        assert!(first.ends_with(limit), "{limits}: {settings}");
    }
}

#[test]
fn what_has_no_slots_has_no_plan() {
    for (settings, error) in [
        ("radio.loss=1", PlanError::Loss),
        ("network=lorawan", PlanError::Lorawan),
        ("profile=paper mapping.data_up=cap", PlanError::Mapping),
        ("profile=paper nodes.mode=fetch", PlanError::Mapping),
    ] {
        let scenario = parse(SITE, &words(settings)).unwrap();
        assert_eq!(Plan::new(&scenario).unwrap_err(), error);
    }
}

#[test]
fn a_plan_refuses_exactly_the_nodes_that_cannot_join() {
    let refusal = |settings: &str| Plan::new(&parse(SITE, &words(settings)).unwrap()).err();
    for (settings, message) in [
        (
            "nodes.1.count=3 nodes.1.distance=50km",
            "n3, n4, n5 would be out of range",
        ),
        ("nodes.distance=2.1km", "SF8 reaches that far"),
        (
            "nodes.distance=3km gateways.0.position=0m gateways.1.position=9km",
            "n1, n2",
        ),
        ("nodes.distance=1.9km", ""),
        ("nodes.distance=2.1km radio.sf=8", ""),
    ] {
        let refusal = refusal(settings)
            .map(|it| it.to_string())
            .unwrap_or_default();
        let run = simulate(SITE, &words(&format!("{settings} duration=30m")));
        assert!(refusal.contains(message), "{refusal}");
        assert_eq!(refusal.is_empty(), run.unjoined == 0, "{settings}");
    }
    assert!(refusal("nodes.distance=['100m','2.1km']").is_some());
    assert_eq!(
        number(&plan("nodes.distance=1km")["groups"][0]["margin_db"]).round(),
        7.0
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_scenario_that_runs_has_a_power_between_sleep_and_sending(
        profile in "default|paper",
        mode in "push|pull",
        arrivals in "periodic|exponential",
        sf in 7..=12,
        loss in "0|0\\.3|0\\.5",
        interval in "1s|45s|10m|1h|30d",
        payload in "0|4|98|99|1024",
    ) {
        let settings = format!(
            "profile={profile} nodes.mode={mode} nodes.arrivals={arrivals} radio.sf={sf} \
             radio.loss={loss} nodes.interval={interval} nodes.payload={payload}"
        );
        if parse(SITE, &words(&settings)).is_ok() {
            let power = number(&plan(&settings)["node_power_mw"]["mean"]);
            prop_assert!((0.0035 * 3.3..29.0 * 3.3).contains(&power), "{power} mW");
        }
    }
}
