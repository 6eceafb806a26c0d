//! Checks the frames that a device receives, and dispatches them.

use micros::{Instant, count};

use super::association::AssociationState;
use super::clock::SyncPoint;
use super::keys::KeyState;
use super::mailbox::StoredEvent;
use super::scan::Scan;
use super::tracker::BeaconTracker;
use super::{Device, LossReason};
use crate::csma::{PendingAck, REPLY_WAIT_PERIODS};
use crate::gts::GtsAllocation;
use crate::radio::{FrameBytes, LinkQuality};
use crate::schedule::Schedule;
use crate::scheduler::ReceivedFrame;
use crate::service::{ChannelAccess, ShortAddress};
use crate::superframe::SuperframeConfig;
use crate::wire::beacon::{Beacon, Element, contains_address};
use crate::wire::command::MacCommand;
use crate::wire::{Address, Body, Frame, Header};

impl Device {
    /// Unsecures a received frame, and handles it as a beacon or as an addressed frame.
    pub(super) fn receive(&mut self, heard: ReceivedFrame<'_>, now: Instant) {
        self.prefer_newer_site_epoch(&heard, now);
        let buffer = &mut FrameBytes::new();
        let (frame, proven) = match (heard.frame, self.secured) {
            (Frame::Secured(sealed), true) => match self.unsecure_frame(&sealed, buffer) {
                Some(opened) => opened,
                None => return,
            },
            (Frame::Beacon(_), true) => return count(&mut self.counters.unauthentic),
            (frame, secured) => (frame, !secured),
        };
        match frame {
            Frame::Beacon(beacon) if self.synchronise(&beacon, proven, &heard) => {
                if proven {
                    self.handle_beacon(&beacon, heard.quality, now);
                } else if let Frame::Secured(sealed) = heard.frame {
                    self.keys = KeyState::Pending(sealed.bytes.iter().copied().collect());
                }
            }
            Frame::Addressed(header, body) if self.is_for_me(&header) => {
                self.receive_addressed(header, body, !proven, &heard, now);
            }
            _ => {}
        }
    }

    /// Updates the clock from a beacon. Returns whether the beacon continues those received before.
    ///
    /// An acceptable beacon that does not continue them ends the association, and the device tracks
    /// its network from then on.
    fn synchronise(
        &mut self,
        beacon: &Beacon<'_>,
        proven: bool,
        heard: &ReceivedFrame<'_>,
    ) -> bool {
        let tracked = self.tracker.as_ref();
        let same_pan = tracked.is_none_or(|tracker| tracker.pan_id == beacon.pan_id);
        // A false gateway can use the true one's PAN ID, so a scan for another network also
        // compares the epoch.
        let same_start = tracked.is_none_or(|tracker| tracker.epoch == beacon.epoch);
        let accepted = |scan: Scan| scan.accepts(same_pan, same_start);
        if !self.scan.map_or(same_pan, accepted) {
            return false;
        }
        // A full beacon may omit the site epoch, so only a new network has to show it.
        let is_tracked = tracked.is_some() && same_pan && same_start;
        if !is_tracked && beacon.site_status().epoch < self.site_epoch {
            count(&mut self.counters.outdated_beacons);
            return false;
        }
        let orders = SuperframeConfig {
            spreading_factor: self.radio.spreading_factor,
            secured: self.secured,
            ..beacon.config
        };
        // No coordinator runs for 2^31 multi-superframes, and the slot arithmetic relies on that.
        let plausible = |_: &Schedule| beacon.number >> (31 - (orders.bo - orders.mo)) == 0;
        let Some(schedule) = Schedule::in_region(orders, self.radio.region)
            .ok()
            .filter(plausible)
        else {
            count(&mut self.counters.malformed);
            return false;
        };
        count(&mut self.counters.beacons);
        let fix = SyncPoint {
            local: heard.end,
            remote: schedule.beacon_start(beacon.number) + schedule.airtime(heard.len),
        };
        let searched = self.scan.take().is_some();
        let same = (proven || !self.has_keys())
            && (self.tracker.as_mut()).is_some_and(|it| it.handle_beacon(beacon, schedule, fix));
        if !same {
            self.end_association(LossReason::CoordinatorChanged);
            self.tracker = Some(BeaconTracker::new(beacon, schedule, fix));
        } else if searched {
            self.announce_ready();
        }
        same
    }

    /// Takes UTC from a trusted beacon, once the clock's rate has been measured.
    pub(super) fn update_utc(&mut self, beacon: &Beacon<'_>) {
        let tracker = self
            .tracker
            .as_ref()
            .filter(|it| it.clock().is_calibrated());
        if let Some((tracker, utc)) = tracker.zip(beacon.utc()) {
            let start = tracker.schedule.beacon_start(beacon.number);
            self.utc = Some(tracker.clock().to_utc(start, utc));
        }
    }

