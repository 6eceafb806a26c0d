//! Sends multicast frames, using only the airtime that other traffic does not need.

use micros::{Duration, Instant};

use super::Coordinator;
use super::budget::AirtimePriority;
use super::queue::FrameState;
use super::task::RadioTask;
use crate::radio::FrameBytes;
use crate::scheduler::{MIN_LEAD_TIME, RadioScheduler};
use crate::service::{SendError, ShortAddress, TxStatus};
use crate::wire::security::GROUP_KEY_OVERHEAD;
use crate::wire::{Address, Header};

/// The number of multicast frames that can wait. A further one is refused.
const MAX_MULTICAST_FRAMES: usize = 10;

impl Coordinator<'_> {
    /// Queues a broadcast for the devices that have [multicast
    /// reception](crate::Device::set_multicast_reception) on.
    pub fn send_multicast(&mut self, payload: &[u8]) -> Result<(), SendError> {
        if self.multicast_backlog() >= MAX_MULTICAST_FRAMES {
            return Err(SendError::QueueFull);
        }
        self.has_new_work = true;
        (self.enqueue(
            ShortAddress::BROADCAST,
            FrameState::Multicast,
            payload,
            false,
        ))
        .map(drop)
    }

    /// Returns the number of multicast frames that wait to be sent.
    pub fn multicast_backlog(&self) -> usize {
        let frames = self.queue.frames().iter();
        frames
            .filter(|frame| frame.state == FrameState::Multicast)
            .count()
    }

    /// Returns the airtime of a full multicast frame, and the mean time between such frames if only
    /// beacons are sent besides.
    pub fn multicast_pace(&self) -> (Duration, Duration) {
        let airtime = self.schedule.max_frame_airtime();
        let refill_time = self.budget.time_to_accumulate(airtime);
        (airtime, refill_time.max(self.schedule.multicast_spacing()))
    }

    /// Returns the queue index and airtime of the oldest multicast frame.
    fn next_multicast(&self) -> Option<(usize, Duration)> {
        let frames = self.queue.frames();
        let index = frames
            .iter()
            .position(|it| it.state == FrameState::Multicast)?;
        let len = frames[index].frame_len() + self.schedule.if_secured(GROUP_KEY_OVERHEAD);
        Some((index, self.schedule.airtime(len)))
    }

    /// Offers the scheduler the next multicast frame, at the first time in a burst at which there
    /// is airtime for it.
    pub(super) fn plan_multicast(&self, now: Instant, scheduler: &mut RadioScheduler<RadioTask>) {
        let Some((_, airtime)) = self.next_multicast() else {
            return;
        };
        let devices = self.devices.downlink_count();
        let wait = self.budget.wait_for_multicast(airtime, devices, now);
        let earliest = now + wait.max(MIN_LEAD_TIME) - self.origin;
        scheduler.offer_action(
            self.origin + self.schedule.next_multicast_start(earliest),
            RadioTask::Multicast,
        );
    }

    /// Builds the next multicast frame and charges its airtime.
    pub(super) fn transmit_multicast(&mut self, at: Instant) -> Option<FrameBytes> {
        let (index, airtime) = self.next_multicast()?;
        let frame = &mut self.queue.frames_mut()[index];
        if !self.budget.try_spend(AirtimePriority::Data, airtime, at) {
            frame.abandon();
            return None;
        }
        frame.state = FrameState::Done(TxStatus::Unconfirmed);
        let sequence = self.sequences.next(false);
        let header = Header::new(
            self.pan_id,
            Address::COORDINATOR,
            frame.destination,
            sequence,
        );
        let plain = header.emit(frame.body());
        self.secure_frame(plain, header.destination)
    }
}
