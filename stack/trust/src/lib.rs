//! Who belongs to a site, and how that is proved: identities, certificates, the gateway's charter,
//! the joining handshake and management commands. It holds formats and computations only.
//!
//! `docs/security.md` says what they promise, and `docs/protocol.md` describes every byte.
#![no_std]

#[cfg(feature = "software")]
extern crate alloc;

mod authority;
mod certificate;
pub mod access_list;
#[cfg(soak)]
mod checksum;
mod crypto;
pub mod epoch;
pub mod handshake;
mod keys;
pub mod manage;
mod signing;
#[cfg(feature = "software-no-std")]
mod software;

pub use authority::SiteAuthority;
pub use certificate::{Certificate, Role};
pub use crypto::{Crypto, sha256};
pub use keys::{Credentials, Identity, KeyId, ParseError, PublicKey, SecretKey, Signature};
pub use signing::{CertificateName, Presigned, EcdsaSigner, SinkKey};
#[cfg(feature = "software-no-std")]
pub use software::SoftwareCrypto;
