//! Every format reads back as it was written, and takes any bytes without a panic.

use control::erasure::{self, BLOCK_LEN, Layout, MAX_GENERATION_BLOCKS};
use control::image::{self, Header, ImageError};
use control::invocation::{self, Action, Invocation, Progress, Reply, Stage};
use control::multicast::{
    FormatVersion, GatewayInfo, NodeReport, QueueStatus, RecipientBitmap, RegisteredNode, Report,
    Reservation, State, StoredFile,
};
use control::{
    Call, MAX_ARGUMENT, MAX_OBJECT, MAX_RESULT, Manifest, Message, ObjectKind, Outcome, Recipient,
    Response, Return, SettingsChange, Target, TargetMismatch, Validity,
};
use dsme_lora::{ExtendedAddress, ShortAddress};
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label, Refusal, content_type};
use micros::Duration;
use ndn::{Data, Interest, Name, Signer};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trust::{Crypto, PublicKey, SecretKey, Signature, SoftwareCrypto, sha256};

const KEY: SecretKey = SecretKey([7; 32]);
const NODE: ExtendedAddress = ExtendedAddress(0x0211_2233_4455_6677);
const RECIPIENT: Recipient = Recipient {
    node: NODE,
    epoch: u16::MAX,
};
const LONGEST: Validity = Validity {
    nonce: u32::MAX,
    count: u16::MAX,
    deadline_s: u32::MAX,
};

fn anchor() -> PublicKey {
    SoftwareCrypto.public_key(&KEY).unwrap()
}

fn written(write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let buffer = &mut [0; 1024];
    let mut writer = Writer::new(buffer);
    write(&mut writer);
    writer.finish().unwrap().to_vec()
}

fn emitted(message: &Message<'_>) -> Vec<u8> {
    message.emit(&mut [0; Call::MAX_LEN]).unwrap().to_vec()
}

fn label() -> impl Strategy<Value = Label> {
    vec(b'a'..=b'z', 1..=Label::MAX_LEN).prop_map(|it| Label::from_bytes(&it).unwrap())
}

fn answer() -> impl Strategy<Value = Return> {
    (any::<u64>(), 0..12u8, vec(any::<u8>(), 0..=MAX_RESULT))
        .prop_map(|(sequence, code, it)| Return::new(sequence, Outcome::from_code(code), &it))
}

fn format() -> impl Strategy<Value = FormatVersion> {
    prop_oneof![Just(FormatVersion::V1), Just(FormatVersion::V2)]
}

fn firmware(product: &str, board: &str) -> ObjectKind {
    let target = Target::from_names(product, board);
    ObjectKind::Firmware { target }
}

fn report() -> impl Strategy<Value = Report> {
    (
        any::<(u16, u16, u8, Option<u16>)>(),
        0..15u8,
        format(),
        any::<Option<(u32, u32)>>(),
    )
        .prop_map(
            |((session, missing, deficit, last), code, format, stored_file)| Report {
                format,
                stored_file: stored_file.map(|(version, id)| StoredFile { version, id }),
                session,
                state: State::from_code(code),
                missing,
                deficit,
                last_block: last,
            },
        )
}

fn unsigned(sequence: u64, method: Label, argument: &[u8]) -> Call<'_> {
    Call {
        sequence,
        validity: LONGEST,
        method,
        argument,
        signature: Signature([0x55; 64]),
    }
}

fn image_of(version: u32, at: usize) -> Vec<u8> {
    let body = [&vec![0; at], &image::MARKER[..], &version.to_le_bytes()].concat();
    [&body[..], &sha256(&[&body])].concat()
}

