//! Tests of boards that are replaced, reprogrammed or switched off, in the worst orders.

use dsme_lora::ChannelAccess;
use icn_dsme::bytes::Writer;
use icn_dsme::{Mode, lowpan};
use micros::Duration;
use ndn::{Interest, NameBuf};

use crate::bench::{Site, node};
use crate::is_consecutive;

const TEMP: &str = "/lora/n1/temp";

fn n1() -> lora_icn_node::Settings {
    node("n1", Mode::Push, &["temp"], 1)
}

/// Restarts a board as n1, with its flash erased.
fn start_blank(site: &mut Site, address: u64) {
    site.station(address).board.erase();
    site.switch_on(address, n1());
}

/// Stops a node, and sends a raw payload through its MAC.
fn send(site: &mut Site, address: u64, access: ChannelAccess, payload: &[u8]) {
    let station = site.station(address);
    station.node = None;
    while station.mac.poll_event().is_some() {}
    match access {
        ChannelAccess::Cap => station.mac.request(payload).unwrap(),
        _ => station.mac.send(access, payload).unwrap(),
    };
    site.run(120);
}

/// Node 1 dies, the ring overwrites its readings, the gateway restarts, and a blank node takes
/// over.
fn first_number_of_a_late_spare(site: &mut Site) -> u32 {
    site.stations.clear();
    for address in 2..5 {
        let name = format!("n{address}");
        site.switch_on(address, node(&name, Mode::Push, &["temp"], 60));
    }
    site.run(5 * 3600);
    site.reboot();
    site.run(1900);
    site.collected.clear();
    site.switch_on(9, n1());
    site.run(600);
    site.numbers(TEMP)[0]
}

#[test]
fn a_spare_starts_above_the_numbers_that_a_node_brought_from_another_gateway() {
    let mut site = Site::new(14, |_| {});
    site.switch_on(1, n1());
    site.run(600);
    start_blank(&mut site, 1);
    site.run(600);
    site.replace_gateway();
    site.run(600);
    assert!(site.numbers(TEMP).contains(&1_000_012));
    assert_eq!(first_number_of_a_late_spare(&mut site), 2_000_000);
}

#[test]
fn a_spare_starts_above_the_numbers_of_a_node_that_has_run_for_years() {
    let mut site = Site::new(14, |_| {});
    site.switch_on(1, n1());
    site.run(600);
    let buffer = &mut [0; 16];
    let mut batch = Writer::new(buffer);
    batch.put(&[0x0C]).number(1_200_000u32).put(&[0, 7]);
    send(&mut site, 1, ChannelAccess::Slot, batch.finish().unwrap());
    assert!(site.numbers(TEMP).contains(&1_200_000));
    assert_eq!(first_number_of_a_late_spare(&mut site), 2_000_000);
}

#[test]
fn a_spare_starts_above_numbers_that_a_busy_gateway_had_only_in_ram() {
    let mut site = Site::standard();
    site.switch_on(1, n1());
    for address in 2..8 {
        let mut settings = node(&format!("n{address}"), Mode::Push, &["temp"], 1);
        settings.streams[0].interval = Duration::from_secs(4);
        site.switch_on(address, settings);
    }
    site.run(1200);
    assert!(site.gateway.counters().pushed_from_ram > 0);
    let buffer = &mut [0; 16];
    let mut batch = Writer::new(buffer);
    batch.put(&[0x0C]).number(1_200_000u32).put(&[0, 7]);
    send(&mut site, 1, ChannelAccess::Slot, batch.finish().unwrap());
    assert!(site.numbers(TEMP).contains(&1_200_000));
    site.stations.clear();
    site.collecting = false;
    site.reboot();
    site.run(1900);
    site.switch_on(9, n1());
    site.run(600);
    let status = site.station(9).node.as_ref().unwrap().status();
    assert!(status.next.unwrap()[0] >= 2_000_000);
}

#[test]
fn behind_a_stock_forwarder_the_readings_of_a_dropped_stream_still_reach_the_sink() {
    let mut site = Site::standard();
    (site.is_stock, site.collecting) = (true, false);
    site.switch_on(1, n1());
    site.run(1200);
    site.switch_on(1, node("n1", Mode::Push, &["wind"], 1));
    site.run(600);
    site.collecting = true;
    site.run(300);
    assert!(is_consecutive(&site.numbers(TEMP), 0, 15));
    assert!(site.numbers("/lora/n1/wind").len() > 10);
    assert_eq!(site.gateway.status(site.now).backlog, 0);
}

#[test]
fn a_repair_gets_past_records_that_power_cuts_have_torn() {
    let mut site = Site::standard();
    site.switch_on(1, n1());
    site.run(600);
    // The first leaves the reading's number whole, and the second only half of it.
    for bytes in [12, 8] {
        site.station(1).board.cut_after = Some(bytes);
        site.run(120);
        assert!(site.station(1).node.is_none());
        site.collecting = false;
        site.switch_on(1, n1());
    }
    site.run(1200);
    site.replace_gateway();
    site.collecting = true;
    site.run(3600);
    let numbers = site.numbers(TEMP);
    assert!(is_consecutive(&numbers, 0, 80), "{numbers:?}");
}

