//! Compares plans with runs of the same scenarios. The tests share one binary, which keeps linking
//! short.

mod figures;
mod packet_sizes;

use lora_icn_sim::{Report, Scenario, ScenarioError, run};

const SITE: &str = r#"
    duration = "6h"
    nodes = [{ count = 2 }]
"#;

/// Parses [`SITE`] with overrides that are separated by spaces.
fn scenario(overrides: &str) -> Result<Scenario, ScenarioError> {
    Scenario::parse(
        SITE,
        &Vec::from_iter(overrides.split_whitespace().map(String::from)),
    )
}

fn simulate(overrides: &str) -> Report {
    run(&scenario(overrides).unwrap(), |_| {}).unwrap()
}
