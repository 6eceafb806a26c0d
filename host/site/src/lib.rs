//! Keeps a site on disk: its secret key, its gateways, its node list and its revocations.
//!
//! This crate only reads and writes files. It knows nothing of sockets, serial ports or the command
//! line; `lora-icn site` configures the boards. Start reading at [`Site`] and [`SiteFolder`].
//!
//! | File | Module | Holds |
//! |---|---|---|
//! | `site.key` | `folder` | The secret key |
//! | `site.toml` | `site_file` | The gateways and the node list |
//! | `revoked.txt` | `revocations` | The revoked identities |
//! | `trust.toml` | `trust_file` | What collectors and consumers need |
//! | A backup | `backup` | The key, the lists and the revocations, encrypted |
//! | A CSV file | `node_csv` | Nodes to import |

mod backup;
mod error;
mod files;
mod folder;
mod node_csv;
mod revocations;
mod site;
mod site_file;
mod trust_file;

pub use backup::{MAX_WORK_FACTOR, PassphraseUse, read_backup, write_backup};
pub use error::{BadInput, bad_input};
pub use files::read_text;
pub use folder::{SiteFolder, check_revocations_current, read_site};
pub use node_csv::{NodeRow, read_node_csv};
pub use revocations::apply_revocations;
pub use site::{Signer, Site};
pub use trust_file::TrustFile;
