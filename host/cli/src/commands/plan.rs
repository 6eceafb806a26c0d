//! The command `lora-icn plan`, which prints the plan of a scenario and can configure a gateway
//! with it.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use lora_icn_planner::Plan;
use lora_icn_sim::Scenario;

use crate::process::bad_input;
use crate::site::Shell;

/// Give a scenario's schedule, worst delay, airtime and battery life without running it
#[derive(clap::Args)]
#[command(
    after_help = "`lora-icn examples` writes the file that the first two use.

Examples:
  lora-icn plan examples/demo.toml
  lora-icn plan examples/demo.toml --set nodes.0.count=150 --json
  lora-icn plan site.toml --configure /dev/ttyACM0"
)]
pub(crate) struct Args {
    /// The scenario, in TOML; docs/reference/scenarios.md lists its keys
    file: PathBuf,
    /// Override a key, as in radio.sf=9; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    /// Give the gateway on this serial port the profile and schedule, and restart it
    #[arg(long, value_name = "PORT")]
    configure: Option<PathBuf>,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let scenario = Scenario::load(&args.file, &args.set).map_err(bad_input)?;
    let plan = Plan::new(&scenario).map_err(bad_input)?;
    match args.json {
        true => writeln!(stdout(), "{}", serde_json::to_string_pretty(&plan)?)?,
        false => write!(stdout(), "{plan}")?,
    }
    if let Some(port) = &args.configure {
        let lines = plan.gateway_settings().map_err(bad_input)?;
        Shell::of_gateway(port).await?.configure(&lines).await?;
        tracing::info!("the gateway restarts with these settings");
    }
    Ok(())
}
