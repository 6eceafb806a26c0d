use ndn::{FaceId, NackReason, Policy};

use crate::support::*;

/// Sixteen bytes that differ for each `n`.
fn prefix(n: usize) -> String {
    format!("240={n:016}")
}

fn trigger(n: usize) -> Vec<u8> {
    let uri = format!("/lora/sink/{}", prefix(n));
    interest_with(&uri, 1, |i| i.parameters = Some(b"/lora/n1/temp/7"))
}

fn reflexive(n: usize) -> Vec<u8> {
    interest(&format!("/{}/reading", prefix(n)), 2)
}

fn towards_sink() -> Bench {
    let mut bench = Bench::without_routes(Policy::DEFAULT, SMALL);
    bench.route("/lora/sink", UP);
    bench
}

/// Passes a packet through each forwarder in turn, from one side to the other, unchanged.
fn pass(line: &mut [Bench; 2], from: FaceId, to: FaceId, wire: &[u8]) {
    let order = if from == A { [0, 1] } else { [1, 0] };
    for at in order {
        assert_eq!(line[at].send(from, wire), [(to, wire.into())]);
    }
}

#[test]
fn a_push_crosses_two_forwarders_that_have_no_route_back() {
    let line = &mut [towards_sink(), towards_sink()];
    let wrapped = data(
        &format!("/{}/reading", prefix(1)),
        &data("/lora/n1/temp/7", b"21"),
    );
    let acknowledgement = data(&parse_interest(&trigger(1)).name.to_string(), b"");
    pass(line, A, UP, &trigger(1));
    pass(line, UP, A, &reflexive(1));
    pass(line, A, UP, &wrapped);
    assert_eq!(line[0].router.forwarder().cs_occupancy().entries, 0);
    pass(line, UP, A, &acknowledgement);
    for bench in line {
        let refusal = nack(&reflexive(1), NackReason::NoRoute);
        assert_eq!(
            bench.send(UP, &reflexive(1)),
            [(UP, refusal)],
            "the way back has closed"
        );
        bench.assert_pit_is_empty();
    }
}

#[test]
fn each_reflexive_interest_finds_its_own_trigger_whatever_the_routes_say() {
    let mut bench = towards_sink();
    bench.route("/", OTHER);
    for (n, face) in [(2, A), (1, B), (3, REMOTE)] {
        assert_eq!(faces(&bench.send(face, &trigger(n))), [UP]);
    }
    for (n, face) in [(1, B), (2, A), (3, REMOTE), (4, OTHER)] {
        assert_eq!(faces(&bench.send(UP, &reflexive(n))), [face]);
    }
    let stranger = interest(&format!("/{}/other", prefix(2)), 3);
    assert_eq!(
        faces(&bench.send(B, &stranger)),
        [OTHER],
        "the trigger never went there"
    );
}

#[test]
fn a_reflexive_interest_keeps_its_trigger_for_one_and_a_half_lifetimes() {
    let mut bench = towards_sink();
    bench.send(A, &trigger(1));
    bench.run_until(3000);
    bench.send(UP, &reflexive(1));
    assert_eq!(bench.run_until(8999), []);
    assert_eq!(bench.pending(), 1);
    bench.run_until(9000);
    bench.assert_pit_is_empty();
}

#[test]
fn a_hundred_abandoned_exchanges_leave_nothing_and_starve_nobody() {
    let mut bench = towards_sink();
    bench.route("/lora/n2", A);
    for n in 0..100 {
        bench.send(A, &trigger(n));
        bench.send(UP, &reflexive(n));
        let uri = format!("/lora/n2/temp/{n}");
        assert_eq!(
            bench.send(B, &interest(&uri, 1)).pop(),
            Some((A, interest(&uri, 1)))
        );
        assert_eq!(bench.send(A, &data(&uri, b"")), [(B, data(&uri, b""))]);
    }
    let refused = bench.counters().pit_full + bench.counters().displaced;
    assert_eq!(refused as usize + bench.pending(), 200);
    bench.run_until(6000);
    bench.assert_pit_is_empty();
}
