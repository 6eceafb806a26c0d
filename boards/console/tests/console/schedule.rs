//! The schedule that a gateway has unless told otherwise.

use dsme_lora::{SuperframeConfig, Schedule, check_capacity};
use icn_dsme::{Load, Mode, Profile, gts_requirements};
use micros::Duration;

use crate::Gateway;

#[test]
fn the_default_carries_any_mix_of_50_nodes_a_minute_within_31_seconds() {
    let schedule = Gateway::new().settings.schedule().unwrap();
    for pulling in 0..=50 {
        let nodes = (0..50).map(|node| {
            let (mode, max_delay) = match node < pulling {
                true => (Mode::Pull, Some(Duration::from_secs(31))),
                false => (Mode::Push, None),
            };
            let interval = Duration::from_secs(60);
            let load = Load {
                mode,
                interval,
                size: 2,
            };
            gts_requirements(&Profile::DEFAULT, &schedule, &[load], max_delay, None)
        });
        assert_eq!(check_capacity(&schedule, nodes), Ok(()), "{pulling} pull nodes");
    }
}

#[test]
fn every_profile_and_spreading_factor_has_slots_for_full_frames() {
    for profile in ["default", "paper"] {
        for factor in 7..=12 {
            let mut gateway = Gateway::new();
            assert_eq!(
                gateway.send(format!("set profile {profile}\nset sf {factor}\n")),
                ""
            );
            let schedule = gateway.settings.schedule().unwrap();
            let orders = schedule.config();
            assert_eq!(orders.secured, profile == "default");
            let roomy = Schedule::new(SuperframeConfig {
                so: 8,
                mo: 8,
                bo: 8,
                ..orders
            });
            assert_eq!(schedule.max_payload(), roomy.unwrap().max_payload());
        }
    }
}

#[test]
fn the_paper_profile_has_the_papers_schedule_and_any_other_can_be_set() {
    let mut gateway = Gateway::new();
    gateway.send("set profile paper\n");
    assert_eq!(gateway.settings.schedule().unwrap().config(), SuperframeConfig::PAPER);
    gateway.send("set schedule 3 4 6 cap-reduction\n");
    let orders = gateway.settings.schedule().unwrap().config();
    assert_eq!(
        (orders.so, orders.mo, orders.bo, orders.cap_reduction),
        (3, 4, 6, true)
    );
}

#[test]
fn the_pan_id_follows_site_and_name_alone() {
    let pan = |lines: &str| {
        let mut gateway = Gateway::new();
        gateway.send(lines);
        gateway.settings.pan()
    };
    let first = pan("set name gw1\n");
    assert_eq!(pan("set name gw1\nset sf 8\n"), first);
    assert_ne!(pan("set name gw2\n"), first);
    assert_ne!(pan("set name gw1\nset site farm\n"), first);
}
