//! Models a LoRaWAN gateway, which has a receiver for each channel and one transmitter. It is half
//! duplex: while it transmits, it receives on no channel.

use std::collections::VecDeque;
use std::ops::Range;

use dsme_lora::airtime;
use dsme_lora::radio::{FrameBytes, Operation};
use micros::{Duration, Instant};

use super::channels::{Window, earliest_legal_start, uplink_channel};
use crate::model::air::{Air, Channel, RadioOutcome};
use crate::scenario::Scenario;

/// An uplink on its way to the network server, or its acknowledgement on the way back.
pub(super) struct Message {
    pub frame: FrameBytes,
    /// The uplink's channel and the time at which it ended, which determine the receive windows.
    pub uplink: (Channel, Instant),
}

/// An acknowledgement for which the transmitter is reserved.
struct Downlink {
    on_air: Range<Instant>,
    channel: Channel,
    frame: FrameBytes,
}

/// The gateway's radios and its queue of downlinks.
pub(super) struct Gateway<'a> {
    scenario: &'a Scenario,
    /// The number of the transmitter's radio. The receivers have the following numbers.
    transmitter: usize,
    is_on: bool,
    is_sending: bool,
    /// The downlinks in order of time. The first stays in the queue while it is being sent.
    downlinks: VecDeque<Downlink>,
}

impl<'a> Gateway<'a> {
    /// Creates a gateway that is switched off. Its radios are numbered after those of the nodes.
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            transmitter: scenario.nodes.len(),
            is_on: false,
            is_sending: false,
            downlinks: VecDeque::new(),
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// Switches the power, which loses the queued downlinks.
    pub(super) fn switch(&mut self, now: Instant, is_on: bool, air: &mut Air) {
        self.is_on = is_on;
        self.downlinks.clear();
        air.abort(now, self.transmitter);
        self.set_sending(now, false, air);
    }

    /// Handles the end of an operation of one of the gateway's radios. Returns the uplink that the
    /// radio has received, if any.
    pub(super) fn handle_radio(
        &mut self,
        now: Instant,
        radio: usize,
        outcome: RadioOutcome,
        air: &mut Air,
    ) -> Option<Message> {
        let Some(channel) = radio.checked_sub(self.transmitter + 1) else {
            self.downlinks.pop_front();
            self.set_sending(now, false, air);
            return None;
        };
        self.listen(now, channel, air);
        let RadioOutcome::Received(frame, _) = outcome else {
            return None;
        };
        let uplink = (uplink_channel(self.scenario, channel), now);
        Some(Message { frame, uplink })
    }

    /// Queues an acknowledgement for the first receive window in which the transmitter is free and
    /// the duty limit allows it. Returns false if there is no such window.
    pub(super) fn schedule_downlink(&mut self, now: Instant, message: Message, air: &Air) -> bool {
        let (uplink_channel, uplink_end) = message.uplink;
        let candidate = |window: Window| {
            let channel = window.channel(self.scenario, uplink_channel);
            let start = uplink_end + window.delay();
            Downlink {
                on_air: start..start + airtime(channel.spreading_factor, message.frame.len()),
                channel,
                frame: message.frame.clone(),
            }
        };
        let mut candidates = [Window::Rx1, Window::Rx2].into_iter().map(candidate);
        let Some(downlink) = candidates.find(|it| self.can_send(now, it, air)) else {
            return false;
        };
        let index = (self.downlinks).partition_point(|it| it.on_air.start < downlink.on_air.start);
        self.downlinks.insert(index, downlink);
        true
    }

    /// Returns when [`Self::send_downlink`] must next be called.
    pub(super) fn next_at(&self) -> Instant {
        let next = self.downlinks.front().filter(|_| !self.is_sending);
        next.map_or(Instant::NEVER, |downlink| downlink.on_air.start)
    }

    /// Starts transmitting the downlink that is due.
    pub(super) fn send_downlink(&mut self, now: Instant, air: &mut Air) {
        self.set_sending(now, true, air);
        let Downlink { channel, frame, .. } = &self.downlinks[0];
        let transmit = Operation::Transmit(frame.clone());
        air.start(now, self.transmitter, now, *channel, transmit);
    }

    /// Returns whether a downlink starts no earlier than `now`, overlaps no queued downlink, and
    /// keeps to the duty limit together with all queued downlinks.
    fn can_send(&self, now: Instant, downlink: &Downlink, air: &Air) -> bool {
        let Range { start, end } = downlink.on_air;
        let queued = || self.downlinks.iter().map(|it| &it.on_air);
        let is_free = queued().all(|other| other.end <= start || end <= other.start);
        let airtime = queued().fold(end - start, |sum, other| sum + (other.end - other.start));
        let (radio, channel) = (self.transmitter, downlink.channel);
        let earliest = earliest_legal_start(self.scenario, air, radio, channel, start, airtime);
        start >= now && is_free && earliest == start
    }

    /// Stops every receiver, and starts them again unless the gateway is sending or off.
    fn set_sending(&mut self, now: Instant, is_sending: bool, air: &mut Air) {
        self.is_sending = is_sending;
        for channel in 0..self.scenario.lorawan.channels {
            air.abort(now, self.receiver(channel));
            if self.is_on && !is_sending {
                self.listen(now, channel, air);
            }
        }
    }

    /// Returns the number of the radio that receives the uplink channel with this index.
    fn receiver(&self, channel: usize) -> usize {
        self.transmitter + 1 + channel
    }

    fn listen(&self, now: Instant, channel: usize, air: &mut Air) {
        let receive = Operation::Receive {
            window: Duration::MAX,
        };
        let (radio, channel) = (
            self.receiver(channel),
            uplink_channel(self.scenario, channel),
        );
        air.start(now, radio, now, channel, receive);
    }
}
