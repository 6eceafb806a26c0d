//! Runs a simulated site against the wall clock, with its gateway connected to real sockets.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use ethos::ethernet::Address;
use lora_icn_sim::{Live, Report, SITE_KEY, Scenario};
use lora_icn_site::{Site, SiteFolder};
use micros::{Duration, Instant};
use tracing::{info, warn};

use crate::network::upstream::{self, FromUpstream, Upstream};
use crate::process::{Clock, StopSignal, bad_input};
use crate::serial::ethos_line::{EthosLine, LineEvent};
use crate::serial::port::SerialPort;

/// The simulated board's MAC address, locally administered.
pub(crate) const ADDRESS: Address = [0x02, 0, 0, 0, 0, 0x02];
/// The most virtual time that one step catches up, so that sockets are served in between.
const MAX_STEP: Duration = Duration::from_secs(10);
/// The lag in wall-clock time at which the user is warned, because consumers begin to time out.
const LAG_WARNING_THRESHOLD: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "live options", requires = "live", args = ["speed", "pty", "listen", "connect", "trust", "site_dir"])]
#[command(next_help_heading = "Live")]
pub(crate) struct Args {
    /// Run against the wall clock and serve NDN; pull nodes then wait for outside consumers
    #[arg(long)]
    pub(crate) live: bool,
    /// Run N times as fast as the wall clock
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub(crate) speed: u32,
    #[command(flatten)]
    upstream: upstream::Args,
    /// Offer the gateway as an ethos serial port at PATH instead, as for `lora-icn bridge PATH`
    #[arg(long, value_name = "PATH", conflicts_with_all = ["listen", "connect"])]
    pty: Option<PathBuf>,
    /// Run under the name and key of the site in this folder, but push nothing to its collector
    #[arg(long, value_name = "DIR")]
    pub(crate) trust: Option<PathBuf>,
    /// Write the simulated site's folder here, for `lora-icn site` and --trust; its key is public
    #[arg(long, value_name = "DIR", conflicts_with = "trust")]
    site_dir: Option<PathBuf>,
}

impl Args {
    /// Returns whether the gateway might attach to a forwarder that is already running, either
    /// directly or through a bridge on its serial port.
    pub(crate) fn may_join_forwarder(&self) -> bool {
        self.upstream.listen.is_empty()
    }
}

/// What the simulated gateway's serial line is connected to.
enum Host {
    Sockets(Upstream),
    Serial(Box<EthosLine>),
}

impl Host {
    async fn open(args: &Args) -> Result<Self> {
        let Some(path) = &args.pty else {
            return Ok(Self::Sockets(Upstream::open(&args.upstream).await?));
        };
        let name = path.display();
        let port = SerialPort::pseudo(path).map_err(|error| {
            anyhow!("cannot make the serial port {name}: {error}; give --pty an unused path")
        })?;
        info!("the gateway's serial port is {name}");
        Ok(Self::Serial(Box::new(EthosLine::new(port, ADDRESS))))
    }

    fn send(&mut self, packet: &[u8]) {
        match self {
            Self::Sockets(upstream) => upstream.send(packet),
            Self::Serial(line) => line.send(packet),
        }
    }

    async fn next(&mut self) -> FromUpstream {
        match self {
            Self::Sockets(upstream) => upstream.next().await,
            Self::Serial(line) => loop {
                match line.next().await {
                    LineEvent::Packet { packet, .. } => return FromUpstream::Packet(packet),
                    LineEvent::Hello(_) => return FromUpstream::Restarted,
                    LineEvent::Text(_) => line.send_text(b"A simulated gateway has no shell.\n"),
                    LineEvent::HelloReply(_) | LineEvent::Capture(_) | LineEvent::HelloTimeout => {}
                }
            },
        }
    }
}

/// Keeps virtual time in step with the wall clock.
struct Pacer {
    clock: Clock,
    speed: u64,
    has_lagged: bool,
}

impl Pacer {
    /// Returns the virtual time to advance to: the scaled wall-clock time, but at most [`MAX_STEP`]
    /// past `due`, the simulation's next deadline.
    fn target(&mut self, due: Duration) -> Duration {
        let now = (self.clock.now() - Instant::ZERO) * self.speed;
        if now - due > LAG_WARNING_THRESHOLD * self.speed && !self.has_lagged {
            self.has_lagged = true;
            warn!("the simulation has fallen behind the clock; if that lasts, lower --speed");
        }
        now.min(due + MAX_STEP)
    }

    async fn sleep_until(&self, due: Duration) {
        let deadline = Instant::ZERO + due / self.speed;
        // The shortest sleep is a millisecond, which would limit how fast a lag is caught up.
        match deadline <= self.clock.now() {
            true => tokio::task::yield_now().await,
            false => self.clock.sleep_until(deadline).await,
        }
    }
}

/// Runs until the scenario ends or the user stops it.
pub(crate) async fn run(scenario: &Scenario, args: &Args) -> Result<Report> {
    let mut site = Live::new(scenario, args.speed).map_err(bad_input)?;
    let is_secured = scenario.sink_key().is_some();
    if !is_secured && (args.trust.is_some() || args.site_dir.is_some()) {
        warn!("this scenario has no security, so its site has no key and no folder");
    }
    if let Some(dir) = args.site_dir.as_ref().filter(|_| is_secured) {
        let (gateways, node_list) = site.site_records();
        let mut records = Site::new(scenario.site().parse()?, SITE_KEY)?;
        (records.gateways, records.node_list) = (gateways.into_iter().collect(), node_list);
        SiteFolder::create_or_replace(dir, records)?;
    }
    // Signals are caught only from here on, so that Ctrl-C can end a wait for the folder's lock.
    let mut stop = StopSignal::new()?;
    let mut host = Host::open(args).await?;
    if let Some(prefix) = scenario.simulation_sink() {
        info!(
            "the site's own collector is offered nothing; to store the simulated readings, give \
             `lora-icn collect` another --db and --prefix {prefix}"
        );
    }
    for name in scenario.example_names() {
        info!("once its node has registered, try: lora-icn get {name}");
    }
    let mut pacer = Pacer {
        clock: Clock::start(),
        speed: args.speed.into(),
        has_lagged: false,
    };
    while !site.is_over() {
        let due = site.next_deadline();
        let input = tokio::select! {
            input = host.next() => Some(input),
            () = pacer.sleep_until(due) => None,
            () = stop.requested() => break,
        };
        site.advance(pacer.target(due))?;
        match input {
            Some(FromUpstream::Packet(packet)) => site.handle_packet(&packet),
            Some(FromUpstream::Restarted) => site.upstream_restarted(),
            None => {}
        }
        while let Some(packet) = site.pop_packet() {
            host.send(&packet);
        }
        while let Some(notice) = site.pop_notice() {
            info!("at {:.1} s: {notice}", notice.at.as_secs_f64());
        }
    }
    Ok(site.finish())
}
