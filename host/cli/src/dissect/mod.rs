//! What captured frames say, layer by layer, as the stack's own parsers read them.

/// `fields!["key": value, ...]`, with any values that serialise.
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
pub use shown::{Fields, object};
use shown::{Message, DissectedFrame};
use unlock::KeyFinder;

#[derive(Clone, Copy, Debug, Default)]
pub struct FrameCounts {
    pub frames: u64,
    /// Encrypted under a key that is not known.
    pub undecrypted: u64,
    /// With a part that no parser takes.
    pub unreadable: u64,
}

/// Takes a capture's frames in order, and remembers what later ones need of earlier ones.
pub struct Dissector {
    key_finder: KeyFinder,
    payloads: PayloadDissector,
    /// By PAN id.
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

    /// An encrypted frame has no `body`.
    fn addressed(
        &mut self,
        header: &Header,
        body: Option<Body<'_>>,
        key: Option<Key>,
        shown: &mut DissectedFrame,
    ) {
        let is_up = header.source != Address::COORDINATOR;
        let device = match if is_up { header.source } else { header.destination } {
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
