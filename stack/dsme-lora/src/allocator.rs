//! Decides which device gets which GTS.
//!
//! All users of one GTS index have the same direction and period, and differ in phase. So
//! allocations cannot collide, and finding out whether a slot is in use takes no search.

use core::num::NonZeroU8;

use micros::Duration;

use crate::gts::{AllocationError, DEVICES_PER_SHARED_GTS, Gts, GtsAllocation, GtsRequirements};
use crate::wire::command::Direction;

use crate::placement::Placement;
use crate::schedule::{MAX_GTS, Schedule};

/// The longest period in multi-superframes. Each phase is one bit of a `u64`.
const MAX_PERIOD: u64 = 64;

/// Checks that devices with these requirements, joining in this order, would all get their GTSs
/// from a coordinator without neighbours.
pub fn check_capacity(
    schedule: &Schedule,
    needs: impl Iterator<Item = GtsRequirements>,
) -> Result<(), AllocationError> {
    check_capacity_at(Placement::ALONE, schedule, needs)
}

/// Does the check of [`check_capacity`] for a coordinator that may have neighbours.
pub fn check_capacity_at(
    placement: Placement,
    schedule: &Schedule,
    mut needs: impl Iterator<Item = GtsRequirements>,
) -> Result<(), AllocationError> {
    let mut allocator = GtsAllocator::with_placement(*schedule, placement);
    needs.try_for_each(|needs| allocator.allocate(&needs).map(drop))
}

/// Returns what each device would be allocated, if they joined in this order a coordinator without
/// neighbours.
pub fn allocate_all(
    schedule: &Schedule,
    needs: impl Iterator<Item = GtsRequirements>,
) -> impl Iterator<Item = Result<GtsAllocation, AllocationError>> {
    let mut allocator = GtsAllocator::new(*schedule);
    needs.map(move |needs| allocator.allocate(&needs))
}

/// What a GTS index is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum GtsKind {
    Uplink,
    Downlink,
    SharedDownlink,
}

/// How one GTS index is used over all multi-superframes. It is free while it has no users.
#[derive(Clone, Copy, Debug)]
struct GtsUsage {
    /// A bit for each phase that one device has to itself.
    taken_phases: u64,
    users: u16,
    period: NonZeroU8,
    kind: GtsKind,
}

impl GtsUsage {
    const FREE: Self = Self {
        taken_phases: 0,
        users: 0,
        period: NonZeroU8::MIN,
        kind: GtsKind::Uplink,
    };

    /// Returns whether the index is already in use as `kind` and can take one more device.
    fn has_room_for(&self, purpose: GtsKind) -> bool {
        let per_phase = match purpose {
            GtsKind::SharedDownlink => DEVICES_PER_SHARED_GTS,
            _ => 1,
        };
        let capacity = u16::from(self.period.get()) * per_phase;
        self.kind == purpose && (1..capacity).contains(&self.users)
    }
}

/// The allocation state of every GTS of a schedule. When no GTS has room, allocation is refused.
#[derive(Clone, Debug)]
pub(crate) struct GtsAllocator {
    schedule: Schedule,
    usage: [GtsUsage; MAX_GTS],
    downlink_count: u32,
    /// Downlink GTSs must have an index below this.
    downlink_gts_limit: u16,
}

impl GtsAllocator {
    pub fn new(schedule: Schedule) -> Self {
        Self::with_placement(schedule, Placement::ALONE)
    }

    pub fn with_placement(schedule: Schedule, placement: Placement) -> Self {
        Self {
            downlink_gts_limit: placement.downlink_gts_limit(&schedule),
            schedule,
            usage: [GtsUsage::FREE; MAX_GTS],
            downlink_count: 0,
        }
    }

    /// Returns how many devices have a downlink GTS.
    pub fn downlink_count(&self) -> u32 {
        self.downlink_count
    }

