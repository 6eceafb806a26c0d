//! Tests of who may register under which name, and of the routes that follow.

use dsme_lora::ChannelAccess;
use icn_dsme::{Mode, Refusal, lowpan};
use ndn::{Data, NameBuf, Signer};

use crate::bench::{Site, node};
use crate::{Reply, is_consecutive, reading};

#[test]
fn a_live_name_cannot_be_taken_and_an_expired_one_goes_on_in_a_new_range() {
    let mut site = Site::standard();
    site.switch_on(1, node("n1", Mode::Push, &["temp"], 1));
    site.run(600);
    site.switch_on(2, node("n1", Mode::Push, &["temp"], 1));
    site.run(600);
    site.reboot();
    site.run(4 * 3600);
    assert!(site.station(2).board.refusals.len() > 5);
    assert!(
        site.station(2)
            .board
            .refusals
            .iter()
            .all(|r| *r == Refusal::NameTaken)
    );
    let old = site.numbers("/lora/n1/temp");
    assert!(is_consecutive(&old, 0, 250), "{old:?}");
    assert_eq!(site.routes, ["/lora", "/lora/gw", "/lora/n1"]);

    site.stations.clear();
    site.run(3 * 3600 + 60);
    assert_eq!(site.routes, ["/lora", "/lora/gw"]);
    assert_eq!(
        site.express("/lora/n1/temp/3"),
        [reading("/lora/n1/temp/3", &[3])]
    );
    assert_eq!(
        site.express("/lora/n1/_ask/temp/next/1"),
        [Reply::Refused(Refusal::Offline)]
    );

    site.switch_on(2, node("n1", Mode::Push, &["temp"], 1));
    site.run(600);
    assert!(is_consecutive(
        &site.numbers("/lora/n1/temp")[old.len()..],
        1_000_000,
        5
    ));
    assert_eq!(site.routes, ["/lora", "/lora/gw", "/lora/n1"]);
}

#[test]
fn a_node_that_does_not_belong_is_told_why() {
    let mut site = Site::standard();
    let mut nodes = ["n1", "n2", "gw", "sink", "n5"].map(|name| node(name, Mode::Pull, &["t"], 1));
    nodes[0].site = "other".parse().unwrap();
    nodes[1].profile.digest = false;
    nodes[4].max_delay = Some(micros::Duration::from_secs(5));
    for (address, settings) in (1..).zip(nodes) {
        site.switch_on(address, settings);
        site.run(200);
    }
    let reasons = site.stations.values().map(|it| it.board.refusals[0]);
    let (taken, no_room) = (Refusal::NameTaken, Refusal::NoRoom);
    assert!(reasons.eq([
        Refusal::WrongSite,
        Refusal::WrongProfile,
        taken,
        taken,
        no_room
    ]));
    assert_eq!(site.routes, ["/lora", "/lora/gw"]);
}

#[test]
fn a_node_whose_duty_limit_cannot_carry_its_streams_is_refused_and_says_so() {
    let mut site = Site::standard();
    // Each of the third node's streams would be admitted alone, as the fourth node shows.
    let loads: [(_, &[_], _); 4] = [
        (Mode::Push, &["a"], 16),
        (Mode::Pull, &["a"], 64),
        (Mode::Push, &["a", "b", "c"], 50),
        (Mode::Push, &["a"], 50),
    ];
    for (address, (mode, streams, seconds)) in (1..).zip(loads) {
        let mut settings = node(&format!("n{address}"), mode, streams, 90);
        for stream in &mut settings.streams {
            stream.interval = micros::Duration::from_secs(seconds);
        }
        site.switch_on(address, settings);
        site.run(200);
    }
    let status = |it: &crate::bench::Station| it.node.as_ref().unwrap().status().refusal;
    let over = Some(Refusal::OverDuty);
    assert_eq!(
        Vec::from_iter(site.stations.values().map(status)),
        [over, None, over, None]
    );
    assert_eq!(site.routes, ["/lora", "/lora/gw", "/lora/n2", "/lora/n4"]);
}

#[test]
fn the_longest_names_register_and_deliver_with_and_without_compression() {
    let long = |letter: &str| letter.repeat(32);
    for compression in [true, false] {
        let mut site = Site::new(32, |settings| settings.profile.compression = compression);
        let mut settings = node(
            &long("n"),
            Mode::Pull,
            &[&long("a"), &long("b"), &long("c")],
            4,
        );
        settings.profile.compression = compression;
        settings
            .streams
            .iter_mut()
            .for_each(|s| s.interval = s.interval * 10);
        site.switch_on(1, settings);
        site.run(900);
        let name = format!("/lora/{}/{}/0", long("n"), long("c"));
        site.express(&name);
        site.run(300);
        assert_eq!(site.collected[&name], [0; 4]);
    }
}

