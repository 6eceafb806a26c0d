//! Which device gets which slot.
//!
//! Each GTS serves one purpose at one rhythm, so its cells cannot collide and finding the user of
//! a slot takes no search.

use core::num::NonZeroU8;

use micros::Duration;

use crate::lease::{Cell, Direction, Lease, Needs, NoRoom};
use crate::phy::HOPPING_SEQUENCE;
use crate::placement::Placement;
use crate::schedule::{MAX_GTS, Schedule};

/// The most cycles between two slots of a cell: a phase is one bit of a `u64`.
const MAX_EVERY: u64 = 64;
/// Devices for each shared downlink slot. Raising it saves slots and lengthens their queues.
pub(crate) const SHARERS: u16 = 16;

/// Whether devices with these needs, joining in this order, all get their slots.
pub fn fits(schedule: &Schedule, needs: impl Iterator<Item = Needs>) -> Result<(), NoRoom> {
    fits_at(Placement::ALONE, schedule, needs)
}

/// The same for a coordinator that may have neighbours.
pub fn fits_at(
    placement: Placement,
    schedule: &Schedule,
    mut needs: impl Iterator<Item = Needs>,
) -> Result<(), NoRoom> {
    let mut allocator = Allocator::at(*schedule, placement);
    needs.try_for_each(|needs| allocator.allocate(&needs).map(drop))
}

/// What each of them gets.
pub fn leases(
    schedule: &Schedule,
    needs: impl Iterator<Item = Needs>,
) -> impl Iterator<Item = Result<Lease, NoRoom>> {
    let mut allocator = Allocator::new(*schedule);
    needs.map(move |needs| allocator.allocate(&needs))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Up,
    Down,
    SharedDown,
}

/// One GTS over all cycles. It is free while it has no users.
#[derive(Clone, Copy, Debug)]
struct Column {
    /// A bit for each phase that a device has to itself.
    taken: u64,
    users: u16,
    every: NonZeroU8,
    purpose: Purpose,
}

impl Column {
    const FREE: Self = Self {
        taken: 0,
        users: 0,
        every: NonZeroU8::MIN,
        purpose: Purpose::Up,
    };

