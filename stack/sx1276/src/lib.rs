//! SX1276 LoRa driver for slotted MACs.
