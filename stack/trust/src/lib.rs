//! The formats and cryptography that prove which boards belong to a site.
//!
//! The crate keeps no protocol state beyond one handshake, and knows nothing of timers, storage or
//! I/O. The caller supplies randomness, and P-256 and AES through [`Crypto`].
//! `docs/reference/security.md` states the guarantees, and `docs/reference/protocol.md` describes
//! every byte.
//!
//! Start with [`SiteAuthority`], which holds the site's key and signs everything else:
//!
//! - A [`Certificate`] for each key that signs Data.
//! - An [`access_list`] for each gateway, which the host installs with [`manage`] commands.
//! - A *voucher* for each gateway, which it shows to nodes in the [`handshake`]. A voucher is valid
//!   for one site [`epoch`].
#![no_std]

#[cfg(feature = "software")]
extern crate alloc;

pub mod access_list;
mod authority;
mod certificate;
mod crypto;
pub mod epoch;
pub mod handshake;
mod keys;
pub mod manage;
mod signing;
#[cfg(soak)]
mod soak;
#[cfg(feature = "software-no-std")]
mod software;
mod symmetric;

pub use authority::SiteAuthority;
pub use certificate::{Certificate, Role};
pub use crypto::Crypto;
pub use keys::{Credentials, Identity, KeyId, ParseError, PublicKey, SecretKey, Signature};
pub use signing::{CertificateName, EcdsaSigner, Presigned, SinkKey};
#[cfg(feature = "software-no-std")]
pub use software::SoftwareCrypto;
pub use symmetric::sha256;
