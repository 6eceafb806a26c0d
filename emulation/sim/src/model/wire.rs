//! One direction of a wired link or of a serial line.

use std::collections::VecDeque;

use micros::{Duration, Instant};

use super::random::Random;

#[derive(Clone, Copy, Debug)]
pub struct WireConfig {
    pub delay: Duration,
    pub loss: f64,
}

/// Items on their way, which arrive in the order in which they left.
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

pub struct Wire<T = Vec<u8>> {
    config: WireConfig,
    random: Random,
    is_up: bool,
    in_flight: InFlight<T>,
}

impl<T> Wire<T> {
    pub fn new(link: WireConfig, random: Random) -> Self {
        Self {
            config: link,
            random,
            is_up: true,
            in_flight: InFlight(VecDeque::new()),
        }
    }

    pub fn send(&mut self, now: Instant, item: T) {
        if self.is_up && !self.random.chance(self.config.loss) {
            self.in_flight.0.push_back((now + self.config.delay, item));
        }
    }

    /// A wire that goes down loses what is on it.
    pub fn set_up(&mut self, is_up: bool) {
        self.is_up = is_up;
        self.in_flight.0.retain(|_| is_up);
    }

    pub fn next_at(&self) -> Instant {
        self.in_flight.next_at()
    }

    pub fn pop(&mut self, now: Instant) -> Option<T> {
        self.in_flight.pop(now)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SerialConfig {
    /// `None`: the line takes no time.
    pub baud: Option<u32>,
    /// Bytes that may wait at the sending end.
    pub queue: usize,
}

/// A serial line that carries packets as ethos does. A packet that does not fit the queue is
/// refused and counted.
pub struct SerialLine {
    config: SerialConfig,
    queued: usize,
    in_flight: InFlight<Vec<u8>>,
    pub refused: u64,
}

impl SerialLine {
    /// Two delimiters, the Ethernet header and the CRC-32.
    const FRAMING: usize = 2 + 14 + 4;
    /// 8N1.
    const BITS_PER_BYTE: u64 = 10;

    pub fn new(serial: SerialConfig) -> Self {
        Self {
            config: serial,
            queued: 0,
            in_flight: InFlight(VecDeque::new()),
            refused: 0,
        }
    }

    fn framed_len(packet: &[u8]) -> usize {
        let escapes = packet
            .iter()
            .filter(|byte| matches!(byte, 0x7D | 0x7E))
            .count();
        Self::FRAMING + packet.len() + escapes
    }

    pub fn send(&mut self, now: Instant, packet: &[u8]) -> bool {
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

    pub fn clear(&mut self) {
        self.in_flight.0.clear();
        self.queued = 0;
    }

    pub fn next_at(&self) -> Instant {
        self.in_flight.next_at()
    }

    pub fn pop(&mut self, now: Instant) -> Option<Vec<u8>> {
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
        let link = WireConfig {
            delay: Duration::from_millis(20),
            loss: 0.05,
        };
        let mut wire = Wire::new(link, Random::new(1, Purpose::Wire, 0));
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
        // 288 bytes on the line, which take 25 ms.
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
