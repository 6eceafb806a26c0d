//! Fuzzes the parsers of what arrives from an NDN network.

use std::sync::LazyLock;

use icn_dsme::ask::{self, Answer};
use icn_dsme::bytes::Reader;
use icn_dsme::lowpan::{self, Contexts};
use icn_dsme::push::{self, Acknowledgement, Trigger};
use icn_dsme::{Reading, Refusal, Selector, StreamName, registration};
use lora_icn_client::{
    AccessListPart, Consumer, ConsumerOptions, Inventory, ManagementJob, Manager, Sink,
    TimeEstimator, TrustPolicy,
};
use micros::{Duration, Instant};
use ndn::management::{self, Response};
use ndn::{
    Capacity, Data, FaceConfig, FaceId, Frame, Interest, NackReason, Name, NameBuf, Outgoing,
    Packet, Policy, Router, Signer,
};
use trust::manage::{self, AccessListSummary, Command, JoinCandidate, Reply, Status};
use trust::{Certificate, Crypto, EcdsaSigner, PublicKey, Role, SiteAuthority, SoftwareCrypto};

use crate::crypto::{GATEWAY, GATEWAY_KEY, NODE, NODE_KEY, SITE, SITE_KEY, Transparent, public};
use crate::hosts::PUSHED;
use crate::input::{assert_round_trips, encode, join, pieces, texts, written};
use crate::site::{self, SETUPS, Setup, Site};

cases! {
    site::tap_wire => site::wire_seeds,
    packet => packets,
    uri => uris,
    router => conversations,
    applications => exchanges,
    management => management_messages,
    manager => manager_replies,
    access_list_part => access_lists,
    access_list => access_lists,
}

static SINK: LazyLock<NameBuf> =
    LazyLock::new(|| icn_dsme::name_from_words(&[SITE, push::SINK]).unwrap());
const STREAM: StreamName<'_> = StreamName {
    site: SITE,
    node: NODE,
    stream: PUSHED,
};

fn packet(input: &[u8]) {
    let len = ndn::tlv::packet_len(input);
    let Ok(frame) = Frame::parse(input) else {
        return;
    };
    assert!(matches!(len, Ok(Some(len)) if len >= frame.wire.len()));
    name(frame.packet.name());
    match frame.packet {
        Packet::Interest(it) => interest(&it),
        Packet::Data(it) => data(&it),
    }
}

fn name(name: Name<'_>) {
    let again: NameBuf<{ ndn::MAX_PACKET }> = name.to_string().parse().unwrap();
    assert_eq!(again.as_name(), name);
    _ = management::Command::parse(name);
    ask::parse(name);
    StreamName::parse_with_selector(name);
    push::parse_time_name(name, SINK.as_name());
    Role::parse(name);
    Role::key_owner(name);
    manage::is_status(name);
}

fn interest(interest: &Interest<'_>) {
    interest.is_damaged();
    interest.forwarding_hints().for_each(name);
    Trigger::parse(interest, SINK.as_name());
    if let Some(signature) = interest.signature() {
        public(&SITE_KEY).has_signed(&Transparent, &signature);
    }
    assert_round_trips(interest.wire(), |wire| {
        encode(|buffer| Interest::parse(wire)?.emit(buffer))
    });
    _ = encode(|buffer| lowpan::emit_interest(interest, Some(Contexts::Site(SITE)), buffer));
}

fn data(data: &Data<'_>) {
    data.is_damaged();
    data.signature().is_valid_hmac(b"key");
    public(&SITE_KEY).has_signed(&Transparent, data.signature());
    _ = Response::parse(data.content);
    Answer::parse(data);
    Acknowledgement::parse(data);
    Certificate::parse(data);
    if let Some(reading) = Reading::from_data(data) {
        reading.format.map(|format| format.value(reading.value));
        Inventory::default().record(&reading);
        TimeEstimator::default().observe(&reading, 1 << 50);
    }
    assert_round_trips(data.wire(), |wire| {
        encode(|it| Data::parse(wire)?.emit(Signer::Empty, it))
    });

    // Compression preserves every byte, except for the name of a registration reply.
    let contexts = Contexts::Site(SITE);
    let packed = encode(|buffer| lowpan::emit_data(data.wire(), Some(contexts), buffer)).unwrap();
    match lowpan::parse(&mut &packed[..], contexts, &mut [0; ndn::MAX_PACKET]) {
        Ok(wire) => assert!(wire == data.wire() || registration::is_registration(data.name)),
        Err(error) => assert_eq!(error, icn_dsme::Error::TooLong),
    }
}

fn packets() -> Vec<Vec<u8>> {
    let mut packets = [site::packets(), site::readings()].concat();
    let nack = Some(NackReason::NoRoute);
    packets.extend(encode(|buffer| {
        Frame::emit(&packets[0], nack, Some(b"token"), buffer)
    }));
    packets
}

