//! Decides which device gets which GTS.
//!
//! All devices that use one GTS index have the same direction and period. Each has a phase of its
//! own (see [`Gts`]), except in a shared downlink. So allocations cannot collide, and finding out
//! whether a slot is in use takes no search.

use core::num::NonZeroU8;

use micros::Duration;

use crate::gts::{AllocationError, DEVICES_PER_SHARED_GTS, Gts, GtsAllocation, GtsRequirements};
use crate::placement::Placement;
use crate::schedule::{MAX_GTS, Schedule};
use crate::wire::command::Direction;

/// The longest period in multi-superframes. Each phase is one bit of a `u64`.
const MAX_PERIOD: u64 = 64;

/// Checks that devices with these requirements, joining in this order, would all get their GTSs
/// from a coordinator without neighbours.
pub fn check_capacity(
    schedule: &Schedule,
    requirements: impl Iterator<Item = GtsRequirements>,
) -> Result<(), AllocationError> {
    check_capacity_at(Placement::ALONE, schedule, requirements)
}

/// Does the check of [`check_capacity`] for a coordinator that may have neighbours.
pub fn check_capacity_at(
    placement: Placement,
    schedule: &Schedule,
    mut requirements: impl Iterator<Item = GtsRequirements>,
) -> Result<(), AllocationError> {
    let mut allocator = GtsAllocator::with_placement(*schedule, placement);
    requirements.try_for_each(|requirements| allocator.allocate(&requirements).map(drop))
}

