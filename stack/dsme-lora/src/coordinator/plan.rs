//! What a coordinator does with its radio next.

use micros::{Instant, count};

use super::budget::Claim;
use super::queue::State;
use super::{Coordinator, CoordinatorEvent};
use crate::agenda::{Agenda, Decision, Window, is_late};
use crate::phy::{COMMON_HZ, lock_time};
use crate::radio::{FrameBytes, Mac, Operation, Outcome, Step};
use crate::service::Delivery;
use crate::wire::{Address, Body, Header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Beacon,
    /// Listening in the CAP, which other work may cut short.
    Listen,
    /// Listening for an acknowledgement.
    Ack,
    SendAck,
    /// Sending in the CAP.
    Contend,
    /// Listening in a slot.
    Uplink {
        slot: u64,
        gts: u16,
    },
    /// Sending the frame at this place in the queue.
    Downlink(usize),
    Feed,
    /// Listening for another coordinator's beacon.
    Neighbour,
}

impl Mac for Coordinator<'_> {
    fn poll(&mut self, now: Instant) -> Step {
        (self.disturbed, self.polled) = (false, now);
        // An action that turns out to be impossible is off the agenda when it is drawn up again.
        loop {
            let (command, task) = match self.agenda(now).decide() {
                Decision::Sleep(until) => return Step::Sleep { until },
                Decision::Listen(command, task) => (command, task),
                Decision::Act(at, task) => match self.act(at, task).map(Operation::Transmit) {
                    Some(operation) => (self.radio.command(at, COMMON_HZ, operation), task),
                    None => continue,
                },
            };
            self.running = Some(task);
            return Step::Run(command);
        }
    }

    fn complete(&mut self, now: Instant, outcome: Outcome<'_>) {
        self.polled = now;
        let heard = self.radio.ended(now, outcome, &mut self.counters);
        let task = self.running.take();
        match (task, heard) {
            (Some(Task::Beacon), _) => self.drop_unleased(now),
            (Some(Task::Contend), _) => self.transmitted(now),
            (Some(Task::Uplink { slot, gts }), Some(heard)) => {
                self.receive_in_slot(&heard, slot, gts)
            }
            (Some(Task::Listen | Task::Ack), Some(heard)) => self.receive_in_cap(&heard),
            (Some(Task::Neighbour), Some(heard)) => self.hear_neighbour(&heard, now),
            _ => {}
        }
        if task == Some(Task::Listen) {
            self.steer(now);
        }
    }

    fn wants_radio(&self) -> bool {
        self.disturbed && self.running == Some(Task::Listen)
    }

    fn has_events(&self) -> bool {
        !self.events.is_empty() || self.queue.finished().is_some()
    }
}

