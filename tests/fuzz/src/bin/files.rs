//! The libFuzzer entry point of `src/targets/files.rs`.
#![no_main]

use lora_icn_fuzz::FILES;

libfuzzer_sys::fuzz_target!(init: FILES.write_seeds(), |input: &[u8]| FILES.run(input));
