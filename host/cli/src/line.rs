//! An ethos link on a serial port. Both the bridge and a simulated gateway are such an end.

use std::time::Duration;

use ethos::ethernet::{Address, Frame};
use ethos::{Link, TooLong};
use micros::count;
use tokio::time::{Instant, sleep_until};

use crate::serial::{self, Port};

/// The host's MAC address, locally administered: the line has only two ends.
pub const HOST: Address = [0x02, 0, 0, 0, 0, 0x01];

/// How often a hello is repeated until it is answered: the line may damage either.
const HELLO_INTERVAL: Duration = Duration::from_secs(2);

pub enum Heard {
    Packet {
        packet: Vec<u8>,
        frame: Vec<u8>,
    },
    /// Console text, or what a board printed outside any frame.
    Text(Vec<u8>),
    /// The other end has started afresh, and has had our reply.
    Hello(Address),
    HelloReply(Address),
    /// Our hello has had no reply in time, and was sent again.
    Silence,
}

pub struct Line {
    port: Port,
    link: Link,
    unread: std::vec::IntoIter<u8>,
    next_hello: Option<Instant>,
    /// Packets dropped because they were too long, or the line was full.
    unsent: u32,
}

impl Line {
    pub fn new(port: Port, address: Address) -> Self {
        Self {
            port,
            link: Link::new(address),
            unread: Vec::new().into_iter(),
            next_hello: None,
            unsent: 0,
        }
    }

    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u32)> {
        let received = self.link.counters().named();
        received.chain([("unsent", self.unsent)])
    }

    /// Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Heard {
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
                    return Heard::Silence;
                }
            }
        }
    }

    fn receive(&mut self, byte: u8) -> Option<Heard> {
        let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        Some(match self.link.receive(byte)? {
            ethos::Event::Packet { packet, frame } => Heard::Packet {
                packet: packet.into(),
                frame: frame.into(),
            },
            ethos::Event::Text(text) => Heard::Text(text.into()),
            ethos::Event::Foreign(bytes) if bytes.iter().all(is_text) => Heard::Text(bytes.into()),
            ethos::Event::Hello(address) => {
                self.next_hello = None;
                self.port.write(self.link.hello_reply());
                Heard::Hello(address)
            }
            ethos::Event::HelloReply(address) => {
                self.next_hello = None;
                Heard::HelloReply(address)
            }
            _ => return None,
        })
    }

    /// Tells the other end that we know nothing of it.
    pub fn hello(&mut self) {
        self.port.write(self.link.hello());
        self.next_hello = Some(Instant::now() + HELLO_INTERVAL);
    }

    pub fn send(&mut self, packet: &[u8]) {
        self.write(self.link.packet(packet));
    }

    pub fn relay(&mut self, frame: &Frame) {
        self.write(self.link.relay(frame));
    }

    pub fn send_text(&mut self, text: &[u8]) {
        self.write(Ok(ethos::text(text)));
    }

    fn write(&mut self, frame: Result<impl Iterator<Item = u8>, TooLong>) {
        if !frame.is_ok_and(|bytes| self.port.write(bytes)) {
            count(&mut self.unsent);
        }
    }
}
