use micros::Duration;
use ndn::{
    Data, Error, Frame, HmacKey, Interest, KeyLocator, MAX_PACKET, NackReason, Packet, Policy,
    SignatureInfo, Signer, SigningKey, signature_type, tlv,
};
use oorandom::Rand32;

use crate::support::*;

// Made with python-ndn 0.5.2. The HMAC key is /key, with the secret "secret".
const FULL_INTEREST: &str = "0553 072c 08046661726d 08026e33
    022071ebd12fd721d390aab8b9d4dfc443385a0ddb62e0bed1b4fbd766bc67354ca1
    2100 1200 1e0c070a08046661726d08026777 0a04a1b2c3d4 0c0400011170 220109 24026869";
const SIGNED_INTEREST: &str = "0569 072d 08046661726d 0803736574
    02203725bd6c7166ad89223c66e68e3541877748909a9c9ff1eb50a3b25d0255ccef
    0a04a1b2c3d4 24026f6e 2c0c1b01041c07070508036b6579
    2e2048b91d787dba3f723f0a13c964c60752e50c9f929932ebbb3af6051a28194290";
const HMAC_DATA: &str = "0651 070d08046661726d08026e33320107 140c180102190201f41a03320109
    15026f6b 160c1b01041c07070508036b6579
    1720e083a0ca76778851479f8e7ee3af5f2c379e57da4da3459fccd6599a9c1cfdd6";
const DIGEST_DATA: &str = "0640 070d08026e31080474656d70080137 14041902ea60 15023231 16031b0100
    17201340211000358d031045d83ac33f87891a11f48306447ef7aaf485e40d182b5e";

#[test]
fn an_interest_with_every_field_is_the_same_as_python_ndns() {
    let (target, hint) = (name("/farm/n3"), name("/farm/gw"));
    let mut built = Interest::new(target.as_name());
    built.can_be_prefix = true;
    built.must_be_fresh = true;
    built.forwarding_hint = Some(hint.as_name());
    built.nonce = Some([0xa1, 0xb2, 0xc3, 0xd4]);
    built.lifetime = Some(secs(70));
    built.hop_limit = Some(9);
    built.parameters = Some(b"hi");
    let wire = hex(FULL_INTEREST);
    assert_eq!(built.emit(&mut [0; 200]).unwrap(), wire);

    let parsed = Interest::parse(&wire).unwrap();
    assert_eq!(parsed.name_without_digest(), target.as_name());
    assert!(!parsed.is_damaged() && parsed.signature().is_none());
    assert_eq!(parsed.emit(&mut [0; 200]).unwrap(), wire);
}

#[test]
fn a_signed_interest_is_the_same_as_python_ndns() {
    let (target, key_name) = (name("/farm/set"), name("/key"));
    let key = HmacKey {
        name: key_name.as_name(),
        secret: b"secret",
    };
    let mut built = Interest::new(target.as_name());
    built.nonce = Some([0xa1, 0xb2, 0xc3, 0xd4]);
    built.parameters = Some(b"on");
    let (wire, buffer) = (hex(SIGNED_INTEREST), &mut [0; 200]);
    assert_eq!(
        built
            .emit_signed(Signer::Key(&key), &key.info(), buffer)
            .unwrap(),
        wire
    );

    let signature = Interest::parse(&wire).unwrap().signature().unwrap();
    assert!(signature.is_valid_hmac(b"secret") && !signature.is_valid_hmac(b"guess"));
}

#[test]
fn signed_data_is_the_same_as_python_ndns() {
    let (wire, key_name) = (hex(HMAC_DATA), name("/key"));
    let parsed = Data::parse(&wire).unwrap();
    assert_eq!(parsed.name.to_string(), "/farm/n3/seg=7");
    assert_eq!((parsed.content_type, parsed.content), (2, &b"ok"[..]));
    assert_eq!(parsed.freshness, Some(Duration::from_millis(500)));
    assert_eq!(parsed.final_block_id.unwrap().to_string(), "seg=9");
    assert_eq!(
        parsed.signature().info.key,
        Some(KeyLocator::Name(key_name.as_name()))
    );
    let signature = parsed.signature();
    assert!(signature.is_valid_hmac(b"secret") && !signature.is_valid_hmac(b"guess"));
    assert!(!parsed.is_damaged() && !parsed.has_valid_digest());
    let key = HmacKey {
        name: key_name.as_name(),
        secret: b"secret",
    };
    assert_eq!(parsed.emit(Signer::Key(&key), &mut [0; 200]).unwrap(), wire);

    let built = data_with("/n1/temp/7", b"21", |data| data.freshness = Some(secs(60)));
    assert_eq!(built, hex(DIGEST_DATA));
}

