//! The sink's exchange with a gateway, from trigger to acknowledgement.

use icn_dsme::ask::Answer;
use icn_dsme::push::{Acknowledgement, MissingReadings, Trigger};
use lora_icn_client::{Sink, TrustPolicy};
use micros::{Duration, Instant};
use ndn::{Data, Interest, NameBuf, Signer, reflexive};

fn name(uri: &str) -> NameBuf {
    uri.parse().unwrap()
}

fn at(secs: u64) -> Instant {
    Instant::ZERO + Duration::from_secs(secs)
}

fn reading(number: u8) -> (NameBuf, Vec<u8>) {
    let name = name(&format!("/lora/n1/temp/{number}"));
    let buffer = &mut [0; 200];
    let wire = Data::new(name.as_name(), b"21").emit(Signer::Digest, buffer);
    let wire = wire.unwrap().to_vec();
    (name, wire)
}

fn trigger(number: u8) -> Vec<u8> {
    let (reading, gateway, buffer) = (reading(number).0, name("/lora/gw"), &mut [0; 300]);
    let trigger = Trigger {
        prefix: [number; 16],
        reading: reading.as_name(),
        gateway: gateway.as_name(),
        quality: None,
        lifetime: None,
    };
    let wire = trigger.emit(name("/lora/sink").as_name(), 1, None, buffer);
    wire.unwrap().to_vec()
}

fn wrap(interest: &[u8], wire: &[u8]) -> Vec<u8> {
    let (name, buffer) = (Interest::parse(interest).unwrap().name, &mut [0; 300]);
    let wire = Answer::Wrapped(wire).emit(name, Signer::Digest, buffer);
    wire.unwrap().to_vec()
}

fn sent(sink: &mut Sink) -> Vec<Vec<u8>> {
    std::iter::from_fn(|| sink.poll_transmit()).collect()
}

#[test]
fn a_trigger_is_answered_only_after_the_reading_is_stored() {
    let sink = &mut Sink::new(name("/lora/sink"), TrustPolicy::default(), None, 1);
    sink.handle_packet(at(0), None, &trigger(1));
    let [interest] = sent(sink).try_into().unwrap();
    sink.handle_packet(at(0), None, &wrap(&interest, &reading(2).1));
    assert_eq!(sink.poll_delivery(), None, "that was another reading");
    sink.handle_packet(at(0), None, &wrap(&interest, &reading(1).1));
    let delivery = sink.poll_delivery().unwrap();
    assert_eq!((&delivery.data, &*delivery.gateway), (&reading(1).1, "gw"));
    sink.handle_packet(at(1), None, &trigger(1));
    assert!(sent(sink).is_empty());

    let missing = Some(MissingReadings {
        stream: "temp".parse().unwrap(),
        numbers: 0..1,
    });
    sink.acknowledge(delivery.id, missing.clone());
    sink.handle_packet(at(2), None, &trigger(1));
    let [first, again] = sent(sink).try_into().unwrap();
    let found = Acknowledgement::parse(&Data::parse(&first).unwrap());
    assert_eq!((found, &again), (Some(Acknowledgement { missing }), &first));
    assert_eq!(sink.poll_delivery(), None);
}

#[test]
fn behind_stock_forwarders_it_learns_to_fetch_by_name() {
    let sink = &mut Sink::new(name("/lora/sink"), TrustPolicy::default(), None, 1);
    let is_reflexive =
        |wire: &Vec<u8>| reflexive::prefix_of(Interest::parse(wire).unwrap().name).is_some();
    sink.handle_packet(at(0), None, &trigger(1));
    sink.poll(at(1));
    assert!(sent(sink).iter().map(is_reflexive).eq([true, true, false]));
    sink.handle_packet(at(1), None, &reading(1).1);
    assert!(sink.poll_delivery().is_some());

    sink.handle_packet(at(2), None, &trigger(2));
    let [interest] = sent(sink).try_into().unwrap();
    let interest = Interest::parse(&interest).unwrap();
    assert_eq!(interest.name, reading(2).0.as_name());
    assert_eq!(interest.forwarding_hint, Some(name("/lora/gw").as_name()));
}

#[test]
fn abandoned_exchanges_leave_nothing_behind() {
    let sink = &mut Sink::new(name("/lora/sink"), TrustPolicy::default(), None, 1);
    (0..100).for_each(|number| sink.handle_packet(at(0), None, &trigger(number)));
    let deadlines: Vec<_> = (1..=4).map(|secs| sink.poll(at(secs))).collect();
    assert_eq!(deadlines, [at(2), at(3), at(4), Instant::NEVER]);
    assert_eq!(sink.counters().abandoned, 100);
}
