//! Fetches the gateways' new readings by name, without taking custody of them.
//!
//! A gateway offers a sink only its oldest unacknowledged readings, so a sink that does not
//! acknowledge would never see a new one. The follower polls each gateway's stream list instead.

use std::collections::{BTreeMap, VecDeque};

use icn_dsme::bytes::Reader;
use icn_dsme::stream_list::{self, Entry, Header};
use icn_dsme::{Error, Label, StreamName};
use micros::{Duration, Instant, count};
use ndn::{Frame, Interest, NameBuf, Packet};
use oorandom::Rand64;

use crate::encoding::encode;
use crate::{Consumer, ConsumerEvent, ConsumerOptions, RequestId, TrustPolicy};

/// How many gateways are followed. Further ones are ignored.
const MAX_GATEWAYS: usize = 64;

/// How many streams are remembered for one gateway. Beyond this they are forgotten, and the gateway
/// is treated as new.
const MAX_STREAMS: usize = 8192;

/// How many readings can wait to be fetched. A further one evicts the oldest.
const MAX_QUEUED: usize = 8192;

/// How many readings are fetched at once. It is small because a gateway's serial line has a short
/// queue.
const MAX_IN_FLIGHT: usize = 4;

/// How many times a reading is fetched before it is skipped. A retry waits for the next page of a
/// stream list, since a reading can be listed before the route to it exists.
const MAX_ATTEMPTS: u8 = 4;

/// Limits how many old readings are fetched when a gateway is first followed. Each stream gets this
/// number divided by the gateway's number of nodes, rounded up, so its newest reading is always
/// fetched.
const HISTORY_READINGS: usize = 256;

/// The pause between pages. A shorter one shows readings sooner, and loads the serial line more.
const PAGE_PAUSE: Duration = Duration::from_millis(400);

/// The time after which an unanswered request for a page is repeated.
const PAGE_RETRY: Duration = Duration::from_secs(1);

micros::counters! {
    /// What a [`Follower`] has dropped since it was created.
    pub struct FollowerCounters {
        /// Pages of a stream list that could not be decoded.
        malformed,
        /// Listed readings that could not be fetched, or for which the queue had no room.
        skipped,
    }
}

/// The state of reading one gateway's stream list.
#[derive(Debug)]
struct FollowedGateway {
    /// The Interest name for the next page.
    request: NameBuf,
    /// When to send that Interest.
    due: Instant,
    /// Whether every page has been read once.
    has_full_list: bool,
    /// The reading numbers that the list last showed, by node and stream.
    seen: BTreeMap<(String, String), Vec<u32>>,
}

/// A listed reading that has yet to be fetched.
#[derive(Debug)]
struct PendingReading {
    name: NameBuf,
    gateway: Label,
    attempts: u8,
}

/// Fetches each reading that the followed gateways list. It misses readings only if a stream gains
/// more than 32 during one pass over the list.
#[derive(Debug)]
pub struct Follower {
    consumer: Consumer,
    random: Rand64,
    /// The gateways, by site and gateway name.
    gateways: BTreeMap<(Label, Label), FollowedGateway>,
    queued: VecDeque<PendingReading>,
    fetching: BTreeMap<RequestId, PendingReading>,
    /// Readings whose fetch has failed. They are queued again when the next page arrives.
    failed: Vec<PendingReading>,
    packets: VecDeque<Vec<u8>>,
    readings: VecDeque<(Label, Vec<u8>)>,
    counters: FollowerCounters,
}

impl Follower {
    /// Creates a follower of no gateways. `seed` is used for nonces and request names, so it must
    /// differ between runs.
    pub fn new(policy: TrustPolicy, seed: u64) -> Self {
        let options = ConsumerOptions {
            delay_aware: false,
            patience: Duration::from_secs(10),
            ..ConsumerOptions::default()
        };
        Self {
            consumer: Consumer::new(options, policy, seed),
            random: Rand64::new((!seed).into()),
            gateways: BTreeMap::new(),
            queued: VecDeque::new(),
            fetching: BTreeMap::new(),
            failed: Vec::new(),
            packets: VecDeque::new(),
            readings: VecDeque::new(),
            counters: FollowerCounters::default(),
        }
    }

    /// Starts to follow a gateway, unless it is followed already.
    pub fn follow(&mut self, site: Label, name: Label) {
        if self.gateways.len() < MAX_GATEWAYS {
            let request = stream_list::name(&site, &name, 0, self.random.rand_u64());
            self.gateways
                .entry((site, name))
                .or_insert(FollowedGateway {
                    request: request.unwrap_or_default(),
                    due: Instant::ZERO,
                    has_full_list: false,
                    seen: BTreeMap::new(),
                });
        }
    }

