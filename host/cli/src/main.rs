//! The `lora-icn` command. It only does I/O: the protocols are in the sans-IO crates.

mod client;
mod commands;
mod dissect;
mod embedded;
mod faces;
mod firmware;
mod flags;
mod forwarder;
mod line;
mod live;
mod process;
mod recorder;
mod serial;
mod site;
mod upstream;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;
use tracing::Level;

use process::BadInput;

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
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// Log only warnings and errors
    #[arg(short, long, global = true, display_order = 100)]
    quiet: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .with_max_level(if cli.quiet { Level::WARN } else { Level::INFO })
        .log_internal_errors(false)
        .init();
    match cli.command.run(cli.quiet).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if reader_has_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            // If standard error is closed too, the exit status is all that we can give.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
        }
    }
}

/// As when the output is piped into `head`.
fn reader_has_left(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
