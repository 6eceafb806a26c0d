//! Receives readings under one sink prefix at one forwarder, hands them to the collector, and
//! acknowledges them once they are stored.

use anyhow::Result;
use icn_dsme::{Label, Reading};
use lora_icn_client::{Delivery, DeliveryId, Follower, Sink, TrustPolicy};
use lora_icn_collector::{Arrival, Collector, Receipt, Utc};
use lora_icn_sim::SITE_KEY;
use lora_icn_site::TrustFile;
use micros::{Duration, Instant};
use ndn::{Data, NameBuf};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::warn;
use trust::{SiteAuthority, SoftwareCrypto};

use crate::faces::Uri;
use crate::network::app_face::AppFace;
use crate::process::{Clock, random_seed};

/// The most arrivals that may wait while a commit is in progress. Further ones are dropped without
/// an acknowledgement, so their gateways offer them again.
const MAX_QUEUED: usize = 1024;

/// The route cost of a collector without a database. Forwarders use the cheapest route, so if a
/// collector with a database (cost 0) registers the same prefix, that one receives every offer.
const PRINT_ONLY_ROUTE_COST: u64 = 1000;

/// A prefix to register, and the site whose readings arrive under it.
#[derive(Clone)]
pub(crate) struct SinkPrefix {
    pub(crate) prefix: NameBuf,
    pub(crate) site: Label,
    /// The current contents of the site's `trust.toml`, or `None` without `--trust`.
    pub(crate) trust_file: Option<watch::Receiver<TrustFile>>,
}

impl SinkPrefix {
    fn trust(&self) -> TrustPolicy {
        let trust = self.trust_file.as_ref().map(|it| it.borrow().trust());
        trust.unwrap_or_default()
    }

    /// Creates the sink's protocol state. Without `--trust`, it uses the sink key of simulated
    /// sites and also accepts unsigned triggers.
    fn sink(&self) -> Result<Sink> {
        let (prefix, trust) = (self.prefix.clone(), self.trust());
        if let Some(trust_file) = &self.trust_file {
            let key = Some(trust_file.borrow().sink_key()?);
            return Ok(Sink::new(prefix, trust, key, random_seed()));
        }
        // The sink key does not depend on the site's name, so an empty name will do.
        let key = SiteAuthority::new(&SoftwareCrypto, "", &SITE_KEY).map(|site| site.sink_key());
        Ok(Sink::new(prefix, trust, key, random_seed()).with_unsigned_triggers())
    }

    /// Waits for a change of the site's `trust.toml`, and returns the new contents. This is cancel
    /// safe.
    async fn changed(&mut self) -> TrustFile {
        if let Some(trust_file) = &mut self.trust_file
            && trust_file.changed().await.is_ok()
        {
            return trust_file.borrow().clone();
        }
        std::future::pending().await
    }

    /// Creates a follower that fetches new readings from these gateways without acknowledging them.
    fn follower(&self, gateways: &[Label]) -> Follower {
        let mut follower = Follower::new(self.trust(), random_seed());
        for gateway in gateways {
            follower.follow(self.site.clone(), gateway.clone());
        }
        follower
    }
}

/// How a link obtains and confirms readings.
enum Mode {
    /// Each reading is acknowledged once it is in the database.
    Store,
    /// Readings are only printed, and nothing is acknowledged. The follower fetches from the
    /// gateways that `--gateway` names, and from any other that sends an offer.
    Print(Box<Follower>, Vec<Label>),
}

/// The task that serves one sink prefix at one forwarder.
pub(crate) struct Link {
    /// Identifies this link in the collector's status and metrics.
    number: usize,
    source: SinkPrefix,
    face: AppFace,
    sink: Sink,
    mode: Mode,
    collector: Collector,
    /// The arrivals for the next commit, each with the offer to acknowledge after it.
    queued: Vec<(Option<DeliveryId>, Arrival)>,
    /// Whether the user has been warned of a push with a bad signature, and of a reading whose
    /// signer the trust rules forbid, in that order.
    has_warned: [bool; 2],
}

impl Link {
    /// Starts connecting to the forwarder at `uri`. `gateways` are followed if the collector has no
    /// database.
    pub(crate) fn new(
        number: usize,
        uri: &Uri,
        source: SinkPrefix,
        collector: Collector,
        gateways: &[Label],
    ) -> Result<Self> {
        let (face, sink) = (AppFace::connect(uri, source.prefix.clone()), source.sink()?);
        let (face, sink, mode) = match collector.has_database() {
            true => (face, sink.with_overruled_deliveries(), Mode::Store),
            false => {
                let mode = Mode::Print(source.follower(gateways).into(), gateways.into());
                (face.with_cost(PRINT_ONLY_ROUTE_COST), sink, mode)
            }
        };
        Ok(Self {
            number,
            source,
            face,
            sink,
            mode,
            collector,
            queued: Vec::new(),
            has_warned: [false; 2],
        })
    }

