//! The formats on the radio: ICNLoWPAN, reading batches, fragments, registration and notices.

use dsme_lora::GtsAllocation;
use icn_dsme::batch::{self, Entry, ReadingBatch};
use icn_dsme::fragment::{self, Fragment, Reassembly};
use icn_dsme::lowpan::{Contexts, emit_data, emit_interest, parse, parse_name_and_content};
use icn_dsme::notice::{MAX_NOTICE, Notice};
use icn_dsme::registration::{self, Grant, MAX_REQUEST, Request};
use icn_dsme::{Error, MAX_PACKET, Refusal, StreamId, Timestamp};
use micros::Duration;
use ndn::{Component, Data, HmacKey, Interest, NameBuf, Packet, Signer};
use oorandom::Rand32;

use crate::common::{damage, declaration, hex, noise};

fn decoded(mut bytes: &[u8], contexts: Contexts<'_>) -> Result<Vec<u8>, Error> {
    let packet = parse(&mut bytes, contexts, &mut [0; 2000])?.to_vec();
    Ok([&packet, bytes].concat())
}

fn random_name(rng: &mut Rand32) -> NameBuf {
    let starts = [
        "/",
        "/lora",
        "/lora/n1",
        "/lora/n1/temp",
        "/lora/n10",
        "/localhop",
    ];
    let mut name: NameBuf = starts[rng.rand_range(0..6) as usize].parse().unwrap();
    for _ in 0..rng.rand_range(1..4) {
        let kind = if rng.rand_range(0..20) == 0 { 50 } else { 8 };
        let value = &noise(rng, 16);
        name.push(Component { kind, value }).unwrap();
    }
    name
}

#[test]
fn packets_compress_to_the_bytes_that_the_rfcs_figures_give() {
    let name: NameBuf = "/n1/temp/7".parse().unwrap();
    let mut interest = Interest::new(name.as_name());
    interest.must_be_fresh = true;
    interest.nonce = Some([1, 2, 3, 4]);
    interest.lifetime = Some(Duration::from_secs(4));
    interest.hop_limit = Some(32);
    assert_eq!(
        emit_interest(&interest, Some(Contexts::None), &mut [0; 99]).unwrap(),
        hex("fe 1400 0f 24 6e31 74656d70 10 37 20 01020304 38")
    );

    let mut data = Data::new(name.as_name(), b"21");
    data.freshness = Some(Duration::from_secs(60));
    let wire = data.emit(Signer::Digest, &mut [0; 99]).unwrap().to_vec();
    let head = hex("fe 3000 32 24 6e31 74656d70 10 37 02 3231 24 02 0100 20");
    assert_eq!(
        emit_data(&wire, Some(Contexts::None), &mut [0; 99]).unwrap(),
        [&head, &wire[wire.len() - 32..], &[0x57]].concat()
    );
}

#[test]
fn a_context_stands_for_the_stream_and_an_unknown_one_drops_the_packet() {
    let node = declaration("lora", "n1", &["temp"]);
    let name: NameBuf = "/lora/n1/temp/7".parse().unwrap();
    let interest = Interest::new(name.as_name());
    let mut buffer = [0; 99];
    let encoded = emit_interest(&interest, Some(Contexts::Node(&node)), &mut buffer).unwrap();
    assert_eq!(encoded, hex("fe 1002 8003 03 1037 ff"));
    assert_eq!(
        decoded(encoded, Contexts::Site("lora")),
        Err(Error::UnknownContext)
    );
}

