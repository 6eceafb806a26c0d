//! An ethos link on a serial port. Both the bridge and a simulated gateway are such an end.

use std::time::Duration;

use ethos::capture::Message;
use ethos::ethernet::{Address, Frame};
use ethos::{Link, TooLong};
use micros::count;
use tokio::time::{Instant, sleep_until};

use crate::serial::{self, SerialPort};

/// The host's MAC address, locally administered: the line has only two ends.
pub const HOST: Address = [0x02, 0, 0, 0, 0, 0x01];

/// How often a hello is repeated until it is answered: the line may damage either.
const HELLO_INTERVAL: Duration = Duration::from_secs(2);

pub enum LineEvent {
    Packet {
        packet: Vec<u8>,
        frame: Vec<u8>,
    },
    /// Console text, or what a board printed outside any frame.
    Text(Vec<u8>),
    /// The other end has started afresh, and has had our reply.
    Hello(Address),
    HelloReply(Address),
    /// The bytes of a [`Message`] of a capture.
    Capture(Vec<u8>),
    /// Our hello has had no reply in time, and was sent again.
    HelloTimeout,
}

pub struct EthosLine {
    port: SerialPort,
    link: Link,
    unread: std::vec::IntoIter<u8>,
    next_hello: Option<Instant>,
    wants_capture: bool,
    /// Packets dropped because they were too long, or the line was full.
    unsent: u32,
}

impl EthosLine {
    pub fn new(port: SerialPort, address: Address) -> Self {
        Self {
            port,
            link: Link::new(address),
            unread: Vec::new().into_iter(),
            next_hello: None,
            wants_capture: false,
            unsent: 0,
        }
    }

    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u32)> {
        let received = self.link.counters().named();
        received.chain([("unsent", self.unsent)])
    }

    /// Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> LineEvent {
        loop {
            while let Some(byte) = self.unread.next() {
                if let Some(heard) = self.receive(byte) {
                    return heard;
                }
            }
            let repeat_hello = sleep_until(self.next_hello.unwrap_or_else(Instant::now));
            tokio::select! {
                event = self.port.next() => match event {
                    serial::Event::Opened => self.hello(),
                    serial::Event::Bytes(bytes) => self.unread = bytes.into_iter(),
                },
                () = repeat_hello, if self.next_hello.is_some() => {
                    self.hello();
                    return LineEvent::HelloTimeout;
                }
            }
        }
    }

    fn receive(&mut self, byte: u8) -> Option<LineEvent> {
        let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        Some(match self.link.handle_byte(byte)? {
            ethos::Event::Packet { packet, frame } => LineEvent::Packet {
                packet: packet.into(),
                frame: frame.into(),
            },
            ethos::Event::Text(text) => LineEvent::Text(text.into()),
            ethos::Event::Foreign(bytes) if bytes.iter().all(is_text) => LineEvent::Text(bytes.into()),
            ethos::Event::Hello(address) => {
                self.next_hello = None;
                self.port.write(self.link.emit_hello_reply());
                self.repeat_request();
                LineEvent::Hello(address)
            }
            ethos::Event::HelloReply(address) => {
                self.next_hello = None;
                LineEvent::HelloReply(address)
            }
            ethos::Event::Capture(message) => LineEvent::Capture(message.into()),
            _ => return None,
        })
    }

    /// Tells the other end that we know nothing of it.
    pub fn hello(&mut self) {
        self.port.write(self.link.emit_hello());
        self.next_hello = Some(Instant::now() + HELLO_INTERVAL);
        self.repeat_request();
    }

    /// Asks a gateway for copies of its radio's frames: now, and after each hello, which ends them.
    pub fn request_capture(&mut self) {
        self.wants_capture = true;
        self.repeat_request();
    }

    fn repeat_request(&mut self) {
        if self.wants_capture {
            let mut request = Vec::new();
            Message::Request.emit(&mut |piece| request.extend(piece));
            self.write(self.link.emit_capture(&request));
        }
    }

    pub fn send(&mut self, packet: &[u8]) {
        self.write(self.link.emit_packet(packet));
    }

    pub fn relay(&mut self, frame: &Frame) {
        self.write(self.link.emit_relayed(frame));
    }

    pub fn send_text(&mut self, text: &[u8]) {
        self.write(Ok(ethos::emit_text(text)));
    }

    fn write(&mut self, frame: Result<impl Iterator<Item = u8>, TooLong>) {
        if !frame.is_ok_and(|bytes| self.port.write(bytes)) {
            count(&mut self.unsent);
        }
    }
}