#[test]
fn the_examples_in_the_protocol_are_exact() {
    let mut change = SettingsChange::default();
    change.interval_s = Some(300);
    assert_eq!(written(|it| change.write(it)), [0x82, 0x2D, 0]);
    let applied = Message::Response(Response {
        validity: Validity {
            nonce: 0x0102_0304,
            count: 7,
            deadline_s: 1000,
        },
        count: 8,
        answer: Return::new(300, Outcome::Applied, b"on"),
    });
    assert_eq!(
        emitted(&applied),
        b"\xFE\xA6\x01\x02\x03\x04\x07\x87\x68\x08\x82\x2C\x01\x02on"
    );
    // The line through (0, 1) and (1, 0x81) is 1 + 0x80 x, and 2 * 0x80 is 0x1D.
    let object = [[1; BLOCK_LEN], [0x81; BLOCK_LEN]].concat();
    assert_eq!(erasure::encode(&object, 2), [0x1C; BLOCK_LEN]);
}

#[test]
fn what_is_past_a_limit_or_from_a_later_release_is_refused() {
    let long = unsigned(1, "a".parse().unwrap(), &[0; MAX_ARGUMENT + 1]);
    let parsed = |bytes: &[u8]| Message::parse(bytes).map(Result::err);
    assert_eq!(
        parsed(&emitted(&Message::Call(long))),
        Some(Some(Error::TooLong))
    );
    assert_eq!(parsed(&[0xFE, 0xAF]), Some(Some(Error::UnsupportedVersion)));
    assert_eq!(parsed(&[0xFE, 0x10]), None);
    assert_eq!(
        SettingsChange::parse(&[2, 0, 0]),
        Err(Error::UnsupportedVersion)
    );
    for times in [
        [Some(0), None],
        [None, Some(SettingsChange::MAX_SECONDS + 1)],
    ] {
        let bytes = written(|it| _ = it.optional(times[0]).optional(times[1]));
        assert_eq!(SettingsChange::parse(&bytes), Err(Error::Malformed));
    }
    for len in [0, MAX_OBJECT as usize + 1] {
        let manifest = Manifest::sign(
            &SoftwareCrypto,
            &KEY,
            ObjectKind::File { replaces: None },
            1,
            &vec![0; len],
        );
        assert_eq!(manifest, None);
    }
    let late = image_of(2, image::HEADER_SEARCH_LEN);
    assert_eq!(image::verify(&late), Err(ImageError::NotAnImage));
}

#[test]
fn an_image_names_its_product_and_board_and_no_other_target_accepts_it() {
    let header = Header {
        version: 7,
        names: Some(["door", &"b".repeat(Label::MAX_LEN)].map(|name| name.parse().unwrap())),
    };
    let body = [&[0; 256][..], &header.to_bytes()].concat();
    let found = image::verify(&[&body[..], &sha256(&[&body])].concat());
    assert_eq!(found.as_ref(), Ok(&header));

    let unnamed = image::verify(&image_of(7, 256)).unwrap().target();
    let door = Target::from_names("door", "kit");
    assert_eq!(door.check(Target::from_names("door", "kit")), Ok(()));
    assert_eq!(
        door.check(Target::from_names("gate", "kit")),
        Err(TargetMismatch::Product)
    );
    assert_eq!(door.check(header.target()), Err(TargetMismatch::Board));
    assert_eq!(door.check(unnamed), Err(TargetMismatch::Product));
}

/// Nodes of release 0.1 parse exactly these bytes, and can be upgraded only with them.
#[test]
fn the_first_format_of_recipient_bitmaps_and_manifests_is_unchanged() {
    let manifest = Manifest {
        format: FormatVersion::V1,
        ..Manifest::sign(&SoftwareCrypto, &KEY, firmware("door", "kit"), 2, b"abc").unwrap()
    };
    let manifest = manifest.sign_again(&SoftwareCrypto, &KEY).unwrap();
    let fields = [&[1, 0, 0, 3, 0, 0, 0, 2], &sha256(&[b"abc"])[..24]].concat();
    let signature = SoftwareCrypto
        .sign(&KEY, &[b"LoRa-ICN manifest 1", &fields])
        .unwrap();
    let session = 0x1234;
    assert_eq!(
        emitted(&Message::Manifest { session, manifest }),
        [b"\xFE\xAA\x12\x34", &fields[..], &signature.0].concat()
    );
    let bitmap = RecipientBitmap {
        format: FormatVersion::V1,
        session,
        spread_s: 1,
        restart_s: 2,
        installer: RecipientBitmap::NOBODY,
        first_address: 3,
        bits: &[0x0C],
    };
    let expected = b"\xFE\xA9\x12\x34\0\x01\0\x02\0\x03\x0C";
    assert_eq!(emitted(&Message::RecipientBitmap(bitmap)), expected);
    let Some(Ok(Message::Report(report))) = Message::parse(b"\xFE\xAC\x12\x34\x04\0\0\0") else {
        panic!("it is a report");
    };
    assert_eq!(
        (report.format, report.state),
        (FormatVersion::V1, State::Installed)
    );
}

