//! The schedule and the PAN id that follow from a gateway's settings.

use dsme_lora::{Schedule, SuperframeConfig, check_capacity};
use icn_dsme::{Load, Mode, Profile, gts_requirements};
use lora_icn_settings::GatewaySettings;
use micros::Duration;

use crate::with_changes;

fn schedule_with(lines: &str) -> Schedule {
    with_changes::<GatewaySettings>(lines).schedule().unwrap()
}

#[test]
fn the_default_carries_any_mix_of_50_nodes_a_minute_within_31_seconds() {
    let schedule = schedule_with("");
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
        assert_eq!(
            check_capacity(&schedule, nodes),
            Ok(()),
            "{pulling} pull nodes"
        );
    }
}

#[test]
fn every_profile_and_spreading_factor_has_slots_for_full_frames() {
    for profile in ["default", "paper"] {
        for factor in 7..=12 {
            let schedule = schedule_with(&format!("profile {profile}\nsf {factor}"));
            let config = schedule.config();
            assert_eq!(config.secured, profile == "default");
            let roomy = Schedule::new(SuperframeConfig {
                so: 8,
                mo: 8,
                bo: 8,
                ..config
            });
            assert_eq!(schedule.max_payload(), roomy.unwrap().max_payload());
        }
    }
}

#[test]
fn the_paper_profile_has_the_papers_schedule_and_any_other_can_be_set() {
    assert_eq!(
        schedule_with("profile paper").config(),
        SuperframeConfig::PAPER
    );
    let config = schedule_with("profile paper\nschedule 3 4 6 cap-reduction").config();
    assert_eq!(
        (config.so, config.mo, config.bo, config.cap_reduction),
        (3, 4, 6, true)
    );
}

#[test]
fn the_pan_id_follows_site_and_name_alone() {
    let pan_id = |lines: &str| with_changes::<GatewaySettings>(lines).pan_id();
    let first = pan_id("name gw1\n");
    assert_eq!(pan_id("name gw1\nsf 8\n"), first);
    assert_ne!(pan_id("name gw2\n"), first);
    assert_ne!(pan_id("name gw1\nsite farm\n"), first);
}
