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
mod former;
mod icn;
mod mac;
mod packet;
mod payload;
mod shown;
#[cfg(test)]
mod tests;
mod unlock;

use std::collections::HashMap;

use dsme_lora::radio::FrameBytes;
use dsme_lora::wire::beacon::{Beacon, Element};
use dsme_lora::wire::{Address, Body, Frame, Header};
use dsme_lora::{Key, ShortAddress};
use lora_icn_capture::Record;
use lora_icn_capture::keys::Keyring;

use mac::SlotTiming;
pub use packet::packet_fields;
use payload::{Flow, PayloadDissector};
use shown::{DissectedFrame, Message};
pub use shown::{Fields, object};
use unlock::KeyFinder;

/// How many frames have been dissected, and how many of them could not be read in full.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrameCounts {
    pub frames: u64,
    /// Frames that are encrypted under an unknown key.
    pub undecrypted: u64,
    /// Frames with a part that no parser accepts.
    pub unreadable: u64,
}

/// Dissects the frames of a capture in order. It remembers the declarations, fragments and beacons
/// that later frames depend on.
pub struct Dissector {
    key_finder: KeyFinder,
    payloads: PayloadDissector,
    /// The slot timing of each network, by PAN id.
    slots: HashMap<u16, SlotTiming>,
    counts: FrameCounts,
}

impl Dissector {
    pub fn new(keyring: Keyring) -> Self {
        Self {
            key_finder: KeyFinder::new(keyring),
            payloads: PayloadDissector::default(),
            slots: HashMap::new(),
            counts: FrameCounts::default(),
        }
    }

    pub fn counts(&self) -> FrameCounts {
        self.counts
    }

    /// Dissects the next frame. A part that cannot be parsed becomes an `unreadable` message.
    pub fn dissect(&mut self, record: Record<'_>) -> DissectedFrame {
        self.counts.frames += 1;
        let mut shown = DissectedFrame::new(self.counts.frames, record);
        let buffer = &mut FrameBytes::new();
        let (mut frame, mut key) = (Frame::parse(record.frame), None);
        let mut security = Fields::new();
        if let Some(Frame::Secured(sealed)) = frame {
            key = self.key_finder.open(&sealed, buffer);
            // Beacons are only authenticated, so they can be read without a key.
            let opened = match key {
                Some(_) => sealed.parse_unsecured(buffer),
                None => sealed.unsecure(None, buffer),
            };
            frame = opened.or(frame);
            security = fields![
                "security": if key.is_some() { "verified" } else { "no-key" },
                "counter": sealed.frame_counter,
                "key_index": sealed.key_index,
            ];
        }
        let encrypted = match frame {
            Some(Frame::Secured(sealed)) if key.is_none() => sealed.header(),
            _ => None,
        };
        match (frame, encrypted) {
            (Some(Frame::Beacon(beacon)), _) => self.beacon(&beacon, &mut shown),
            (Some(Frame::Addressed(header, body)), _) => {
                self.addressed(&header, Some(body), key, &mut shown)
            }
            (_, Some(header)) => self.addressed(&header, None, None, &mut shown),
            _ => shown.messages.push(Message::unreadable(
                "the frame is damaged, cut short or of another protocol",
                record.frame,
            )),
        }
        shown.fields.extend(security);
        self.counts.undecrypted += u64::from(encrypted.is_some());
        self.counts.unreadable += u64::from(shown.messages.iter().any(Message::is_unreadable));
        shown
    }

    fn beacon(&mut self, beacon: &Beacon<'_>, shown: &mut DissectedFrame) {
        let is_old = |slots: &SlotTiming| slots.has_seen(beacon);
        if !self.slots.get(&beacon.pan_id).is_some_and(is_old)
            && let Some(slots) = SlotTiming::after(beacon, shown.start)
        {
            self.slots.insert(beacon.pan_id, slots);
        }
        shown.kind = "beacon";
        shown.addresses = Some([Address::COORDINATOR, Address::BROADCAST].map(mac::address));
        shown.fields = mac::beacon(beacon);
        for element in beacon.elements() {
            if let Element::Payload(to, payload) = element {
                let flow = Flow {
                    pan: beacon.pan_id,
                    device: to,
                    is_up: false,
                    is_acknowledged: false,
                    key: None,
                };
                shown.messages.extend(self.payloads.read(flow, payload));
            }
        }
    }

    /// Dissects a frame other than a beacon. `body` is `None` if it could not be decrypted.
    fn addressed(
        &mut self,
        header: &Header,
        body: Option<Body<'_>>,
        key: Option<Key>,
        shown: &mut DissectedFrame,
    ) {
        let is_up = header.source != Address::COORDINATOR;
        let device = match if is_up {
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
            is_up,
            is_acknowledged: header.ack_request,
            key,
        };
        shown.addresses = Some([header.source, header.destination].map(mac::address));
        shown.fields = mac::header(header);
        let slots = self.slots.get(&header.pan_id);
        (shown.fields).extend(fields!["gts": slots.and_then(|slots| slots.at(shown.start))]);
        (shown.kind, shown.messages) = match body {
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
        shown.node = node.map(|declaration| declaration.node.to_string());
    }
}
