//! Tests of how the gateway answers Interests and asks for readings.

use icn_dsme::{Mode, Refusal};
use ndn::NackReason;

use crate::bench::{Site, node};
use crate::{Reply, reading};

fn site_with(mode: Mode) -> Site {
    let mut site = Site::standard();
    site.switch_on(1, node("n1", mode, &["temp"], 1));
    site.run(400);
    site
}

#[test]
fn many_interests_for_one_name_cost_one_exchange_and_the_wait_is_true() {
    let mut site = site_with(Mode::Pull);
    let mut promised = site.now;
    for unique in 0..20 {
        assert_eq!(site.express("/lora/n1/temp/0"), []);
        let which = ["0", "next", "latest"][unique % 3];
        let replies = site.express(&format!("/lora/n1/_ask/temp/{which}/{unique}"));
        let [Reply::Wait(name, delay)] = &replies[..] else {
            panic!("{replies:?}");
        };
        assert_eq!(name, "/lora/n1/temp/0");
        promised = site.now + *delay;
    }
    site.run((promised - site.now).as_secs() - 1);
    assert_eq!(site.take_replies(), []);
    site.run(2);
    assert_eq!(site.take_replies(), [reading("/lora/n1/temp/0", &[0])]);
    site.run(300);
    assert_eq!(site.gateway.counters().air_interests, 1);
    assert_eq!(
        site.station(1).node.as_ref().unwrap().counters().air_data,
        1
    );
}

#[test]
fn a_pull_a_little_ahead_is_sampled_and_one_far_ahead_is_refused() {
    let mut site = site_with(Mode::Pull);
    let too_far = [Reply::Refused(Refusal::TooFarAhead)];
    assert_eq!(site.express("/lora/n1/_ask/temp/16/1"), too_far);
    assert_eq!(
        site.express("/lora/n1/temp/16"),
        [Reply::Nack(NackReason::NoRoute)]
    );
    site.express("/lora/n1/temp/15");
    site.run(100);
    assert_eq!(site.take_replies(), [reading("/lora/n1/temp/15", &[15])]);
    assert_eq!(site.numbers("/lora/n1/temp"), Vec::from_iter(0..16));
    assert_eq!(
        site.express("/lora/n1/_ask/temp/1/2"),
        [reading("/lora/n1/temp/1", &[1])]
    );
    assert_eq!(
        site.express("/lora/n1/temp"),
        [reading("/lora/n1/temp/15", &[15])]
    );
}

#[test]
fn the_prefix_gives_the_newest_reading_right_after_an_old_one_was_fetched() {
    let mut site = site_with(Mode::Push);
    site.run(5700);
    let newest = *site.numbers("/lora/n1/temp").last().unwrap();
    assert!(newest >= 95);
    assert_eq!(
        site.express("/lora/n1/temp/2"),
        [reading("/lora/n1/temp/2", &[2])]
    );
    let name = format!("/lora/n1/temp/{newest}");
    assert_eq!(
        site.express("/lora/n1/temp"),
        [reading(&name, &[newest as u8])]
    );
}

#[test]
fn a_push_stream_never_samples_on_request() {
    let mut site = site_with(Mode::Push);
    let next = site.numbers("/lora/n1/temp").len();
    let name = format!("/lora/n1/temp/{next}");
    let replies = site.express("/lora/n1/_ask/temp/next/1");
    assert!(matches!(&replies[..], [Reply::Wait(waited, _)] if *waited == name));
    while site.express(&name).is_empty() {
        site.run(10);
    }
    assert_eq!(site.gateway.counters().air_interests, 0);
}

#[test]
fn what_does_not_exist_is_refused_with_its_reason() {
    let mut site = site_with(Mode::Pull);
    for (uri, reason) in [
        ("/lora/n10/_ask/temp/0/1", Refusal::UnknownNode),
        ("/other/n1/_ask/temp/0/1", Refusal::UnknownNode),
        ("/lora/n1/_ask/wind/0/1", Refusal::UnknownStream),
        ("/lora/n1/_ask/temp/00/1", Refusal::Malformed),
        ("/lora/gw/_ask/health/0/1", Refusal::Gone),
    ] {
        assert_eq!(site.express(uri), [Reply::Refused(reason)], "{uri}");
    }
    for uri in [
        "/lora/n10/temp/0",
        "/lora/n1/temp/next",
        "/lora/n1",
        "/other",
    ] {
        assert_eq!(
            site.express(uri),
            [Reply::Nack(NackReason::NoRoute)],
            "{uri}"
        );
    }
    assert_eq!(site.gateway.status(site.now).pit.entries, 0);
}

#[test]
fn a_failed_sensor_gives_a_refusal_and_uses_no_number() {
    let mut site = site_with(Mode::Pull);
    site.station(1).board.sensor = None;
    site.express("/lora/n1/temp/0");
    while site.replies.is_empty() {
        site.run(1);
    }
    assert_eq!(site.take_replies(), [Reply::Nack(NackReason::NoRoute)]);
    let failed = [Reply::Refused(Refusal::SensorFailed)];
    assert_eq!(site.express("/lora/n1/_ask/temp/0/1"), failed);

    site.station(1).board.sensor = Some(9);
    site.run(20);
    site.express("/lora/n1/temp/0");
    site.run(40);
    assert_eq!(site.take_replies(), [reading("/lora/n1/temp/0", &[9])]);
}

#[test]
fn a_nodes_request_budget_runs_out_and_comes_back() {
    let mut site = site_with(Mode::Pull);
    let mut granted = 0;
    for second in 0..3600 {
        let next = site.numbers("/lora/n1/temp").len();
        let ask = format!("/lora/n1/_ask/temp/{}/{second}", next + second % 4);
        site.express(&ask);
        site.run(1);
        granted = site.gateway.counters().air_interests;
    }
    assert!((240..=240 + 32).contains(&granted), "{granted}");
    site.run(600);
    let replies = site.express("/lora/n1/_ask/temp/next/1");
    assert!(matches!(replies[..], [Reply::Wait(..)]));
}
