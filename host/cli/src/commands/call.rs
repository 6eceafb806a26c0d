//! `lora-icn set` and `lora-icn call`: send a signed command to one node.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use icn_dsme::{Label, Refusal};
use lora_icn_client::{CallEvent, CallFailure, CallRequest, Caller, NodeCommand};
use lora_icn_site::{TrustFile, read_site};
use micros::Duration;
use tracing::{info, warn};

use crate::faces::{DEFAULT_URI, Uri};
use crate::flags::{duration, rounded};
use crate::process::{Clock, StopSignal, bad_input, random_seed, unix_time};
use crate::site::GatewayTransport;

/// Change a node's settings over the air; they last across restarts
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn set n1 interval=5m --dir farm
  lora-icn set n1 interval=1h max_delay=2m --dir farm")]
pub(crate) struct Set {
    node: Label,
    /// interval=TIME or max_delay=TIME; max_delay=auto leaves it to the gateway
    #[arg(required = true, value_name = "KEY=VALUE")]
    settings: Vec<String>,
    #[command(flatten)]
    delivery: Delivery,
}

/// Run a method of a node's application, once, and print its result
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn call n1 led on --dir farm
  lora-icn call n1 fetch /farm/n2/temp/latest --dir farm
  lora-icn call n1 calibrate 00ff12 --hex --dir farm")]
pub(crate) struct Call {
    node: Label,
    method: String,
    /// Up to 512 bytes
    #[arg(default_value = "", hide_default_value = true)]
    arg: String,
    /// ARG is in hexadecimal, and so is the result
    #[arg(long)]
    hex: bool,
    #[command(flatten)]
    delivery: Delivery,
}

/// The options that `set` and `call` share.
#[derive(clap::Args)]
struct Delivery {
    /// The site's folder, whose key signs the command
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// A forwarder, bridge or live simulation that leads to the node's gateway
    #[arg(long, value_name = "URI", default_value = DEFAULT_URI)]
    via: Uri,
    /// The node refuses the command after this long [default: follows the node's max_delay]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    lifetime: Option<Duration>,
    /// Given again with the same number, the command is not run twice [default: ms since 1970]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    sequence: Option<u64>,
}

impl Set {
    pub(crate) async fn run(self) -> Result<()> {
        let command = NodeCommand::set(&self.settings).map_err(bad_input)?;
        self.delivery.send(self.node, command).await?;
        Ok(writeln!(stdout(), "applied")?)
    }
}

impl Call {
    pub(crate) async fn run(self) -> Result<()> {
        let argument = match self.hex {
            true => (hex::decode(&self.arg)).map_err(|error| {
                bad_input(format!("ARG: {error}; give pairs of hexadecimal digits"))
            })?,
            false => self.arg.into_bytes(),
        };
        let command = NodeCommand::call(&self.method, argument).map_err(bad_input)?;
        let result = self.delivery.send(self.node, command).await?;
        let text = str::from_utf8(&result)
            .ok()
            .filter(|it| !self.hex && !it.contains(char::is_control));
        Ok(match text {
            Some("") => writeln!(stdout(), "applied"),
            Some(text) => writeln!(stdout(), "applied: {text}"),
            None => writeln!(stdout(), "applied: 0x{}", hex::encode(result)),
        }?)
    }
}

impl Delivery {
    /// Signs and sends a command, logs its progress, and returns the result from the node. Ctrl-C
    /// withdraws the command if that is still possible.
    async fn send(self, node: Label, command: NodeCommand) -> Result<Vec<u8>> {
        let site = read_site(&self.dir)?;
        let listed = (site.node_list.nodes().get(&node)).ok_or(CallFailure::NotInNodeList)?;
        let request = CallRequest {
            site: site.name.clone(),
            node,
            address: listed.identity.address(),
            command,
            sequence: self.sequence.unwrap_or(unix_time().as_millis()),
            lifetime: self.lifetime,
        };
        let trust = TrustFile::read(&self.dir)?.trust();
        let mut transport = GatewayTransport::connect(&[self.via]).await?;
        let (clock, mut stop) = (Clock::start(), StopSignal::new()?);
        let keys = (site.into_secret(), trust);
        let mut caller = Caller::new(request, keys, clock.now(), random_seed());
        loop {
            let due = caller.poll(clock.now());
            while let Some(packet) = caller.poll_transmit() {
                transport.send(&packet);
            }
            while let Some(event) = caller.poll_event() {
                match event {
                    CallEvent::Waiting(reason) => {
                        info!("waiting, since {}", waiting_reason(reason))
                    }
                    CallEvent::Queued { delay } => info!(
                        "queued; the node's slot comes in {}, and the lifetime is {}",
                        rounded(delay),
                        rounded(caller.lifetime())
                    ),
                    CallEvent::Sent => info!("sent"),
                    CallEvent::Inquiring => warn!(
                        "it is too late to hold the command back, since it may have been sent; \
                         waiting for the node to say whether it ran (Ctrl-C to stop waiting)"
                    ),
                    CallEvent::Finished(result) => {
                        // Yielding lets the face's task send the caller's last packet before the
                        // process exits. That packet lets the gateway free its table entry for this
                        // command.
                        tokio::task::yield_now().await;
                        return Ok(result?);
                    }
                    _ => {}
                }
            }
            tokio::select! {
                packet = transport.next() => caller.handle_packet(clock.now(), &packet),
                () = clock.sleep_until(due) => {}
                () = stop.requested() => caller.withdraw(clock.now()),
            }
        }
    }
}

fn waiting_reason(reason: Refusal) -> &'static str {
    match reason {
        Refusal::Offline => "the node is not registered at present",
        Refusal::UnknownNode => "the gateway has not heard from the node",
        _ => "other commands go first",
    }
}
