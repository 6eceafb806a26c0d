//! What a device does with its radio next.

use micros::{Duration, Instant, count};

use super::Device;
use super::clock::ROUNDING;
use super::link::Stage;
use super::scan::Scan;
use crate::agenda::{Agenda, Decision, MIN_LEAD, Window, is_late};
use crate::params::Windows;
use crate::phy::COMMON_HZ;
use crate::radio::{Command, FrameBytes, Mac, Operation, Outcome, Step};
use crate::service::{Access, Delivery};
use crate::wire::{Address, Body, Header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// Listening for a beacon, by its number.
    Beacon(u32),
    /// Listening in a slot.
    Downlink,
    /// Listening in the CAP or for any beacon, which other work may cut short.
    Listen,
    /// Listening for an acknowledgement.
    Ack,
    SendAck,
    /// Sending in a slot, by its number.
    Uplink(u64),
    /// The next step of CSMA-CA and, once running, its transmission.
    Contend,
    Detect,
}

impl Mac for Device {
    fn poll(&mut self, now: Instant) -> Step {
        self.disturbed = false;
        // An action that turns out to be impossible is off the agenda when it is drawn up again.
        loop {
            let (command, task) = match self.agenda(now).decide() {
                Decision::Sleep(until) => return Step::Sleep { until },
                Decision::Listen(command, task) => (command, task),
                Decision::Act(at, task) => match self.act(at, task) {
                    Some(action) => action,
                    None => continue,
                },
            };
            if let (Task::Beacon(number), Some(tracker)) = (task, &mut self.tracker) {
                tracker.trying = Some(number);
            }
            self.running = Some(task);
            return Step::Run(command);
        }
    }

    fn complete(&mut self, now: Instant, outcome: Outcome<'_>) {
        let heard = self.radio.ended(now, outcome, &mut self.counters);
        match self.running.take() {
            Some(Task::Detect) => self.assessed(outcome == Outcome::Clear, now),
            Some(Task::Contend) => self.transmitted(now),
            _ => {}
        }
        if let Some(heard) = heard.filter(|_| self.link.is_awake()) {
            self.receive(heard, now);
        }
    }

    fn wants_radio(&self) -> bool {
        self.disturbed && self.running == Some(Task::Listen)
    }

    fn has_events(&self) -> bool {
        self.mailbox.has_events()
    }
}

impl Device {
    fn agenda(&mut self, now: Instant) -> Agenda<Task> {
        let mut agenda = Agenda::new(self.radio, now);
        self.pass_beacons(now);
        self.check_ack(now);
        agenda.wake(self.tend_link(now));
        if !self.link.is_awake() {
            return agenda;
        }
        if self.tracker.is_none() && self.scan.is_none() {
            self.scan = Some(Scan::new(self.radio.spreading_factor, now));
        }
        if let Some(scan) = &mut self.scan {
            agenda.listen(scan.window(&self.radio, now), Task::Listen);
            self.plan_lost_beacon(&mut agenda);
            return agenda;
        }
        if self.ack_due.take_if(|ack| is_late(ack.at, now)).is_some() {
            count(&mut self.counters.late);
        }
        if let Some(ack) = self.ack_due {
            agenda.act(ack.at, Task::SendAck);
            return agenda;
        }
        self.plan_contention(now, &mut agenda);
        self.plan_beacon(&mut agenda);
        self.plan_downlink(now, &mut agenda);
        self.plan_uplink(now, &mut agenda);
        self.plan_cap_listening(now, &mut agenda);
        self.plan_feed(now, &mut agenda);
        self.plan_neighbour_scan(now, &mut agenda);
        agenda
    }

    /// Accounts for the beacons that have gone by unheard.
    fn pass_beacons(&mut self, now: Instant) {
        let Some(tracker) = &mut self.tracker else {
            return;
        };
        if tracker.advance(&self.radio, now) {
            count(&mut self.counters.missed_beacons);
            if tracker.is_lost() {
                count(&mut self.counters.sync_losses);
                self.scan = Some(Scan::knowing(&tracker.schedule, false, now));
            }
        }
        if (self.mailbox.settling()).is_some_and(|beacon| beacon < tracker.upcoming) {
            self.mailbox.settle(&[], &mut self.counters);
        }
    }

    fn plan_beacon(&self, agenda: &mut Agenda<Task>) {
        let Some(tracker) = &self.tracker else { return };
        let params = self.params;
        let idle = params.windows == Windows::Measured
            && !params.indirect
            && !params.listen_in_cap
            && (self.member()).is_some_and(|member| member.stage == Stage::Ready)
            && !self.follows_feed
            && self.attempt.is_none()
            && self.mailbox.settling().is_none();
        let number = tracker.next_beacon(idle);
        let window = tracker.beacon_window(number, params.windows);
        agenda.listen(window, Task::Beacon(number));
        if params.windows == Windows::WholeSlot {
            let rest_of_slot = tracker.beacon_window(number - 1, params.windows);
            agenda.listen(rest_of_slot, Task::Downlink);
        }
    }

    /// Between the dwells of a search, the old beacon times cost almost nothing to check. That ends
    /// the search at once if only the link was down.
    fn plan_lost_beacon(&self, agenda: &mut Agenda<Task>) {
        if let Some(tracker) = &self.tracker
            && tracker.clock().is_calibrated()
            && self.member().is_some()
        {
            agenda.listen(
                tracker.beacon_window(tracker.upcoming, Windows::Measured),
                Task::Downlink,
            );
        }
    }

