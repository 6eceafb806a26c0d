//! The messages of a multicast session, in which a host sends one object to many nodes.
//!
//! The sender on the host builds every frame and tracks every node. The gateway only broadcasts the
//! frames and passes the nodes' reports back, so it keeps no state that a restart could lose.

mod gateway;
mod recipients;
mod report;
mod version;

pub use gateway::{GatewayInfo, NodeReport, QueueStatus, RegisteredNode, Reservation};
pub use recipients::RecipientBitmap;
pub use report::{Report, State, StoredFile};
pub use version::FormatVersion;