    /// Allocates all the GTSs that a device requires, or none of them.
    pub fn allocate(&mut self, needs: &GtsRequirements) -> Result<GtsAllocation, AllocationError> {
        let up = needs
            .uplink_gap
            .map(|gap| self.period_for_gap(gap))
            .transpose()?;
        let down = needs
            .downlink_gap
            .map(|gap| self.period_for_gap(gap))
            .transpose()?;
        let up = up.map(|every| self.preferred_period(every, needs));
        let first = needs.first_gts.unwrap_or(0);
        let mut lease = GtsAllocation::NONE;
        if let Some(every) = down {
            lease.shared_downlink = needs.shared_downlink;
            let purpose = match needs.shared_downlink {
                true => GtsKind::SharedDownlink,
                false => GtsKind::Downlink,
            };
            let gts = self
                .find_best_fit(purpose, every, first)
                .ok_or(AllocationError::NoFreeGts)?;
            lease.downlink = Some(self.take(gts, purpose, every, 0));
            self.downlink_count += 1;
        }
        if let Some(every) = up {
            // A device with a downlink of its own is sent requests, so its uplink should follow
            // closely.
            let request = lease.exclusive(Direction::Downlink);
            // Where downlinks are confined to the first GTSs, uplinks use those last.
            let beyond = self.downlink_gts_limit % self.schedule.gts_count();
            let Some(gts) = request
                .and_then(|down| self.find_next_uplink(every, beyond.max(down.index() + 1)))
                .or_else(|| self.find_best_fit(GtsKind::Uplink, every, beyond.max(first)))
            else {
                self.release(&mut lease, Direction::Downlink);
                return Err(AllocationError::NoFreeGts);
            };
            let phase = request.map_or(0, |down| down.phase + u8::from(gts < down.index));
            lease.uplink = Some(self.take(gts, GtsKind::Uplink, every, phase));
        }
        Ok(lease)
    }

    /// Returns whether the requirements could be met if an allocation were released first. The
    /// allocator is left as it was.
    pub fn would_fit(&mut self, mut lease: GtsAllocation, needs: &GtsRequirements) -> bool {
        let place = |cell: Gts| usize::from(cell.index);
        let saved = [lease.uplink, lease.downlink].map(|cell| cell.map(place));
        let saved = saved.map(|at| at.map(|at| (at, self.usage[at])));
        let downlinks = self.downlink_count;
        self.release(&mut lease, Direction::Uplink);
        self.release(&mut lease, Direction::Downlink);
        let outcome = self.allocate(needs);
        lease = outcome.unwrap_or(GtsAllocation::NONE);
        self.release(&mut lease, Direction::Uplink);
        self.release(&mut lease, Direction::Downlink);
        for (at, column) in saved.into_iter().flatten() {
            self.usage[at] = column;
        }
        self.downlink_count = downlinks;
        outcome.is_ok()
    }

    /// Returns whether an allocation meets the requirements and has no GTS besides.
    pub fn satisfies(&self, lease: &GtsAllocation, needs: &GtsRequirements) -> bool {
        let serves = |cell: Option<Gts>, gap: Option<Duration>| match (cell, gap) {
            (Some(cell), Some(gap)) => self
                .period_for_gap(gap)
                .is_ok_and(|every| cell.period <= every),
            (cell, gap) => cell.is_none() && gap.is_none(),
        };
        serves(lease.uplink, needs.uplink_gap)
            && serves(lease.downlink, needs.downlink_gap)
            && (needs.shared_downlink || !lease.shared_downlink)
    }

    /// Removes one direction from an allocation and frees its GTS.
    pub fn release(&mut self, lease: &mut GtsAllocation, direction: Direction) {
        let cell = match direction {
            Direction::Uplink => lease.uplink.take(),
            Direction::Downlink => lease.downlink.take(),
        };
        let Some(cell) = cell else { return };
        if direction == Direction::Downlink {
            lease.shared_downlink = false;
            self.downlink_count -= 1;
        }
        let column = &mut self.usage[usize::from(cell.index)];
        column.users -= 1;
        column.taken_phases &= !(1 << cell.phase);
    }