    /// Runs the link until an error occurs. Fetching continues during a commit, so the next commit
    /// stores everything that arrived meanwhile as one batch.
    pub(crate) async fn serve(mut self) -> Result<()> {
        let clock = Clock::start();
        let (mut commit, mut lookup) = (JoinSet::new(), JoinSet::new());
        loop {
            let deadline = self.poll(clock.now());
            if commit.is_empty() && !self.queued.is_empty() {
                let (ids, arrivals): (Vec<_>, Vec<_>) = self.queued.drain(..).unzip();
                let collector = self.collector.clone();
                commit.spawn(async move { (ids, collector.store(arrivals).await) });
            }
            if lookup.is_empty()
                && let Some(query) = self.sink.poll_numbering_query()
            {
                let collector = self.collector.clone();
                lookup.spawn(async move {
                    let highest = collector.highest_number(&query.site, &query.node).await;
                    (query, highest)
                });
            }
            self.warn_of_refusals();
            self.collector
                .set_link_state(self.number, self.face.is_up(), *self.sink.counters());
            // The face reports no event when it goes up or down, so its state is polled each
            // second.
            let deadline = deadline.min(clock.now() + Duration::from_secs(1));
            tokio::select! {
                packet = self.face.next() => self.handle_packet(clock.now(), &packet),
                Some(committed) = commit.join_next() => {
                    let (ids, receipts) = committed?;
                    for (id, receipt) in ids.into_iter().zip(receipts?) {
                        self.handle_receipt(id, receipt);
                    }
                }
                Some(found) = lookup.join_next() => {
                    // After an error the query stays unanswered. The error is not logged here,
                    // because the next commit reports a broken database.
                    if let (query, Ok(highest)) = found? {
                        self.sink.answer_numbering_query(&query, highest);
                    }
                }
                trust_file = self.source.changed() => self.set_trust(&trust_file)?,
                () = clock.sleep_until(deadline) => {}
            }
        }
    }

    fn handle_packet(&mut self, now: Instant, packet: &[u8]) {
        let utc = Some(Utc::now()).filter(|now| now.is_set());
        self.sink.set_next_report(self.collector.next_report());
        self.sink
            .handle_packet(now, utc.map(Utc::as_micros), packet);
        if let Mode::Print(follower, _) = &mut self.mode {
            follower.handle_packet(now, packet);
        }
    }

    /// Sends the packets that are due, queues the readings that have arrived, and returns the next
    /// deadline.
    fn poll(&mut self, now: Instant) -> Instant {
        let mut deadline = self.sink.poll(now);
        while let Some(packet) = self.sink.poll_transmit() {
            self.face.send(packet);
        }
        while let Some(it) = self.sink.poll_delivery() {
            let id = match &mut self.mode {
                Mode::Store => Some(it.id),
                Mode::Print(follower, _) => {
                    if let Some(site) = site_of(&it) {
                        follower.follow(site, it.gateway.clone());
                    }
                    None
                }
            };
            let arrival = Arrival::new(it.data, it.gateway, it.quality, Utc::now());
            self.queued.push((id, arrival));
        }
        if let Mode::Print(follower, _) = &mut self.mode {
            deadline = deadline.min(follower.poll(now));
            while let Some(packet) = follower.poll_transmit() {
                self.face.send(packet);
            }
            while let Some((gateway, data)) = follower.poll_reading() {
                self.queued
                    .push((None, Arrival::new(data, gateway, None, Utc::now())));
            }
        }
        self.collector
            .count_unstored(self.queued.len().saturating_sub(MAX_QUEUED));
        self.queued.truncate(MAX_QUEUED);
        deadline
    }

    /// Acknowledges the offer `id` after its commit, unless the packet was not a reading.
    fn handle_receipt(&mut self, id: Option<DeliveryId>, receipt: Receipt) {
        if let Some(id) = id.filter(|_| receipt.is_reading()) {
            self.sink.acknowledge(id, receipt.missing);
        }
    }

    fn set_trust(&mut self, trust_file: &TrustFile) -> Result<()> {
        self.sink
            .set_policy(trust_file.trust(), Some(trust_file.sink_key()?));
        if let Mode::Print(follower, gateways) = &mut self.mode {
            **follower = self.source.follower(gateways);
        }
        Ok(())
    }

    /// Warns of the first bad signature and of the first forbidden signer. Later ones are only
    /// counted.
    fn warn_of_refusals(&mut self) {
        let counters = self.sink.counters();
        let [of_unauthentic, of_overruled] = &mut self.has_warned;
        if counters.unauthentic > 0 && !std::mem::replace(of_unauthentic, true) {
            warn!(
                "refused a push whose signature is missing or wrong, and will only count others; \
                 check that --trust names the gateway's site, and that its trust.toml is current"
            );
        }
        if counters.overruled > 0 && !std::mem::replace(of_overruled, true) {
            warn!(
                "trust.toml does not allow the key that signed a reading, so such readings are \
                 held back; if the file is out of date, replace it and they will follow"
            );
        }
    }
}

fn site_of(delivery: &Delivery) -> Option<Label> {
    let data = Data::parse(&delivery.data).ok()?;
    Reading::from_data(&data)?.site.parse().ok()
}
