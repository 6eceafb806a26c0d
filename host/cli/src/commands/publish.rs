//! `lora-icn publish` and `lora-icn update`: multicast a file or a firmware image to many nodes.

use std::fs::File;
use std::io::{IsTerminal, Read, Write, stderr, stdin, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use control::image::Header;
use icn_dsme::Label;
use indicatif::{ProgressBar, ProgressStyle};
use lora_icn_client::{
    NodeSelection, Object, ObjectError, PublishError, PublishEvent, Publisher, TransferEstimate,
};
use lora_icn_site::read_site;
use micros::{Duration, Instant};
use tracing::{info, warn};
use trust::SecretKey;

use crate::faces::{DEFAULT_URI, Uri};
use crate::flags::rounded;
use crate::process::{Clock, StopSignal, bad_input, random_seed, unix_time};
use crate::site::GatewayTransport;

/// The receive current and the battery capacity of the simulator's energy model, for the estimate
/// of the cost.
const RECEIVE_MA: f64 = 11.5;
const BATTERY_MAH: f64 = 2800.0;

/// How often the site's folder is read again, to notice gateways that have been certified or
/// revoked during the transfer.
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);

/// Send a file to many nodes at once, for their applications
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn publish limits.cfg --dir farm
  lora-icn publish table.bin --name calibration --node n1 --node n2 --dir farm")]
pub(crate) struct Publish {
    /// Up to 192 KiB
    file: PathBuf,
    /// What the nodes' applications are told that it is called [default: the file's name]
    #[arg(long)]
    name: Option<Label>,
    /// The file's version. A node keeps a file of a higher one, unless that is above the
    /// present time in seconds [default: seconds since 1970]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    sequence: Option<u32>,
    #[command(flatten)]
    delivery: Delivery,
}

/// Update the firmware of many nodes at once; a node that cannot rejoin goes back
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn update out/firmware/node.bin --dir farm --dry-run    only show the time and the cost
  lora-icn update out/firmware/node.bin --dir farm --node n1    only this node
  lora-icn update out/firmware/node.bin --dir farm              the whole site, once you confirm
  lora-icn update out/firmware/node.bin --dir farm --all        the same without a question

The whole site gets the image together, but one node installs it first. If that fails, no other does.")]
pub(crate) struct Update {
    /// The node.bin of `make firmware`, with a higher VERSION than the nodes run
    image: PathBuf,
    /// Update the whole site without asking
    #[arg(long, conflicts_with = "node")]
    all: bool,
    #[command(flatten)]
    delivery: Delivery,
}

/// The options that `publish` and `update` share.
#[derive(clap::Args)]
struct Delivery {
    /// The site's folder, whose key signs the manifest
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// A forwarder, bridge or live simulation that leads to gateways; may be repeated
    #[arg(long, value_name = "URI", default_value = DEFAULT_URI)]
    via: Vec<Uri>,
    /// Only for this node; may be repeated [default: all that are registered]
    #[arg(long)]
    node: Vec<Label>,
    /// Show the time and the cost, and send nothing
    #[arg(long)]
    dry_run: bool,
}

impl Publish {
    pub(crate) async fn run(self, quiet: bool) -> Result<()> {
        let own = self.file.file_name().unwrap_or_default().to_string_lossy();
        let name = self.name.map_or_else(|| own.parse(), Ok).map_err(|error| {
            bad_input(format!(
                "{own:?} will not do as a name ({error}); give --name"
            ))
        })?;
        let now_s = unix_time().as_secs();
        let version = self.sequence.unwrap_or(now_s as u32);
        let sign = |key: &_, bytes: &_| Object::file(key, &name, bytes, version, now_s);
        self.delivery.send(&self.file, sign, false, quiet).await
    }
}

impl Update {
    pub(crate) async fn run(self, quiet: bool) -> Result<()> {
        let must_ask = !self.all && self.delivery.node.is_empty() && !self.delivery.dry_run;
        (self
            .delivery
            .send(&self.image, Object::firmware, must_ask, quiet))
        .await
    }
}

/// Reads the file to send, and refuses one that is too large for a node.
fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), control::MAX_OBJECT);
    let file =
        File::open(path).and_then(|file| file.take(u64::from(limit) + 1).read_to_end(&mut bytes));
    match file {
        Err(error) => Err(bad_input(format!(
            "cannot read {}: {error}; check the path",
            path.display()
        ))),
        Ok(len) if len > limit as usize => Err(bad_input(format!(
            "{} has over {limit} bytes: send a smaller file, or for an update node.bin",
            path.display()
        ))),
        Ok(_) => Ok(bytes),
    }
}

/// Describes how long the transfer takes and how much charge it costs each node.
fn describe_cost(bytes: u32, estimate: &TransferEstimate) -> String {
    let charge_mah = estimate.airtime.as_secs_f64() * RECEIVE_MA / 3600.0;
    let noun = if estimate.nodes == 1 { "node" } else { "nodes" };
    format!(
        "{bytes} bytes for {} {noun}: about {}, and {charge_mah:.3} mAh from each ({:.4} % of \
         {BATTERY_MAH} mAh); modelled, with a tenth of the frames lost",
        estimate.nodes,
        rounded(estimate.time),
        100.0 * charge_mah / BATTERY_MAH
    )
}

