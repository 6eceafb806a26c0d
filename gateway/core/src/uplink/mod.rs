//! Frames from nodes. A frame is acknowledged only when each of its readings is in flash, or has
//! been stored by the sink.
//!
//! [`Intake`] queues the frames, reassembles fragments, and decodes each frame into
//! [`UplinkMessage`]s, which the gateway passes to their parts. A reading goes to
//! [`ReadingAcceptor`].

mod acceptor;
mod decoder;
mod intake;
mod message;
mod reassembly;

pub(crate) use acceptor::ReadingAcceptor;
pub(crate) use intake::{FinishedFrame, Intake};
pub(crate) use message::{UplinkFrame, UplinkMessage};
pub use reassembly::SLOT_REASSEMBLY_BUFFERS;
pub(crate) use reassembly::{REASSEMBLY_BUFFERS, ReassemblyBuffer};
