//! `lora-icn forwarder`: runs a standalone NDN forwarder.

use std::path::PathBuf;

use anyhow::Result;
use micros::Duration;
use ndn::{Capacity, NameBuf, Policy};

use crate::faces::{DEFAULT_URI, Uri};
use crate::flags::{CountersFile, duration, retransmission};
use crate::network::forwarder::{Forwarder, RegistrationPolicy};
use crate::process::StopSignal;

/// Run an NDN forwarder, with reflexive forwarding and NFD-style prefix registration
#[derive(clap::Args)]
#[command(
    after_help = "A URI is tcp://HOST:PORT, udp://HOST:PORT, unix:///PATH or ether://INTERFACE.

Examples:
  lora-icn forwarder
  lora-icn forwarder --listen unix:///tmp/ndn.sock --route /lora=tcp://gateway.local:6363
  lora-icn forwarder --listen ether://eth0 --route /lora=ether://eth1 --pit-lifetime 4s --retransmit 3:1s"
)]
pub(crate) struct Args {
    /// Accept faces here; may be repeated
    #[arg(long, value_name = "URI", default_value = DEFAULT_URI)]
    listen: Vec<Uri>,
    /// Send Interests under PREFIX to URI, and keep a connection there; may be repeated
    #[arg(long, value_name = "PREFIX=URI", value_parser = route)]
    route: Vec<(NameBuf, Uri)>,
    /// Who may register prefixes
    #[arg(long, value_name = "WHO", default_value = "local")]
    registration: RegistrationPolicy,
    /// Keep each PIT entry exactly this long from its first Interest, and aggregate consumers'
    /// retransmissions, as in the paper [default: as each Interest asks, up to 1h]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pit_lifetime: Option<Duration>,
    /// Send an unanswered Interest again COUNT times, TIME apart
    #[arg(long, value_name = "COUNT:TIME", value_parser = retransmission)]
    retransmit: Option<(u8, Duration)>,
    /// Packets in the content store; 0 turns caching off
    #[arg(long, value_name = "N", default_value_t = Capacity::DEFAULT.cs_entries)]
    cache: u16,
    /// Write the packet counters here, as JSON, on Ctrl-C or SIGTERM
    #[arg(long, value_name = "FILE")]
    counters: Option<PathBuf>,
}

/// Parses the value of `--route`.
fn route(text: &str) -> Result<(NameBuf, Uri), String> {
    // Names and paths can contain '=' too, but only the URI contains "://".
    let before_scheme = &text[..text.find("://").unwrap_or(text.len())];
    let (prefix, _) = (before_scheme.rsplit_once('='))
        .ok_or("use PREFIX=URI, as in /lora=tcp://127.0.0.1:6364")?;
    let uri = text[prefix.len() + 1..].parse()?;
    Ok((prefix.parse().map_err(|error| format!("{error}"))?, uri))
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut stop = StopSignal::new()?;
    let counters = CountersFile::open(args.counters)?;
    let mut policy = (args.pit_lifetime).map_or(Policy::DEFAULT, |time| Policy::fixed(time, None));
    policy.retransmit = args.retransmit;
    let mut capacity = Capacity::DEFAULT;
    capacity.cs_entries = args.cache;

    let mut forwarder = Forwarder::new(policy, capacity, args.registration);
    for (prefix, uri) in args.route {
        forwarder.route(prefix, &uri);
    }
    forwarder.listen(&args.listen).await?;
    loop {
        tokio::select! {
            // No gateway is attached, so packets for the internal face are dropped.
            _ = forwarder.next() => {}
            () = stop.requested() => return counters.write(forwarder.counters()),
        }
    }
}
