//! LoRa-ICN networks in virtual time.
