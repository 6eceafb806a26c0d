use ndn::{Data, FaceConfig, NackReason, Policy};

use crate::support::*;

#[test]
fn interests_for_one_name_are_sent_once_and_each_gets_the_data_with_its_own_token() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let (first, reading) = (interest("/n1/1", 1), data("/n1/1", b"x"));
    assert_eq!(
        bench.send(A, &wrap(&first, None, Some(b"a"))),
        [(UP, first)]
    );
    bench.run_until(1000);
    assert_eq!(bench.send(B, &interest("/n1/1", 2)), []);
    let answers = [(A, wrap(&reading, None, Some(b"a"))), (B, reading.clone())];
    assert_eq!(bench.send(UP, &reading), answers);
    assert_eq!(bench.counters().aggregated, 1);
    bench.assert_pit_is_empty();
}

#[test]
fn interests_that_ask_differently_are_not_aggregated() {
    let mut bench = Bench::new(Policy::DEFAULT);
    for (face, wire) in [
        (A, interest("/n1", 1)),
        (B, interest_with("/n1", 2, |i| i.can_be_prefix = true)),
        (OTHER, interest_with("/n1", 3, |i| i.must_be_fresh = true)),
    ] {
        assert_eq!(bench.send(face, &wire), [(UP, wire)]);
    }
    assert_eq!(faces(&bench.send(UP, &data("/n1/1", b""))), [B]);
    assert_eq!(faces(&bench.send(UP, &data("/n1", b""))), [A, OTHER]);
}

#[test]
fn an_aggregated_interest_that_outlives_the_first_is_sent_in_its_turn() {
    let mut bench = Bench::new(Policy::DEFAULT);
    bench.send(A, &interest("/n1/1", 1));
    bench.run_until(50);
    bench.send(OTHER, &interest("/n1/1", 2));
    bench.send(
        B,
        &interest_with("/n1/1", 3, |i| i.lifetime = Some(secs(60))),
    );
    let [(at, face, wire)] = &bench.run_until(59_000)[..] else {
        panic!("expected one Interest");
    };
    assert_eq!(
        (*at, *face, parse_interest(wire).lifetime),
        (4000, UP, Some(secs(60)))
    );
    assert_eq!(faces(&bench.send(UP, &data("/n1/1", b""))), [B]);
}

#[test]
fn an_entry_ends_with_its_lifetime_or_the_cap_even_if_nobody_polls() {
    let mut policy = Policy::DEFAULT;
    policy.max_lifetime = Some(secs(10));
    for (lifetime, lasts) in [(None, 4), (Some(secs(7)), 7), (Some(secs(u64::MAX)), 10)] {
        let mut bench = Bench::new(policy);
        bench.send(A, &interest_with("/a", 1, |i| i.lifetime = lifetime));
        bench.run_until(lasts * 1000 - 1);
        assert!(bench.router.forwarder().is_pending(name("/a").as_name()));
        bench.now += secs(1) / 1000;
        assert_eq!(bench.send(UP, &data("/a", b"")), []);
        assert_eq!(
            (bench.counters().expired, bench.counters().unsolicited),
            (1, 1)
        );
    }
}

#[test]
fn a_consumers_retransmission_is_forwarded_and_extends_the_entry() {
    let mut bench = Bench::new(Policy::DEFAULT);
    bench.send(A, &interest("/a", 1));
    assert_eq!(bench.send(A, &interest("/a", 2)), [], "too soon");
    for (at, nonce) in [(2000, 3), (3000, 3)] {
        bench.run_until(at);
        assert_eq!(
            bench.send(A, &interest("/a", nonce)),
            [(UP, interest("/a", nonce))]
        );
    }
    assert_eq!(bench.run_until(6999), []);
    assert_eq!(faces(&bench.send(UP, &data("/a", b""))), [A]);
}

/// Returns the seconds at which Interests go upstream if a consumer sends four, `every` seconds
/// apart, and none is answered.
fn upstream_seconds(policy: Policy, every: u64) -> Vec<u64> {
    let mut bench = Bench::new(policy);
    let mut times = Vec::new();
    for attempt in 0..4 {
        let wire = interest_with("/a", attempt as u32, |i| i.lifetime = Some(secs(4 * every)));
        times.extend(bench.send(A, &wire).iter().map(|_| attempt * every));
        let later = bench.run_until((attempt + 1) * every * 1000);
        times.extend(later.iter().map(|(at, ..)| at / 1000));
    }
    // Not extended by the retransmissions.
    bench.assert_pit_is_empty();
    times
}

