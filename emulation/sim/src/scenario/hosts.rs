//! The sections `[consumer]` and `[forwarder]`, which configure the hosts on the wire.
//!
//! Under the `paper` profile the defaults are those of delay-tolerant retrieval in the paper's
//! Table 6.1.

use lora_icn_client::ConsumerOptions;
use micros::Duration;
use ndn::{Capacity, Policy};
use serde::Deserialize;

use super::syntax::{Int, Keyword, MILLISECOND, NoValue, Off, Or, Switch, Syntax, Time, TimeFrom};

const MAX_CACHE_ENTRIES: i128 = Capacity::DEFAULT.cs_entries as i128;

/// `[consumer]`: the application that requests the readings of pull nodes. The defaults are those
/// of [`ConsumerOptions`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ConsumerSection {
    /// Whether the consumer understands WAIT.
    #[serde(with = "Keyword::<ConsumerKind>")]
    kind: Option<ConsumerKind>,
    /// The InterestLifetime of its Interests.
    #[serde(with = "TimeFrom::<MILLISECOND>")]
    lifetime: Option<Duration>,
    /// How many times it repeats an unanswered Interest.
    #[serde(with = "Int::<u32, 0, 255>")]
    retransmissions: Option<u32>,
    /// The time between those repeats.
    #[serde(with = "TimeFrom::<MILLISECOND>")]
    retransmit_interval: Option<Duration>,
    /// For how long after a request the consumer starts a new attempt when one fails.
    #[serde(with = "Time")]
    patience: Option<Duration>,
    /// Whether the consumer repeats a request until it succeeds, before it asks that node for the
    /// next reading. The default is true, except under `paper`.
    #[serde(with = "Switch")]
    persistent: Option<bool>,
}

/// The values of the key `consumer.kind`.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum ConsumerKind {
    /// The consumer asks again at the time that a WAIT gives.
    DelayAware,
    /// The consumer is an ordinary NDN application.
    Plain,
}

/// The settings of the simulated consumer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConsumerSpec {
    pub options: ConsumerOptions,
    /// Whether the consumer repeats a request until it succeeds, before it asks that node for the
    /// next reading.
    pub persistent: bool,
}

impl ConsumerSection {
    pub(super) fn resolve(&self, is_paper: bool) -> ConsumerSpec {
        let mut options = ConsumerOptions::default();
        if is_paper {
            (options.patience, options.adaptive) = (Duration::ZERO, false);
        }
        if let Some(kind) = self.kind {
            options.delay_aware = kind == ConsumerKind::DelayAware;
        }
        options.lifetime = self.lifetime.unwrap_or(options.lifetime);
        options.retransmissions = self.retransmissions.unwrap_or(options.retransmissions);
        options.interval = self.retransmit_interval.unwrap_or(options.interval);
        options.patience = self.patience.unwrap_or(options.patience);
        ConsumerSpec {
            options,
            persistent: self.persistent.unwrap_or(!is_paper),
        }
    }
}

/// `[forwarder]`: the NDN forwarder between the consumer and the gateways.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ForwarderSection {
    /// The number of entries in the content store.
    #[serde(with = "Int::<u16, 0, MAX_CACHE_ENTRIES>")]
    cache: Option<u16>,
    /// How long a PIT entry lives. With `asked` it follows the InterestLifetime.
    #[serde(with = "Or::<TimeFrom<MILLISECOND>, Asked>")]
    lifetime: Option<Option<Duration>>,
    /// The upper limit of that time, or `off`.
    #[serde(with = "Or::<TimeFrom<MILLISECOND>, Off>")]
    max_lifetime: Option<Option<Duration>>,
    /// Whether a consumer's retransmission is aggregated instead of being forwarded.
    #[serde(with = "Switch")]
    aggregate: Option<bool>,
    /// How many times the forwarder itself repeats a pending Interest.
    #[serde(with = "Int::<u8, 0, 255>")]
    retransmissions: Option<u8>,
    /// The time between those repeats.
    #[serde(with = "TimeFrom::<MILLISECOND>")]
    retransmit_interval: Option<Duration>,
}

/// The keyword `asked`, with which a PIT entry lives for the InterestLifetime of its Interest.
pub(super) struct Asked;

impl NoValue for Asked {
    const KEYWORDS: &[&str] = &["asked"];
}

/// The settings of the simulated forwarder.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ForwarderSpec {
    pub policy: Policy,
    pub capacity: Capacity,
}

impl ForwarderSection {
    pub(super) fn resolve(&self, is_paper: bool) -> ForwarderSpec {
        let default = match is_paper {
            true => Policy::fixed(Duration::from_secs(4), Some((3, Duration::from_secs(1)))),
            false => Policy::DEFAULT,
        };
        let keys = PolicyKeys {
            lifetime: self.lifetime,
            max_lifetime: self.max_lifetime,
            aggregate: self.aggregate,
            retransmissions: self.retransmissions,
            retransmit_interval: self.retransmit_interval,
        };
        let mut capacity = Capacity::DEFAULT;
        capacity.cs_entries = self.cache.unwrap_or(capacity.cs_entries);
        ForwarderSpec {
            policy: keys.apply_to(default),
            capacity,
        }
    }
}

/// The keys of a forwarding [`Policy`], which `[forwarder]` and `[gateway]` both have.
pub(super) struct PolicyKeys {
    pub lifetime: Option<Option<Duration>>,
    pub max_lifetime: Option<Option<Duration>>,
    pub aggregate: Option<bool>,
    pub retransmissions: Option<u8>,
    pub retransmit_interval: Option<Duration>,
}

impl PolicyKeys {
    /// Returns `policy` with the values of the keys that were given.
    pub(super) fn apply_to(&self, mut policy: Policy) -> Policy {
        policy.lifetime = self.lifetime.unwrap_or(policy.lifetime);
        policy.max_lifetime = self.max_lifetime.unwrap_or(policy.max_lifetime);
        policy.aggregate_retransmissions =
            self.aggregate.unwrap_or(policy.aggregate_retransmissions);
        let (count, interval) = policy.retransmit.unwrap_or((0, Duration::from_secs(1)));
        let count = self.retransmissions.unwrap_or(count);
        let interval = self.retransmit_interval.unwrap_or(interval);
        policy.retransmit = (count > 0).then_some((count, interval));
        policy
    }
}
