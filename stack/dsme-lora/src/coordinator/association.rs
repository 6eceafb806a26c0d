//! The coordinator's side of association and GTS allocation: how devices join, get GTSs and leave.

use micros::{Instant, count};

use super::Coordinator;
use super::budget::AirtimePriority;
use super::event::CoordinatorEvent;
use super::queue::{FrameState, QueuedFrame};
use crate::gts::{AllocationError, GtsAllocation, GtsRequirements};
use crate::service::{ExtendedAddress, ShortAddress};
use crate::wire::Address;
use crate::wire::command::{GtsDescriptor, MacCommand};

impl Coordinator<'_> {
    /// Allocates GTSs to a device. They do not expire, however rarely the device uses them. If the
    /// device's present allocation meets the requirements, that allocation is returned.
    pub fn allocate_gts(
        &mut self,
        device: ShortAddress,
        requirements: GtsRequirements,
    ) -> Result<GtsAllocation, AllocationError> {
        let before = self.allocation_of(device);
        let allocation = self.devices.allocate_gts(device, &requirements);
        if self.allocation_of(device) != before {
            self.unbook(device);
        }
        allocation
    }

    /// Returns whether the requirements could be met if the device released its present GTSs.
    pub fn can_allocate_gts(
        &mut self,
        device: ShortAddress,
        requirements: GtsRequirements,
    ) -> bool {
        let allocation = self.allocation_of(device).unwrap_or(GtsAllocation::NONE);
        self.devices.would_fit(allocation, &requirements)
    }

    /// Releases the GTSs that are kept for a device from an earlier association, provided that the
    /// requirements can then be met. Call this before [`Self::allocate_gts`] to get an allocation
    /// that matches the requirements, instead of an old one that exceeds them.
    pub fn release_previous_gts(&mut self, device: ShortAddress, requirements: GtsRequirements) {
        if self.can_allocate_gts(device, requirements) && self.devices.release_unused_gts(device) {
            self.unbook(device);
        }
    }

    /// Ends a device's association, and announces that in the following beacons. Its queued frames
    /// are given up and reported.
    ///
    /// The device may miss those beacons and go on sending. So its short address and GTSs go to
    /// other devices only when it has associated again, or two hours after it was last heard.
    pub fn expel(&mut self, device: ShortAddress) {
        if self.devices.associated_or_joining(device).is_some() {
            self.abandon_frames(device);
        }
        if self.devices.expel(device, self.last_polled - self.origin) {
            self.announce_expulsion(device);
        }
    }

    /// Returns the extended address of an associated device.
    pub fn extended_address_of(&self, device: ShortAddress) -> Option<ExtendedAddress> {
        self.devices.get(device).map(|entry| entry.address)
    }

    /// Returns the short address that is reserved for a device, even if it has no keys yet.
    pub fn short_address_of(&self, address: ExtendedAddress) -> Option<ShortAddress> {
        self.devices.find(address)
    }

    /// Returns the GTSs of an associated device, if it has been allocated any.
    pub fn allocation_of(&self, device: ShortAddress) -> Option<GtsAllocation> {
        self.devices.get(device)?.current_allocation()
    }

    /// Returns whether the coordinator accepts association requests. It does so only while it has
    /// airtime for the frames that follow a request.
    ///
    /// No request is accepted in the first beacon interval: a device that received a beacon before
    /// the restart may use its old short address in the CAP until that beacon's interval ends.
    pub(super) fn permits_association(&self, last_beacon: u32, at: Instant) -> bool {
        let reserve = self
            .budget
            .downlink_reserve(self.devices.downlink_count(), at);
        last_beacon > 0
            && self
                .budget
                .allows(AirtimePriority::Association, reserve, at)
    }

    /// Reserves a short address and queues the response. Returns whether to acknowledge the
    /// request.
    pub(super) fn handle_association_request(
        &mut self,
        address: ExtendedAddress,
        at: Instant,
    ) -> bool {
        let last_beacon = self.next_beacon.number.saturating_sub(1);
        if !self.permits_association(last_beacon, at)
            || self.queue.is_full()
            || self.events.is_full()
        {
            count(&mut self.counters.refused_associations);
            return false;
        }
        self.budget.record_association(at);
        let short = self.devices.reserve(address, at - self.origin);
        match short {
            // In a secured network the association starts with the first frame under a new key.
            Some(_) if self.schedule.config().secured => {}
            Some(device) => {
                self.devices.associate(device, at - self.origin);
                self.start_association(device, address);
            }
            None => count(&mut self.counters.refused_associations),
        }
        let response = MacCommand::AssociationResponse(short);
        self.queue_command(Address::Extended(address), response)
    }

    /// Reports a new association, and gives up the CAP frames of the device's previous one.
    pub(super) fn start_association(&mut self, device: ShortAddress, address: ExtendedAddress) {
        let stale = self.queue.waiting_for(Address::Short(device));
        stale
            .filter(|it| it.is_cap())
            .for_each(QueuedFrame::abandon);
        self.next_beacon.remove_expelled(device);
        count(&mut self.counters.associations);
        self.push_event(CoordinatorEvent::Associated { device, address });
    }

    /// Queues the response to a GTS request. Returns whether to acknowledge the request.
    ///
    /// The GTSs were chosen when the upper layer asked for the allocation, so the handshake only
    /// confirms them.
    pub(super) fn handle_gts_request(
        &mut self,
        device: ShortAddress,
        descriptor: GtsDescriptor,
    ) -> bool {
        let gts =
            (self.devices.get(device)).and_then(|it| it.allocation.exclusive(descriptor.direction));
        let is_allocated = gts.is_some_and(|gts| {
            descriptor == gts.descriptor(&self.schedule, descriptor.direction, descriptor.allocate)
        });
        if is_allocated && !descriptor.allocate {
            self.devices.release_gts(device, descriptor.direction);
            self.unbook(device);
        }
        let response = MacCommand::GtsResponse {
            device,
            gts: descriptor,
            granted: is_allocated || !descriptor.allocate,
        };
        self.queue_command(Address::BROADCAST, response)
    }

    /// Frees a device's entry. Returns whether to acknowledge the notification.
    pub(super) fn handle_disassociation(&mut self, address: ExtendedAddress) -> bool {
        let Some(device) = self.devices.find(address) else {
            return true;
        };
        if self.devices.get(device).is_some() && !self.push_event(CoordinatorEvent::Left { device })
        {
            return false;
        }
        self.abandon_frames(device);
        self.devices.free(device);
        true
    }

    /// Expels the devices that have been silent for too long without getting a GTS allocation. It
    /// stops early if the event queue is full.
    pub(super) fn expel_unallocated(&mut self, now: Instant) {
        while !self.events.is_full()
            && let Some(device) = self.devices.next_timed_out(now - self.origin)
        {
            self.expel(device);
            self.push_event(CoordinatorEvent::Left { device });
        }
    }

    /// Counts a frame from a device that is not associated, and lists its short address as expelled
    /// in the coming beacons.
    pub(super) fn reject_unknown_device(&mut self, source: Address) {
        count(&mut self.counters.strangers);
        if let Address::Short(short) = source {
            self.announce_expulsion(short);
        }
    }

    /// Queues a MAC command for the CAP, unless the same one is already waiting. Returns false if
    /// the queue is full.
    fn queue_command(&mut self, to: Address, command: MacCommand) -> bool {
        let command = Some(command);
        if let Some(same) = self.queue.waiting_for(to).find(|it| it.command == command) {
            same.state = FrameState::Cap(None);
            return true;
        }
        let frame = QueuedFrame {
            destination: to,
            command,
            state: FrameState::Cap(None),
            is_unsecured: self.schedule.config().secured && to != Address::BROADCAST,
            ..QueuedFrame::EMPTY
        };
        self.queue.push(frame).is_ok()
    }

    fn abandon_frames(&mut self, device: ShortAddress) {
        (self.queue.waiting_for(Address::Short(device))).for_each(QueuedFrame::abandon);
    }
}
