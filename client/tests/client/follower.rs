//! Following a gateway's stream list.

use icn_dsme::bytes::Writer;
use icn_dsme::stream_list::{self, Entry, Header};
use lora_icn_client::{Follower, TrustPolicy};
use micros::{Duration, Instant};
use ndn::{Data, Interest, Signer};
use oorandom::Rand32;

/// A follower, and the gateway `/lora/gw` at the other end of its link.
struct Bench {
    follower: Follower,
    now: Instant,
}

impl Bench {
    fn new() -> Self {
        let mut follower = Follower::new(TrustPolicy::default(), 1);
        follower.follow("lora".parse().unwrap(), "gw".parse().unwrap());
        let now = Instant::ZERO;
        Self { follower, now }
    }

    /// Lets a second pass, answers the request for a page, and returns the names that were fetched.
    fn show(&mut self, page: &[u8]) -> Vec<String> {
        self.now += Duration::from_secs(1);
        self.follower.poll(self.now);
        while let Some(packet) = self.follower.poll_transmit() {
            let name = Interest::parse(&packet).unwrap().name;
            let content = stream_list::parse_name(name, "lora", "gw").map_or(&b"21"[..], |_| page);
            let buffer = &mut [0; 999];
            let data = Data::new(name, content).emit(Signer::Digest, buffer);
            self.follower.handle_packet(self.now, data.unwrap());
            self.follower.poll(self.now);
        }
        let readings = std::iter::from_fn(|| self.follower.poll_reading());
        Vec::from_iter(readings.map(|(_, data)| Data::parse(&data).unwrap().name.to_string()))
    }
}

/// Encodes a one-page stream list with one stream, from a gateway with this many nodes.
fn page(nodes: u16, next: u32, received: u32) -> Vec<u8> {
    let (node, stream, next_page) = ("n1", "temp", 0);
    let mut buffer = [0; Header::LEN + Entry::MAX_LEN];
    let mut writer = Writer::new(&mut buffer);
    writer.put(&Header { next_page, nodes }.to_bytes());
    Entry {
        node,
        stream,
        next,
        received,
    }
    .write(&mut writer);
    writer.finish().unwrap().to_vec()
}

#[test]
fn each_listed_reading_is_fetched_once_also_when_it_comes_late() {
    let mut bench = Bench::new();
    assert_eq!(
        bench.show(&page(1, 3, 0b101)),
        ["/lora/n1/temp/0", "/lora/n1/temp/2"]
    );
    assert!(bench.show(&page(1, 3, 0b101)).is_empty());
    assert_eq!(
        bench.show(&page(1, 4, 0b1111)),
        ["/lora/n1/temp/1", "/lora/n1/temp/3"]
    );
}

#[test]
fn on_a_large_site_it_starts_with_the_newest_reading_and_then_misses_none() {
    let mut bench = Bench::new();
    assert_eq!(bench.show(&page(1000, 100, u32::MAX)), ["/lora/n1/temp/99"]);
    assert_eq!(bench.show(&page(1000, 132, u32::MAX)).len(), 32);
}

#[test]
fn damaged_pages_are_counted_and_leave_it_working() {
    let (mut bench, mut random) = (Bench::new(), Rand32::new(1));
    for _ in 0..500 {
        let mut page = page(1, 300, 0xFF);
        let place = random.rand_range(0..page.len() as u32) as usize;
        page[place] = random.rand_u32() as u8;
        page.truncate(random.rand_range(0..30) as usize);
        bench.show(&page);
    }
    assert!(bench.follower.counters().malformed > 100);
    assert_eq!(
        bench.show(&page(1, 1_000_001, 1)),
        ["/lora/n1/temp/1000000"]
    );
}
