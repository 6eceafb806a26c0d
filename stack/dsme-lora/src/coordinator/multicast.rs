//! Sending the feed, with the airtime that nobody else needs.

use micros::{Duration, Instant};

use super::Coordinator;
use super::budget::AirtimePriority;
use super::radio_tasks::RadioTask;
use super::queue::FrameState;
use crate::scheduler::{RadioScheduler, MIN_LEAD_TIME};
use crate::radio::FrameBytes;
use crate::service::{TxStatus, SendError, ShortAddress};
use crate::wire::security::GROUP_KEY_OVERHEAD;
use crate::wire::{Address, Header};

/// Frames that wait. A further one is refused.
const MAX_BACKLOG: usize = 10;

impl Coordinator<'_> {
    /// Queues a broadcast for the devices that [follow the feed](crate::Device::follow_feed).
    pub fn send_multicast(&mut self, payload: &[u8]) -> Result<(), SendError> {
        if self.multicast_backlog() >= MAX_BACKLOG {
            return Err(SendError::QueueFull);
        }
        self.has_new_work = true;
        (self.enqueue(ShortAddress::BROADCAST, FrameState::Multicast, payload, false)).map(drop)
    }

    /// Frames of the feed that have not left.
    pub fn multicast_backlog(&self) -> usize {
        let frames = self.queue.frames().iter();
        frames.filter(|frame| frame.state == FrameState::Multicast).count()
    }

    /// The airtime of a full frame of the feed, and the mean time between such frames if nothing
    /// but beacons is sent besides.
    pub fn multicast_pace(&self) -> (Duration, Duration) {
        let airtime = self.schedule.max_frame_airtime();
        let earning = self.budget.time_to_save(airtime);
        (airtime, earning.max(self.schedule.multicast_spacing()))
    }

    /// The first frame of the feed, and its airtime.
    fn next_multicast(&self) -> Option<(usize, Duration)> {
        let frames = self.queue.frames();
        let index = frames.iter().position(|it| it.state == FrameState::Multicast)?;
        let len = frames[index].frame_len() + self.schedule.if_secured(GROUP_KEY_OVERHEAD);
        Some((index, self.schedule.airtime(len)))
    }

    pub(super) fn plan_multicast(&self, now: Instant, agenda: &mut RadioScheduler<RadioTask>) {
        let Some((_, airtime)) = self.next_multicast() else {
            return;
        };
        let devices = self.devices.allocator.downlink_count();
        let wait = self.budget.wait_for_multicast(airtime, devices, now);
        let earliest = now + wait.max(MIN_LEAD_TIME) - self.origin;
        agenda.offer_action(self.origin + self.schedule.next_multicast_start(earliest), RadioTask::Multicast);
    }

    pub(super) fn transmit_multicast(&mut self, at: Instant) -> Option<FrameBytes> {
        let (index, airtime) = self.next_multicast()?;
        let frame = &mut self.queue.frames_mut()[index];
        if !self.budget.try_spend(AirtimePriority::Data, airtime, at) {
            frame.abandon();
            return None;
        }
        frame.state = FrameState::Done(TxStatus::Unconfirmed);
        let sequence = self.sequences.next(false);
        let header = Header::new(self.pan_id, Address::COORDINATOR, frame.destination, sequence);
        let plain = header.emit(frame.body());
        self.secure_frame(plain, header.destination)
    }
}
