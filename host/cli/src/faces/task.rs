//! How the task of a face reports to the [`Faces`](super::Faces) that owns it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ndn::{FaceConfig, FaceId};
use tokio::sync::mpsc;

use super::{IDLE, QUEUE_LEN};

/// A message from a face's task to `Faces`.
pub(super) enum TaskEvent {
    /// The face is up, and sends the packets that are put into this queue.
    Up(FaceConfig, mpsc::Sender<Vec<u8>>),
    Packet(Vec<u8>),
    Down,
}

/// The handle with which a face's task reports to `Faces`.
#[derive(Clone)]
pub(super) struct TaskHandle {
    reports: mpsc::Sender<(FaceId, TaskEvent)>,
    last_id: Arc<AtomicU32>,
}

impl TaskHandle {
    /// Returns a handle, and the receiver of what all its clones report.
    pub(super) fn new() -> (Self, mpsc::Receiver<(FaceId, TaskEvent)>) {
        let (reports, receiver) = mpsc::channel(QUEUE_LEN);
        // NFD reserves the ids up to 255, and its clients take 0 to mean "none".
        let last_id = Arc::new(AtomicU32::new(255));
        (Self { reports, last_id }, receiver)
    }

    pub(super) fn new_id(&self) -> FaceId {
        FaceId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub(super) async fn report(&self, face: FaceId, report: TaskEvent) {
        // This fails only once `Faces` is dropped, which ends the calling task too.
        let _ = self.reports.send((face, report)).await;
    }

    /// Reports a received packet, unless it is an idle packet.
    pub(super) async fn deliver(&self, face: FaceId, packet: &[u8]) {
        if packet != IDLE {
            self.report(face, TaskEvent::Packet(packet.to_vec())).await;
        }
    }

    /// Reports a face as up, and returns the queue of packets to send on it.
    pub(super) async fn open(&self, face: FaceId, config: FaceConfig) -> mpsc::Receiver<Vec<u8>> {
        let (outbox, outgoing) = mpsc::channel(QUEUE_LEN);
        self.report(face, TaskEvent::Up(config, outbox)).await;
        outgoing
    }
}
