//! `lora-icn collect`: the sink that gateways push readings to.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Context;
use icn_dsme::Label;
use icn_dsme::push::{MAX_SINK, SINK};
use lora_icn_apps::{DeliveryId, Sink, Trust};
use lora_icn_collector::{Arrival, Broker, Collector, Error, Origin, Outcome, Receipt, Utc};
use lora_icn_sim::SITE_KEY;
use micros::Duration;
use ndn::NameBuf;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::{info, warn};
use trust::{Authority, Software};

use crate::client::Client;
use crate::faces::{DEFAULT_URI, Uri};
use crate::process::{Clock, Stop, bad_input, random_seed};
use crate::site::Trusted;

/// Where `export` and `status` look unless told otherwise.
pub const DEFAULT_DATABASE: &str = "readings.db";

/// Arrivals that may wait for the commit under way. More are dropped, and their gateways retry.
const MOST_WAITING: usize = 1024;

/// Receive the readings that gateways push: print them, and store and serve them if asked to
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn collect                                  only print
  lora-icn collect --db readings.db --http          store, and serve http://127.0.0.1:8080
  lora-icn collect --db readings.db --mqtt mqtt://localhost
  lora-icn collect --db readings.db --trust farm --via tcp://barn:6363 --via tcp://field:6363

A gateway forgets a reading once it is acknowledged. With --db that happens after the commit;
without, after the printing. A ~ marks a sample time that is an estimate.")]
pub struct Args {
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
    /// Publish to mqtt://[USER@]HOST[:PORT][/TOPIC], with the password in LORA_ICN_MQTT_PASSWORD
    #[arg(long, value_name = "URL", requires = "db")]
    mqtt: Option<Broker>,
    /// Publish again what was received since TIME (as for `export --from`), or `all`
    #[arg(long, value_name = "TIME", requires = "mqtt", value_parser = history)]
    mqtt_from: Option<Utc>,
    /// Print each reading as a JSON object
    #[arg(long)]
    json: bool,
    /// Do not print readings
    #[arg(long, requires = "db", conflicts_with = "json")]
    no_print: bool,
}

fn prefix(text: &str) -> Result<NameBuf, String> {
    let name = text.parse::<NameBuf>().map_err(|error| error.to_string())?;
    match name.as_name().as_bytes().len() {
        1..=MAX_SINK => Ok(name),
        _ => Err(format!(
            "give a name of 1 to {MAX_SINK} bytes, such as /lora/sink"
        )),
    }
}

fn history(text: &str) -> Result<Utc, String> {
    match text {
        "all" => Ok(Utc::from_micros(0)),
        _ => super::export::time(text),
    }
}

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

/// Gives each error the exit status that it deserves.
pub fn database_error(error: Error) -> anyhow::Error {
    match error {
        Error::Output(error) => error.into(),
        error if error.is_bad_input() => bad_input(error),
        error => error.into(),
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut stop = Stop::new()?;
    let sinks = sinks(&args)?;
    let collector = start(&args, &sinks).await?;
    if !Utc::now().is_set() {
        warn!("this host's clock is not set; until it is, sample times are only estimates");
    }
    for site in sinks.iter().filter_map(|(_, site)| site.as_ref()) {
        collector.follow_list(site.site(), site.list()).await;
    }
    let mut links = JoinSet::new();
    for uri in &args.via {
        for (prefix, site) in &sinks {
            let link = Link {
                number: links.len(),
                client: Client::connect(uri, prefix.clone()),
                sink: new_sink(prefix.clone(), site.as_ref())?,
                collector: collector.clone(),
                print: !args.no_print,
                json: args.json,
            };
            links.spawn(link.serve());
        }
    }
    let ended = tokio::select! {
        () = stop.requested() => Ok(()),
        Some(ended) = links.join_next() => ended?,
        error = collector.database_lost() => return Err(error.into()),
    };
    links.shutdown().await;
    collector.stop().await?;
    ended
}

/// Each prefix to receive under, and the site that must have signed what comes there.
fn sinks(args: &Args) -> anyhow::Result<Vec<(NameBuf, Option<Trusted>)>> {
    let read = args.trust.iter().map(|dir| Trusted::read(dir));
    let sites = read.collect::<Result<Vec<_>, _>>()?;
    let of_site = |site: &Label| icn_dsme::name_of(&[site, SINK]);
    if sites.is_empty() {
        warn!(
            "without --trust, readings can be forged, and only simulated gateways and those of the \
             paper profile are served; give --trust the folder of a real site"
        );
    }
    match (&args.prefix[..], &sites[..]) {
        ([], []) => (args.site.iter().map(|site| Ok((of_site(site)?, None)))).collect(),
        ([], _) => (sites
            .into_iter()
            .map(|it| Ok((of_site(it.site())?, Some(it)))))
        .collect(),
        (prefixes, [] | [_]) => {
            let with_site = |prefix: &NameBuf| (prefix.clone(), sites.first().cloned());
            Ok(prefixes.iter().map(with_site).collect())
        }
        _ => Err(bad_input(
            "--prefix does not say which site is meant: give one --trust with it",
        )),
    }
}

fn new_sink(prefix: NameBuf, site: Option<&Trusted>) -> anyhow::Result<Sink> {
    if let Some(site) = site {
        let key = Some(site.sink_key()?);
        return Ok(Sink::new(prefix, site.trust(), key, random_seed()));
    }
    // The sink's key does not depend on the site's name.
    let key = Authority::new(&Software, "", &SITE_KEY).map(|site| site.sink_key());
    Ok(Sink::new(prefix, Trust::default(), key, random_seed()).with_unsigned_triggers())
}

async fn start(args: &Args, sinks: &[(NameBuf, Option<Trusted>)]) -> anyhow::Result<Collector> {
    let Some(path) = &args.db else {
        info!("readings are printed and not kept; --db FILE stores them");
        return Ok(Collector::without_database());
    };
    let (mut http, mut page) = (None, None);
    if let Some(address) = args.http {
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .with_context(|| format!("cannot serve at {address}; give --http another port"))?;
        page = Some(listener.local_addr()?);
        http = Some(listener);
    }
    let origin = origin(sinks.iter().filter_map(|(_, site)| site.as_ref()))?;
    let collector = Collector::start(path, (&origin, args.adopt), http, broker(args))
        .map_err(database_error)?;
    info!("storing readings in {}", path.display());
    if let Some(page) = page {
        info!("listening on http://{page}");
    }
    Ok(collector)
}

/// Anybody can sign for a simulated site, whose key is public, so collecting for one is a trial.
fn origin<'a>(sites: impl Iterator<Item = &'a Trusted>) -> anyhow::Result<Origin> {
    let simulators = Authority::new(&Software, "", &SITE_KEY).map(|site| site.anchor());
    let anchors = sites.filter_map(|it| Some((it.site().to_string(), it.trust().anchor?)));
    let (simulated, real): (Vec<_>, Vec<_>) =
        anchors.partition(|(_, key)| Some(*key) == simulators);
    match (simulated.first(), real.first()) {
        (_, None) => Ok(Origin::Trial),
        (None, Some(_)) => {
            let as_text = real.into_iter().map(|(name, key)| (name, key.to_string()));
            Ok(Origin::Real(as_text.collect()))
        }
        (Some((simulated, _)), Some((real, _))) => Err(bad_input(format!(
            "the site {simulated} is simulated and {real} is real: give each a collector and a \
             database of its own"
        ))),
    }
}