    /// Acts on the content of a trusted beacon.
    fn handle_beacon(&mut self, beacon: &Beacon<'_>, quality: LinkQuality, now: Instant) {
        let lease = self.allocation();
        let Some(tracker) = &mut self.tracker else {
            return;
        };
        let (schedule, clock) = (tracker.schedule, *tracker.clock());
        tracker.skip_idle_beacons(lease.unwrap_or(GtsAllocation::NONE));
        if beacon.broadcast_pending && self.params.indirect {
            self.broadcast_until = tracker.after_periods(now, REPLY_WAIT_PERIODS);
        }
        let start = schedule.beacon_start(beacon.number);
        self.update_utc(beacon);
        let Some(short) = self.short_address() else {
            return;
        };
        let (mut acks, mut expelled): (&[u8], _) = (&[], false);
        for element in beacon.elements() {
            match element {
                Element::Acks(bitmap) if self.mailbox.ack_beacon() == Some(beacon.number) => {
                    acks = bitmap;
                }
                Element::Expelled(addresses) => expelled |= contains_address(addresses, short),
                Element::Rekey { index, beacons } => {
                    self.handle_key_announcement(
                        index,
                        schedule.beacon_interval() * beacons.into(),
                    );
                }
                Element::Payload(to, payload) if to == short || to == ShortAddress::BROADCAST => {
                    let counters = &mut self.counters;
                    (self.mailbox).deliver(
                        payload,
                        ChannelAccess::Beacon,
                        to != short,
                        quality,
                        counters,
                    );
                }
                _ => {}
            }
        }
        self.handle_site_status(beacon.site_status(), schedule.beacon_interval(), now);
        if self.mailbox.handle_ack_bitmap(acks, &mut self.counters) {
            self.confirm_association(clock.local(start - schedule.beacon_interval()));
        }
        if expelled {
            self.end_association(LossReason::Expelled);
        }
        self.poll_coordinator(
            self.params.indirect && contains_address(beacon.pending_addresses, short),
            now,
        );
    }

    /// Returns whether a header claims to be from the coordinator, and is for this device or for
    /// all.
    pub(super) fn is_for_me(&self, header: &Header) -> bool {
        let addressed = match header.destination {
            Address::Extended(address) => address == self.address,
            Address::Short(short) => {
                short == ShortAddress::BROADCAST || Some(short) == self.short_address()
            }
        };
        // Only an association response has two extended addresses.
        let extended = matches!(
            (header.source, header.destination),
            (Address::Extended(_), Address::Extended(_))
        );
        addressed
            && (header.source == Address::COORDINATOR || extended)
            && self.tracking().is_some_and(|it| it.pan_id == header.pan_id)
    }

    /// Handles a data, acknowledgement or command frame, and schedules its acknowledgement.
    fn receive_addressed(
        &mut self,
        header: Header,
        body: Body<'_>,
        open: bool,
        heard: &ReceivedFrame<'_>,
        now: Instant,
    ) {
        let Some(tracker) = self.tracking() else {
            return;
        };
        let mine = header.destination != Address::BROADCAST;
        let response = matches!(body, Body::Command(MacCommand::AssociationResponse(_)));
        if header.source != Address::COORDINATOR && !response {
            return;
        }
        // The last, unsecured frame of a handshake comes again if its acknowledgement was lost.
        let repeated = matches!(body, Body::Data(_)) && self.is_duplicate(&header, now);
        if open && (!mine || self.has_keys() && !repeated) {
            return count(&mut self.counters.unauthentic);
        }
        let ack_at = heard.end + tracker.schedule.turnaround();
        let access = match tracker.schedule.gts_of_slot(tracker.slot_at(heard.end)) {
            Some(_) => ChannelAccess::Slot,
            None => ChannelAccess::Cap,
        };
        let may_ack = mine && access == ChannelAccess::Cap && tracker.may_send(ack_at);
        if may_ack {
            self.open_follow_up_window(now);
        }
        match body {
            Body::Ack if mine => return self.handle_ack(header.sequence, now),
            Body::Ack => return,
            Body::Command(command) => self.handle_response(command, header.source, now),
            Body::Data(_) if repeated => count(&mut self.counters.duplicates),
            Body::Data(payload) => {
                let len = payload.len() as u8;
                let note = match open {
                    true => StoredEvent::Unsecured(len),
                    false => StoredEvent::Received {
                        len,
                        access,
                        broadcast: !mine,
                        quality: heard.quality,
                    },
                };
                if !self.receive_data(&header, payload, access, note, now) {
                    return;
                }
            }
        }
        if header.ack_request && may_ack {
            let header = Header::new(
                header.pan_id,
                header.destination,
                Address::COORDINATOR,
                header.sequence,
            );
            self.pending_ack = Some(PendingAck {
                at: ack_at,
                header,
                is_unsecured: open,
            });
        }
    }

    fn is_duplicate(&self, header: &Header, now: Instant) -> bool {
        self.association().is_some_and(|member| {
            let (sequence, repeats_until) = member.last_received;
            header.ack_request && header.sequence == sequence && now < repeats_until
        })
    }

    /// Stores a payload for the upper layer, and keeps listening if more frames are pending.
    /// Returns whether there was room.
    fn receive_data(
        &mut self,
        header: &Header,
        payload: &[u8],
        access: ChannelAccess,
        note: StoredEvent,
        now: Instant,
    ) -> bool {
        let (AssociationState::Associated(member), Some(tracker)) =
            (&mut self.state, &self.tracker)
        else {
            return false;
        };
        let broadcast = header.destination == Address::BROADCAST;
        if !self
            .mailbox
            .push_event_with_payload(note, payload, &mut self.counters)
        {
            return false;
        }
        if header.ack_request {
            // The coordinator cannot send 256 other frames in this time, so the number cannot wrap.
            let until = tracker.after_periods(now, 2 * REPLY_WAIT_PERIODS);
            member.last_received = (header.sequence, until);
        }
        if access == ChannelAccess::Cap {
            let listening = match broadcast {
                true => &mut self.broadcast_until,
                false => &mut self.reply_until,
            };
            *listening = match header.frame_pending {
                true => tracker.after_periods(now, REPLY_WAIT_PERIODS),
                false => Instant::ZERO,
            };
        }
        true
    }
}
