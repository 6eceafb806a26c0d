//! The errors that can end a run.

use micros::Duration;

use crate::scenario::format_duration;

/// Why a valid scenario could not be run to its end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// Virtual time stopped advancing at this time, because events kept falling due without delay.
    #[error(
        "the run is stuck at {}, which is a bug in LoRa-ICN; please report it with the scenario",
        format_duration(*.0)
    )]
    Stuck(Duration),
    /// A node or a gateway refused to boot.
    #[error("{board} cannot start: {cause}")]
    Boot {
        /// The node's name, or "the gateway".
        board: String,
        /// The error that the board's core gave.
        cause: String,
    },
    /// A LoRaWAN scenario was given to [`Live`](crate::Live), which needs a network that speaks
    /// NDN.
    #[error("the LoRaWAN model speaks no NDN, so it cannot run live; set network = \"lora-icn\"")]
    NotLive,
}
