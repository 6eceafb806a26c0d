//! Reflexive push: the gateway offers each reading to the sink until the sink has stored it.
//!
//! An *offer* has four steps. The gateway sends a *trigger*, which is an Interest with a reflexive
//! name prefix. The sink sends an Interest back along that prefix. The gateway replies with the
//! reading. The sink stores the reading, and answers the trigger with an acknowledgement, which may
//! also name a *gap*: readings of the same node that the sink lacks.

mod gaps;
mod held;
mod offers;
mod pacing;
mod pusher;

pub(crate) use gaps::Gaps;
pub use held::WRITE_LEAD;
pub use offers::MAX_OFFERS;
pub(crate) use offers::Offers;
pub(crate) use pusher::Pusher;
