//! Connects a real or simulated gateway to a forwarder, which is either embedded in this process or
//! external.

use std::io::ErrorKind;

use anyhow::Result;
use ndn::{Capacity, FaceId, Policy};
use tracing::info;

use crate::faces::{DEFAULT_URI, Event, Faces, Uri};
use crate::network::forwarder::{Forwarder, RegistrationPolicy, cannot_listen};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Be the gateway's forwarder, and serve NDN here; may be repeated [default:
    /// tcp://127.0.0.1:6363; if a forwarder is there already, connect to it]
    #[arg(long, value_name = "URI")]
    pub(crate) listen: Vec<Uri>,
    /// Attach the gateway to a running forwarder instead: ndnd, NFD or `lora-icn forwarder`
    #[arg(long, value_name = "URI", conflicts_with = "listen")]
    connect: Option<Uri>,
}

/// An input from the forwarder, to be passed to the gateway.
pub(crate) enum FromUpstream {
    /// An NDN packet has arrived.
    Packet(Vec<u8>),
    /// The connection is new, so the forwarder has no routes to the gateway, which must announce
    /// them again.
    Restarted,
}

/// The gateway's forwarder.
pub(crate) enum Upstream {
    /// A forwarder in this process, with the gateway on its internal face.
    Embedded(Box<Forwarder>),
    /// A face to another program's forwarder.
    External(Faces, FaceId),
}

impl Upstream {
    /// Starts or connects to the forwarder that the options ask for. By default it listens on the
    /// default URI, or connects there if that is in use.
    pub(crate) async fn open(args: &Args) -> Result<Self> {
        if let Some(uri) = &args.connect {
            return Ok(Self::connect(uri));
        }
        let mut forwarder = Forwarder::new(
            Policy::DEFAULT,
            Capacity::DEFAULT,
            RegistrationPolicy::Local,
        );
        if args.listen.is_empty() {
            let uri = DEFAULT_URI.parse().expect("a constant");
            match forwarder.try_listen(&uri).await {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    info!("a forwarder is at {uri} already; attaching the gateway to it");
                    return Ok(Self::connect(&uri));
                }
                result => result.map_err(|error| cannot_listen(&uri, error))?,
            }
        }
        forwarder.listen(&args.listen).await?;
        Ok(Self::Embedded(Box::new(forwarder)))
    }

    fn connect(uri: &Uri) -> Self {
        let mut faces = Faces::new();
        let face = faces.connect(uri);
        Self::External(faces, face)
    }

    /// Sends a packet from the gateway. It is dropped while there is no connection; any
    /// retransmission is left to the gateway.
    pub(crate) fn send(&mut self, packet: &[u8]) {
        match self {
            Self::Embedded(forwarder) => forwarder.send(packet),
            Self::External(faces, face) => _ = faces.send(*face, packet.into()),
        }
    }

    /// Waits for the next input for the gateway. This is cancel safe.
    pub(crate) async fn next(&mut self) -> FromUpstream {
        match self {
            Self::Embedded(forwarder) => FromUpstream::Packet(forwarder.next().await),
            Self::External(faces, _) => loop {
                match faces.next().await.1 {
                    Event::Up(_) => return FromUpstream::Restarted,
                    Event::Packet(packet) => return FromUpstream::Packet(packet),
                    Event::Down => {}
                }
            },
        }
    }
}
