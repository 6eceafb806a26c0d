//! Models one direction of a wired link, and one direction of a gateway's serial line.

use std::collections::VecDeque;

use micros::{Duration, Instant};

use super::random::Random;

/// The properties of each wired link, from a scenario's `[wire]` table.
#[derive(Clone, Copy, Debug)]
pub struct WireConfig {
    /// The one-way delay.
    pub delay: Duration,
    /// The probability that a packet is lost.
    pub loss: f64,
}

/// Items in transit with their arrival times. They arrive in the order in which they were sent.
struct InFlight<T>(VecDeque<(Instant, T)>);

impl<T> InFlight<T> {
    fn next_at(&self) -> Instant {
        self.0.front().map_or(Instant::NEVER, |(at, _)| *at)
    }

    fn pop(&mut self, now: Instant) -> Option<T> {
        self.0
            .pop_front_if(|(at, _)| *at <= now)
            .map(|(_, item)| item)
    }
}

/// One direction of a wired link, with a constant delay, random loss and unlimited capacity.
pub(crate) struct Wire<T = Vec<u8>> {
    config: WireConfig,
    random: Random,
    is_up: bool,
    in_flight: InFlight<T>,
}

impl<T> Wire<T> {
    pub(crate) fn new(config: WireConfig, random: Random) -> Self {
        Self {
            config,
            random,
            is_up: true,
            in_flight: InFlight(VecDeque::new()),
        }
    }

    /// Sends an item, which is lost if the wire is down or by chance.
    pub(crate) fn send(&mut self, now: Instant, item: T) {
        if self.is_up && !self.random.chance(self.config.loss) {
            self.in_flight.0.push_back((now + self.config.delay, item));
        }
    }

    /// Connects or cuts the wire. Cutting it loses the items in flight.
    pub(crate) fn set_up(&mut self, is_up: bool) {
        self.is_up = is_up;
        self.in_flight.0.retain(|_| is_up);
    }

    pub(crate) fn next_at(&self) -> Instant {
        self.in_flight.next_at()
    }

    /// Takes an item that has arrived by `now`.
    pub(crate) fn pop(&mut self, now: Instant) -> Option<T> {
        self.in_flight.pop(now)
    }
}

/// The properties of a gateway's serial line.
#[derive(Clone, Copy, Debug)]
pub struct SerialConfig {
    /// The speed in bits per second. With `None` the line takes no time and never refuses a packet.
    pub baud: Option<u32>,
    /// The number of bytes that may wait at the sending end.
    pub queue: usize,
}

/// One direction of a serial line that carries packets in ethos frames. A packet that does not fit
/// in the queue is refused and counted.
pub(crate) struct SerialLine {
    config: SerialConfig,
    /// The framed length in bytes of the packets that have not been taken yet.
    queued: usize,
    in_flight: InFlight<Vec<u8>>,
    /// The number of packets that were refused.
    pub refused: u64,
}

impl SerialLine {
    /// The bytes that ethos adds to a packet: two delimiters, the Ethernet header and the CRC-32.
    const FRAMING: usize = 2 + 14 + 4;
    /// A start bit, eight data bits and a stop bit (8N1).
    const BITS_PER_BYTE: u64 = 10;

    pub(crate) fn new(config: SerialConfig) -> Self {
        Self {
            config,
            queued: 0,
            in_flight: InFlight(VecDeque::new()),
            refused: 0,
        }
    }

    /// Returns a packet's length on the line. A byte that equals the delimiter or the escape byte
    /// takes two.
    fn framed_len(packet: &[u8]) -> usize {
        let escapes = packet
            .iter()
            .filter(|byte| matches!(byte, 0x7D | 0x7E))
            .count();
        Self::FRAMING + packet.len() + escapes
    }

    /// Queues a packet, and returns whether there was room for it.
    pub(crate) fn send(&mut self, now: Instant, packet: &[u8]) -> bool {
        let length = Self::framed_len(packet);
        let mut end = self.in_flight.0.back().map_or(now, |(at, _)| now.max(*at));
        if let Some(baud) = self.config.baud {
            if self.queued + length > self.config.queue {
                self.refused += 1;
                return false;
            }
            end += Duration::from_secs(length as u64 * Self::BITS_PER_BYTE) / u64::from(baud);
        }
        self.queued += length;
        self.in_flight.0.push_back((end, packet.to_vec()));
        true
    }

    /// Drops every packet on the line.
    pub(crate) fn clear(&mut self) {
        self.in_flight.0.clear();
        self.queued = 0;
    }

    pub(crate) fn next_at(&self) -> Instant {
        self.in_flight.next_at()
    }

    /// Takes a packet that has arrived by `now`.
    pub(crate) fn pop(&mut self, now: Instant) -> Option<Vec<u8>> {
        self.in_flight
            .pop(now)
            .inspect(|packet| self.queued -= Self::framed_len(packet))
    }
}

#[cfg(test)]
mod tests {
    use super::super::random::Purpose;
    use super::*;

    #[test]
    fn a_wire_delays_and_loses_what_it_was_told_to() {
        let config = WireConfig {
            delay: Duration::from_millis(20),
            loss: 0.05,
        };
        let mut wire = Wire::new(config, Random::new(1, Purpose::Wire, 0));
        (0..10_000).for_each(|item| wire.send(Instant::ZERO, item));
        assert_eq!(wire.pop(Instant::from_micros(19_999)), None);
        let arrived = std::iter::from_fn(|| wire.pop(Instant::from_micros(20_000))).count();
        assert!((9_420..9_580).contains(&arrived), "{arrived}");
    }

    #[test]
    fn a_line_sends_one_packet_at_a_time_and_refuses_what_does_not_fit() {
        let mut line = SerialLine::new(SerialConfig {
            baud: Some(115_200),
            queue: 600,
        });
        // The packet takes 288 bytes on the line, which is 25 ms.
        let packet = [0x7E; 134];
        assert_eq!(
            [(); 3].map(|()| line.send(Instant::ZERO, &packet)),
            [true, true, false]
        );
        assert_eq!(line.next_at(), Instant::from_micros(25_000));
        assert!(line.pop(line.next_at()).is_some());
        assert_eq!(line.next_at(), Instant::from_micros(50_000));
        assert!(line.send(Instant::from_micros(25_000), &packet));
        assert_eq!(line.refused, 1);
    }
}