    /// Returns a slot's GTS index, if the slot is allocated to a device for sending.
    pub fn uplink_gts_of_slot(&self, slot: u64) -> Option<u16> {
        let gts = self.schedule.gts_of_slot(slot)?;
        let column = &self.usage[usize::from(gts)];
        let phase = self.schedule.multisuperframe_of_slot(slot) % u32::from(column.period.get());
        (column.kind == GtsKind::Uplink && column.taken_phases >> phase & 1 == 1)
            .then_some(gts.into())
    }

    /// Returns the longest period that keeps within `gap`.
    fn period_for_gap(&self, gap: Duration) -> Result<NonZeroU8, AllocationError> {
        if gap == GtsRequirements::EVERY_MULTISUPERFRAME {
            return Ok(NonZeroU8::MIN);
        }
        let cycles = gap.as_micros() / self.schedule.multisuperframe().as_micros();
        let every = cycles.min(MAX_PERIOD) as u8;
        // A period that is a multiple of the hopping sequence's length would stay on one channel.
        let channels = self.schedule.region().uplink_channels_hz.len();
        let in_step = every > 0 && usize::from(every) % channels == 0;
        NonZeroU8::new(every - u8::from(in_step)).ok_or(AllocationError::GapTooShort)
    }

    /// Shortens an uplink period to the preferred gap while under a quarter of the GTSs are in use.
    /// Extra slots cannot be taken back, so most of the schedule is kept for what devices require.
    fn preferred_period(&self, every: NonZeroU8, needs: &GtsRequirements) -> NonZeroU8 {
        let in_use = self
            .usage_from(0)
            .filter(|(_, column)| column.users > 0)
            .count();
        match needs.preferred_uplink_gap {
            Some(gap) if 4 * in_use < self.schedule.gts_count().into() => self
                .period_for_gap(gap)
                .unwrap_or(NonZeroU8::MIN)
                .min(every),
            _ => every,
        }
    }

    /// Visits every GTS index once, starting at `first` and wrapping around.
    fn usage_from(&self, first: u16) -> impl Iterator<Item = (u8, &GtsUsage)> {
        let count = self.schedule.gts_count();
        (0..count).map(move |step| {
            let gts = (first % count + step) % count;
            (gts as u8, &self.usage[usize::from(gts)])
        })
    }

    /// Finds the first GTS index from `first` on that has room for an uplink of this period.
    fn find_next_uplink(&self, every: NonZeroU8, first: u16) -> Option<u8> {
        self.usage_from(first)
            .find(|(_, column)| {
                column.users == 0 || column.has_room_for(GtsKind::Uplink) && column.period == every
            })
            .map(|(gts, _)| gts)
    }

    /// Finds a GTS index that already has this period, else a free one, else the one with the
    /// longest period that is short enough.
    fn find_best_fit(&self, purpose: GtsKind, every: NonZeroU8, first: u16) -> Option<u8> {
        self.usage_from(first)
            .filter(|(gts, _)| {
                purpose == GtsKind::Uplink || u16::from(*gts) < self.downlink_gts_limit
            })
            .filter(|(_, column)| {
                column.users == 0 || column.has_room_for(purpose) && column.period <= every
            })
            .min_by_key(|(_, column)| match column.users {
                0 => 1,
                _ => 2 * (every.get() - column.period.get()),
            })
            .map(|(gts, _)| gts)
    }

    /// Takes the first free phase from `preferred` on, in a GTS index that has room.
    fn take(&mut self, gts: u8, purpose: GtsKind, every: NonZeroU8, preferred: u8) -> Gts {
        let column = &mut self.usage[usize::from(gts)];
        if column.users == 0 {
            (column.period, column.kind) = (every, purpose);
        }
        let every = column.period;
        let mut phase = preferred % every;
        if purpose == GtsKind::SharedDownlink {
            phase = (column.users % u16::from(every.get())) as u8;
        } else {
            while column.taken_phases >> phase & 1 == 1 {
                phase = (phase + 1) % every;
            }
            column.taken_phases |= 1 << phase;
        }
        column.users += 1;
        Gts {
            index: gts,
            period: every,
            phase,
        }
    }
}

