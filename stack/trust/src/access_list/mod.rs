//! The access list, which tells one gateway which nodes to admit and gives it its credentials.
//!
//! The list is a [`Header`] followed by [`Entry`]s, and the gateway reads it piece by piece from
//! flash. It holds no secret key in the clear. It has no serial number either, so the same node
//! list always gives the same bytes.

mod digest;
mod entry;
mod header;
mod range;

pub use digest::{Digest, DigestKey, bucket_of};
pub use entry::{Completeness, DIGESTS_PER_ENTRY, Entry, signed_bytes};
pub use header::Header;
pub(crate) use header::wrap_sink_key;
pub use range::NumberRange;

/// The longest access list, in bytes. It holds about 9,000 nodes as digests, or 370 nodes that sign
/// their own readings.
pub const MAX_LEN: usize = 12 * 4096 - 512;
