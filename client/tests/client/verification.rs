//! Which Data a consumer and a sink accept, and which they reject.

use icn_dsme::ask::Answer;
use icn_dsme::push::{Acknowledgement, Trigger};
use lora_icn_client::{
    Consumer, ConsumerEvent, ConsumerOptions, FetchFailure, Sink, TrustPolicy, VerifyError,
};
use micros::{Duration, Instant};
use ndn::{Data, Interest, NameBuf, Signer};
use trust::{
    Certificate, Crypto, EcdsaSigner, Role, SecretKey, SinkKey, SiteAuthority, SoftwareCrypto,
};

const SITE: SecretKey = SecretKey([1; 32]);
const OTHER_SITE: SecretKey = SecretKey([2; 32]);
const HOLDER: SecretKey = SecretKey([3; 32]);
const READING: &str = "/lora/n1/temp/7";

fn name(uri: &str) -> NameBuf {
    uri.parse().unwrap()
}

/// Returns a reading, and the certificates that lead from it to a site's key.
fn published(site_key: &SecretKey, role: Role<'_>) -> Vec<Vec<u8>> {
    published_as(READING, site_key, role)
}

fn published_as(uri: &str, site_key: &SecretKey, role: Role<'_>) -> Vec<Vec<u8>> {
    let authority = SiteAuthority::new(&SoftwareCrypto, "lora", site_key).unwrap();
    let key = SoftwareCrypto.public_key(&HOLDER).unwrap();
    let certificates =
        [(role, key), (Role::Site, authority.anchor())].map(|(role, key)| Certificate {
            site: "lora",
            role,
            key,
        });
    let signer = EcdsaSigner::new(&SoftwareCrypto, &HOLDER, certificates[0].name().unwrap());
    let buffer = &mut [0; 999];
    let mut packets = vec![
        Data::new(name(uri).as_name(), b"21")
            .emit(Signer::Key(&signer), buffer)
            .unwrap()
            .to_vec(),
    ];
    for certificate in certificates {
        let wire = certificate.emit(&SoftwareCrypto, &authority.signer().unwrap(), buffer);
        packets.push(wire.unwrap().to_vec());
    }
    packets
}

fn answer<'p>(packets: &'p [Vec<u8>], interest: &[u8]) -> Option<&'p Vec<u8>> {
    let interest = Interest::parse(interest).ok()?;
    packets
        .iter()
        .find(|wire| interest.matches(&Data::parse(wire).unwrap()))
}

fn policy_with_signers(signing_nodes: &[&str]) -> TrustPolicy {
    let mut policy = TrustPolicy::anchored(SoftwareCrypto.public_key(&SITE).unwrap());
    policy.signing_nodes = signing_nodes.iter().map(|it| it.to_string()).collect();
    policy
}

fn fetch(policy: TrustPolicy, packets: &[Vec<u8>]) -> Result<(), FetchFailure> {
    let mut options = ConsumerOptions::default();
    (options.delay_aware, options.patience) = (false, Duration::ZERO);
    let (mut consumer, mut now) = (Consumer::new(options, policy, 1), Instant::ZERO);
    consumer.request(now, Data::parse(&packets[0]).unwrap().name);
    loop {
        while let Some(interest) = consumer.poll_transmit() {
            answer(packets, &interest).inspect(|wire| consumer.handle_packet(now, wire));
        }
        match consumer.poll_event() {
            Some(ConsumerEvent::Done { .. }) => return Ok(()),
            Some(ConsumerEvent::Failed { reason, .. }) => return Err(reason),
            _ => now = consumer.poll(now),
        }
        consumer.poll(now);
    }
}

#[test]
fn a_reading_is_accepted_only_from_a_key_that_the_site_has_certified_for_it() {
    let refused = |why| Err(FetchFailure::Unauthentic(why));
    for (site, role, signing, expected) in [
        (SITE, Role::Gateway("gw"), &[][..], Ok(())),
        (SITE, Role::Node("n1"), &["n1"], Ok(())),
        (
            SITE,
            Role::Gateway("gw"),
            &["n1"],
            refused(VerifyError::NotSignedByNode),
        ),
        (
            SITE,
            Role::Node("n2"),
            &[],
            refused(VerifyError::UnauthorizedSigner),
        ),
        (
            OTHER_SITE,
            Role::Gateway("gw"),
            &[],
            refused(VerifyError::OtherSite),
        ),
    ] {
        assert_eq!(
            fetch(policy_with_signers(signing), &published(&site, role)),
            expected,
            "{role:?}"
        );
    }
    let unsigned = Data::new(name(READING).as_name(), b"21")
        .emit(Signer::Digest, &mut [0; 99])
        .unwrap()
        .to_vec();
    assert_eq!(
        fetch(policy_with_signers(&[]), &[unsigned]),
        refused(VerifyError::Unsigned)
    );
}

