//! The LoRa-ICN sensor node.
