extern crate std;

use std::vec::Vec;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::beacon::{Element, base_len, essential_len};
use super::command::{Direction, GtsDescriptor, MAX_COMMAND_LEN};
use super::security::SecurityContext;
use super::*;
use crate::superframe::SuperframeConfig;

const BEACON: Beacon<'static> = Beacon {
    pan_id: 0xabcd,
    epoch: 0x1234,
    number: 0x0107,
    config: SuperframeConfig {
        spreading_factor: 0,
        ..SuperframeConfig::PAPER
    },
    hopping: crate::superframe::HoppingSpec {
        channel_offset: 0,
        sd_index: 0,
        bsn_offset: 0,
    },
    association_permit: true,
    broadcast_pending: false,
    timestamp: 0x0006_5d9c_1a2b_3c4d,
    pending_addresses: &[],
    elements: &[],
};

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn with_fcs(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(FCS.checksum(&bytes).to_le_bytes());
    bytes
}

fn emit(frame: &Frame<'_>) -> FrameBytes {
    match frame {
        Frame::Beacon(beacon) => beacon.emit(),
        Frame::Addressed(header, body) => header.emit(*body),
        Frame::Secured(frame) => with_fcs(frame.bytes.to_vec()).into_iter().collect(),
    }
}

/// The example frames that the documentation of the MAC shows, without their FCS.
fn examples() -> [(Frame<'static>, &'static str); 10] {
    let (device, eui) = (
        Address::Short(ShortAddress(2)),
        ExtendedAddress(0x0011_2233_4455_6677),
    );
    let header = |from, to, ack_request| Header {
        ack_request,
        ..Header::new(0xabcd, from, to, 9)
    };
    let up = |from, ack_request| header(from, Address::COORDINATOR, ack_request);
    let down = |to, ack_request| header(Address::COORDINATOR, to, ack_request);
    let command = |header, command| Frame::Addressed(header, Body::Command(command));
    let gts = GtsDescriptor {
        allocate: true,
        direction: Direction::Uplink,
        superframe_id: 1,
        slot_id: 3,
    };
    let granted = MacCommand::GtsResponse {
        device: ShortAddress(2),
        gts,
        granted: true,
    };
    let beacon = Beacon {
        elements: &[1, 1, 2],
        ..BEACON
    };
    let (eui, gateway) = (
        Address::Extended(eui),
        Address::Extended(ExtendedAddress(1)),
    );
    [
        (
            Frame::Beacon(beacon),
            "00a2 07 cdab 0000 160e 35c8 00 15 4d3c2b1a9c5d 0000 0000 0100 01 00 07 0000 00 803f \
             d1 3412 010000 06 010102",
        ),
        (
            Frame::Addressed(up(device, false), Body::Data(&[0xfe, 0])),
            "41a8 09 cdab 0000 0200 fe00",
        ),
        (
            Frame::Addressed(down(device, false), Body::Ack),
            "42a8 09 cdab 0200 0000",
        ),
        (
            command(up(eui, true), MacCommand::AssociationRequest),
            "63e8 09 cdab 0000 7766554433221100 13 90 00 0000",
        ),
        (
            command(
                header(gateway, eui, true),
                MacCommand::AssociationResponse(Some(ShortAddress(2))),
            ),
            "23ec 09 cdab 7766554433221100 0100000000000000 14 0200 00 00",
        ),
        (
            command(up(device, true), MacCommand::GtsRequest(gts)),
            "63a8 09 cdab 0000 0200 15 01 01 0100 03 01 0100 0800",
        ),
        (
            command(down(Address::BROADCAST, false), granted),
            "43a8 09 cdab ffff 0000 16 01 0200 0000 01 0100 0800",
        ),
        (
            command(
                header(device, Address::BROADCAST, false),
                MacCommand::GtsNotify(gts),
            ),
            "43a8 09 cdab ffff 0200 17 01 0000 0000 01 0100 0800",
        ),
        (
            command(up(device, true), MacCommand::DataRequest),
            "63a8 09 cdab 0000 0200 04",
        ),
        (
            command(header(eui, gateway, true), MacCommand::Disassociation),
            "23ec 09 cdab 0100000000000000 7766554433221100 03 02",
        ),
    ]
}

#[test]
fn every_kind_of_frame_has_its_documented_bytes() {
    for (frame, text) in examples() {
        let bytes = with_fcs(hex(text));
        assert_eq!(emit(&frame)[..], bytes, "{frame:?}");
        assert_eq!(Frame::parse(&bytes), Some(frame));
        assert!(matches!(frame, Frame::Beacon(_)) || bytes.len() <= MAX_COMMAND_LEN);
    }
}

#[test]
fn the_fcs_is_that_of_ieee_802_15_4() {
    let beacon = "00a207cdab0100180e35c8001540420f0000000000000001000100070000020100";
    assert_eq!(FCS.checksum(&hex(beacon)).to_le_bytes(), [0x97, 0x4a]);
}

