//! Dissects captured frames for `lora-icn decode`, layer by layer, with the stack's own parsers.
//!
//! [`Dissector`] decrypts a frame with `key_finder`, reads its header with `mac`, and hands its
//! payload to `payload`. The result is printed by `output`.

/// Builds a list of fields from `"key": value` pairs. The values may be of any type that
/// serialises.
macro_rules! fields {
    ($($key:literal: $value:expr),* $(,)?) => { vec![$(($key, serde_json::json!($value))),*] };
}

mod control;
mod flow;
mod icn;
mod key_finder;
mod mac;
mod output;
mod packet;
mod payload;
mod previous;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use dsme_lora::radio::FrameBytes;
use dsme_lora::wire::beacon::{Beacon, Element};
use dsme_lora::wire::{Address, Body, Frame, Header};
use dsme_lora::{Key, ShortAddress};
use lora_icn_capture::Record;
use lora_icn_capture::keys::Keyring;

use flow::Flow;
use key_finder::KeyFinder;
use mac::SlotTiming;
use output::{DissectedFrame, Message};
pub(crate) use output::{Fields, object};
pub(crate) use packet::packet_fields;
use payload::PayloadDissector;

/// How many frames have been dissected, and how many of them could not be read in full.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FrameCounts {
    pub(crate) frames: u64,
    /// Frames that are encrypted under an unknown key.
    pub(crate) undecrypted: u64,
    /// Frames with a part that no parser accepts.
    pub(crate) unreadable: u64,
}

/// Dissects the frames of a capture in order. It remembers the declarations, fragments and beacons
/// that later frames depend on.
pub(crate) struct Dissector {
    key_finder: KeyFinder,
    payloads: PayloadDissector,
    /// The slot timing of each network, by PAN id.
    slots: HashMap<u16, SlotTiming>,
    counts: FrameCounts,
}

impl Dissector {
    pub(crate) fn new(keyring: Keyring) -> Self {
        Self {
            key_finder: KeyFinder::new(keyring),
            payloads: PayloadDissector::default(),
            slots: HashMap::new(),
            counts: FrameCounts::default(),
        }
    }

    pub(crate) fn counts(&self) -> FrameCounts {
        self.counts
    }

    /// Dissects the next frame. A part that cannot be parsed becomes an `unreadable` message.
    pub(crate) fn dissect(&mut self, record: Record<'_>) -> DissectedFrame {
        self.counts.frames += 1;
        let mut dissected = DissectedFrame::new(self.counts.frames, record);
        let buffer = &mut FrameBytes::new();
        let (mut frame, mut key) = (Frame::parse(record.frame), None);
        let mut security = Fields::new();
        if let Some(Frame::Secured(secured)) = frame {
            key = self.key_finder.decrypt(&secured, buffer);
            // Beacons are only authenticated, so they can be read without a key.
            let unsecured = match key {
                Some(_) => secured.parse_unsecured(buffer),
                None => secured.unsecure(None, buffer),
            };
            frame = unsecured.or(frame);
            security = fields![
                "security": if key.is_some() { "verified" } else { "no-key" },
                "counter": secured.frame_counter,
                "key_index": secured.key_index,
            ];
        }
        let encrypted = match frame {
            Some(Frame::Secured(secured)) if key.is_none() => secured.header(),
            _ => None,
        };
        match (frame, encrypted) {
            (Some(Frame::Beacon(beacon)), _) => self.beacon(&beacon, &mut dissected),
            (Some(Frame::Addressed(header, body)), _) => {
                self.addressed(&header, Some(body), key, &mut dissected)
            }
            (_, Some(header)) => self.addressed(&header, None, None, &mut dissected),
            _ => dissected.messages.push(Message::unreadable(
                "the frame is damaged, cut short or of another protocol",
                record.frame,
            )),
        }
        dissected.fields.extend(security);
        self.counts.undecrypted += u64::from(encrypted.is_some());
        self.counts.unreadable += u64::from(dissected.messages.iter().any(Message::is_unreadable));
        dissected
    }

    fn beacon(&mut self, beacon: &Beacon<'_>, dissected: &mut DissectedFrame) {
        let is_old = |slots: &SlotTiming| slots.has_seen(beacon);
        if !self.slots.get(&beacon.pan_id).is_some_and(is_old)
            && let Some(slots) = SlotTiming::from_beacon(beacon, dissected.start)
        {
            self.slots.insert(beacon.pan_id, slots);
        }
        dissected.kind = "beacon";
        dissected.addresses = Some([Address::COORDINATOR, Address::BROADCAST].map(mac::address));
        dissected.fields = mac::beacon(beacon);
        for element in beacon.elements() {
            if let Element::Payload(to, payload) = element {
                let flow = Flow {
                    pan: beacon.pan_id,
                    device: to,
                    is_uplink: false,
                    requests_ack: false,
                    key: None,
                };
                dissected.messages.extend(self.payloads.read(flow, payload));
            }
        }
    }

    /// Dissects a frame other than a beacon. `body` is `None` if it could not be decrypted.
    fn addressed(
        &mut self,
        header: &Header,
        body: Option<Body<'_>>,
        key: Option<Key>,
        dissected: &mut DissectedFrame,
    ) {
        let is_uplink = header.source != Address::COORDINATOR;
        let device = match if is_uplink {
            header.source
        } else {
            header.destination
        } {
            Address::Short(device) => device,
            Address::Extended(_) => ShortAddress::COORDINATOR,
        };
        let flow = Flow {
            pan: header.pan_id,
            device,
            is_uplink,
            requests_ack: header.ack_request,
            key,
        };
        dissected.addresses = Some([header.source, header.destination].map(mac::address));
        dissected.fields = mac::header(header);
        let slots = self.slots.get(&header.pan_id);
        (dissected.fields)
            .extend(fields!["gts": slots.and_then(|slots| slots.gts_at(dissected.start))]);
        (dissected.kind, dissected.messages) = match body {
            None => ("encrypted", Vec::new()),
            Some(Body::Ack) => ("ack", Vec::new()),
            Some(Body::Command(command)) => ("command", vec![mac::command(command)]),
            Some(Body::Data(payload)) => ("data", self.payloads.read(flow, payload)),
        };
        if let Some(Body::Command(command)) = body
            && let Some(short) = mac::assigned_address(command)
        {
            self.payloads.forget(header.pan_id, short);
        }
        let node = self.payloads.declaration(&flow);
        dissected.node = node.map(|declaration| declaration.node.to_string());
    }
}
