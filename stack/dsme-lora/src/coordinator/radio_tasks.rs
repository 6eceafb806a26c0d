//! Drives the coordinator's radio: plans the next task at each poll, and dispatches its outcome.

use micros::{Instant, count};

use super::budget::AirtimePriority;
use super::queue::FrameState;
use super::{Coordinator, CoordinatorEvent};
use crate::phy::lock_time;
use crate::radio::{FrameBytes, Mac, Operation, Outcome, Step};
use crate::scheduler::{Channel, Decision, RadioScheduler, RxWindow, is_late};
use crate::service::TxStatus;
use crate::wire::{Address, Body, Header};

/// The purpose of a radio command. It tells the coordinator how to handle the outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RadioTask {
    /// Sending a beacon.
    Beacon,
    /// Listening in the CAP, which other work may cut short.
    ListenInCap,
    /// Listening for an acknowledgement.
    AwaitAck,
    /// Sending an acknowledgement.
    SendAck,
    /// Sending in the CAP.
    SendInCap,
    /// Listening in an uplink slot, given with its GTS index.
    Uplink { slot: u64, gts: u16 },
    /// Sending the frame at this index of the queue in its downlink slot.
    Downlink(usize),
    /// Sending a multicast frame.
    Multicast,
    /// Listening for another coordinator's beacon.
    Neighbour,
}

impl Mac for Coordinator<'_> {
    fn poll(&mut self, now: Instant) -> Step {
        (self.has_new_work, self.last_polled) = (false, now);
        // An action that turns out to be impossible changes the state, so the next plan leaves it
        // out.
        loop {
            let (command, task) = match self.plan(now).decide() {
                Decision::Sleep(until) => return Step::Sleep { until },
                Decision::Listen(command, task) => (command, task),
                Decision::Execute(at, task) => {
                    match self.prepare_frame(at, task).map(Operation::Transmit) {
                        Some(operation) => {
                            (self.radio.command(at, Channel::Common, operation), task)
                        }
                        None => continue,
                    }
                }
            };
            self.running = Some(task);
            return Step::Run(command);
        }
    }

    fn complete(&mut self, now: Instant, outcome: Outcome<'_>) {
        self.last_polled = now;
        let heard = self.radio.handle_outcome(now, outcome, &mut self.counters);
        let task = self.running.take();
        match (task, heard) {
            (Some(RadioTask::Beacon), _) => self.expel_unallocated(now),
            (Some(RadioTask::SendInCap), _) => self.handle_cap_sent(now),
            (Some(RadioTask::Uplink { slot, gts }), Some(heard)) => {
                self.receive_in_slot(&heard, slot, gts)
            }
            (Some(RadioTask::ListenInCap | RadioTask::AwaitAck), Some(heard)) => {
                self.receive_in_cap(&heard)
            }
            (Some(RadioTask::Neighbour), Some(heard)) => self.handle_neighbour_frame(&heard, now),
            _ => {}
        }
        if task == Some(RadioTask::ListenInCap) {
            self.steer(now);
        }
    }

    fn wants_radio(&self) -> bool {
        self.has_new_work && self.running == Some(RadioTask::ListenInCap)
    }

    fn has_events(&self) -> bool {
        !self.events.is_empty() || self.queue.next_finished().is_some()
    }
}