#[test]
fn beacon_lengths_are_as_the_schedule_assumes() {
    for micros in [1_000, 999] {
        let mut beacon = BEACON;
        beacon.config.symbol = micros::Duration::from_micros(micros);
        assert_eq!(beacon.emit().len(), base_len(&beacon.config));
        assert_eq!(Frame::parse(&beacon.emit()), Some(Frame::Beacon(beacon)));
    }
    let mut elements = FrameBytes::new();
    let room = essential_len(28);
    assert!(Element::Acks(&[0xff; 4]).append(&mut elements, room));
    assert!(Element::Expelled(&[1, 0]).append(&mut elements, room));
    assert_eq!(elements.len(), room);
    assert!(!Element::Acks(&[]).append(&mut elements, room));
}

#[test]
fn unknown_elements_are_skipped_and_unknown_versions_refused() {
    let beacon = Beacon {
        elements: &[99, 2, 0, 0, 3, 3, 2, 0, 7],
        ..BEACON
    };
    let mut bytes = beacon.emit();
    assert_eq!(Frame::parse(&bytes), Some(Frame::Beacon(beacon)));
    assert!(
        beacon
            .elements()
            .eq([Element::Payload(ShortAddress(2), &[7])])
    );
    bytes[33] += 1;
    let next_version = with_fcs(bytes[..bytes.len() - 2].to_vec());
    assert_eq!(Frame::parse(&next_version), None);
}

#[test]
fn a_secured_frame_is_not_taken_for_an_unsecured_one() {
    let secured = with_fcs(hex(
        "69a8 01 cdab 0000 0200 0d 01000000 01 51d5b591bf 3a325a1b",
    ));
    let Some(Frame::Secured(frame)) = Frame::parse(&secured) else {
        panic!("not with_fcs");
    };
    assert_eq!((frame.frame_counter, frame.key_index), (1, Some(1)));
    assert_eq!(frame.unsecure(None, &mut FrameBytes::new()), None);
}

#[test]
fn a_secured_frame_is_accepted_only_unchanged_and_under_its_key_and_sender() {
    let context = SecurityContext {
        aes: crate::software_aes,
        key: &[7; 16],
        sender: ExtendedAddress(5),
    };
    let unsecures = |bytes: &[u8], context: SecurityContext<'_>, frame: &Frame<'_>| {
        let buffer = &mut FrameBytes::new();
        let unsecured =
            SecuredFrame::parse(bytes).and_then(|it| it.unsecure(Some(context), buffer));
        assert!(unsecured.is_none_or(|unsecured| unsecured == *frame));
        unsecured.is_some()
    };
    for (frame, _) in examples() {
        for index in [None, Some(3)] {
            let whole = context.secure(&emit(&frame), 0x0102_0304, index).unwrap();
            let bytes = &whole[..whole.len() - 2];
            assert!(unsecures(bytes, context, &frame));
            assert!(!unsecures(
                bytes,
                SecurityContext {
                    key: &[8; 16],
                    ..context
                },
                &frame
            ));
            assert!(!unsecures(
                bytes,
                SecurityContext {
                    sender: ExtendedAddress(6),
                    ..context
                },
                &frame
            ));
            for bit in 0..8 * bytes.len() {
                let mut changed = bytes.to_vec();
                changed[bit / 8] ^= 1 << (bit % 8);
                assert!(!unsecures(&changed, context, &frame));
            }
        }
    }
}

#[test]
fn any_flipped_bit_is_noticed() {
    for (frame, _) in examples() {
        for bit in 0..8 * emit(&frame).len() {
            let mut bytes = emit(&frame);
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Frame::parse(&bytes), None);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_parses_is_written_back_with_the_same_meaning(
        example in 0..10usize,
        changes in vec(any::<(usize, u8)>(), 0..4),
        cut in 0..6usize,
        tail in vec(any::<u8>(), 0..120),
        extend in any::<bool>(),
    ) {
        let mut bytes = hex(examples()[example].1);
        bytes.truncate(bytes.len() - cut);
        bytes.extend(tail.iter().filter(|_| extend));
        for (place, byte) in changes {
            let place = place % bytes.len();
            bytes[place] = byte;
        }
        let bytes = with_fcs(bytes);
        if let Some(frame) = Frame::parse(&bytes) {
            let again = emit(&frame);
            prop_assert_eq!(Frame::parse(&again), Some(frame));
        }
    }

    #[test]
    fn noise_with_a_good_fcs_is_refused_or_fits_a_frame(noise in vec(any::<u8>(), 0..260)) {
        let bytes = with_fcs(noise);
        if let Some(frame) = Frame::parse(&bytes) {
            prop_assert!(emit(&frame).len() <= bytes.len());
        }
    }
}
