//! Sending the feed, with the airtime that nobody else needs.

use micros::{Duration, Instant};

use super::Coordinator;
use super::budget::Claim;
use super::plan::Task;
use super::queue::State;
use crate::agenda::{Agenda, MIN_LEAD};
use crate::radio::FrameBytes;
use crate::service::{Delivery, SendError, Short};
use crate::wire::security::GROUP_OVERHEAD;
use crate::wire::{Address, Header};

/// Frames that wait. A further one is refused.
const BACKLOG: usize = 10;

impl Coordinator<'_> {
    /// Queues a broadcast for the devices that [follow the feed](crate::Device::follow_feed).
    pub fn feed(&mut self, payload: &[u8]) -> Result<(), SendError> {
        if self.feed_backlog() >= BACKLOG {
            return Err(SendError::Full);
        }
        self.disturbed = true;
        (self.enqueue(Short::BROADCAST, State::Feed, payload, false)).map(drop)
    }

    /// Frames of the feed that have not left.
    pub fn feed_backlog(&self) -> usize {
        let frames = self.queue.frames().iter();
        frames.filter(|frame| frame.state == State::Feed).count()
    }

    /// The airtime of a full frame of the feed, and the mean time between such frames if nothing
    /// but beacons is sent besides.
    pub fn feed_pace(&self) -> (Duration, Duration) {
        let airtime = self.schedule.longest_airtime();
        let earning = self.budget.time_to_save(airtime);
        (airtime, earning.max(self.schedule.feed_spacing()))
    }

    /// The first frame of the feed, and its airtime.
    fn next_feed(&self) -> Option<(usize, Duration)> {
        let frames = self.queue.frames();
        let index = frames.iter().position(|it| it.state == State::Feed)?;
        let len = frames[index].frame_len() + self.schedule.if_secured(GROUP_OVERHEAD);
        Some((index, self.schedule.airtime(len)))
    }

    pub(super) fn plan_feed(&self, now: Instant, agenda: &mut Agenda<Task>) {
        let Some((_, airtime)) = self.next_feed() else {
            return;
        };
        let devices = self.members.allocator.downlinks();
        let wait = self.budget.wait_for_feed(airtime, devices, now);
        let earliest = now + wait.max(MIN_LEAD) - self.origin;
        agenda.act(self.origin + self.schedule.feed_after(earliest), Task::Feed);
    }

    pub(super) fn send_feed(&mut self, at: Instant) -> Option<FrameBytes> {
        let (index, airtime) = self.next_feed()?;
        let frame = &mut self.queue.frames_mut()[index];
        if !self.budget.spend(Claim::Data, airtime, at) {
            frame.abandon();
            return None;
        }
        frame.state = State::Done(Delivery::Unconfirmed);
        let sequence = self.sequences.next(false);
        let header = Header::new(self.pan, Address::COORDINATOR, frame.to, sequence);
        let plain = header.emit(frame.body());
        self.seal(plain, header.to)
    }
}
