//! The face of a producer application, which reconnects to its forwarder and keeps a prefix
//! registered there.

use micros::{Duration, Instant};
use ndn::management::{Command, Response, Scope, Verb};
use ndn::{FaceConfig, FaceId, Frame, NameBuf, Packet};
use tracing::{info, warn};

use crate::faces::{Event, Faces, Uri};
use crate::process::{Clock, random_seed, unix_time};

/// How long to wait for the response to a registration before repeating it.
const RETRY: Duration = Duration::from_secs(2);
/// How long to wait before repeating a refused registration. It is also the interval of
/// re-registration over UDP and Ethernet, where a forwarder's restart cannot be detected.
const REFRESH: Duration = Duration::from_secs(30);

/// The state of the prefix registration.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RegistrationState {
    /// The first command has been sent on this connection, and no response has arrived yet.
    Pending,
    /// The command timed out, and the user has been warned.
    Unanswered,
    Refused,
    Accepted,
}

/// A connection to one forwarder, with one registered prefix.
pub(crate) struct AppFace {
    faces: Faces,
    face: FaceId,
    prefix: NameBuf,
    cost: Option<u64>,
    config: FaceConfig,
    is_up: bool,
    registration: RegistrationState,
    /// The clock that `next_command` refers to.
    clock: Clock,
    /// When to send the registration command again.
    next_command: Instant,
}

impl AppFace {
    /// Starts connecting in the background. The prefix is registered each time the face comes up.
    pub(crate) fn connect(uri: &Uri, prefix: NameBuf) -> Self {
        let mut faces = Faces::new();
        Self {
            face: faces.connect(uri),
            faces,
            prefix,
            cost: None,
            config: FaceConfig::LOCAL,
            is_up: false,
            registration: RegistrationState::Pending,
            clock: Clock::start(),
            next_command: Instant::NEVER,
        }
    }

    /// Sets the cost of the registered route. A forwarder prefers the cheapest route.
    pub(crate) fn with_cost(self, cost: u64) -> Self {
        let cost = Some(cost);
        Self { cost, ..self }
    }

    /// Queues a packet. Returns false if it was dropped because the face is down or congested.
    pub(crate) fn send(&self, packet: Vec<u8>) -> bool {
        self.faces.send(self.face, packet)
    }

    /// Returns whether the face is connected to the forwarder.
    pub(crate) fn is_up(&self) -> bool {
        self.is_up
    }

    /// Waits for the next packet, and maintains the registration meanwhile. This is cancel safe.
    pub(crate) async fn next(&mut self) -> Vec<u8> {
        loop {
            tokio::select! {
                (_, event) = self.faces.next() => match event {
                    Event::Up(config) => {
                        (self.config, self.is_up) = (config, true);
                        self.registration = RegistrationState::Pending;
                        self.register();
                    }
                    Event::Down => (self.next_command, self.is_up) = (Instant::NEVER, false),
                    Event::Packet(packet) if self.handle_response(&packet) => {}
                    Event::Packet(packet) => return packet,
                },
                () = self.clock.sleep_until(self.next_command) => {
                    if self.registration == RegistrationState::Pending {
                        self.registration = RegistrationState::Unanswered;
                        warn!("the forwarder has not registered {} yet; asking again", self.prefix);
                    }
                    self.register();
                }
            }
        }
    }

    fn register(&mut self) {
        let scope = if self.config.local {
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

    /// Consumes `packet` if it is a management packet, and returns whether it was.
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

    /// Schedules the next command, and logs the result if it differs from the previous one.
    fn update_registration(&mut self, response: &Response) {
        let outcome = match response.is_ok() {
            true => RegistrationState::Accepted,
            false => RegistrationState::Refused,
        };
        self.next_command = match response.is_ok() && !self.config.datagram {
            true => Instant::NEVER,
            false => self.clock.now() + REFRESH,
        };
        if std::mem::replace(&mut self.registration, outcome) == outcome {
            return;
        }
        match outcome {
            RegistrationState::Accepted => info!("registered {}", self.prefix),
            _ => warn!(
                "the forwarder refused to register {} ({} {:?}); allow that there, or give it a route",
                self.prefix, response.status, response.text
            ),
        }
    }
}
