use std::collections::VecDeque;

use micros::Instant;
use ndn::{
    Data, Fib, Forwarder, Interest, NackReason, Policy, Route, StaticTables, Tables, content_type,
};
use oorandom::Rand32;

use crate::support::*;

#[test]
fn names_that_look_alike_each_get_their_own_bytes() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let stored = [("/n1/10", "ten"), ("/n10/1", "WAIT+32"), ("/n1/1", "one")];
    for (uri, content) in stored {
        bench.fetch(&data(uri, content.as_bytes()));
    }
    for (uri, content) in stored {
        for can_be_prefix in [false, true] {
            let wire = interest_with(uri, 1, |i| i.can_be_prefix = can_be_prefix);
            assert_eq!(bench.send(A, &wire), [(A, data(uri, content.as_bytes()))]);
        }
    }
    assert_eq!(faces(&bench.send(A, &interest("/n1", 2))), [UP]);
    assert_eq!(bench.send(UP, &data("/n10", b"")), []);
}

#[test]
fn must_be_fresh_passes_over_stale_data() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let lasting = |uri, time| data_with(uri, b"", |data| data.freshness = time);
    let stored = [
        lasting("/a/1", None),
        lasting("/a/2", Some(secs(1))),
        lasting("/a/3", Some(secs(2))),
    ];
    stored.iter().for_each(|data| bench.fetch(data));
    let fresh = interest_with("/a", 1, |i| {
        (i.can_be_prefix, i.must_be_fresh) = (true, true)
    });
    for (at, answer) in [(999, &stored[1]), (1000, &stored[2])] {
        bench.run_until(at);
        assert_eq!(bench.send(A, &fresh), [(A, answer.clone())]);
    }
    bench.run_until(2000);
    assert_eq!(faces(&bench.send(A, &fresh)), [UP]);
    assert_eq!(
        bench.send(B, &interest("/a/3", 2)),
        [(B, stored[2].clone())]
    );
}

#[test]
fn a_reading_that_was_fetched_by_number_is_not_taken_for_the_latest() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let [old, older, newest] = [2, 1, 95].map(|number| {
        let uri = format!("/lora/n1/temp/{number}");
        data_with(&uri, b"", |data| data.freshness = Some(secs(1)))
    });
    bench.fetch(&old);
    let latest = interest_with("/lora/n1/temp", 1, |i| {
        (i.can_be_prefix, i.must_be_fresh) = (true, true)
    });
    assert_eq!(faces(&bench.send(A, &latest)), [UP]);
    bench.send(B, &interest("/lora/n1/temp/1", 2));
    assert_eq!(bench.send(UP, &older), [(B, older.clone())]);
    assert_eq!(bench.send(UP, &newest), [(A, newest.clone())]);
    assert_eq!(bench.send(B, &interest("/lora/n1/temp/2", 3)), [(B, old)]);
}

#[test]
fn an_implicit_digest_picks_exactly_one_packet() {
    let mut bench = Bench::new(Policy::DEFAULT);
    let (wanted, other) = (data("/a", b"this"), data("/a", b"that"));
    let digest = Data::parse(&wanted).unwrap().implicit_digest();
    let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    let exact = interest(&format!("/a/sha256digest={digest}"), 1);
    bench.fetch(&other);
    assert_eq!(faces(&bench.send(A, &exact)), [UP]);
    assert_eq!(bench.send(UP, &other), []);
    assert_eq!(bench.send(UP, &wanted), [(A, wanted.clone())]);
    assert_eq!(bench.send(B, &exact), [(B, wanted)]);
}

#[test]
fn refusals_and_data_marked_no_cache_are_forwarded_but_not_kept() {
    let mut bench = Bench::new(Policy::DEFAULT);
    bench.fetch(&data_with("/a", b"", |data| {
        data.content_type = content_type::NACK
    }));
    bench.send(A, &interest("/a", 1));
    let marked = hex("641c fd033405fd03350101 5011 060f 0703080161 150178 16031b0100 1700");
    assert_eq!(bench.send(UP, &marked), [(A, marked[13..].into())]);
    assert_eq!(bench.router.forwarder().cs_occupancy().entries, 0);
}

#[test]
fn the_store_behaves_like_a_list_in_order_of_use() {
    let mut random = Rand32::new(3);
    let mut forwarder: Forwarder = Forwarder::new(Policy::DEFAULT, Tables::allocate(SMALL), 0);
    let mut model: VecDeque<(String, Vec<u8>)> = VecDeque::new();
    for step in 0..20_000 {
        // Some names are longer than a block, and differ only at their end.
        let stem = "x".repeat([1, 50, 130][random.rand_range(0..3) as usize]);
        let uri = format!("/{stem}/{}", random.rand_range(0..40));
        let known = model.iter().position(|(name, _)| *name == uri);
        let known = known.and_then(|at| model.remove(at));
        if random.rand_range(0..2) == 0 {
            let mut sent = Sent::new();
            let wire = interest(&uri, step);
            forwarder.handle(
                Instant::ZERO,
                A,
                &wire,
                &Fib::new(),
                &mut collect(&mut sent),
            );
            let refusal = nack(&wire, NackReason::NoRoute);
            assert_eq!(sent, [(A, known.clone().map_or(refusal, |(_, data)| data))]);
            model.extend(known);
        } else {
            // Phases of small and large packets, so that each limit is met.
            let len = random.rand_range(0..[8, 600][step as usize / 1000 % 2]);
            let wire = data(&uri, &vec![step as u8; len as usize]);
            assert!(forwarder.store(Instant::ZERO, &Data::parse(&wire).unwrap()));
            model.push_back((uri, wire));
        }
        let bytes = |model: &VecDeque<(_, Vec<u8>)>| -> usize {
            model
                .iter()
                .map(|(_, data)| data.len().next_multiple_of(60))
                .sum()
        };
        while model.len() > SMALL.cs_entries.into() || bytes(&model) > SMALL.cs_bytes {
            model.pop_front();
        }
        let occupancy = forwarder.cs_occupancy();
        assert_eq!(
            (occupancy.entries, occupancy.bytes),
            (model.len(), bytes(&model))
        );
    }
}

#[test]
fn an_owner_with_fixed_memory_can_answer_or_refuse_what_is_pending() {
    let mut memory = StaticTables::<4, 4, 8, 8>::EMPTY;
    let mut forwarder = Forwarder::<200>::new(Policy::DEFAULT, memory.tables(), 0);
    let (now, mut fib, mut sent) = (Instant::ZERO, Fib::new(), Sent::new());
    fib.insert(ndn::Name::ROOT, Route::to(UP));
    let (first, second, answer) = (interest("/a", 1), interest("/b", 2), data("/a", b"x"));
    for wire in [&first, &second] {
        forwarder.handle(now, A, wire, &fib, &mut |_| {});
    }
    let parsed = Data::parse(&answer).unwrap();
    assert!(forwarder.satisfy(now, &parsed, true, &fib, &mut collect(&mut sent)));
    let refused = Interest::parse(&second).unwrap().name;
    forwarder.reject(now, refused, NackReason::NoRoute, &mut collect(&mut sent));
    assert_eq!(
        sent,
        [(A, answer.clone()), (A, nack(&second, NackReason::NoRoute))]
    );

    assert!(!forwarder.store(now, &Data::parse(&data("/big", &[0; 200])).unwrap()));
    assert!(!forwarder.store(now, &Data::new(refused, b"never encoded")));
    assert_eq!(forwarder.cs_occupancy().entries, 1);
}
