//! The gateway and the network server.

use dsme_lora::airtime;
use dsme_lora::radio::Operation;
use micros::{Duration, Instant};

use super::{
    ACK, LorawanNetwork, CONFIRMED_UP, Message, OVERHEAD, RECEIVE_DELAY, UNCONFIRMED_DOWN, address, frame,
};

impl LorawanNetwork<'_> {
    pub(super) fn listen(&mut self, now: Instant, channel: usize) {
        let radio = self.nodes.len() + 1 + channel;
        self.air.start(
            now,
            radio,
            now,
            self.channel(channel),
            Operation::Receive {
                window: Duration::MAX,
            },
        );
    }

    /// The gateway is half duplex: while it sends, it hears no channel.
    pub(super) fn set_sending(&mut self, now: Instant, is_sending: bool) {
        self.gateway_is_sending = is_sending;
        for channel in 0..self.scenario.lorawan.channels {
            self.air.abort(now, self.nodes.len() + 1 + channel);
            if self.gateway_is_on && !is_sending {
                self.listen(now, channel);
            }
        }
    }

    pub(super) fn handle_wire_message(&mut self, now: Instant, wire: usize, message: Message) {
        match wire {
            0 | 2 if self.hosts_are_up[0] => {
                self.record.transmissions.forwarder.data += 1;
                self.wires[wire + 1].send(now, message);
            }
            1 if self.hosts_are_up[1] => self.handle_uplink(now, message),
            3 if self.gateway_is_on => self.schedule_downlink(now, message),
            _ => {}
        }
    }

    /// The network server stores each reading once, and acknowledges every confirmed frame.
    fn handle_uplink(&mut self, now: Instant, message: Message) {
        let (bytes, index) = (&message.frame, address(&message.frame));
        let newest = &mut self.newest_stored[index];
        let (known, low_bits) = (
            newest.unwrap_or(0),
            u16::from_le_bytes([bytes[6], bytes[7]]),
        );
        let number = known + u32::from(low_bits.wrapping_sub(known as u16));
        if newest.replace(number) == Some(number) {
            self.record.readings.redundant += 1;
        } else {
            self.record.readings.deliver(
                (index, number),
                now,
                &bytes[OVERHEAD - 4..bytes.len() - 4],
            );
        }
        if bytes[0] == CONFIRMED_UP {
            self.record.transmissions.consumer.data += 1;
            self.wires[2].send(
                now,
                Message {
                    frame: frame(UNCONFIRMED_DOWN, index, ACK, number, &[]),
                    ..message
                },
            );
        }
    }

    /// Takes the first window in which the transmitter is free and the duty limit allows.
    fn schedule_downlink(
        &mut self,
        now: Instant,
        Message {
            frame,
            tuning,
            ended,
        }: Message,
    ) {
        let plan = |window| {
            let (start, tuning) = (ended + RECEIVE_DELAY * window, self.window_channel(tuning, window));
            let span = start..start + airtime(tuning.spreading_factor, frame.len());
            let promised = || self.downlinks.iter().map(|(span, ..)| span);
            let is_free =
                promised().all(|other| other.end <= span.start || span.end <= other.start);
            let airtime = promised()
                .chain([&span])
                .fold(Duration::ZERO, |sum, span| sum + (span.end - span.start));
            let is_legal = self.earliest_legal_start(self.nodes.len(), tuning, start, airtime) == start;
            (start >= now && is_free && is_legal).then_some((span, tuning))
        };
        let Some((span, tuning)) = plan(1).or_else(|| plan(2)) else {
            return self
                .record
                .count("lorawan", [("acknowledgements_dropped", 1u8)]);
        };
        let place = self
            .downlinks
            .partition_point(|(other, ..)| other.start < span.start);
        self.downlinks.insert(place, (span, tuning, frame));
    }

    /// A downlink stays first in the list while it is being sent.
    pub(super) fn next_downlink(&self) -> Instant {
        let span = self.downlinks.front().map(|(span, ..)| span);
        span.map_or(Instant::NEVER, |span| {
            if self.gateway_is_sending {
                Instant::NEVER
            } else {
                span.start
            }
        })
    }
}