#[test]
fn an_hmac_that_also_covers_the_outer_type_and_length_is_refused() {
    let mut wire = hex(HMAC_DATA);
    let key = HmacKey {
        name: ndn::Name::ROOT,
        secret: b"other",
    };
    let (before, value) = wire.split_at_mut(51);
    key.sign(&[&before[..49]], value).unwrap();
    let data = Data::parse(&wire).unwrap();
    assert!(!data.signature().is_valid_hmac(b"other"));
}

#[test]
fn a_slow_signature_can_be_added_afterwards() {
    let target = name("/a");
    let key = Some(KeyLocator::Digest(&[7; 32]));
    let info = SignatureInfo::new(signature_type::ECDSA_SHA256, key);
    let (first, second) = (&mut [0; 100], &mut [0; 200]);
    let unsigned = Data::new(target.as_name(), b"x")
        .emit_unsigned(&info, first)
        .unwrap();
    let parsed = Data::parse(Data::assemble(unsigned, &[9; 71], second).unwrap()).unwrap();
    assert_eq!(parsed.signed_portion(), unsigned);
    assert_eq!(
        (parsed.signature().info, parsed.signature().value),
        (info, &[9; 71][..])
    );
}

#[test]
fn an_empty_signature_is_neither_valid_nor_damaged() {
    let (target, buffer) = (name("/a"), &mut [0; 50]);
    let wire = Data::new(target.as_name(), b"x")
        .emit(Signer::Empty, buffer)
        .unwrap();
    assert_eq!(wire, hex("060f 0703080161 150178 16031b0100 1700"));
    let data = Data::parse(wire).unwrap();
    assert!(data.signature().is_empty() && !data.is_damaged() && !data.has_valid_digest());
}

#[test]
fn packets_of_every_length_fit_exactly_their_own_size() {
    let target = name("/a");
    for len in (0..300).chain([8700]) {
        let content = vec![len as u8; len];
        let mut data = Data::new(target.as_name(), &content);
        data.app_meta = &[128, 1, 5];
        let wire = data
            .emit(Signer::Digest, &mut [0; MAX_PACKET])
            .unwrap()
            .to_vec();
        let parsed = Data::parse(&wire).unwrap();
        assert_eq!(
            (parsed.content, parsed.app_meta),
            (data.content, data.app_meta)
        );
        assert!(parsed.has_valid_digest());
        let room = &mut vec![0; wire.len()];
        assert_eq!(data.emit(Signer::Digest, room).unwrap(), wire);
        assert_eq!(
            data.emit(Signer::Digest, &mut room[1..]),
            Err(Error::TooLong)
        );

        let mut interest = Interest::new(target.as_name());
        interest.parameters = Some(&content);
        let (info, buffer) = (Signer::Digest.info(), &mut [0; MAX_PACKET]);
        let parsed = parse_interest(interest.emit_signed(Signer::Digest, &info, buffer).unwrap());
        assert!(!parsed.is_damaged() && parsed.signature().unwrap().is_valid_digest());
    }
    let too_long = Data::new(target.as_name(), &[0; MAX_PACKET]);
    assert_eq!(
        too_long.emit(Signer::Empty, &mut [0; 9000]),
        Err(Error::TooLong)
    );
}

fn interest_of(elements: &str) -> Vec<u8> {
    let body = hex(&format!("0703080161 {elements}"));
    [vec![5, body.len() as u8], body].concat()
}

#[test]
fn lifetimes_of_1_2_4_and_8_bytes_decode_exactly() {
    for (element, millis) in [
        ("0c01 fa", 250),
        ("0c02 ea60", 60_000),
        ("0c04 00010000", 65_536),
        ("0c08 0000000100000001", (1 << 32) + 1),
        ("0c08 0000000000000007", 7),
    ] {
        let lifetime = parse_interest(&interest_of(element)).lifetime;
        assert_eq!(lifetime, Some(Duration::from_millis(millis)));
    }
}

#[test]
fn a_three_byte_lifetime_or_a_truncated_packet_is_counted_and_the_face_stays_usable() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let good = interest("/a", 1);
    assert_eq!(bench.send(A, &interest_of("0c03 010000")), []);
    for len in 0..good.len() {
        assert_eq!(bench.send(A, &good[..len]), []);
    }
    assert_eq!(bench.counters().malformed as usize, 1 + good.len());
    assert_eq!(bench.send(A, &good), [(UP, good)]);
}

