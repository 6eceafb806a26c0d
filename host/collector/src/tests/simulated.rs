//! Checks the diagnosis against the simulator, where the true cause is known. A simulated site
//! pushes to the real sink and database in virtual time, and the status is checked throughout the
//! run.

use std::collections::BTreeMap;
use std::ops::Range;

use lora_icn_client::Sink;
use lora_icn_sim::{Live, Scenario};
use micros::Instant;

use super::*;
use crate::DeviceList;
use crate::status::model::State;

const MINUTE: u64 = 60;
const CHECK_EVERY: Duration = Duration::from_secs(45);

/// The findings that blame no device, because there is not enough evidence yet.
const UNDECIDED: [&str; 4] = [
    "gateway_unheard",
    "catching_up",
    "rejoining",
    "collector_starting",
];

/// What status has reported about one device: each leading finding while it was silent, and the
/// last verdict.
#[derive(Debug, Default)]
struct Diagnoses {
    /// Each finding's code, with the minutes in which it was first and last reported.
    causes: BTreeMap<&'static str, (i64, i64)>,
    last: String,
    last_text: String,
}

/// A simulated site with its collector.
struct Run {
    live: Live,
    sink: Sink,
    site: Site,
    heartbeat: Heartbeat,
    diagnoses: BTreeMap<String, Diagnoses>,
    /// The range of seconds during which the collector is stopped.
    stopped: Range<u64>,
    /// When the fault lasts, in a scenario with radio loss. A silence at other times is due to lost
    /// frames.
    fault: Range<Utc>,
}

impl Run {
    fn new(scenario: &str, seed: u64) -> Self {
        let text = format!("seed = {seed}\nduration = '30d'\n{scenario}");
        let scenario = Scenario::parse(&text, &[]).unwrap();
        let live = Live::new(&scenario, 1).unwrap();
        let (gateways, node_list) = live.site_records();
        let nodes = node_list.nodes().iter();
        let list = DeviceList {
            gateways: gateways.iter().map(|(name, _)| name.to_string()).collect(),
            nodes: (nodes.map(|(name, node)| (name.to_string(), node.identity.address())))
                .collect(),
        };
        let mut site = Site::new();
        site.database
            .store_list("lora", Some(&list), at(0))
            .unwrap();
        let prefix = "/lora/sink".parse().unwrap();
        Self {
            live,
            sink: Sink::new(prefix, scenario.trust(), scenario.sink_key(), seed),
            site,
            heartbeat: Heartbeat::default(),
            diagnoses: BTreeMap::new(),
            stopped: 0..0,
            fault: Utc(i64::MIN)..Utc(i64::MAX),
        }
    }

    fn until(mut self, minutes: u64) -> Self {
        let (mut now, mut check) = (Duration::ZERO, CHECK_EVERY);
        while now < Duration::from_secs(minutes * MINUTE) {
            self.live.advance(now).unwrap();
            let running = !self.stopped.contains(&now.as_secs());
            let utc = at(0).plus(now.as_millis() as i64);
            let mut due = Instant::NEVER;
            if running {
                due = self.collect(Instant::ZERO + now, utc);
            } else {
                self.heartbeat = Heartbeat::default();
                while self.live.pop_packet().is_some() {}
            }
            if now >= check {
                check += CHECK_EVERY;
                self.check(utc, running);
            }
            now = (self.live.next_deadline().min(check)).min(due - Instant::ZERO);
        }
        self
    }

    fn collect(&mut self, now: Instant, utc: Utc) -> Instant {
        let database = &mut self.site.database;
        let monotonic_ms = (now - Instant::ZERO).as_millis() as i64;
        beat(
            &mut self.heartbeat,
            database,
            ClockSample { utc, monotonic_ms },
        );
        while let Some(packet) = self.live.pop_packet() {
            self.sink.handle_packet(now, Some(utc.as_micros()), &packet);
        }
        while let Some(it) = self.sink.poll_delivery() {
            let arrival = Arrival::new(it.data, it.gateway, it.quality, utc);
            let receipt = database.store(&[arrival]).unwrap().remove(0);
            self.sink.acknowledge(it.id, receipt.missing);
        }
        let due = self.sink.poll(now);
        while let Some(packet) = self.sink.poll_transmit() {
            self.live.handle_packet(&packet);
        }
        due
    }

