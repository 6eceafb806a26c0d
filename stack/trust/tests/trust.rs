//! Handshakes, site epochs, certificates and signatures.

use dsme_lora::{ExtendedAddress, GroupKey, LinkKeys, ShortAddress};
use icn_dsme::Refusal;
use icn_dsme::bytes::{Reader, Writer};
use ndn::{Data, NameBuf, Signer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trust::access_list::Header;
use trust::epoch;
use trust::handshake::edhoc::{InitiatorWaitM2, JoinResult, ResponderWaitM3};
use trust::handshake::resume::{Association, ResumptionCipher};
use trust::handshake::{Message, MessageKind, ResumptionKey};
use trust::*;

const KEYS: LinkKeys = LinkKeys {
    link: [1; 16],
    group: GroupKey {
        index: 2,
        key: [3; 16],
    },
    frame_counter: 4,
    next_beacon: 5,
};

fn pair(byte: u8) -> (SecretKey, PublicKey) {
    let secret = SecretKey([byte; 32]);
    let public = SoftwareCrypto.public_key(&secret).unwrap();
    (secret, public)
}

fn body(message: &Message) -> &[u8] {
    MessageKind::parse(message).unwrap().1
}

/// Runs a handshake between a gateway of the given site and a node of site "lora", whose key is
/// number 1. Returns the result that the node receives. `tamper` may change each message.
fn handshake(
    (site, site_key): (&str, u8),
    result: JoinResult,
    tamper: impl FnMut(usize, &mut Vec<u8>),
) -> Option<JoinResult> {
    let secret = pair(site_key).0;
    let header = SiteAuthority::new(&SoftwareCrypto, site, &secret)?.access_list_header(
        "gw",
        pair(2).1,
        0,
    )?;
    Some(handshake_under(&header, 0, result, tamper)?.0)
}

/// Runs a handshake with the gateway that has key 2. Returns the result that the node receives, and
/// the site epoch that the gateway proved.
fn handshake_under(
    header: &Header,
    oldest_epoch: u16,
    result: JoinResult,
    mut tamper: impl FnMut(usize, &mut Vec<u8>),
) -> Option<(JoinResult, u16)> {
    let (gateway, node, name) = (pair(2), pair(3), "n".repeat(32));
    let own = Credentials {
        secret: node.0,
        anchor: pair(1).1,
    };
    let mut pass = |number, message: Message| {
        let mut bytes = body(&message).to_vec();
        tamper(number, &mut bytes);
        bytes
    };
    let (wait_m2, first) = InitiatorWaitM2::new(&SoftwareCrypto, pair(4).0)?;
    let keys = (&gateway.0, &gateway.1);
    let (mut wait_m3, second) = ResponderWaitM3::handle_message_1(
        &SoftwareCrypto,
        keys,
        header,
        pair(5).0,
        &pass(1, first),
    )?;
    let (mut wait_m4, third) = wait_m2.handle_message_2(
        &SoftwareCrypto,
        &own,
        ["lora", &name],
        oldest_epoch,
        &pass(2, second),
    )?;
    let (processed_m3, candidate) = wait_m3.handle_message_3(&SoftwareCrypto, &pass(3, third))?;
    assert_eq!((candidate.key, &*candidate.name), (node.1, &*name));
    let result = wait_m4.handle_message_4(
        &SoftwareCrypto,
        &pass(4, processed_m3.emit_message_4(&SoftwareCrypto, &result)?),
    );
    Some((result?, wait_m4.site_epoch))
}

/// Builds the access list header for a gateway of site "lora", after revoking the gateways with
/// these keys.
fn header_after(revoked: &[u8], gateway: u8) -> Header {
    let revoked = Vec::from_iter(revoked.iter().map(|&key| pair(key).1.identity()));
    let secret = pair(1).0;
    let authority = SiteAuthority::new(&SoftwareCrypto, "lora", &secret).unwrap();
    let authority = authority.after_revoking(&revoked);
    authority
        .access_list_header("gw", pair(gateway).1, 0)
        .unwrap()
}

#[test]
fn a_node_accepts_no_voucher_from_before_the_site_epoch_that_it_knows() {
    let proved = |header: &Header, oldest| {
        handshake_under(header, oldest, Err(Refusal::Revoked), |_, _| {}).map(|it| it.1)
    };
    for (epoch, revoked) in (0..).zip([&[][..], &[7], &[7, 8]]) {
        for oldest in 0..3 {
            let wanted = (epoch >= oldest).then_some(epoch);
            assert_eq!(proved(&header_after(revoked, 2), oldest), wanted);
        }
    }
    // A revoked gateway can use neither another gateway's voucher nor its own with a new number.
    let (mut borrowed, mut renumbered) = (header_after(&[], 2), header_after(&[7], 2));
    borrowed.epoch = header_after(&[2], 6).epoch;
    renumbered.epoch.as_mut().unwrap().notice.epoch = 2;
    assert_eq!((proved(&borrowed, 0), proved(&renumbered, 0)), (None, None));
}

#[test]
fn a_node_that_knows_no_epochs_gets_the_same_voucher_after_a_revocation() {
    let (gateway, first) = (
        pair(2),
        InitiatorWaitM2::new(&SoftwareCrypto, pair(4).0).unwrap().1,
    );
    let (_, without_ead) = body(&first).split_last().unwrap();
    let answer = |revoked| {
        let (keys, header) = ((&gateway.0, &gateway.1), header_after(revoked, 2));
        let answered = ResponderWaitM3::handle_message_1(
            &SoftwareCrypto,
            keys,
            &header,
            pair(5).0,
            without_ead,
        );
        answered.unwrap().1
    };
    assert_eq!(answer(&[]), answer(&[7]));
}

#[test]
fn only_the_site_can_announce_an_epoch() {
    let notice = header_after(&[7], 2).epoch.unwrap().notice;
    let is_authentic =
        |notice, key, site| epoch::is_authentic(notice, &SoftwareCrypto, &pair(key).1, site);
    let mut later = notice;
    later.epoch += 1;
    assert!(is_authentic(&notice, 1, "lora"));
    assert!(!is_authentic(&later, 1, "lora"));
    assert!(!is_authentic(&notice, 9, "lora") && !is_authentic(&notice, 1, "other"));
}

#[test]
fn each_set_of_revoked_gateways_has_a_sink_key_and_a_wrapping_of_its_own() {
    let gateway = Credentials {
        secret: pair(2).0,
        anchor: pair(1).1,
    };
    let mut seen = std::collections::BTreeSet::new();
    for revoked in [&[][..], &[7], &[8], &[7, 8]] {
        let (header, buffer) = (header_after(revoked, 2), &mut [0; Header::MAX_LEN]);
        let mut writer = Writer::new(buffer);
        header.write(&mut writer);
        let bytes = writer.finish().unwrap();
        assert_eq!(bytes.len(), Header::len_for(bytes[0]));
        assert_eq!(Header::read(&mut Reader::new(bytes)).as_ref(), Ok(&header));
        let ephemeral = &bytes[1 + 4 + 3 * 64..][..32];
        assert!(seen.insert(ephemeral.to_vec()));
        assert!(
            seen.insert(
                header
                    .sink_key(&SoftwareCrypto, &gateway)
                    .unwrap()
                    .0
                    .to_vec()
            )
        );
    }
}

#[test]
fn a_handshake_brings_the_result_of_a_gateway_of_the_same_site_only() {
    for result in [Ok((ResumptionKey([5; 16]), KEYS)), Err(Refusal::Revoked)] {
        assert_eq!(handshake(("lora", 1), result, |_, _| {}), Some(result));
        assert_eq!(handshake(("lora", 9), result, |_, _| {}), None);
        assert_eq!(handshake(("other", 1), result, |_, _| {}), None);
    }
}

#[test]
fn a_resumption_holds_for_one_association_and_one_request() {
    let cipher = |key| ResumptionCipher {
        aes: SoftwareCrypto.aes(),
        key,
    };
    let (ours, other) = (
        cipher(&ResumptionKey([1; 16])),
        cipher(&ResumptionKey([2; 16])),
    );
    let association = Association {
        coordinator: ExtendedAddress(1),
        epoch: 2,
        short: ShortAddress(3),
    };
    let (request, message) = ours.emit_request(association, 7, &mut || 1).unwrap();
    assert_eq!(
        ours.parse_request(association, body(&message)),
        Some(request)
    );
    assert_eq!(other.parse_request(association, body(&message)), None);
    for elsewhere in [
        Association {
            coordinator: ExtendedAddress(9),
            ..association
        },
        Association {
            epoch: 9,
            ..association
        },
        Association {
            short: ShortAddress(9),
            ..association
        },
    ] {
        assert_eq!(ours.parse_request(elsewhere, body(&message)), None);
    }
    let reply = ours.emit_reply(&request, &KEYS, &mut || 2).unwrap();
    assert_eq!(ours.parse_reply(&request, body(&reply)), Some(KEYS));
    let (later, _) = ours.emit_request(association, 7, &mut || 3).unwrap();
    assert_eq!(ours.parse_reply(&later, body(&reply)), None);
}

#[test]
fn signatures_are_those_of_rfc_6979() {
    let key = "02C9AFA9D845BA75166B5C215767B1D6934E50C3DB36E89B127B8A622B120F6721";
    let secret = SecretKey(*key.parse::<PublicKey>().unwrap().x());
    let signature = SoftwareCrypto.sign(&secret, &[b"sam", b"ple"]).unwrap().0;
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
    let authority = SiteAuthority::new(&SoftwareCrypto, &site, &secret).unwrap();
    for role in [Role::Site, Role::Gateway(&name), Role::Node(&name)] {
        let issuer = Presigned {
            locator: Role::Site
                .certificate_name(&site, &anchor.identity().key_id())
                .unwrap(),
            signature: authority.certify(role, key).unwrap(),
        };
        let (certificate, buffer) = (
            Certificate {
                site: &site,
                role,
                key,
            },
            &mut [0; Certificate::MAX_LEN],
        );
        let data =
            Data::parse(certificate.emit(&SoftwareCrypto, &issuer, buffer).unwrap()).unwrap();
        assert_eq!(Certificate::parse(&data), Some(certificate));
        assert!(anchor.has_signed(&SoftwareCrypto, data.signature()));
        assert!(!key.has_signed(&SoftwareCrypto, data.signature()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_changed_message_ends_the_handshake(target in 1..=4usize, at: usize, bits in 1..=255u8, cut: bool) {
        let tamper = |number, bytes: &mut Vec<u8>| {
            let at = at % bytes.len();
            match (number == target, cut) {
                (true, true) => bytes.truncate(at),
                (true, false) => bytes[at] ^= bits,
                (false, _) => {}
            }
        };
        prop_assert_eq!(handshake(("lora", 1), Ok((ResumptionKey([5; 16]), KEYS)), tamper), None);
    }

    #[test]
    fn signed_data_verifies_until_it_is_changed(content: Vec<u8>, at: usize, bits in 1..=255u8) {
        let ((secret, key), name) = (pair(1), "/lora/n1".parse::<NameBuf>().unwrap());
        let signer = EcdsaSigner::new(&SoftwareCrypto, &secret, "/key".parse().unwrap());
        let buffer = &mut [0; 400];
        let mut wire = Data::new(name.as_name(), &content).emit(Signer::Key(&signer), buffer).unwrap().to_vec();
        let verifies = |wire: &[u8]| Data::parse(wire).is_ok_and(|data| key.has_signed(&SoftwareCrypto, data.signature()));
        prop_assert!(verifies(&wire));
        let at = at % wire.len();
        wire[at] ^= bits;
        prop_assert!(!verifies(&wire));
    }
}
