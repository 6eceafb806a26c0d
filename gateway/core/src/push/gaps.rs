//! Tracks the readings that the sink lacks, and asks their nodes to send them again.

use core::ops::Range;

use dsme_lora::{ChannelAccess, Gts};
use icn_dsme::StreamId;
use icn_dsme::notice::{MAX_NOTICE, Notice};
use icn_dsme::push::MissingReadings;
use micros::count;

use crate::context::Context;
use crate::custody::{NodeTable, ReadingKey, Store};
use crate::downlink;
use crate::limits::SWEEP_INTERVAL;

/// The most nodes whose gaps are tracked at one time.
const MAX_GAPS: usize = 64;

/// A range of one stream's readings that the sink lacks.
#[derive(Clone, Copy, Debug)]
struct Gap {
    /// The node index.
    index: u16,
    first: u32,
    count: u16,
    stream: StreamId,
    /// The number of sweeps since the gap's start last moved, or since the node was asked for it.
    age: u8,
    /// Whether the node has been asked since the sink last reported the gap. Each new reading of
    /// the node brings a new report, which clears this flag. So the flag stays set if the node has
    /// died.
    is_requested: bool,
}

impl Gap {
    fn numbers(self) -> Range<u32> {
        self.first..self.first.saturating_add(self.count.into())
    }
}

/// At most one gap for each node.
///
/// When the table is full, a further gap is ignored until there is room. Nothing is lost by that,
/// since the sink reports the gap again with each of that node's readings.
#[derive(Debug, Default)]
pub(crate) struct Gaps(heapless::Vec<Gap, MAX_GAPS>);

impl Gaps {
    /// Returns whether the sink has reported that it lacks this reading.
    pub(crate) fn contains(&self, key: ReadingKey) -> bool {
        let gap = self.0.iter().find(|gap| gap.index == key.owner.index);
        gap.is_some_and(|gap| gap.stream == key.stream && gap.numbers().contains(&key.number))
    }

    /// Replaces a node's gap by what the sink's latest acknowledgement reports as missing.
    pub(crate) fn update(
        &mut self,
        cx: &Context<'_>,
        store: &Store<'_>,
        index: u16,
        missing: Option<MissingReadings>,
    ) {
        let gap = missing.and_then(|MissingReadings { stream, numbers }| {
            let registration = store.registration(cx.platform, index);
            let declaration = registration.filter(|it| !it.is_previous)?.declaration;
            Some(Gap {
                index,
                first: numbers.start,
                count: numbers.len().try_into().unwrap_or(u16::MAX),
                stream: declaration.find(&stream)?,
                age: 0,
                is_requested: false,
            })
        });
        match gap {
            Some(gap) => self.insert(gap),
            None => self.remove(index),
        }
    }

    pub(crate) fn remove(&mut self, index: u16) {
        self.take(index);
    }

    /// Counts one more sweep for a node's gap, if it has one.
    pub(crate) fn age(&mut self, index: u16) {
        if let Some(gap) = self.get_mut(index) {
            gap.age = gap.age.saturating_add(1);
        }
    }

    /// Asks a node to send its gap's readings again, once the gap has not moved for two round trips
    /// on the radio. Most gaps fill without a request. Returns `None` if no request was queued.
    pub(crate) fn request_resend(
        &mut self,
        cx: &mut Context<'_>,
        nodes: &NodeTable<'_>,
        index: u16,
    ) -> Option<()> {
        let (gap, device) = (self.get_mut(index)?, nodes[index].registered_device()?);
        let round_trip = cx.mac(|mac| {
            let (slots, schedule) = (mac.allocation_of(device)?, mac.schedule());
            let wait =
                |gts: Option<Gts>| gts.map_or(schedule.multisuperframe(), |it| it.gap(&schedule));
            // A node that has sent nothing since the last request may be dead. It is not asked
            // again if that would take a downlink slot from other nodes.
            (!gap.is_requested || !slots.shares_downlink())
                .then(|| wait(slots.uplink()) + wait(slots.downlink()))
        })?;
        if gap.age < u8::MAX && SWEEP_INTERVAL * gap.age.into() < round_trip * 2 + SWEEP_INTERVAL {
            return None;
        }
        let (stream, numbers) = (gap.stream, gap.numbers());
        let buffer = &mut [0; MAX_NOTICE];
        let packet = Notice::Resend { stream, numbers }.emit(buffer).ok()?;
        // A notice does not name its recipient, so it cannot go in a beacon's payload, which every
        // node receives.
        let access = match cx.settings.profile.mapping.interest_down {
            ChannelAccess::Beacon => ChannelAccess::Indirect,
            access => access,
        };
        downlink::queue(cx, device, access, packet, None)?;
        (gap.age, gap.is_requested) = (0, true);
        count(&mut cx.counters.resend_requests);
        Some(())
    }

    /// Replaces a node's gap. If the new gap starts where the old one did, it keeps the old age.
    fn insert(&mut self, mut gap: Gap) {
        if let Some(old) = self.take(gap.index)
            && (old.stream, old.first) == (gap.stream, gap.first)
        {
            gap.age = old.age;
        }
        if gap.count > 0 {
            self.0.push(gap).ok();
        }
    }

    fn get_mut(&mut self, index: u16) -> Option<&mut Gap> {
        self.0.iter_mut().find(|gap| gap.index == index)
    }

    fn take(&mut self, index: u16) -> Option<Gap> {
        let at = self.0.iter().position(|gap| gap.index == index)?;
        Some(self.0.swap_remove(at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_keeps_its_gaps_and_takes_another_when_one_closes() {
        let gap = |index, first| Gap {
            index,
            first,
            count: 2,
            stream: StreamId::from_bits(0),
            age: 0,
            is_requested: false,
        };
        let (mut gaps, extra) = (Gaps::default(), MAX_GAPS as u16);
        (0..=extra).for_each(|index| gaps.insert(gap(index, 7)));
        assert!(gaps.get_mut(extra).is_none());

        gaps.get_mut(3).unwrap().age = 5;
        gaps.insert(gap(3, 7));
        assert_eq!(gaps.get_mut(3).unwrap().age, 5);
        gaps.insert(gap(3, 8));
        assert_eq!(gaps.get_mut(3).map(|it| (it.first, it.age)), Some((8, 0)));

        gaps.remove(3);
        gaps.insert(gap(extra, 7));
        assert_eq!(gaps.get_mut(extra).unwrap().numbers(), 7..9);
    }
}
