//! NDN packet format v0.3 and NDNLPv2: codec, signatures and forwarder.
//!
//! The crate knows nothing of radios, slots or sockets. A node uses only the codec: [`Name`],
//! [`Interest`] and [`Data`]. A gateway adds the [`Forwarder`]. A host turns on the `alloc` feature
//! for `Router`, which adds a FIB and prefix registration.
//!
//! Packets are borrowed views. `parse` checks a packet once, and `emit` writes one into the
//! caller's buffer.
//!
//! ```
//! use ndn::{Data, Interest, NameBuf, Signer};
//!
//! let name: NameBuf = "/lora/n1/temp/7".parse()?;
//! let mut buffer = [0; 100];
//! let wire = Data::new(name.as_name(), b"21").emit(Signer::Digest, &mut buffer)?;
//!
//! let data = Data::parse(wire)?;
//! assert!(data.has_valid_digest());
//! assert!(Interest::new(name.as_name()).matches(&data));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;

mod face;
#[cfg(feature = "alloc")]
mod fib;
mod forwarder;
pub mod management;
pub mod reflexive;
#[cfg(feature = "alloc")]
mod router;
mod rtt;
mod table;
mod wire;

pub use face::{FaceId, Outgoing, Routes};
#[cfg(feature = "alloc")]
pub use fib::{Fib, Route};
pub use forwarder::{Capacity, Counters, Forwarder, MAX_COMPONENTS, Policy, StaticTables, Tables};
#[cfg(feature = "alloc")]
pub use router::{CommandCounters, FaceConfig, RouteChange, Router};
pub use rtt::RttEstimator;
pub use table::Occupancy;
pub use wire::data::{Data, content_type};
pub use wire::interest::Interest;
pub use wire::link::{Frame, NackReason, Packet};
pub use wire::name::{Component, Components, Name, NameBuf};
pub use wire::signature::{
    HmacKey, KeyLocator, Signature, SignatureInfo, Signer, SigningKey, signature_type,
};
pub use wire::uri::UriError;
pub use wire::{Error, MAX_PACKET, tlv};
