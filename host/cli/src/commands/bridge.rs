//! `lora-icn bridge`: connects a gateway board's serial line to the host's network.

use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use ethos::ethernet::{Frame, HEADER_LEN};
use nix::sys::signal::{SigSet, Signal};
use tokio::sync::mpsc;
use tracing::{info, warn};
use tun::AbstractDevice;

use crate::faces::{IDLE, RETRY};
use crate::flags::CountersFile;
use crate::network::upstream::{self, FromUpstream, Upstream};
use crate::process::StopSignal;
use crate::serial::capture::{CaptureRecorder, REQUEST_INTERVAL};
use crate::serial::ethos_line::{EthosLine, HOST, LineEvent};
use crate::serial::port::{SerialPort, cannot_open};

/// Join a gateway board on a serial port to an NDN socket or a TAP device, and show its console
#[derive(clap::Args)]
#[command(
    after_help = "Lines that you type go to the board's shell; try `help`. Ctrl-C ends the bridge.

Examples:
  lora-icn bridge /dev/ttyACM0
  lora-icn bridge /dev/ttyACM0 --connect unix:///run/nfd/nfd.sock
  lora-icn bridge /dev/ttyACM0 --capture air.pcap
  sudo lora-icn bridge /dev/ttyACM0 --tap tap0"
)]
pub(crate) struct Args {
    /// The board's serial port; a name under /dev/serial/by-id stays the same after unplugging
    port: PathBuf,
    #[command(flatten)]
    upstream: upstream::Args,
    /// Pass Ethernet frames to this TAP device instead; making one takes root
    #[arg(long, value_name = "NAME", conflicts_with_all = ["listen", "connect"])]
    tap: Option<String>,
    /// If the port cannot be opened at the start, wait for it instead of failing
    #[arg(long)]
    wait: bool,
    /// Write the line's counters here, as JSON, on Ctrl-C or SIGTERM
    #[arg(long, value_name = "FILE")]
    counters: Option<PathBuf>,
    /// Write the frames that the gateway's radio sends and receives here, for `decode` or Wireshark
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut stop = StopSignal::new()?;
    let port = SerialPort::device(&args.port, args.wait)
        .map_err(|error| cannot_open(&args.port, error, ", or add --wait"))?;
    let counters = CountersFile::open(args.counters)?;
    let mut line = EthosLine::new(port, HOST);
    let mut network = match &args.tap {
        Some(name) => Network::Tap(open_tap(name)?),
        None => Network::Sockets(Upstream::open(&args.upstream).await?),
    };
    let mut recorder = args
        .capture
        .as_deref()
        .map(CaptureRecorder::create)
        .transpose()?;
    if recorder.is_some() {
        line.request_capture();
    }
    let mut requests = tokio::time::interval(REQUEST_INTERVAL);
    requests.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut typed = typed_lines();
    let mut has_warned = false;
    loop {
        tokio::select! {
            event = line.next() => match event {
                LineEvent::Packet { packet, frame } => network.send(&packet, &frame).await,
                LineEvent::Text(text) => show(&text),
                LineEvent::Hello(board) => info!("board {} has started", hex::encode(board)),
                LineEvent::HelloReply(board) => info!("board {} answers", hex::encode(board)),
                LineEvent::Capture(message) => recorder.iter_mut().for_each(|it| it.handle_message(&message)),
                LineEvent::HelloTimeout if std::mem::replace(&mut has_warned, true) => {}
                LineEvent::HelloTimeout => warn!(
                    "no answer from {} yet; is that the board with the gateway firmware?",
                    args.port.display()
                ),
            },
            input = network.next() => pass_to_board(input?, &mut line),
            Some(text) = typed.recv() => line.send_text(&text),
            _ = requests.tick(), if recorder.is_some() => {
                recorder.iter_mut().for_each(CaptureRecorder::count_request);
                line.request_capture();
            }
            () = stop.requested() => break,
        }
    }
    let summary = Vec::from_iter(
        line.counters()
            .map(|(name, count)| format!("{count} {name}")),
    );
    info!("on the line: {}", summary.join(", "));
    counters.write(line.counters())?;
    recorder.map_or(Ok(()), CaptureRecorder::finish)
}

