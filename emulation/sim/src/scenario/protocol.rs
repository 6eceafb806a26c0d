//! The sections `[protocol]`, `[mapping]` and `[mac]`, which override single values of the profile,
//! and the section `[lorawan]`.

use dsme_lora::{AllocationMode, ChannelAccess, Params, Region, RxWindowMode};
use icn_dsme::{Mapping, Profile, WaitPolicy};
use micros::Duration;
use serde::Deserialize;

use super::error::ScenarioError;
use super::syntax::{Int, Keyword, NoValue, Off, Or, Switch, Syntax, Time, parse_int};
use crate::model::lorawan::LorawanConfig;

/// `[protocol]`: the features of the [`Profile`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ProtocolSection {
    /// Whether packets on the air are compressed with ICNLoWPAN.
    #[serde(with = "Switch")]
    compression: Option<bool>,
    /// Whether readings are kept and resent until they are acknowledged.
    #[serde(with = "Switch")]
    custody: Option<bool>,
    /// Whether Data carries a SHA-256 digest instead of an empty signature.
    #[serde(with = "Switch")]
    digest: Option<bool>,
    /// Whether boards authenticate each other, frames are encrypted and Data is signed.
    #[serde(with = "Switch")]
    security: Option<bool>,
    /// The constant time that every WAIT gives, or `estimated`.
    #[serde(with = "Or::<Time, Estimated>")]
    wait: Option<Option<Duration>>,
}

/// The keyword for a WAIT time that the gateway calculates for each request.
struct Estimated;

impl NoValue for Estimated {
    const KEYWORDS: &[&str] = &["estimated"];
}

impl ProtocolSection {
    /// Returns `profile` with the values of the keys that were given.
    pub(super) fn resolve(&self, mut profile: Profile) -> Profile {
        profile.compression = self.compression.unwrap_or(profile.compression);
        profile.custody = self.custody.unwrap_or(profile.custody);
        profile.digest = self.digest.unwrap_or(profile.digest);
        profile.secured = self.security.unwrap_or(profile.secured);
        if let Some(wait) = self.wait {
            profile.wait = wait.map_or(WaitPolicy::Estimated, WaitPolicy::Constant);
        }
        profile
    }
}

/// `[mapping]`: the part of the superframe that each kind of packet uses. See [`Mapping`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MappingSection {
    /// How Interests reach nodes.
    #[serde(with = "Keyword::<Downlink>")]
    interest_down: Option<Downlink>,
    /// How readings leave nodes.
    #[serde(with = "Keyword::<Uplink>")]
    data_up: Option<Uplink>,
    /// How a push node sends an Indication in place of the reading, or `off`.
    #[serde(with = "Or::<Keyword<Uplink>, Off>")]
    indication: Option<Option<Uplink>>,
    /// How the Interests of `fetch` nodes leave them.
    #[serde(with = "Keyword::<Uplink>")]
    interest_up: Option<Uplink>,
    /// Whether all `fetch` nodes ask for the same names and share one broadcast answer.
    #[serde(with = "Switch")]
    broadcast_data: Option<bool>,
    /// How Data reaches `fetch` nodes. The default is `beacon` if the Data is broadcast.
    #[serde(with = "Keyword::<Downlink>")]
    data_down: Option<Downlink>,
}

/// The ways in which a node can send. `cfp`, the contention-free period, is the paper's word for
/// `slot`.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Uplink {
    Slot,
    Cfp,
    Cap,
}

impl Uplink {
    fn access(self) -> ChannelAccess {
        match self {
            Self::Slot | Self::Cfp => ChannelAccess::Slot,
            Self::Cap => ChannelAccess::Cap,
        }
    }
}

/// The ways in which a gateway can send.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Downlink {
    Slot,
    Cfp,
    Cap,
    Beacon,
    Indirect,
}

impl Downlink {
    fn access(self) -> ChannelAccess {
        match self {
            Self::Slot | Self::Cfp => ChannelAccess::Slot,
            Self::Cap => ChannelAccess::Cap,
            Self::Beacon => ChannelAccess::Beacon,
            Self::Indirect => ChannelAccess::Indirect,
        }
    }
}

