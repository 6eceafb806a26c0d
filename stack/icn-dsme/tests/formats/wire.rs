//! The formats that applications see: readings, health reports, asks and pushes.

use dsme_lora::radio::LinkQuality;
use dsme_lora::{GtsAllocation, SuperframeConfig};
use icn_dsme::ask::{self, Answer};
use icn_dsme::batch::Entry;
use icn_dsme::push::{Acknowledgement, MissingReadings, Trigger};
use icn_dsme::{
    GatewayHealth, MAX_PACKET, MAX_VALUE, Mode, NodeHealth, Profile, Reading, Refusal, ResetCause,
    Selector, StreamHealth, StreamId, StreamName, Timestamp,
};
use micros::Duration;
use ndn::{Data, Interest, NameBuf, Signer};
use oorandom::Rand32;

use crate::common::{damage, declaration, hex, noise};

fn name(uri: &str) -> NameBuf {
    uri.parse().unwrap()
}

fn entry(number: u32, timestamp: Timestamp, value: &[u8]) -> Entry<'_> {
    Entry {
        stream: StreamId::from_bits(0),
        number,
        timestamp: Some(timestamp),
        value,
        signature: None,
    }
}

#[test]
fn a_reading_has_its_time_and_format_beside_the_sensors_bytes() {
    let node = declaration("lora", "n1", &["temp"]);
    let entry = entry(7, Timestamp::Utc(1_800_000_000_000_000), &[0x08, 0x66]);
    let emit = |profile| {
        let reading = Reading::from_entry(&entry, &node, profile).unwrap();
        reading.emit(Signer::Empty, &mut [0; 99]).unwrap().to_vec()
    };
    let name = "0713 08046c6f7261 08026e31 080474656d70 080137";
    let meta = "1416 190203e8 8008000001a3185c5000 8606 03fe0343656c";
    let rest = "15020866 16031b0100 1700";
    assert_eq!(
        emit(&Profile::DEFAULT),
        hex(&format!("0638 {name} {meta} {rest}"))
    );
    assert_eq!(emit(&Profile::PAPER), hex(&format!("0620 {name} {rest}")));
}

#[test]
fn the_longest_reading_fits_and_reads_back() {
    let long = "x".repeat(32);
    let mut node = declaration(&long, &long, &[&long]);
    node.streams[0].format.unit = "twelve bytes".parse().unwrap();
    let timestamp = Timestamp::Local {
        boot: u32::MAX,
        uptime: Duration::from_secs(1 << 40),
    };
    let entry = entry(u32::MAX, timestamp, &[0x57; MAX_VALUE]);
    let reading = Reading::from_entry(&entry, &node, &Profile::DEFAULT).unwrap();
    let mut buffer = [0; MAX_PACKET - 2];
    let data = Data::parse(reading.emit(Signer::Digest, &mut buffer).unwrap()).unwrap();
    assert_eq!(Reading::from_data(&data), Some(reading));
    assert_eq!(Answer::parse(&data), None);
}

#[test]
fn only_canonical_names_are_readings() {
    for uri in [
        "/a/b/c/07",
        "/a/b/c/4294967296",
        "/a/b/_ask/1",
        "/a/b/c/1/2",
        "/a/b/c/seq=1",
    ] {
        assert_eq!(
            StreamName::parse_with_selector(name(uri).as_name()),
            None,
            "{uri}"
        );
    }
}

#[test]
fn an_ask_and_its_answers_read_back() {
    let reading = name("/lora/n1/temp/7");
    let stream = StreamName::parse(reading.as_name()).unwrap();
    let asked = ask::name(stream, Selector::Next, 99).unwrap();
    assert_eq!(asked, name("/lora/n1/_ask/temp/next/99"));
    assert_eq!(ask::parse(asked.as_name()), Some((stream, Selector::Next)));
    let wait = Answer::Wait {
        delay: Duration::from_secs(32),
        name: reading.as_name(),
    };
    for answer in [
        wait,
        Answer::Refused(Refusal::Busy),
        Answer::Wrapped(b"WAIT+32"),
    ] {
        let mut buffer = [0; 200];
        let wire = answer.emit(asked.as_name(), Signer::Digest, &mut buffer);
        let data = Data::parse(wire.unwrap()).unwrap();
        assert_eq!(Answer::parse(&data), Some(answer));
    }
}

