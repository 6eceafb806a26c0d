//! Checks the frames that a device receives, and dispatches them.

use micros::{Instant, count};

use super::Device;
use super::association::AssociationState;
use super::keys::KeyState;
use super::queues::StoredEvent;
use crate::csma::{PendingAck, REPLY_WAIT_PERIODS};
use crate::radio::FrameBytes;
use crate::scheduler::ReceivedFrame;
use crate::service::{ChannelAccess, ShortAddress};
use crate::wire::command::MacCommand;
use crate::wire::{Address, Body, Frame, Header};

impl Device {
    /// Unsecures a received frame, and handles it as a beacon or as an addressed frame.
    pub(super) fn receive(&mut self, received: ReceivedFrame<'_>, now: Instant) {
        self.prefer_newer_site_epoch(&received, now);
        let buffer = &mut FrameBytes::new();
        let (frame, is_trusted) = match (received.frame, self.secured) {
            (Frame::Secured(secured_frame), true) => {
                match self.unsecure_frame(&secured_frame, buffer) {
                    Some(unsecured) => unsecured,
                    None => return,
                }
            }
            (Frame::Beacon(_), true) => return count(&mut self.counters.unauthentic),
            (frame, secured) => (frame, !secured),
        };
        match frame {
            Frame::Beacon(beacon) if self.synchronise(&beacon, is_trusted, &received) => {
                if is_trusted {
                    self.handle_beacon(&beacon, received.quality, now);
                } else if let Frame::Secured(secured_frame) = received.frame {
                    self.keys = KeyState::Pending(secured_frame.bytes.iter().copied().collect());
                }
            }
            Frame::Addressed(header, body) if self.is_for_me(&header) => {
                self.receive_addressed(header, body, !is_trusted, &received, now);
            }
            _ => {}
        }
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
        is_unsecured: bool,
        received: &ReceivedFrame<'_>,
        now: Instant,
    ) {
        let Some(tracker) = self.tracking() else {
            return;
        };
        let is_unicast = header.destination != Address::BROADCAST;
        let response = matches!(body, Body::Command(MacCommand::AssociationResponse(_)));
        if header.source != Address::COORDINATOR && !response {
            return;
        }
        // The last, unsecured frame of a handshake comes again if its acknowledgement was lost.
        let is_duplicate = matches!(body, Body::Data(_)) && self.is_duplicate(&header, now);
        if is_unsecured && (!is_unicast || self.has_keys() && !is_duplicate) {
            return count(&mut self.counters.unauthentic);
        }
        let ack_at = received.end + tracker.schedule.turnaround();
        let access = match tracker.schedule.gts_of_slot(tracker.slot_at(received.end)) {
            Some(_) => ChannelAccess::Slot,
            None => ChannelAccess::Cap,
        };
        let may_ack = is_unicast && access == ChannelAccess::Cap && tracker.may_send(ack_at);
        if may_ack {
            self.open_follow_up_window(now);
        }
        match body {
            Body::Ack if is_unicast => return self.handle_ack(header.sequence, now),
            Body::Ack => return,
            Body::Command(command) => self.handle_response(command, header.source, now),
            Body::Data(_) if is_duplicate => count(&mut self.counters.duplicates),
            Body::Data(payload) => {
                let len = payload.len() as u8;
                let event = match is_unsecured {
                    true => StoredEvent::Unsecured(len),
                    false => StoredEvent::Received {
                        len,
                        access,
                        broadcast: !is_unicast,
                        quality: received.quality,
                    },
                };
                if !self.receive_data(&header, payload, access, event, now) {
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
                is_unsecured,
            });
        }
    }

    fn is_duplicate(&self, header: &Header, now: Instant) -> bool {
        self.association().is_some_and(|association| {
            let (sequence, repeats_until) = association.last_received;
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
        event: StoredEvent,
        now: Instant,
    ) -> bool {
        let (AssociationState::Associated(association), Some(tracker)) =
            (&mut self.state, &self.tracker)
        else {
            return false;
        };
        let broadcast = header.destination == Address::BROADCAST;
        if !self
            .queues
            .push_event_with_payload(event, payload, &mut self.counters)
        {
            return false;
        }
        if header.ack_request {
            // The coordinator cannot send 256 other frames in this time, so the number cannot wrap.
            let until = tracker.after_periods(now, 2 * REPLY_WAIT_PERIODS);
            association.last_received = (header.sequence, until);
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