    fn plan_downlink(&self, now: Instant, agenda: &mut Agenda<Task>) {
        let cell = self.member().and_then(|member| member.lease.down);
        let Some((tracker, cell)) = self.tracker.as_ref().zip(cell) else {
            return;
        };
        let first = tracker.schedule.next_slot(cell, tracker.slot_at(now));
        for slot in [first, tracker.schedule.next_slot(cell, first + 1)] {
            let window = tracker.slot_window(slot, self.params.windows);
            agenda.listen(window, Task::Downlink);
        }
    }

    fn plan_uplink(&mut self, now: Instant, agenda: &mut Agenda<Task>) {
        let cell = self.uplink();
        let (Some(tracker), Some(cell), Some(frame)) =
            (&self.tracker, cell, self.mailbox.head(Access::Slot))
        else {
            return;
        };
        let (schedule, clock) = (&tracker.schedule, tracker.clock());
        let affordable = (self.uplink_duty).ready(schedule.payload_airtime(frame.payload.len()));
        let earliest = clock.remote(affordable.max(now) + MIN_LEAD + ROUNDING);
        let slot = schedule.next_slot(cell, schedule.slot_with_frame_after(earliest));
        let at = clock.local(schedule.frame_start(slot));
        // Otherwise a beacon must come first, and it is planned for anyway.
        if tracker.may_send(at)
            && self
                .mailbox
                .can_await(schedule.beacon_of(slot).wrapping_add(1))
        {
            agenda.act(at, Task::Uplink(slot));
        }
    }

    fn plan_cap_listening(&self, now: Instant, agenda: &mut Agenda<Task>) {
        let Some(tracker) = &self.tracker else { return };
        let until = if self.params.listen_in_cap && self.member().is_some() {
            Instant::NEVER
        } else {
            let answer = self.errand.map_or(Instant::ZERO, |it| it.answer_until);
            answer.max(self.reply_until).max(self.broadcast_until)
        };
        if until > now && !self.attempt.is_some_and(|attempt| attempt.awaits_ack()) {
            let clock = tracker.clock();
            let cap = tracker.schedule.cap_at(clock.remote(now));
            let window = Window::common(clock.local(cap.start), clock.local(cap.end).min(until));
            agenda.listen(window, Task::Listen);
        }
    }

    fn plan_feed(&self, now: Instant, agenda: &mut Agenda<Task>) {
        if let Some(tracker) = self.tracker.as_ref().filter(|_| self.follows_feed)
            && !self.attempt.is_some_and(|attempt| attempt.awaits_ack())
        {
            for window in tracker.feed_windows(now) {
                agenda.listen(window, Task::Downlink);
            }
        }
    }

    fn act(&mut self, at: Instant, task: Task) -> Option<(Command, Task)> {
        let (operation, task) = match task {
            Task::Uplink(slot) => return Some((self.send_in_slot(at, slot)?, task)),
            Task::SendAck => (self.send_ack(at)?, task),
            _ => self.contend(at)?,
        };
        Some((self.radio.command(at, COMMON_HZ, operation), task))
    }

    fn send_ack(&mut self, at: Instant) -> Option<Operation> {
        let ack = self.ack_due.take()?;
        let mut frame = ack.header.emit(Body::Ack);
        if !ack.open {
            frame = self.seal(frame)?;
        }
        let airtime = self.tracker.as_ref()?.schedule.airtime(frame.len());
        if !self.common_duty.spend(airtime, Duration::ZERO, at) {
            count(&mut self.counters.duty_deferrals);
            return None;
        }
        Some(Operation::Transmit(frame))
    }

    fn send_in_slot(&mut self, at: Instant, slot: u64) -> Option<Command> {
        let (short, gts) = (self.short()?, self.uplink()?.gts());
        let tracker = self.tracker.as_ref()?;
        let (schedule, hopping) = (tracker.schedule, tracker.hopping);
        let (from, sequence) = (
            Address::Short(short),
            schedule.uplink_sequence(slot, tracker.epoch),
        );
        let header = Header::new(tracker.pan, from, Address::COORDINATOR, sequence);
        let frame = header.emit(Body::Data(&self.mailbox.head(Access::Slot)?.payload));
        let sealed = self.seal(frame);
        let paid = |frame: &FrameBytes| {
            (self.uplink_duty).spend(schedule.airtime(frame.len()), Duration::ZERO, at)
        };
        let Some(frame) = sealed.filter(paid) else {
            // The slot was chosen to be affordable; a refusal must still not be planned again.
            count(&mut self.counters.duty_deferrals);
            self.mailbox.finish(Access::Slot, Delivery::NotSent);
            return None;
        };
        if self.params.beacon_acks {
            let beacon = schedule.beacon_of(slot).wrapping_add(1);
            self.mailbox.await_bit(beacon, schedule.ack_bit(slot, gts));
        } else {
            self.mailbox.finish(Access::Slot, Delivery::Unconfirmed);
        }
        let frequency_hz = schedule.uplink_hz(slot, gts, hopping);
        Some((self.radio).command(at, frequency_hz, Operation::Transmit(frame)))
    }
}
