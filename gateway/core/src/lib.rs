//! The LoRa-ICN gateway.
