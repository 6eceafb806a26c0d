//! `lora-icn sim`: runs a scenario, and prints or saves its results.

use std::ffi::OsStr;
use std::io::{Write, stderr, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use lora_icn_sim::{Report, Scenario};
use lora_icn_site::read_site;

use crate::process::bad_input;
use crate::{live, results};

/// Run a scenario in virtual time, or with --live against the clock for real NDN software
#[derive(clap::Parser)]
#[command(after_help = "`lora-icn examples` writes the files that these use.

Examples:
  lora-icn sim examples/demo.toml --out out/demo
  lora-icn sim examples/demo.toml --set radio.loss=0.2 --set nodes.0.count=50
  lora-icn sim examples/live.toml --live --speed 10
  lora-icn sim examples/live.toml --live --site-dir out/site
  lora-icn sim examples/live.toml --live --connect unix:///run/nfd/nfd.sock")]
pub(crate) struct Args {
    /// The scenario, in TOML; docs/reference/scenarios.md lists its keys
    file: PathBuf,
    /// Write summary.json, readings.csv, air.pcap and its keys to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Use this seed instead of the scenario's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Override a key, as in wire.loss=0.05; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    live: live::Args,
}

pub(crate) async fn run(args: Args, quiet: bool) -> Result<()> {
    let seed = args.seed.map(|seed| format!("seed={seed}"));
    let overrides = Vec::from_iter(args.set.iter().cloned().chain(seed));
    let scenario = load(&args, &overrides)?;
    if let Some(out) = &args.out {
        // The folder is created first, so that a wrong path does not waste a run.
        std::fs::create_dir_all(out).map_err(|error| {
            let out = out.display();
            bad_input(format!(
                "cannot make the folder {out}: {error}; give --out another"
            ))
        })?;
    }
    let report = match args.live.live {
        true => live::run(&scenario, &args.live).await?,
        false => simulate(&scenario, quiet)?,
    };
    if let Some(out) = &args.out {
        let failed = || format!("cannot write the results to {}", out.display());
        results::write(&report, out).with_context(failed)?;
    }
    if args.json {
        let summary = serde_json::to_string_pretty(&report.summary)?;
        return Ok(writeln!(stdout(), "{summary}")?);
    }
    writeln!(stdout(), "{}", report.to_string().trim_end())?;
    if !quiet && !args.live.live {
        write!(stderr(), "{}", next_steps(&args, &overrides, &scenario))?;
    }
    Ok(())
}

/// Loads the scenario. With `--trust`, it takes the name and key of that site.
fn load(args: &Args, overrides: &[String]) -> Result<Scenario> {
    let Some(dir) = &args.live.trust else {
        return Scenario::load(&args.file, overrides).map_err(bad_input);
    };
    let site = read_site(dir)?;
    // The simulated gateway holds the real site's key. On that site's forwarder, it would serve
    // validly signed made-up readings under the names of real nodes.
    if args.live.may_join_forwarder() && !site.gateways.is_empty() {
        return Err(bad_input(format!(
            "the site {} has real gateways, so a simulation under its key must not join a \
             forwarder or a bridge. To serve it on a free port of its own, run \
             `{} --live --speed {} --trust {} --listen tcp://127.0.0.1:0`",
            site.name,
            sim_command(args, overrides),
            args.live.speed,
            quoted(dir)
        )));
    }
    let overrides = [overrides, &[format!("site=\"{}\"", site.name)]].concat();
    let scenario = Scenario::load(&args.file, &overrides).map_err(bad_input)?;
    (scenario.with_site_key(site.into_secret())).context("the site's key is not valid")
}

/// Runs the scenario in virtual time, with a progress bar unless `quiet` is set.
fn simulate(scenario: &Scenario, quiet: bool) -> Result<Report> {
    let bar = match quiet {
        true => ProgressBar::hidden(),
        false => ProgressBar::new(scenario.end().as_secs()),
    };
    let template = "simulating {wide_bar} {percent:>3} %, {eta} left";
    bar.set_style(ProgressStyle::with_template(template)?);
    let report = lora_icn_sim::run(scenario, |at| bar.set_position(at.now.as_secs()));
    bar.finish_and_clear();
    Ok(report?)
}

/// Returns the command line that opens the capture in Wireshark, with its keys if there are any.
fn wireshark(out: &Path) -> String {
    let (keys, capture) = (
        out.join(lora_icn_capture::keys::FOLDER),
        quoted(out.join("air.pcap")),
    );
    match keys.is_dir() {
        true => format!("WIRESHARK_CONFIG_DIR={} wireshark {capture}", quoted(keys)),
        false => format!("wireshark {capture}"),
    }
}

fn program() -> String {
    quoted(std::env::args_os().next().unwrap_or_default())
}

/// Returns a command line that runs the same scenario, to which further flags can be appended.
fn sim_command(args: &Args, overrides: &[String]) -> String {
    let sets = overrides
        .iter()
        .map(|set| format!(" --set {}", quoted(set)));
    format!(
        "{} sim {}{}",
        program(),
        quoted(&args.file),
        String::from_iter(sets)
    )
}

/// Suggests commands to try next, in a form that can be pasted into the user's shell.
fn next_steps(args: &Args, overrides: &[String], scenario: &Scenario) -> String {
    let (program, sim) = (program(), sim_command(args, overrides));
    let mut text = String::from("\nTry next:\n");
    let mut step = |what: &str, command: String| text += &format!("  # {what}\n  {command}\n");
    match &args.out {
        Some(out) => {
            if scenario.schedule().is_some() {
                let capture = quoted(out.join("air.pcap"));
                step(
                    "read the frames",
                    format!("{program} decode {capture} | less"),
                );
            }
            step(
                "open them in Wireshark; summary.json and readings.csv are beside them",
                wireshark(out),
            );
        }
        None => step(
            "keep every reading and frame",
            format!("{sim} --out out/run"),
        ),
    }
    step(
        "lose a fifth of the frames",
        format!("{sim} --set radio.loss=0.2"),
    );
    if let Some(name) = scenario.schedule().and(scenario.example_names().first()) {
        step(
            "serve this network on this machine",
            format!("{sim} --live --speed 10"),
        );
        step(
            "in another terminal, once the nodes have joined",
            format!("{program} get {name}"),
        );
        step(
            "and watch what they push",
            format!("{program} collect --site {}", scenario.site()),
        );
    }
    text
}

fn quoted(word: impl AsRef<OsStr>) -> String {
    let quoted = shlex::try_quote(&word.as_ref().to_string_lossy()).map(String::from);
    quoted.expect("an argument holds no NUL")
}
