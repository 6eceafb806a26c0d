//! `lora-icn replay`: the processes that `make mininet` starts. This is not an interface for users.
//!
//! Each role except `describe` prints `ready`, and then reads clock commands from standard input,
//! so that all processes share the scenario's clock. `start N` runs the clock at `--speed`, with
//! its zero at N microseconds after 1970. `hold N`, which may be repeated, stops it at N
//! microseconds into the scenario.

use std::io::{Write, stdin, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ethos::ethernet::{Address, Frame};
use lora_icn_sim::replay::{self, ConsumerHost, Layout, Sender};
use lora_icn_sim::{Live, Report, Scenario};
use micros::{Duration, Instant};
use tokio::sync::mpsc::{self, Receiver};
use tracing::info;

use crate::faces::{Event, Faces, Uri};
use crate::live;
use crate::network::forwarder::{Forwarder, RegistrationPolicy};
use crate::process::{Clock, StopSignal, bad_input, random_seed};
use crate::serial::ethos_line::{EthosLine, LineEvent};
use crate::serial::port::SerialPort;

/// The file in `--out` through which the consumer passes its observations to the site.
const OBSERVATIONS_FILE: &str = "observed.json";

/// Be one host of a scenario, for `make mininet`
#[derive(clap::Args)]
pub(crate) struct Args {
    file: PathBuf,
    /// Override a key, as for `sim`; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Run N times as fast as the wall clock
    #[arg(long, value_name = "N", default_value_t = 1)]
    speed: u32,
    /// The gateway and nodes are boards, so there is no `site`
    #[arg(long)]
    boards: bool,
    /// The folder for the results
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    #[command(subcommand)]
    role: Role,
}

#[derive(clap::Subcommand)]
enum Role {
    /// Print the links and the boards' settings as JSON
    Describe {
        /// Choose the duration that gives the first node this many
        #[arg(long, value_name = "N")]
        transactions: Option<u32>,
    },
    /// Simulate the gateway and its nodes; once stopped, after the consumer, write the results
    Site {
        /// Where to offer the gateway's serial port
        pty: PathBuf,
    },
    /// Forward between two faces until stopped, then print the counters
    Forwarder { consumer: Uri, gateway: Uri },
    /// Make the scenario's requests and be its sink, printing the count of readings as it rises
    Consumer(ConsumerArgs),
}

#[derive(clap::Args)]
struct ConsumerArgs {
    via: Uri,
    /// A pcap file of all that was put on the links, in which packets are counted at the end
    capture: PathBuf,
    /// The source of the consumer's frames there
    #[arg(value_parser = address)]
    consumer: Address,
    /// The source of the forwarder's. Any other is the gateway's
    #[arg(value_parser = address)]
    forwarder: Address,
}

fn address(text: &str) -> Result<Address, hex::FromHexError> {
    hex::FromHex::from_hex(text.replace(':', ""))
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let scenario = Scenario::load(&args.file, &args.set).map_err(bad_input)?;
    match &args.role {
        Role::Describe { transactions } => describe(&args, scenario, *transactions),
        Role::Site { pty } => site(&args, &scenario, pty).await,
        Role::Forwarder { consumer, gateway } => {
            forward(&args, &scenario, [gateway, consumer]).await
        }
        Role::Consumer(consumer) => consume(&args, &scenario, consumer).await,
    }
}

fn describe(args: &Args, scenario: Scenario, transactions: Option<u32>) -> Result<()> {
    let mut layout = Layout::of(&scenario).map_err(bad_input)?;
    if let Some(count) = transactions {
        let duration = replay::duration_for(&scenario, count, args.boards).map_err(bad_input)?;
        let set = [
            &args.set[..],
            &[format!("duration={}s", duration.as_secs())],
        ]
        .concat();
        layout = Layout::of(&Scenario::load(&args.file, &set).map_err(bad_input)?)?;
    }
    Ok(writeln!(stdout(), "{}", serde_json::to_string(&layout)?)?)
}

/// Prints `ready` and waits for the first clock command. Returns that clock, a receiver of later
/// clocks, and the stop signal.
async fn await_start(args: &Args) -> Result<(Clock, Receiver<Clock>, StopSignal)> {
    let (stop, speed) = (StopSignal::new()?, args.speed);
    let parse = move |line: String| match line.split_once(' ')? {
        ("start", at) => Some(Clock::shared(
            Duration::from_micros(at.parse().ok()?),
            speed,
        )),
        ("hold", at) => Some(Clock::Held(Instant::from_micros(at.parse().ok()?))),
        _ => None,
    };
    let (sender, mut clocks) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut given = stdin().lines().map_while(Result::ok).map_while(parse);
        given.try_for_each(|clock| sender.blocking_send(clock))
    });
    writeln!(stdout(), "ready")?;
    let first = clocks.recv().await.context("no start was given")?;
    Ok((first, clocks, stop))
}

