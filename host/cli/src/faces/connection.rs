//! Carries NDN packets over one connected socket.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use ndn::{FaceConfig, FaceId, MAX_PACKET};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, UnixStream, lookup_host};
use tokio::sync::mpsc::Receiver;
use tokio::time::{interval, timeout};

use super::task::{TaskEvent, TaskHandle};
use super::{IDLE, Uri};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The interval of keep-alive traffic. Forwarders forget a UDP peer and its routes after ten
/// minutes of silence. Over TCP, a sink that only listens would otherwise never notice that its
/// forwarder's host has lost power.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// An open socket to one peer.
pub(super) enum Connection {
    Tcp(TcpStream),
    Unix(UnixStream),
    Udp(UdpSocket),
    #[cfg(target_os = "linux")]
    Ether(super::ether::Interface),
}

impl Connection {
    pub(super) async fn open(uri: &Uri) -> io::Result<Self> {
        Ok(match uri {
            Uri::Tcp(address) => {
                Self::Tcp(timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??)
            }
            Uri::Unix(path) => Self::Unix(UnixStream::connect(path).await?),
            Uri::Udp(address) => Self::Udp(connect_udp(address).await?),
            #[cfg(target_os = "linux")]
            Uri::Ether(name) => Self::Ether(super::ether::Interface::open(name)?),
            #[cfg(not(target_os = "linux"))]
            Uri::Ether(_) => return Err(io::Error::other("Ethernet faces need Linux")),
        })
    }

    /// Reports the face as up, carries packets until the connection fails, and returns the error.
    pub(super) async fn run(self, face: FaceId, handle: &TaskHandle) -> io::Error {
        let outgoing = handle.open(face, self.config()).await;
        let Err(error) = match self {
            Self::Tcp(stream) => match configure_tcp(&stream) {
                Ok(()) => run_stream(stream, outgoing, face, handle).await,
                Err(error) => Err(error),
            },
            Self::Unix(stream) => run_stream(stream, outgoing, face, handle).await,
            Self::Udp(socket) => run_udp(socket, outgoing, face, handle).await,
            #[cfg(target_os = "linux")]
            Self::Ether(interface) => interface.run(outgoing, face, handle).await,
        };
        handle.report(face, TaskEvent::Down).await;
        error
    }

    fn config(&self) -> FaceConfig {
        match self {
            Self::Tcp(stream) => face_config(stream.peer_addr().ok(), false),
            Self::Udp(socket) => face_config(socket.peer_addr().ok(), true),
            Self::Unix(_) => FaceConfig::LOCAL,
            #[cfg(target_os = "linux")]
            Self::Ether(_) => face_config(None, true),
        }
    }
}

/// Classifies a face. A peer on a loopback address counts as local.
pub(super) fn face_config(peer: Option<SocketAddr>, datagram: bool) -> FaceConfig {
    let local = peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback());
    let mut config = if local {
        FaceConfig::LOCAL
    } else {
        FaceConfig::REMOTE
    };
    config.datagram = datagram;
    config
}

/// Turns off Nagle's algorithm and turns on keep-alive probes.
fn configure_tcp(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(KEEP_ALIVE);
    SockRef::from(stream).set_tcp_keepalive(&probes.with_interval(KEEP_ALIVE))
}

async fn connect_udp(address: &str) -> io::Result<UdpSocket> {
    let peer = lookup_host(address).await?.next();
    let peer = peer.ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = match peer {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
    };
    socket.connect(peer).await?;
    Ok(socket)
}

async fn run_udp(
    socket: UdpSocket,
    mut outgoing: Receiver<Vec<u8>>,
    face: FaceId,
    handle: &TaskHandle,
) -> io::Result<Infallible> {
    let mut buffer = vec![0; MAX_PACKET];
    let mut keep_alive = interval(KEEP_ALIVE);
    loop {
        tokio::select! {
            len = socket.recv(&mut buffer) => handle.deliver(face, &buffer[..len?]).await,
            Some(packet) = outgoing.recv() => { socket.send(&packet).await?; }
            _ = keep_alive.tick() => { socket.send(&IDLE).await?; }
        }
    }
}

async fn run_stream(
    stream: impl AsyncRead + AsyncWrite,
    mut outgoing: Receiver<Vec<u8>>,
    face: FaceId,
    handle: &TaskHandle,
) -> io::Result<Infallible> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let read = async {
        let mut buffer = Vec::with_capacity(2 * MAX_PACKET);
        while reader.read_buf(&mut buffer).await? > 0 {
            let mut rest = &buffer[..];
            while let Some((packet, after)) = split_packet(rest)? {
                handle.deliver(face, packet).await;
                rest = after;
            }
            buffer.drain(..buffer.len() - rest.len());
        }
        Err(io::Error::other("the other end closed it"))
    };
    let write = async {
        while let Some(packet) = outgoing.recv().await {
            writer.write_all(&packet).await?;
        }
        Err(ErrorKind::BrokenPipe.into())
    };
    tokio::select! { end = read => end, end = write => end }
}

/// Splits the first packet off `stream`, or returns `None` if it has not arrived in full.
fn split_packet(stream: &[u8]) -> io::Result<Option<(&[u8], &[u8])>> {
    let len = ndn::tlv::packet_len(stream).map_err(|error| {
        let cause = format!("the other end does not speak NDN ({error})");
        io::Error::new(ErrorKind::InvalidData, cause)
    })?;
    Ok(len.and_then(|len| stream.split_at_checked(len)))
}