#[test]
fn a_node_keeps_its_numbers_and_stored_readings_when_its_streams_change() {
    let mut site = Site::standard();
    site.collecting = false;
    site.switch_on(1, node("n1", Mode::Push, &["temp"], 1));
    site.run(900);
    site.switch_on(1, node("n1", Mode::Push, &["wind", "temp"], 1));
    site.run(900);
    site.collecting = true;
    site.run(120);
    assert!(is_consecutive(&site.numbers("/lora/n1/temp"), 0, 25));
    let wind = site.numbers("/lora/n1/wind");
    assert!(
        is_consecutive(&wind, wind[0], 12) && wind[0] > 10,
        "{wind:?}"
    );
    assert_eq!(site.routes, ["/lora", "/lora/gw", "/lora/n1"]);

    site.switch_on(1, node("n2", Mode::Push, &["temp"], 1));
    site.run(900);
    assert!(is_consecutive(&site.numbers("/lora/n2/temp"), 0, 10));
    assert_eq!(site.routes, ["/lora", "/lora/gw", "/lora/n2"]);
}

#[test]
fn a_node_can_publish_only_its_own_readings_and_noise_harms_nobody() {
    let mut site = Site::standard();
    site.switch_on(1, node("n1", Mode::Push, &["temp"], 1));
    site.switch_on(2, node("n10", Mode::Pull, &["temp"], 1));
    site.run(600);
    site.station(2).node = None;
    let send = |site: &mut Site, payload: &[u8]| {
        let mac = &mut site.station(2).mac;
        while mac.poll_event().is_some() {}
        mac.send(ChannelAccess::Slot, payload).unwrap();
        site.run(62);
    };
    let mut packets = Vec::new();
    for uri in [
        "/lora/n1/temp/900",
        "/lora/n10/wind/0",
        "/other/n10/temp/0",
        "/lora/n10/temp/0",
    ] {
        let (name, buffer) = (uri.parse::<NameBuf>().unwrap(), &mut [0; 99]);
        let wire = Data::new(name.as_name(), b"x").emit(Signer::Empty, buffer);
        let contexts = Some(lowpan::Contexts::None);
        packets.push(
            lowpan::emit_data(wire.unwrap(), contexts, &mut [0; 99])
                .unwrap()
                .to_vec(),
        );
        send(&mut site, packets.last().unwrap());
    }
    assert_eq!(site.gateway.counters().foreign, 3);
    assert_eq!(site.collected["/lora/n10/temp/0"], b"x");

    let mut rng = oorandom::Rand32::new(1);
    site.collected
        .retain(|name, _| name.starts_with("/lora/n1/"));
    for _ in 0..300 {
        let starts: [&[u8]; 5] = [&[], &[0x0C], &[0xC0], &[0xE0], &packets[3][..6]];
        let mut payload = starts[rng.rand_range(0..5) as usize].to_vec();
        payload.extend((0..rng.rand_range(1..40)).map(|_| rng.rand_u32() as u8 >> 3));
        send(&mut site, &payload);
        site.deliver(&payload);
        site.collected
            .retain(|name, _| !name.starts_with("/lora/n10/"));
    }
    assert!(site.gateway.counters().malformed > 400);
    assert!(is_consecutive(&site.numbers("/lora/n1/temp"), 0, 300));
}

#[test]
fn a_blank_gateway_announces_itself_without_waiting_for_its_flash() {
    let mut site = Site::standard();
    site.board.operations_left = 0;
    site.run(1);
    assert_eq!(site.routes, ["/lora", "/lora/gw"]);
}

#[test]
fn a_prefix_that_the_forwarder_refuses_delays_no_other() {
    let mut site = Site::standard();
    site.forbidden = &["/lora", "/lora/n1"];
    for address in [1, 2] {
        site.switch_on(address, node(&format!("n{address}"), Mode::Push, &["t"], 1));
        site.run(300);
    }
    assert_eq!(site.routes, ["/lora/gw", "/lora/n2"]);
    site.forbidden = &[];
    site.run(900);
    assert_eq!(site.routes, ["/lora", "/lora/gw", "/lora/n1", "/lora/n2"]);
}

#[test]
fn three_streams_a_minute_share_the_frames_of_one_slot() {
    let mut site = Site::standard();
    site.switch_on(1, node("n1", Mode::Push, &["a", "b", "c"], 4));
    site.run(3600);
    assert_eq!(site.station(1).board.refusals, []);
    for stream in ["/lora/n1/a", "/lora/n1/b", "/lora/n1/c"] {
        assert!(is_consecutive(&site.numbers(stream), 0, 55));
    }
}
