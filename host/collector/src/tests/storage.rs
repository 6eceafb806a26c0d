//! Tests storing: sample times, repeats, conflicts, a full disk and damaged packets.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::web::series::Series;

fn local(boot: u32, uptime_s: u64) -> Option<Timestamp> {
    Some(Timestamp::Local {
        boot,
        uptime: Duration::from_secs(uptime_s),
    })
}

/// Checks each reading's sample time, and whether it is marked as an estimate.
#[track_caller]
fn assert_times(site: &Site, expected: &[(i64, bool)]) {
    let found = site
        .exported()
        .into_iter()
        .map(|row| (row["sampled"].clone(), row["estimated"].clone()));
    let expected = expected
        .iter()
        .map(|&(time, mark)| (at(time).to_string().into(), mark.into()));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
}

#[test]
fn an_estimated_time_improves_after_a_restart_and_stays_marked() {
    let mut site = Site::new();
    site.arrive(1000, temp("n1", 0, local(1, 60)));
    assert_times(&site, &[(1000, true)]);
    site.arrive(1010, temp("n1", 1, local(1, 120)));
    assert_times(&site, &[(950, true), (1010, true)]);

    site.database = Database::create(&site.folder.path().join("readings.db")).unwrap();
    site.report(1100, "n1", 0, &health(1000, 0..3));
    site.arrive(1200, temp("n1", 2, utc(1150)));
    assert_times(&site, &[(160, true), (220, true), (1150, false)]);
}

#[test]
fn a_node_that_takes_over_a_name_does_not_share_boots_with_the_one_before() {
    let mut site = Site::new();
    site.report(1000, "n1", 0, &health(900, 0..2));
    site.arrive(1000, temp("n1", 0, local(1, 60)));

    site.arrive(9000, temp("n1", 1_000_000, local(1, 60)));
    site.report(9000, "n1", 1_000_000, &health(500, 1_000_000..1_000_001));
    assert_times(&site, &[(160, true), (8560, true)]);
    site.arrive(9100, temp("n1", 1, local(1, 120)));
    assert_times(&site, &[(160, true), (220, true), (8560, true)]);
}

#[test]
fn an_estimate_is_stored_with_the_bounds_that_power_cuts_leave() {
    let bounds = |site: &Site, number: u32| {
        let row = site
            .exported()
            .into_iter()
            .find(|row| row["number"] == number);
        let time = |key: &str| Some(row.as_ref()?[key].as_str()?.parse::<Utc>().unwrap());
        ["sampled_earliest", "sampled_latest"]
            .map(|key| Some((time(key)?.0 - at(0).0 + 500) / 1000))
    };
    let mut site = Site::new();
    site.arrive(1000, temp("n1", 0, utc(990)));
    site.arrive(9000, temp("n1", 1, local(2, 60)));
    assert_eq!(bounds(&site, 0), [None, None]);
    assert_eq!(bounds(&site, 1), [Some(989), Some(9000)]);
    let later_boot = NodeHealth {
        boot: 3,
        ..health(4000, 0..2)
    };
    site.report(9000, "n1", 0, &later_boot);
    assert_eq!(bounds(&site, 1), [Some(989), Some(5001)]);
}

#[test]
fn the_next_number_for_a_gateways_report_is_past_all_that_are_stored() {
    let mut site = Site::new();
    assert_eq!(site.database.next_report().unwrap(), 0);
    site.gateway_reports(600, 1);
    site.gateway_reports(300, 1);
    site.report(700, "n1", 1_000_000, &health(1, 0..1));
    assert_eq!(site.database.next_report().unwrap(), 601);
}

#[test]
fn a_time_that_cannot_be_right_is_never_given_as_exact() {
    let mut site = Site::new();
    let timestamps = [
        None,
        utc(500),
        Some(Timestamp::Utc(86_400_000_000)),
        Some(Timestamp::Utc(u64::MAX)),
    ];
    for (number, timestamp) in (0..).zip(timestamps) {
        site.arrive(100, temp("n1", number, timestamp));
    }
    site.arrive(100, temp("n1", 4, utc(101)));
    assert_times(
        &site,
        &[
            (100, true),
            (100, true),
            (100, true),
            (100, true),
            (101, false),
        ],
    );
}

