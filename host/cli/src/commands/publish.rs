//! `lora-icn publish` and `lora-icn update`

use std::fs::File;
use std::io::{Read, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use icn_dsme::Label;
use indicatif::{ProgressBar, ProgressStyle};
use lora_icn_apps::{Estimate, Object, ObjectError, PublishEvent, Publisher};
use tracing::{info, warn};
use trust::SecretKey;

use crate::faces::{DEFAULT_URI, Uri};
use crate::flags::rounded;
use crate::process::{Clock, Stop, bad_input, random_seed, unix_time};
use crate::site::{Way, read_site};

/// As in the simulator's energy model.
const RECEIVE_MA: f64 = 11.5;
const BATTERY_MAH: f64 = 2800.0;

/// Send a file to many nodes at once, for their applications
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn publish limits.cfg --dir farm
  lora-icn publish table.bin --name calibration --node n1 --node n2 --dir farm")]
pub struct Publish {
    /// Up to 192 KiB
    file: PathBuf,
    /// What the nodes' applications are told that it is called [default: the file's name]
    #[arg(long)]
    name: Option<Label>,
    /// A number above that of every earlier file [default: seconds since 1970]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    sequence: Option<u32>,
    #[command(flatten)]
    delivery: Delivery,
}

/// Update the firmware of many nodes at once; a node that cannot rejoin goes back
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn update out/firmware/node.bin --dir farm --dry-run    only show the time and the cost
  lora-icn update out/firmware/node.bin --dir farm --node n1    try it on one node first
  lora-icn update out/firmware/node.bin --dir farm")]
pub struct Update {
    /// The node.bin of `make firmware`, with a higher VERSION than the nodes run
    image: PathBuf,
    #[command(flatten)]
    delivery: Delivery,
}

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
    pub async fn run(self, quiet: bool) -> Result<()> {
        let own = self.file.file_name().unwrap_or_default().to_string_lossy();
        let name = self.name.map_or_else(|| own.parse(), Ok).map_err(|error| {
            bad_input(format!(
                "{own:?} will not do as a name ({error}); give --name"
            ))
        })?;
        let version = self.sequence.unwrap_or(unix_time().as_secs() as u32);
        let sign = |key: &_, bytes: &_| Object::file(key, &name, bytes, version);
        self.delivery.send(&self.file, sign, quiet).await
    }
}

impl Update {
    pub async fn run(self, quiet: bool) -> Result<()> {
        self.delivery
            .send(&self.image, Object::firmware, quiet)
            .await
    }
}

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

fn cost(bytes: u32, estimate: &Estimate) -> String {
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

impl Delivery {
    async fn send(
        self,
        path: &Path,
        sign: impl FnOnce(&SecretKey, &[u8]) -> Result<Object, ObjectError>,
        quiet: bool,
    ) -> Result<()> {
        let site = read_site(&self.dir)?;
        let (name, gateways, key) = (site.name.clone(), site.gateways.clone(), site.into_secret());
        let object = sign(&key, &read(path)?);
        let object = object.map_err(|error| bad_input(format!("{}: {error}", path.display())))?;
        ensure!(
            !gateways.is_empty(),
            bad_input("the site has no gateway: `lora-icn site certify` adds one")
        );
        let (len, mut way) = (object.manifest.len, Way::connect(&self.via).await?);
        let mut publisher = Publisher::new((name, key), gateways, object, self.node, random_seed());
        let bar = if quiet {
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length()
        };
        bar.set_style(ProgressStyle::with_template(
            "sending {wide_bar} {pos} of {len} blocks",
        )?);
        let (clock, mut stop) = (Clock::start(), Stop::new()?);
        let nodes = 'sending: loop {
            let due = publisher.poll(clock.now());
            while let Some(event) = publisher.pop_event() {
                match event {
                    PublishEvent::Estimated(estimate) => {
                        writeln!(stdout(), "{}", cost(len, &estimate))?;
                        if self.dry_run {
                            return Ok(());
                        }
                    }
                    PublishEvent::Node(node, progress) => {
                        bar.suspend(|| info!("{node} {progress}"))
                    }
                    PublishEvent::Trouble(gateway, error) => {
                        bar.suspend(|| warn!("{gateway}: {error}"))
                    }
                    PublishEvent::Finished(nodes) => break 'sending nodes,
                    _ => {}
                }
            }
            while let Some(packet) = publisher.pop_packet() {
                way.send(&packet);
            }
            if let (sent, needed @ 1..) = publisher.position() {
                bar.set_length(needed);
                bar.set_position(sent);
            }
            tokio::select! {
                packet = way.next() => publisher.receive(clock.now(), &packet),
                () = clock.sleep_until(due) => {}
                () = stop.requested() => publisher.stop(clock.now()),
            }
        };
        bar.finish_and_clear();
        let nodes = nodes?;
        for (node, progress) in &nodes {
            writeln!(stdout(), "{node} {progress}")?;
        }
        let failed = nodes.values().filter(|it| !it.is_success()).count();
        ensure!(
            failed == 0,
            "{failed} of {} nodes did not take it, as listed above",
            nodes.len()
        );
        Ok(())
    }
}