#[test]
fn a_board_that_comes_back_after_its_spare_is_asked_for_its_own_gaps_only() {
    let mut site = Site::standard();
    site.switch_on(1, n1());
    site.run(600);
    let original = site.stations.remove(&1).unwrap();
    site.run(3 * 3600 + 60);
    site.switch_on(2, n1());
    site.run(600);
    site.stations.clear();
    site.run(3 * 3600 + 60);
    site.stations.insert(1, original);
    site.switch_on(1, n1());
    site.run(600);
    site.collecting = false;
    site.run(600);
    site.replace_gateway();
    site.collecting = true;
    site.run(3600);
    let mut numbers = site.numbers(TEMP);
    assert!(numbers.contains(&1_000_000));
    numbers.retain(|&number| number < 1_000_000);
    assert!(is_consecutive(&numbers, 0, 80), "{numbers:?}");
    assert_eq!(site.inventories["n1"].missing(), None);
}

#[test]
fn a_logged_reading_is_never_sent_under_a_later_format() {
    let mut site = Site::standard();
    site.switch_on(1, n1());
    site.run(600);
    site.collecting = false;
    site.run(600);
    let sampled = site
        .station(1)
        .node
        .as_ref()
        .unwrap()
        .status()
        .next
        .unwrap()[0];
    site.station(1).board.format.scale = -1;
    site.switch_on(1, n1());
    site.replace_gateway();
    site.collecting = true;
    site.run(3600);
    let numbers = site.numbers(TEMP);
    assert!(numbers.len() > 60);
    for number in numbers {
        let scale = site.formats[&format!("{TEMP}/{number}")].unwrap().scale;
        assert_eq!(scale, if number < sampled { 0 } else { -1 }, "{number}");
    }
}

#[test]
fn a_registration_with_extreme_times_is_answered_and_delays_nobody() {
    let mut site = Site::standard();
    site.switch_on(1, n1());
    let times = [0, 1, 60_000, u64::MAX / 1000, u64::MAX - 1];
    for (interval, max_delay) in times.into_iter().flat_map(|a| times.map(|b| (a, b))) {
        site.switch_on(2, n1());
        site.station(2).node = None;
        while site.station(2).mac.short_address().is_none() {
            site.run(10);
        }
        let buffer = &mut [0; 99];
        let mut fields = Writer::new(buffer);
        fields
            .put(&[1, 3, 0, 0, 0, 1])
            .counted(b"lora")
            .counted(b"n2");
        fields.optional(Some(max_delay)).put(&[0, 1]).counted(b"t");
        fields.byte(0).number(interval).put(&[1, 0, 0, 0, 0]);
        let mut name: NameBuf = "/localhop/join".parse().unwrap();
        for piece in fields.finish().unwrap().chunks(15) {
            name.push_generic(piece).unwrap();
        }
        let (interest, buffer) = (Interest::new(name.as_name()), &mut [0; 99]);
        let request = lowpan::emit_interest(&interest, Some(lowpan::Contexts::None), buffer);
        send(&mut site, 2, ChannelAccess::Cap, request.unwrap());
    }
    let counters = site.gateway.counters();
    assert_eq!(counters.registrations + counters.refused_registrations, 26);
    assert!(is_consecutive(&site.numbers(TEMP), 0, 50));
}

#[test]
fn many_slow_nodes_with_long_readings_take_turns_to_be_reassembled() {
    let mut site = Site::standard();
    for address in 1..=60 {
        let mut settings = node(&format!("n{address}"), Mode::Push, &["image"], 500);
        settings.streams[0].interval = Duration::from_secs(12 * 3600);
        site.switch_on(address, settings);
        site.run(20);
    }
    site.run(13 * 3600);
    let long = ["a", "b", "c"].map(|letter| letter.repeat(32));
    site.switch_on(
        61,
        node("late", Mode::Push, &[&long[0], &long[1], &long[2]], 1),
    );
    site.run(600);
    assert!(site.routes.contains(&"/lora/late".to_owned()));
    site.stations.remove(&61);
    site.run(11 * 3600);
    let firsts = site.collected.keys().filter(|n| n.ends_with("/image/0"));
    assert_eq!(firsts.count(), 60);
}

#[test]
fn a_gateway_that_keeps_restarting_does_not_fill_a_slow_nodes_log_with_reports() {
    let mut site = Site::standard();
    let mut settings = n1();
    settings.streams[0].interval = Duration::from_secs(3600);
    site.switch_on(1, settings);
    site.run(3600);
    for _ in 0..12 {
        site.reboot();
        while site.gateway.counters().registrations == 0 {
            site.run(10);
        }
        site.run(30);
    }
    let node = site.station(1).node.as_ref().unwrap();
    assert!(node.counters().registrations > 10);
    assert!(node.status().backlog <= 3);
}