#[test]
fn a_gateway_cannot_stand_in_for_a_signing_node_under_a_name_without_a_number() {
    for uri in ["/lora/n1/temp/latest", "/lora/n1/temp/next"] {
        assert_eq!(
            fetch(
                policy_with_signers(&["n1"]),
                &published_as(uri, &SITE, Role::Gateway("gw"))
            ),
            Err(FetchFailure::Unauthentic(VerifyError::NotSignedByNode))
        );
    }
}

#[test]
fn an_old_reading_passes_for_latest_or_next_only_under_a_gateways_signature_of_this_ask() {
    let packets = published(&SITE, Role::Gateway("gw"));
    let locator = Data::parse(&packets[1]).unwrap().name;
    let gateway = EcdsaSigner::new(&SoftwareCrypto, &HOLDER, locator.try_into().unwrap());
    for (selector, signer, is_accepted) in [
        ("latest", Signer::Digest, false),
        ("next", Signer::Digest, false),
        ("latest", Signer::Key(&gateway), true),
        ("7", Signer::Digest, true),
    ] {
        let mut consumer = Consumer::new(ConsumerOptions::default(), policy_with_signers(&[]), 1);
        let now = Instant::ZERO;
        consumer.request(now, name(&format!("/lora/n1/temp/{selector}")).as_name());
        while let Some(interest) = consumer.poll_transmit() {
            let (asked, buffer) = (Interest::parse(&interest).unwrap().name, &mut [0; 999]);
            let wrapped = Answer::Wrapped(&packets[0]).emit(asked, signer, buffer);
            let certificate = answer(&packets, &interest).map(Vec::as_slice);
            consumer.handle_packet(now, certificate.unwrap_or(wrapped.unwrap()));
        }
        let is_done = matches!(consumer.poll_event(), Some(ConsumerEvent::Done { .. }));
        assert_eq!(is_done, is_accepted, "{selector}");
        assert_eq!(
            consumer.counters().unauthentic > 0,
            !is_accepted,
            "{selector}"
        );
    }
}

#[test]
fn a_change_anywhere_in_the_chain_is_refused_with_or_without_an_anchor() {
    let valid = published(&SITE, Role::Gateway("gw"));
    assert_eq!(fetch(TrustPolicy::default(), &valid), Ok(()));
    for (packet, policy) in [
        (0, policy_with_signers(&[])),
        (1, policy_with_signers(&[])),
        (2, TrustPolicy::default()),
    ] {
        let mut packets = valid.clone();
        *packets[packet].last_mut().unwrap() ^= 1;
        assert!(
            matches!(fetch(policy, &packets), Err(FetchFailure::Unauthentic(_))),
            "{packet}"
        );
    }
}

/// Pushes a reading. Returns whether the sink delivered it, and whether it sent a signed
/// acknowledgement.
fn push(trigger_key: Option<SinkKey>, policy: TrustPolicy, packets: &[Vec<u8>]) -> (bool, bool) {
    let (key, prefix, now) = (SinkKey([4; 32]), name("/lora/sink"), Instant::ZERO);
    let mut sink = Sink::new(prefix.clone(), policy, Some(key.clone()), 1);
    let (reading, gateway, buffer) = (name(READING), name("/lora/gw"), &mut [0; 999]);
    let trigger = Trigger {
        prefix: [5; 16],
        reading: reading.as_name(),
        gateway: gateway.as_name(),
        quality: None,
        lifetime: None,
    };
    let hmac = trigger_key.as_ref().map(SinkKey::hmac);
    sink.handle_packet(
        now,
        None,
        trigger
            .emit(prefix.as_name(), 1, hmac.as_ref().map(|it| it as _), buffer)
            .unwrap(),
    );
    let (mut stored, mut acknowledged) = (false, false);
    while let Some(packet) = sink.poll_transmit() {
        if let Ok(data) = Data::parse(&packet) {
            acknowledged =
                Acknowledgement::parse(&data).is_some() && key.has_signed(data.signature());
        } else if let Some(certificate) = answer(packets, &packet) {
            sink.handle_packet(now, None, certificate);
        } else {
            let asked = Interest::parse(&packet).unwrap().name;
            sink.handle_packet(
                now,
                None,
                Answer::Wrapped(&packets[0])
                    .emit(asked, Signer::Digest, buffer)
                    .unwrap(),
            );
        }
        if let Some(delivery) = sink.poll_delivery() {
            stored = true;
            sink.acknowledge(delivery.id, None);
        }
    }
    (stored, acknowledged)
}

#[test]
fn a_sink_stores_what_its_gateways_offer_and_its_site_has_signed() {
    let key = |byte| Some(SinkKey([byte; 32]));
    let valid = published(&SITE, Role::Gateway("gw"));
    assert_eq!(push(key(4), policy_with_signers(&[]), &valid), (true, true));
    assert_eq!(
        push(key(4), policy_with_signers(&["n1"]), &valid),
        (false, false)
    );
    for trigger_key in [None, key(9)] {
        assert_eq!(
            push(trigger_key, policy_with_signers(&[]), &valid),
            (false, false)
        );
    }
    let foreign = published(&OTHER_SITE, Role::Gateway("gw"));
    assert_eq!(
        push(key(4), policy_with_signers(&[]), &foreign),
        (false, false)
    );
}
