//! Finding the readings that a collector lacks, and dating readings that have no UTC timestamp.

use std::ops::Range;

use icn_dsme::bytes::Writer;
use icn_dsme::{Mode, NodeHealth, Reading, StreamHealth, Timestamp};
use lora_icn_client::{Inventory, MissingReadings, TimeEstimator};
use micros::Duration;

const SECOND: u64 = 1_000_000;

fn reading<'a>(
    stream: &'a str,
    number: u32,
    timestamp: Option<Timestamp>,
    value: &'a [u8],
) -> Reading<'a> {
    Reading {
        site: "lora",
        node: "n1",
        stream,
        number,
        value,
        timestamp,
        format: None,
    }
}

fn health(
    boot: u32,
    uptime_s: u64,
    [first, oldest, next]: [u32; 3],
    absent: Range<u32>,
) -> Vec<u8> {
    let stream = StreamHealth {
        name: "temp".parse().unwrap(),
        mode: Mode::Push,
        interval: Duration::from_secs(60),
        first,
        oldest,
        next,
        absent,
    };
    let health = NodeHealth {
        boot,
        uptime: Duration::from_secs(uptime_s),
        streams: [stream].into_iter().collect(),
        ..NodeHealth::default()
    };
    health.emit(&mut [0; NodeHealth::MAX_LEN]).unwrap().to_vec()
}

fn numbers(ranges: impl Iterator<Item = MissingReadings>) -> Vec<u32> {
    ranges.flat_map(|missing| missing.numbers).collect()
}

fn local(boot: u32, secs: u64) -> Timestamp {
    let uptime = Duration::from_secs(secs);
    Timestamp::Local { boot, uptime }
}

#[test]
fn gaps_are_missing_until_they_arrive_or_the_node_has_lost_them() {
    let mut inventory = Inventory::default();
    for number in [1, 4, 7] {
        assert!(inventory.record(&reading("temp", number, None, &[])));
    }
    assert!(!inventory.record(&reading("temp", 4, None, &[])));
    assert_eq!(
        inventory.missing(),
        None,
        "nothing says yet that the node keeps a log"
    );

    inventory.record(&reading("health", 0, None, &health(1, 0, [0, 0, 10], 0..0)));
    assert_eq!(numbers(inventory.all_missing()), [0, 2, 3, 5, 6, 8, 9]);
    inventory.record(&reading("health", 2, None, &health(1, 0, [0, 3, 10], 5..7)));
    inventory.record(&reading("health", 1, None, &health(1, 0, [0, 0, 10], 0..0)));
    inventory.record(&reading("temp", 11, None, &[]));
    inventory.record(&reading("temp", 6, None, &[]));
    assert_eq!(numbers(inventory.all_missing()), [3, 8, 9, 10]);
    assert_eq!(numbers(inventory.lost()), [0, 2, 5]);
    assert_eq!(Inventory::from_bytes(&inventory.to_bytes()), Ok(inventory));
}

#[test]
fn a_node_that_takes_over_a_name_is_not_asked_for_the_old_range() {
    let mut inventory = Inventory::default();
    inventory.record(&reading("temp", 5, None, &[]));
    let report = health(1, 0, [1_000_000, 1_000_000, 1_000_002], 0..0);
    inventory.record(&reading("health", 1_000_000, None, &report));
    assert_eq!(numbers(inventory.all_missing()), [1_000_000, 1_000_001]);
}

#[test]
fn endless_gaps_take_bounded_room() {
    let mut inventory = Inventory::default();
    for number in 0..50_000 {
        assert!(inventory.record(&reading("temp", 2 * number, None, &[])));
    }
    assert!(inventory.to_bytes().len() < 5000);
}

/// Feeds in a health report of the log that starts at `first`. Returns whether estimates may
/// change.
fn report(
    estimator: &mut TimeEstimator,
    first: u32,
    (boot, uptime_s): (u32, u64),
    utc_s: u64,
) -> bool {
    let value = health(boot, uptime_s, [first; 3], 0..0);
    let timestamp = Some(Timestamp::Utc(at(utc_s)));
    estimator.observe(
        &reading("health", first, timestamp, &value),
        at(utc_s + 9000),
    )
}

/// Returns the time `secs` after the start of 2026, in microseconds since 1970.
fn at(secs: u64) -> u64 {
    (1_767_225_600 + secs) * SECOND
}

