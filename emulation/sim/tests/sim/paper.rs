//! Tests that scenario keys alone select the protocols of the paper's chapters 5 and 6.

use lora_icn_sim::Summary;

use crate::{is_legal, simulate};

const PAPER: &str = include_str!("../../../../examples/paper.toml");
const FETCH: &str = include_str!("../../../../examples/fetch.toml");

fn share_delivered(summary: &Summary) -> f64 {
    summary.delivered as f64 / summary.produced as f64
}

/// Returns the Interests and Data for each reading that the consumer, the forwarder, the gateway
/// and the node have sent.
fn per_host(summary: &Summary) -> [[f64; 2]; 4] {
    let sent = summary.transmissions;
    [sent.consumer, sent.forwarder, sent.gateway, sent.node].map(|host| {
        [host.interests, host.data]
            .map(|count| (count as f64 / summary.produced as f64 * 10.0).round() / 10.0)
    })
}

#[test]
fn delay_tolerant_retrieval_takes_one_wait_and_ten_packets() {
    let summary = simulate(PAPER, &[]);
    assert_eq!((summary.delivered, summary.wrong), (summary.produced, 0));
    assert_eq!(
        per_host(&summary),
        [[2.0, 0.0], [2.0, 2.0], [1.0, 2.0], [0.0, 1.0]]
    );
    assert!((32.0..32.5).contains(&summary.latency_s.p95.unwrap()));
}

#[test]
fn reflexive_push_takes_nine_packets() {
    let summary = simulate(PAPER, &["nodes.mode=push"]);
    assert_eq!((summary.delivered, summary.wrong), (summary.produced, 0));
    assert_eq!(
        per_host(&summary),
        [[1.0, 1.0], [2.0, 2.0], [1.0, 1.0], [0.0, 1.0]]
    );
    assert!(summary.latency_s.max.unwrap() < 32.0);
}

#[test]
fn plain_interests_succeed_only_if_every_host_keeps_them_for_a_cycle() {
    let short = simulate(PAPER, &["consumer.kind=plain"]);
    assert!(
        (0.07..0.15).contains(&share_delivered(&short)),
        "{}",
        share_delivered(&short)
    );
    let patient = [
        "consumer.kind=plain",
        "consumer.lifetime=60s",
        "consumer.retransmit_interval=15s",
        "forwarder.lifetime=60s",
    ];
    assert_eq!(share_delivered(&simulate(PAPER, &patient)), 1.0);
}

#[test]
fn every_mapping_of_chapter_5_carries_readings() {
    let light = [
        "duration=12h",
        "drain=1h",
        "nodes=[{count=3, interval='10m', jitter='4m'}]",
        "protocol.compression=true",
        "consumer.kind=plain",
        "consumer.lifetime=5m",
        "consumer.retransmissions=0",
        "forwarder.lifetime=asked",
        "gateway.lifetime=asked",
    ];
    for data in ["cap", "slot"] {
        let pulls = ["beacon", "indirect", "cap", "slot"]
            .map(|access| ("pull", format!("mapping.interest_down={access}")));
        let pushes =
            ["off", "cap", "slot"].map(|access| ("push", format!("mapping.indication={access}")));
        for (mode, mapping) in pulls.into_iter().chain(pushes) {
            let settings = [
                &*format!("nodes.mode={mode}"),
                &mapping,
                &format!("mapping.data_up={data}"),
            ]
            .map(String::from);
            let summary = simulate(
                PAPER,
                &[&light[..], &settings.each_ref().map(String::as_str)].concat(),
            );
            assert!(
                summary.produced > 200 && share_delivered(&summary) > 0.97,
                "{settings:?}: {}",
                share_delivered(&summary)
            );
            assert_eq!(summary.wrong, 0, "{settings:?}");
        }
    }
}

#[test]
fn a_reply_in_the_cap_leaves_the_slot_to_the_next_indication() {
    let settings = [
        "duration=3h",
        "nodes=[{interval='40s'}]",
        "mapping.indication=slot",
        "mapping.data_up=cap",
    ];
    let summary = simulate(PAPER, &settings);
    assert_eq!(summary.delivered, summary.produced);
    // A reading waits one cycle for the Indication's slot, and one more for the Interest's.
    assert!(summary.latency_s.max.unwrap() < 70.0);
}

#[test]
fn nothing_is_produced_during_the_warm_up() {
    for kind in ["nodes.mode=push", "nodes.mode=pull", "network=lorawan"] {
        let settings = ["duration=1h", "warm_up=40m", "nodes=[{}]", kind];
        let summary = simulate(PAPER, &settings);
        assert_eq!((summary.produced, summary.delivered), (20, 20), "{kind}");
    }
}

#[test]
fn nodes_fetch_by_unicast_or_share_a_broadcast() {
    for interest in ["mapping.interest_up=cap", "mapping.interest_up=slot"] {
        let unicast = simulate(FETCH, &[interest, "duration=4h"]);
        let broadcast = simulate(
            FETCH,
            &[
                interest,
                "duration=4h",
                "mapping.broadcast_data=true",
                "nodes.arrivals=periodic",
            ],
        );
        for summary in [&unicast, &broadcast] {
            assert!(
                summary.produced > 700 && share_delivered(summary) > 0.99,
                "{interest}: {}",
                share_delivered(summary)
            );
            assert_eq!(summary.wrong, 0);
        }
        assert!(broadcast.transmissions.gateway.data < unicast.transmissions.gateway.data * 2 / 3);
    }
}

#[test]
fn without_the_ledger_the_summary_shows_the_duty_that_was_used() {
    let busy = |limit| {
        simulate(
            PAPER,
            &[
                "duration=3h",
                "schedule.mo=3",
                "nodes=[{interval='8s', payload=60}]",
                limit,
            ],
        )
    };
    assert!(is_legal(&busy("mac.duty_limit=true")));
    assert!(!is_legal(&busy("mac.duty_limit=false")));
}