impl MappingSection {
    /// Returns the mapping of `profile` with the values of the keys that were given.
    pub(super) fn resolve(
        &self,
        profile: &Profile,
        has_fetch_nodes: bool,
    ) -> Result<Mapping, ScenarioError> {
        let default = profile.mapping;
        let broadcast_data = self.broadcast_data.unwrap_or(default.broadcast_data);
        let data_down = match self.data_down {
            Some(data_down) => data_down.access(),
            None if broadcast_data => ChannelAccess::Beacon,
            None => default.data_down,
        };
        if broadcast_data && data_down == ChannelAccess::Slot {
            return Err(ScenarioError::new(
                "mapping.data_down",
                "a slot cannot carry a broadcast",
                "use \"beacon\", \"indirect\" or \"cap\", or set broadcast_data = false",
            ));
        }
        // With custody, `fetch` nodes get no mapping for their Interests, and fetch on demand like
        // any other node. A scenario overrides that by setting one of the keys that describe the
        // mappings of the paper's chapter 5.
        let is_asked_for = self.interest_up.is_some() || self.data_down.is_some() || broadcast_data;
        let maps_interests = has_fetch_nodes && (is_asked_for || !profile.custody);
        let interest_up = self.interest_up.map_or(ChannelAccess::Slot, Uplink::access);
        Ok(Mapping {
            interest_down: self
                .interest_down
                .map_or(default.interest_down, Downlink::access),
            data_up: self.data_up.map_or(default.data_up, Uplink::access),
            interest_up: maps_interests.then_some(interest_up),
            data_down,
            broadcast_data,
            indication: self
                .indication
                .map_or(default.indication, |it| it.map(Uplink::access)),
        })
    }
}

/// `[mac]`: the MAC's [`Params`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MacSection {
    /// How long a node's receive windows are.
    #[serde(with = "Keyword::<Windows>")]
    windows: Option<Windows>,
    /// Whether slots are negotiated on the air.
    #[serde(with = "Keyword::<Allocation>")]
    allocation: Option<Allocation>,
    /// Whether the duty ledger holds back transmissions.
    #[serde(with = "Switch")]
    duty_limit: Option<bool>,
    /// Whether beacons acknowledge uplink slots. Custody switches it on.
    #[serde(with = "Switch")]
    beacon_acks: Option<bool>,
    /// Whether indirect transmission is used. The mappings `beacon` and `indirect` switch it on.
    #[serde(with = "Switch")]
    indirect: Option<bool>,
    /// Whether nodes listen throughout the CAP. The downlink mapping `cap` switches it on.
    #[serde(with = "Switch")]
    listen_in_cap: Option<bool>,
    /// macMinBE of CSMA-CA.
    #[serde(with = "Int::<u8, 0, 15>")]
    min_be: Option<u8>,
    /// macMaxBE of CSMA-CA.
    #[serde(with = "Int::<u8, 0, 15>")]
    max_be: Option<u8>,
    /// macMaxCSMABackoffs.
    #[serde(with = "Int::<u8, 0, 100>")]
    max_backoffs: Option<u8>,
    /// macMaxFrameRetries.
    #[serde(with = "Int::<u8, 0, 100>")]
    max_retries: Option<u8>,
    /// The number of clear channel assessments before a transmission.
    #[serde(with = "Int::<u8, 1, 100>")]
    contention_window: Option<u8>,
}

/// The values of the key `mac.windows`. See [`RxWindowMode`].
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Windows {
    Measured,
    WholeSlot,
}

/// The values of the key `mac.allocation`. See [`AllocationMode`].
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Allocation {
    Negotiated,
    Fixed,
}

