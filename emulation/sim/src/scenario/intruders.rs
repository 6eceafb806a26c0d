//! `[[intruders]]`.

use std::ops::Range;

use micros::{Duration, Instant};

use super::error::problem;
use super::keys::Keys;
use super::values::{at_least, choice, distances, duration, number, probability};

const MAX_INTRUDERS: usize = 16;

/// Of one flood. Every frame stays in memory until the run ends.
const MAX_ATTEMPTS: u64 = 1_000_000;

/// What an intruder does with the frames that it hears.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RadioAttack {
    Replay,
    Alter,
    ForgeBeacon,
    ForgeAck,
    /// With the mean time between attempts.
    JoinFlood(Duration),
}

/// What an intruder does with the packets that the gateway sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireAttack {
    AlterData,
    ForgeAck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attack {
    Radio(RadioAttack),
    Wire(WireAttack),
    FalseGateway,
}

const KINDS: [(&str, Attack); 8] = [
    ("replay", Attack::Radio(RadioAttack::Replay)),
    ("alter-frames", Attack::Radio(RadioAttack::Alter)),
    ("forge-beacons", Attack::Radio(RadioAttack::ForgeBeacon)),
    ("forge-mac-acks", Attack::Radio(RadioAttack::ForgeAck)),
    (
        "join-flood",
        Attack::Radio(RadioAttack::JoinFlood(Duration::from_secs(2))),
    ),
    ("false-gateway", Attack::FalseGateway),
    ("alter-data", Attack::Wire(WireAttack::AlterData)),
    ("forge-sink-acks", Attack::Wire(WireAttack::ForgeAck)),
];

#[derive(Clone, Debug)]
pub struct IntruderSpec {
    pub attack: Attack,
    pub active: Range<Instant>,
    /// That it takes an opportunity.
    pub probability: f64,
    pub distance_m: [f64; 2],
    pub tx_power_dbm: f64,
}

/// `end` is the length of the run.
pub fn read(keys: &mut Keys, end: Duration) -> Vec<IntruderSpec> {
    let tables = keys.list("intruders", |keys| read_table(keys, end));
    if tables.len() > MAX_INTRUDERS {
        let cause = format!(
            "there are {}, and the limit is {MAX_INTRUDERS}",
            tables.len()
        );
        keys.refuse("intruders", problem(cause, "remove some"));
    }
    tables.into_iter().flatten().collect()
}

fn read_table(keys: &mut Keys, end: Duration) -> Option<IntruderSpec> {
    let method = keys.require("kind", "replay", choice(&KINDS));
    let at = keys.get("at", duration).unwrap_or_default();
    let lasts = keys.get("for", duration).unwrap_or(Duration::MAX);
    let chance = keys.get("chance", probability);
    let interval = keys.get("interval", at_least(Duration::from_millis(100)));
    let distance_m = keys.get("distance", distances);
    let tx_power_dbm = keys.get("tx_power_dbm", number(-20.0..=60.0));
    let mut method = method?;
    let is_flood = matches!(method, Attack::Radio(RadioAttack::JoinFlood(_)));
    let is_tap = matches!(method, Attack::Wire(_));
    for (key, is_idle) in [
        (
            "chance",
            chance.is_some() && (is_flood || method == Attack::FalseGateway),
        ),
        ("interval", interval.is_some() && !is_flood),
        ("distance", distance_m.is_some() && is_tap),
        ("tx_power_dbm", tx_power_dbm.is_some() && is_tap),
    ] {
        if is_idle {
            keys.refuse(
                key,
                problem("it means nothing to this kind of intruder", "remove it"),
            );
        }
    }
    if let Attack::Radio(RadioAttack::JoinFlood(mean)) = &mut method {
        *mean = interval.unwrap_or(*mean);
        let attempts = lasts.min(end - at).as_micros() / mean.as_micros();
        if attempts > MAX_ATTEMPTS {
            let cause = format!("this makes {attempts} attempts, and the limit is {MAX_ATTEMPTS}");
            keys.refuse("interval", problem(cause, "lengthen it, or shorten `for`"));
        }
    }
    Some(IntruderSpec {
        attack: method,
        active: Instant::ZERO + at..Instant::ZERO + at + lasts,
        probability: chance.unwrap_or(0.2),
        distance_m: distance_m.unwrap_or([10.0; 2]),
        tx_power_dbm: tx_power_dbm.unwrap_or(27.0),
    })
}