#[test]
fn a_trigger_and_its_acknowledgement_read_back() {
    let (sink, reading, gateway) = (
        name("/lora/sink"),
        name("/lora/n1/temp/7"),
        name("/lora/gw"),
    );
    let trigger = Trigger {
        prefix: [5; 16],
        reading: reading.as_name(),
        gateway: gateway.as_name(),
        quality: Some(LinkQuality {
            rssi_dbm: -131,
            snr_db: -7,
        }),
        lifetime: Some(micros::Duration::from_secs(60)),
    };
    let mut buffer = [0; 300];
    let interest =
        Interest::parse(trigger.emit(sink.as_name(), 1, None, &mut buffer).unwrap()).unwrap();
    assert_eq!(Trigger::parse(&interest, sink.as_name()), Some(trigger));
    assert_eq!(Trigger::parse(&interest, gateway.as_name()), None);
    let missing = MissingReadings {
        stream: "x".repeat(32).parse().unwrap(),
        numbers: 1_000_000..u32::MAX,
    };
    for missing in [None, Some(missing)] {
        let sent = Acknowledgement { missing };
        let mut buffer = [0; 300];
        let data = Data::parse(
            sent.emit(interest.name, ndn::Signer::Digest, &mut buffer)
                .unwrap(),
        )
        .unwrap();
        assert_eq!(Acknowledgement::parse(&data), Some(sent));
    }
}

#[test]
fn the_longest_health_reports_read_back_and_damage_never_panics() {
    let (max, age) = (u32::MAX, Duration::from_secs(1 << 32));
    let stream = StreamHealth {
        name: "x".repeat(32).parse().unwrap(),
        mode: Mode::Pull,
        interval: age,
        first: max - 4,
        oldest: max - 3,
        next: max,
        absent: max - 2..max - 1,
    };
    let node = NodeHealth {
        boot: max,
        uptime: age,
        reset_cause: ResetCause::Lockup,
        supply_mv: Some(u16::MAX),
        missed_beacons: max - 1,
        sensor_failures: max - 2,
        backlog: max - 3,
        airtime: age / 2,
        allocation: Some(GtsAllocation::NONE),
        streams: std::iter::repeat_n(stream, 4).collect(),
        flash_faults: max - 4,
        is_previous: true,
    };
    let mut refused = icn_dsme::RefusedNodes::default();
    for address in 0..20 {
        refused.push(
            dsme_lora::ExtendedAddress(address),
            icn_dsme::Refusal::NoRoom,
            "n1",
        );
    }
    let gateway = GatewayHealth {
        boot: max,
        uptime: age,
        reset_cause: ResetCause::Watchdog,
        interval: age / 4,
        flash_faults: max,
        nodes: max - 1,
        backlog: max - 2,
        airtime: age / 2,
        superframe: SuperframeConfig::PAPER,
        refused,
    };
    let of_node = node.emit(&mut [0; NodeHealth::MAX_LEN]).unwrap().to_vec();
    let of_gateway = gateway
        .emit(&mut [0; GatewayHealth::MAX_LEN])
        .unwrap()
        .to_vec();
    assert_eq!(
        NodeHealth::parse(&[&of_node, &b"later"[..]].concat()),
        Ok(node)
    );
    assert_eq!(GatewayHealth::parse(&of_gateway), Ok(gateway));
    assert!(NodeHealth::parse(&of_gateway).is_err() && GatewayHealth::parse(&of_node).is_err());
    let rng = &mut Rand32::new(1);
    for _ in 0..2000 {
        let _ = NodeHealth::parse(&damage(rng, &of_node));
        let _ = GatewayHealth::parse(&damage(rng, &of_gateway)).map(|it| it.refused.iter().count());
        let _ = GatewayHealth::parse(&[&of_gateway[..1], &noise(rng, 40)].concat());
    }
}
