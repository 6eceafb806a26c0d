//! NDN faces over TCP, UDP, Unix sockets and Ethernet.
//!
//! [`Faces`] is the interface. Each face runs in a task of its own, so a slow peer delays no other.

mod connection;
#[cfg(target_os = "linux")]
mod ether;
mod listener;
mod task;
mod uri;

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use ndn::{FaceConfig, FaceId, MAX_PACKET};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{info, warn};

use connection::Connection;
use listener::Listener;
use task::{TaskEvent, TaskHandle};
pub(crate) use uri::{DEFAULT_URI, Uri};

/// An NDNLPv2 idle packet, which is an empty LpPacket.
pub(crate) const IDLE: [u8; 2] = [0x64, 0];
/// The most packets that wait in each direction. When a queue is full, reading from the socket
/// pauses, or the packet to be sent is dropped.
const QUEUE_LEN: usize = 1024;
/// The pause before a failed connection is tried again.
pub(crate) const RETRY: Duration = Duration::from_secs(1);

/// Something that has happened on a face.
pub(crate) enum Event {
    /// The face can carry packets.
    Up(FaceConfig),
    /// A packet has arrived.
    Packet(Vec<u8>),
    /// The connection is lost. A face that reconnects comes up again with the same id; any other
    /// face is gone for good.
    Down,
}

/// A set of faces. Dropping it closes them.
pub(crate) struct Faces {
    handle: TaskHandle,
    reports: mpsc::Receiver<(FaceId, TaskEvent)>,
    outboxes: HashMap<FaceId, mpsc::Sender<Vec<u8>>>,
    tasks: JoinSet<()>,
}

impl Faces {
    pub(crate) fn new() -> Self {
        let (handle, reports) = TaskHandle::new();
        Self {
            handle,
            reports,
            outboxes: HashMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Allocates an id for a face that the caller implements itself.
    pub(crate) fn new_id(&self) -> FaceId {
        self.handle.new_id()
    }

    /// Listens on `uri`, and creates a face for each peer. Ethernet interfaces are not supported.
    pub(crate) async fn listen(&mut self, uri: &Uri) -> io::Result<()> {
        let (listener, bound) = Listener::bind(uri).await?;
        info!("listening on {bound}");
        self.tasks.spawn(listener.serve(self.handle.clone()));
        Ok(())
    }

    /// Creates a face that connects to `uri` in the background, and reconnects whenever it is lost.
    pub(crate) fn connect(&mut self, uri: &Uri) -> FaceId {
        let face = self.new_id();
        self.tasks
            .spawn(keep_connected(uri.clone(), face, self.handle.clone()));
        face
    }

    /// Connects to `uri` now, or fails. The face stays down once it is lost.
    pub(crate) async fn connect_once(&mut self, uri: &Uri) -> io::Result<FaceId> {
        let connection = Connection::open(uri).await?;
        let (face, handle) = (self.new_id(), self.handle.clone());
        self.tasks.spawn(async move {
            connection.run(face, &handle).await;
        });
        Ok(face)
    }

    /// Connects to `uri` now, or fails. The face reconnects whenever it is lost.
    pub(crate) async fn connect_and_keep(&mut self, uri: &Uri) -> io::Result<FaceId> {
        let connection = Connection::open(uri).await?;
        let (uri, face, handle) = (uri.clone(), self.new_id(), self.handle.clone());
        self.tasks.spawn(async move {
            connection.run(face, &handle).await;
            keep_connected(uri, face, handle).await;
        });
        Ok(face)
    }

    /// Waits for the next event on any face. This is cancel safe.
    pub(crate) async fn next(&mut self) -> (FaceId, Event) {
        let (face, report) = self.reports.recv().await.expect("we hold a sender");
        let event = match report {
            TaskEvent::Up(config, outbox) => {
                self.outboxes.insert(face, outbox);
                Event::Up(config)
            }
            TaskEvent::Packet(packet) => Event::Packet(packet),
            TaskEvent::Down => {
                self.outboxes.remove(&face);
                Event::Down
            }
        };
        (face, event)
    }

    /// Queues a packet. Returns false if it was dropped because the face is down, its queue is
    /// full, or the packet is so long that the peer would close the connection.
    pub(crate) fn send(&self, face: FaceId, packet: Vec<u8>) -> bool {
        let outbox = self.outboxes.get(&face);
        packet.len() <= MAX_PACKET && outbox.is_some_and(|outbox| outbox.try_send(packet).is_ok())
    }
}

/// Keeps a face connected to `uri`, by reconnecting after each failure. The same warning is not
/// logged twice in a row.
async fn keep_connected(uri: Uri, face: FaceId, handle: TaskHandle) {
    let mut last_warning = String::new();
    loop {
        let error = match Connection::open(&uri).await {
            Ok(connection) => {
                // A UDP socket opens whether or not anything is there.
                if !matches!(uri, Uri::Udp(_)) {
                    info!("connected to {uri}");
                    last_warning.clear();
                }
                connection.run(face, &handle).await
            }
            Err(error) => error,
        };
        let warning = format!("no connection to {uri}: {error}; trying again every second");
        if warning != last_warning {
            warn!("{warning}");
            last_warning = warning;
        }
        tokio::time::sleep(RETRY).await;
    }
}
