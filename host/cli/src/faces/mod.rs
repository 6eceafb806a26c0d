//! NDN faces over TCP, UDP, Unix sockets and Ethernet.
//!
//! [`Faces`] is the interface. Each face runs in a task of its own, so a slow peer delays no other.

mod connection;
#[cfg(target_os = "linux")]
mod ether;
mod listener;
mod uri;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ndn::{FaceConfig, FaceId, MAX_PACKET};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{info, warn};

use connection::Connection;
use listener::Listener;
pub use uri::{DEFAULT_URI, Uri};

/// An NDNLPv2 idle packet, which is an empty LpPacket.
pub const IDLE: [u8; 2] = [0x64, 0];
/// The most packets that wait in each direction. When a queue is full, reading pauses and sending
/// drops.
const QUEUE_LEN: usize = 1024;
/// The pause before a failed connection is tried again.
pub const RETRY: Duration = Duration::from_secs(1);

/// Something that has happened on a face.
pub enum Event {
    /// The face can carry packets.
    Up(FaceConfig),
    /// A packet has arrived.
    Packet(Vec<u8>),
    /// The connection is lost. A face that reconnects comes up again with the same id; any other
    /// face is gone for good.
    Down,
}

/// A message from a face's task to `Faces`.
enum TaskEvent {
    /// The face is up, and sends the packets that are put into this queue.
    Up(FaceConfig, mpsc::Sender<Vec<u8>>),
    Packet(Vec<u8>),
    Down,
}

/// The handle with which a face's task reports to `Faces`.
#[derive(Clone)]
struct TaskHandle {
    reports: mpsc::Sender<(FaceId, TaskEvent)>,
    last_id: Arc<AtomicU32>,
}

impl TaskHandle {
    fn new_id(&self) -> FaceId {
        FaceId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    async fn report(&self, face: FaceId, report: TaskEvent) {
        // This fails only once `Faces` is dropped, which ends the calling task too.
        let _ = self.reports.send((face, report)).await;
    }

    /// Reports a received packet, unless it is an idle packet.
    async fn deliver(&self, face: FaceId, packet: &[u8]) {
        if packet != IDLE {
            self.report(face, TaskEvent::Packet(packet.to_vec())).await;
        }
    }

    /// Reports a face as up, and returns the queue of packets to send on it.
    async fn open(&self, face: FaceId, kind: FaceConfig) -> mpsc::Receiver<Vec<u8>> {
        let (outbox, outgoing) = mpsc::channel(QUEUE_LEN);
        self.report(face, TaskEvent::Up(kind, outbox)).await;
        outgoing
    }
}

/// A set of faces. Dropping it closes them.
pub struct Faces {
    handle: TaskHandle,
    reports: mpsc::Receiver<(FaceId, TaskEvent)>,
    outboxes: HashMap<FaceId, mpsc::Sender<Vec<u8>>>,
    tasks: JoinSet<()>,
}

impl Faces {
    pub fn new() -> Self {
        let (sender, reports) = mpsc::channel(QUEUE_LEN);
        Self {
            handle: TaskHandle {
                reports: sender,
                // NFD reserves the ids up to 255, and its clients take 0 to mean "none".
                last_id: Arc::new(AtomicU32::new(255)),
            },
            reports,
            outboxes: HashMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Allocates an id for a face that the caller implements itself.
    pub fn new_id(&self) -> FaceId {
        self.handle.new_id()
    }

    /// Listens on `uri`, and creates a face for each peer. Ethernet interfaces are not supported.
    pub async fn listen(&mut self, uri: &Uri) -> io::Result<()> {
        let (listener, bound) = Listener::bind(uri).await?;
        info!("listening on {bound}");
        self.tasks.spawn(listener.serve(self.handle.clone()));
        Ok(())
    }

    /// Creates a face that connects to `uri` in the background, and reconnects whenever it is lost.
    pub fn connect(&mut self, uri: &Uri) -> FaceId {
        let face = self.new_id();
        self.tasks
            .spawn(keep_connected(uri.clone(), face, self.handle.clone()));
        face
    }

    /// Connects to `uri` now, or fails. The face stays down once it is lost.
    pub async fn connect_once(&mut self, uri: &Uri) -> io::Result<FaceId> {
        let connection = Connection::open(uri).await?;
        let (face, hub) = (self.new_id(), self.handle.clone());
        self.tasks.spawn(async move {
            connection.run(face, &hub).await;
        });
        Ok(face)
    }

    /// Connects to `uri` now, or fails. The face reconnects whenever it is lost.
    pub async fn connect_and_keep(&mut self, uri: &Uri) -> io::Result<FaceId> {
        let connection = Connection::open(uri).await?;
        let (uri, face, hub) = (uri.clone(), self.new_id(), self.handle.clone());
        self.tasks.spawn(async move {
            connection.run(face, &hub).await;
            keep_connected(uri, face, hub).await;
        });
        Ok(face)
    }

    /// Waits for the next event on any face. This is cancel safe.
    pub async fn next(&mut self) -> (FaceId, Event) {
        let (face, report) = self.reports.recv().await.expect("we hold a sender");
        let event = match report {
            TaskEvent::Up(kind, outbox) => {
                self.outboxes.insert(face, outbox);
                Event::Up(kind)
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
    pub fn send(&self, face: FaceId, packet: Vec<u8>) -> bool {
        let outbox = self.outboxes.get(&face);
        packet.len() <= MAX_PACKET && outbox.is_some_and(|outbox| outbox.try_send(packet).is_ok())
    }
}

/// Connects to `uri` again and again. The same warning is not logged twice in a row.
async fn keep_connected(uri: Uri, face: FaceId, hub: TaskHandle) {
    let mut last_complaint = String::new();
    loop {
        let error = match Connection::open(&uri).await {
            Ok(connection) => {
                // A UDP socket opens whether or not anything is there.
                if !matches!(uri, Uri::Udp(_)) {
                    info!("connected to {uri}");
                    last_complaint.clear();
                }
                connection.run(face, &hub).await
            }
            Err(error) => error,
        };
        let complaint = format!("no connection to {uri}: {error}; trying again every second");
        if complaint != last_complaint {
            warn!("{complaint}");
            last_complaint = complaint;
        }
        tokio::time::sleep(RETRY).await;
    }
}