fn uri(input: &[u8]) {
    if let Ok(parsed) = String::from_utf8_lossy(input).parse::<NameBuf>() {
        name(parsed.as_name());
    }
}

fn uris() -> Vec<Vec<u8>> {
    let digests = format!("/sha256digest={0}/params-sha256={0}", "0f".repeat(32));
    texts(&[
        "ndn:/lora/n1/temp/7/",
        "a/%00%fF/..../240=x",
        "/seg=1/off=256/v=2/t=3/seq=4",
        &digests,
    ])
}

/// Feeds packets to a router. The first byte of each piece selects the face and the time step, and
/// the rest is the packet.
fn router(input: &[u8]) {
    let capacity = Capacity {
        pit_entries: 4,
        pit_bytes: 1024,
        cs_entries: 2,
        cs_bytes: 1024,
    };
    let mut router = Router::new(Policy::DEFAULT, capacity, 1);
    let mut datagram = FaceConfig::REMOTE;
    (datagram.datagram, datagram.may_register) = (true, true);
    for (id, face) in (0..).zip([FaceConfig::LOCAL, FaceConfig::LOCAL, datagram]) {
        router.add_face(FaceId(id), face);
    }
    router.add_route(Name::ROOT, FaceId(1));
    let out = &mut |it: Outgoing<'_>| _ = Packet::parse(it.packet).unwrap();
    let mut now = Instant::ZERO;
    for (head, wire) in pieces(input).filter_map(<[u8]>::split_first) {
        now += Duration::from_millis(u64::from(head >> 2) * 100);
        router.handle(now, FaceId((head & 3).into()), wire, out);
        router.poll(now, out);
    }
    router.poll(now + Duration::from_secs(60), out);
}

fn conversations() -> Vec<Vec<u8>> {
    let packets = packets();
    let conversation = |wire: &Vec<u8>| {
        let asked = Interest::parse(wire).ok()?;
        let answer = packets
            .iter()
            .find(|it| Data::parse(it).is_ok_and(|it| asked.matches(&it)));
        let turns = [(0, wire), (2, wire), (1, answer?), (2, wire)];
        Some(join(
            &turns.map(|(face, wire)| [&[face], &wire[..]].concat()),
        ))
    };
    packets.iter().filter_map(conversation).collect()
}

fn consumer() -> Consumer {
    let mut consumer = Consumer::new(ConsumerOptions::default(), TrustPolicy::default(), 1);
    consumer.request(Instant::ZERO, STREAM.reading_name(0).unwrap().as_name());
    consumer
}

/// Feeds each piece as a packet to a sink, and to a consumer that has one request pending.
fn applications(input: &[u8]) {
    let (mut consumer, mut sink) = (
        consumer(),
        Sink::new(SINK.clone(), TrustPolicy::default(), None, 1),
    );
    let mut now = Instant::ZERO;
    for wire in pieces(input) {
        now += Duration::from_millis(300);
        consumer.handle_packet(now, wire);
        sink.handle_packet(now, Some(1 << 50), wire);
        sink.poll(now);
        while let Some(delivery) = sink.poll_delivery() {
            sink.acknowledge(delivery.id, None);
        }
    }
    consumer.poll(now + Duration::from_secs(60));
}

/// Returns seeds with real signatures, because the consumer and the sink verify with the real
/// primitives.
fn exchanges() -> Vec<Vec<u8>> {
    let issuer = SiteAuthority::new(&SoftwareCrypto, SITE, &SITE_KEY)
        .unwrap()
        .signer()
        .unwrap();
    let [own, anchor] = [
        (Role::Gateway(GATEWAY), GATEWAY_KEY),
        (Role::Site, SITE_KEY),
    ]
    .map(|(role, secret)| Certificate {
        site: SITE,
        role,
        key: SoftwareCrypto.public_key(&secret).unwrap(),
    });
    let chain =
        [own, anchor].map(|it| encode(|buffer| it.emit(&SoftwareCrypto, &issuer, buffer)).unwrap());
    let gateway = EcdsaSigner::new(&SoftwareCrypto, &GATEWAY_KEY, own.name().unwrap());

    let name = STREAM.reading_name(0).unwrap();
    let trigger = Trigger {
        prefix: [1; 16],
        reading: name.as_name(),
        gateway: SINK.as_name(),
        quality: None,
        lifetime: None,
    };
    let trigger = encode(|buffer| trigger.emit(SINK.as_name(), 1, None, buffer)).unwrap();
    let asked = consumer().poll_transmit().unwrap();
    let ask = Interest::parse(&asked).unwrap().name;
    assert_eq!(ask::parse(ask), Some((STREAM, Selector::Number(0))));

    let mut seeds = Vec::from_iter(encode(|it| {
        Frame::emit(&asked, Some(NackReason::NoRoute), None, it)
    }));
    for signer in [Signer::Empty, Signer::Key(&gateway)] {
        let reading =
            encode(|buffer| Data::new(name.as_name(), b"21").emit(signer, buffer)).unwrap();
        let wait = Answer::Wait {
            delay: Duration::from_millis(100),
            name: name.as_name(),
        };
        for answer in [
            wait,
            Answer::Refused(Refusal::Busy),
            Answer::Wrapped(&reading),
        ] {
            let answer = encode(|buffer| answer.emit(ask, signer, buffer)).unwrap();
            let start = [trigger.clone(), answer, reading.clone()];
            seeds.push(join(&[&start[..], &chain].concat()));
        }
    }
    seeds
}

