//! Listens on a socket, and creates a face for each peer.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ndn::{FaceId, MAX_PACKET};
use tokio::net::{TcpListener, UdpSocket, UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};
use tracing::warn;

use super::connection::{Connection, face_config};
use super::task::{TaskEvent, TaskHandle};
use super::{RETRY, Uri};
use crate::process::RemoveOnDrop;

/// The most peers of one listener. Further connections are closed, and further UDP peers are
/// ignored.
const MAX_PEERS: usize = 1000;
/// How long a silent UDP peer keeps its face, as in NFD.
const UDP_IDLE: Duration = Duration::from_secs(600);

/// A bound socket.
pub(super) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, RemoveOnDrop),
    Udp(UdpSocket),
}

impl Listener {
    /// Binds `uri`. It also returns the bound URI, which has the real port if port 0 was requested.
    pub(super) async fn bind(uri: &Uri) -> io::Result<(Self, Uri)> {
        match uri {
            Uri::Tcp(address) => {
                let listener = TcpListener::bind(address).await?;
                let bound = Uri::Tcp(listener.local_addr()?.to_string());
                Ok((Self::Tcp(listener), bound))
            }
            Uri::Udp(address) => {
                let socket = UdpSocket::bind(address).await?;
                let bound = Uri::Udp(socket.local_addr()?.to_string());
                Ok((Self::Udp(socket), bound))
            }
            Uri::Unix(path) => {
                if is_abandoned_socket(path).await {
                    std::fs::remove_file(path)?;
                }
                let listener = UnixListener::bind(path)?;
                Ok((
                    Self::Unix(listener, RemoveOnDrop(path.clone())),
                    uri.clone(),
                ))
            }
            Uri::Ether(_) => Err(ErrorKind::Unsupported.into()),
        }
    }

    pub(super) async fn serve(self, handle: TaskHandle) {
        match self {
            Self::Tcp(listener) => {
                let accept = || async { Ok(Connection::Tcp(listener.accept().await?.0)) };
                serve_connections(accept, handle).await;
            }
            Self::Unix(listener, _file) => {
                let accept = || async { Ok(Connection::Unix(listener.accept().await?.0)) };
                serve_connections(accept, handle).await;
            }
            Self::Udp(socket) => serve_datagrams(Arc::new(socket), handle).await,
        }
    }
}

/// Returns whether `path` is a socket that nobody listens on, as a killed process leaves behind.
async fn is_abandoned_socket(path: &Path) -> bool {
    let refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
    path.metadata()
        .is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path).await.is_err_and(refused)
}

async fn serve_connections<F>(accept: impl Fn() -> F, handle: TaskHandle)
where
    F: Future<Output = io::Result<Connection>>,
{
    let mut peers = JoinSet::new();
    loop {
        let accepted = accept().await;
        while peers.try_join_next().is_some() {}
        match accepted {
            Ok(_) if peers.len() >= MAX_PEERS => {
                warn!("refused a connection: {MAX_PEERS} are open already");
            }
            Ok(connection) => {
                let handle = handle.clone();
                peers.spawn(async move {
                    let error = connection.run(handle.new_id(), &handle).await;
                    if error.kind() == ErrorKind::InvalidData {
                        warn!("closed a connection: {error}");
                    }
                });
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                sleep(RETRY).await;
            }
        }
    }
}

struct UdpPeer {
    face: FaceId,
    last_received: Instant,
}

async fn serve_datagrams(socket: Arc<UdpSocket>, handle: TaskHandle) {
    let mut peers = HashMap::<SocketAddr, UdpPeer>::new();
    let mut writers = JoinSet::new();
    let mut sweep = interval(UDP_IDLE / 10);
    let mut buffer = vec![0; MAX_PACKET];
    loop {
        tokio::select! {
            Ok((len, from)) = socket.recv_from(&mut buffer) => {
                let face = match peers.get(&from) {
                    Some(peer) => peer.face,
                    None if peers.len() >= MAX_PEERS => continue,
                    None => {
                        let (face, socket) = (handle.new_id(), socket.clone());
                        let mut outgoing = handle.open(face, face_config(Some(from), true)).await;
                        writers.spawn(async move {
                            while let Some(packet) = outgoing.recv().await {
                                // UDP may lose packets anyway, so a send error is ignored.
                                let _ = socket.send_to(&packet, from).await;
                            }
                        });
                        face
                    }
                };
                peers.insert(from, UdpPeer { face, last_received: Instant::now() });
                handle.deliver(face, &buffer[..len]).await;
            }
            _ = sweep.tick() => {
                let silent = peers.extract_if(|_, peer| peer.last_received.elapsed() > UDP_IDLE);
                for (_, peer) in Vec::from_iter(silent) {
                    handle.report(peer.face, TaskEvent::Down).await;
                }
                while writers.try_join_next().is_some() {}
            }
        }
    }
}
