//! Requests for readings, from consumers upstream and from nodes.
//!
//! A plain Interest goes through the NDN forwarder, and waits in its PIT until the reading arrives.
//! An *ask* is answered at once: with the reading, with a refusal, or with a WAIT that says when to
//! fetch the reading. Either way, a reading that is not stored is *fetched* from its node.
//!
//! Start reading at [`Proxy`].

mod faces;
mod fetches;
pub(crate) mod forecast;
mod node_link;
mod proxy;
pub(crate) mod replies;
mod resolver;
pub(crate) mod stream_list;

pub(crate) use fetches::Fetches;
pub(crate) use proxy::Proxy;
