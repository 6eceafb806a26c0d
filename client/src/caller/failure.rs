//! Every end of a command other than "applied".

use control::Outcome;
use icn_dsme::Refusal;

use crate::verifier::VerifyError;

/// Each message starts with its [`CallFailure::status`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallFailure {
    #[error(
        "refused: the site's list has no such node: check the name, or admit the node with `lora-icn site`"
    )]
    NotInNodeList,
    #[error(
        "refused: the gateway has another board under that name than the site's list: run `lora-icn site sync`"
    )]
    OtherBoard,
    #[error("refused by the gateway: {0}")]
    RefusedByGateway(Refusal),
    #[error("refused by the node: {0}")]
    RefusedByNode(Outcome),
    #[error("failed: the method ran on the node, and reported an error")]
    MethodFailed,
    #[error("expired before it was sent: {0}")]
    ExpiredUnsent(Refusal),
    #[error("expired: no gateway answered; check that it is running and bridged to this forwarder")]
    NoGatewayReply,
    #[error("expired: {0}")]
    UnverifiedReply(VerifyError),
    #[error("expired before the node's slot came, and will not run: allow it longer")]
    SlotTooLate,
    #[error("expired before it reached the node, and will not run: check `lora-icn status`")]
    NotDelivered,
    #[error("withdrawn in time: it has not run, and will not run")]
    Withdrawn,
    #[error("unknown: {0}")]
    UnknownOutcome(Outcome),
    #[error("unknown: the node has not answered, so it may have run; its lifetime is over")]
    NoNodeReply,
    #[error("unknown: it was withdrawn too late and the node has not answered, so it may have run")]
    WithdrawnTooLate,
    #[error(
        "unknown: no gateway confirmed its withdrawal, so it may have run, or may run until its lifetime is over"
    )]
    WithdrawalUnconfirmed,
}

impl CallFailure {
    /// After `refused`, `expired` and `withdrawn`, the command has had no effect and will have
    /// none. After `failed`, its method has run. After `unknown`, it has run once or not at all.
    pub fn status(&self) -> &'static str {
        match self {
            Self::NotInNodeList | Self::OtherBoard | Self::RefusedByGateway(_) | Self::RefusedByNode(_) => "refused",
            Self::MethodFailed => "failed",
            Self::ExpiredUnsent(_) | Self::NoGatewayReply | Self::UnverifiedReply(_) | Self::SlotTooLate | Self::NotDelivered => {
                "expired"
            }
            Self::Withdrawn => "withdrawn",
            Self::UnknownOutcome(_) | Self::NoNodeReply | Self::WithdrawnTooLate | Self::WithdrawalUnconfirmed => "unknown",
        }
    }
}
