//! Tests of GTS allocation.

extern crate std;

use std::vec::Vec;

use oorandom::Rand32;

use super::*;
use crate::superframe::SuperframeConfig;

fn paper() -> Schedule {
    Schedule::new(SuperframeConfig::PAPER).unwrap()
}

fn pair() -> GtsRequirements {
    let gap = Some(GtsRequirements::EVERY_MULTISUPERFRAME);
    GtsRequirements {
        uplink_gap: gap,
        downlink_gap: gap,
        ..GtsRequirements::default()
    }
}

#[test]
fn each_uplink_slot_follows_its_downlink_slot_until_all_are_taken() {
    let mut allocator = GtsAllocator::new(paper());
    for device in 0..14 {
        let allocation = allocator.allocate(&pair()).unwrap();
        let index = |gts: Option<Gts>| gts.unwrap().index();
        assert_eq!(
            (index(allocation.downlink), index(allocation.uplink)),
            (2 * device, 2 * device + 1)
        );
    }
    assert_eq!(allocator.allocate(&pair()), Err(AllocationError::NoFreeGts));
}

#[test]
fn a_gap_shorter_than_the_multisuperframe_is_refused() {
    let downlink = Some(Duration::from_secs(30));
    assert_eq!(
        check_capacity(
            &paper(),
            [GtsRequirements {
                downlink_gap: downlink,
                ..pair()
            }]
            .into_iter()
        ),
        Err(AllocationError::GapTooShort)
    );
}

#[test]
fn a_thousand_slow_sensors_fit_although_the_first_get_their_preferred_gap() {
    let schedule = Schedule::new(SuperframeConfig {
        so: 2,
        ..SuperframeConfig::PAPER
    })
    .unwrap();
    let gap = Some(Duration::from_secs(900));
    let preferred_uplink_gap = Some(GtsRequirements::EVERY_MULTISUPERFRAME);
    let sensor = GtsRequirements {
        uplink_gap: gap,
        downlink_gap: gap,
        preferred_uplink_gap,
        shared_downlink: true,
        first_gts: None,
    };
    let first = GtsAllocator::new(schedule).allocate(&sensor).unwrap();
    assert_eq!(first.uplink.unwrap().period(), 1);
    assert_eq!(
        check_capacity(&schedule, core::iter::repeat_n(sensor, 1_000)),
        Ok(())
    );
}

#[test]
fn allocations_never_overlap_and_all_slots_come_back() {
    let (schedule, mut random) = (paper(), Rand32::new(1));
    let mut allocator = GtsAllocator::new(schedule);
    let mut allocations: Vec<GtsAllocation> = Vec::new();
    let release = |allocator: &mut GtsAllocator, mut allocation| {
        allocator.release(&mut allocation, Direction::Uplink);
        allocator.release(&mut allocation, Direction::Downlink);
    };
    for _ in 0..3_000 {
        let mut gap = || {
            let multisuperframes = [0, 1, 2, 3, 7, 100][random.rand_range(0..6) as usize];
            (multisuperframes > 0).then(|| schedule.multisuperframe() * multisuperframes)
        };
        let requirements = GtsRequirements {
            uplink_gap: gap(),
            downlink_gap: gap(),
            preferred_uplink_gap: gap(),
            shared_downlink: gap().is_none(),
            first_gts: gap().map(|gap| gap.as_secs() as u16),
        };
        if let Some(&held) = allocations.last() {
            let mut without = allocator.clone();
            release(&mut without, held);
            let fits = without.allocate(&requirements).is_ok();
            assert_eq!(allocator.would_fit(held, &requirements), fits);
        }
        let Ok(allocation) = allocator.allocate(&requirements) else {
            let index = random.rand_range(0..allocations.len() as u32) as usize;
            release(&mut allocator, allocations.swap_remove(index));
            continue;
        };
        assert!(allocator.satisfies(&allocation, &requirements));
        assert_eq!(
            GtsAllocation::from_bytes(&allocation.to_bytes()),
            Some(allocation)
        );
        let gts_of = |it: &GtsAllocation| {
            let downlink = it.downlink.map(|gts| (gts, it.shared_downlink));
            it.uplink
                .map(|gts| (gts, false))
                .into_iter()
                .chain(downlink)
        };
        for (new, shared) in gts_of(&allocation) {
            for (old, also_shared) in allocations.iter().flat_map(gts_of) {
                let interleaved = new.period == old.period && new.phase != old.phase;
                assert!(new.index != old.index || interleaved || shared && also_shared);
            }
        }
        allocations.push(allocation);
    }
    allocations
        .into_iter()
        .for_each(|it| release(&mut allocator, it));
    assert!(
        allocator
            .usage_from(0)
            .all(|(_, it)| (it.users, it.taken_phases) == (0, 0))
    );
    assert_eq!(allocator.downlink_count(), 0);
}
