use dsme_lora::{Extended, GroupKey, LinkKeys, Short};
use icn_dsme::Refusal;
use ndn::{Data, NameBuf, Signer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trust::handshake::edhoc::{Answering, Opening, Verdict};
use trust::handshake::resume::{Channel, Place};
use trust::handshake::{Bond, Kind, Message};
use trust::*;

const KEYS: LinkKeys = LinkKeys {
    link: [1; 16],
    group: GroupKey {
        index: 2,
        key: [3; 16],
    },
    counter: 4,
    beacon: 5,
};

fn pair(byte: u8) -> (SecretKey, PublicKey) {
    let secret = SecretKey([byte; 32]);
    let public = Software.public_key(&secret).unwrap();
    (secret, public)
}

fn body(message: &Message) -> &[u8] {
    Kind::parse(message).unwrap().1
}

/// What a node of site "lora", under key 1, makes of a handshake. `meddle` gets each message.
fn handshake(
    (site, site_key): (&str, u8),
    verdict: Verdict,
    mut meddle: impl FnMut(usize, &mut Vec<u8>),
) -> Option<Verdict> {
    let (gateway, node, name) = (pair(2), pair(3), "n".repeat(32));
    let secret = pair(site_key).0;
    let header = Authority::new(&Software, site, &secret)?.header("gw", gateway.1, 0)?;
    let own = Credentials {
        secret: node.0,
        anchor: pair(1).1,
    };
    let mut pass = |number, message: Message| {
        let mut bytes = body(&message).to_vec();
        meddle(number, &mut bytes);
        bytes
    };
    let (opening, first) = Opening::new(&Software, pair(4).0)?;
    let keys = (&gateway.0, &gateway.1);
    let (mut answering, second) =
        Answering::new(&Software, keys, &header.voucher, pair(5).0, &pass(1, first))?;
    let (mut closing, third) =
        opening.proceed(&Software, &own, ["lora", &name], &pass(2, second))?;
    let (deciding, applicant) = answering.verify(&Software, &pass(3, third))?;
    assert_eq!((applicant.key, &*applicant.name), (node.1, &*name));
    closing.finish(&Software, &pass(4, deciding.conclude(&Software, &verdict)?))
}

#[test]
fn a_handshake_brings_the_verdict_of_a_gateway_of_the_same_site_only() {
    for verdict in [Ok((Bond([5; 16]), KEYS)), Err(Refusal::Revoked)] {
        assert_eq!(handshake(("lora", 1), verdict, |_, _| {}), Some(verdict));
        assert_eq!(handshake(("lora", 9), verdict, |_, _| {}), None);
        assert_eq!(handshake(("other", 1), verdict, |_, _| {}), None);
    }
}

#[test]
fn a_resumption_holds_for_one_place_and_one_request() {
    let channel = |bond| Channel {
        aes: Software.aes(),
        bond,
    };
    let (ours, other) = (channel(&Bond([1; 16])), channel(&Bond([2; 16])));
    let place = Place {
        coordinator: Extended(1),
        epoch: 2,
        short: Short(3),
    };
    let (request, message) = ours.request(place, 7, &mut || 1).unwrap();
    assert_eq!(ours.read_request(place, body(&message)), Some(request));
    assert_eq!(other.read_request(place, body(&message)), None);
    for elsewhere in [
        Place {
            coordinator: Extended(9),
            ..place
        },
        Place { epoch: 9, ..place },
        Place {
            short: Short(9),
            ..place
        },
    ] {
        assert_eq!(ours.read_request(elsewhere, body(&message)), None);
    }
    let reply = ours.reply(&request, &KEYS, &mut || 2).unwrap();
    assert_eq!(ours.read_reply(&request, body(&reply)), Some(KEYS));
    let (later, _) = ours.request(place, 7, &mut || 3).unwrap();
    assert_eq!(ours.read_reply(&later, body(&reply)), None);
}

#[test]
fn signatures_are_those_of_rfc_6979() {
    let key = "02C9AFA9D845BA75166B5C215767B1D6934E50C3DB36E89B127B8A622B120F6721";
    let secret = SecretKey(*key.parse::<PublicKey>().unwrap().x());
    let signature = Software.sign(&secret, &[b"sam", b"ple"]).unwrap().0;
    assert_eq!(signature[..4], [0xEF, 0xD4, 0x8B, 0x2A]);
    assert_eq!(signature[60..], [0x84, 0x3A, 0xCD, 0xA8]);
}

#[test]
fn an_identity_is_read_however_it_is_written() {
    let identity = pair(1).1.identity();
    let text = identity.to_string();
    for written in [
        text.clone(),
        text.to_uppercase(),
        text.replace('-', ""),
        text.replace('-', ": "),
    ] {
        assert_eq!(written.parse(), Ok(identity));
    }
    for wrong in [&text[1..], &format!("{text}0"), &text.replace('-', "g"), ""] {
        assert_eq!(wrong.parse::<Identity>(), Err(ParseError::Identity));
    }
}

#[test]
fn a_certificate_is_rebuilt_from_its_signature_under_the_longest_names() {
    let (site, name, (secret, anchor), key) = ("s".repeat(32), "n".repeat(32), pair(1), pair(2).1);
    let authority = Authority::new(&Software, &site, &secret).unwrap();
    for role in [Role::Site, Role::Gateway(&name), Role::Node(&name)] {
        let issuer = Presigned {
            locator: Role::Site
                .locator(&site, &anchor.identity().key_id())
                .unwrap(),
            signature: authority.certify(role, key).unwrap(),
        };
        let (certificate, buffer) = (
            Certificate {
                site: &site,
                role,
                key,
            },
            &mut [0; Certificate::MAX],
        );
        let data = Data::parse(certificate.emit(&Software, &issuer, buffer).unwrap()).unwrap();
        assert_eq!(Certificate::parse(&data), Some(certificate));
        assert!(anchor.has_signed(&Software, data.signature()));
        assert!(!key.has_signed(&Software, data.signature()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_changed_message_ends_the_handshake(target in 1..=4usize, at: usize, bits in 1..=255u8, cut: bool) {
        let meddle = |number, bytes: &mut Vec<u8>| {
            let at = at % bytes.len();
            match (number == target, cut) {
                (true, true) => bytes.truncate(at),
                (true, false) => bytes[at] ^= bits,
                (false, _) => {}
            }
        };
        prop_assert_eq!(handshake(("lora", 1), Ok((Bond([5; 16]), KEYS)), meddle), None);
    }

    #[test]
    fn signed_data_verifies_until_it_is_changed(content: Vec<u8>, at: usize, bits in 1..=255u8) {
        let ((secret, key), name) = (pair(1), "/lora/n1".parse::<NameBuf>().unwrap());
        let signatory = Signatory::new(&Software, &secret, "/key".parse().unwrap());
        let buffer = &mut [0; 400];
        let mut wire = Data::new(name.as_name(), &content).emit(Signer::Key(&signatory), buffer).unwrap().to_vec();
        let verifies = |wire: &[u8]| Data::parse(wire).is_ok_and(|data| key.has_signed(&Software, data.signature()));
        prop_assert!(verifies(&wire));
        let at = at % wire.len();
        wire[at] ^= bits;
        prop_assert!(!verifies(&wire));
    }
}
