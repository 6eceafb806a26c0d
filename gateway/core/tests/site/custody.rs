//! Tests that no acknowledged reading is lost when the store is full, busy or restarted.

use icn_dsme::Mode;

use crate::bench::{Site, node};
use crate::{Reply, is_consecutive, reading};

/// Three nodes fill this many pages in about two hours.
const PAGES: u32 = 14;

fn start(site: &mut Site) {
    for address in 1..=3 {
        site.switch_on(
            address,
            node(&format!("n{address}"), Mode::Push, &["temp"], 60),
        );
    }
    site.switch_on(9, node("idle", Mode::Push, &["temp"], 1));
    site.run(900);
    site.stations.remove(&9);
}

#[test]
fn a_full_store_keeps_the_oldest_and_everything_arrives_later() {
    let mut site = Site::new(PAGES, |_| {});
    start(&mut site);
    site.run(5 * 3600);
    site.collecting = false;
    for _ in 0..4 {
        site.run(3600);
        site.reboot();
    }
    site.run(600);
    assert!(site.gateway.status(site.now).is_full);
    assert!(site.station(1).node.as_ref().unwrap().status().backlog > 60);
    site.collecting = true;
    site.run(3 * 3600);
    for node in ["n1", "n2", "n3"] {
        assert!(is_consecutive(
            &site.numbers(&format!("/lora/{node}/temp")),
            0,
            730
        ));
    }
    assert_eq!(site.gateway.status(site.now).backlog, 0);
}

#[test]
fn with_no_sink_the_newest_are_kept_and_older_ones_come_from_the_node() {
    let mut site = Site::new(PAGES, |settings| settings.sink = None);
    start(&mut site);
    site.run(5 * 3600);
    assert!(!site.gateway.status(site.now).is_full);
    assert_eq!(
        site.express("/lora/n2/temp/300"),
        [reading("/lora/n2/temp/300", &[44; 60])]
    );
    assert_eq!(site.express("/lora/n2/temp/60"), []);
    site.run(200);
    site.take_replies();
    assert_eq!(
        site.express("/lora/n2/temp/60"),
        [reading("/lora/n2/temp/60", &[60; 60])]
    );
    assert!(site.collected.is_empty());
}

#[test]
fn registrations_outlive_many_turns_of_the_ring_and_a_reboot() {
    let mut site = Site::new(PAGES, |_| {});
    start(&mut site);
    site.run(12 * 3600);
    site.reboot();
    site.run(1900);
    site.switch_on(10, node("idle", Mode::Push, &["temp"], 1));
    site.run(600);
    assert!(site.numbers("/lora/idle/temp").contains(&1_000_000));
    assert_eq!(site.gateway.status(site.now).boot, 2);
}

/// Returns a site with four nodes whose readings soon use up the flash's write budget.
fn busy_site() -> Site {
    let mut site = Site::standard();
    for address in 1..=4 {
        let mut settings = node(&format!("n{address}"), Mode::Push, &["temp"], 1);
        settings.streams[0].interval = micros::Duration::from_secs(4);
        site.switch_on(address, settings);
    }
    site.run(1800);
    let counters = site.gateway.counters();
    assert!(counters.pushed_from_ram > counters.readings / 2);
    site
}

#[test]
fn a_busy_gateway_answers_at_once_for_recent_readings_that_it_never_wrote() {
    let mut site = busy_site();
    site.stations.clear();
    let latest = *site.numbers("/lora/n2/temp").last().unwrap();
    let expected = |number: u32| [reading(&format!("/lora/n2/temp/{number}"), &[number as u8])];
    assert_eq!(
        site.express("/lora/n2/_ask/temp/latest/1"),
        expected(latest)
    );
    for number in latest - 100..latest {
        let name = format!("/lora/n2/temp/{number}");
        assert_eq!(site.express(&name), expected(number));
    }
}

#[test]
fn after_a_restart_a_busy_gateway_does_not_give_an_old_reading_as_the_latest() {
    let mut site = busy_site();
    let latest = *site.numbers("/lora/n2/temp").last().unwrap();
    site.reboot();
    while site.gateway.status(site.now).nodes < 4 {
        site.run(1);
    }
    for node in ["n1", "n2", "n3", "n4"] {
        let replies = site.express(&format!("/lora/{node}/_ask/temp/latest/1"));
        let [Reply::Reading(name, _) | Reply::Wait(name, _)] = &replies[..] else {
            panic!("{replies:?}");
        };
        let number: u32 = name.rsplit('/').next().unwrap().parse().unwrap();
        assert!(number + 30 > latest, "{name}, and {latest} before");
    }
}

#[test]
fn what_the_sink_leaves_unacknowledged_is_in_flash_before_its_node_is_told() {
    let mut site = busy_site();
    site.collecting = false;
    site.run(120);
    let node = site.station(2).node.as_ref().unwrap().status();
    let acknowledged = node.next.unwrap()[0] - node.backlog;
    assert!(site.numbers("/lora/n2/temp").len() + 10 < acknowledged as usize);
    site.stations.clear();
    site.reboot();
    site.collecting = true;
    site.run(120);
    let numbers = site.numbers("/lora/n2/temp");
    assert!(is_consecutive(&numbers, 0, acknowledged as usize));
}
