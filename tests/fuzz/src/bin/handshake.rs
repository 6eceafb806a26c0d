//! The libFuzzer entry point of `src/targets/handshake.rs`.
#![no_main]

use lora_icn_fuzz::HANDSHAKE;

libfuzzer_sys::fuzz_target!(init: HANDSHAKE.write_seeds(), |input: &[u8]| HANDSHAKE.run(input));
