//! Fuzzes the parsers of what arrives by radio.

use std::sync::LazyLock;

use dsme_lora::{GroupKey, GtsAllocation};
use icn_dsme::batch::{self, Entry, ReadingBatch};
use icn_dsme::bytes::Reader;
use icn_dsme::fragment::{self, Fragment, Reassembly};
use icn_dsme::lowpan::{self, Contexts};
use icn_dsme::notice::Notice;
use icn_dsme::registration::{self, Grant, Request};
use icn_dsme::{
    Declaration, DeclaredStream, Format, GatewayHealth, HEALTH_STREAM, Load, MAX_PACKET, Mode,
    NodeHealth, Profile, Reading, Refusal, StreamId, Timestamp,
};
use micros::Duration;
use ndn::{Data, NameBuf, Packet, Signer};

use crate::crypto::{NODE, SITE};
use crate::hosts::{PULLED, PUSHED};
use crate::input::{assert_round_trips, encode, join, pieces, written};
use crate::radio;
use crate::site::{self, Reception, SETUPS, Site};

cases! {
    site::tap_air => site::air_seeds,
    frame => frames,
    compressed => compressed_packets,
    fragments => fragmented_packets,
    batch => batches,
    declaration => || vec![written(|writer| DECLARATION.write(writer))],
    reply => replies,
    health => reports,
}

/// Every frame that the node received in the recorded runs, with the state of its MAC at that
/// moment.
static RECEPTIONS: LazyLock<Vec<Reception>> = LazyLock::new(|| {
    let runs = SETUPS.iter().filter_map(|it| Site::record(it).receptions);
    runs.flatten().collect()
});

static DECLARATION: LazyLock<Declaration> = LazyLock::new(|| {
    let declare = |name: &str, mode, size| DeclaredStream {
        name: name.parse().unwrap(),
        load: Load {
            mode,
            interval: Duration::from_secs(60),
            size,
        },
        format: Format::default(),
    };
    let streams = [
        declare(PUSHED, Mode::Push, 2),
        declare(PULLED, Mode::Pull, 120),
    ];
    Declaration {
        site: SITE.parse().unwrap(),
        node: NODE.parse().unwrap(),
        streams: streams.into_iter().collect(),
        max_delay: Some(Duration::from_secs(16)),
        first_slot: Some(3),
    }
});

/// Delivers one frame to a device in the state that the first byte selects. This is far faster than
/// running a whole site.
fn frame(input: &[u8]) {
    if let [state, bytes @ ..] = input {
        let (device, end, _) = &RECEPTIONS[usize::from(*state) % RECEPTIONS.len()];
        radio::deliver(&mut device.clone(), *end, &radio::with_fcs(bytes));
    }
}

fn frames() -> Vec<Vec<u8>> {
    let seed =
        |(state, (.., frame)): (u8, &Reception)| [&[state], &frame[..frame.len() - 2]].concat();
    (0..=u8::MAX).zip(RECEPTIONS.iter()).map(seed).collect()
}

fn compressed(input: &[u8]) {
    let contexts = Contexts::Node(&DECLARATION);
    let (mut rest, buffer) = (input, &mut [0; MAX_PACKET]);
    while let Ok(wire) = lowpan::parse(&mut rest, contexts, buffer) {
        _ = Packet::parse(wire);
    }
    let (mut rest, name) = (input, &mut NameBuf::new());
    while let Ok((name, _)) = lowpan::parse_name_and_content(&mut rest, contexts, name) {
        if let Some(notice) = Notice::parse(name) {
            let again = read_back(|buffer| notice.emit(buffer));
            assert_eq!(Notice::parse(again.as_name()), Some(notice));
        }
        if let Ok(request) = Request::parse(name) {
            let again = read_back(|buffer| request.emit(buffer));
            assert_eq!(Request::parse(again.as_name()), Ok(request));
        }
    }
}

/// Encodes a compressed Interest with `emit`, and returns its name as the receiver reads it.
fn read_back(
    emit: impl FnOnce(&mut [u8]) -> Result<&[u8], icn_dsme::Error>,
) -> NameBuf<{ lowpan::MAX_NAME }> {
    let (packet, mut name) = (encode(emit).unwrap(), NameBuf::new());
    lowpan::parse_name_and_content(&mut &packet[..], Contexts::None, &mut name).unwrap();
    name
}

fn compressed_packets() -> Vec<Vec<u8>> {
    let (stream, number, reason) = (StreamId::from_bits(1), 5, Refusal::Gone);
    let notices = [
        Notice::Have { stream, number },
        Notice::Refuse {
            stream,
            number,
            reason,
        },
        Notice::Resend {
            stream,
            numbers: 5..9,
        },
    ];
    let request = Request {
        commands: Some(0),
        profile: Profile::DEFAULT.flags(),
        log: 7,
        next: Some([1, 2, 0, 3]),
        declaration: DECLARATION.clone(),
        site_epoch: 1,
    };
    let mut seeds = Vec::from_iter(encode(|buffer| request.emit(buffer)));
    seeds.extend(
        notices
            .iter()
            .filter_map(|it| encode(|buffer| it.emit(buffer))),
    );
    let contexts = Some(Contexts::Node(&DECLARATION));
    seeds.extend(site::packets().iter().filter_map(|wire| {
        encode(|buffer| match Packet::parse(wire)? {
            Packet::Interest(interest) => lowpan::emit_interest(&interest, contexts, buffer),
            Packet::Data(_) => lowpan::emit_data(wire, contexts, buffer),
        })
    }));
    seeds
}

