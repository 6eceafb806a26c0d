//! An application's face to its forwarder, which stays connected and keeps a prefix registered.

use micros::{Duration, Instant};
use ndn::management::{Command, Response, Scope, Verb};
use ndn::{FaceConfig, FaceId, Frame, NameBuf, Packet};
use tracing::{info, warn};

use crate::faces::{Event, Faces, Uri};
use crate::process::{Clock, random_seed, unix_time};

/// The wait for an answer to a registration.
const RETRY: Duration = Duration::from_secs(2);
/// The wait after a refusal. Also, over UDP or Ethernet a forwarder's restart goes
/// unnoticed, so the prefix is registered again this often.
const REFRESH: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Registration {
    /// A command has gone out, and the forwarder's answer is not known yet.
    Pending,
    Unanswered,
    Refused,
    Accepted,
}

pub struct AppFace {
    faces: Faces,
    face: FaceId,
    prefix: NameBuf,
    cost: Option<u64>,
    kind: FaceConfig,
    is_up: bool,
    registration: Registration,
    clock: Clock,
    next_command: Instant,
}

impl AppFace {
    pub fn connect(uri: &Uri, prefix: NameBuf) -> Self {
        let mut faces = Faces::new();
        Self {
            face: faces.connect(uri),
            faces,
            prefix,
            cost: None,
            kind: FaceConfig::LOCAL,
            is_up: false,
            registration: Registration::Pending,
            clock: Clock::start(),
            next_command: Instant::NEVER,
        }
    }

    /// Registers the prefix at this cost. A forwarder prefers any cheaper route.
    pub fn with_cost(self, cost: u64) -> Self {
        let cost = Some(cost);
        Self { cost, ..self }
    }

    /// Queues a packet. False: it was dropped, because there is no connection or it is congested.
    pub fn send(&self, packet: Vec<u8>) -> bool {
        self.faces.send(self.face, packet)
    }

    /// Whether it is connected to the forwarder.
    pub fn is_up(&self) -> bool {
        self.is_up
    }

    /// Waits for the next packet. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Vec<u8> {
        loop {
            tokio::select! {
                (_, event) = self.faces.next() => match event {
                    Event::Up(kind) => {
                        (self.kind, self.is_up) = (kind, true);
                        self.registration = Registration::Pending;
                        self.register();
                    }
                    Event::Down => (self.next_command, self.is_up) = (Instant::NEVER, false),
                    Event::Packet(packet) if self.handle_response(&packet) => {}
                    Event::Packet(packet) => return packet,
                },
                () = self.clock.sleep_until(self.next_command) => {
                    if self.registration == Registration::Pending {
                        self.registration = Registration::Unanswered;
                        warn!("the forwarder has not registered {} yet; asking again", self.prefix);
                    }
                    self.register();
                }
            }
        }
    }

    fn register(&mut self) {
        let scope = if self.kind.local {
            Scope::Localhost
        } else {
            Scope::Localhop
        };
        let mut command = Command::new(scope, Verb::Register, self.prefix.as_name());
        command.parameters.cost = self.cost;
        let mut buffer = [0; 1024];
        let wire = command.emit(random_seed(), Some(unix_time().as_millis()), &mut buffer);
        self.send(wire.expect("a NameBuf is short enough").to_vec());
        self.next_command = self.clock.now() + RETRY;
    }

    /// Whether `packet` was the forwarder's answer to a registration.
    fn handle_response(&mut self, packet: &[u8]) -> bool {
        let frame = Frame::parse(packet).ok();
        let Some(frame) = frame.filter(|frame| Command::is_management(frame.packet.name())) else {
            return false;
        };
        if let Packet::Data(data) = frame.packet
            && let Ok(response) = Response::parse(data.content)
        {
            self.update_registration(&response);
        }
        true
    }

    fn update_registration(&mut self, response: &Response) {
        let outcome = match response.is_ok() {
            true => Registration::Accepted,
            false => Registration::Refused,
        };
        self.next_command = match response.is_ok() && !self.kind.datagram {
            true => Instant::NEVER,
            false => self.clock.now() + REFRESH,
        };
        if std::mem::replace(&mut self.registration, outcome) == outcome {
            return;
        }
        match outcome {
            Registration::Accepted => info!("registered {}", self.prefix),
            _ => warn!(
                "the forwarder refused to register {} ({} {:?}); allow that there, or give it a route",
                self.prefix, response.status, response.text
            ),
        }
    }
}