    fn check(&mut self, utc: Utc, running: bool) {
        let lock_state = LockState { running, ..RUNNING };
        let status = Status::read_with(&self.site.database, utc, lock_state).unwrap();
        let gateways = status.gateways.iter().map(|gateway| &gateway.device);
        for device in gateways.chain(status.nodes.iter().map(|node| &node.device)) {
            let reported = self.diagnoses.entry(device.name.clone()).or_default();
            let first = device.verdict.findings.first();
            let cause = first.filter(|_| device.verdict.state == State::Silent);
            if let Some((cause, heard)) = cause.zip(device.heard) {
                let is_by_loss = utc < self.fault.start || heard > self.fault.end;
                if !(is_by_loss && cause.text.contains("lost frames")) {
                    let minute = utc.since(at(0)) / crate::time::MINUTE;
                    reported
                        .causes
                        .entry(cause.code)
                        .or_insert((minute, minute))
                        .1 = minute;
                }
            }
            reported.last = cause.map_or("heard", |it| it.code).into();
            reported.last_text = first.map(|it| it.text.clone()).unwrap_or_default();
        }
    }

    /// Checks that no cause other than `true_causes` was ever reported for these devices, and that
    /// their last verdict was `last`.
    #[track_caller]
    fn assert_blames(&self, devices: &str, true_causes: &[&str], last: &str) -> &Self {
        let is_meant = |name: &str| match devices {
            "nodes" => name.starts_with('n'),
            _ => devices.split(' ').any(|it| it == name),
        };
        let meant = Vec::from_iter(self.diagnoses.iter().filter(|(name, _)| is_meant(name)));
        assert!(!meant.is_empty(), "no {devices}");
        for (name, reported) in meant {
            let is_true = |code| true_causes.contains(code) || UNDECIDED.contains(code);
            assert!(reported.causes.keys().all(is_true), "{name}: {reported:?}");
            assert_eq!(reported.last, last, "{name}: {reported:?}");
        }
        self
    }

    fn has_reported(&self, code: &str) -> bool {
        self.diagnoses
            .values()
            .any(|reported| reported.causes.contains_key(code))
    }
}

/// Creates a run of three nodes that send every minute, with one fault.
fn three_nodes(fault: &str, seed: u64) -> Run {
    Run::new(
        &format!("nodes = [{{ count = 3 }}]\nfaults = [{{ {fault} }}]"),
        seed,
    )
}

fn nodes_that_rejoin_are_not_blamed(seed: u64) {
    for fault in ["gateway-off", "gateway-replace"] {
        let run =
            three_nodes(&format!("kind = '{fault}', at = '20m', for = '40m'"), seed).until(95);
        run.assert_blames("nodes", &["gateway_silent"], "heard")
            .assert_blames("gateway", &["gateway_silent"], "heard");
        assert!(run.has_reported("gateway_silent"));
    }
}

fn a_node_that_dies_in_its_gateways_outage_is_found_out(seed: u64) {
    let faults = "kind = 'gateway-off', at = '20m', for = '10m' }, \
                  { kind = 'node-off', at = '25m', nodes = 'n2'";
    let run = three_nodes(faults, seed).until(75);
    run.assert_blames("n1 n3", &["gateway_silent"], "heard")
        .assert_blames("n2", &["gateway_silent", "unexplained"], "unexplained");
    assert!(run.diagnoses["n2"].causes.contains_key("rejoining"));
}

fn power_is_suspected_whatever_the_signal(seed: u64) {
    let site = "nodes = [{}, { distance = '1.7km' }, {}]\n\
                faults = [{ kind = 'node-off', at = '20m', nodes = ['n1', 'n2'] }]";
    let run = Run::new(site, seed).until(35);
    run.assert_blames("n1 n2", &["unexplained"], "unexplained")
        .assert_blames("n3 gateway", &[], "heard");
    assert!(
        run.diagnoses["n1"]
            .last_text
            .contains("probably lost power")
    );
    let weak = &run.diagnoses["n2"].last_text;
    assert!(weak.contains("cannot tell whether it has lost power or its poor radio link"));
}

fn a_gateway_that_reports_is_not_blamed_for_its_nodes(seed: u64) {
    // The collector has no evidence that separates these two causes, so the finding names both.
    for (fault, cause) in [("node-off", "lost power"), ("jam", "interference")] {
        let run = three_nodes(
            &format!("kind = '{fault}', at = '{}m'", 20 + seed % 5),
            seed,
        )
        .until(40);
        run.assert_blames("gateway", &[], "heard").assert_blames(
            "nodes",
            &["all_nodes_silent"],
            "all_nodes_silent",
        );
        assert!(run.diagnoses["n1"].last_text.contains(cause));
    }
}

