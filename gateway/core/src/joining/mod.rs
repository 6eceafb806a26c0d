//! How a node joins the gateway, and how it leaves.
//!
//! After the MAC has associated a node, the node gets its link keys from the [`Authenticator`] if
//! the profile is secured. It then asks the [`Registrar`] for its name and slots. A *blank* node,
//! which has never registered, also learns the number of its first reading, for which
//! [`NumberingQueries`] consults the sink. [`release`] frees the name again.

mod authenticator;
mod numbering;
pub(crate) mod previous;
mod refusals;
mod registrar;
pub(crate) mod release;

pub(crate) use authenticator::Authenticator;
pub(crate) use numbering::NumberingQueries;
pub(crate) use refusals::RefusalLog;
pub(crate) use registrar::Registrar;
