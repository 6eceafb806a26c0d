//! The `lora-icn` command, which connects the sans-IO protocol crates to sockets, serial ports and
//! files. It contains no protocol logic.
//!
//! Start reading in `commands`, which has one module for each subcommand. The command is a library
//! only so that the fuzz targets can reach its argument parsers through [`Cli`].

mod commands;
mod dissect;
mod embedded;
mod faces;
mod firmware;
mod flags;
mod live;
mod network;
mod process;
mod results;
mod serial;
mod site;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;
use lora_icn_site::BadInput;
use tracing::Level;

/// Named-data networking for battery LoRa sensors
#[derive(Parser)]
#[command(
    name = "lora-icn",
    version,
    after_help = "Examples:
  lora-icn demo                             simulate a day of a network
  lora-icn examples                         write example scenarios to examples/
  lora-icn sim examples/live.toml --live    serve a simulated network on this machine
  lora-icn flash gateway                    put the firmware on a board
  lora-icn site init farm --name farm       create a real site, and its key
  lora-icn bridge /dev/ttyACM0              serve a real gateway's network instead
  lora-icn get /lora/n1/temp/latest         fetch a reading from either

Exit status: 0 done, 1 failed, 2 bad usage or input."
)]
pub struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// Log only warnings and errors
    #[arg(short, long, global = true, display_order = 100)]
    quiet: bool,
}

impl Cli {
    /// Runs the command, prints any error, and returns the exit status.
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> ExitCode {
        tracing_subscriber::fmt()
            .with_writer(io::stderr)
            .with_target(false)
            .with_max_level(if self.quiet { Level::WARN } else { Level::INFO })
            .log_internal_errors(false)
            .init();
        match self.command.run(self.quiet).await {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
            Err(error) => {
                // If standard error is closed too, only the exit status reports the failure.
                let _ = writeln!(io::stderr(), "error: {error:#}");
                ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
            }
        }
    }
}

/// Returns whether the reader of our output has gone, as when it is piped into `head`.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
