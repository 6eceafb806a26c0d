//! What a caller reports: the progress of its command, and the ways in which that can fail.

use control::Outcome;
use icn_dsme::Refusal;
use micros::Duration;

use crate::verifier::VerifyError;

/// The progress or result of a [`Caller`](crate::Caller)'s command.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallEvent {
    /// The gateway cannot queue the command yet, for this reason.
    Waiting(Refusal),
    /// The command waits for the node's downlink slot. This recurs after each lost frame.
    Queued {
        /// The time until that slot.
        delay: Duration,
    },
    /// The gateway has transmitted the command.
    Sent,
    /// The command has expired or was withdrawn after it may have been sent. The node is being
    /// asked whether it has run.
    Inquiring,
    /// The command has ended, with the method's result if it was applied.
    Finished(Result<Vec<u8>, CallFailure>),
}

/// Why a command was not applied, or is not known to have been. Each message starts with its
/// [`CallFailure::status`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallFailure {
    /// The site's node list has no node of that name.
    #[error(
        "refused: the site's list has no such node: check the name, or admit the node with `lora-icn site`"
    )]
    NotInNodeList,
    /// The gateway has a different board under the name than the node list has.
    #[error(
        "refused: the gateway has another board under that name than the site's list: run `lora-icn site sync`"
    )]
    OtherBoard,
    /// The gateway has refused the command for a reason that will not pass.
    #[error("refused by the gateway: {0}")]
    RefusedByGateway(Refusal),
    /// The node has refused the command.
    #[error("refused by the node: {0}")]
    RefusedByNode(Outcome),
    /// The method ran on the node and returned an error.
    #[error("failed: the method ran on the node, and reported an error")]
    MethodFailed,
    /// The lifetime ended while the gateway could not queue the command, for this reason.
    #[error("expired before it was sent: {0}")]
    ExpiredUnsent(Refusal),
    /// The lifetime ended without a reply from any gateway.
    #[error("expired: no gateway answered; check that it is running and bridged to this forwarder")]
    NoGatewayReply,
    /// The lifetime ended, and the last reply had failed verification.
    #[error("expired: {0}")]
    UnverifiedReply(VerifyError),
    /// The node's next downlink slot lay beyond the end of the lifetime.
    #[error("expired before the node's slot came, and will not run: allow it longer")]
    SlotTooLate,
    /// The lifetime ended before the command reached the node.
    #[error("expired before it reached the node, and will not run: check `lora-icn status`")]
    NotDelivered,
    /// The command was withdrawn before it could run.
    #[error("withdrawn in time: it has not run, and will not run")]
    Withdrawn,
    /// The node's answer does not show whether the command ran, for example after a power cut.
    #[error("unknown: {0}")]
    UnknownOutcome(Outcome),
    /// The command may have reached the node, which has not answered.
    #[error("unknown: the node has not answered, so it may have run; its lifetime is over")]
    NoNodeReply,
    /// The command was withdrawn after it had been sent, and the node has not answered.
    #[error("unknown: it was withdrawn too late and the node has not answered, so it may have run")]
    WithdrawnTooLate,
    /// The command was withdrawn, but no gateway confirmed that.
    #[error(
        "unknown: no gateway confirmed its withdrawal, so it may have run, or may run until its lifetime is over"
    )]
    WithdrawalUnconfirmed,
}

impl CallFailure {
    /// Returns one word for the kind of failure.
    ///
    /// After `refused`, `expired` and `withdrawn`, the command has had no effect and will have
    /// none. After `failed`, its method has run. After `unknown`, it has run once or not at all.
    pub fn status(&self) -> &'static str {
        match self {
            Self::NotInNodeList
            | Self::OtherBoard
            | Self::RefusedByGateway(_)
            | Self::RefusedByNode(_) => "refused",
            Self::MethodFailed => "failed",
            Self::ExpiredUnsent(_)
            | Self::NoGatewayReply
            | Self::UnverifiedReply(_)
            | Self::SlotTooLate
            | Self::NotDelivered => "expired",
            Self::Withdrawn => "withdrawn",
            Self::UnknownOutcome(_)
            | Self::NoNodeReply
            | Self::WithdrawnTooLate
            | Self::WithdrawalUnconfirmed => "unknown",
        }
    }
}
