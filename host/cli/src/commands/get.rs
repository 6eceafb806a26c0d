//! `lora-icn get`: fetches one reading, or any other Data.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use icn_dsme::{Reading, Timestamp};
use lora_icn_client::{Consumer, ConsumerEvent, ConsumerOptions, FetchFailure, TrustPolicy};
use lora_icn_collector::{Utc, Value};
use lora_icn_site::TrustFile;
use micros::{Duration, Instant};
use ndn::{Data, KeyLocator, NackReason, Name, NameBuf, signature_type};
use serde_json::{Value as Json, json};
use tracing::{info, warn};
use trust::Role;

use crate::faces::{DEFAULT_URI, Event, Faces, Uri};
use crate::flags::{duration, retransmission};
use crate::process::{Clock, random_seed};

/// How long to wait before telling the user that the fetch is still in progress. A gateway normally
/// answers at once.
const PROGRESS_NOTE_DELAY: Duration = Duration::from_secs(5);

/// Fetch a reading, following WAIT, or any other named Data
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn get /lora/n1/temp/latest           the newest reading that exists
  lora-icn get /lora/n1/temp/next             a new one: a pull node samples for it
  lora-icn get /farm/n1/temp/7 --trust farm   only if the site in the folder farm vouches for it
  lora-icn get /lora/n1/temp/7 --json --via unix:///run/nfd/nfd.sock")]
pub(crate) struct Args {
    /// /SITE/NODE/STREAM/WHICH, where WHICH is a number, `latest` or `next`; or any NDN name
    name: NameBuf,
    /// The forwarder, bridge or live simulation to ask
    #[arg(long, value_name = "URI", default_value = DEFAULT_URI)]
    via: Uri,
    /// Accept only Data whose signature leads to the key of the site in this folder
    #[arg(long, value_name = "DIR")]
    trust: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write only the content's bytes
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Give up after this long, even during a WAIT [default: try for 5m, and sit out any WAIT]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Send ordinary Interests for NAME, which never get a WAIT
    #[arg(long)]
    plain: bool,
    /// Fail after one Interest and its retransmissions, instead of starting over
    #[arg(long)]
    once: bool,
    /// The lifetime of each Interest [default: 4s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    lifetime: Option<Duration>,
    /// Send an unanswered Interest again COUNT times, TIME apart [default: 3:1s]
    #[arg(long, value_name = "COUNT:TIME", value_parser = retransmission)]
    retransmit: Option<(u8, Duration)>,
}

impl Args {
    fn options(&self) -> ConsumerOptions {
        let mut options = ConsumerOptions::default();
        options.delay_aware = !self.plain;
        options.lifetime = self.lifetime.unwrap_or(options.lifetime);
        if let Some((count, interval)) = self.retransmit {
            (options.retransmissions, options.interval) = (count.into(), interval);
        }
        options.patience = match self.once {
            true => Duration::ZERO,
            false => self.timeout.unwrap_or(options.patience),
        };
        options
    }
}

/// The Data packet that was fetched, and what it took to get it.
struct Fetched {
    data: Vec<u8>,
    waits: u32,
    interests: u32,
    took: Duration,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let trust_file = args.trust.as_deref().map(TrustFile::read).transpose()?;
    let trust = trust_file
        .as_ref()
        .map(TrustFile::trust)
        .unwrap_or_default();
    let fetched = fetch(&args, trust).await?;
    let data = Data::parse(&fetched.data)?;
    if trust_file.is_none() {
        warn_unpinned(&data);
    }
    if data.content_type == ndn::content_type::NACK {
        bail!(
            "the producer of {} says that it has no such data",
            data.name
        );
    }
    let mut out = stdout().lock();
    if args.raw {
        out.write_all(data.content)?;
    } else if args.json {
        writeln!(out, "{}", to_json(&data, &fetched, trust_file.is_some())?)?;
    } else {
        writeln!(out, "{}  {}", data.name, to_text(&data))?;
    }
    Ok(out.flush()?)
}

/// Returns the name of the signing key's certificate, if that is a name of a site's key. The
/// consumer verifies the signatures of such keys only.
fn signer<'a>(data: &Data<'a>) -> Option<Name<'a>> {
    let info = data.signature().info;
    match info
        .key
        .filter(|_| info.kind == signature_type::ECDSA_SHA256)?
    {
        KeyLocator::Name(name) => Role::parse(name).map(|_| name),
        KeyLocator::Digest(_) => None,
    }
}

/// Warns that the signature was not checked against a site key that the user supplied.
fn warn_unpinned(data: &Data) {
    match signer(data) {
        Some(_) => warn!(
            "the site's key came from the network and is not pinned; give --trust the site's folder"
        ),
        None => warn!("no site's key has signed this Data; --trust would refuse it"),
    }
}

