//! Ethernet over a serial line, as RIOT frames it.