fn management(input: &[u8]) {
    _ = Command::parse(input);
    assert_round_trips(input, |content| {
        let reply = Reply::parse(content).ok()?;
        Some(written(|writer| reply.write(writer)))
    });
    assert_round_trips(input, |body| {
        let status = Status::parse(body).ok()?;
        Some(written(|writer| status.write(writer)))
    });
    assert_round_trips(input, |body| {
        let candidate = JoinCandidate::read(&mut Reader::new(body)).ok()?;
        Some(written(|writer| candidate.write(writer)))
    });
}

fn candidate() -> Vec<u8> {
    let candidate = JoinCandidate {
        key: public(&NODE_KEY),
        name: NODE.parse().unwrap(),
    };
    written(|writer| candidate.write(writer))
}

fn management_messages() -> Vec<Vec<u8>> {
    let mut seeds = vec![candidate()];
    for wire in site::packets() {
        match Packet::parse(&wire) {
            Ok(it) if !manage::is_management(it.name()) => {}
            Ok(Packet::Interest(it)) => seeds.extend(it.parameters.map(<[u8]>::to_vec)),
            Ok(Packet::Data(it)) => {
                let body = Reply::parse(it.content).unwrap().outcome.unwrap();
                seeds.extend([it.content.to_vec(), body.to_vec()]);
            }
            Err(_) => {}
        }
    }
    seeds
}

/// Runs the management job that the first byte selects. Each piece of the rest becomes the Content
/// of a correctly signed reply.
fn manager(input: &[u8]) {
    static KEY: LazyLock<PublicKey> =
        LazyLock::new(|| SoftwareCrypto.public_key(&GATEWAY_KEY).unwrap());
    let [job, replies @ ..] = input else { return };
    let jobs = [
        ManagementJob::InstallAccessList(site::access_list(true)),
        ManagementJob::ReadAccessList,
        ManagementJob::ListWaiting,
        ManagementJob::Status,
    ];
    let job = jobs[usize::from(*job) % jobs.len()].clone();
    let gateway = (GATEWAY.parse().unwrap(), *KEY);
    let mut manager = Manager::new(SITE.parse().unwrap(), SITE_KEY, gateway, job, 1);
    let key = EcdsaSigner::new(&SoftwareCrypto, &GATEWAY_KEY, NameBuf::new());
    for (second, content) in (0..8).zip(pieces(replies)) {
        let now = Instant::ZERO + Duration::from_secs(second);
        manager.poll(now);
        let Some(asked) = manager.poll_transmit() else {
            return;
        };
        let reply = Data::new(Interest::parse(&asked).unwrap().name, content);
        let reply = encode(|buffer| reply.emit(Signer::Key(&key), buffer)).unwrap();
        assert!(manager.handle_packet(now, &reply));
    }
}

fn manager_replies() -> Vec<Vec<u8>> {
    let access_list = site::access_list(false);
    let summary = AccessListSummary {
        len: access_list.len() as u32,
        digest: trust::sha256(&[&access_list]),
        revocations: 1,
    };
    let status = Status {
        key: public(&GATEWAY_KEY),
        access_list: Some(summary),
        reads_signed_access_lists: true,
    };
    let status = written(|writer| status.write(writer));
    let reply = |body: &[u8]| {
        written(|writer| {
            Reply {
                sequence: 1,
                outcome: Ok(body),
            }
            .write(writer)
        })
    };
    let seed = |job: u8, bodies: &[&[u8]]| {
        [
            vec![job],
            join(&Vec::from_iter(bodies.iter().map(|it| reply(it)))),
        ]
        .concat()
    };
    vec![
        seed(0, &[&status, &[], &[], &status]),
        seed(1, &[&status, &access_list]),
        seed(2, &[&status, &candidate()]),
    ]
}

fn access_list_part(input: &[u8]) {
    _ = AccessListPart::unverified(input);
}

/// Installs the input as a gateway's access list, and then lets a node try to join.
fn access_list(input: &[u8]) {
    let setup = Setup {
        access_list: Some(input.to_vec()),
        ..SETUPS[0].clone()
    };
    Site::boot(&setup).unwrap().run(Duration::from_secs(50));
}

fn access_lists() -> Vec<Vec<u8>> {
    vec![site::access_list(false), site::access_list(true)]
}
