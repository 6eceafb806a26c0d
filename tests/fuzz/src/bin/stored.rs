//! The libFuzzer entry point of `src/targets/stored.rs`.
#![no_main]

use lora_icn_fuzz::STORED;

libfuzzer_sys::fuzz_target!(init: STORED.write_seeds(), |input: &[u8]| STORED.run(input));
