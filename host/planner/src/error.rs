//! The reasons why a scenario has no plan.

use capacity::{FlashWear, MIN_FLASH_YEARS, NotCovered};

/// The reason why a scenario has no plan. Each message starts with the key at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// The scenario is for the LoRaWAN baseline.
    #[error("network: LoRaWAN has no schedule to plan; use `lora-icn sim`")]
    Lorawan,
    /// Some packets are not sent in slots.
    #[error("mapping: a plan covers nodes that push or are pulled in slots; use `lora-icn sim`")]
    Mapping,
    /// The radio loses too many frames for the arithmetic to hold.
    #[error("radio.loss: a plan covers losses of up to 50 %; use `lora-icn sim`")]
    Loss,
    /// Some nodes may be out of every gateway's range. The text has a line for each such group.
    #[error("{0}")]
    OutOfRange(String),
    /// The readings would wear out the flash of the gateway's journal, which would last only this
    /// many years.
    #[error(
        "nodes: these readings would wear out the gateway's flash in {0} years, and it must last \
         {min}; use fewer nodes, a longer interval or max_delay, or a smaller payload",
        min = MIN_FLASH_YEARS
    )]
    Wear(String),
    /// The gateway's flash would last long enough if the collector acknowledged promptly, but not
    /// with the delay of this scenario's backhaul.
    #[error(
        "wire: over this uplink the collector acknowledges so late that the gateway's flash would \
         wear out in {years} years, and it must last {min}; run the collector next to the \
         gateway, use a longer interval, or keep to {safe_nodes} such nodes. A longer cycle \
         (schedule.mo) also helps if it is over ten times the round trip",
        min = MIN_FLASH_YEARS
    )]
    UplinkWear {
        /// The years that the journal would last.
        years: String,
        /// How many of the scenario's nodes the flash could serve for long enough over any
        /// backhaul.
        safe_nodes: usize,
    },
}

impl From<NotCovered> for PlanError {
    fn from(reason: NotCovered) -> Self {
        match reason {
            NotCovered::Mapping => Self::Mapping,
            NotCovered::RadioLoss => Self::Loss,
        }
    }
}

impl From<FlashWear> for PlanError {
    fn from(wear: FlashWear) -> Self {
        // Rounding down keeps 9.97 years from being shown as the required 10.0.
        let format = |years: f64| format!("{:.1}", (years * 10.0).floor() / 10.0);
        match wear {
            FlashWear::Load { years } => Self::Wear(format(years)),
            FlashWear::Wire { years, safe_nodes } => Self::UplinkWear {
                years: format(years),
                safe_nodes,
            },
        }
    }
}