/// Returns the allocation that each device would get from a coordinator without neighbours, if the
/// devices joined in this order.
pub fn allocate_all(
    schedule: &Schedule,
    requirements: impl Iterator<Item = GtsRequirements>,
) -> impl Iterator<Item = Result<GtsAllocation, AllocationError>> {
    let mut allocator = GtsAllocator::new(*schedule);
    requirements.map(move |requirements| allocator.allocate(&requirements))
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
    /// A bit for each phase that is allocated. Shared downlinks set no bits.
    taken_phases: u64,
    /// The number of devices that use the index, over all phases.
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
    fn has_room_for(&self, kind: GtsKind) -> bool {
        let per_phase = match kind {
            GtsKind::SharedDownlink => DEVICES_PER_SHARED_GTS,
            _ => 1,
        };
        let capacity = u16::from(self.period.get()) * per_phase;
        self.kind == kind && (1..capacity).contains(&self.users)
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
    pub(crate) fn new(schedule: Schedule) -> Self {
        Self::with_placement(schedule, Placement::ALONE)
    }

    pub(crate) fn with_placement(schedule: Schedule, placement: Placement) -> Self {
        Self {
            downlink_gts_limit: placement.downlink_gts_limit(&schedule),
            schedule,
            usage: [GtsUsage::FREE; MAX_GTS],
            downlink_count: 0,
        }
    }

    /// Returns how many devices have a downlink GTS.
    pub(crate) fn downlink_count(&self) -> u32 {
        self.downlink_count
    }

    /// Allocates all the GTSs that a device requires, or none of them.
    pub(crate) fn allocate(
        &mut self,
        requirements: &GtsRequirements,
    ) -> Result<GtsAllocation, AllocationError> {
        let uplink = requirements
            .uplink_gap
            .map(|gap| self.period_for_gap(gap))
            .transpose()?;
        let downlink = requirements
            .downlink_gap
            .map(|gap| self.period_for_gap(gap))
            .transpose()?;
        let uplink = uplink.map(|period| self.preferred_period(period, requirements));
        let first = requirements.first_gts.unwrap_or(0);
        let mut allocation = GtsAllocation::NONE;
        if let Some(period) = downlink {
            allocation.shared_downlink = requirements.shared_downlink;
            let kind = match requirements.shared_downlink {
                true => GtsKind::SharedDownlink,
                false => GtsKind::Downlink,
            };
            let index = self
                .find_best_fit(kind, period, first)
                .ok_or(AllocationError::NoFreeGts)?;
            allocation.downlink = Some(self.take(index, kind, period, 0));
            self.downlink_count += 1;
        }
        if let Some(period) = uplink {
            // A device with a downlink of its own answers requests, so its uplink should come soon
            // after that downlink.
            let own_downlink = allocation.exclusive(Direction::Downlink);
            // With neighbours, downlinks may use only the first GTSs, so the search for an uplink
            // starts after those.
            let beyond = self.downlink_gts_limit % self.schedule.gts_count();
            let Some(index) = own_downlink
                .and_then(|downlink| {
                    self.find_next_uplink(period, beyond.max(downlink.index() + 1))
                })
                .or_else(|| self.find_best_fit(GtsKind::Uplink, period, beyond.max(first)))
            else {
                self.release(&mut allocation, Direction::Downlink);
                return Err(AllocationError::NoFreeGts);
            };
            // If the uplink lies before the downlink within a multi-superframe, the reply should go
            // in the following multi-superframe.
            let phase = own_downlink.map_or(0, |downlink| {
                downlink.phase + u8::from(index < downlink.index)
            });
            allocation.uplink = Some(self.take(index, GtsKind::Uplink, period, phase));
        }
        Ok(allocation)
    }

    /// Returns whether the requirements could be met if an allocation were released first. The
    /// allocator is left as it was.
    pub(crate) fn would_fit(
        &mut self,
        mut allocation: GtsAllocation,
        requirements: &GtsRequirements,
    ) -> bool {
        let position = |gts: Gts| usize::from(gts.index);
        let saved = [allocation.uplink, allocation.downlink].map(|gts| gts.map(position));
        let saved = saved.map(|at| at.map(|at| (at, self.usage[at])));
        let downlinks = self.downlink_count;
        self.release(&mut allocation, Direction::Uplink);
        self.release(&mut allocation, Direction::Downlink);
        let outcome = self.allocate(requirements);
        allocation = outcome.unwrap_or(GtsAllocation::NONE);
        self.release(&mut allocation, Direction::Uplink);
        self.release(&mut allocation, Direction::Downlink);
        for (at, usage) in saved.into_iter().flatten() {
            self.usage[at] = usage;
        }
        self.downlink_count = downlinks;
        outcome.is_ok()
    }

    /// Returns whether an allocation meets the requirements, and has no GTS in a direction that
    /// they do not ask for.
    pub(crate) fn satisfies(
        &self,
        allocation: &GtsAllocation,
        requirements: &GtsRequirements,
    ) -> bool {
        let serves = |gts: Option<Gts>, gap: Option<Duration>| match (gts, gap) {
            (Some(gts), Some(gap)) => self
                .period_for_gap(gap)
                .is_ok_and(|period| gts.period <= period),
            (gts, gap) => gts.is_none() && gap.is_none(),
        };
        serves(allocation.uplink, requirements.uplink_gap)
            && serves(allocation.downlink, requirements.downlink_gap)
            && (requirements.shared_downlink || !allocation.shared_downlink)
    }

    /// Removes one direction from an allocation and frees its GTS.
    pub(crate) fn release(&mut self, allocation: &mut GtsAllocation, direction: Direction) {
        let gts = match direction {
            Direction::Uplink => allocation.uplink.take(),
            Direction::Downlink => allocation.downlink.take(),
        };
        let Some(gts) = gts else { return };
        if direction == Direction::Downlink {
            allocation.shared_downlink = false;
            self.downlink_count -= 1;
        }
        let usage = &mut self.usage[usize::from(gts.index)];
        usage.users -= 1;
        usage.taken_phases &= !(1 << gts.phase);
    }

    /// Returns a slot's GTS index, if the slot is allocated to a device for sending.
    pub(crate) fn uplink_gts_of_slot(&self, slot: u64) -> Option<u16> {
        let index = self.schedule.gts_of_slot(slot)?;
        let usage = &self.usage[usize::from(index)];
        let phase = self.schedule.multisuperframe_of_slot(slot) % u32::from(usage.period.get());
        (usage.kind == GtsKind::Uplink && usage.taken_phases >> phase & 1 == 1)
            .then_some(index.into())
    }

    /// Returns the longest period at which a GTS's slots are at most `gap` apart.
    fn period_for_gap(&self, gap: Duration) -> Result<NonZeroU8, AllocationError> {
        if gap == GtsRequirements::EVERY_MULTISUPERFRAME {
            return Ok(NonZeroU8::MIN);
        }
        let multisuperframes = gap.as_micros() / self.schedule.multisuperframe().as_micros();
        let period = multisuperframes.min(MAX_PERIOD) as u8;
        // A period that is a multiple of the hopping sequence's length would stay on one channel.
        let channels = self.schedule.region().uplink_channels_hz.len();
        let stays_on_channel = period > 0 && usize::from(period) % channels == 0;
        NonZeroU8::new(period - u8::from(stays_on_channel)).ok_or(AllocationError::GapTooShort)
    }

    /// Shortens an uplink period to the preferred gap while under a quarter of the GTSs are in use.
    /// Extra slots cannot be taken back, so most of the schedule is kept for what devices require.
    fn preferred_period(&self, period: NonZeroU8, requirements: &GtsRequirements) -> NonZeroU8 {
        let in_use = self
            .usage_from(0)
            .filter(|(_, usage)| usage.users > 0)
            .count();
        match requirements.preferred_uplink_gap {
            Some(gap) if 4 * in_use < self.schedule.gts_count().into() => self
                .period_for_gap(gap)
                .unwrap_or(NonZeroU8::MIN)
                .min(period),
            _ => period,
        }
    }

    /// Visits every GTS index once, starting at `first` and wrapping around.
    fn usage_from(&self, first: u16) -> impl Iterator<Item = (u8, &GtsUsage)> {
        let count = self.schedule.gts_count();
        (0..count).map(move |step| {
            let index = (first % count + step) % count;
            (index as u8, &self.usage[usize::from(index)])
        })
    }

    /// Finds the first GTS index from `first` on that has room for an uplink of this period.
    fn find_next_uplink(&self, period: NonZeroU8, first: u16) -> Option<u8> {
        self.usage_from(first)
            .find(|(_, usage)| {
                usage.users == 0 || usage.has_room_for(GtsKind::Uplink) && usage.period == period
            })
            .map(|(index, _)| index)
    }

    /// Finds a GTS index that already has this period, else a free one, else the one with the
    /// longest period that is short enough.
    fn find_best_fit(&self, kind: GtsKind, period: NonZeroU8, first: u16) -> Option<u8> {
        self.usage_from(first)
            .filter(|(index, _)| {
                kind == GtsKind::Uplink || u16::from(*index) < self.downlink_gts_limit
            })
            .filter(|(_, usage)| {
                usage.users == 0 || usage.has_room_for(kind) && usage.period <= period
            })
            .min_by_key(|(_, usage)| match usage.users {
                0 => 1,
                _ => 2 * (period.get() - usage.period.get()),
            })
            .map(|(index, _)| index)
    }

    /// Takes the first free phase from `preferred` on, in a GTS index that has room.
    fn take(&mut self, index: u8, kind: GtsKind, period: NonZeroU8, preferred: u8) -> Gts {
        let usage = &mut self.usage[usize::from(index)];
        if usage.users == 0 {
            (usage.period, usage.kind) = (period, kind);
        }
        let period = usage.period;
        let mut phase = preferred % period;
        if kind == GtsKind::SharedDownlink {
            phase = (usage.users % u16::from(period.get())) as u8;
        } else {
            while usage.taken_phases >> phase & 1 == 1 {
                phase = (phase + 1) % period;
            }
            usage.taken_phases |= 1 << phase;
        }
        usage.users += 1;
        Gts {
            index,
            period,
            phase,
        }
    }
}

#[cfg(test)]
mod tests;
