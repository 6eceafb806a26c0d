//! Carries NDN packets directly on an Ethernet interface, through a Linux packet socket.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use ethos::ethernet::{Address, Frame, HEADER_LEN, Peer};
use ndn::{FaceId, MAX_PACKET};
use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, bind, socket};
use tokio::net::UnixDatagram;
use tokio::sync::mpsc::Receiver;
use tracing::warn;

use super::IDLE;
use super::task::TaskHandle;

/// An open Ethernet interface.
pub(super) struct Interface {
    /// Tokio has no type for packet sockets, but `send` and `recv` are the same system calls for
    /// every datagram socket.
    socket: UnixDatagram,
    address: Address,
}

impl Interface {
    pub(super) fn open(name: &str) -> io::Result<Self> {
        let link = getifaddrs()?
            .filter(|found| found.interface_name == name)
            .filter(|found| found.flags.contains(InterfaceFlags::IFF_UP))
            .find_map(|found| found.address?.as_link_addr().copied())
            .ok_or_else(|| io::Error::other("no such interface is up (see `ip link`)"))?;
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket = socket(
            AddressFamily::Packet,
            SockType::Raw,
            flags,
            SockProtocol::EthAll,
        )
        .map_err(|error| io::Error::other(format!("{error} (it takes root or CAP_NET_RAW)")))?;
        bind(socket.as_raw_fd(), &link)?;
        Ok(Self {
            socket: UnixDatagram::from_std(socket.into())?,
            address: link.addr().ok_or(ErrorKind::Unsupported)?,
        })
    }

    /// Carries packets until the socket fails. They are sent to the peer that last sent a frame.
    pub(super) async fn run(
        self,
        mut outgoing: Receiver<Vec<u8>>,
        face: FaceId,
        handle: &TaskHandle,
    ) -> io::Result<Infallible> {
        let mut peer = Peer::UNKNOWN;
        let mut buffer = vec![0; HEADER_LEN + MAX_PACKET];
        // Ethernet has no connections, so an idle packet tells a bridge that we have started.
        self.send(peer, &IDLE).await?;
        loop {
            tokio::select! {
                len = self.socket.recv(&mut buffer) => {
                    if let Ok(frame) = Frame::parse(&buffer[..len?])
                        && frame.is_for(self.address)
                    {
                        peer = frame.sender();
                        handle.deliver(face, frame.packet()).await;
                    }
                }
                Some(packet) = outgoing.recv() => self.send(peer, &packet).await?,
            }
        }
    }

    async fn send(&self, peer: Peer, packet: &[u8]) -> io::Result<()> {
        let frame = [&peer.header(self.address), packet].concat();
        let Err(error) = self.socket.send(&frame).await else {
            return Ok(());
        };
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMSGSIZE | Errno::ENOBUFS) => {
                warn!(
                    "dropped a packet of {} bytes on Ethernet: {error}",
                    packet.len()
                );
                Ok(())
            }
            _ => Err(error),
        }
    }
}
