//! The serial line to a board: the port, the ethos framing on it, and captures sent over it.

pub(crate) mod capture;
pub(crate) mod ethos_line;
pub(crate) mod port;