#[test]
fn the_forwarders_of_table_6_1_send_when_the_paper_says() {
    let retransmit = Some((3, secs(1)));
    let bursts = [0, 15, 30, 45]
        .map(|at| [at, at + 1, at + 2, at + 3])
        .concat();
    for (lifetime, retransmit, every, expected) in [
        (4, retransmit, 1, &[0, 1, 2, 3][..]),
        (4, None, 1, &[0]),
        (4, retransmit, 15, &bursts),
        (4, None, 15, &[0, 15, 30, 45]),
        (60, retransmit, 15, &[0, 1, 2, 3]),
        (60, None, 15, &[0]),
    ] {
        let policy = Policy::fixed(secs(lifetime), retransmit);
        assert_eq!(upstream_seconds(policy, every), expected, "{policy:?}");
    }
}

#[test]
fn the_gateway_of_table_6_1_holds_a_short_interest_for_a_minute() {
    let mut bench = Bench::new(Policy::fixed(secs(60), None));
    bench.send(A, &interest("/a", 1));
    assert_eq!(bench.run_until(59_999), []);
    assert_eq!(faces(&bench.send(UP, &data("/a", b""))), [A]);
}

#[test]
fn in_network_retransmissions_have_new_nonces_and_stop_at_the_data() {
    let mut bench = Bench::new(Policy::fixed(secs(4), Some((3, secs(1)))));
    bench.send(A, &interest("/a", 1));
    let again = bench.run_until(1500).remove(0).2;
    assert_ne!(parse_interest(&again).nonce, Some(1u32.to_be_bytes()));
    assert_eq!(
        bench.send(B, &again),
        [(B, nack(&again, NackReason::Duplicate))]
    );
    bench.send(UP, &data("/a", b""));
    assert_eq!(bench.run_until(9000), []);
}

#[test]
fn a_looping_interest_gets_a_duplicate_nack_even_after_its_entry_expired() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let wire = interest("/a", 1);
    bench.send(A, &wire);
    for at in [0, 5000] {
        bench.run_until(at);
        assert_eq!(
            bench.send(B, &wire),
            [(B, nack(&wire, NackReason::Duplicate))]
        );
    }
    assert_eq!(
        bench.send(A, &wire),
        [(UP, wire)],
        "the same face is no loop"
    );
}

#[test]
fn a_nack_from_upstream_reaches_each_consumer_with_its_own_interest() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let refusal = |nonce| nack(&interest("/a", nonce), NackReason::Congestion);
    bench.send(A, &interest("/a", 1));
    bench.send(B, &interest("/a", 2));
    assert_eq!(bench.send(UP, &refusal(9)), [], "another nonce");
    assert_eq!(bench.send(OTHER, &refusal(1)), [], "another face");
    assert_eq!(
        bench.send(UP, &refusal(1)),
        [(A, refusal(1)), (B, refusal(2))]
    );
    bench.assert_pit_is_empty();
}

#[test]
fn an_interest_is_never_sent_back_where_it_came_from() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let wire = interest("/a", 1);
    assert_eq!(
        bench.send(UP, &wire),
        [(UP, nack(&wire, NackReason::NoRoute))]
    );
    bench.assert_pit_is_empty();
}

#[test]
fn data_from_the_wrong_face_or_with_a_wrong_digest_is_neither_forwarded_nor_cached() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let good = data("/a", b"value");
    let mut damaged = good.clone();
    damaged[10] ^= 1;
    assert_eq!(Data::parse(&damaged).unwrap().content, b"v`lue");
    bench.send(A, &interest("/a", 1));
    assert_eq!(bench.send(UP, &damaged), []);
    assert_eq!(bench.send(B, &good), []);
    assert_eq!(
        (bench.counters().damaged, bench.counters().unsolicited),
        (1, 1)
    );
    assert_eq!(bench.router.forwarder().cs_occupancy().entries, 0);
    assert_eq!(bench.send(UP, &good), [(A, good)]);
}

#[test]
fn an_interest_whose_parameters_were_altered_is_dropped() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let mut wire = interest_with("/a", 1, |i| i.parameters = Some(b"on"));
    assert_eq!(bench.send(A, &wire), [(UP, wire.clone())]);
    *wire.last_mut().unwrap() ^= 1;
    assert_eq!(bench.send(B, &wire), []);
    assert_eq!(bench.counters().damaged, 1);
}

#[test]
fn the_hop_limit_falls_by_one_and_its_last_hop_stays_on_the_host() {
    let mut bench = Bench::new(Policy::DEFAULT);
    bench.route("/far", REMOTE);
    let limited = |uri, hops| interest_with(uri, 1, |i| i.hop_limit = Some(hops));
    assert_eq!(
        bench.send(A, &limited("/far/2", 2)),
        [(REMOTE, limited("/far/2", 1))]
    );
    assert_eq!(
        bench.send(A, &limited("/near", 1)),
        [(UP, limited("/near", 0))]
    );
    assert_eq!(faces(&bench.send(A, &limited("/far/1", 1))), [A]);
    assert_eq!(bench.send(A, &limited("/near/0", 0)), []);
    assert_eq!(bench.counters().hop_limit_reached, 2);
}

