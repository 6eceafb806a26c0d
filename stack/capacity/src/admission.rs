//! Checks whether a gateway would admit every node of a site under a schedule.
//!
//! Each node passes the two tests that a gateway applies to a registration: [`Load::check_duty`],
//! and then the MAC's allocator.

use dsme_lora::{AllocationError, GtsRequirements, Schedule, check_capacity_at};
use icn_dsme::Load;
use micros::Duration;
use oorandom::Rand64;

use crate::site::{Node, Site};

/// Whether the slots suffice can depend on the order in which nodes join. So a schedule must also
/// admit all nodes in this many random orders.
const JOIN_ORDERS: usize = 8;

/// The seed of those orders. It is fixed so that a site always gets the same schedule.
const JOIN_ORDER_SEED: u128 = 0x69460EBB_3FA6D881_51522EC5_468FB7F2;

/// The first node that a gateway would refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// The number of nodes that are admitted before it.
    pub admitted: usize,
    /// Why the node is refused.
    pub cause: RejectionCause,
}

/// The reason why a gateway would refuse a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectionCause {
    /// The earlier nodes have left no suitable GTS.
    NoFreeGts,
    /// The node needs a downlink GTS at this interval, which is shorter than the multi-superframe.
    DownlinkGap(Duration),
    /// The node needs an uplink GTS more often than once in a multi-superframe.
    UplinkGap,
    /// The node's readings need more airtime than its duty limit leaves.
    OverDuty {
        /// The share of the time for which the node would have to send, in parts per million.
        needed_ppm: u64,
        /// The share that is available for readings.
        usable_ppm: u64,
    },
}

/// Admits the site's nodes in their own order, and then in [`JOIN_ORDERS`] random orders.
pub(crate) fn check(site: &Site, schedule: &Schedule) -> Result<(), Rejection> {
    let mut requirements = site.gts_requirements(schedule);
    if let Some(rejection) = first_over_duty(site, schedule) {
        allocate(site, schedule, &requirements[..rejection.admitted])?;
        return Err(rejection);
    }
    allocate(site, schedule, &requirements)?;
    let mut random = Rand64::new(JOIN_ORDER_SEED);
    (0..JOIN_ORDERS).try_for_each(|_| {
        requirements.sort_by_cached_key(|_| random.rand_u64());
        allocate(site, schedule, &requirements)
    })
}

fn first_over_duty(site: &Site, schedule: &Schedule) -> Option<Rejection> {
    site.nodes
        .iter()
        .enumerate()
        .find_map(|(admitted, node): (usize, &Node)| {
            let needed_ppm =
                Load::check_duty(node.load().as_slice(), &site.profile, schedule).err()?;
            let cause = RejectionCause::OverDuty {
                needed_ppm,
                usable_ppm: Load::usable_duty_ppm(site.region),
            };
            Some(Rejection { admitted, cause })
        })
}

/// Allocates slots for `requirements`, in that order, at each of the site's gateways.
fn allocate(
    site: &Site,
    schedule: &Schedule,
    requirements: &[GtsRequirements],
) -> Result<(), Rejection> {
    site.placements.iter().try_for_each(|&placement| {
        let mut tried = 0;
        let counted = requirements.iter().copied().inspect(|_| tried += 1);
        let result = check_capacity_at(placement, schedule, counted);
        result.map_err(|error| Rejection {
            admitted: tried - 1,
            cause: cause_of(error, &requirements[tried - 1]),
        })
    })
}

fn cause_of(error: AllocationError, refused: &GtsRequirements) -> RejectionCause {
    match (error, refused.downlink_gap) {
        (AllocationError::GapTooShort, Some(downlink))
            if refused.uplink_gap.is_none_or(|uplink| downlink <= uplink) =>
        {
            RejectionCause::DownlinkGap(downlink)
        }
        (AllocationError::GapTooShort, _) => RejectionCause::UplinkGap,
        _ => RejectionCause::NoFreeGts,
    }
}
