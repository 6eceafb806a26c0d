//! Serial ports and pseudo-terminals as queues of bytes.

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

/// Reads or writes waiting in each direction. Past this, reading pauses and writing drops.
const QUEUE_LEN: usize = 256;

pub enum Event {
    /// A device has been opened, for the first time or again.
    Opened,
    Bytes(Vec<u8>),
}

/// Dropping it closes the port.
pub struct SerialPort {
    events: Receiver<Event>,
    outbox: Sender<Vec<u8>>,
    task: JoinSet<()>,
}

/// The task's end of a [`Port`].
struct Queues {
    events: Sender<Event>,
    outgoing: Receiver<Vec<u8>>,
}

impl SerialPort {
    /// A device, which is opened again whenever it was unplugged. It must be there now, unless
    /// `wait` is set.
    pub fn device(path: &Path, wait: bool) -> io::Result<Self> {
        let first = match open(path) {
            Err(error) if !wait => return Err(error),
            first => first,
        };
        let (mut port, queues) = Self::new();
        port.task.spawn(keep_open(path.into(), first, queues));
        Ok(port)
    }

    /// A new pseudo-terminal, for another program to open through the symbolic link `link`.
    pub fn pseudo(link: &Path) -> io::Result<Self> {
        let pty = nix::pty::openpty(None, None)?;
        let mut settings = tcgetattr(&pty.slave)?;
        cfmakeraw(&mut settings);
        tcsetattr(&pty.slave, SetArg::TCSANOW, &settings)?;
        let device = nix::unistd::ttyname(&pty.slave)?;
        // A run that was killed leaves its link behind. Any other link is not ours to replace.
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
            let Err(error) = carry(pty.master, &mut queues).await;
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

    /// Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Event {
        match self.events.recv().await {
            Some(event) => event,
            None => std::future::pending().await,
        }
    }

    /// Queues all of `bytes` or, giving false, none.
    pub fn write(&self, bytes: impl Iterator<Item = u8>) -> bool {
        self.outbox.try_send(bytes.collect()).is_ok()
    }
}

/// `otherwise` ends the advice for a port that is not there.
pub fn cannot_open(port: &Path, error: io::Error, otherwise: &str) -> anyhow::Error {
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
    // Debug probes pass nothing on until a terminal is ready. Pseudo-terminals have no such line.
    let _ = port.set_dtr(true);
    let file = File::from(OwnedFd::from(port));
    // Two readers would each get part of every frame.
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
            // What was meant for the board while it was away is stale by now.
            while queues.outgoing.try_recv().is_ok() {}
            // This fails only once the `Port` is dropped, which ends this task too.
            let _ = queues.events.send(Event::Opened).await;
            let Err(error) = carry(device, &mut queues).await;
            warn!("lost {name}: {error}; waiting for it to come back");
        }
        tokio::time::sleep(RETRY).await;
        opened = open(&path);
    }
}

async fn carry(terminal: OwnedFd, queues: &mut Queues) -> io::Result<Infallible> {
    // tokio has no type for terminals, but reads and writes a pipe in the same way.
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
