//! `[consumer]`, `[forwarder]` and `[gateway]`. Under the `paper` profile their defaults are those
//! of delay-tolerant retrieval in Table 6.1.

use lora_icn_client::ConsumerOptions;
use micros::Duration;
use ndn::{Capacity, Policy};

use super::keys::Keys;
use super::values::{at_least, choice, duration, or_word, switch, whole};
use super::{NodeSpec, physics};
use crate::model::clock::Crystal;
use crate::model::wire::SerialConfig;

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub struct ConsumerSpec {
    pub options: ConsumerOptions,
    /// It asks a node for one reading until it has it, and for no other meanwhile.
    pub persistent: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ForwarderSpec {
    pub policy: Policy,
    pub capacity: Capacity,
}

#[derive(Clone, Copy, Debug)]
pub struct GatewaySpec {
    pub policy: Policy,
    pub start: Duration,
    pub crystal: Crystal,
    pub serial: SerialConfig,
    /// It pushes readings to the sink. Otherwise it only keeps and serves them.
    pub pushes: bool,
}

pub fn consumer(keys: &mut Keys, is_paper: bool) -> ConsumerSpec {
    let mut options = ConsumerOptions::default();
    if is_paper {
        (options.patience, options.adaptive) = (Duration::ZERO, false);
    }
    keys.set(
        "kind",
        &mut options.delay_aware,
        choice(&[("delay-aware", true), ("plain", false)]),
    );
    keys.set("lifetime", &mut options.lifetime, at_least(MILLISECOND));
    keys.set(
        "retransmissions",
        &mut options.retransmissions,
        whole(0..=255),
    );
    keys.set(
        "retransmit_interval",
        &mut options.interval,
        at_least(MILLISECOND),
    );
    keys.set("patience", &mut options.patience, duration);
    ConsumerSpec {
        options,
        persistent: keys.get("persistent", switch).unwrap_or(!is_paper),
    }
}

pub fn forwarder(keys: &mut Keys, is_paper: bool) -> ForwarderSpec {
    let usual = if is_paper {
        Policy::fixed(SECOND * 4, Some((3, SECOND)))
    } else {
        Policy::DEFAULT
    };
    let mut capacity = Capacity::DEFAULT;
    keys.set(
        "cache",
        &mut capacity.cs_entries,
        whole(0..=Capacity::DEFAULT.cs_entries),
    );
    ForwarderSpec {
        policy: policy(keys, usual),
        capacity,
    }
}

pub fn gateway(keys: &mut Keys, is_paper: bool, nodes: &[NodeSpec]) -> GatewaySpec {
    let best_drift_ppm = nodes
        .iter()
        .map(|node| node.crystal.drift_ppm)
        .reduce(f64::min);
    let mut serial = SerialConfig {
        baud: Some(115_200),
        queue: 4096,
    };
    keys.set(
        "baud",
        &mut serial.baud,
        or_word("off", whole(1200..=1_000_000_000)),
    );
    serial.queue = keys
        .get("serial_queue", whole(1600..=1_000_000u32))
        .map_or(serial.queue, |bytes| bytes as usize);
    GatewaySpec {
        policy: policy(
            keys,
            if is_paper {
                Policy::fixed(SECOND * 60, None)
            } else {
                Policy::DEFAULT
            },
        ),
        start: keys.get("start", duration).unwrap_or_default(),
        crystal: physics::crystal(keys, best_drift_ppm.unwrap_or_default()),
        serial,
        pushes: keys.get("push", switch).unwrap_or(true),
    }
}

fn policy(keys: &mut Keys, mut policy: Policy) -> Policy {
    keys.set(
        "lifetime",
        &mut policy.lifetime,
        or_word("asked", at_least(MILLISECOND)),
    );
    keys.set(
        "max_lifetime",
        &mut policy.max_lifetime,
        or_word("off", at_least(MILLISECOND)),
    );
    keys.set("aggregate", &mut policy.aggregate_retransmissions, switch);
    let (mut count, mut interval) = policy.retransmit.unwrap_or((0, SECOND));
    keys.set("retransmissions", &mut count, whole(0..=u8::MAX));
    keys.set("retransmit_interval", &mut interval, at_least(MILLISECOND));
    policy.retransmit = (count > 0).then_some((count, interval));
    policy
}
