//! Estimates the long-run load of a whole site on one gateway.

use dsme_lora::{Band, GtsAllocation, IdleListening, Schedule};
use icn_dsme::Mapping;

use crate::node_load::{NodeLoad, NodeModel, SharedConditions};
use crate::site::{Node, Site};
use crate::uplink::FragmentSenders;
use crate::wear::{self, FlashWear};

/// Above this radio loss, nodes lose their gateway too often for the model to hold.
const MAX_RADIO_LOSS: f64 = 0.5;

/// The approximate number and size of the frames that a gateway sends while one node joins.
struct JoinFrames {
    with_payload: f64,
    mean_payload_len: usize,
    acks: f64,
}

const UNSECURED_JOIN: JoinFrames = JoinFrames {
    with_payload: 3.0,
    mean_payload_len: 15,
    acks: 4.0,
};

const SECURED_JOIN: JoinFrames = JoinFrames {
    with_payload: 6.0,
    mean_payload_len: 55,
    acks: 8.0,
};

/// The reason why no estimate can be made for a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotCovered {
    /// Some packets use the CAP, beacons or indirect transmission instead of slots.
    Mapping,
    /// More than half of all frames are lost.
    RadioLoss,
}

/// The long-run load of a site whose nodes all use one gateway, without joining and faults.
#[derive(Clone, Debug)]
pub struct Estimate {
    /// The load of each of [`Site::nodes`].
    pub nodes: Vec<NodeLoad>,
    /// The share of the time for which the gateway transmits, all of it on the common channel.
    pub gateway_duty: f64,
    /// The share of the time for which the busiest node transmits, all of it on uplink channels.
    pub busiest_node_duty: f64,
    /// How full each bounded resource is.
    pub utilization: Utilization,
    /// How many years the flash of the gateway's journal lasts while its collector is connected.
    /// See [`FlashWear`] for when this is an error.
    pub flash_years: Result<f64, FlashWear>,
}

/// The used fraction of each resource that limits a site, where 1 means full.
#[derive(Clone, Copy, Debug)]
pub struct Utilization {
    /// The fraction of its own uplink slots that a node needs, for the node where that is highest.
    pub busiest_node_slots: f64,
    /// The gateway's reassembly buffers.
    pub reassembly_buffers: f64,
    /// The GTSs of the schedule.
    pub schedule_slots: f64,
    /// The duty budget of the busiest node.
    pub busiest_node_duty: f64,
    /// The gateway's duty budget.
    pub gateway_duty: f64,
    /// The gateway's node table.
    pub node_table: f64,
    /// The gateway's serial line.
    pub serial_line: f64,
}

impl Estimate {
    /// Allocates the nodes' slots with the MAC's allocator, and works out the rest by arithmetic.
    pub fn new(site: &Site, schedule: Schedule) -> Result<Self, NotCovered> {
        let mac = &site.profile.mac;
        if site.profile.mapping != Mapping::SLOTS || mac.listen_in_cap || mac.indirect {
            return Err(NotCovered::Mapping);
        }
        if site.radio_loss > MAX_RADIO_LOSS {
            return Err(NotCovered::RadioLoss);
        }
        let models = allocate(site, schedule);
        let uplinks = models.iter().filter_map(|it| it.allocation.uplink());
        let highest_gts = uplinks
            .map(|gts| gts.index())
            .max()
            .filter(|_| mac.beacon_acks);
        let beacon = IdleListening::new(schedule, GtsAllocation::NONE).beacon_airtime(highest_gts);
        let beacon_duty = beacon.as_secs_f64() / schedule.beacon_interval().as_secs_f64();
        let spare_duty = site.duty_budget(Band::Common) - beacon_duty;
        let fragment_senders = FragmentSenders {
            of_readings: (models
                .iter()
                .filter(|it| it.uplink.reading_frames().are_fragments()))
            .count(),
            of_reports: (models
                .iter()
                .filter(|it| it.uplink.report_frames().are_fragments()))
            .count(),
            join_spacing: join_airtime(site, &schedule) / spare_duty,
        };

        // A first pass finds the airtime that all requests would take. If the gateway has less than
        // that, the second pass serves the same fraction of every node's requests.
        let loads = |served_share| {
            let shared = SharedConditions {
                highest_gts,
                served_share,
                fragment_senders,
            };
            Vec::from_iter(models.iter().map(|model| model.load(shared)))
        };
        let request_duty: f64 = loads(1.0).iter().map(|it| it.downlink_share).sum();
        let nodes = loads((spare_duty / request_duty).min(1.0));

        let gateway_duty = beacon_duty + request_duty;
        let busiest_node_duty = nodes.iter().map(|it| it.transmit_share).fold(0.0, f64::max);
        Ok(Self {
            gateway_duty,
            busiest_node_duty,
            utilization: utilization(site, &schedule, &nodes, gateway_duty, busiest_node_duty),
            flash_years: wear::flash_years(site, &schedule, &nodes),
            nodes,
        })
    }
}

/// Gives each node the slots that a gateway would allocate to it. A refused node gets none.
fn allocate(site: &Site, schedule: Schedule) -> Vec<NodeModel<'_>> {
    let requirements = site.gts_requirements(&schedule).into_iter();
    let allocations = dsme_lora::allocate_all(&schedule, requirements);
    let model = |(node, allocation): (_, Result<_, _>)| {
        NodeModel::new(
            site,
            schedule,
            node,
            allocation.unwrap_or(GtsAllocation::NONE),
        )
    };
    site.nodes.iter().zip(allocations).map(model).collect()
}

/// Returns the seconds for which a gateway transmits to let one node join.
fn join_airtime(site: &Site, schedule: &Schedule) -> f64 {
    let frames = if site.profile.secured {
        SECURED_JOIN
    } else {
        UNSECURED_JOIN
    };
    let airtime = |len| schedule.payload_airtime(len).as_secs_f64();
    frames.with_payload * airtime(frames.mean_payload_len) + frames.acks * airtime(0)
}

fn utilization(
    site: &Site,
    schedule: &Schedule,
    loads: &[NodeLoad],
    gateway_duty: f64,
    busiest_node_duty: f64,
) -> Utilization {
    let usable_duty = |band| site.duty_budget(band).min(site.duty_limit(band));
    let slots = |load: &NodeLoad| load.allocation.gts_usage() / f64::from(schedule.gts_count());
    // A pulled reading crosses the serial line twice: to the collector and to the consumer.
    let serial_bytes = |(node, load): (&Node, &NodeLoad)| {
        let crossings = if node.is_pulled() { 2.0 } else { 1.0 };
        load.readings_per_s * crossings * site.push_bytes(node.payload.into())
    };
    let reassembling: f64 = loads.iter().map(|it| it.reassembly_share).sum();
    Utilization {
        busiest_node_slots: loads
            .iter()
            .map(|it| it.slot_utilization)
            .fold(0.0, f64::max),
        reassembly_buffers: reassembling / site.gateway.reassembly_buffers as f64,
        schedule_slots: loads.iter().map(slots).sum(),
        busiest_node_duty: busiest_node_duty / usable_duty(Band::Uplink),
        gateway_duty: gateway_duty / usable_duty(Band::Common),
        node_table: loads.len() as f64 / site.gateway.max_nodes as f64,
        serial_line: site.serial_seconds(site.nodes.iter().zip(loads).map(serial_bytes).sum()),
    }
}