fn broker(args: &Args) -> Option<Broker> {
    let broker = args.mqtt.clone()?.replaying_from(args.mqtt_from);
    if broker.has_password() {
        warn!("other users can read a command line; put the password in LORA_ICN_MQTT_PASSWORD");
        return Some(broker);
    }
    Some(broker.with_password(std::env::var("LORA_ICN_MQTT_PASSWORD").unwrap_or_default()))
}

/// One prefix at one forwarder.
struct Link {
    number: usize,
    client: Client,
    sink: Sink,
    collector: Collector,
    print: bool,
    json: bool,
}

impl Link {
    /// Goes on fetching during a commit, so that the next one takes all that came meanwhile.
    async fn serve(mut self) -> anyhow::Result<()> {
        let clock = Clock::start();
        let mut waiting = Vec::new();
        let mut commit = JoinSet::new();
        let mut has_warned = false;
        loop {
            let deadline = self.sink.poll(clock.now());
            if self.sink.counters().unauthentic > 0 && !std::mem::replace(&mut has_warned, true) {
                warn!(
                    "refused a push whose signature is missing or wrong, and will only count \
                     others; check that --trust names the gateway's site"
                );
            }
            while let Some(packet) = self.sink.pop_packet() {
                self.client.send(packet);
            }
            while let Some(it) = self.sink.pop_delivery() {
                if waiting.len() < MOST_WAITING {
                    waiting.push((
                        it.id,
                        Arrival::new(it.data, it.gateway, it.quality, Utc::now()),
                    ));
                } else {
                    self.collector.count_unstored(1);
                }
            }
            if commit.is_empty() && !waiting.is_empty() {
                let (ids, arrivals): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
                let collector = self.collector.clone();
                commit.spawn(async move { ids.into_iter().zip(collector.keep(arrivals).await) });
            }
            self.collector
                .note_link(self.number, self.client.is_up(), *self.sink.counters());
            // The client does not say when its link goes up or down, so look each second.
            let deadline = deadline.min(clock.now() + Duration::from_secs(1));
            tokio::select! {
                packet = self.client.next() => {
                    let utc = Some(Utc::now()).filter(|now| now.is_set());
                    self.sink.set_next_report(self.collector.next_report());
                    self.sink.receive(clock.now(), utc.map(Utc::as_micros), &packet);
                }
                Some(receipts) = commit.join_next() => {
                    receipts?.try_for_each(|(id, receipt)| self.answer(id, receipt))?;
                }
                () = clock.sleep_until(deadline) => {}
            }
        }
    }

    fn answer(&mut self, id: DeliveryId, receipt: Receipt) -> io::Result<()> {
        match receipt.outcome {
            Outcome::Malformed => return Ok(()),
            Outcome::New(row) if self.json => writeln!(io::stdout(), "{}", row.to_json())?,
            Outcome::New(row) if self.print => writeln!(io::stdout(), "{row}")?,
            _ => {}
        }
        self.sink.stored(id, receipt.missing);
        Ok(())
    }
}
