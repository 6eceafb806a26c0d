//! Dissects the MAC layer: headers, beacons and MAC commands. It also finds the GTS of a frame.

use dsme_lora::wire::beacon::{Beacon, Element};
use dsme_lora::wire::command::{Direction, GtsDescriptor, MacCommand};
use dsme_lora::wire::{Address, Header};
use dsme_lora::{ExtendedAddress, Schedule, ShortAddress, SuperframeConfig};
use lora_icn_collector::Utc;
use micros::Duration;

use super::{Fields, Message};

/// Formats an address as Wireshark does.
pub(crate) fn address(address: Address) -> String {
    match address {
        Address::Short(ShortAddress(short)) => hex16(short),
        Address::Extended(ExtendedAddress(eui)) => {
            let bytes = eui.to_be_bytes().map(|byte| format!("{byte:02x}"));
            bytes.join(":")
        }
    }
}

pub(crate) fn hex16(word: u16) -> String {
    format!("{word:#06x}")
}

/// Formats a list of little-endian short addresses.
fn addresses(list: &[u8]) -> Vec<String> {
    let shorts = list.as_chunks().0.iter().copied().map(u16::from_le_bytes);
    shorts.map(hex16).collect()
}

pub(crate) fn header(header: &Header) -> Fields {
    fields![
        "pan": hex16(header.pan_id),
        "sequence": header.sequence,
        "ack_request": header.ack_request,
        "pending": header.frame_pending,
    ]
}

pub(crate) fn beacon(beacon: &Beacon<'_>) -> Fields {
    let (config, utc) = (beacon.config, beacon.utc());
    let network_time = Duration::from_micros(beacon.timestamp).as_secs_f64();
    let mut fields = fields![
        "pan": hex16(beacon.pan_id),
        "epoch": hex16(beacon.epoch),
        "number": beacon.number,
        "so": config.so,
        "mo": config.mo,
        "bo": config.bo,
        "cap_reduction": config.cap_reduction,
        "symbol_us": config.symbol.as_micros(),
        "beacon_slot": beacon.hopping.sd_index,
        "channel_offset": beacon.hopping.channel_offset,
        "association_permit": beacon.association_permit,
        "pending": beacon.broadcast_pending,
        "pending_for": addresses(beacon.pending_addresses),
        "utc": utc.map(Utc::from_micros),
        "network_time_s": utc.is_none().then_some(network_time),
    ];
    for element in beacon.elements() {
        fields.extend(match element {
            Element::Acks(bitmap) => {
                let is_set = |bit: &usize| bitmap[bit / 8] >> (bit % 8) & 1 == 1;
                fields!["acks": Vec::from_iter((0..8 * bitmap.len()).filter(is_set))]
            }
            Element::Expelled(list) => fields!["expelled": addresses(list)],
            Element::Rekey { index, beacons } => {
                fields!["next_key_index": index, "next_key_in_beacons": beacons]
            }
            Element::SiteStatus(status) => {
                fields!["site_epoch": status.epoch, "backhaul_down": status.backhaul_down]
            }
            Element::Payload(..) => Fields::new(),
        });
    }
    fields
}

/// Returns the short address that an association response assigns.
pub(crate) fn assigned_address(command: MacCommand) -> Option<ShortAddress> {
    match command {
        MacCommand::AssociationResponse(short) => short,
        _ => None,
    }
}

pub(crate) fn command(command: MacCommand) -> Message {
    let slot = |gts: GtsDescriptor| {
        fields![
            "action": if gts.allocate { "allocate" } else { "deallocate" },
            "direction": if gts.direction == Direction::Uplink { "up" } else { "down" },
            "superframe": gts.superframe_id,
            "id": gts.slot_id,
        ]
    };
    let (kind, fields) = match command {
        MacCommand::AssociationRequest => ("association-request", Fields::new()),
        MacCommand::AssociationResponse(short) => (
            "association-response",
            fields!["address": short.map(|it| hex16(it.0)), "refused": short.is_none()],
        ),
        MacCommand::Disassociation => ("disassociation", Fields::new()),
        MacCommand::DataRequest => ("data-request", Fields::new()),
        MacCommand::GtsRequest(gts) => ("gts-request", slot(gts)),
        MacCommand::GtsResponse {
            device,
            gts,
            granted,
        } => {
            let answer = fields!["address": hex16(device.0), "refused": !granted];
            ("gts-response", [slot(gts), answer].concat())
        }
        MacCommand::GtsNotify(gts) => ("gts-notify", slot(gts)),
    };
    Message::new(kind, fields)
}

/// The slot timing of one network, taken from its latest beacon.
pub(crate) struct SlotTiming {
    epoch: u16,
    number: u32,
    start: Duration,
    schedule: Schedule,
}

impl SlotTiming {
    /// Returns the timing of the beacon interval that `beacon` began at `start`, or `None` if its
    /// schedule is invalid.
    pub(crate) fn from_beacon(beacon: &Beacon<'_>, start: Duration) -> Option<Self> {
        // Beacons do not carry the spreading factor, and the slot timing does not depend on it. SF7
        // is used because every schedule is valid with it.
        let config = SuperframeConfig {
            spreading_factor: 7,
            ..beacon.config
        };
        Some(Self {
            epoch: beacon.epoch,
            number: beacon.number,
            start,
            schedule: Schedule::new(config).ok()?,
        })
    }

    /// Returns whether `beacon` is no newer than the latest one. A replayed beacon must not change
    /// the timing.
    pub(crate) fn has_seen(&self, beacon: &Beacon<'_>) -> bool {
        self.epoch == beacon.epoch && self.number >= beacon.number
    }

    /// Returns the GTS in which `time` lies. GTSs are numbered through the whole beacon interval,
    /// as in the next beacon's `acks`.
    pub(crate) fn gts_at(&self, time: Duration) -> Option<u64> {
        let (schedule, since) = (&self.schedule, (time - self.start).as_micros());
        let cycle = schedule.multisuperframe().as_micros();
        let within = Duration::from_micros(since % cycle);
        let gts = (0..schedule.gts_count()).find(|&gts| {
            let start = schedule.gts_offset(gts);
            (start..start + schedule.slot()).contains(&within)
        });
        let gts = gts.filter(|_| since < schedule.beacon_interval().as_micros())?;
        Some(since / cycle * u64::from(schedule.gts_count()) + u64::from(gts))
    }
}