/// Simulates the gateway and its nodes behind a pseudo-terminal.
async fn site(args: &Args, scenario: &Scenario, pty: &Path) -> Result<()> {
    // The other processes' clocks run at the same speed as the site's, so the gateway need not
    // scale its timeouts on the wire.
    let mut site = Live::new(scenario, 1).map_err(bad_input)?;
    let port = SerialPort::pseudo(pty).context("cannot make the gateway's serial port")?;
    let mut line = EthosLine::new(port, live::ADDRESS);
    let (clock, _, mut stop) = await_start(args).await?;
    loop {
        let due = Instant::ZERO + site.next_deadline();
        let event = tokio::select! {
            event = line.next() => Some(event),
            () = clock.sleep_until(due), if !site.is_over() => None,
            () = stop.requested() => break,
        };
        site.advance(clock.now() - Instant::ZERO)?;
        match event {
            Some(LineEvent::Packet { packet, .. }) => site.handle_packet(&packet),
            Some(LineEvent::Hello(_)) => site.upstream_restarted(),
            _ => {}
        }
        while let Some(packet) = site.pop_packet() {
            line.send(&packet);
        }
        while let Some(notice) = site.pop_notice() {
            info!("at {:.1} s: {notice}", notice.at.as_secs_f64());
        }
    }
    let path = args.out.join(OBSERVATIONS_FILE);
    let observed = std::fs::read(&path).context("the consumer has left no results")?;
    std::fs::remove_file(path)?;
    let observed: replay::HostObservations = serde_json::from_slice(&observed)?;
    write(&observed.into_report_with_site(site), args)
}

/// Runs the forwarder between the consumer and the gateway.
async fn forward(args: &Args, scenario: &Scenario, faces: [&Uri; 2]) -> Result<()> {
    let (clock, mut clocks, mut stop) = await_start(args).await?;
    let (policy, capacity) = replay::forwarder(scenario);
    let mut forwarder = Forwarder::new(policy, capacity, RegistrationPolicy::Any);
    forwarder.set_clock(clock);
    for (prefix, uri) in replay::routes(scenario).into_iter().zip(faces) {
        forwarder.route(prefix, uri);
    }
    loop {
        tokio::select! {
            _ = forwarder.next() => {}
            Some(clock) = clocks.recv() => forwarder.set_clock(clock),
            () = stop.requested() => break,
        }
    }
    let counters = serde_json::Value::from_iter(forwarder.counters());
    Ok(writeln!(stdout(), "{counters}")?)
}

/// Runs the consumer and the sink, and then counts the packets in the capture of the links.
async fn consume(args: &Args, scenario: &Scenario, own: &ConsumerArgs) -> Result<()> {
    let mut faces = Faces::new();
    let face = faces.connect_once(&own.via).await;
    let face = face.with_context(|| format!("cannot open {}", own.via))?;
    faces.next().await;
    let mut host = ConsumerHost::new(scenario, args.boards, random_seed());
    let (mut clock, mut clocks, mut stop) = await_start(args).await?;
    let mut delivered = 0;
    let is_complete = loop {
        let due = host.poll(clock.now())?;
        while let Some(packet) = host.pop_packet() {
            faces.send(face, packet);
        }
        if std::mem::replace(&mut delivered, host.delivered()) != delivered {
            writeln!(stdout(), "{delivered}")?;
        }
        if due == Instant::NEVER {
            break true;
        }
        tokio::select! {
            (_, event) = faces.next() => match event {
                Event::Packet(packet) => host.receive(clock.now(), &packet),
                Event::Down => anyhow::bail!("{} has gone down", own.via),
                Event::Up(_) => {}
            },
            () = clock.sleep_until(due) => {}
            Some(next) = clocks.recv() => clock = next,
            () = stop.requested() => break false,
        }
    };
    let capture = std::fs::read(&own.capture).context("cannot read the links' capture")?;
    let sent = lora_icn_capture::raw_frames(&capture).filter_map(|bytes| {
        let packet = Frame::parse(bytes).ok()?.packet();
        Some(match &bytes[6..12] {
            source if source == own.consumer => (Sender::Consumer, packet),
            source if source == own.forwarder => (Sender::Forwarder, packet),
            _ => (Sender::Gateway, packet),
        })
    });
    let observed = host.finish(sent, is_complete);
    if args.boards {
        return write(&observed.into_report(scenario), args);
    }
    let written = std::fs::write(
        args.out.join(OBSERVATIONS_FILE),
        serde_json::to_vec(&observed)?,
    );
    written.context("cannot write the consumer's results")
}

fn write(report: &Report, args: &Args) -> Result<()> {
    let failed = || format!("cannot write the results to {}", args.out.display());
    crate::results::write(report, &args.out).with_context(failed)
}