    /// Handles a packet from the forwarder. Call [`Self::poll`] next.
    pub fn handle_packet(&mut self, now: Instant, wire: &[u8]) {
        if let Ok(Packet::Data(data)) = Frame::parse(wire).map(|frame| frame.packet)
            && let Some((key, _)) =
                (self.gateways.iter()).find(|(_, it)| it.request.as_name() == data.name)
        {
            let page = Some(data.content).filter(|_| !data.is_damaged());
            if self
                .handle_page(now, &key.clone(), page.unwrap_or_default())
                .is_err()
            {
                count(&mut self.counters.malformed);
            }
        } else {
            self.consumer.handle_packet(now, wire);
        }
    }

    /// Starts the fetches and page requests that are due. Returns when to call it again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        self.consumer.poll(now);
        while let Some(event) = self.consumer.poll_event() {
            self.handle_consumer_event(event);
        }
        while self.fetching.len() < MAX_IN_FLIGHT
            && let Some(reading) = self.queued.pop_front()
        {
            let id = self.consumer.request(now, reading.name.as_name());
            self.fetching.insert(id, reading);
        }
        let mut deadline = self.consumer.poll(now);
        for gateway in self.gateways.values_mut() {
            if gateway.due <= now {
                gateway.due = now + PAGE_RETRY;
                let mut interest = Interest::new(gateway.request.as_name());
                interest.nonce = Some((self.random.rand_u64() as u32).to_be_bytes());
                self.packets.extend(encode(|buffer| interest.emit(buffer)));
            }
            deadline = deadline.min(gateway.due);
        }
        deadline
    }

    /// Returns the next packet to send to the forwarder.
    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        self.packets
            .pop_front()
            .or_else(|| self.consumer.poll_transmit())
    }

    /// Returns the next fetched reading: the name of its gateway, and its verified Data packet.
    pub fn poll_reading(&mut self) -> Option<(Label, Vec<u8>)> {
        self.readings.pop_front()
    }

    /// Returns the counters.
    pub fn counters(&self) -> &FollowerCounters {
        &self.counters
    }

    fn handle_consumer_event(&mut self, event: ConsumerEvent) {
        match event {
            ConsumerEvent::Done { id, data } => {
                let reading = self.fetching.remove(&id);
                self.readings
                    .extend(reading.map(|reading| (reading.gateway, data)));
            }
            ConsumerEvent::Failed { id, .. } => match self.fetching.remove(&id) {
                Some(reading) if reading.attempts < MAX_ATTEMPTS => {
                    self.failed.push(PendingReading {
                        attempts: reading.attempts + 1,
                        ..reading
                    })
                }
                _ => count(&mut self.counters.skipped),
            },
            _ => {}
        }
    }

    /// Queues the new readings on one page of a gateway's stream list, and prepares the request for
    /// the next page.
    fn handle_page(
        &mut self,
        now: Instant,
        key: &(Label, Label),
        page: &[u8],
    ) -> Result<(), Error> {
        let (site, name) = key;
        let gateway = self.gateways.get_mut(key).ok_or(Error::Malformed)?;
        let reader = &mut Reader::new(page);
        let header = Header::read(reader);
        // The next request needs a new name even after a bad page, or a cache would repeat that
        // page.
        let next_page = header.map_or(0, |header| header.next_page);
        gateway.request = stream_list::name(site, name, next_page, self.random.rand_u64())?;
        gateway.due = now + PAGE_PAUSE;
        if gateway.seen.len() > MAX_STREAMS {
            gateway.seen.clear();
            gateway.has_full_list = false;
        }
        let depth = match gateway.has_full_list {
            true => usize::MAX,
            false => HISTORY_READINGS.div_ceil(header?.nodes.max(1).into()),
        };
        gateway.has_full_list |= header?.next_page == 0;
        self.queued.extend(self.failed.drain(..));
        while !reader.rest().is_empty() {
            let entry = Entry::read(reader)?;
            let Entry { node, stream, .. } = entry;
            let numbers = Vec::from_iter(entry.numbers());
            let before = gateway
                .seen
                .insert((node.into(), stream.into()), numbers.clone());
            let is_new = |number: &&u32| before.as_ref().is_none_or(|it| !it.contains(number));
            for &number in numbers[numbers.len().saturating_sub(depth)..]
                .iter()
                .filter(is_new)
            {
                if self.queued.len() >= MAX_QUEUED {
                    self.queued.pop_front();
                    count(&mut self.counters.skipped);
                }
                self.queued.push_back(PendingReading {
                    name: StreamName { site, node, stream }.reading_name(number)?,
                    gateway: name.clone(),
                    attempts: 1,
                });
            }
        }
        Ok(())
    }
}
