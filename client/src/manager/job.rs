//! The jobs that a manager runs, and their results.

use trust::manage::{Failure, JoinCandidate, Status};

/// What a [`Manager`](crate::Manager) is to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ManagementJob {
    /// Fetches the gateway's status.
    Status,
    /// Installs this access list, unless the gateway already has it.
    InstallAccessList(Vec<u8>),
    /// Downloads the installed access list.
    ReadAccessList,
    /// Lists the nodes that have asked to join and are not on the access list.
    ListWaiting,
    /// Fetches one page of the registered nodes, for a [`Publisher`](crate::Publisher). The result
    /// is a [`ManagementOutcome::Reply`].
    ListNodes {
        /// The short address at which the page starts.
        from: u16,
    },
    /// Queues multicast frames, for a [`Publisher`](crate::Publisher). The result is a
    /// [`ManagementOutcome::Reply`].
    Multicast {
        /// The encoded reservation, with the announcement for the gateway's beacons.
        reservation: Vec<u8>,
        /// The frames, each preceded by its length.
        frames: Vec<u8>,
    },
}

/// The result of a [`ManagementJob`] that has succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ManagementOutcome {
    /// The gateway's status.
    Status(Status),
    /// The access list is installed.
    Installed {
        /// Whether the gateway had a different one before.
        changed: bool,
    },
    /// The installed access list, or `None` if the gateway has none.
    AccessList(Option<Vec<u8>>),
    /// The nodes that have asked to join.
    Waiting(Vec<JoinCandidate>),
    /// The undecoded body of the gateway's reply.
    Reply(Vec<u8>),
}

/// Why a [`ManagementJob`] has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ManageError {
    /// The gateway has not replied.
    #[error("the gateway does not answer: check that it is running and bridged to this forwarder")]
    NoReply,
    /// Replies came, but none had the signature of the gateway's key.
    #[error(
        "the replies are not signed by the gateway's key: if it was replaced, certify it again"
    )]
    Unauthentic,
    /// The gateway has refused a command, or its reply could not be decoded.
    #[error(transparent)]
    Refused(#[from] Failure),
}
