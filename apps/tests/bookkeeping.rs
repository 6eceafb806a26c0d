use std::ops::Range;

use icn_dsme::{Health, Mode, Reading, Stamp, StreamHealth};
use lora_icn_apps::{Clock, Inventory, Missing};
use micros::Duration;

const SECOND: u64 = 1_000_000;

fn reading<'a>(stream: &'a str, number: u32, stamp: Option<Stamp>, value: &'a [u8]) -> Reading<'a> {
    Reading {
        site: "lora",
        node: "n1",
        stream,
        number,
        value,
        stamp,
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
    let health = Health {
        boot,
        uptime: Duration::from_secs(uptime_s),
        streams: [stream].into_iter().collect(),
        ..Health::default()
    };
    health.emit(&mut [0; Health::MAX]).unwrap().to_vec()
}

fn numbers(ranges: impl Iterator<Item = Missing>) -> Vec<u32> {
    ranges.flat_map(|missing| missing.numbers).collect()
}

fn local(boot: u32, secs: u64) -> Stamp {
    let uptime = Duration::from_secs(secs);
    Stamp::Local { boot, uptime }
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

#[test]
fn an_estimate_improves_from_the_arrival_to_the_next_boot_to_a_report() {
    let mut clock = Clock::default();
    let stamp = local(1, 60);
    assert_eq!(clock.estimate(stamp), None);
    clock.observe(&reading("temp", 0, Some(stamp), &[]), 9000 * SECOND);
    assert_eq!(clock.estimate(stamp), Some(9000 * SECOND));

    let utc = |secs| Some(Stamp::Utc(secs * SECOND));
    let report = health(2, 500, [0; 3], 0..0);
    assert!(clock.observe(&reading("health", 1, utc(5500), &report), 9001 * SECOND));
    assert_eq!(clock.estimate(stamp), Some(5000 * SECOND));

    let report = health(1, 100, [0; 3], 0..0);
    assert!(clock.observe(&reading("health", 0, utc(1100), &report), 9002 * SECOND));
    assert!(!clock.observe(&reading("temp", 1, Some(local(1, 90)), &[]), 9003 * SECOND));
    assert_eq!(clock.estimate(stamp), Some(1060 * SECOND));
    assert_eq!(Clock::from_bytes(&clock.to_bytes()), Ok(clock));
}
