//! `lora-icn collect`: runs the sink that gateways push readings to.
//!
//! This file sets things up. `link` moves readings from the network to the collector, which stores
//! them and passes them to its outputs.

mod link;
mod trust_watcher;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Context;
use icn_dsme::Label;
use icn_dsme::push::{MAX_SINK, SINK};
use lora_icn_collector::{Collector, Origin, OutputOptions, Storage, Utc};
use lora_icn_sim::{SIMULATION_SINK, SITE_KEY};
use ndn::NameBuf;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::{info, warn};
use trust::{SiteAuthority, SoftwareCrypto};

use self::link::{Link, SinkPrefix};
use self::trust_watcher::TrustWatcher;
use super::database::database_error;
use crate::faces::{DEFAULT_URI, Uri};
use crate::process::{StopSignal, bad_input};

/// Receive the readings that gateways push: print them, and store and serve them if asked to
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn collect                                  only print
  lora-icn collect --db readings.db --http          store, and serve http://127.0.0.1:8080
  lora-icn collect --db readings.db --mqtt mqtt://localhost
  lora-icn collect --db readings.db --trust farm --via tcp://barn:6363 --via tcp://field:6363

With --db, each reading is acknowledged after its commit, and its gateway then forgets it.
Without, nothing is acknowledged. A ~ marks a sample time that is an estimate.")]
pub(crate) struct Args {
    /// A forwarder or bridge that leads to gateways; may be repeated
    #[arg(long, value_name = "URI", default_value = DEFAULT_URI)]
    via: Vec<Uri>,
    /// Collect for the site in this folder, and refuse what it has not signed; may be repeated
    #[arg(long, value_name = "DIR", conflicts_with = "site")]
    trust: Vec<PathBuf>,
    /// Without --trust: collect for this simulated or unsecured site; may be repeated
    #[arg(long, default_value = "lora")]
    site: Vec<Label>,
    /// Receive under this prefix instead, for gateways whose `sink` is set; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "site", value_parser = prefix)]
    prefix: Vec<NameBuf>,
    /// Without --db: also follow this gateway, if its offers go to another collector; may be repeated
    #[arg(
        long,
        value_name = "NAME",
        default_value = "gateway",
        conflicts_with = "db"
    )]
    gateway: Vec<Label>,
    /// Store readings in this SQLite database, which is made if need be
    #[arg(long, value_name = "FILE")]
    db: Option<PathBuf>,
    /// Take over a database that holds a trial's or another site's readings; needed only once
    #[arg(long, requires = "db")]
    adopt: bool,
    /// Serve the page and /metrics on this PORT of loopback, or at ADDRESS:PORT [default: 8080]
    #[arg(long, value_name = "PORT", requires = "db", value_parser = address)]
    #[arg(num_args = 0..=1, default_missing_value = "8080")]
    http: Option<SocketAddr>,
    #[command(flatten)]
    outputs: OutputOptions,
}

/// Parses the value of `--prefix`.
fn prefix(text: &str) -> Result<NameBuf, String> {
    let name = text.parse::<NameBuf>().map_err(|error| error.to_string())?;
    match name.as_name().as_bytes().len() {
        1..=MAX_SINK => Ok(name),
        _ => Err(format!(
            "give a name of 1 to {MAX_SINK} bytes, such as /lora/sink"
        )),
    }
}

/// Parses the value of `--http`. A port alone means that port on loopback.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text
        .strip_prefix("localhost:")
        .unwrap_or(text)
        .parse::<u16>();
    let address = port
        .map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse());
    address.map_err(|_| "give a port (8080), or an IP address and a port (0.0.0.0:8080)")
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut stop = StopSignal::new()?;
    let watchers = args.trust.iter().map(|dir| TrustWatcher::open(dir));
    let watchers = watchers.collect::<Result<Vec<_>, _>>()?;
    let sources = sink_prefixes(&args, &watchers)?;
    let collector = match &args.db {
        Some(path) => {
            let storage = storage(path, args.adopt, args.http, &sources).await?;
            start_storing(storage, args.outputs)?
        }
        None => {
            info!("readings are only printed, and stay on their gateways; --db FILE stores them");
            Collector::without_database(args.outputs).map_err(database_error)?
        }
    };
    if !Utc::now().is_set() {
        warn!("this host's clock is not set; until it is, sample times are only estimates");
    }
    let mut tasks = JoinSet::new();
    for watcher in watchers {
        trust_watcher::apply(&watcher.current(), &collector).await;
        tasks.spawn(watcher.run(collector.clone()));
    }
    for uri in &args.via {
        for source in &sources {
            let (source, collector) = (source.clone(), collector.clone());
            tasks.spawn(Link::new(tasks.len(), uri, source, collector, &args.gateway)?.serve());
        }
    }
    let ended = tokio::select! {
        () = stop.requested() => Ok(()),
        Some(ended) = tasks.join_next() => ended?,
        error = collector.database_lost() => return Err(error.into()),
    };
    tasks.shutdown().await;
    collector.stop().await?;
    ended
}