#[test]
fn localhost_never_leaves_the_host_and_localhop_goes_one_hop() {
    let mut bench = Bench::without_routes(Policy::DEFAULT, SMALL);
    bench.route("/", REMOTE);
    bench.route("/localhost/app", UP);
    assert_eq!(faces(&bench.send(A, &interest("/localhost/x", 1))), [A]);
    assert_eq!(faces(&bench.send(A, &interest("/localhop/x", 1))), [REMOTE]);
    assert_eq!(bench.send(REMOTE, &interest("/localhost/app", 2)), []);
    let stranger = ndn::FaceId(9);
    assert_eq!(
        faces(&bench.send(stranger, &interest("/localhop/y", 3))),
        [stranger]
    );

    bench.route("/", UP);
    bench.send(A, &interest("/localhost/app", 4));
    let anything = interest_with("/", 5, |i| i.can_be_prefix = true);
    assert_eq!(faces(&bench.send(REMOTE, &anything)), [UP]);
    assert_eq!(faces(&bench.send(UP, &data("/localhost/app", b""))), [A]);
    assert_eq!(bench.send(REMOTE, &anything), []);
}

#[test]
fn a_forwarding_hint_is_used_only_when_the_name_has_no_route() {
    let mut bench = Bench::without_routes(Policy::DEFAULT, SMALL);
    bench.route("/g", UP);
    // /n with the hints /x and /g.
    let wire = hex("0517 070308016e 1e0a 0703080178 0703080167 0a0400000001");
    assert_eq!(bench.send(A, &wire), [(UP, wire.clone())]);
    bench.route("/n", OTHER);
    assert_eq!(bench.send(A, &wire), [(OTHER, wire)]);
}

#[test]
fn a_missing_nonce_is_added_and_unknown_elements_travel_on() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let sent = bench.send(A, &hex("0508 0703080161 800107")).remove(0).1;
    assert!(parse_interest(&sent).nonce.is_some() && sent.ends_with(&hex("800107")));
}

#[test]
fn ccn_lites_selectors_are_translated_and_it_gets_no_nack() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let old = hex("0513 0703080161 09021200 0a0400000001 0c020fa0");
    let new = interest_with("/a", 1, |i| i.must_be_fresh = true);
    assert_eq!(bench.send(A, &old), [(UP, new.clone())]);
    assert_eq!(bench.send(UP, &nack(&new, NackReason::NoRoute)), []);
    bench.assert_pit_is_empty();
}

#[test]
fn a_datagram_face_gets_no_nack_while_it_looks_like_ccn_lite() {
    let mut bench = Bench::without_routes(Policy::DEFAULT, SMALL);
    let mut udp = FaceConfig::LOCAL;
    udp.datagram = true;
    bench.router.add_face(B, udp);
    let minimal = interest_with("/a", 1, |i| i.lifetime = None);
    assert_eq!(faces(&bench.send(A, &minimal)), [A]);
    assert_eq!(bench.send(B, &minimal), []);
    assert_eq!(faces(&bench.send(B, &interest("/a", 2))), [B]);
    bench.send(B, &wrap(&minimal, None, Some(b"t")));
    assert_eq!(faces(&bench.send(B, &minimal)), [B]);
}

#[test]
fn when_a_face_closes_its_interests_go_and_those_sent_to_it_are_rerouted_or_refused() {
    let mut bench = Bench::without_routes(Policy::DEFAULT, SMALL);
    bench.route("/a", OTHER);
    bench.route("/b", OTHER);
    bench.route("/a", UP);
    bench.route("/c", UP);
    bench.send(A, &interest("/a", 1));
    bench.send(UP, &interest("/b", 2));
    bench.send(A, &interest("/c", 3));
    bench.router.remove_face(UP);
    let sent = bench.run_until(0);
    assert_eq!(
        (sent[0].1, parse_interest(&sent[0].2).name),
        (OTHER, name("/a").as_name())
    );
    assert_eq!(
        sent[1..],
        [(0, A, nack(&interest("/c", 3), NackReason::NoRoute))]
    );
    assert_eq!((bench.pending(), bench.counters().abandoned), (1, 1));
}

#[test]
fn a_name_with_too_many_components_is_dropped() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let deepest = name(&"/a".repeat(ndn::MAX_COMPONENTS));
    assert_eq!(
        faces(&bench.send(A, &interest(&deepest.to_string(), 1))),
        [UP]
    );
    assert_eq!(bench.send(A, &interest(&format!("{deepest}/a"), 1)), []);
    assert_eq!(bench.counters().oversized, 1);
}
