//! The NDN ContentTypes of control replies. They keep a reply from being mistaken for a reading.

/// The reading is not available yet. The Content gives its name and when to fetch it.
pub const WAIT: u64 = 9001;
/// The request is refused. The Content holds the code of a [`Refusal`](crate::Refusal).
pub const REFUSAL: u64 = 9002;
/// The Content is another Data packet.
pub const WRAPPED: u64 = 9003;
/// The sink has stored the reading that a trigger offered.
pub const ACKNOWLEDGEMENT: u64 = 9004;
/// The Content is a node's final answer to a command.
pub const RETURN: u64 = 9006;
/// The Content tells how far a command has progressed at the gateway.
pub const PROGRESS: u64 = 9007;
