//! Tests the consumer's host of the Mininet experiments, connected directly to a live site that
//! stands in for real boards.

use lora_icn_sim::replay::{self, ConsumerHost, NodeTimeout};
use lora_icn_sim::{Live, Report, Scenario};
use micros::{Duration, Instant};

const PAPER: &str = include_str!("../../../../examples/paper.toml");

/// Runs five transactions with boards that have been on for ten minutes. A packet from the site is
/// dropped if `lose` returns true for it.
fn run_with_boards(
    set: &[&str],
    mut lose: impl FnMut(&[u8]) -> bool,
) -> Result<Report, NodeTimeout> {
    let mut set = Vec::from_iter(set.iter().map(|key| key.to_string()));
    let whole = Scenario::parse(PAPER, &set).unwrap();
    let duration = replay::duration_for(&whole, 5, true).unwrap();
    set.extend([
        format!("duration={}s", duration.as_secs()),
        "drain=40s".into(),
    ]);
    let scenario = Scenario::parse(PAPER, &set).unwrap();
    let (mut site, lead) = (Live::new(&whole, 1).unwrap(), Duration::from_secs(600));
    site.advance(lead).unwrap();
    while site.pop_packet().is_some() {}
    let (mut host, mut now) = (ConsumerHost::new(&scenario, true, 1), Instant::ZERO);
    loop {
        site.advance(now - Instant::ZERO + lead).unwrap();
        while let Some(packet) = site.pop_packet() {
            if !lose(&packet) {
                host.receive(now, &packet);
            }
        }
        let due = host.poll(now)?;
        if due == Instant::NEVER {
            return Ok(host.finish([], true).into_report(&scenario));
        }
        while let Some(packet) = host.pop_packet() {
            site.handle_packet(&packet);
        }
        now = due.min(Instant::ZERO + (site.next_deadline() - lead));
    }
}

#[test]
fn requests_to_a_board_start_once_it_has_answered() {
    let summary = run_with_boards(&["nodes.start=15m"], |_| false)
        .unwrap()
        .summary;
    assert_eq!((summary.produced, summary.delivered), (5, 5));
    assert!((32.0..32.5).contains(&summary.latency_s.mean.unwrap()));
}

#[test]
fn a_board_that_never_answers_is_named() {
    let error = run_with_boards(&["nodes.start=2h"], |_| false)
        .err()
        .unwrap();
    assert!(
        error
            .to_string()
            .starts_with("/lora/n1/temp gave no reading")
    );
}

#[test]
fn a_gap_in_a_boards_pushes_counts_as_a_loss_and_no_time_is_made_up() {
    let is_eleventh = |packet: &[u8]| packet.windows(8).any(|part| part == b"temp\x08\x0211");
    let report = run_with_boards(&["nodes.mode=push"], is_eleventh).unwrap();
    assert_eq!(report.summary.produced, report.summary.delivered + 1);
    assert_eq!(report.summary.latency_s.mean, None);
    let table = crate::readings_csv(&report);
    assert!(table.contains("/lora/n1/temp/11,,,,,n1"), "{table}");
}