#[test]
fn any_packet_comes_back_byte_for_byte_and_damage_never_panics() {
    let node = declaration("lora", "n1", &["temp"]);
    let contexts = Contexts::Node(&node);
    let rng = &mut Rand32::new(1);
    let mut compressed = 0;
    for _ in 0..4000 {
        let (name, other, bytes) = (random_name(rng), random_name(rng), noise(rng, 300));
        let mut maybe = || rng.rand_range(0..3) == 0;
        let (wire, encoded) = (&mut [0; 2000], &mut [0; 2000]);
        let (wire, encoded) = if maybe() {
            let mut interest = Interest::new(name.as_name());
            interest.can_be_prefix = maybe();
            interest.must_be_fresh = maybe();
            interest.forwarding_hint = maybe().then_some(other.as_name());
            interest.nonce = maybe().then_some([9; 4]);
            interest.lifetime = maybe().then_some(Duration::from_secs(60));
            interest.hop_limit = Some(7);
            interest.parameters = maybe().then_some(&bytes);
            let wire = interest.emit(wire).unwrap();
            let parsed = Interest::parse(wire).unwrap();
            (
                wire,
                emit_interest(&parsed, Some(contexts), encoded).unwrap(),
            )
        } else {
            let mut data = Data::new(name.as_name(), &bytes);
            data.content_type = if maybe() { 9002 } else { 0 };
            let secs = if maybe() { 300 } else { 1 };
            data.freshness = maybe().then_some(Duration::from_secs(secs));
            data.final_block_id = other.as_name().last().filter(|_| maybe());
            data.app_meta = if maybe() && maybe() {
                &[128, 1, 5]
            } else {
                &[]
            };
            let key = HmacKey {
                name: other.as_name(),
                secret: b"secret",
            };
            let signer = if maybe() {
                Signer::Key(&key)
            } else {
                Signer::Empty
            };
            let wire = data.emit(signer, wire).unwrap();
            (wire, emit_data(wire, Some(contexts), encoded).unwrap())
        };
        compressed += usize::from(encoded.len() < wire.len());
        let followed = [encoded, b"next"].concat();
        assert_eq!(
            decoded(&followed, contexts).unwrap(),
            [wire, b"next"].concat()
        );

        let (mut rest, whole) = (&followed[..], Packet::parse(wire).unwrap());
        let content = Data::parse(wire).ok().map(|data| data.content);
        let room = &mut NameBuf::new();
        let (parsed_name, found) = parse_name_and_content(&mut rest, contexts, room).unwrap();
        assert!(whole.name().starts_with(parsed_name) && parsed_name.starts_with(name.as_name()));
        assert_eq!((found, rest), (content, &b"next"[..]));

        let damaged = damage(rng, encoded);
        let _ = decoded(&damaged, contexts);
        let _ = parse_name_and_content(&mut &damaged[..], contexts, room);
        let damaged = damage(rng, wire);
        if let Ok(data) = Data::parse(&damaged) {
            let mut buffer = [0; 2000];
            let encoded = emit_data(data.wire(), Some(contexts), &mut buffer).unwrap();
            assert_eq!(decoded(encoded, contexts).unwrap(), data.wire());
        }
    }
    assert!(compressed > 1000, "only {compressed} were compressed");
}

#[test]
fn a_batch_leaves_out_what_follows_from_the_last_entry() {
    let node = declaration("lora", "n1", &["temp"]);
    let mut buffer = [0; 116];
    let mut batch = ReadingBatch::new(&mut buffer);
    for (number, secs) in [(300, 1_800_000_000), (301, 1_800_000_060)] {
        let entry = Entry {
            stream: StreamId::from_bits(0),
            number,
            timestamp: Some(Timestamp::Utc(secs * 1_000_000)),
            value: &[0x08, 0x66],
            signature: None,
        };
        assert!(batch.push(&node, &entry));
    }
    assert_eq!(
        batch.finish().unwrap(),
        hex("04 822c 29e8d60800 0866 00 ae70 0866")
    );
}

#[test]
fn a_batch_gives_back_the_entries_that_fitted() {
    let node = declaration("lora", "n1", &["temp", "wind", "rain"]);
    let rng = &mut Rand32::new(2);
    for _ in 0..2000 {
        let values: Vec<_> = (0..20).map(|_| noise(rng, 5)).collect();
        let mut buffer = [0; 116];
        let mut batch = ReadingBatch::new(&mut buffer);
        let mut fitted = Vec::new();
        for value in &values {
            let uptime = Duration::from_millis(10) * rng.rand_u32().into();
            let entry = Entry {
                stream: StreamId::from_bits(rng.rand_u32() as u8),
                number: rng.rand_range(0..4).wrapping_sub(2),
                signature: (rng.rand_range(0..8) == 0).then_some(&[7; 64]),
                timestamp: match rng.rand_range(0..4) {
                    0 => None,
                    1 => Some(Timestamp::Utc(uptime.as_micros())),
                    boot => Some(Timestamp::Local { boot, uptime }),
                },
                value,
            };
            fitted.extend(batch.push(&node, &entry).then_some(Ok(entry)));
        }
        let bytes = batch.finish().unwrap();
        assert_eq!(
            batch::parse(bytes, &node).unwrap().collect::<Vec<_>>(),
            fitted
        );
        let damaged = damage(rng, bytes);
        assert!(batch::parse(&damaged, &node).map_or(0, Iterator::count) <= damaged.len());
    }
}

