//! The NDN roles that commands take on, built on `faces`: a forwarder, a gateway's connection to
//! one, and a producer application.

pub(crate) mod app_face;
pub(crate) mod forwarder;
pub(crate) mod upstream;
