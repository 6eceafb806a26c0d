//! IEEE 802.15.4 DSME over LoRa. It knows nothing of names.
#![no_std]

pub mod radio;