/// Returns the lower bound, the estimate and the upper bound, in seconds after the start of 2026.
fn dated(
    estimator: &TimeEstimator,
    number: u32,
    timestamp: Timestamp,
    received_s: u64,
) -> [Option<u64>; 3] {
    let estimate = estimator
        .estimate(number, Some(timestamp), at(received_s))
        .unwrap();
    let times = [estimate.earliest, Some(estimate.time), estimate.latest];
    times.map(|time| Some((time? + SECOND / 2 - at(0)) / SECOND))
}

#[test]
fn an_estimate_improves_from_the_arrival_to_the_next_boot_to_a_report() {
    let (mut estimator, timestamp) = (TimeEstimator::default(), local(1, 60));
    estimator.observe(&reading("temp", 0, Some(timestamp), &[]), at(9000));
    assert_eq!(
        dated(&estimator, 0, timestamp, 9000),
        [None, Some(9000), Some(9000)]
    );

    assert!(report(&mut estimator, 0, (2, 500), 5500));
    assert_eq!(
        dated(&estimator, 0, timestamp, 9000),
        [None, Some(5000), Some(5001)]
    );

    assert!(report(&mut estimator, 0, (1, 100), 1100));
    assert_eq!(
        dated(&estimator, 0, timestamp, 9000),
        [1059, 1060, 1061].map(Some)
    );
    assert_eq!(
        TimeEstimator::from_bytes(&estimator.to_bytes()),
        Ok(estimator)
    );
}

#[test]
fn a_boot_that_never_knew_the_time_lies_between_its_neighbours() {
    let mut estimator = TimeEstimator::default();
    report(&mut estimator, 0, (1, 100), 1100);
    estimator.observe(
        &reading("temp", 7, Some(Timestamp::Utc(at(1500))), &[]),
        at(1510),
    );
    for (number, uptime_s) in [(8, 60), (9, 120)] {
        estimator.observe(
            &reading("temp", number, Some(local(2, uptime_s)), &[]),
            at(9000),
        );
    }
    assert!(report(&mut estimator, 0, (3, 500), 5500));
    assert_eq!(
        dated(&estimator, 8, local(2, 60), 9000),
        [1499, 4940, 4941].map(Some)
    );
}

#[test]
fn each_board_that_has_had_a_name_keeps_its_own_boots() {
    let (mut estimator, timestamp, spare) = (TimeEstimator::default(), local(1, 60), 1_000_000);
    report(&mut estimator, 0, (1, 100), 1100);
    // The spare's first reading comes before its first report.
    estimator.observe(&reading("temp", spare + 1, Some(timestamp), &[]), at(9000));
    assert_eq!(dated(&estimator, spare + 1, timestamp, 9000)[1], Some(9000));
    assert!(report(&mut estimator, spare, (1, 100), 7100));
    assert_eq!(dated(&estimator, spare + 1, timestamp, 9000)[1], Some(7060));
    assert_eq!(dated(&estimator, 0, timestamp, 9000)[1], Some(1060));
}

#[test]
fn a_long_boot_is_dated_by_its_nearest_report() {
    // The node's clock loses 20 ppm, which is 173 s in 100 days.
    let (mut estimator, late) = (TimeEstimator::default(), 100 * 86_400);
    report(&mut estimator, 0, (1, 100), 1100);
    report(&mut estimator, 0, (1, late), 1000 + late + 173);
    assert_eq!(dated(&estimator, 0, local(1, 60), 2 * late)[1], Some(1060));
    assert_eq!(
        dated(&estimator, 0, local(1, late - 60), 2 * late)[1],
        Some(late + 1113)
    );
}

#[test]
fn a_timestamp_from_the_future_is_rejected_unless_the_hosts_clock_is_unset() {
    let (estimator, timestamp) = (TimeEstimator::default(), Timestamp::Utc(at(86_400)));
    assert_eq!(
        dated(&estimator, 0, timestamp, 100),
        [None, Some(100), Some(100)]
    );
    assert_eq!(estimator.estimate(0, Some(timestamp), 100 * SECOND), None);
}

#[test]
fn boots_that_version_1_stored_still_date_readings() {
    // The log from number 0, and boot 3: its start, which a report gave, and its length.
    let buffer = &mut [0; 32];
    let mut writer = Writer::new(buffer);
    writer
        .byte(1)
        .number(0u8)
        .number(3u8)
        .number(at(1000))
        .byte(1)
        .number(90 * SECOND);
    let estimator = TimeEstimator::from_bytes(writer.finish().unwrap()).unwrap();
    assert_eq!(
        dated(&estimator, 0, local(3, 60), 9000),
        [1059, 1060, 1061].map(Some)
    );
}
