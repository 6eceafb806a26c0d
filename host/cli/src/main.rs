//! The `lora-icn` executable. All of its code is in the library, starting at `lib.rs`.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    lora_icn::Cli::parse().run()
}
