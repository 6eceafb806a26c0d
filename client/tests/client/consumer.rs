//! The consumer's asks, fetches and retries, against scripted replies.

use icn_dsme::Refusal;
use icn_dsme::ask::Answer;
use lora_icn_client::{Consumer, ConsumerEvent, ConsumerOptions, FetchFailure};
use micros::{Duration, Instant};
use ndn::{Data, Frame, Interest, NackReason, NameBuf, Signer};

const READING: &str = "/lora/n1/temp/7";

fn name(uri: &str) -> NameBuf {
    uri.parse().unwrap()
}

fn data(uri: &str) -> Vec<u8> {
    let name = name(uri);
    let data = Data::new(name.as_name(), b"WAIT+32");
    data.emit(Signer::Digest, &mut [0; 200]).unwrap().to_vec()
}

fn answer(interest: &Interest<'_>, answer: Answer<'_>) -> Option<Vec<u8>> {
    let buffer = &mut [0; 400];
    Some(
        answer
            .emit(interest.name, Signer::Digest, buffer)
            .unwrap()
            .to_vec(),
    )
}

fn nack(interest: &Interest<'_>) -> Option<Vec<u8>> {
    let (reason, buffer) = (Some(NackReason::NoRoute), &mut [0; 400]);
    Some(
        Frame::emit(interest.wire(), reason, None, buffer)
            .unwrap()
            .to_vec(),
    )
}

fn is_ask(interest: &Interest<'_>) -> bool {
    icn_dsme::ask::is_ask(interest.name)
}

/// The second at which each Interest was sent, the second at which the request ended, and its
/// result.
type Trace = (Vec<u64>, u64, Result<Vec<u8>, FetchFailure>);

fn fetch(
    options: ConsumerOptions,
    uri: &str,
    mut network: impl FnMut(u64, &Interest<'_>) -> Option<Vec<u8>>,
) -> Trace {
    let mut consumer = Consumer::new(options, Default::default(), 1);
    let (mut now, mut sent) = (Instant::ZERO, Vec::new());
    consumer.request(now, name(uri).as_name());
    for _ in 0..1000 {
        let second = (now - Instant::ZERO).as_secs();
        let deadline = consumer.poll(now);
        if let Some(packet) = consumer.poll_transmit() {
            sent.push(second);
            if let Some(reply) = network(second, &Interest::parse(&packet).unwrap()) {
                consumer.handle_packet(now, &reply);
            }
            continue;
        }
        match consumer.poll_event() {
            Some(ConsumerEvent::Done { data, .. }) => return (sent, second, Ok(data)),
            Some(ConsumerEvent::Failed { reason, .. }) => return (sent, second, Err(reason)),
            Some(_) => {}
            None => now = deadline,
        }
    }
    panic!("the request never ended");
}

fn wait(interest: &Interest<'_>, secs: u64, uri: &str) -> Option<Vec<u8>> {
    let (delay, name) = (Duration::from_secs(secs), name(uri));
    let name = name.as_name();
    answer(interest, Answer::Wait { delay, name })
}

#[test]
fn a_wait_is_followed_to_the_name_that_it_gives() {
    let trace = fetch(
        ConsumerOptions::default(),
        "/lora/n1/temp/next",
        |_, i| match i.name == name(READING).as_name() {
            true => Some(data(READING)),
            false => wait(i, 32, READING),
        },
    );
    assert_eq!(trace, (vec![0, 32], 32, Ok(data(READING))));
}

#[test]
fn an_early_wait_leads_to_another_ask_for_the_same_number() {
    let trace = fetch(
        ConsumerOptions::default(),
        "/lora/n1/temp/next",
        |now, i| {
            let selector = icn_dsme::ask::parse(i.name)?.1;
            match now {
                0 => wait(i, 10, READING),
                _ => {
                    assert_eq!(selector, icn_dsme::Selector::Number(7));
                    answer(i, Answer::Wrapped(&data(READING)))
                }
            }
        },
    );
    assert_eq!(trace, (vec![0, 10, 11, 12, 13, 14], 14, Ok(data(READING))));
}

#[test]
fn a_plain_consumer_retransmits_within_one_lifetime() {
    let mut options = ConsumerOptions::default();
    options.delay_aware = false;
    options.lifetime = Duration::from_secs(60);
    options.interval = Duration::from_secs(15);
    options.patience = Duration::ZERO;
    let trace = fetch(options, READING, |_, i| {
        is_ask(i).then(|| panic!("it asked"))
    });
    assert_eq!(trace, (vec![0, 15, 30, 45], 60, Err(FetchFailure::Timeout)));
}

#[test]
fn a_producer_that_does_not_support_asks_is_fetched_by_name() {
    let trace = fetch(ConsumerOptions::default(), READING, |_, i| {
        (!is_ask(i)).then(|| data(READING))
    });
    assert_eq!(trace, (vec![0, 1, 2, 3, 4], 4, Ok(data(READING))));
}

#[test]
fn only_a_transient_refusal_is_retried() {
    let trace = fetch(ConsumerOptions::default(), READING, |now, i| {
        let refusal = if now < 10 {
            Refusal::Busy
        } else {
            Refusal::Gone
        };
        answer(i, Answer::Refused(refusal))
    });
    assert_eq!(
        trace,
        (
            vec![0, 5, 10],
            10,
            Err(FetchFailure::Refused(Refusal::Gone))
        )
    );
}

#[test]
fn no_route_ends_a_request_at_once() {
    for (uri, tries) in [(READING, 2), ("/lora/n1/temp/latest", 1), ("/other", 1)] {
        let trace = fetch(ConsumerOptions::default(), uri, |_, i| nack(i));
        assert_eq!(
            trace,
            (
                vec![0; tries],
                0,
                Err(FetchFailure::Nack(NackReason::NoRoute))
            )
        );
    }
}

#[test]
fn a_damaged_or_wrong_reading_is_never_handed_over() {
    let mut rng = oorandom::Rand32::new(1);
    let (_, end, result) = fetch(ConsumerOptions::default(), READING, |_, i| {
        let mut damaged = data(READING);
        let content = damaged.windows(4).position(|w| w == b"WAIT").unwrap();
        damaged[content + rng.rand_range(0..7) as usize] ^= 1 << rng.rand_range(0..8);
        match (is_ask(i), rng.rand_range(0..3)) {
            (true, 0) => answer(i, Answer::Wrapped(&damaged)),
            (true, 1) => answer(i, Answer::Wrapped(&data("/lora/n1/temp/70"))),
            (true, _) => wait(i, 1, "/lora/n10/temp/7"),
            (false, _) => Some(damaged),
        }
    });
    assert_eq!((end, result), (300, Err(FetchFailure::Timeout)));
}
