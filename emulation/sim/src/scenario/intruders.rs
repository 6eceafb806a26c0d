//! The list `[[intruders]]`: radios and wire taps that hold none of the site's keys.

use std::ops::Range;

use micros::{Duration, Instant};
use serde::Deserialize;

use super::error::{ScenarioError, for_each_table, required};
use super::syntax::{Distance, Keyword, MILLISECOND, Number, Probability, Syntax, Time, TimeFrom};

const MAX_INTRUDERS: usize = 16;

/// The most association requests of one `join-flood`. The limit exists because every frame stays in
/// memory until the run ends.
const MAX_ATTEMPTS: u64 = 1_000_000;

const MIN_FLOOD_INTERVAL: u64 = 100 * MILLISECOND;

/// `[[intruders]]`: one intruder.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct IntruderTable {
    /// What the intruder does. Required.
    #[serde(with = "Keyword::<IntruderKind>")]
    kind: Option<IntruderKind>,
    /// When the intruder starts to act.
    #[serde(with = "Time")]
    at: Duration,
    /// How long the intruder acts. The default is the rest of the run.
    #[serde(rename = "for", with = "Time")]
    length: Option<Duration>,
    /// The probability that the intruder attacks a suitable frame or packet. The default is 0.2.
    #[serde(with = "Probability")]
    chance: Option<f64>,
    /// The mean time between the attempts of a `join-flood`. The default is 2 s.
    #[serde(with = "TimeFrom::<MIN_FLOOD_INTERVAL>")]
    interval: Option<Duration>,
    /// A radio's distance from the origin. The default is 10 m.
    #[serde(with = "Distance")]
    distance: Option<[f64; 2]>,
    /// A radio's transmit power. The default is 27 dBm.
    #[serde(with = "Number::<-20, 60>")]
    tx_power_dbm: Option<f64>,
}

/// The values of the key `kind`. [`Attack`] describes each.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum IntruderKind {
    Replay,
    AlterFrames,
    ForgeBeacons,
    ForgeMacAcks,
    JoinFlood,
    FalseGateway,
    AlterData,
    ForgeSinkAcks,
}

/// What an intruder does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attack {
    Radio(RadioAttack),
    Wire(WireAttack),
    /// Runs the real gateway code under another site key.
    FalseGateway,
}

/// What an intruder does with a radio.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RadioAttack {
    /// Sends an earlier frame in place of a new one.
    Replay,
    /// Flips one bit of a frame and repairs the FCS.
    Alter,
    /// Sends a beacon that acknowledges every slot in place of the real one.
    ForgeBeacon,
    /// Jams a node's CAP frame, and sends the node a forged acknowledgement.
    ForgeAck,
    /// Requests association from a new random address each time, with this mean time between
    /// attempts.
    JoinFlood(Duration),
}

/// What an intruder does with the packets that a gateway sends on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WireAttack {
    /// Flips one bit of a Data packet's Content.
    AlterData,
    /// Drops a trigger, and sends the gateway a forged acknowledgement from the sink.
    ForgeAck,
}

/// The settings of one simulated intruder.
#[derive(Clone, Debug)]
pub(crate) struct IntruderSpec {
    pub attack: Attack,
    pub active: Range<Instant>,
    /// The probability that the intruder attacks a suitable frame or packet.
    pub probability: f64,
    /// The nearest and the farthest distance at which the intruder may be placed.
    pub distance_m: [f64; 2],
    pub tx_power_dbm: f64,
}

/// Returns the intruders of a run that lasts for `run_length`.
pub(super) fn resolve(
    tables: &[IntruderTable],
    run_length: Duration,
) -> Result<Vec<IntruderSpec>, ScenarioError> {
    let mut intruders = Vec::new();
    for_each_table("intruders", tables, |table| {
        intruders.push(table.resolve(run_length)?);
        Ok(())
    })?;
    if tables.len() > MAX_INTRUDERS {
        let cause = format!(
            "there are {}, and the limit is {MAX_INTRUDERS}",
            tables.len()
        );
        return Err(ScenarioError::new("intruders", cause, "remove some"));
    }
    Ok(intruders)
}

impl IntruderTable {
    fn resolve(&self, run_length: Duration) -> Result<IntruderSpec, ScenarioError> {
        let attack = self.attack()?;
        if let Some(key) = self.inapplicable_key(attack) {
            let cause = "it means nothing to this kind of intruder";
            return Err(ScenarioError::new(key, cause, "remove it"));
        }
        let length = self.length.unwrap_or(Duration::MAX);
        if let Attack::Radio(RadioAttack::JoinFlood(interval)) = attack {
            let attempts = length.min(run_length - self.at).as_micros() / interval.as_micros();
            if attempts > MAX_ATTEMPTS {
                return Err(ScenarioError::new(
                    "interval",
                    format!("this makes {attempts} attempts, and the limit is {MAX_ATTEMPTS}"),
                    "lengthen it, or shorten `for`",
                ));
            }
        }
        let start = Instant::ZERO + self.at;
        Ok(IntruderSpec {
            attack,
            active: start..start + length,
            probability: self.chance.unwrap_or(0.2),
            distance_m: self.distance.unwrap_or([10.0; 2]),
            tx_power_dbm: self.tx_power_dbm.unwrap_or(27.0),
        })
    }

    fn attack(&self) -> Result<Attack, ScenarioError> {
        let flood_interval = self.interval.unwrap_or(Duration::from_secs(2));
        Ok(match required(self.kind, "kind", "replay")? {
            IntruderKind::Replay => Attack::Radio(RadioAttack::Replay),
            IntruderKind::AlterFrames => Attack::Radio(RadioAttack::Alter),
            IntruderKind::ForgeBeacons => Attack::Radio(RadioAttack::ForgeBeacon),
            IntruderKind::ForgeMacAcks => Attack::Radio(RadioAttack::ForgeAck),
            IntruderKind::JoinFlood => Attack::Radio(RadioAttack::JoinFlood(flood_interval)),
            IntruderKind::FalseGateway => Attack::FalseGateway,
            IntruderKind::AlterData => Attack::Wire(WireAttack::AlterData),
            IntruderKind::ForgeSinkAcks => Attack::Wire(WireAttack::ForgeAck),
        })
    }

    /// Returns a key that was given although it has no effect on this attack.
    fn inapplicable_key(&self, attack: Attack) -> Option<&'static str> {
        let is_flood = matches!(attack, Attack::Radio(RadioAttack::JoinFlood(_)));
        let is_tap = matches!(attack, Attack::Wire(_));
        let is_continuous = is_flood || attack == Attack::FalseGateway;
        let keys = [
            ("chance", self.chance.is_some() && is_continuous),
            ("interval", self.interval.is_some() && !is_flood),
            ("distance", self.distance.is_some() && is_tap),
            ("tx_power_dbm", self.tx_power_dbm.is_some() && is_tap),
        ];
        keys.into_iter()
            .find_map(|(key, is_inapplicable)| is_inapplicable.then_some(key))
    }
}
