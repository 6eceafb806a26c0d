//! What was produced and what arrived, recorded outside the stack.

use std::collections::HashMap;

use icn_dsme::Format;
use micros::Instant;

/// A series and a reading's number. Until a node is renamed, its series has the node's index.
pub type ReadingId = (usize, u32);

pub struct Row {
    pub id: ReadingId,
    /// `Instant::NEVER` if a real board pushed it, at a time that nobody saw.
    pub produced: Instant,
    /// When the sensor gave its value, and the value. A requested reading may never be sampled.
    pub sample: Option<(Instant, Box<[u8]>)>,
    pub delivery: Option<(Instant, Box<[u8]>)>,
    /// The format that it was sampled with and the one that it arrived with, where they are known.
    pub formats: [Option<Format>; 2],
}

/// What a sensor gave, and when.
pub struct Sample {
    pub at: Instant,
    pub value: Box<[u8]>,
    pub format: Format,
}

#[derive(Default)]
pub struct Readings {
    pub rows: Vec<Row>,
    /// The newest row with each name.
    index: HashMap<ReadingId, usize>,
    /// What pull nodes have sampled for somebody else before the consumer asked for it.
    pub unrequested: HashMap<ReadingId, Sample>,
    /// Rows that have a delivery.
    pub delivered: usize,
    /// Handed to the application again.
    pub duplicates: u64,
    /// Discarded by the consumer as known.
    pub redundant: u64,
    /// Delivered, but never produced.
    pub unexpected: Vec<(ReadingId, Instant, Box<[u8]>)>,
    /// Samples under a name that already had another value.
    pub reused_names: u64,
}

impl Readings {
    /// Adds a row for a reading that was logged or requested.
    pub fn produce(&mut self, id: ReadingId, at: Instant) {
        let earlier = self.index.insert(id, self.rows.len());
        self.reused_names += u64::from(earlier.is_some());
        let sample = self.unrequested.remove(&id);
        self.rows.push(Row {
            id,
            produced: at,
            formats: [sample.as_ref().map(|it| it.format), None],
            sample: sample.map(|it| (it.at, it.value)),
            delivery: None,
        });
    }

    pub fn get(&self, id: ReadingId) -> Option<&Row> {
        self.index.get(&id).map(|&row| &self.rows[row])
    }

    pub fn get_mut(&mut self, id: ReadingId) -> Option<&mut Row> {
        self.index.get(&id).map(|&row| &mut self.rows[row])
    }

    pub fn sample(&mut self, id: ReadingId, at: Instant, value: &[u8]) {
        if let Some(&row) = self.index.get(&id) {
            let earlier = self.rows[row].sample.replace((at, value.into()));
            self.reused_names += u64::from(earlier.is_some_and(|(_, earlier)| *earlier != *value));
        }
    }

    pub fn deliver(&mut self, id: ReadingId, at: Instant, value: &[u8]) {
        match self.index.get(&id).map(|&row| &mut self.rows[row].delivery) {
            None => self.unexpected.push((id, at, value.into())),
            Some(Some(_)) => self.duplicates += 1,
            Some(first) => {
                *first = Some((at, value.into()));
                self.delivered += 1;
            }
        }
    }
}

impl Row {
    pub fn latency_s(&self) -> Option<f64> {
        self.delivery
            .as_ref()
            .map(|(at, _)| (*at - self.produced).as_secs_f64())
    }

    /// Whether it arrived with other bytes or another format than the sensor gave.
    pub fn is_wrong(&self) -> bool {
        let sampled = self.sample.as_ref().map(|(_, value)| value);
        matches!(self.formats, [Some(sampled), Some(arrived)] if sampled != arrived)
            || (self.delivery.as_ref()).is_some_and(|(_, value)| Some(value) != sampled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_going_wrong_is_noticed() {
        let (mut readings, now) = (Readings::default(), Instant::ZERO);
        for number in 0..3 {
            readings.produce((0, number), now);
            readings.sample((0, number), now, b"right");
        }
        readings.deliver((0, 0), now, b"right");
        readings.deliver((0, 0), now, b"right");
        readings.deliver((0, 1), now, b"wrong");
        readings.deliver((1, 0), now, b"right");
        readings.sample((0, 2), now, b"other");
        assert_eq!(
            readings.rows.iter().map(Row::is_wrong).collect::<Vec<_>>(),
            [false, true, false]
        );
        assert_eq!(
            (
                readings.duplicates,
                readings.unexpected.len(),
                readings.reused_names
            ),
            (1, 1, 1)
        );
    }
}
