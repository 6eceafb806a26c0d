//! The description of a site, which is the input of all the arithmetic.

use dsme_lora::{Band, GtsRequirements, Placement, Region, Schedule};
use icn_dsme::{Load, Mode, Profile};
use micros::Duration;

/// The approximate number of bytes that a gateway sends on its serial line to push one signed
/// reading, besides the value: the trigger, the Data and their framing.
const PUSH_OVERHEAD_SIGNED: f64 = 560.0;
/// The same for a reading whose Data is not signed.
const PUSH_OVERHEAD_UNSIGNED: f64 = 300.0;

/// A serial line adds a start bit and a stop bit to each byte.
const SERIAL_BITS_PER_BYTE: f64 = 10.0;

/// The nodes, gateways and links of a site.
#[derive(Clone, Debug)]
pub struct Site {
    /// The protocol's parameters.
    pub profile: Profile,
    /// The region whose duty limits apply.
    pub region: &'static Region,
    /// The spreading factor of every radio.
    pub spreading_factor: u8,
    /// The probability that a receiver misses a frame.
    pub radio_loss: f64,
    /// The nodes, in the order in which they join.
    pub nodes: Vec<Node>,
    /// Each gateway's placement among its neighbours. Any one gateway must be able to carry all
    /// nodes.
    pub placements: Vec<Placement>,
    /// The settings and table sizes, which are the same for every gateway.
    pub gateway: Gateway,
    /// The delay and loss of each link between a gateway and the collector.
    pub wire: Wire,
    /// How the readings of pull nodes are requested.
    pub consumer: Consumer,
}

/// A node with at most one stream.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// The mode of the node's stream, or `None` if the node only fetches Data.
    pub mode: Option<Mode>,
    /// When the node's readings fall due.
    pub traffic: Traffic,
    /// The length of a value in bytes.
    pub payload: u16,
    /// Whether the node signs its own readings.
    pub signs: bool,
    /// The longest wait for a downlink slot that the node asks for.
    pub max_delay: Option<Duration>,
    /// The GTS at which the search for the node's slots starts.
    pub first_slot: Option<u16>,
}

/// The timing of one node's readings.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// The mean time between two readings.
    pub interval: Duration,
    /// Each reading is moved by up to this much, earlier or later, without moving the following
    /// readings.
    pub jitter: Duration,
    /// Whether the gaps are drawn from an exponential distribution, which makes the readings a
    /// Poisson process.
    pub exponential: bool,
}

/// A gateway's settings and the sizes of its tables. The gateway's crate exports the sizes.
#[derive(Clone, Copy, Debug)]
pub struct Gateway {
    /// Whether the gateway pushes readings to a collector.
    pub pushes: bool,
    /// The speed of its serial line, or `None` if the line is never a bottleneck.
    pub baud: Option<u32>,
    /// The entries of its node table.
    pub max_nodes: usize,
    /// The fragmented packets that it can receive in slots at a time.
    pub reassembly_buffers: usize,
    /// The readings that it can have on offer to the collector at a time.
    pub max_offers: usize,
    /// The flash pages of its journal.
    pub journal_pages: u32,
    /// The rate of flash writes, in bytes a second, below which the gateway writes every reading at
    /// once. Above it, the gateway first waits for the collector's acknowledgement, which makes the
    /// write unnecessary.
    pub write_budget: u32,
    /// How long before a beacon the gateway writes the readings that the collector has not
    /// acknowledged.
    pub write_lead: Duration,
    /// The bytes of a reading's record in the journal, besides the value.
    pub record_overhead: usize,
    /// The same for a reading that its node has signed.
    pub signed_record_overhead: usize,
}

/// One direction of a wired link.
#[derive(Clone, Copy, Debug)]
pub struct Wire {
    /// The time that a packet takes.
    pub delay: Duration,
    /// The probability that a packet is lost.
    pub loss: f64,
}

/// The behaviour of the consumer that requests the readings of pull nodes.
#[derive(Clone, Copy, Debug)]
pub struct Consumer {
    /// Whether the consumer understands a WAIT, and fetches the reading at the time that it gives.
    pub delay_aware: bool,
    /// Whether the consumer repeats its request for a reading until it gets the reading, and
    /// requests no other reading from that node meanwhile.
    pub persistent: bool,
}

impl Node {
    /// Returns the load that the gateway's admission test uses for the node's stream. It includes
    /// the signature if the node signs.
    pub(crate) fn load(&self) -> Option<Load> {
        let load = Load {
            mode: self.mode?,
            interval: self.traffic.interval,
            size: self.payload,
        };
        Some(if self.signs { load.signed() } else { load })
    }

    pub(crate) fn is_pulled(&self) -> bool {
        self.mode == Some(Mode::Pull)
    }
}

impl Site {
    /// Returns the slots that a gateway would request from its MAC for each node.
    pub(crate) fn gts_requirements(&self, schedule: &Schedule) -> Vec<GtsRequirements> {
        let requirements = |node: &Node| {
            let (load, max_delay, first_slot) = (node.load(), node.max_delay, node.first_slot);
            icn_dsme::gts_requirements(
                &self.profile,
                schedule,
                load.as_slice(),
                max_delay,
                first_slot,
            )
        };
        self.nodes.iter().map(requirements).collect()
    }

    /// Returns the share of the time for which the law lets one radio send in a band.
    pub fn duty_limit(&self, band: Band) -> f64 {
        self.region.hourly_limit(band).as_secs_f64() / 3600.0
    }

    /// Returns the share of the time for which the MAC's duty ledger lets one radio send in a band.
    pub(crate) fn duty_budget(&self, band: Band) -> f64 {
        if !self.profile.mac.duty_limit {
            return 1.0;
        }
        dsme_lora::hourly_budget(self.region, band, self.spreading_factor).as_secs_f64() / 3600.0
    }

    /// Returns the probability that a frame arrives.
    pub(crate) fn delivery_probability(&self) -> f64 {
        1.0 - self.radio_loss
    }

    /// Returns the bytes that a gateway sends up its serial line to push a value of this length.
    pub(crate) fn push_bytes(&self, value_len: usize) -> f64 {
        let overhead = match self.profile.secured {
            true => PUSH_OVERHEAD_SIGNED,
            false => PUSH_OVERHEAD_UNSIGNED,
        };
        overhead + value_len as f64
    }

    /// Returns the seconds that a gateway's serial line takes for so many bytes.
    pub(crate) fn serial_seconds(&self, bytes: f64) -> f64 {
        (self.gateway.baud).map_or(0.0, |baud| SERIAL_BITS_PER_BYTE * bytes / f64::from(baud))
    }
}
