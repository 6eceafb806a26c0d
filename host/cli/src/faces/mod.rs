//! Sockets as NDN faces. Each has a task of its own, so a slow peer holds up no other.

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

/// An NDNLPv2 packet with nothing in it.
pub const IDLE: [u8; 2] = [0x64, 0];
/// Packets waiting in each direction. Past this, reading pauses and sending drops.
const QUEUE_LEN: usize = 1024;
/// The pause before a failed connection is tried again.
pub const RETRY: Duration = Duration::from_secs(1);

pub enum Event {
    Up(FaceConfig),
    Packet(Vec<u8>),
    /// A face that we connected comes up again under the same id; others are gone for good.
    Down,
}

/// What a face's task tells [`Faces`].
enum TaskEvent {
    Up(FaceConfig, mpsc::Sender<Vec<u8>>),
    Packet(Vec<u8>),
    Down,
}

/// The tasks' end of [`Faces`].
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

    async fn deliver(&self, face: FaceId, packet: &[u8]) {
        if packet != IDLE {
            self.report(face, TaskEvent::Packet(packet.to_vec())).await;
        }
    }

    /// Reports a face as up, and gives the packets that are to leave by it.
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
                // NFD keeps the ids up to 255 for itself, and its clients take 0 for "none".
                last_id: Arc::new(AtomicU32::new(255)),
            },
            reports,
            outboxes: HashMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// An id for a face that the caller runs itself.
    pub fn new_id(&self) -> FaceId {
        self.handle.new_id()
    }

    /// Makes a face for each peer that comes to `uri`, which is not an Ethernet interface.
    pub async fn listen(&mut self, uri: &Uri) -> io::Result<()> {
        let (listener, bound) = Listener::bind(uri).await?;
        info!("listening on {bound}");
        self.tasks.spawn(listener.serve(self.handle.clone()));
        Ok(())
    }

    /// Makes a face to `uri` that is connected whenever that is possible.
    pub fn connect(&mut self, uri: &Uri) -> FaceId {
        let face = self.new_id();
        self.tasks
            .spawn(keep_connected(uri.clone(), face, self.handle.clone()));
        face
    }

    /// Makes a face to `uri` now or fails. It stays down once it is lost.
    pub async fn connect_once(&mut self, uri: &Uri) -> io::Result<FaceId> {
        let connection = Connection::open(uri).await?;
        let (face, hub) = (self.new_id(), self.handle.clone());
        self.tasks.spawn(async move {
            connection.run(face, &hub).await;
        });
        Ok(face)
    }

    /// Makes a face to `uri` now or fails. Once it is lost, it is connected again when possible.
    pub async fn connect_and_keep(&mut self, uri: &Uri) -> io::Result<FaceId> {
        let connection = Connection::open(uri).await?;
        let (uri, face, hub) = (uri.clone(), self.new_id(), self.handle.clone());
        self.tasks.spawn(async move {
            connection.run(face, &hub).await;
            keep_connected(uri, face, hub).await;
        });
        Ok(face)
    }

    /// Waits for the next event. Nothing is lost if the wait is cancelled.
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

    /// Queues a packet. False: it was dropped, because the face is down, its queue is full, or
    /// the packet is so long that the peer would hang up.
    pub fn send(&self, face: FaceId, packet: Vec<u8>) -> bool {
        let outbox = self.outboxes.get(&face);
        packet.len() <= MAX_PACKET && outbox.is_some_and(|outbox| outbox.try_send(packet).is_ok())
    }
}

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
