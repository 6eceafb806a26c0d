//! Checks that every node is within range of a gateway, even at the worst position that its
//! `[[nodes]]` table allows.

use lora_icn_sim::{NodeGroup, Scenario};

use crate::error::PlanError;

const MAX_SPREADING_FACTOR: u8 = 12;

/// Refuses a scenario in which a node may be out of every gateway's range at spreading factor `sf`.
/// The error names all such nodes.
pub(crate) fn check(scenario: &Scenario, sf: u8) -> Result<(), PlanError> {
    let groups = scenario.node_groups();
    let out_of_range = (groups.iter()).filter(|group| scenario.link_margin_db(group, sf) < 0.0);
    let lines = Vec::from_iter(out_of_range.map(|group| explain(scenario, group, sf)));
    match lines.is_empty() {
        true => Ok(()),
        false => Err(PlanError::OutOfRange(lines.join("\n"))),
    }
}

/// Says by how much a group is out of range, and which spreading factor would reach it.
fn explain(scenario: &Scenario, group: &NodeGroup, sf: u8) -> String {
    let margin = |sf| scenario.link_margin_db(group, sf);
    let names = match &scenario.node_names()[group.nodes.clone()] {
        [first, _, _, _, .., last] => format!("{first} to {last}"),
        few => few.join(", "),
    };
    let remedy = match (sf..=MAX_SPREADING_FACTOR).find(|&sf| margin(sf) >= 0.0) {
        Some(sf) => format!("SF{sf} reaches that far, or add a gateway nearer by"),
        None => "no spreading factor reaches that far, so add a gateway nearer by".into(),
    };
    format!(
        "nodes[{}].distance: at {:.0} m, {names} would be out of range at SF{sf}, by {:.1} dB; \
         {remedy}",
        group.table,
        group.distance_m[1],
        -margin(sf),
    )
}
