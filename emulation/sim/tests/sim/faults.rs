//! Tests networks with power cuts, outages and replaced boards.

use oorandom::Rand32;

use crate::{SMALL, assert_nothing_lost, readings_csv, report, simulate};

const OUTAGE: &str = include_str!("../../../../examples/outage.toml");

/// Runs the faults of `examples/outage.toml` with this many nodes.
fn assert_a_bad_day_loses_nothing(nodes: usize) {
    let summary = simulate(OUTAGE, &[&format!("nodes.count={nodes}")]);
    assert_nothing_lost(&summary, "examples/outage.toml");
    assert!(summary.joined == nodes && summary.produced > 1_300 * nodes as u64);
    assert!(
        summary.counters["node"]["repairs"] > 0,
        "the old gateway took nothing with it"
    );
}

#[test]
fn three_nodes_lose_nothing_on_a_bad_day() {
    assert_a_bad_day_loses_nothing(3);
}

#[test]
#[ignore = "long"]
fn fifty_nodes_lose_nothing_on_a_bad_day() {
    assert_a_bad_day_loses_nothing(50);
}

/// Returns the settings for a run with a few random faults, of every kind that does not destroy a
/// node's log.
fn random_faults(seed: u64) -> Vec<String> {
    const KINDS: [&str; 7] = [
        "gateway-off",
        "gateway-replace",
        "node-off",
        "wire-down",
        "jam",
        "forwarder-off",
        "sink-off",
    ];
    let mut random = Rand32::new(seed);
    let mut below = |limit: u32| random.rand_range(0..limit);
    let faults = Vec::from_iter((0..2 + below(6)).map(|_| {
        let kind = KINDS[below(KINDS.len() as u32) as usize];
        let longest_ms = [1_000, 60_000, 600_000, 2_400_000][below(4) as usize];
        let mut fault = format!(
            "kind='{kind}', at='{}ms', for='{}ms'",
            below(10_800_000),
            below(longest_ms)
        );
        if below(3) == 0 {
            fault += &format!(
                ", every='{}ms'",
                2 * longest_ms + 600_000 + below(3_000_000)
            );
        }
        if kind == "node-off" && below(2) == 0 {
            fault += &format!(", nodes='n{}'", 1 + below(5));
        }
        format!("{{{fault}}}")
    }));
    vec![
        format!("seed={seed}"),
        "drain=3h".into(),
        format!("radio.loss={}%", below(21)),
        format!("wire.loss={}%", below(6)),
        // With slow flash, power cuts often interrupt writes and erases.
        format!(
            "energy.flash_word={}",
            ["41us", "41us", "20ms"][below(3) as usize]
        ),
        format!("faults=[{}]", faults.join(", ")),
    ]
}

/// These sites are busier than those of `make soak`, and no reading may be lost.
#[test]
#[ignore = "long"]
fn two_hundred_random_fault_schedules_lose_nothing() {
    for settings in (0..200).map(random_faults) {
        let summary = simulate(SMALL, &Vec::from_iter(settings.iter().map(String::as_str)));
        assert_nothing_lost(&summary, &format!("{settings:?}"));
    }
}

/// Cuts the power again and again for this many hours, with flash so slow that many cuts
/// interrupt a write.
fn assert_torn_writes_lose_nothing(hours: u64) {
    let cuts = "faults=[{kind='node-off', at='20m', for='3s', every='7m 7s'}, {kind='gateway-off', at='30m', for='3s', every='23m 3s'}]";
    let slow = [
        &format!("duration={hours}h"),
        "drain=3h",
        "energy.flash_word=300ms",
        "energy.flash_erase=30s",
        cuts,
    ];
    let summary = simulate(SMALL, &slow);
    assert_nothing_lost(&summary, "torn writes");
    assert!(
        summary.flash.nodes.torn > hours * 20 / 24 && summary.flash.gateway.torn > hours * 3 / 24,
        "{:?}",
        summary.flash
    );
}

#[test]
fn power_cuts_during_flash_writes_lose_nothing_and_reuse_no_name() {
    assert_torn_writes_lose_nothing(6);
}

#[test]
#[ignore = "long"]
fn a_day_of_power_cuts_during_flash_writes_loses_nothing() {
    assert_torn_writes_lose_nothing(24);
}

#[test]
fn a_record_that_is_whole_when_the_power_fails_is_produced_and_delivered() {
    let slow = ["duration=30m", "energy.flash_word=100ms", "nodes=[{}]"];
    let table = readings_csv(&report(SMALL, &slow));
    let tenth_row = table.lines().nth(10).unwrap();
    let sampled_us: u64 = tenth_row
        .split(',')
        .nth(1)
        .unwrap()
        .replace('.', "")
        .parse()
        .unwrap();
    // The power fails just before the end of each word in turn.
    let logged_at_cut = |words: u64| {
        let cut = format!(
            "faults=[{{kind='node-off', at='{}us', for='1s'}}]",
            sampled_us + words * 100_000 - 1
        );
        let summary = simulate(SMALL, &[&slow[..], &[&cut]].concat());
        assert_nothing_lost(&summary, &cut);
        summary.counters["boards"]["logged_at_power_cut"]
    };
    assert_eq!((1..=12).map(logged_at_cut).sum::<u64>(), 1);
}

#[test]
fn nodes_notice_a_restart_between_two_beacons_within_minutes() {
    let summary = simulate(
        SMALL,
        &["faults=[{kind='gateway-off', at='1h 10s', for='1s'}]"],
    );
    assert_nothing_lost(&summary, "a short restart");
    assert!(
        summary.latency_s.max.unwrap() < 600.0,
        "{:?}",
        summary.latency_s
    );
}

