//! The link budget: whether a gateway hears a group's nodes wherever they may stand.

use std::f64::consts::TAU;

use super::PlanError;
use crate::model::propagation::Position;
use crate::scenario::{NodeSpec, Scenario};

/// The places that are tried: this many directions, on each of this many circles.
const DIRECTIONS: u32 = 72;
const CIRCLES: u32 = 16;

/// The dB to spare at the group's worst place. With several gateways that can lie between them.
pub fn margin_db(scenario: &Scenario, node: &NodeSpec, spreading_factor: u8) -> f64 {
    let (gateways, [nearest, farthest]) = (scenario.gateway_positions(), node.distance_m);
    let margin = |(circle, direction): (u32, u32)| {
        let distance = nearest + (farthest - nearest) * f64::from(circle) / f64::from(CIRCLES - 1);
        let (north, east) = (TAU * f64::from(direction) / f64::from(DIRECTIONS)).sin_cos();
        let place = Position(gateways[node.near_gateway].0 + distance * east, distance * north);
        (scenario.propagation).margin_db(place, &gateways, spreading_factor)
    };
    let places = (0..CIRCLES).flat_map(|circle| (0..DIRECTIONS).map(move |it| (circle, it)));
    places.map(margin).fold(f64::INFINITY, f64::min)
}

/// Refuses a scenario in which some node may be out of every gateway's range, and names them all.
pub fn check(scenario: &Scenario) -> Result<(), PlanError> {
    let (mut faults, mut first, sf) = (Vec::new(), 0, scenario.spreading_factor);
    for group in scenario.nodes.chunk_by(|a, b| a.group == b.group) {
        let margin = |sf| margin_db(scenario, &group[0], sf);
        if margin(sf) < 0.0 {
            let names = Vec::from_iter((first..first + group.len()).map(Scenario::node_name));
            let names = match &names[..] {
                [first, _, _, _, .., last] => format!("{first} to {last}"),
                few => few.join(", "),
            };
            let remedy = match (sf..=12).find(|&sf| margin(sf) >= 0.0) {
                Some(sf) => format!("SF{sf} reaches that far, or add a gateway nearer by"),
                None => "no spreading factor reaches that far, so add a gateway nearer by".into(),
            };
            faults.push(format!(
                "nodes[{}].distance: at {:.0} m, {names} would be out of range at SF{sf}, by {:.1} dB; {remedy}",
                group[0].group,
                group[0].distance_m[1],
                -margin(sf),
            ));
        }
        first += group.len();
    }
    match faults.is_empty() {
        true => Ok(()),
        false => Err(PlanError::OutOfRange(faults.join("\n"))),
    }
}
