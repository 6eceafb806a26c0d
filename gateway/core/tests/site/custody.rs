use icn_dsme::Mode;

use crate::bench::{Site, node};
use crate::{count_up, reading};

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
        assert!(count_up(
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
