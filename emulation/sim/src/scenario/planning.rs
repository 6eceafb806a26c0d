//! The view of a scenario that is needed to plan it: its node groups, its link budget and its
//! load in the terms of the `capacity` crate.

use std::f64::consts::TAU;
use std::ops::Range;

use micros::Duration;

use super::Scenario;
use super::nodes::NodeSpec;
use crate::model::energy::EnergyModel;
use crate::model::propagation::Position;

/// The number of directions from the gateway in which the link margin is sampled.
const DIRECTIONS: u32 = 72;
/// The number of distances at which the link margin is sampled in each direction.
const CIRCLES: u32 = 16;

/// The nodes of one `[[nodes]]` table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeGroup {
    /// The index of the table.
    pub table: usize,
    /// The indices of the nodes. There is at least one.
    pub nodes: Range<usize>,
    /// The value of the key `mode`.
    pub mode: &'static str,
    /// The time between the readings of one node.
    pub interval: Duration,
    /// The nearest and the farthest distance of a node from its gateway, in metres.
    pub distance_m: [f64; 2],
    /// The index of that gateway.
    near_gateway: usize,
}

impl Scenario {
    /// Returns the value of the key `profile`.
    pub fn profile_name(&self) -> &'static str {
        self.profile_name
    }

    /// Returns the constants from which a node's power is calculated.
    pub fn energy_model(&self) -> &EnergyModel {
        &self.energy
    }

    /// Returns a group for each `[[nodes]]` table that has nodes.
    pub fn node_groups(&self) -> Vec<NodeGroup> {
        let mut end = 0;
        let group = |nodes: &[NodeSpec]| {
            end += nodes.len();
            NodeGroup {
                table: nodes[0].group,
                nodes: end - nodes.len()..end,
                mode: nodes[0].mode.name(),
                interval: nodes[0].traffic.interval,
                distance_m: nodes[0].distance_m,
                near_gateway: nodes[0].near_gateway,
            }
        };
        self.nodes
            .chunk_by(|a, b| a.group == b.group)
            .map(group)
            .collect()
    }

    /// Returns the link margin in dB to the nearest gateway, from the worst position that a node of
    /// `group` may have. With several gateways that position can lie between them. A negative
    /// margin means that no gateway receives a node there.
    pub fn link_margin_db(&self, group: &NodeGroup, spreading_factor: u8) -> f64 {
        let (gateways, [nearest, farthest]) = (self.gateway_positions(), group.distance_m);
        let centre = gateways[group.near_gateway];
        let margin = |(circle, direction): (u32, u32)| {
            let distance =
                nearest + (farthest - nearest) * f64::from(circle) / f64::from(CIRCLES - 1);
            let (north, east) = (TAU * f64::from(direction) / f64::from(DIRECTIONS)).sin_cos();
            let position = Position(centre.0 + distance * east, distance * north);
            (self.propagation).margin_db(position, &gateways, spreading_factor)
        };
        let samples = (0..CIRCLES).flat_map(|circle| (0..DIRECTIONS).map(move |it| (circle, it)));
        samples.map(margin).fold(f64::INFINITY, f64::min)
    }

    /// Describes the scenario's nodes, gateways and links as the input of the `capacity` crate.
    pub fn capacity_model(&self) -> capacity::Site {
        let node = |spec: &NodeSpec| capacity::Node {
            mode: spec.load().map(|load| load.mode),
            traffic: spec.traffic,
            payload: spec.payload,
            signs: spec.signs,
            max_delay: spec.max_delay,
            first_slot: spec.first_slot,
        };
        capacity::Site {
            profile: self.profile,
            region: self.region,
            spreading_factor: self.spreading_factor,
            radio_loss: self.propagation.loss,
            nodes: self.nodes.iter().map(node).collect(),
            placements: self
                .gateway_instances
                .iter()
                .map(|it| it.placement)
                .collect(),
            gateway: capacity::Gateway {
                pushes: self.gateway.pushes,
                baud: self.gateway.serial.baud,
                max_nodes: lora_icn_gateway::MAX_NODES,
                reassembly_buffers: lora_icn_gateway::SLOT_REASSEMBLY_BUFFERS,
                max_offers: lora_icn_gateway::MAX_OFFERS,
                journal_pages: lora_icn_gateway::JOURNAL_PAGES,
                write_budget: lora_icn_gateway::WRITE_BUDGET,
                write_lead: lora_icn_gateway::WRITE_LEAD,
                record_overhead: lora_icn_gateway::reading_record_overhead(false),
                signed_record_overhead: lora_icn_gateway::reading_record_overhead(true),
            },
            wire: capacity::Wire {
                delay: self.wire.delay,
                loss: self.wire.loss,
            },
            consumer: capacity::Consumer {
                delay_aware: self.consumer.options.delay_aware,
                persistent: self.consumer.persistent,
            },
        }
    }
}
