//! The gateway's keys, the site's access list, and the signatures and certificates that follow from
//! them.
//!
//! The *access list* is all that a site tells its gateway: the gateway's certificate, the key that
//! it shares with the sink, and the nodes that may join. Under a profile without security there is
//! no list, any node may join, and packets carry only a digest or an empty signature.

mod access_list;
pub(crate) mod authorisation;
mod banks;
mod certificates;
mod digests;
mod identity;
pub(crate) mod readings;

pub(crate) use access_list::StoredAccessList;
pub(crate) use banks::AccessListBanks;
pub(crate) use identity::GatewayIdentity;
