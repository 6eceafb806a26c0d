//! Every end of a command other than "applied".

use control::Outcome;
use icn_dsme::Refusal;

use crate::verifier::Distrust;

/// Each message starts with its [`CallFailure::status`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallFailure {
    #[error(
        "refused: the site's list has no such node: check the name, or admit the node with `lora-icn site`"
    )]
    Unlisted,
    #[error(
        "refused: the gateway has another board under that name than the site's list: run `lora-icn site sync`"
    )]
    OtherBoard,
    #[error("refused by the gateway: {0}")]
    Gateway(Refusal),
    #[error("refused by the node: {0}")]
    Node(Outcome),
    #[error("failed: the method ran on the node, and reported an error")]
    Failed,
    #[error("expired before it was sent: {0}")]
    Expired(Refusal),
    #[error("expired: no gateway answered; check that it is running and bridged to this forwarder")]
    Silent,
    #[error("expired: {0}")]
    Untrusted(Distrust),
    #[error("expired before the node's slot came, and will not run: allow it longer")]
    Late,
    #[error("expired before it reached the node, and will not run: check `lora-icn status`")]
    Unreached,
    #[error("withdrawn in time: it has not run, and will not run")]
    Withdrawn,
    #[error("unknown: {0}")]
    Uncertain(Outcome),
    #[error("unknown: the node has not answered, so it may have run; its lifetime is over")]
    Unanswered,
    #[error("unknown: it was withdrawn too late and the node has not answered, so it may have run")]
    TooLate,
    #[error(
        "unknown: no gateway confirmed its withdrawal, so it may have run, or may run until its lifetime is over"
    )]
    Unconfirmed,
}

impl CallFailure {
    /// After `refused`, `expired` and `withdrawn`, the command has had no effect and will have
    /// none. After `failed`, its method has run. After `unknown`, it has run once or not at all.
    pub fn status(&self) -> &'static str {
        match self {
            Self::Unlisted | Self::OtherBoard | Self::Gateway(_) | Self::Node(_) => "refused",
            Self::Failed => "failed",
            Self::Expired(_) | Self::Silent | Self::Untrusted(_) | Self::Late | Self::Unreached => {
                "expired"
            }
            Self::Withdrawn => "withdrawn",
            Self::Uncertain(_) | Self::Unanswered | Self::TooLate | Self::Unconfirmed => "unknown",
        }
    }
}