impl MacSection {
    /// Returns the MAC parameters of `profile` with the values of the keys that were given, and with
    /// the features that the profile's custody and mapping need.
    pub(super) fn resolve(&self, profile: &Profile) -> Result<Params, ScenarioError> {
        let mut mac = profile.mac;
        mac.windows = match self.windows {
            Some(Windows::Measured) => RxWindowMode::Measured,
            Some(Windows::WholeSlot) => RxWindowMode::WholeSlot,
            None => mac.windows,
        };
        mac.allocation = match self.allocation {
            Some(Allocation::Negotiated) => AllocationMode::Negotiated,
            Some(Allocation::Fixed) => AllocationMode::Fixed,
            None => mac.allocation,
        };
        mac.duty_limit = self.duty_limit.unwrap_or(mac.duty_limit);
        self.resolve_features(profile, &mut mac)?;

        let csma = &mut mac.csma;
        csma.min_be = self.min_be.unwrap_or(csma.min_be);
        csma.max_be = self.max_be.unwrap_or(csma.max_be);
        csma.max_backoffs = self.max_backoffs.unwrap_or(csma.max_backoffs);
        csma.max_retries = self.max_retries.unwrap_or(csma.max_retries);
        csma.contention_window = self.contention_window.unwrap_or(csma.contention_window);
        if csma.min_be > csma.max_be {
            let cause = format!("{} is above max_be, which is {}", csma.min_be, csma.max_be);
            return Err(ScenarioError::new(
                "mac.min_be",
                cause,
                "lower it, or raise max_be",
            ));
        }
        Ok(mac)
    }

    /// Sets `beacon_acks`, `indirect` and `listen_in_cap`. Each is switched on if custody or the
    /// mapping needs it, and switching it off is then an error.
    fn resolve_features(&self, profile: &Profile, mac: &mut Params) -> Result<(), ScenarioError> {
        let mapping = profile.mapping;
        let goes_down = |access| {
            mapping.interest_down == access
                || (mapping.interest_up.is_some() && mapping.data_down == access)
        };
        let needs_acks = profile.custody && mapping.data_up == ChannelAccess::Slot;
        let needs_indirect = goes_down(ChannelAccess::Beacon) || goes_down(ChannelAccess::Indirect);
        let needs_listening = goes_down(ChannelAccess::Cap);

        let feature =
            |key, given: Option<bool>, default, needed_by: Option<&str>| match (given, needed_by) {
                (Some(false), Some(other)) => Err(ScenarioError::new(
                    format!("mac.{key}"),
                    format!("{other} needs it"),
                    format!("remove it, or change {other}"),
                )),
                _ => Ok(given.unwrap_or(default || needed_by.is_some())),
            };
        let needed_by = needs_acks.then_some("protocol.custody");
        mac.beacon_acks = feature("beacon_acks", self.beacon_acks, mac.beacon_acks, needed_by)?;
        let needed_by = needs_indirect.then_some("[mapping]");
        mac.indirect = feature("indirect", self.indirect, mac.indirect, needed_by)?;
        let needed_by = needs_listening.then_some("[mapping]");
        mac.listen_in_cap = feature(
            "listen_in_cap",
            self.listen_in_cap,
            mac.listen_in_cap,
            needed_by,
        )?;
        Ok(())
    }
}

/// `[lorawan]`: the settings of the LoRaWAN baseline. The defaults are those of [`LorawanConfig`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct LorawanSection {
    /// Whether uplinks are confirmed.
    #[serde(with = "Switch")]
    confirmed: Option<bool>,
    /// The number of channels that the gateway receives at once, from 1 to all of the region's.
    channels: Option<toml::Value>,
    /// The most transmissions of a confirmed frame.
    #[serde(with = "Int::<u8, 1, 15>")]
    attempts: Option<u8>,
    /// The spreading factor of the second receive window.
    #[serde(with = "Int::<u8, 7, 12>")]
    rx2_sf: Option<u8>,
}

impl LorawanSection {
    pub(super) fn resolve(&self, region: &Region) -> Result<LorawanConfig, ScenarioError> {
        let default = LorawanConfig::new(region);
        let channels = match &self.channels {
            Some(value) => parse_int(value, 1..=region.lorawan.channels_hz.len() as i128)
                .map_err(|problem| problem.at("lorawan.channels"))?,
            None => default.channels,
        };
        Ok(LorawanConfig {
            confirmed: self.confirmed.unwrap_or(default.confirmed),
            channels,
            attempts: self.attempts.unwrap_or(default.attempts),
            rx2_spreading_factor: self.rx2_sf.unwrap_or(default.rx2_spreading_factor),
        })
    }
}