#[test]
fn a_consumer_that_gives_up_on_requests_is_served_again_after_an_outage() {
    for profile in ["profile=paper", "profile=default"] {
        let outage = "faults=[{kind='wire-down', at='1h', for='30m'}]";
        let report = report(
            SMALL,
            &[
                profile,
                outage,
                "nodes=[{mode='pull'}]",
                "consumer.persistent=false",
            ],
        );
        let table = readings_csv(&report);
        let rows = table
            .lines()
            .skip(1)
            .map(|row| Vec::from_iter(row.split(',')));
        let later =
            Vec::from_iter(rows.filter(|cells| cells[1].parse::<f64>().unwrap() > 95.0 * 60.0));
        assert!(later.len() >= 84, "{profile}: {} requests", later.len());
        assert!(
            later
                .iter()
                .all(|cells| !cells[2].is_empty() && cells[3] == cells[4]),
            "{profile}: {later:?}"
        );
        assert_eq!(
            (report.summary.duplicates, report.summary.reused_names),
            (0, 0)
        );
    }
}

#[test]
fn a_blank_node_takes_over_a_name_in_a_new_range_of_numbers() {
    // The name becomes free when the old board's registration expires, after 3 h.
    let swap = "faults=[{kind='node-replace', at='1h', for='10m', nodes=['n1', 'n5']}]";
    let summary = simulate(SMALL, &["duration=10h", swap]);
    assert_eq!(
        (summary.wrong, summary.reused_names, summary.duplicates),
        (0, 0, 0)
    );
    for node in &summary.nodes {
        // The readings that the old board had not sent yet are lost with it.
        assert!(
            node.delivered > 6 * 60 && node.delivered + 2 >= node.produced,
            "{node:?}"
        );
    }
    assert_eq!(summary.counters["at_end"]["gateway_nodes"], 5);
    assert_eq!(
        summary.counters["at_end"]["forwarder_routes"],
        simulate(SMALL, &[]).counters["at_end"]["forwarder_routes"]
    );
}

#[test]
fn routes_return_after_the_forwarder_restarts() {
    let summary = simulate(
        SMALL,
        &["faults=[{kind='forwarder-off', at='1h', for='1m'}]"],
    );
    assert_nothing_lost(&summary, "a forwarder restart");
    assert!(
        summary.latency_s.max.unwrap() < 300.0,
        "{:?}",
        summary.latency_s
    );
    assert_eq!(
        summary.counters["at_end"]["forwarder_routes"],
        simulate(SMALL, &[]).counters["at_end"]["forwarder_routes"]
    );
}

#[test]
fn a_lost_acknowledgement_and_a_restarted_sink_store_one_row() {
    let summary = simulate(
        SMALL,
        &[
            "duration=3h",
            "wire.loss=0.2",
            "faults=[{kind='sink-off', at='1m', for='1s', every='7s'}]",
        ],
    );
    assert_nothing_lost(&summary, "sink restarts");
    assert!(summary.redundant > 0);
}

#[test]
fn nodes_keep_what_a_full_gateway_cannot_take() {
    // Eleven hours of readings take 0.8 MB, and the gateway's journal holds 0.65 MB. Nothing is
    // signed, which keeps the run short.
    let site = [
        "nodes=[{count=20, payload=90, interval='2m'}]",
        "protocol.security=false",
        "duration=12h",
        "drain=6h",
        "faults=[{kind='sink-off', at='1h', for='11h'}]",
    ];
    let summary = simulate(SMALL, &site);
    assert_nothing_lost(&summary, "eleven hours without a sink");
    let gateway = &summary.counters["gateway"];
    assert!(
        gateway["store_full"] > 0,
        "the journal was never full: {gateway:?}"
    );
}

#[test]
#[ignore = "long"]
fn nodes_keep_two_days_of_readings_that_a_full_gateway_cannot_take() {
    // The readings take 1.4 MB, and the gateway's journal holds 0.65 MB.
    let nodes = "nodes=[{count=20, payload=40, interval='2m'}]";
    let summary = simulate(
        SMALL,
        &[
            nodes,
            "duration=50h",
            "drain=48h",
            "faults=[{kind='sink-off', at='1h', for='48h'}]",
        ],
    );
    assert_nothing_lost(&summary, "two days without a sink");
}

/// Keeps the gateway off for ten days, which is more than a node's log holds.
fn assert_a_full_log_drops_its_oldest(security: &str) {
    let summary = simulate(
        SMALL,
        &[
            "nodes=[{}]",
            security,
            "duration=10d",
            "drain=2d",
            "faults=[{kind='gateway-off', at='1h', for='9d 23h'}]",
        ],
    );
    assert!(
        (4096 + 60..summary.produced).contains(&summary.delivered),
        "{} of {}",
        summary.delivered,
        summary.produced
    );
    // The node's counter also includes one health report an hour.
    let lost = summary.produced - summary.delivered;
    assert!((lost + lost / 60).abs_diff(summary.counters["node"]["overwritten"]) <= 2);
    assert_eq!((summary.wrong, summary.duplicates), (0, 0));
}

#[test]
fn a_full_log_drops_its_oldest_readings_and_keeps_4096() {
    assert_a_full_log_drops_its_oldest("protocol.security=false");
}

#[test]
#[ignore = "long"]
fn a_full_log_drops_its_oldest_readings_in_a_secured_site_too() {
    assert_a_full_log_drops_its_oldest("protocol.security=true");
}
