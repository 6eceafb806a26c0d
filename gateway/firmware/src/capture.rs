//! Copies the radio's frames to the host, for `lora-icn bridge --capture`.
//!
//! The radio task only queues the copies. The core's task forwards them, after the core's own
//! packets.

use dsme_lora::radio::{MAX_FRAME, Mac, Operation, Outcome, Shared, Step};
use dsme_lora::{Coordinator, airtime};
use ethos::Link;
use ethos::capture::{CapturedFrame, GatewayTime, Message, OVERHEAD};
use lora_icn_board::clock;
use lora_icn_board::radio::MacHandle;
use micros::Instant;

use crate::outbox;

/// The length of the longest capture message.
const MAX_MESSAGE: usize = OVERHEAD + MAX_FRAME;
/// The queue holds two of the longest messages while the core is busy. A copy that does not fit is
/// dropped, and the host notices the gap in the serial numbers.
const QUEUE_LEN: usize = 2 * (1 + MAX_MESSAGE);

/// A wrapper around the MAC that copies each frame that the radio task sends or receives.
pub(crate) struct CapturingMac {
    mac: Coordinator<'static>,
    is_capturing: bool,
    /// The serial number of the latest copy.
    serial: u16,
    /// The frequency of the running command.
    frequency_hz: u32,
    /// The spreading factor of the running command.
    spreading_factor: u8,
    /// Capture messages, each preceded by a byte with its length.
    queue: heapless::Vec<u8, QUEUE_LEN>,
    /// How many bytes of the queue may be forwarded. Any others are the copy of a frame whose
    /// transmission has not ended yet, and are dropped if it fails.
    ready_len: usize,
}

impl CapturingMac {
    pub(crate) fn new(mac: Coordinator<'static>) -> Self {
        Self {
            mac,
            is_capturing: false,
            serial: 0,
            frequency_hz: 0,
            spreading_factor: 0,
            queue: heapless::Vec::new(),
            ready_len: 0,
        }
    }

    fn time(&self, at: Instant) -> GatewayTime {
        let epoch = self.mac.epoch();
        GatewayTime { epoch, at }
    }

    /// Queues a capture message for a frame. `rssi_dbm` is `None` for a frame that the gateway
    /// sends.
    fn capture(&mut self, start: Instant, rssi_dbm: Option<i16>, frame: &[u8]) {
        if !self.is_capturing {
            return;
        }
        self.serial = self.serial.wrapping_add(1);
        let message = Message::Frame(CapturedFrame {
            start: self.time(start),
            serial: self.serial,
            frequency_hz: self.frequency_hz,
            rssi_dbm,
            frame,
        });
        let (queue, at) = (&mut self.queue, self.ready_len);
        if at + 1 + OVERHEAD + frame.len() <= QUEUE_LEN && queue.push(0).is_ok() {
            message.emit(&mut |piece| _ = queue.extend_from_slice(piece));
            queue[at] = (queue.len() - at - 1) as u8;
        }
    }

    /// Removes the oldest message that may be forwarded.
    fn pop_message(&mut self) -> Option<heapless::Vec<u8, MAX_MESSAGE>> {
        let end = 1 + usize::from(*self.queue[..self.ready_len].first()?);
        let message = heapless::Vec::from_slice(&self.queue[1..end]).ok();
        self.queue.drain(..end);
        self.ready_len -= end;
        message
    }
}

impl Mac for CapturingMac {
    fn poll(&mut self, now: Instant) -> Step {
        let step = self.mac.poll(now);
        if let Step::Run(command) = &step {
            self.frequency_hz = command.frequency_hz;
            self.spreading_factor = command.spreading_factor;
            if let Operation::Transmit(frame) = &command.operation {
                self.capture(command.at, None, frame);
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
                self.capture(start, Some(quality.rssi_dbm), frame);
            }
            _ => self.queue.truncate(self.ready_len),
        }
        self.ready_len = self.queue.len();
        self.mac.complete(now, outcome);
    }

    fn wants_radio(&self) -> bool {
        self.mac.wants_radio()
    }

    fn has_events(&self) -> bool {
        self.ready_len > 0 || self.mac.has_events()
    }
}

/// The handle through which the core's task uses the [`CapturingMac`] and the MAC inside it.
pub(crate) struct CapturingMacHandle(MacHandle<CapturingMac>);

impl CapturingMacHandle {
    pub(crate) fn new(handle: MacHandle<CapturingMac>) -> Self {
        Self(handle)
    }

    /// See [`MacHandle::wake_radio`].
    pub(crate) fn wake_radio(&self) {
        self.0.wake_radio();
    }

    /// Starts capturing, unless that is already on, and sends the gateway's clock to the host.
    #[inline(never)]
    pub(crate) fn start_capture(&mut self, link: &Link) {
        let now = self.0.with(|wrapper| {
            wrapper.is_capturing = true;
            wrapper.time(clock::now())
        });
        let mut message = heapless::Vec::<u8, OVERHEAD>::new();
        Message::Clock(now).emit(&mut |piece| _ = message.extend_from_slice(piece));
        send(link, &message);
    }

    pub(crate) fn stop_capture(&mut self) {
        self.0.with(|wrapper| wrapper.is_capturing = false);
    }

    /// Moves the queued copies to the outbox.
    #[inline(never)]
    pub(crate) fn forward_captured_frames(&mut self, link: &Link) {
        while let Some(message) = self.0.with(CapturingMac::pop_message) {
            send(link, &message);
        }
    }
}

/// Queues a capture message for the host. The message is dropped if it might leave no room for an
/// NDN packet.
fn send(link: &Link, message: &[u8]) {
    if let Ok(bytes) = link.emit_capture(message)
        && outbox::has_room_to_spare()
    {
        outbox::queue_frame(bytes);
    }
}

impl Shared<Coordinator<'static>> for CapturingMacHandle {
    fn with<R>(&mut self, call: impl FnOnce(&mut Coordinator<'static>) -> R) -> R {
        self.0.with(|wrapper| call(&mut wrapper.mac))
    }
}