fn fragments(input: &[u8]) {
    let mut reassembly = Reassembly::<256>::EMPTY;
    for payload in pieces(input) {
        if let Ok(Some(fragment)) = Fragment::parse(payload)
            && let Ok(is_whole) = reassembly.add(&fragment)
        {
            assert_eq!(reassembly.packet().is_some(), is_whole);
        }
    }
}

fn fragmented_packets() -> Vec<Vec<u8>> {
    let fragment = |index| encode(|buffer| fragment::emit(&[1; 60], 2, index, &mut buffer[..30]));
    vec![join(&Vec::from_iter((0..).map_while(fragment)))]
}

fn batch(input: &[u8]) {
    for entry in batch::parse(input, &DECLARATION)
        .into_iter()
        .flatten()
        .flatten()
    {
        let reading = Reading::from_entry(&entry, &DECLARATION, &Profile::DEFAULT).unwrap();
        let buffer = &mut [0; MAX_PACKET];
        let data = Data::parse(reading.emit(Signer::Empty, buffer).unwrap()).unwrap();
        let again = Reading::from_data(&data).unwrap();
        assert_eq!((again.number, again.value), (entry.number, entry.value));
    }
}

fn batches() -> Vec<Vec<u8>> {
    let uptime = Duration::from_secs(9);
    let timestamps = [
        None,
        Some(Timestamp::Utc(1 << 50)),
        Some(Timestamp::Local { boot: 1, uptime }),
    ];
    let batch = |timestamp| {
        encode(|buffer| {
            let mut batch = ReadingBatch::new(buffer);
            for (number, stream) in (0..).zip([0, 0, 1, 3]) {
                let entry = Entry {
                    stream: StreamId::from_bits(stream),
                    number,
                    timestamp,
                    value: &[1, 2],
                    signature: (stream == 1).then_some(&[3; batch::SIGNATURE_LEN]),
                };
                batch.push(&DECLARATION, &entry);
            }
            batch.finish()
        })
    };
    timestamps.into_iter().filter_map(batch).collect()
}

/// Parses a declaration and computes its slots, as a gateway does with whatever a node declares.
fn declaration(input: &[u8]) {
    let Ok(declaration) = Declaration::read(&mut Reader::new(input)) else {
        return;
    };
    let again = written(|writer| declaration.write(writer));
    assert!(again.len() <= Declaration::MAX_LEN);
    assert_eq!(
        Declaration::read(&mut Reader::new(&again)).as_ref(),
        Ok(&declaration)
    );
    let schedule = dsme_lora::Schedule::new(dsme_lora::SuperframeConfig::PAPER).unwrap();
    for profile in [Profile::DEFAULT, Profile::PAPER] {
        _ = dsme_lora::check_capacity(
            &schedule,
            declaration
                .gts_requirements(&profile, &schedule)
                .into_iter(),
        );
    }
}

fn reply(input: &[u8]) {
    assert_round_trips(input, |content| {
        reply_content(&registration::parse_reply(content).ok()?)
    });
}

fn reply_content(reply: &registration::Reply) -> Option<Vec<u8>> {
    let (packet, name) = (
        encode(|it| registration::emit_reply(reply, it))?,
        &mut NameBuf::new(),
    );
    let (_, content) =
        lowpan::parse_name_and_content(&mut &packet[..], Contexts::None, name).ok()?;
    content.map(<[u8]>::to_vec)
}

fn replies() -> Vec<Vec<u8>> {
    let grant = Grant {
        lifetime: Duration::from_secs(600),
        first_number: 1000,
        allocation: GtsAllocation::NONE,
        signs: true,
        next_key: Some(GroupKey {
            index: 2,
            key: [3; 16],
        }),
        epoch_notice: Some(registration::EpochNotice {
            epoch: 1,
            signature: [4; 64],
        }),
    };
    [Ok(grant), Err(Refusal::NoRoom)]
        .iter()
        .filter_map(reply_content)
        .collect()
}

fn health(input: &[u8]) {
    assert_round_trips(input, |value| {
        let health = NodeHealth::parse(value).ok()?;
        Some(health.emit(&mut [0; NodeHealth::MAX_LEN]).unwrap().to_vec())
    });
    assert_round_trips(input, |value| {
        let health = GatewayHealth::parse(value).ok()?;
        _ = dsme_lora::Schedule::new(health.superframe);
        encode(|buffer| health.emit(buffer))
    });
}

fn reports() -> Vec<Vec<u8>> {
    let report = |wire: &Vec<u8>| {
        let reading = Reading::from_data(&Data::parse(wire).ok()?)?;
        (reading.stream == HEALTH_STREAM).then(|| reading.value.to_vec())
    };
    site::readings().iter().filter_map(report).collect()
}