fn nodes_that_return_after_interference_are_not_blamed(seed: u64) {
    three_nodes("kind = 'jam', at = '20m', for = '40m'", seed)
        .until(95)
        .assert_blames("gateway", &[], "heard")
        .assert_blames("nodes", &["all_nodes_silent"], "heard");
}

fn a_fault_on_the_wire_or_at_the_collector_is_not_blamed_on_nodes(seed: u64) {
    let run = three_nodes("kind = 'wire-down', at = '20m', for = '20m'", seed).until(45);
    run.assert_blames("gateway n1 n2 n3", &["gateway_silent"], "heard");
    assert!(run.has_reported("gateway_silent"));

    let mut run = three_nodes("kind = 'node-off', at = '25m', nodes = 'n2'", seed);
    run.stopped = 20 * MINUTE..40 * MINUTE;
    run.until(47)
        .assert_blames("gateway n1 n3", &["collector_stopped"], "heard")
        .assert_blames("n2", &["collector_stopped", "unexplained"], "unexplained");
}

fn a_node_that_never_joins_is_given_its_cause(seed: u64) {
    let site = "nodes = [{}, { claims = 'n1' }, { distance = '50km' }]";
    let run = Run::new(site, seed).until(20);
    run.assert_blames("n1 gateway", &[], "heard")
        .assert_blames("n2", &[], "wrong_name")
        .assert_blames("n3", &[], "never_heard");
    assert!(
        run.diagnoses["n2"]
            .last_text
            .contains("calls itself n1 and is listed as n2")
    );
}

macro_rules! with_seeds {
    ($($case:ident,)*) => {
        mod one_seed {
            $(#[test] fn $case() { super::$case(1) })*
        }

        mod more_seeds {
            $(#[test] #[ignore = "long"] fn $case() { (2..6).for_each(super::$case) })*
        }
    };
}

with_seeds! {
    nodes_that_rejoin_are_not_blamed,
    a_node_that_dies_in_its_gateways_outage_is_found_out,
    power_is_suspected_whatever_the_signal,
    a_gateway_that_reports_is_not_blamed_for_its_nodes,
    nodes_that_return_after_interference_are_not_blamed,
    a_fault_on_the_wire_or_at_the_collector_is_not_blamed_on_nodes,
    a_node_that_never_joins_is_given_its_cause,
}

/// Checks that the nodes of a large and lossy site, which take long to return, are not blamed.
fn large_site(kind: &str, minutes: u64, true_cause: &str) {
    let site = format!(
        "radio.loss = 0.1\n\
         nodes = [{{ count = 40, interval = '5m' }}, {{ count = 5, interval = '15m' }}, \
                  {{ count = 3, mode = 'pull' }}]\n\
         faults = [{{ kind = '{kind}', at = '1h', for = '{minutes}m' }}]"
    );
    let mut run = Run::new(&site, 1);
    run.fault = at(3600)..at(3600 + (minutes * MINUTE) as i64);
    let run = run.until(60 + 2 * minutes + 90);
    for (name, reported) in run
        .diagnoses
        .iter()
        .filter(|(name, _)| name.starts_with('n'))
    {
        let is_true = |code: &&str| *code == true_cause || UNDECIDED.contains(code);
        // The fault takes 12 minutes to make any node overdue. Until then only lost frames do that.
        let of_the_fault = reported.causes.iter().filter(|(_, (_, last))| *last >= 72);
        let mut codes = of_the_fault.map(|(code, _)| code);
        assert!(codes.all(is_true), "{name}: {reported:?}");
        assert_ne!(reported.last, "rejoining", "{name} is not back yet");
    }
}

#[test]
#[ignore = "long"]
fn a_large_site_is_not_blamed_after_a_short_power_cut() {
    large_site("gateway-off", 1, "gateway_silent");
}

#[test]
#[ignore = "long"]
fn a_large_site_is_not_blamed_after_its_gateway_is_replaced() {
    large_site("gateway-replace", 240, "gateway_silent");
}

#[test]
#[ignore = "long"]
fn a_large_site_is_not_blamed_after_a_long_fault_on_the_wire() {
    large_site("wire-down", 200, "gateway_silent");
}

#[test]
#[ignore = "long"]
fn a_large_site_is_not_blamed_after_long_interference() {
    large_site("jam", 120, "all_nodes_silent");
}