#[test]
fn fragments_reassemble_despite_repeats_and_a_gap_is_refused() {
    let rng = &mut Rand32::new(3);
    let mut reassembly = Reassembly::<MAX_PACKET>::EMPTY;
    for tag in 0..500 {
        let packet = [&[0xFE; 120][..], &noise(rng, MAX_PACKET as u32 - 120)].concat();
        let room = rng.rand_range(20..117) as usize;
        let count = fragment::count(packet.len(), room);
        let mut add = |index| {
            let mut frame = vec![0; room];
            let frame = fragment::emit(&packet, tag, index, &mut frame).unwrap();
            reassembly.add(&Fragment::parse(frame).unwrap().unwrap())
        };
        for index in 0..count {
            assert_eq!(add(index), Ok(index + 1 == count));
            assert_eq!(add(index), Ok(index + 1 == count));
            if index + 2 < count {
                assert_eq!(add(index + 2), Err(Error::OutOfOrder));
            }
        }
        assert_eq!(reassembly.packet(), Some(&packet[..]));
        if let Ok(Some(damaged)) = Fragment::parse(&noise(rng, 20)) {
            let _ = reassembly.add(&damaged);
        }
    }
}

#[test]
fn the_longest_registration_and_its_replies_cross_the_air() {
    let long = |letter: &str| letter.repeat(32);
    let mut node = declaration(
        &long("s"),
        &long("n"),
        &[&long("a"), &long("b"), &long("c")],
    );
    node.max_delay = Some(Duration::from_secs(86_400 * 365));
    node.first_slot = Some(u16::MAX);
    for stream in &mut node.streams {
        stream.format.unit = "twelve bytes".parse().unwrap();
        stream.load.interval = Duration::from_secs(86_400 * 365);
        stream.load.size = 1024;
    }
    let request = Request {
        profile: 3,
        log: 7,
        next: Some([u32::MAX; 4]),
        commands: Some(u16::MAX),
        declaration: node,
        site_epoch: u16::MAX,
    };
    let encoded = request.emit(&mut [0; MAX_REQUEST]).unwrap().to_vec();
    let parse =
        |encoded: &[u8]| Request::parse(Interest::parse(&decoded(encoded, Contexts::None)?)?.name);
    assert_eq!(parse(&encoded), Ok(request));
    let rng = &mut Rand32::new(4);
    for _ in 0..2000 {
        if let Ok(damaged) = parse(&damage(rng, &encoded)) {
            assert!(damaged.declaration.is_valid());
        }
    }

    let grant = Grant {
        lifetime: Duration::from_secs(10_800),
        first_number: 1_000_000,
        allocation: GtsAllocation::NONE,
        signs: false,
        next_key: None,
        epoch_notice: None,
    };
    let next_key = Some(dsme_lora::GroupKey {
        index: 255,
        key: [9; 16],
    });
    let fuller = Grant {
        signs: true,
        next_key,
        epoch_notice: Some(registration::EpochNotice {
            epoch: 300,
            signature: [5; 64],
        }),
        ..grant
    };
    for reply in [Ok(grant), Ok(fuller), Err(Refusal::NameTaken)] {
        let mut buffer = [0; registration::MAX_REPLY];
        let encoded = registration::emit_reply(&reply, &mut buffer).unwrap();
        let wire = decoded(encoded, Contexts::None).unwrap();
        assert_eq!(
            registration::parse_reply(Data::parse(&wire).unwrap().content),
            Ok(reply)
        );
    }
}

#[test]
fn the_longest_notices_cross_the_air() {
    let (stream, number) = (StreamId::HEALTH, u32::MAX);
    let reason = Refusal::SensorFailed;
    let numbers = 2_000_000_000..u32::MAX;
    for notice in [
        Notice::Have { stream, number },
        Notice::Refuse {
            stream,
            number,
            reason,
        },
        Notice::Resend { stream, numbers },
    ] {
        let wire = decoded(notice.emit(&mut [0; MAX_NOTICE]).unwrap(), Contexts::None).unwrap();
        assert_eq!(
            Notice::parse(Interest::parse(&wire).unwrap().name),
            Some(notice)
        );
    }
}
