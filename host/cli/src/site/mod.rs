//! Configures a site's boards, through a board's serial shell or by management commands to the
//! gateways. The crate `lora-icn-site` keeps the site itself on disk.

mod names;
mod passphrase;
mod shell;
mod sync;
mod transport;

pub(crate) use names::{claimed_names, warn_of_misnamed};
pub(crate) use passphrase::Passphrase;
pub(crate) use shell::Shell;
pub(crate) use sync::sync;
pub(crate) use transport::{GatewayTransport, waiting_nodes};