/// The host's side of the bridge: NDN sockets, or a TAP device that carries Ethernet frames.
enum Network {
    Sockets(Upstream),
    Tap(tun::AsyncDevice),
}

/// An input from the host's side, to be passed to the board.
enum FromNetwork {
    Upstream(FromUpstream),
    Frame(Vec<u8>),
}

impl Network {
    async fn send(&mut self, packet: &[u8], frame: &[u8]) {
        match self {
            Self::Sockets(upstream) => upstream.send(packet),
            // Sending fails while the device is down. The frame is then lost, as on an unplugged
            // cable.
            Self::Tap(tap) => _ = tap.send(frame).await,
        }
    }

    async fn next(&mut self) -> Result<FromNetwork> {
        match self {
            Self::Sockets(upstream) => Ok(FromNetwork::Upstream(upstream.next().await)),
            Self::Tap(tap) => {
                let mut frame = vec![0; HEADER_LEN + ndn::MAX_PACKET];
                let len = tap.recv(&mut frame).await;
                frame.truncate(len.context("the TAP device is gone; start the bridge again")?);
                Ok(FromNetwork::Frame(frame))
            }
        }
    }
}

fn pass_to_board(input: FromNetwork, line: &mut EthosLine) {
    match input {
        FromNetwork::Upstream(FromUpstream::Packet(packet)) => line.send(&packet),
        FromNetwork::Upstream(FromUpstream::Restarted) => line.send_hello(),
        FromNetwork::Frame(frame) => match Frame::parse(&frame) {
            // Our forwarder sends an idle packet when it opens an interface, at which point it has
            // none of the gateway's routes. An ethos hello makes the gateway announce them again.
            Ok(frame) if frame.packet() == IDLE => line.send_hello(),
            Ok(frame) => line.send_frame(&frame),
            // The gateway ignores other traffic, so it is kept off the slow line.
            Err(_) => {}
        },
    }
}

fn open_tap(name: &str) -> Result<tun::AsyncDevice> {
    let mut settings = tun::Configuration::default();
    settings.tun_name(name).layer(tun::Layer::L2);
    let mut tap = tun::create_as_async(&settings).map_err(|error| {
        anyhow!(
            "cannot open the TAP device {name}: {error}. Run as root, or make it once with `sudo ip \
             tuntap add {name} mode tap user $USER`, or leave out --tap to use a socket"
        )
    })?;
    if let Err(error) = tap.enabled(true) {
        warn!("cannot bring {name} up: {error}; if it is down, run `sudo ip link set {name} up`");
    }
    info!("passing frames to {name}");
    Ok(tap)
}

fn show(text: &[u8]) {
    // Errors are ignored: packets must keep flowing even if nobody reads the console.
    let mut out = io::stdout().lock();
    let _ = out.write_all(text).and_then(|()| out.flush());
}

/// Reads standard input on a thread, and yields each line with its line feed. The bridge keeps
/// running when the input ends.
fn typed_lines() -> mpsc::Receiver<Vec<u8>> {
    let (lines, typed) = mpsc::channel(1);
    std::thread::spawn(move || {
        // With SIGTTIN blocked, a background job gets an error from reading the terminal instead of
        // being stopped.
        let _ = SigSet::from(Signal::SIGTTIN).thread_block();
        let mut input = io::stdin().lock();
        loop {
            let mut line = Vec::new();
            match (&mut input)
                .take(ethos::MAX_PACKET as u64)
                .read_until(b'\n', &mut line)
            {
                Ok(0) => return,
                Ok(_) => _ = lines.blocking_send(line),
                Err(_) => std::thread::sleep(RETRY),
            }
        }
    });
    typed
}