#[test]
fn the_same_bytes_from_another_moment_are_another_reading() {
    let mut site = Site::new();
    let mut arrive = |timestamp| site.arrive(100, temp("n1", 0, timestamp));
    assert!(matches!(arrive(utc(10)), Outcome::New(_)));
    assert_eq!(arrive(utc(10)), Outcome::Redundant);
    assert_eq!(arrive(None), Outcome::Redundant);
    assert!(matches!(arrive(utc(20)), Outcome::Conflict(_)));
    assert_eq!(arrive(utc(20)), Outcome::Redundant);
    assert_times(&site, &[(10, false)]);
}

#[test]
fn a_batch_that_meets_a_full_disk_leaves_no_trace() {
    let mut site = Site::new();
    site.report(0, "n1", 0, &health(0, 0..500));
    let batch = Vec::from_iter((0..500).map(|n| site.arrival(9, temp("n1", n, utc(0)))));
    site.database
        .sql
        .pragma_update(None, "max_page_count", 1)
        .unwrap();
    let error = site.database.store(&batch).unwrap_err();
    assert!(error.to_string().contains("free some space"), "{error}");
    assert_eq!(site.status(9).nodes[0].total(|stream| stream.missing), 500);

    site.database
        .sql
        .pragma_update(None, "max_page_count", 10_000)
        .unwrap();
    let receipts = site.database.store(&batch).unwrap();
    assert!(
        receipts
            .iter()
            .all(|it| matches!(it.outcome, Outcome::New(_)) && it.missing.is_none())
    );
    assert_eq!(site.exported().len(), 500);
}

#[test]
fn a_plot_of_many_readings_counts_each_and_keeps_a_spike() {
    let mut site = Site::new();
    let batch = Vec::from_iter((0..5000).map(|n| {
        let value = &[if n == 1234 { 99 } else { 21 }];
        site.arrival(
            5000,
            Reading {
                value,
                ..temp("n1", n, utc(n.into()))
            },
        )
    }));
    site.database.store(&batch).unwrap();
    let points = Series::read(&site.database, 1, at(4999), 3999)
        .unwrap()
        .points;
    assert!(points.len() <= 602);
    assert_eq!(points.iter().map(|point| point.count).sum::<u32>(), 4000);
    let spikes = points.iter().filter(|point| point.max > 21.0);
    assert_eq!(
        Vec::from_iter(spikes.map(|point| (point.min, point.max))),
        [(21.0, 99.0)]
    );
}

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn in_any_order_and_with_repeats_each_number_is_stored_once_or_missing(
        batches in prop::collection::vec(prop::collection::vec(0..60_u32, 0..20), 0..8),
    ) {
        let mut site = Site::new();
        site.report(0, "n1", 0, &health(0, 0..60));
        for batch in &batches {
            let batch = Vec::from_iter(batch.iter().map(|&n| site.arrival(99, temp("n1", n, utc(n.into())))));
            site.database.store(&batch).unwrap();
        }
        let distinct = std::collections::BTreeSet::from_iter(batches.concat());
        assert_times(&site, &Vec::from_iter(distinct.iter().map(|&n| (n.into(), false))));
        let node = &site.status(99).nodes[0];
        prop_assert_eq!(node.total(|it| it.missing), 60 - distinct.len() as i64);
        prop_assert_eq!(node.total(|it| it.stored + it.redundant), batches.concat().len() as i64);
    }

    #[test]
    fn a_damaged_packet_spoils_neither_its_batch_nor_the_reports(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 40),
    ) {
        let mut site = Site::new();
        let buffer = &mut [0; NodeHealth::MAX_LEN];
        let value = health(100, 0..9).emit(buffer).unwrap();
        let mut batch = vec![site.arrival(9, temp("good", 0, utc(0)))];
        for (number, (place, byte)) in (0..).zip(damage) {
            let reading = Reading { stream: HEALTH_STREAM, value, ..temp("n1", number, local(1, 100)) };
            let mut data = reading.emit(ndn::Signer::Empty, &mut [0; 500]).unwrap().to_vec();
            *place.get_mut(&mut data) = byte;
            batch.push(Arrival::new(data, "gw".parse().unwrap(), None, at(9)));
        }
        site.database.store(&batch).unwrap();
        prop_assert!(site.status(9).to_string().contains("/lora/good"));
        prop_assert!(site.exported().iter().any(|row| row["node"] == "good"));
    }
}
