//! The libFuzzer entry point of `src/targets/wire.rs`.
#![no_main]

use lora_icn_fuzz::WIRE;

libfuzzer_sys::fuzz_target!(init: WIRE.write_seeds(), |input: &[u8]| WIRE.run(input));