#[cfg(test)]
mod tests {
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
            let lease = allocator.allocate(&pair()).unwrap();
            let gts = |cell: Option<Gts>| cell.unwrap().index();
            assert_eq!(
                (gts(lease.downlink), gts(lease.uplink)),
                (2 * device, 2 * device + 1)
            );
        }
        assert_eq!(allocator.allocate(&pair()), Err(AllocationError::NoFreeGts));
    }

    #[test]
    fn a_gap_shorter_than_the_cycle_is_refused() {
        let down = Some(Duration::from_secs(30));
        assert_eq!(
            check_capacity(
                &paper(),
                [GtsRequirements {
                    downlink_gap: down,
                    ..pair()
                }]
                .into_iter()
            ),
            Err(AllocationError::GapTooShort)
        );
    }

    #[test]
    fn a_thousand_slow_sensors_fit_although_the_first_get_spare_slots() {
        let schedule = Schedule::new(SuperframeConfig {
            so: 2,
            ..SuperframeConfig::PAPER
        })
        .unwrap();
        let gap = Some(Duration::from_secs(900));
        let spare_up = Some(GtsRequirements::EVERY_MULTISUPERFRAME);
        let sensor = GtsRequirements {
            uplink_gap: gap,
            downlink_gap: gap,
            preferred_uplink_gap: spare_up,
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
    fn leases_never_overlap_and_all_slots_come_back() {
        let (schedule, mut random) = (paper(), Rand32::new(1));
        let mut allocator = GtsAllocator::new(schedule);
        let mut leases: Vec<GtsAllocation> = Vec::new();
        let release = |allocator: &mut GtsAllocator, mut lease| {
            allocator.release(&mut lease, Direction::Uplink);
            allocator.release(&mut lease, Direction::Downlink);
        };
        for _ in 0..3_000 {
            let mut gap = || {
                let cycles = [0, 1, 2, 3, 7, 100][random.rand_range(0..6) as usize];
                (cycles > 0).then(|| schedule.multisuperframe() * cycles)
            };
            let needs = GtsRequirements {
                uplink_gap: gap(),
                downlink_gap: gap(),
                preferred_uplink_gap: gap(),
                shared_downlink: gap().is_none(),
                first_gts: gap().map(|gap| gap.as_secs() as u16),
            };
            if let Some(&held) = leases.last() {
                let mut without = allocator.clone();
                release(&mut without, held);
                let fits = without.allocate(&needs).is_ok();
                assert_eq!(allocator.would_fit(held, &needs), fits);
            }
            let Ok(lease) = allocator.allocate(&needs) else {
                let index = random.rand_range(0..leases.len() as u32) as usize;
                release(&mut allocator, leases.swap_remove(index));
                continue;
            };
            assert!(allocator.satisfies(&lease, &needs));
            assert_eq!(GtsAllocation::from_bytes(&lease.to_bytes()), Some(lease));
            let cells = |it: &GtsAllocation| {
                let down = it.downlink.map(|cell| (cell, it.shared_downlink));
                it.uplink.map(|cell| (cell, false)).into_iter().chain(down)
            };
            for (new, shared) in cells(&lease) {
                for (old, also_shared) in leases.iter().flat_map(cells) {
                    let interleaved = new.period == old.period && new.phase != old.phase;
                    assert!(new.index != old.index || interleaved || shared && also_shared);
                }
            }
            leases.push(lease);
        }
        leases
            .into_iter()
            .for_each(|it| release(&mut allocator, it));
        assert!(
            allocator
                .usage_from(0)
                .all(|(_, it)| (it.users, it.taken_phases) == (0, 0))
        );
        assert_eq!(allocator.downlink_count(), 0);
    }
}
