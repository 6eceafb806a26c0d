//! The libFuzzer entry point of `src/targets/control.rs`.
#![no_main]

use lora_icn_fuzz::CONTROL;

libfuzzer_sys::fuzz_target!(init: CONTROL.write_seeds(), |input: &[u8]| CONTROL.run(input));