impl Coordinator<'_> {
    fn agenda(&mut self, now: Instant) -> Agenda<Task> {
        let mut agenda = Agenda::new(self.radio, now);
        self.plan_beacon(now, &mut agenda);
        if self.ack_due.take_if(|ack| is_late(ack.at, now)).is_some() {
            count(&mut self.counters.late);
        }
        if let Some(ack) = self.ack_due {
            agenda.act(ack.at, Task::SendAck);
            return agenda;
        }
        let awaiting_ack = self.plan_contention(now, &mut agenda);
        self.queue.tidy();
        self.plan_downlink(now, &mut agenda);
        let cap = self.schedule.cap_at(now - self.origin);
        if !awaiting_ack {
            let window = Window::common(self.origin + cap.start, self.origin + cap.end);
            agenda.listen(window, Task::Listen);
            self.plan_feed(now, &mut agenda);
        }
        self.plan_neighbours(now, &mut agenda);
        self.plan_uplink(now, self.schedule.slot_at(cap.start), &mut agenda);
        agenda
    }

    fn plan_beacon(&mut self, now: Instant, agenda: &mut Agenda<Task>) {
        let start = |number| self.origin + self.schedule.beacon_start(number);
        while is_late(start(self.bulletin.number), now) && self.bulletin.number < u32::MAX {
            count(&mut self.counters.missed_beacons);
            self.bulletin.advance_to(self.bulletin.number + 1);
        }
        agenda.act(start(self.bulletin.number), Task::Beacon);
    }

    fn plan_downlink(&mut self, now: Instant, agenda: &mut Agenda<Task>) {
        loop {
            self.book(now);
            let frames = self.queue.frames().iter().enumerate();
            let booked = frames.filter_map(|(index, frame)| match frame.state {
                State::Booked { slot, .. } => Some((slot, index)),
                _ => None,
            });
            let Some((slot, index)) = booked.min() else {
                return;
            };
            let at = self.origin + self.schedule.frame_start(slot);
            if !is_late(at, now) {
                return agenda.act(at, Task::Downlink(index));
            }
            count(&mut self.counters.late);
            self.unbook(self.queue.frames()[index].short());
        }
    }

    /// Offers the first leased uplink slot before slot `until`.
    fn plan_uplink(&self, now: Instant, until: u64, agenda: &mut Agenda<Task>) {
        let schedule = &self.schedule;
        let length = schedule.guard() * 2 + lock_time(self.radio.spreading_factor);
        for slot in schedule.slot_at(now - self.origin)..until {
            let Some(gts) = self.members.allocator.uplink_in(slot) else {
                continue;
            };
            let open = self.origin + schedule.slot_start(slot);
            let window = Window {
                open,
                close: open + length,
                frequency_hz: schedule.uplink_hz(slot, gts, self.neighbours.hopping),
            };
            if self.radio.entry(window, now).is_some() {
                return agenda.listen(window, Task::Uplink { slot, gts });
            }
        }
    }

    fn act(&mut self, at: Instant, task: Task) -> Option<FrameBytes> {
        match task {
            Task::Beacon => {
                let (number, it) = (self.bulletin.number, &mut self.neighbours);
                if it
                    .overlap
                    .leaves_out((number, at), it.placement, &self.counters)
                {
                    self.bulletin.advance_to(number.saturating_add(1));
                    return None;
                }
                self.compose_beacon(at)
            }
            Task::SendAck => self.send_ack(at),
            Task::Downlink(index) => self.send_in_slot(at, index),
            Task::Feed => self.send_feed(at),
            _ => self.contend(at),
        }
    }

    fn send_ack(&mut self, at: Instant) -> Option<FrameBytes> {
        let ack = self.ack_due.take()?;
        let mut frame = ack.header.emit(Body::Ack);
        if !ack.open {
            frame = self.seal(frame, ack.header.to)?;
        }
        let paid = (self.budget).spend(Claim::Ack, self.schedule.airtime(frame.len()), at);
        if !paid {
            count(&mut self.counters.duty_deferrals);
        }
        paid.then_some(frame)
    }

    fn send_in_slot(&mut self, at: Instant, index: usize) -> Option<FrameBytes> {
        let frame = &mut self.queue.frames_mut()[index];
        let (receiver, len) = match frame.is_for_sharers {
            true => (
                Address::BROADCAST,
                frame.payload.len() + super::GROUP_KEY_INDEX,
            ),
            false => (frame.to, frame.payload.len()),
        };
        if !(self.budget).spend(Claim::Booked, self.schedule.payload_airtime(len), at) {
            count(&mut self.counters.duty_deferrals);
            let to = frame.short();
            self.unbook(to);
            return None;
        }
        frame.state = State::Done(Delivery::Unconfirmed);
        let sequence = self.sequences.next(false);
        let header = Header::new(self.pan, Address::COORDINATOR, receiver, sequence);
        let plain = header.emit(frame.body());
        self.seal(plain, header.to)
    }

    /// Expels the devices that associated but never got a lease, as far as events can say so.
    fn drop_unleased(&mut self, now: Instant) {
        while !self.events.is_full()
            && let Some(device) = self.members.sweep(now - self.origin)
        {
            self.expel(device);
            self.report(CoordinatorEvent::Left { device });
        }
    }
}
