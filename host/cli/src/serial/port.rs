//! Serial ports and pseudo-terminals as asynchronous queues of bytes.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::faces::RETRY;
use crate::process::{RemoveOnDrop, bad_input};

/// The most reads or writes that wait in each direction. When a queue is full, reading from the
/// port pauses, or the bytes to be written are dropped.
const QUEUE_LEN: usize = 256;

/// Something that has happened on a port.
pub(crate) enum Event {
    /// The device has been opened, for the first time or after being unplugged.
    Opened,
    /// Bytes have been read.
    Bytes(Vec<u8>),
}

/// An open port, served by a background task. Dropping it closes the port.
pub(crate) struct SerialPort {
    events: Receiver<Event>,
    outbox: Sender<Vec<u8>>,
    task: JoinSet<()>,
}

/// The background task's ends of the queues.
struct Queues {
    events: Sender<Event>,
    outgoing: Receiver<Vec<u8>>,
}

impl SerialPort {
    /// Opens a serial device, and reopens it whenever it has been unplugged. The device must exist
    /// now, unless `wait` is set.
    pub(crate) fn device(path: &Path, wait: bool) -> io::Result<Self> {
        let first = match open(path) {
            Err(error) if !wait => return Err(error),
            first => first,
        };
        let (mut port, queues) = Self::new();
        port.task.spawn(keep_open(path.into(), first, queues));
        Ok(port)
    }

    /// Creates a pseudo-terminal, which another program can open through the symbolic link `link`.
    pub(crate) fn pseudo(link: &Path) -> io::Result<Self> {
        let pty = nix::pty::openpty(None, None)?;
        let mut settings = tcgetattr(&pty.slave)?;
        cfmakeraw(&mut settings);
        tcsetattr(&pty.slave, SetArg::TCSANOW, &settings)?;
        let device = nix::unistd::ttyname(&pty.slave)?;
        // A killed run leaves its link behind. Only a link to another pseudo-terminal is replaced.
        if link
            .read_link()
            .is_ok_and(|old| old.parent() == device.parent())
        {
            std::fs::remove_file(link)?;
        }
        std::os::unix::fs::symlink(device, link)?;
        let link = RemoveOnDrop(link.into());
        let (mut port, mut queues) = Self::new();
        port.task.spawn(async move {
            // Reading fails while nobody has the other side open, so we hold it open ourselves.
            let _held = (pty.slave, link);
            let Err(error) = copy_bytes(pty.master, &mut queues).await;
            warn!("the pseudo-terminal failed: {error}");
        });
        Ok(port)
    }

    fn new() -> (Self, Queues) {
        let (sender, events) = mpsc::channel(QUEUE_LEN);
        let (outbox, outgoing) = mpsc::channel(QUEUE_LEN);
        let port = Self {
            events,
            outbox,
            task: JoinSet::new(),
        };
        let queues = Queues {
            events: sender,
            outgoing,
        };
        (port, queues)
    }

    /// Waits for the next event. This is cancel safe.
    pub(crate) async fn next(&mut self) -> Event {
        match self.events.recv().await {
            Some(event) => event,
            None => std::future::pending().await,
        }
    }

    /// Queues all of `bytes`. If the queue is full, it queues none and returns false.
    pub(crate) fn write(&self, bytes: impl Iterator<Item = u8>) -> bool {
        self.outbox.try_send(bytes.collect()).is_ok()
    }
}

/// Adds a remedy to the error from opening a port. `otherwise` is appended to the advice for a port
/// that does not exist.
pub(crate) fn cannot_open(port: &Path, error: io::Error, otherwise: &str) -> anyhow::Error {
    let cause = format!("cannot open the serial port {}: {error}", port.display());
    match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("{cause}. Run `sudo usermod -aG dialout $USER` and log in again")
        }
        ErrorKind::ResourceBusy => anyhow!("{cause}. Close the terminal or bridge that has it"),
        _ => bad_input(format!(
            "{cause}. Plug the board in and look in /dev/serial/by-id for its port{otherwise}"
        )),
    }
}

fn open(path: &Path) -> io::Result<OwnedFd> {
    let port = serial2::SerialPort::open(path, ethos::BAUD)?;
    // Debug probes forward nothing until DTR is set. Pseudo-terminals have no DTR, so an error is
    // ignored.
    let _ = port.set_dtr(true);
    let file = File::from(OwnedFd::from(port));
    // The port is locked, because two programs that read it would each get only part of every
    // frame.
    let busy = |_| io::Error::new(ErrorKind::ResourceBusy, "another program is using it");
    file.try_lock().map_err(busy)?;
    Ok(file.into())
}

async fn keep_open(path: PathBuf, mut opened: io::Result<OwnedFd>, mut queues: Queues) {
    let name = path.display();
    if let Err(error) = &opened {
        warn!("cannot open {name}: {error}; trying again every second");
    }
    loop {
        if let Ok(device) = opened {
            info!("opened {name}");
            // Bytes that were queued while the board was unplugged are stale.
            while queues.outgoing.try_recv().is_ok() {}
            // This fails only once the port is dropped, which ends this task too.
            let _ = queues.events.send(Event::Opened).await;
            let Err(error) = copy_bytes(device, &mut queues).await;
            warn!("lost {name}: {error}; waiting for it to come back");
        }
        tokio::time::sleep(RETRY).await;
        opened = open(&path);
    }
}

/// Copies bytes between a terminal and the queues until an error occurs.
async fn copy_bytes(terminal: OwnedFd, queues: &mut Queues) -> io::Result<Infallible> {
    // Tokio has no type for terminals, but its pipes read and write in the same way.
    fcntl(&terminal, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let mut writer = pipe::Sender::from_owned_fd_unchecked(terminal.try_clone()?)?;
    let mut reader = pipe::Receiver::from_owned_fd_unchecked(terminal)?;
    let read = async {
        let mut buffer = [0; 4096];
        while let len @ 1.. = reader.read(&mut buffer).await? {
            let _ = queues.events.send(Event::Bytes(buffer[..len].into())).await;
        }
        Err(io::Error::other("it was unplugged"))
    };
    let write = async {
        while let Some(bytes) = queues.outgoing.recv().await {
            writer.write_all(&bytes).await?;
        }
        Err(ErrorKind::BrokenPipe.into())
    };
    tokio::select! { end = read => end, end = write => end }
}
