//! Tests of managing a gateway through a forwarder, over links that are slow or lose packets.

use std::collections::VecDeque;

use lora_icn_client::{ManagementJob, ManagementOutcome, Manager};
use micros::{Duration, Instant};
use ndn::{Capacity, FaceId, Name, Outgoing, Policy, Router};
use oorandom::Rand32;

use crate::bench::{SITE_KEY, Site, authority, key_of};
use crate::security::node_list;

const HOST: FaceId = FaceId(0);
const GATEWAY: FaceId = FaceId(1);

#[derive(Clone, Copy)]
enum Hop {
    From(FaceId),
    To(FaceId),
}

/// Installs an access list of several chunks, and returns how many Interests that took.
fn install(delay: Duration, loss: f32, seed: u64) -> usize {
    let mut site = Site::new(32, |settings| settings.profile.secured = true);
    let names = Vec::from_iter((1..=100).map(|board| (board, format!("n{board}"))));
    let nodes = Vec::from_iter(names.iter().map(|(board, it)| (*board, it.as_str(), false)));
    let access_list = node_list(&nodes).access_list(&authority(), "gw", key_of(0).1);
    let (gateway, job) = (
        ("gw".parse().unwrap(), key_of(0).1),
        ManagementJob::InstallAccessList(access_list.unwrap()),
    );
    let mut manager = Manager::new("lora".parse().unwrap(), SITE_KEY, gateway, job, seed);
    let mut router = Router::new(Policy::DEFAULT, Capacity::DEFAULT, seed);
    router.add_route(Name::ROOT, GATEWAY);

    let mut in_transit = VecDeque::<(Instant, Hop, Vec<u8>)>::new();
    let (mut now, mut random, mut interests) = (Instant::ZERO, Rand32::new(seed), 0);
    loop {
        let mut sent = Vec::new();
        let out = &mut |it: Outgoing| sent.push((Hop::To(it.face), it.to_vec()));
        router.poll(now, out);
        match in_transit.pop_front_if(|(at, ..)| *at <= now) {
            Some((_, Hop::From(face), packet)) => _ = router.handle(now, face, &packet, out),
            Some((_, Hop::To(HOST), packet)) => _ = manager.handle_packet(now, &packet),
            Some((_, Hop::To(_), packet)) => site.deliver(&packet),
            None => {}
        }
        let due = manager.poll(now);
        if let Some(result) = manager.poll_result() {
            assert_eq!(result, Ok(ManagementOutcome::Installed { changed: true }));
            return interests;
        }
        let interest = manager.poll_transmit().inspect(|_| interests += 1);
        sent.extend(interest.map(|packet| (Hop::From(HOST), packet)));
        sent.extend(site.replies.drain(..).map(|it| (Hop::From(GATEWAY), it)));
        sent.retain(|_| random.rand_float() >= loss);
        in_transit.extend(sent.into_iter().map(|(hop, it)| (now + delay, hop, it)));
        now = in_transit.front().map_or(due, |(at, ..)| due.min(*at));
    }
}

#[test]
fn an_access_list_is_installed_over_a_round_trip_of_ten_seconds() {
    let prompt = install(Duration::from_millis(20), 0.0, 1);
    // Only the first Interest is repeated, once a second until its reply has come.
    assert!(install(Duration::from_millis(2500), 0.0, 1) <= prompt + 10);
}

#[test]
fn an_access_list_is_installed_when_each_link_loses_three_packets_in_ten() {
    for seed in 1..=5 {
        install(Duration::from_millis(20), 0.3, seed);
    }
}