/// Binds the web server's socket, and determines the origin of the readings.
async fn storage<'a>(
    path: &'a Path,
    adopt: bool,
    http: Option<SocketAddr>,
    sources: &[SinkPrefix],
) -> anyhow::Result<Storage<'a>> {
    let mut listener = None;
    if let Some(address) = http {
        let failed = || format!("cannot serve at {address}; give --http another port");
        listener = Some(TcpListener::bind(address).await.with_context(failed)?);
    }
    Ok(Storage {
        path,
        origin: origin(sources)?,
        adopt,
        http: listener,
    })
}

/// Starts a collector with a database, and logs where it stores and listens.
fn start_storing(storage: Storage<'_>, outputs: OutputOptions) -> anyhow::Result<Collector> {
    let path = storage.path;
    let page = storage
        .http
        .as_ref()
        .map(TcpListener::local_addr)
        .transpose()?;
    let collector = Collector::start(storage, outputs).map_err(database_error)?;
    info!("storing readings in {}", path.display());
    if let Some(page) = page {
        info!("listening on http://{page}");
    }
    Ok(collector)
}

/// Lists the sink prefixes to register: those of `--prefix`, or else `/SITE/sink` for each site.
fn sink_prefixes(args: &Args, watchers: &[TrustWatcher]) -> anyhow::Result<Vec<SinkPrefix>> {
    let trust_file =
        |watcher: &TrustWatcher| (watcher.current().site().clone(), Some(watcher.subscribe()));
    let mut sites = Vec::from_iter(watchers.iter().map(trust_file));
    if sites.is_empty() {
        warn!(
            "without --trust, readings can be forged, and only simulated gateways and those of the \
             paper profile are served; give --trust the folder of a real site"
        );
        sites.extend(args.site.iter().map(|site| (site.clone(), None)));
    }
    if sites.len() > 1 && !args.prefix.is_empty() {
        return Err(bad_input(
            "--prefix does not say which site is meant: give one --trust with it",
        ));
    }
    let mut sources = Vec::new();
    for (site, trust_file) in sites {
        let usual = [icn_dsme::name_from_words(&[&site, SINK])?];
        let prefixes = if args.prefix.is_empty() {
            &usual[..]
        } else {
            &args.prefix
        };
        sources.extend(prefixes.iter().map(|prefix| SinkPrefix {
            prefix: prefix.clone(),
            site: site.clone(),
            trust_file: trust_file.clone(),
        }));
    }
    Ok(sources)
}

/// Determines the [`Origin`] of the readings, and refuses a mix of real and other ones.
///
/// Readings are real if `--trust` gives their site's key, that key is not the simulator's
/// well-known one, and their prefix is not the one that simulations push to.
fn origin(sources: &[SinkPrefix]) -> anyhow::Result<Origin> {
    let public = SiteAuthority::new(&SoftwareCrypto, "", &SITE_KEY).map(|site| site.anchor());
    let (mut real, mut simulated) = (Vec::new(), None);
    for SinkPrefix {
        prefix,
        site,
        trust_file,
    } in sources
    {
        let is_simulated =
            icn_dsme::strip_words(prefix.as_name(), &[site, SIMULATION_SINK]).is_some();
        match trust_file
            .as_ref()
            .and_then(|it| it.borrow().trust().anchor)
        {
            Some(key) if Some(key) != public && !is_simulated => {
                real.push((site.to_string(), key.to_string()))
            }
            _ => simulated = Some(prefix),
        }
    }
    match (simulated, real.first()) {
        (_, None) => Ok(Origin::Trial),
        (None, Some(_)) => Ok(Origin::Real(real)),
        (Some(prefix), Some((site, _))) => Err(bad_input(format!(
            "what comes to {prefix} is simulated, and the site {site} is real: give each a \
             collector and a database of its own"
        ))),
    }
}