/// Runs a consumer until it has the Data, fails or times out.
async fn fetch(args: &Args, trust: TrustPolicy) -> Result<Fetched> {
    let unreachable = |cause: &dyn std::fmt::Display| {
        anyhow!(
            "cannot reach {}: {cause}. Start `lora-icn bridge`, `lora-icn sim FILE --live` or a \
             forwarder there, or give --via its address",
            args.via
        )
    };
    let mut faces = Faces::new();
    let mut face = faces
        .connect_once(&args.via)
        .await
        .map_err(|error| unreachable(&error))?;
    let first_face = face;
    let (_, _up) = faces.next().await;

    let clock = Clock::start();
    let timeout_at = Instant::ZERO + args.timeout.unwrap_or(Duration::MAX);
    let mut progress_note_at = Instant::ZERO + PROGRESS_NOTE_DELAY;
    let mut consumer = Consumer::new(args.options(), trust, random_seed());
    consumer.request(clock.now(), args.name.as_name());
    let (mut waits, mut answered) = (0, false);
    loop {
        let deadline = consumer.poll(clock.now());
        while let Some(packet) = consumer.poll_transmit() {
            faces.send(face, packet);
        }
        while let Some(event) = consumer.poll_event() {
            match event {
                ConsumerEvent::Wait { until, name, .. } => {
                    let delay = (until - clock.now()).as_secs_f64();
                    info!("WAIT: {name} is expected in {delay:.1} s");
                    (waits, progress_note_at) = (waits + 1, until + PROGRESS_NOTE_DELAY);
                }
                ConsumerEvent::Done { data, .. } => {
                    let (interests, took) =
                        (consumer.counters().interests, clock.now() - Instant::ZERO);
                    return Ok(Fetched {
                        data,
                        waits,
                        interests,
                        took,
                    });
                }
                ConsumerEvent::Failed { reason, .. } => {
                    return Err(explain(args, &consumer, reason));
                }
                _ => {}
            }
        }
        tokio::select! {
            (_, event) = faces.next() => match event {
                Event::Packet(packet) => {
                    answered = true;
                    consumer.handle_packet(clock.now(), &packet);
                }
                // A UDP socket opens whether or not anything is there.
                Event::Down if !answered && matches!(args.via, Uri::Udp(_)) => {
                    return Err(unreachable(&"nothing listens on that port"));
                }
                // Reconnect, so that a forwarder's restart during a WAIT does not fail the fetch.
                Event::Down if face == first_face => face = faces.connect(&args.via),
                Event::Down | Event::Up(_) => {}
            },
            () = clock.sleep_until(deadline) => {}
            () = clock.sleep_until(timeout_at) => return Err(explain(args, &consumer, FetchFailure::Timeout)),
            () = clock.sleep_until(progress_note_at) => {
                info!("no reading yet; still trying");
                progress_note_at = Instant::NEVER;
            }
        }
    }
}

/// Builds the error message for a failed fetch, with the most likely remedy.
fn explain(args: &Args, consumer: &Consumer, reason: FetchFailure) -> anyhow::Error {
    let remedy = match reason {
        FetchFailure::Unauthentic(_) => "",
        _ if consumer.counters().unauthentic > 0 => {
            ". Data came, but its signature was refused: check --trust, and the links on the way"
        }
        _ if consumer.counters().damaged > 0 => {
            ". Data came, but with a wrong digest: check the producer and the links to it"
        }
        FetchFailure::Timeout => ". Check that the node and its gateway are on, or raise --timeout",
        FetchFailure::Nack(NackReason::NoRoute) => {
            ". Check the name (as in /lora/n1/temp/latest), and that the node has joined"
        }
        FetchFailure::Nack(_) => ". Try again later",
        _ => "",
    };
    anyhow!("cannot get {}: {reason}{remedy}", args.name)
}

fn to_text(data: &Data) -> String {
    let Some(reading) = Reading::from_data(data) else {
        return match str::from_utf8(data.content) {
            Ok(text) => format!("{text:?}"),
            Err(_) => format!("0x{}", hex::encode(data.content)),
        };
    };
    let value = Value::of(&reading);
    match reading.timestamp {
        None => value.to_string(),
        Some(Timestamp::Utc(micros)) => format!("{value}  sampled {}", Utc::from_micros(micros)),
        Some(Timestamp::Local { boot, uptime }) => {
            let uptime = uptime.as_secs_f64();
            format!("{value}  sampled {uptime:.2} s after the node's boot {boot}")
        }
    }
}

fn to_json(data: &Data, fetched: &Fetched, is_trusted: bool) -> Result<Json> {
    let mut json = json!({ "raw": hex::encode(data.content) });
    if let Some(reading) = Reading::from_data(data) {
        json = serde_json::to_value(Value::of(&reading))?;
        json["site"] = reading.site.into();
        json["node"] = reading.node.into();
        json["stream"] = reading.stream.into();
        json["number"] = reading.number.into();
        json["sampled"] = Json::Null;
        match reading.timestamp {
            None => {}
            Some(Timestamp::Utc(micros)) => json["sampled"] = json!(Utc::from_micros(micros)),
            Some(Timestamp::Local { boot, uptime }) => {
                json["boot"] = boot.into();
                json["uptime_s"] = uptime.as_secs_f64().into();
            }
        }
    }
    json["name"] = data.name.to_string().into();
    json["digest_checked"] = data.has_valid_digest().into();
    json["signer"] = json!(signer(data).map(|name| name.to_string()));
    json["trusted"] = is_trusted.into();
    json["waits"] = fetched.waits.into();
    json["interests"] = fetched.interests.into();
    json["latency_s"] = fetched.took.as_secs_f64().into();
    Ok(json)
}
