//! A radio that loses nothing, on a channel that is always clear.

use dsme_lora::airtime;
use dsme_lora::radio::{Command, LEAD_TIME, LinkQuality, MAX_FRAME, Mac, Operation, Outcome, Step};
use micros::{Duration, Instant};

static FCS: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_KERMIT);

/// Appends a correct FCS, after truncating `bytes` to fit a frame.
pub(crate) fn with_fcs(bytes: &[u8]) -> Vec<u8> {
    let covered = &bytes[..bytes.len().min(MAX_FRAME - 2)];
    [covered, &FCS.checksum(covered).to_le_bytes()].concat()
}

/// A frame on the air.
pub(crate) struct Transmission {
    start: Instant,
    frequency_hz: u32,
    /// The frame without its FCS.
    pub(crate) bytes: Vec<u8>,
}

/// Carries out the radio commands of one MAC.
#[derive(Default)]
pub(crate) struct Radio {
    /// When the running operation ends, or else when the MAC wants to be polled.
    pub(crate) due: Instant,
    /// The running operation, or `None` while the radio sleeps.
    running: Option<Command>,
    /// The other end's last frame, until this radio receives it.
    pub(crate) on_air: Option<Transmission>,
    received: Option<Vec<u8>>,
}

impl Radio {
    /// Returns the frame whose reception has just ended, if any.
    pub(crate) fn arrival(&self, now: Instant) -> Option<&[u8]> {
        self.received.as_deref().filter(|_| self.due <= now)
    }

    /// Reports the running operation's outcome to the MAC, if the operation has ended.
    pub(crate) fn finish(&mut self, now: Instant, mac: &mut dyn Mac) {
        let Some(command) = self.running.take_if(|_| self.due <= now) else {
            return;
        };
        let received = self.received.take();
        let outcome = match (command.operation, &received) {
            (Operation::Transmit(_), _) => Outcome::Sent,
            (Operation::Detect, _) => Outcome::Clear,
            (_, Some(frame)) => reception(frame, now),
            (_, None) => Outcome::Silence,
        };
        mac.complete(now, outcome);
    }

    /// Starts the MAC's next operation if none is running, and returns the frame if it is a
    /// transmission.
    pub(crate) fn start(&mut self, now: Instant, mac: &mut dyn Mac) -> Option<Transmission> {
        if self.is_listening() && mac.wants_radio() {
            self.due = now;
            self.finish(now, mac);
        }
        if self.running.is_some() {
            return None;
        }
        let command = match mac.poll(now) {
            Step::Run(command) => self.running.insert(command),
            Step::Sleep { until } => {
                self.due = until;
                return None;
            }
        };
        self.due = command.at
            + match &command.operation {
                Operation::Transmit(frame) => airtime(7, frame.len()),
                Operation::Receive { window } => *window,
                Operation::Detect => Duration::from_millis(2),
            };
        let Operation::Transmit(frame) = &command.operation else {
            return None;
        };
        Some(Transmission {
            start: command.at,
            frequency_hz: command.frequency_hz,
            bytes: frame[..frame.len() - 2].to_vec(),
        })
    }

    /// Starts receiving the frame on the air, if it falls within the running receive window.
    pub(crate) fn listen(&mut self) {
        let Some(command) = self.running.as_ref().filter(|_| self.is_listening()) else {
            return;
        };
        let is_caught = |it: &mut Transmission| {
            it.frequency_hz == command.frequency_hz
                && command.at <= it.start + LEAD_TIME
                && it.start < self.due
        };
        if let Some(transmission) = self.on_air.take_if(is_caught) {
            let frame = self.received.insert(with_fcs(&transmission.bytes));
            self.due = transmission.start + airtime(7, frame.len());
        }
    }

    fn is_listening(&self) -> bool {
        let operation = self.running.as_ref().map(|command| &command.operation);
        matches!(operation, Some(Operation::Receive { .. })) && self.received.is_none()
    }
}

fn reception(frame: &[u8], end: Instant) -> Outcome<'_> {
    let quality = LinkQuality::default();
    Outcome::Received {
        frame,
        end,
        quality,
    }
}

/// Ends a MAC's running reception with `frame`, and then runs a few more operations on a silent
/// channel.
pub(crate) fn deliver(mac: &mut dyn Mac, end: Instant, frame: &[u8]) {
    mac.complete(end, reception(frame, end));
    let (mut radio, mut now) = (Radio::default(), end);
    for _ in 0..6 {
        radio.start(now, mac);
        if radio.due == Instant::NEVER {
            return;
        }
        now = now.max(radio.due);
        radio.finish(now, mac);
    }
}
