//! Lists what the simulator can observe on a node.

use control::CommandId;
use icn_dsme::Refusal;
use micros::Duration;

use crate::run_log::{ReadingId, Sample, SessionKeys};

/// Something that the simulator has observed on a node.
pub(crate) enum NodeEvent {
    /// The node has registered. If it was blank, the value is the number of its first reading.
    Registered(Option<u32>),
    /// A gateway has refused the node.
    Refused(Refusal),
    /// The node has lost its registration.
    RegistrationLost,
    /// The node's MAC has new keys.
    NewKeys(SessionKeys),
    /// A reading has been written to flash completely.
    Logged(ReadingId, Sample),
    /// The node has received the scenario's content with this number.
    Fetched(u32, Vec<u8>),
    /// A fetch that a command started with the method `fetch` has ended, with the Data if any came.
    FetchFinished(Option<FetchedData>),
    /// The node has accepted a command.
    CommandReceived(CommandId),
    /// The node has called this method of its application.
    MethodCalled(String),
    /// A command has taken effect: its method has run, or the node has registered with its new
    /// settings.
    CommandApplied(CommandId),
    /// New remote settings are in force.
    Configured,
    /// The node has joined or left a multicast session.
    DownloadToggled,
    /// The node has handed a downloaded file to its application, or an image to its bootloader.
    ObjectReceived(Vec<u8>),
    /// The node has requested a restart, which takes this long.
    Restart(Duration),
}

/// A Data packet that a node has fetched.
pub(crate) struct FetchedData {
    pub name: String,
    pub content: Vec<u8>,
    /// Whether the node has verified the chain of signatures from the Data to the site's key.
    pub is_verified: bool,
}
