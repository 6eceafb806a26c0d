//! Logs which readings were produced and which were delivered. The log is kept outside the protocol
//! stack, so that it can check the stack.

use std::collections::HashMap;

use icn_dsme::Format;
use micros::Instant;

/// Identifies a reading by the index of its series and its number.
///
/// A series is a node's readings under one node name and stream name. A node's first series has the
/// node's index, and a rename can start another.
pub(crate) type ReadingId = (usize, u32);

/// The history of one reading.
pub(crate) struct Row {
    pub id: ReadingId,
    /// When the reading was sampled by a push node, or first requested. It is `Instant::NEVER` for
    /// a reading that a real board pushed, whose time is not observed.
    pub produced: Instant,
    /// The time and value of the sample. A requested reading may never be sampled.
    pub sample: Option<(Instant, Box<[u8]>)>,
    /// The time and value of the first delivery.
    pub delivery: Option<(Instant, Box<[u8]>)>,
    /// The format with which the reading was sampled, if that is known.
    pub sampled_format: Option<Format>,
    /// The format with which the reading arrived, if that is known.
    pub delivered_format: Option<Format>,
}

/// A value that a sensor gave.
pub(crate) struct Sample {
    pub at: Instant,
    pub value: Box<[u8]>,
    pub format: Format,
}

/// The readings of a run.
#[derive(Default)]
pub(crate) struct Readings {
    /// A row for each reading, in the order in which they were logged as produced.
    pub rows: Vec<Row>,
    /// The index of the newest row for each reading.
    index: HashMap<ReadingId, usize>,
    /// Readings that pull nodes have sampled before the scenario's consumer asked for them, for
    /// example for another requester.
    unrequested: HashMap<ReadingId, Sample>,
    /// The number of rows with a delivery.
    pub delivered: usize,
    /// Deliveries of a reading that the application already had.
    pub duplicates: u64,
    /// Arrivals that the consumer or the collector discarded as already known.
    pub redundant: u64,
    /// Deliveries of readings that were never produced.
    pub unexpected: Vec<(ReadingId, Instant, Box<[u8]>)>,
    /// How often a reading's name was used again for another value, which the stack must never do.
    pub reused_names: u64,
}

impl Readings {
    /// Adds a row for a reading that a push node has logged or a consumer has requested.
    pub(crate) fn produce(&mut self, id: ReadingId, at: Instant) {
        let earlier = self.index.insert(id, self.rows.len());
        self.reused_names += u64::from(earlier.is_some());
        let sample = self.unrequested.remove(&id);
        self.rows.push(Row {
            id,
            produced: at,
            sampled_format: sample.as_ref().map(|it| it.format),
            delivered_format: None,
            sample: sample.map(|it| (it.at, it.value)),
            delivery: None,
        });
    }

    pub(crate) fn get(&self, id: ReadingId) -> Option<&Row> {
        self.index.get(&id).map(|&row| &self.rows[row])
    }

    pub(crate) fn get_mut(&mut self, id: ReadingId) -> Option<&mut Row> {
        self.index.get(&id).map(|&row| &mut self.rows[row])
    }

    /// Logs the value that the sensor gave for a produced reading.
    pub(crate) fn sample(&mut self, id: ReadingId, at: Instant, value: &[u8]) {
        if let Some(&row) = self.index.get(&id) {
            let earlier = self.rows[row].sample.replace((at, value.into()));
            self.reused_names += u64::from(earlier.is_some_and(|(_, earlier)| *earlier != *value));
        }
    }

    /// Keeps a sample that a pull node took for another requester, until the scenario's consumer
    /// requests the reading.
    pub(crate) fn hold_until_requested(&mut self, id: ReadingId, sample: Sample) {
        let earlier = self.unrequested.insert(id, sample);
        self.reused_names += u64::from(earlier.is_some());
    }

    /// Logs content that a node has received, if the node asked for it and does not have it yet. A
    /// node also receives the broadcasts that only other nodes asked for.
    pub(crate) fn deliver_if_requested(&mut self, id: ReadingId, at: Instant, value: &[u8]) {
        match self.get(id) {
            Some(row) if row.delivery.is_some() => self.redundant += 1,
            Some(_) => self.deliver(id, at, value),
            None => {}
        }
    }

    /// Logs that a reading has reached the application.
    pub(crate) fn deliver(&mut self, id: ReadingId, at: Instant, value: &[u8]) {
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
    /// Returns the time from production to delivery.
    pub(crate) fn latency_s(&self) -> Option<f64> {
        self.delivery
            .as_ref()
            .map(|(at, _)| (*at - self.produced).as_secs_f64())
    }

    /// Returns whether the reading arrived with other bytes or another format than the sensor gave.
    pub(crate) fn is_wrong(&self) -> bool {
        let sampled = self.sample.as_ref().map(|(_, value)| value);
        (self.sampled_format.zip(self.delivered_format))
            .is_some_and(|(sampled, delivered)| sampled != delivered)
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
