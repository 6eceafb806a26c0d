//! Copies of the radio's frames, for `lora-icn bridge --capture`.
//!
//! The radio task only queues them. The core's task passes them on, after its own packets.

use dsme_lora::radio::{MAX_FRAME, Mac, Operation, Outcome, Shared, Step};
use dsme_lora::{Coordinator, airtime};
use ethos::Link;
use ethos::capture::{Copied, Message, OVERHEAD, Time};
use lora_icn_board::clock;
use lora_icn_board::radio::Handle;
use micros::Instant;

use crate::outbox;

const LONGEST: usize = OVERHEAD + MAX_FRAME;
/// Holds two of the longest frames, for while the core is busy. A copy that does not fit is
/// dropped, which the host tells by the gap in the serial numbers.
const QUEUE: usize = 2 * (1 + LONGEST);

/// The MAC, as the radio task sees it.
pub struct Tap {
    mac: Coordinator<'static>,
    is_on: bool,
    serial: u16,
    /// Of the running command.
    frequency_hz: u32,
    spreading_factor: u8,
    /// Messages, each behind its length.
    queue: heapless::Vec<u8, QUEUE>,
    /// The rest of the queue is a frame that has yet to be sent.
    ready: usize,
}

impl Tap {
    pub fn new(mac: Coordinator<'static>) -> Self {
        Self {
            mac,
            is_on: false,
            serial: 0,
            frequency_hz: 0,
            spreading_factor: 0,
            queue: heapless::Vec::new(),
            ready: 0,
        }
    }

    fn time(&self, at: Instant) -> Time {
        let epoch = self.mac.epoch();
        Time { epoch, at }
    }

    fn copy(&mut self, start: Instant, rssi_dbm: Option<i16>, frame: &[u8]) {
        if !self.is_on {
            return;
        }
        self.serial = self.serial.wrapping_add(1);
        let message = Message::Frame(Copied {
            start: self.time(start),
            serial: self.serial,
            frequency_hz: self.frequency_hz,
            rssi_dbm,
            frame,
        });
        let (queue, at) = (&mut self.queue, self.ready);
        if at + 1 + OVERHEAD + frame.len() <= QUEUE && queue.push(0).is_ok() {
            message.emit(&mut |piece| _ = queue.extend_from_slice(piece));
            queue[at] = (queue.len() - at - 1) as u8;
        }
    }

    fn take(&mut self) -> Option<heapless::Vec<u8, LONGEST>> {
        let end = 1 + usize::from(*self.queue[..self.ready].first()?);
        let message = heapless::Vec::from_slice(&self.queue[1..end]).ok();
        self.queue.drain(..end);
        self.ready -= end;
        message
    }
}

impl Mac for Tap {
    fn poll(&mut self, now: Instant) -> Step {
        let step = self.mac.poll(now);
        if let Step::Run(command) = &step {
            self.frequency_hz = command.frequency_hz;
            self.spreading_factor = command.spreading_factor;
            if let Operation::Transmit(frame) = &command.operation {
                self.copy(command.at, None, frame);
            }
        }
        step
    }

    fn complete(&mut self, now: Instant, outcome: Outcome<'_>) {
        match outcome {
            Outcome::Sent => {}
            Outcome::Received {
                frame,
                end,
                quality,
            } => {
                let start = end - airtime(self.spreading_factor, frame.len());
                self.copy(start, Some(quality.rssi_dbm), frame);
            }
            _ => self.queue.truncate(self.ready),
        }
        self.ready = self.queue.len();
        self.mac.complete(now, outcome);
    }

    fn wants_radio(&self) -> bool {
        self.mac.wants_radio()
    }

    fn has_events(&self) -> bool {
        self.ready > 0 || self.mac.has_events()
    }
}

/// The MAC, as thread mode sees it.
pub struct Tapped(pub Handle<Tap>);

impl Tapped {
    /// Starts copying, or goes on, and tells the host the time.
    #[inline(never)]
    pub fn start_copying(&mut self, link: &Link) {
        let now = self.0.with(|tap| {
            tap.is_on = true;
            tap.time(clock::now())
        });
        let mut message = heapless::Vec::<u8, OVERHEAD>::new();
        Message::Clock(now).emit(&mut |piece| _ = message.extend_from_slice(piece));
        send(link, &message);
    }

    pub fn stop_copying(&mut self) {
        self.0.with(|tap| tap.is_on = false);
    }

    #[inline(never)]
    pub fn pass_copies_on(&mut self, link: &Link) {
        while let Some(message) = self.0.with(Tap::take) {
            send(link, &message);
        }
    }
}

fn send(link: &Link, message: &[u8]) {
    if let Ok(bytes) = link.capture(message)
        && outbox::has_room_to_spare()
    {
        outbox::frame(bytes);
    }
}

impl Shared<Coordinator<'static>> for Tapped {
    fn with<R>(&mut self, call: impl FnOnce(&mut Coordinator<'static>) -> R) -> R {
        self.0.with(|tap| call(&mut tap.mac))
    }
}
