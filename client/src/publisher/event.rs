//! What a publisher reports to its owner.

use icn_dsme::Label;

use super::object::TransferEstimate;
use super::progress::NodeProgress;
use crate::manager::ManageError;

/// What a [`Publisher`](crate::Publisher) reports to its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PublishEvent {
    /// This gateway does not answer, or refuses the commands. It is tried again.
    GatewayError(Label, ManageError),
    /// Every gateway is failing, and nothing has been sent yet. They are tried again.
    Unreachable(ManageError),
    /// This gateway is sending another publisher's object, so this one waits.
    Occupied(Label),
    /// The gateways have listed their nodes, and sending is about to start. Nothing is on the air
    /// yet.
    Estimated(TransferEstimate),
    /// This node tries the image before the others may install it.
    Canary(Label),
    /// A node's progress has changed.
    Node(Label, NodeProgress),
    /// Sending has ended. [`Publisher::nodes`](crate::Publisher::nodes) has each node's result,
    /// even after an error.
    Finished(Result<(), PublishError>),
}

/// Why publishing failed as a whole. The results of single nodes are in [`NodeProgress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// Every gateway has been failing for a day.
    #[error(transparent)]
    Gateway(#[from] ManageError),
    /// There is no node to send to.
    #[error("no node is registered: wait for them to join")]
    NoNodes,
    /// A gateway's frames are too short for a block.
    #[error("the gateway's slots do not hold a full frame: give it a schedule with a higher SO")]
    ShortFrames,
    /// [`Publisher::stop`](crate::Publisher::stop) was called while the gateways were still being
    /// listed.
    #[error("it was stopped before anything was sent")]
    Stopped,
}