#[test]
fn every_length_has_a_layout_that_holds_each_block_once() {
    for len in (1..=MAX_OBJECT).step_by(BLOCK_LEN - 1).chain([MAX_OBJECT]) {
        let layout = Layout::for_len(len);
        let sizes = Vec::from_iter((0..layout.generations).map(|it| layout.sources(it).len()));
        assert!(sizes.len() <= erasure::MAX_GENERATIONS);
        assert!(
            sizes
                .iter()
                .all(|size| (1..=MAX_GENERATION_BLOCKS).contains(size))
        );
        assert_eq!(
            sizes.iter().sum::<usize>(),
            (len as usize).div_ceil(BLOCK_LEN)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn messages_read_back_and_fit_their_buffers(
        (sequence, [a, b, c, d], bytes) in any::<(u64, [u16; 4], [u8; BLOCK_LEN])>(),
        (method, answer, report) in (label(), answer(), report()),
        argument in vec(any::<u8>(), 0..=MAX_ARGUMENT),
    ) {
        let sign = |kind| Manifest::sign(&SoftwareCrypto, &KEY, kind, a.into(), &bytes).unwrap();
        let manifest = sign(firmware("door", "kit"));
        let file = sign(ObjectKind::File { replaces: Some(sequence as u32) });
        let bits = &bytes[..RecipientBitmap::MAX_ADDRESSES / 4];
        let bitmap = RecipientBitmap {
            format: FormatVersion::V2, session: a, spread_s: b, restart_s: c, installer: !a, first_address: d, bits,
        };
        let bitmap_v1 = RecipientBitmap { format: FormatVersion::V1, installer: RecipientBitmap::EVERYBODY, ..bitmap };
        for (message, longest) in [
            (Message::Call(unsigned(sequence, method, &argument)), Call::MAX_LEN),
            (Message::CommandPending(ShortAddress(a)), 4),
            (Message::FetchCommand, 2),
            (Message::Response(Response { validity: LONGEST, count: a, answer }), Response::MAX_LEN),
            (Message::Announcement { session: a }, 4),
            (Message::RecipientBitmap(bitmap), Message::MAX_MULTICAST_LEN),
            (Message::RecipientBitmap(bitmap_v1), Message::MAX_MULTICAST_LEN),
            (Message::Manifest { session: a, manifest: file }, Message::MAX_MULTICAST_LEN),
            (Message::Manifest { session: a, manifest }, Message::MAX_MULTICAST_LEN),
            (Message::Block { tag: a, index: b, bytes: &bytes }, Message::MAX_MULTICAST_LEN),
            (Message::Report(report), 2 + Report::MAX_LEN),
        ] {
            let wire = emitted(&message);
            prop_assert!(wire.len() <= longest);
            prop_assert_eq!(Message::parse(&wire), Some(Ok(message)));
        }
    }

    #[test]
    fn replies_to_the_sender_read_back_and_fit_their_room(
        (node, report) in (label(), report()),
        (times, [device, max_beacon_gap_s], byte, flag) in any::<([u32; 3], [u16; 2], u8, bool)>(),
    ) {
        let [airtime, frame_interval, beacon_interval] = times.map(|it| Duration::from_micros(it.into()));
        let uptime = airtime * 1000;
        let info =
            GatewayInfo { airtime, frame_interval, beacon_interval, max_payload: byte, has_neighbours: flag, uptime };
        let queue = QueueStatus { accepted: byte, backlog: !byte, uptime, pause: frame_interval };
        let reservation = Reservation { sender: device.into(), is_preemptible: flag, announcement: &[byte] };
        let bytes = written(|it| reservation.write(it));
        prop_assert_eq!(Reservation::parse(&bytes), Ok(reservation));
        let registered = RegisteredNode { device: ShortAddress(device), node: node.clone(), max_beacon_gap_s, is_outdated: max_beacon_gap_s % 2 == 1 };
        let node_report = NodeReport { node, report };
        prop_assert!(written(|it| registered.write(it)).len() <= RegisteredNode::MAX_LEN);
        prop_assert!(written(|it| node_report.write(it)).len() <= NodeReport::MAX_LEN);
        let bytes = written(|it| {
            info.write(it);
            registered.write(it);
            queue.write(it);
            node_report.write(it);
        });
        let reader = &mut Reader::new(&bytes);
        prop_assert_eq!(GatewayInfo::read(reader), Ok(info));
        prop_assert_eq!(RegisteredNode::read(reader), Ok(registered));
        prop_assert_eq!(QueueStatus::read(reader), Ok(queue));
        prop_assert_eq!(NodeReport::read(reader), Ok(node_report));
    }

    #[test]
    fn invocations_and_their_replies_read_back_under_any_names(
        (site, node, method, answer) in (label(), label(), label(), answer()),
        (prefix, sequence, ms) in any::<([u8; 16], u64, u32)>(),
        argument in vec(any::<u8>(), 0..=MAX_ARGUMENT),
    ) {
        let (buffer, time) = (&mut [0; 1024], Duration::from_millis(ms.into()));
        let names = [site.clone(), node.clone()];
        let call = Action::Call(unsigned(sequence, method, &argument));
        for action in [Action::Status, call, Action::Deferred, Action::Withdraw] {
            let sent = Invocation { prefix, handle: ms, age: time, action };
            let interest = Interest::parse(sent.emit([&site, &node], 1, buffer)?).unwrap();
            prop_assert_eq!(invocation::callee(interest.name), Some(names.clone()));
            prop_assert_eq!(Invocation::parse(&interest), Ok(sent));
        }
        let progress = |stage| Reply::Progress(Progress {
            stage,
            was_sent: ms % 2 == 0,
            recipient: RECIPIENT,
            validity: LONGEST,
            network_time: time * 1000,
            delay: time,
            settings_lifetime: time * 4,
            call_lifetime: time * 3,
            speed: ms.max(1),
        });
        let stages = [Stage::Offline, Stage::Full, Stage::Waiting, Stage::Ready];
        let stages = stages.into_iter().chain([Stage::Queued, Stage::Sent, Stage::Closed]);
        let others = [Reply::Refused(Refusal::OverDuty), Reply::Return(answer)];
        for reply in stages.map(progress).chain(others) {
            let data = Data::parse(reply.emit(Name::ROOT, Signer::Digest, buffer)?).unwrap();
            prop_assert_eq!(Reply::parse(&data), Some(reply));
        }
    }

    #[test]
    fn whatever_is_read_from_noise_is_written_and_read_again(
        noise in vec(prop_oneof![0..4u8, any::<u8>()], 0..140),
        device: u16,
    ) {
        for dispatch in 0xA0..=0xAF {
            let payload = [&[0xFE, dispatch], &noise[..]].concat();
            if let Ok(message) = Message::parse(&payload).unwrap() {
                if let Message::RecipientBitmap(bitmap) = message {
                    prop_assert!(bitmap.bits_for(ShortAddress(device)) <= Some(3));
                }
                let wire = emitted(&message);
                prop_assert_eq!(Message::parse(&wire), Some(Ok(message)));
            }
        }
        if let Ok(change) = SettingsChange::read(&mut Reader::new(&noise)) {
            let bytes = written(|it| change.write(it));
            prop_assert!(bytes.len() <= SettingsChange::MAX_LEN);
            prop_assert_eq!(SettingsChange::parse(&bytes), Ok(change));
        }
        let reader = || Reader::new(&noise);
        _ = (QueueStatus::read(&mut reader()), NodeReport::read(&mut reader()));
        _ = (GatewayInfo::read(&mut reader()), RegisteredNode::read(&mut reader()));
        _ = (Reservation::parse(&noise), Header::find(&[image::MARKER, &noise[..]].concat()));
        let mut data = Data::new(Name::ROOT, &noise);
        for kind in [content_type::REFUSAL, content_type::RETURN, content_type::PROGRESS] {
            data.content_type = kind;
            Reply::parse(&data);
        }
        let status = Invocation { prefix: [0; 16], handle: 0, age: Duration::ZERO, action: Action::Status };
        let buffer = &mut [0; 256];
        let mut interest = Interest::parse(status.emit(["a", "b"], 1, buffer)?).unwrap();
        interest.parameters = Some(&noise);
        prop_assert!(Invocation::parse(&interest).is_err() || noise[0] == 2);
    }

    #[test]
    fn no_bit_of_a_call_a_manifest_or_an_image_can_change(at: prop::sample::Index, bit in 0..8u8) {
        let flipped = |mut bytes: Vec<u8>, from: usize| {
            *at.get_mut(&mut bytes[from..]) ^= 1 << bit;
            bytes
        };
        let is_signed = |wire: &[u8], node| match Message::parse(wire) {
            Some(Ok(Message::Call(call))) => call.has_valid_signature(&SoftwareCrypto, &anchor(), node),
            Some(Ok(Message::Manifest { manifest, .. })) => manifest.has_valid_signature(&SoftwareCrypto, &anchor()),
            _ => false,
        };
        let call = Call::sign(&SoftwareCrypto, &KEY, (RECIPIENT, LONGEST), 300, "led".parse()?, b"on").unwrap();
        let call = emitted(&Message::Call(call));
        let (node, epoch) = (ExtendedAddress(NODE.0 ^ 1 << bit), RECIPIENT.epoch ^ 1 << bit);
        prop_assert!(is_signed(&call, RECIPIENT));
        for other in [Recipient { node, ..RECIPIENT }, Recipient { epoch, ..RECIPIENT }] {
            prop_assert!(!is_signed(&call, other));
        }
        prop_assert!(!is_signed(&flipped(call, 2), RECIPIENT));

        let file = image_of(9, 4 * at.index(250));
        let manifest = Manifest::sign(&SoftwareCrypto, &KEY, firmware("door", "kit"), 9, &file).unwrap();
        let manifest = emitted(&Message::Manifest { session: 1, manifest });
        prop_assert!(is_signed(&manifest, RECIPIENT) && !is_signed(&flipped(manifest, 4), RECIPIENT));
        prop_assert_eq!(image::verify(&file).map(|it| it.version), Ok(9));
        prop_assert!(image::verify(&file[..at.index(file.len())]).is_err());
        prop_assert!(image::verify(&flipped(file, 0)).is_err());
    }

    #[test]
    fn any_blocks_of_a_generation_give_the_others_if_they_are_as_many(
        len in prop_oneof![1..400u32, 1..=MAX_OBJECT, Just((BLOCK_LEN * MAX_GENERATION_BLOCKS) as u32)],
        mut points in Just(Vec::from_iter(0..=255u8)).prop_shuffle(),
        (generation, lost, salt) in any::<(u16, prop::sample::Index, u32)>(),
    ) {
        let object = Vec::from_iter((0..len).map(|at| ((at ^ salt).wrapping_pow(3) >> 9) as u8));
        let layout = Layout::for_len(len);
        let generation = layout.generation(generation);
        let index = |point: u8| u16::from(point) * layout.generations + generation;
        let lost = lost.index(layout.sources(generation).len()) as u8;
        points.retain(|&point| point != lost);
        points.truncate(layout.sources(generation).len());
        let read = &mut |at: usize, block: &mut _| *block = erasure::encode(&object, index(points[at]));
        let mut original = object.chunks(BLOCK_LEN).nth(index(lost).into()).unwrap().to_vec();
        original.resize(BLOCK_LEN, 0);
        prop_assert_eq!(erasure::interpolate(&points, lost, read).to_vec(), original);
    }
}