#[test]
fn each_kind_of_bad_packet_has_its_error() {
    for (wire, error) in [
        (interest_of("0a03 010203"), Error::BadValue(10)),
        (interest_of("2202 0001"), Error::BadValue(34)),
        (interest_of("0c00"), Error::BadInteger),
        (interest_of("8100"), Error::Unexpected(129)),
        (interest_of("1200 2100"), Error::Unexpected(33)),
        (hex("05fd0005 0703080161"), Error::BadNumber),
        (hex("0500"), Error::Missing(7)),
        (hex("0505 0703000161"), Error::Unexpected(0)),
        (hex("0505 0703010161"), Error::BadValue(1)),
        (hex("0605 0703080161"), Error::Missing(22)),
        (hex("0700"), Error::Unexpected(7)),
        (hex("6404 fd032100"), Error::Unexpected(801)),
        (hex("6402 6200"), Error::BadValue(98)),
        (
            nack(&data("/a", b""), NackReason::NoRoute),
            Error::Unexpected(800),
        ),
    ] {
        assert_eq!(Frame::parse(&wire), Err(error), "{wire:02x?}");
    }
}

#[test]
fn link_headers_are_read_and_padding_is_trimmed() {
    let bare = hex("0505 0703080161");
    let wire = hex("6416 62020102 fd032005fd03210196 5007 05050703080161");
    assert_eq!(wrap(&bare, Some(NackReason::NoRoute), Some(&[1, 2])), wire);
    let padded = [&wire[..], &[0; 20]].concat();
    let frame = Frame::parse(&padded).unwrap();
    assert_eq!(
        (frame.nack, frame.pit_token),
        (Some(NackReason::NoRoute), Some(&[1, 2][..]))
    );
    assert_eq!(frame.wire, bare);
    assert_eq!(
        Frame::parse(&[&bare[..], &[0; 9]].concat()).unwrap().wire,
        bare
    );

    // A sequence number, a fragment count of one and a congestion mark.
    let extras = hex("641b 51080000000000000001 530101 fd03400101 5007 05050703080161");
    assert_eq!(Frame::parse(&extras).unwrap().wire, bare);
}

#[test]
fn idle_packets_and_fragments_are_counted() {
    let mut bench = Bench::new(Policy::DEFAULT);
    for wire in [
        "6400",
        "640a 520100 530102 50020505",
        "640a 520101 530102 50020801",
    ] {
        assert_eq!(bench.send(A, &hex(wire)), []);
    }
    let counters = bench.counters();
    assert_eq!(
        (counters.idle, counters.fragments, counters.malformed),
        (1, 2, 0)
    );
}

#[test]
fn a_stream_is_cut_into_packets_by_their_headers() {
    assert_eq!(tlv::packet_len(&hex("06fd01")), Ok(None));
    assert_eq!(tlv::packet_len(&hex("06fd0100")), Ok(Some(260)));
    assert_eq!(tlv::packet_len(&hex("06feffffffff")), Err(Error::TooLong));
}

#[test]
fn mutated_packets_never_panic_and_leave_nothing_behind() {
    let mut seeds = [FULL_INTEREST, SIGNED_INTEREST, HMAC_DATA, DIGEST_DATA]
        .map(hex)
        .to_vec();
    seeds.push(wrap(&interest("/n1/temp/7", 1), None, Some(b"token")));
    seeds.push(nack(&interest("/n1/temp/7", 1), NackReason::Congestion));
    seeds.push(crate::registration::register("/farm"));
    let mut bench = Bench::new(Policy::fixed(secs(4), Some((3, secs(1)))));
    let mut random = Rand32::new(2);
    let mut below = |end: usize| random.rand_range(0..end as u32) as usize;
    for step in 0..30_000 {
        let mut wire = seeds[below(seeds.len())].clone();
        for _ in 0..below(3) {
            let at = below(wire.len());
            wire[at] = [0, 1, 2, 7, 8, 253, below(256) as u8][below(7)];
        }
        match Frame::parse(&wire).map(|frame| frame.packet) {
            Ok(Packet::Interest(interest)) => _ = interest.signature(),
            Ok(Packet::Data(data)) => _ = data.signature().is_valid_hmac(b""),
            Err(_) => {}
        }
        for (_, sent) in bench.send([A, B, UP, REMOTE][below(4)], &wire) {
            Frame::parse(&sent).unwrap();
        }
        bench.run_until(step * 20);
    }
    bench.run_until(1_000_000);
    bench.assert_pit_is_empty();
    let counters = bench.counters();
    assert!(counters.malformed > 0 && counters.damaged > 0 && counters.data_out > 0);
}