impl Coordinator<'_> {
    /// Offers everything that the radio could do next to a new scheduler.
    fn plan(&mut self, now: Instant) -> RadioScheduler<RadioTask> {
        let mut agenda = RadioScheduler::new(self.radio, now);
        self.plan_beacon(now, &mut agenda);
        if self
            .pending_ack
            .take_if(|ack| is_late(ack.at, now))
            .is_some()
        {
            count(&mut self.counters.late);
        }
        if let Some(ack) = self.pending_ack {
            agenda.offer_action(ack.at, RadioTask::SendAck);
            return agenda;
        }
        let awaiting_ack = self.plan_contention(now, &mut agenda);
        self.queue.remove_unreported();
        self.plan_downlink(now, &mut agenda);
        let cap = self.schedule.cap_at(now - self.origin);
        if !awaiting_ack {
            let window = RxWindow::common(self.origin + cap.start, self.origin + cap.end);
            agenda.offer_window(window, RadioTask::ListenInCap);
            self.plan_multicast(now, &mut agenda);
        }
        self.plan_neighbours(now, &mut agenda);
        self.plan_uplink(now, self.schedule.slot_at(cap.start), &mut agenda);
        agenda
    }

    /// Offers the next beacon, skipping those whose time has passed.
    fn plan_beacon(&mut self, now: Instant, agenda: &mut RadioScheduler<RadioTask>) {
        let start = |number| self.origin + self.schedule.beacon_start(number);
        while is_late(start(self.next_beacon.number), now) && self.next_beacon.number < u32::MAX {
            count(&mut self.counters.missed_beacons);
            self.next_beacon.advance_to(self.next_beacon.number + 1);
        }
        agenda.offer_action(start(self.next_beacon.number), RadioTask::Beacon);
    }

    /// Offers the earliest booked downlink frame. Frames whose slot has passed are booked again.
    fn plan_downlink(&mut self, now: Instant, agenda: &mut RadioScheduler<RadioTask>) {
        loop {
            self.book(now);
            let frames = self.queue.frames().iter().enumerate();
            let booked = frames.filter_map(|(index, frame)| match frame.state {
                FrameState::Booked { slot, .. } => Some((slot, index)),
                _ => None,
            });
            let Some((slot, index)) = booked.min() else {
                return;
            };
            let at = self.origin + self.schedule.frame_start(slot);
            if !is_late(at, now) {
                return agenda.offer_action(at, RadioTask::Downlink(index));
            }
            count(&mut self.counters.late);
            self.unbook(self.queue.frames()[index].short_address());
        }
    }

    /// Offers the first allocated uplink slot before slot `until`.
    fn plan_uplink(&self, now: Instant, until: u64, agenda: &mut RadioScheduler<RadioTask>) {
        let schedule = &self.schedule;
        let length = schedule.guard() * 2 + lock_time(self.radio.spreading_factor);
        for slot in schedule.slot_at(now - self.origin)..until {
            let Some(gts) = self.devices.allocator.uplink_gts_of_slot(slot) else {
                continue;
            };
            let open = self.origin + schedule.slot_start(slot);
            let window = RxWindow {
                open,
                close: open + length,
                channel: Channel::Uplink(schedule.uplink_hz(slot, gts, self.neighbours.hopping)),
            };
            if self.radio.listen_start(window, now).is_some() {
                return agenda.offer_window(window, RadioTask::Uplink { slot, gts });
            }
        }
    }

    /// Builds the frame of a transmitting task. Returns `None` if it is not to be sent after all.
    fn prepare_frame(&mut self, at: Instant, task: RadioTask) -> Option<FrameBytes> {
        match task {
            RadioTask::Beacon => {
                let (number, it) = (self.next_beacon.number, &mut self.neighbours);
                if it
                    .overlap
                    .should_skip_beacon((number, at), it.placement, &self.counters)
                {
                    self.next_beacon.advance_to(number.saturating_add(1));
                    return None;
                }
                self.compose_beacon(at)
            }
            RadioTask::SendAck => self.send_ack(at),
            RadioTask::Downlink(index) => self.send_in_slot(at, index),
            RadioTask::Multicast => self.transmit_multicast(at),
            _ => self.transmit_in_cap(at),
        }
    }

    fn send_ack(&mut self, at: Instant) -> Option<FrameBytes> {
        let ack = self.pending_ack.take()?;
        let mut frame = ack.header.emit(Body::Ack);
        if !ack.is_unsecured {
            frame = self.secure_frame(frame, ack.header.destination)?;
        }
        let paid =
            (self.budget).try_spend(AirtimePriority::Ack, self.schedule.airtime(frame.len()), at);
        if !paid {
            count(&mut self.counters.duty_deferrals);
        }
        paid.then_some(frame)
    }

    fn send_in_slot(&mut self, at: Instant, index: usize) -> Option<FrameBytes> {
        let frame = &mut self.queue.frames_mut()[index];
        let (receiver, len) = match frame.is_slot_broadcast {
            true => (
                Address::BROADCAST,
                frame.payload.len() + super::KEY_INDEX_LEN,
            ),
            false => (frame.destination, frame.payload.len()),
        };
        if !(self.budget).try_spend(
            AirtimePriority::Booked,
            self.schedule.payload_airtime(len),
            at,
        ) {
            count(&mut self.counters.duty_deferrals);
            let to = frame.short_address();
            self.unbook(to);
            return None;
        }
        frame.state = FrameState::Done(TxStatus::Unconfirmed);
        let sequence = self.sequences.next(false);
        let header = Header::new(self.pan_id, Address::COORDINATOR, receiver, sequence);
        let plain = header.emit(frame.body());
        self.secure_frame(plain, header.destination)
    }

    /// Expels the devices that have timed out without an allocation, as long as there is room for
    /// their events.
    fn expel_unallocated(&mut self, now: Instant) {
        while !self.events.is_full()
            && let Some(device) = self.devices.next_timed_out(now - self.origin)
        {
            self.expel(device);
            self.push_event(CoordinatorEvent::Left { device });
        }
    }
}
