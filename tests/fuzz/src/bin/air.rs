//! The libFuzzer entry point of `src/targets/air.rs`.
#![no_main]

use lora_icn_fuzz::AIR;

libfuzzer_sys::fuzz_target!(init: AIR.write_seeds(), |input: &[u8]| AIR.run(input));
