//! The upper layer of the tests: a gateway that allocates GTSs and stores payloads, and nodes that
//! register and send readings.

use dsme_lora::{ChannelAccess, CoordinatorEvent, DeviceEvent, GtsAllocation, TxStatus};
use micros::Instant;

use super::{Network, address, hours};

/// A registration is the byte [`REGISTRATION`] and the node's index, padded to this length.
const REGISTRATION_LEN: usize = 100;
const REGISTRATION: u8 = 0xff;
const ALLOCATION: u8 = 0xfe;

impl Network {
    /// Runs the upper layer of a station.
    pub(super) fn serve(&mut self, station: usize) {
        match station.checked_sub(1) {
            Some(node) => self.serve_node(node),
            None => self.serve_gateway(),
        }
    }

    fn serve_gateway(&mut self) {
        let garbled = self.air.garbling > 0.0;
        let Some(gateway) = &mut self.gateway else {
            return;
        };
        while let Some(event) = gateway.poll_event() {
            let CoordinatorEvent::Received {
                from,
                payload,
                ack_token,
                ..
            } = event
            else {
                self.events.push(event);
                continue;
            };
            if let [REGISTRATION, low, high, ..] = payload[..] {
                let node = u16::from_le_bytes([low, high]).into();
                assert!(garbled || gateway.extended_address_of(from) == Some(address(node)));
                if let Ok(allocation) = gateway.allocate_gts(from, self.requirements) {
                    let reply = [&[ALLOCATION][..], &allocation.to_bytes(), &[0; 32]].concat();
                    gateway.send(from, ChannelAccess::Cap, &reply).ok();
                }
            } else if self.storing {
                let new = self.stored.insert(payload.to_vec());
                assert!(new || garbled, "delivered twice");
                ack_token.into_iter().for_each(|it| gateway.acknowledge(it));
            }
        }
    }

    fn serve_node(&mut self, index: usize) {
        let now = self.now;
        while let Some(event) = self.nodes[index].mac.poll_event() {
            self.handle_event(index, event);
        }
        let node = &mut self.nodes[index];
        if node.register_at <= now {
            node.register_at = Instant::NEVER;
            let mut request = vec![REGISTRATION, index as u8, (index >> 8) as u8];
            request.resize(REGISTRATION_LEN.min(self.schedule.max_payload()), 0);
            match node.mac.request(&request) {
                Ok(handle) => drop(node.unreported.insert(handle, request)),
                Err(_) => node.register_at = now + self.schedule.multisuperframe(),
            }
        }
        if let Some((interval, len)) = node.readings.filter(|_| node.sample_at <= now) {
            node.sample_at = now + interval;
            self.send(index, ChannelAccess::Slot, len);
        }
    }

    fn handle_event(&mut self, index: usize, event: DeviceEvent) {
        let (node, now) = (&mut self.nodes[index], self.now);
        match event {
            DeviceEvent::Associated => node.register_at = now,
            DeviceEvent::Ready => _ = node.ready_at.get_or_insert(now),
            DeviceEvent::Lost(loss) => {
                assert!(
                    node.unreported.is_empty(),
                    "a frame handle outlived its association"
                );
                (node.ready_at, node.register_at) = (None, Instant::NEVER);
                node.losses.push((now, loss));
            }
            DeviceEvent::Received { payload, .. } if payload.first() == Some(&ALLOCATION) => {
                if GtsAllocation::from_bytes(&payload[1..=GtsAllocation::LEN])
                    .is_some_and(|it| node.mac.use_allocation(it))
                {
                    node.register_at = now + hours(1);
                }
            }
            DeviceEvent::Received {
                payload, access, ..
            } => node.received.push((now, access, payload.to_vec())),
            DeviceEvent::Sent { handle, status } => {
                let payload = node.unreported.remove(&handle).expect("reported twice");
                if payload[0] != REGISTRATION {
                    node.outcomes.push(status);
                    match status {
                        _ if self.air.garbling > 0.0 => {}
                        TxStatus::Acknowledged => assert!(self.stored.contains(&payload)),
                        TxStatus::NotSent => assert!(!self.stored.contains(&payload)),
                        _ => {}
                    }
                } else if node.register_at == Instant::NEVER {
                    node.register_at = now + self.schedule.multisuperframe() * 2;
                }
            }
            _ => unreachable!(),
        }
    }
}
