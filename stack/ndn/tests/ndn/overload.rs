use ndn::{Capacity, FaceId, Frame, NackReason, Policy};

use crate::support::*;

const CAPACITY: usize = SMALL.pit_entries as usize;

/// Sends Interests for enough `dead` names to fill the PIT ten times. Meanwhile it keeps up to four
/// Interests pending under `healthy`, each of which must be answered.
fn flood(mut bench: Bench, dead: impl Fn(usize) -> Vec<u8>, healthy: &str, upstream: FaceId) {
    let mut refused = 0;
    let mut count_refusals = |sent: Sent| {
        for (_, wire) in sent.iter().filter(|(face, _)| *face == A) {
            assert_eq!(
                Frame::parse(wire).unwrap().nack,
                Some(NackReason::Congestion)
            );
            refused += 1;
        }
    };
    for n in 0..10 * CAPACITY {
        count_refusals(bench.send(A, &dead(n)));
        if n % 20 == 19 {
            let wire = interest(&format!("{healthy}/{n}"), 0);
            let sent = bench.send(B, &wire);
            assert_eq!(sent.last(), Some(&(upstream, wire)));
            count_refusals(sent);
        }
        if n % 20 == 0 && n > 80 {
            let answer = data(&format!("{healthy}/{}", n - 81), b"");
            assert_eq!(bench.send(upstream, &answer), [(B, answer)]);
        }
    }
    let counters = bench.counters();
    assert!(refused >= 9 * CAPACITY as u32 && counters.displaced > 0);
    assert_eq!(counters.pit_full + counters.displaced, refused);
    assert!(
        counters.interests_out < 4 * CAPACITY as u32,
        "most of the flood stops here"
    );
    bench.run_until(4000);
    bench.assert_pit_is_empty();
}

#[test]
fn a_dead_node_cannot_starve_a_healthy_one_behind_the_same_gateway() {
    let dead = |n| interest(&format!("/lora/n1/temp/{n}"), 0);
    flood(Bench::new(Policy::DEFAULT), dead, "/lora/n10/temp", UP);
}

#[test]
fn several_dead_nodes_in_turn_cannot_starve_a_healthy_one() {
    let dead = |n| interest(&format!("/lora/n{}/temp/{n}", n / 100), 0);
    flood(Bench::new(Policy::DEFAULT), dead, "/lora/ok/temp", UP);
}

#[test]
fn a_dead_next_hop_with_unrelated_names_cannot_starve_a_healthy_one() {
    let mut bench = Bench::new(Policy::DEFAULT);
    bench.route("/ok", OTHER);
    flood(bench, |n| interest(&format!("/{n}"), 0), "/ok", OTHER);
}

#[test]
fn large_interests_that_use_up_the_bytes_cannot_starve_a_healthy_node() {
    let dead = |n| interest_with(&format!("/n1/{n}"), 0, |i| i.parameters = Some(&[0; 500]));
    flood(Bench::new(Policy::DEFAULT), dead, "/n2", UP);
}

#[test]
fn an_interest_larger_than_the_table_displaces_nothing() {
    let capacity = Capacity {
        pit_bytes: 600,
        ..SMALL
    };
    let mut bench = Bench::without_routes(Policy::DEFAULT, capacity);
    bench.route("/", UP);
    (0..5).for_each(|n| _ = bench.send(A, &interest(&format!("/a/{n}"), 0)));
    let huge = interest_with("/b", 0, |i| i.parameters = Some(&[0; 600]));
    assert_eq!(
        bench.send(B, &huge),
        [(B, nack(&huge, NackReason::Congestion))]
    );
    assert_eq!(bench.pending(), 5);
}

#[test]
fn a_hosts_tables_fill_and_empty_exactly() {
    let mut bench = Bench::without_routes(Policy::DEFAULT, Capacity::DEFAULT);
    bench.route("/", UP);
    let count = usize::from(Capacity::DEFAULT.pit_entries);
    let uri = |n: usize| format!("/lora/n{}/temp/{n}", n % 1000);
    for n in 0..count {
        assert_eq!(faces(&bench.send(A, &interest(&uri(n), 0))), [UP]);
    }
    assert_eq!(bench.pending(), count);
    for n in (0..count).map(|n| n * 4099 % count) {
        let answer = data(&uri(n), &n.to_be_bytes());
        assert_eq!(bench.send(UP, &answer), [(A, answer.clone())]);
        assert_eq!(bench.send(B, &interest(&uri(n), 1)), [(B, answer)]);
    }
    bench.assert_pit_is_empty();
}
