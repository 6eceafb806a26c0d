//! Tests a live site, with a consumer at the host's end of the gateway's serial line.

use icn_dsme::Reading;
use lora_icn_client::{Consumer, ConsumerEvent, ConsumerOptions};
use lora_icn_sim::{Live, RunError};
use micros::{Duration, Instant};
use ndn::{Data, Frame, Interest, NameBuf};

use crate::parse;

const SITE: &str = "duration = '6h'\nnodes = [{ mode = 'push' }, { count = 2, mode = 'pull' }]";

const TICK: Duration = Duration::from_millis(50);

/// A live site and a consumer outside it.
struct Host {
    live: Live,
    consumer: Consumer,
    now: Duration,
    nacks: usize,
}

impl Host {
    /// Starts the site and runs it for half an hour, during which nobody answers the gateway.
    fn new(settings: &[&str]) -> Self {
        let scenario = parse(SITE, settings).unwrap();
        let mut live = Live::new(&scenario, 1).unwrap();
        let now = Duration::from_secs(1800);
        live.advance(now).unwrap();
        while live.pop_packet().is_some() {}
        Self {
            live,
            consumer: Consumer::new(ConsumerOptions::default(), scenario.trust(), 1),
            now,
            nacks: 0,
        }
    }

    fn tick(&mut self) {
        self.now += TICK;
        self.live.advance(self.now).unwrap();
        let now = Instant::ZERO + self.now;
        while let Some(packet) = self.live.pop_packet() {
            self.nacks += usize::from(Frame::parse(&packet).unwrap().nack.is_some());
            self.consumer.handle_packet(now, &packet);
        }
        self.consumer.poll(now);
        while let Some(packet) = self.consumer.poll_transmit() {
            self.live.handle_packet(&packet);
        }
    }

    /// Fetches a reading, calling `meanwhile` at every tick. Returns the reading's number and the
    /// time that the fetch took.
    fn fetch(&mut self, name: &str, mut meanwhile: impl FnMut(&mut Live)) -> (u32, Duration) {
        let start = self.now;
        self.consumer.request(
            Instant::ZERO + start,
            name.parse::<NameBuf>().unwrap().as_name(),
        );
        loop {
            meanwhile(&mut self.live);
            self.tick();
            match self.consumer.poll_event() {
                Some(ConsumerEvent::Done { data, .. }) => {
                    return (
                        Reading::from_data(&Data::parse(&data).unwrap())
                            .unwrap()
                            .number,
                        self.now - start,
                    );
                }
                Some(ConsumerEvent::Failed { reason, .. }) => panic!("{name}: {reason}"),
                _ => {}
            }
        }
    }
}

#[test]
fn pull_nodes_wait_for_an_outside_consumer() {
    let mut host = Host::new(&[]);
    let mut notices = Vec::from_iter(
        std::iter::from_fn(|| host.live.pop_notice()).map(|notice| notice.to_string()),
    );
    notices.sort();
    assert_eq!(notices, ["n1 registered", "n2 registered", "n3 registered"]);

    let (number, delay) = host.fetch("/lora/n1/temp/latest", |_| {});
    assert!(number > 15 && delay < Duration::from_secs(1));
    assert_eq!(host.fetch("/lora/n2/temp/next", |_| {}).0, 0);
    assert_eq!(host.fetch("/lora/n2/temp/next", |_| {}).0, 1);

    let nodes = host.live.finish().summary.nodes;
    assert_eq!([nodes[1].produced, nodes[2].produced], [2, 0]);
}

#[test]
fn a_flood_for_a_dead_node_is_refused_while_a_healthy_one_is_served() {
    let mut host = Host::new(&["faults=[{kind='node-off', at='29m', nodes='n3'}]"]);
    let mut sent = 0u32;
    while sent < 2000 {
        let flood = |live: &mut Live| {
            let name: NameBuf = format!("/lora/n3/temp/{}", sent % 700).parse().unwrap();
            let mut interest = Interest::new(name.as_name());
            (interest.nonce, interest.lifetime) =
                (Some(sent.to_be_bytes()), Some(Duration::from_secs(600)));
            live.handle_packet(interest.emit(&mut [0; 100]).unwrap());
            sent += 1;
        };
        let (_, delay) = host.fetch("/lora/n2/temp/next", flood);
        assert!(delay < Duration::from_secs(40), "{delay:?}");
    }
    assert!(host.nacks > 1500, "{} Nacks", host.nacks);

    // All this time, no sink has answered the triggers for n1's readings.
    host.live.advance(Duration::from_secs(4 * 3600)).unwrap();
    let counters = host.live.finish().summary.counters;
    assert!(counters["gateway"]["failed_pushes"] > 100);
    assert_eq!(
        [
            counters["at_end"]["gateway_pit"],
            counters["at_end"]["gateway_fetches"]
        ],
        [0, 0]
    );
}

#[test]
fn a_run_ends_by_itself_and_lorawan_cannot_be_live() {
    let mut live = Live::new(&parse(SITE, &["duration=20m", "drain=0"]).unwrap(), 10).unwrap();
    while !live.is_over() {
        let deadline = live.next_deadline();
        live.advance(deadline).unwrap();
    }
    assert_eq!(live.next_deadline(), Duration::from_secs(1200));
    assert_eq!(live.finish().summary.joined, 3);

    let lorawan = parse(SITE, &["network=lorawan", "nodes.mode=push"]).unwrap();
    assert_eq!(Live::new(&lorawan, 1).err(), Some(RunError::NotLive));
}
