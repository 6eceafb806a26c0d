//! Tests that a wrong date or a step of the host's clock leaves no age, verdict or latest reading
//! wrong for good.

use super::diagnosis::{site, verdicts};
use super::*;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const STEPS: [i64; 6] = [-400 * DAY, -DAY, -30, 30, DAY, 400 * DAY];

/// A running collector, whose clock is off by `error` seconds.
struct Host {
    site: Site,
    heartbeat: Heartbeat,
    error: i64,
}

impl Host {
    /// Creates a host whose two nodes and gateway have reported at `HOUR`.
    fn new() -> Self {
        let mut host = Self {
            site: Site::new(),
            heartbeat: Heartbeat::default(),
            error: 0,
        };
        host.beat(0);
        host.site.gateway_reports(HOUR, 30);
        for node in ["n2", "n10"] {
            host.site.report(HOUR, node, 0, &health(3600, 0..0));
            host.site.arrive(HOUR, temp(node, 0, utc(HOUR - 20)));
        }
        host.beat(HOUR);
        host
    }

    /// Writes a heartbeat at `true_time` if one is due, and returns what the host's clock shows
    /// then.
    fn beat(&mut self, true_time: i64) -> i64 {
        let now = ClockSample {
            utc: at(true_time + self.error),
            monotonic_ms: true_time * SECOND,
        };
        let database = &mut self.site.database;
        beat(&mut self.heartbeat, database, now);
        true_time + self.error
    }

    fn status(&mut self, true_time: i64) -> Status {
        let now = at(self.beat(true_time));
        Status::read_with(&self.site.database, now, RUNNING).unwrap()
    }

    fn restart(&mut self, error: i64) {
        (self.heartbeat, self.error) = (Heartbeat::default(), error);
    }
}

/// Returns how many seconds ago the first node was heard, sampled its reading and made its report.
fn ages(status: &Status) -> [i64; 3] {
    let node = &status.nodes[0];
    let reading = node.sensor_streams().next().unwrap().latest_time;
    let report = node.health.as_ref().map(|health| health.time);
    [node.device.heard, reading, report].map(|time| status.now.since(time.unwrap()) / SECOND)
}

fn latest_number(status: &Status) -> u32 {
    let stream = status.nodes[0].sensor_streams().next().unwrap();
    stream.latest.as_ref().unwrap().number
}

#[test]
fn a_step_of_the_hosts_clock_changes_no_age_and_no_verdict() {
    for step in STEPS {
        let mut host = Host::new();
        host.error = step;
        let status = host.status(HOUR + 10);
        assert_eq!(ages(&status), [10, 30, 10], "{step}");
        assert!(status.is_well(), "{status}");
        host.error = 0;
        assert_eq!(ages(&host.status(HOUR + 20)), [20, 40, 20], "{step}");
    }
}

#[test]
fn what_arrived_under_a_wrong_clock_is_displaced_by_what_arrives_afterwards() {
    for step in STEPS {
        let mut host = Host::new();
        for (number, error) in [(1, step), (2, 0)] {
            host.error = error;
            let true_time = HOUR + 60 * i64::from(number);
            let time = host.beat(true_time);
            host.site.arrive(time, temp("n2", number, utc(time)));
            host.site
                .report(time, "n2", number, &health(true_time as u64, 0..0));
            // The gateway numbers its reports by the clock.
            let (report, by_clock) = (gateway_health(true_time, number.into()), time + 500 * DAY);
            let buffer = &mut [0; GatewayHealth::MAX_LEN];
            (host.site).report_bytes(time, "gw", by_clock as u32, report.emit(buffer).unwrap());

            let status = host.status(true_time + 5);
            assert_eq!(
                (latest_number(&status), ages(&status)),
                (number, [5; 3]),
                "{step}"
            );
            let report = &status.gateways[0].health.as_ref().unwrap().report;
            assert_eq!(report.stats.airtime_s, f64::from(number), "{step}");
        }
        let later = verdicts(&host.status(HOUR + 600));
        assert!(later[1].starts_with("n2 silent"), "{step}: {later:?}");
        assert_eq!(latest_number(&host.status(HOUR + 500 * DAY)), 2, "{step}");
    }
}

#[test]
fn a_reading_dated_in_the_future_stays_the_latest_only_until_the_next() {
    let mut site = site();
    site.arrive(HOUR, temp("n2", 5, utc(HOUR + 400 * DAY)));
    site.arrive(HOUR + 60, temp("n2", 6, utc(HOUR - 1)));
    assert_eq!(latest_number(&site.status(HOUR + 60)), 6);
    // An older reading that is resent does not become the latest, whatever its date.
    site.arrive(HOUR + 70, temp("n2", 3, utc(HOUR + 400 * DAY)));
    site.arrive(HOUR + 70, temp("n2", 4, utc(HOUR - 100)));
    assert_eq!(latest_number(&site.status(HOUR + 70)), 6);
    // A board that took over the name with lower numbers does.
    site.arrive(HOUR + 90, temp("n2", 0, utc(HOUR + 80)));
    assert_eq!(latest_number(&site.status(HOUR + 90)), 0);
}

#[test]
fn a_clock_that_was_set_back_while_the_collector_was_stopped_hides_no_silence() {
    let mut host = Host::new();
    host.restart(-DAY);
    let stopped = Status::read_with(&host.site.database, at(HOUR - DAY), LockState::default());
    let findings = stopped.unwrap().collector.verdict.findings;
    let codes = Vec::from_iter(findings.iter().map(|finding| finding.code));
    assert_eq!(codes, ["collector_stopped", "clock_behind"]);

    assert!(host.status(HOUR).is_well());
    assert_eq!(ages(&host.status(HOUR + 400)), [400, 420, 400]);
}

#[test]
fn a_host_that_starts_without_the_time_keeps_the_true_ages_once_it_has_it() {
    let mut host = Host::new();
    host.restart(-at(2 * DAY).0 / SECOND);
    assert!(ages(&host.status(2 * DAY + 10))[0] < 10);
    host.error = 0;
    let unheard_for = 2 * DAY + 20 - HOUR;
    assert_eq!(ages(&host.status(2 * DAY + 20))[0], unheard_for);
}

#[test]
fn deleting_the_latest_reading_leaves_the_one_before() {
    let mut site = site();
    site.arrive(HOUR, temp("n2", 0, utc(HOUR - 60)));
    site.arrive(HOUR, temp("n2", 1, utc(HOUR)));
    let delete = "DELETE FROM samples WHERE id = (SELECT max(id) FROM samples)";
    site.database.sql.execute(delete, []).unwrap();
    assert_eq!(latest_number(&site.status(HOUR)), 0);
}
