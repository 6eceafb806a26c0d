//! Checks a plan's figures and refusals, mostly against a run of the same scenario.

use lora_icn_planner::{Plan, PlanError};
use proptest::prelude::*;
use serde_json::Value;

use crate::{scenario, simulate};

/// Returns the plan as JSON.
fn plan(overrides: &str) -> Value {
    let plan = Plan::new(&scenario(overrides).unwrap()).unwrap();
    serde_json::to_value(plan).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn power_is_within_ten_percent_of_a_run() {
    for overrides in [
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
        "protocol.security=false protocol.compression=false nodes.payload=50",
        "profile=paper",
        "profile=paper nodes.mode=pull radio.sf=9",
        "energy.transmit_ma=90 energy.sleep_ua=40",
    ] {
        let planned = number(&plan(overrides)["node_power_mw"]["mean"]);
        let run = simulate(overrides).summary.node_power_mw.mean.unwrap();
        assert!(
            (planned / run - 1.0).abs() < 0.1,
            "{planned} mW planned, {run} mW in a run: {overrides}"
        );
    }
}

#[test]
fn the_worst_delay_and_the_airtime_are_those_of_a_run() {
    for overrides in ["", "nodes.mode=pull nodes.max_delay=8s"] {
        let (plan, run) = (plan(overrides), simulate(overrides).summary);
        let (worst, longest) = (number(&plan["worst_delay_s"]), run.latency_s.max.unwrap());
        // A run's latency also includes the wires.
        assert!((worst - longest).abs() < 1.0, "{worst} s for {longest} s");
        assert_eq!(
            plan["schedule"],
            serde_json::to_value(run.schedule).unwrap()
        );
        for (band, sender) in [(0, "busiest_node"), (1, "gateway")] {
            let planned = &plan["duty"][band];
            let used = run.duty.iter().find(|it| it.band == planned["band"]);
            let used = number(&serde_json::to_value(used).unwrap()[sender]);
            // A run reports its busiest hour, which includes the joining.
            let share = number(&planned[sender]) / used;
            assert!((0.75..1.02).contains(&share), "{share} for the {sender}");
        }
    }
}

#[test]
fn the_fullest_limit_comes_first() {
    for (overrides, limit) in [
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
        let limits = &plan(overrides)["limits"];
        let first = limits[0]["name"].as_str().unwrap();
        assert!(first.ends_with(limit), "{limits}: {overrides}");
    }
}

#[test]
fn scenarios_outside_the_model_are_refused() {
    for (overrides, error) in [
        ("radio.loss=1", PlanError::Loss),
        ("network=lorawan", PlanError::Lorawan),
        ("profile=paper mapping.data_up=cap", PlanError::Mapping),
        ("profile=paper nodes.mode=fetch", PlanError::Mapping),
    ] {
        let scenario = scenario(overrides).unwrap();
        assert_eq!(Plan::new(&scenario).unwrap_err(), error);
    }
}

#[test]
fn a_plan_refuses_exactly_the_nodes_that_cannot_join() {
    let refusal = |overrides: &str| Plan::new(&scenario(overrides).unwrap()).err();
    for (overrides, message) in [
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
        let refusal = refusal(overrides)
            .map(|it| it.to_string())
            .unwrap_or_default();
        let run = simulate(&format!("{overrides} duration=30m")).summary;
        assert!(refusal.contains(message), "{refusal}");
        assert_eq!(refusal.is_empty(), run.unjoined == 0, "{overrides}");
    }
    assert!(refusal("nodes.distance=['100m','2.1km']").is_some());
    assert_eq!(
        number(&plan("nodes.distance=1km")["groups"][0]["margin_db"]).round(),
        7.0
    );
}

#[test]
fn a_refusal_for_flash_wear_names_the_key_at_fault() {
    for (overrides, start) in [
        (
            "nodes.count=45 nodes.interval=3s gateway.baud=38400 protocol.security=false",
            "nodes: these readings would wear out",
        ),
        ("nodes.count=100 wire.delay=500ms", "wire: over this uplink"),
    ] {
        let error = Plan::new(&scenario(overrides).unwrap()).unwrap_err();
        assert!(error.to_string().starts_with(start), "{error}");
    }
    assert!(number(&plan("nodes.count=100")["gateway_flash_years"]) >= 10.0);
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
        let overrides = format!(
            "profile={profile} nodes.mode={mode} nodes.arrivals={arrivals} radio.sf={sf} \
             radio.loss={loss} nodes.interval={interval} nodes.payload={payload}"
        );
        if scenario(&overrides).is_ok() {
            let power = number(&plan(&overrides)["node_power_mw"]["mean"]);
            prop_assert!((0.0035 * 3.3..29.0 * 3.3).contains(&power), "{power} mW");
        }
    }
}