/// Describes a firmware image's version, and the product and board that it is built for.
fn describe(header: &Header) -> String {
    let version = header.version;
    match &header.names {
        Some([product, board]) => format!("version {version} of {product}, for the board {board}"),
        None => format!(
            "version {version}, which names no product or board: only nodes whose own image names \
             none take it"
        ),
    }
}

/// Asks a yes-or-no question on the terminal. Ctrl-C counts as no.
async fn confirm(question: &str, stop: &mut StopSignal) -> Result<bool> {
    write!(stderr(), "{question} [y/N] ")?;
    let (sender, answer) = tokio::sync::oneshot::channel();
    // This is a plain thread, because one of Tokio's blocking threads would keep the process alive
    // until a line is typed.
    std::thread::spawn(|| sender.send(stdin().lines().next()));
    tokio::select! {
        line = answer => {
            let line = line?.transpose()?.unwrap_or_default();
            Ok(["y", "yes"].contains(&line.trim().to_lowercase().as_str()))
        }
        () = stop.requested() => Ok(false),
    }
}

impl Delivery {
    /// Signs the file with `sign`, shows the cost, sends the file, and prints each node's result.
    /// With `must_ask`, the user must confirm before anything is sent.
    async fn send(
        self,
        path: &Path,
        sign: impl FnOnce(&SecretKey, &[u8]) -> Result<Object, ObjectError>,
        must_ask: bool,
        quiet: bool,
    ) -> Result<()> {
        let site = read_site(&self.dir)?;
        let recipients = NodeSelection {
            named: self.node,
            admitted: site.node_list.nodes().keys().cloned().collect(),
        };
        let (name, gateways, key) = (site.name.clone(), site.gateways.clone(), site.into_secret());
        let object = sign(&key, &read(path)?);
        let object = object.map_err(|error| bad_input(format!("{}: {error}", path.display())))?;
        ensure!(
            !gateways.is_empty(),
            bad_input("the site has no gateway: `lora-icn site certify` adds one")
        );
        ensure!(
            !must_ask || stdin().is_terminal(),
            bad_input(
                "this would update the whole site, and there is no terminal to confirm that on: \
                 give --all, or choose nodes with --node"
            )
        );
        if let Some(header) = &object.header {
            info!("{} is {}", path.display(), describe(header));
        }
        let (len, mut transport) = (
            object.manifest.len,
            GatewayTransport::connect(&self.via).await?,
        );
        let mut publisher =
            Publisher::new((name, key), gateways, object, recipients, random_seed());
        let bar = if quiet {
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length()
        };
        bar.set_style(ProgressStyle::with_template(
            "sending {wide_bar} {pos} of {len} blocks",
        )?);
        let (clock, mut stop) = (Clock::start(), StopSignal::new()?);
        let mut reread_at = Instant::ZERO + RELOAD_INTERVAL;
        let result = 'sending: loop {
            let due = publisher.poll(clock.now());
            while let Some(event) = publisher.poll_event() {
                match event {
                    PublishEvent::Estimated(estimate) => {
                        writeln!(stdout(), "{}", describe_cost(len, &estimate))?;
                        if self.dry_run {
                            return Ok(());
                        }
                        if must_ask && !confirm("Update the whole site?", &mut stop).await? {
                            bail!("nothing was sent");
                        }
                    }
                    PublishEvent::Canary(node) => bar.suspend(|| {
                        info!(
                            "{node} tries the image first; the others install it if that succeeds"
                        )
                    }),
                    PublishEvent::Occupied(gateway) => {
                        bar.suspend(|| info!("{gateway} is sending another object; waiting for it"))
                    }
                    PublishEvent::Unreachable(error) => bail!(PublishError::from(error)),
                    PublishEvent::Node(node, progress) => {
                        bar.suspend(|| info!("{node} {progress}"))
                    }
                    PublishEvent::GatewayError(gateway, error) => {
                        bar.suspend(|| warn!("{gateway}: {error}"))
                    }
                    PublishEvent::Finished(result) => break 'sending result,
                    _ => {}
                }
            }
            while let Some(packet) = publisher.poll_transmit() {
                transport.send(&packet);
            }
            if let (sent, needed @ 1..) = publisher.block_counts() {
                bar.set_length(needed);
                bar.set_position(sent);
            }
            tokio::select! {
                packet = transport.next() => publisher.handle_packet(clock.now(), &packet),
                () = clock.sleep_until(due) => {}
                () = clock.sleep_until(reread_at) => {
                    // If the folder cannot be read at the moment, the gateways stay as they are.
                    if let Ok(site) = read_site(&self.dir) {
                        publisher.set_gateways(site.gateways);
                    }
                    reread_at = clock.now() + RELOAD_INTERVAL;
                }
                () = stop.requested() => publisher.stop(clock.now()),
            }
        };
        bar.finish_and_clear();
        let nodes = publisher.nodes();
        for (node, progress) in &nodes {
            writeln!(stdout(), "{node} {progress}")?;
        }
        result?;
        let unknown = nodes.values().filter(|it| !it.is_outcome_known()).count();
        let failed = nodes.values().filter(|it| !it.is_success()).count() - unknown;
        let all = nodes.len();
        match (failed, unknown) {
            (0, 0) => {}
            (_, 0) => bail!("{failed} of {all} nodes did not take it, as listed above"),
            (0, _) => {
                bail!("the result is not known for {unknown} of {all} nodes, as listed above")
            }
            _ => bail!(
                "{failed} of {all} nodes did not take it, and the result is not known for \
                 {unknown} more, as listed above"
            ),
        }
        Ok(())
    }
}
