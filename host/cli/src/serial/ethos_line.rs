//! Runs ethos (Ethernet over serial) on a serial port. The bridge uses it for the host's end of the
//! line, and a live simulation for the gateway's end.

use std::time::Duration;

use ethos::capture::Message;
use ethos::ethernet::{Address, Frame};
use ethos::{Link, TooLong};
use micros::count;
use tokio::time::{Instant, sleep_until};

use crate::serial::port::{self, SerialPort};

/// The host's MAC address. It is a fixed, locally administered one, because the line has only two
/// ends.
pub(crate) const HOST: Address = [0x02, 0, 0, 0, 0, 0x01];

/// How often a hello is repeated until it is answered, since the line may damage the hello or its
/// reply.
const HELLO_INTERVAL: Duration = Duration::from_secs(2);

/// Something that has happened on the line.
pub(crate) enum LineEvent {
    /// An NDN packet has arrived in this Ethernet frame.
    Packet { packet: Vec<u8>, frame: Vec<u8> },
    /// Console text has arrived, or text that a board printed outside any frame.
    Text(Vec<u8>),
    /// The other end has sent a hello, so it has just started or lost its state. Our reply has been
    /// sent.
    Hello(Address),
    /// The other end has replied to our hello.
    HelloReply(Address),
    /// A capture message has arrived, which [`Message::parse`] reads.
    Capture(Vec<u8>),
    /// Our hello was not answered in time, and has been sent again.
    HelloTimeout,
}

/// One end of an ethos line.
pub(crate) struct EthosLine {
    port: SerialPort,
    link: Link,
    /// Bytes that have been read from the port and not yet decoded.
    unread: std::vec::IntoIter<u8>,
    /// When to repeat our hello, while it is unanswered.
    next_hello: Option<Instant>,
    wants_capture: bool,
    /// How many packets were dropped because they were too long or the port's queue was full.
    unsent: u32,
}

impl EthosLine {
    pub(crate) fn new(port: SerialPort, address: Address) -> Self {
        Self {
            port,
            link: Link::new(address),
            unread: Vec::new().into_iter(),
            next_hello: None,
            wants_capture: false,
            unsent: 0,
        }
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = (&'static str, u32)> {
        let received = self.link.counters().named();
        received.chain([("unsent", self.unsent)])
    }

    /// Waits for the next event. This is cancel safe.
    pub(crate) async fn next(&mut self) -> LineEvent {
        loop {
            while let Some(byte) = self.unread.next() {
                if let Some(event) = self.receive(byte) {
                    return event;
                }
            }
            let repeat_hello = sleep_until(self.next_hello.unwrap_or_else(Instant::now));
            tokio::select! {
                event = self.port.next() => match event {
                    port::Event::Opened => self.send_hello(),
                    port::Event::Bytes(bytes) => self.unread = bytes.into_iter(),
                },
                () = repeat_hello, if self.next_hello.is_some() => {
                    self.send_hello();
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
            ethos::Event::Foreign(bytes) if bytes.iter().all(is_text) => {
                LineEvent::Text(bytes.into())
            }
            ethos::Event::Hello(address) => {
                self.next_hello = None;
                self.port.write(self.link.emit_hello_reply());
                self.repeat_capture_request();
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

    /// Sends a hello, which tells the other end that we have just started or lost our state. It is
    /// repeated until it is answered.
    pub(crate) fn send_hello(&mut self) {
        self.port.write(self.link.emit_hello());
        self.next_hello = Some(Instant::now() + HELLO_INTERVAL);
        self.repeat_capture_request();
    }

    /// Asks the gateway for copies of its radio's frames. A hello from either end stops the copies,
    /// so the request is repeated after each hello.
    pub(crate) fn request_capture(&mut self) {
        self.wants_capture = true;
        self.repeat_capture_request();
    }

    fn repeat_capture_request(&mut self) {
        if self.wants_capture {
            let mut request = Vec::new();
            Message::Request.emit(&mut |piece| request.extend(piece));
            self.write(self.link.emit_capture(&request));
        }
    }

    pub(crate) fn send(&mut self, packet: &[u8]) {
        self.write(self.link.emit_packet(packet));
    }

    /// Sends an Ethernet frame from a TAP device.
    pub(crate) fn send_frame(&mut self, frame: &Frame) {
        self.write(self.link.emit_relayed(frame));
    }

    pub(crate) fn send_text(&mut self, text: &[u8]) {
        self.write(Ok(ethos::emit_text(text)));
    }

    fn write(&mut self, frame: Result<impl Iterator<Item = u8>, TooLong>) {
        if !frame.is_ok_and(|bytes| self.port.write(bytes)) {
            count(&mut self.unsent);
        }
    }
}