    /// Whether it is in use for `purpose` and can take one more device.
    fn admits(&self, purpose: Purpose) -> bool {
        let per_phase = match purpose {
            Purpose::SharedDown => SHARERS,
            _ => 1,
        };
        let capacity = u16::from(self.every.get()) * per_phase;
        self.purpose == purpose && (1..capacity).contains(&self.users)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Allocator {
    schedule: Schedule,
    columns: [Column; MAX_GTS],
    downlinks: u32,
    /// Downlink cells lie below this GTS.
    downlink_gts: u16,
}

impl Allocator {
    pub fn new(schedule: Schedule) -> Self {
        Self::at(schedule, Placement::ALONE)
    }

    pub fn at(schedule: Schedule, placement: Placement) -> Self {
        Self {
            downlink_gts: placement.downlink_gts(&schedule),
            schedule,
            columns: [Column::FREE; MAX_GTS],
            downlinks: 0,
        }
    }

    /// How many devices have a downlink slot.
    pub fn downlinks(&self) -> u32 {
        self.downlinks
    }

    /// Takes all the slots that `needs` asks for, or none.
    pub fn allocate(&mut self, needs: &Needs) -> Result<Lease, NoRoom> {
        let up = needs.up.map(|gap| self.every(gap)).transpose()?;
        let down = needs.down.map(|gap| self.every(gap)).transpose()?;
        let up = up.map(|every| self.with_spare(every, needs));
        let first = needs.first.unwrap_or(0);
        let mut lease = Lease::NONE;
        if let Some(every) = down {
            lease.shared_down = needs.shared_down;
            let purpose = match needs.shared_down {
                true => Purpose::SharedDown,
                false => Purpose::Down,
            };
            let gts = self.tightest(purpose, every, first).ok_or(NoRoom::Slots)?;
            lease.down = Some(self.take(gts, purpose, every, 0));
            self.downlinks += 1;
        }
        if let Some(every) = up {
            let request = lease.exclusive(Direction::Down);
            // Where downlinks are confined, uplinks take their GTS last.
            let beyond = self.downlink_gts % self.schedule.gts_count();
            let Some(gts) = request
                .and_then(|down| self.nearest(every, beyond.max(down.gts() + 1)))
                .or_else(|| self.tightest(Purpose::Up, every, beyond.max(first)))
            else {
                self.release(&mut lease, Direction::Down);
                return Err(NoRoom::Slots);
            };
            let phase = request.map_or(0, |down| down.phase + u8::from(gts < down.gts));
            lease.up = Some(self.take(gts, Purpose::Up, every, phase));
        }
        Ok(lease)
    }

    /// Whether `needs` could be met if `lease` were given up. It changes nothing.
    pub fn would_fit(&mut self, mut lease: Lease, needs: &Needs) -> bool {
        let place = |cell: Cell| usize::from(cell.gts);
        let saved = [lease.up, lease.down].map(|cell| cell.map(place));
        let saved = saved.map(|at| at.map(|at| (at, self.columns[at])));
        let downlinks = self.downlinks;
        self.release(&mut lease, Direction::Up);
        self.release(&mut lease, Direction::Down);
        let outcome = self.allocate(needs);
        lease = outcome.unwrap_or(Lease::NONE);
        self.release(&mut lease, Direction::Up);
        self.release(&mut lease, Direction::Down);
        for (at, column) in saved.into_iter().flatten() {
            self.columns[at] = column;
        }
        self.downlinks = downlinks;
        outcome.is_ok()
    }

    /// Whether a lease gives all that `needs` asks for and no other slot.
    pub fn satisfies(&self, lease: &Lease, needs: &Needs) -> bool {
        let serves = |cell: Option<Cell>, gap: Option<Duration>| match (cell, gap) {
            (Some(cell), Some(gap)) => self.every(gap).is_ok_and(|every| cell.every <= every),
            (cell, gap) => cell.is_none() && gap.is_none(),
        };
        serves(lease.up, needs.up)
            && serves(lease.down, needs.down)
            && (needs.shared_down || !lease.shared_down)
    }

    /// Takes one direction out of a lease and frees its cell.
    pub fn release(&mut self, lease: &mut Lease, direction: Direction) {
        let cell = match direction {
            Direction::Up => lease.up.take(),
            Direction::Down => lease.down.take(),
        };
        let Some(cell) = cell else { return };
        if direction == Direction::Down {
            lease.shared_down = false;
            self.downlinks -= 1;
        }
        let column = &mut self.columns[usize::from(cell.gts)];
        column.users -= 1;
        column.taken &= !(1 << cell.phase);
    }

    /// The GTS that a slot is, if some device may send in it.
    pub fn uplink_in(&self, slot: u64) -> Option<u16> {
        let gts = self.schedule.gts_of(slot)?;
        let column = &self.columns[usize::from(gts)];
        let phase = self.schedule.cycle_of(slot) % u32::from(column.every.get());
        (column.purpose == Purpose::Up && column.taken >> phase & 1 == 1).then_some(gts.into())
    }

    fn every(&self, gap: Duration) -> Result<NonZeroU8, NoRoom> {
        if gap == Needs::EVERY_CYCLE {
            return Ok(NonZeroU8::MIN);
        }
        let cycles = gap.as_micros() / self.schedule.cycle().as_micros();
        let every = cycles.min(MAX_EVERY) as u8;
        // In step with the hopping sequence, a cell would stay on one channel.
        let in_step = every > 0 && usize::from(every) % HOPPING_SEQUENCE.len() == 0;
        NonZeroU8::new(every - u8::from(in_step)).ok_or(NoRoom::Cycle)
    }

    /// Spare slots cannot be taken back, so most of the schedule is kept for what devices need.
    fn with_spare(&self, every: NonZeroU8, needs: &Needs) -> NonZeroU8 {
        let in_use = self.from(0).filter(|(_, column)| column.users > 0).count();
        match needs.spare_up {
            Some(gap) if 4 * in_use < self.schedule.gts_count().into() => {
                self.every(gap).unwrap_or(NonZeroU8::MIN).min(every)
            }
            _ => every,
        }
    }

    /// Every column once, starting at `first`.
    fn from(&self, first: u16) -> impl Iterator<Item = (u8, &Column)> {
        let count = self.schedule.gts_count();
        (0..count).map(move |step| {
            let gts = (first % count + step) % count;
            (gts as u8, &self.columns[usize::from(gts)])
        })
    }

    /// The first GTS from `first` on that can hold an uplink cell of this rhythm.
    fn nearest(&self, every: NonZeroU8, first: u16) -> Option<u8> {
        self.from(first)
            .find(|(_, column)| {
                column.users == 0 || column.admits(Purpose::Up) && column.every == every
            })
            .map(|(gts, _)| gts)
    }

    /// A GTS that has this rhythm already, else a free one, else the slowest that is fast enough.
    fn tightest(&self, purpose: Purpose, every: NonZeroU8, first: u16) -> Option<u8> {
        self.from(first)
            .filter(|(gts, _)| purpose == Purpose::Up || u16::from(*gts) < self.downlink_gts)
            .filter(|(_, column)| {
                column.users == 0 || column.admits(purpose) && column.every <= every
            })
            .min_by_key(|(_, column)| match column.users {
                0 => 1,
                _ => 2 * (every.get() - column.every.get()),
            })
            .map(|(gts, _)| gts)
    }

    /// Takes the first free phase from `preferred` on, in a GTS that has room.
    fn take(&mut self, gts: u8, purpose: Purpose, every: NonZeroU8, preferred: u8) -> Cell {
        let column = &mut self.columns[usize::from(gts)];
        if column.users == 0 {
            (column.every, column.purpose) = (every, purpose);
        }
        let every = column.every;
        let mut phase = preferred % every;
        if purpose == Purpose::SharedDown {
            phase = (column.users % u16::from(every.get())) as u8;
        } else {
            while column.taken >> phase & 1 == 1 {
                phase = (phase + 1) % every;
            }
            column.taken |= 1 << phase;
        }
        column.users += 1;
        Cell { gts, every, phase }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use oorandom::Rand32;

    use super::*;
    use crate::schedule::Orders;

    fn paper() -> Schedule {
        Schedule::new(Orders::PAPER).unwrap()
    }

    fn pair() -> Needs {
        let gap = Some(Needs::EVERY_CYCLE);
        Needs {
            up: gap,
            down: gap,
            ..Needs::default()
        }
    }

    #[test]
    fn each_uplink_slot_follows_its_downlink_slot_until_all_are_taken() {
        let mut allocator = Allocator::new(paper());
        for device in 0..14 {
            let lease = allocator.allocate(&pair()).unwrap();
            let gts = |cell: Option<Cell>| cell.unwrap().gts();
            assert_eq!(
                (gts(lease.down), gts(lease.up)),
                (2 * device, 2 * device + 1)
            );
        }
        assert_eq!(allocator.allocate(&pair()), Err(NoRoom::Slots));
    }

    #[test]
    fn a_gap_shorter_than_the_cycle_is_refused() {
        let down = Some(Duration::from_secs(30));
        assert_eq!(
            fits(&paper(), [Needs { down, ..pair() }].into_iter()),
            Err(NoRoom::Cycle)
        );
    }

    #[test]
    fn a_thousand_slow_sensors_fit_although_the_first_get_spare_slots() {
        let schedule = Schedule::new(Orders {
            so: 2,
            ..Orders::PAPER
        })
        .unwrap();
        let gap = Some(Duration::from_secs(900));
        let spare_up = Some(Needs::EVERY_CYCLE);
        let sensor = Needs {
            up: gap,
            down: gap,
            spare_up,
            shared_down: true,
            first: None,
        };
        let first = Allocator::new(schedule).allocate(&sensor).unwrap();
        assert_eq!(first.up.unwrap().every(), 1);
        assert_eq!(fits(&schedule, core::iter::repeat_n(sensor, 1_000)), Ok(()));
    }

    #[test]
    fn leases_never_overlap_and_all_slots_come_back() {
        let (schedule, mut random) = (paper(), Rand32::new(1));
        let mut allocator = Allocator::new(schedule);
        let mut leases: Vec<Lease> = Vec::new();
        let release = |allocator: &mut Allocator, mut lease| {
            allocator.release(&mut lease, Direction::Up);
            allocator.release(&mut lease, Direction::Down);
        };
        for _ in 0..3_000 {
            let mut gap = || {
                let cycles = [0, 1, 2, 3, 7, 100][random.rand_range(0..6) as usize];
                (cycles > 0).then(|| schedule.cycle() * cycles)
            };
            let needs = Needs {
                up: gap(),
                down: gap(),
                spare_up: gap(),
                shared_down: gap().is_none(),
                first: gap().map(|gap| gap.as_secs() as u16),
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
            assert_eq!(Lease::from_bytes(&lease.to_bytes()), Some(lease));
            let cells = |it: &Lease| {
                let down = it.down.map(|cell| (cell, it.shared_down));
                it.up.map(|cell| (cell, false)).into_iter().chain(down)
            };
            for (new, shared) in cells(&lease) {
                for (old, also_shared) in leases.iter().flat_map(cells) {
                    let interleaved = new.every == old.every && new.phase != old.phase;
                    assert!(new.gts != old.gts || interleaved || shared && also_shared);
                }
            }
            leases.push(lease);
        }
        leases
            .into_iter()
            .for_each(|it| release(&mut allocator, it));
        assert!(
            allocator
                .from(0)
                .all(|(_, it)| (it.users, it.taken) == (0, 0))
        );
        assert_eq!(allocator.downlinks(), 0);
    }
}
