//! The lengths of a node's packets on the air, found by encoding typical packets with the real
//! codecs.
//!
//! Numbers have a variable length on the air, so the lengths depend a little on a node's age and
//! names. The typical node is `/lora/n1` with the stream `temp`, and has taken a reading every
//! minute for about eight hours. Admission must hold for any node, so [`Load::packet_len`] allows
//! some more bytes.

use dsme_lora::GtsAllocation;
use icn_dsme::batch::{Entry, ReadingBatch, SIGNATURE_LEN};
use icn_dsme::lowpan::{self, Contexts};
use icn_dsme::{
    Declaration, DeclaredStream, Format, HEALTH_REPORT_INTERVAL, HEALTH_STREAM, Kind, Label, Load,
    MAX_PACKET, MAX_VALUE, Mode, NodeHealth, Profile, Reading, StreamHealth, StreamId, StreamName,
    Timestamp,
};
use micros::Duration;
use ndn::Interest;

const INTERVAL: Duration = Duration::from_secs(60);

/// The number of the typical node's latest reading, and of its latest health report.
const READING_NUMBER: u32 = 500;
const REPORT_NUMBER: u32 = 8;

/// The time of the latest reading, in microseconds since 1970: the start of 2026.
const UTC_MICROS: u64 = 1_767_225_600_000_000;

const STREAM: StreamId = StreamId::from_bits(0);

/// The lengths in bytes of one node's packets, as payloads of the MAC and before fragmentation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PacketSizes {
    /// A packet with one reading: a reading batch or a Data packet, according to the profile.
    pub reading: usize,
    /// What each further reading adds to a batch, besides its value.
    pub batch_entry_overhead: usize,
    /// A packet with one health report.
    pub health_report: usize,
    /// The value of a health report.
    pub health_value: usize,
    /// A gateway's Interest for a reading.
    pub interest: usize,
}

impl PacketSizes {
    /// Encodes the packets of a typical node whose values have `value_len` bytes, up to
    /// [`MAX_VALUE`], and which may sign them.
    pub fn new(profile: &Profile, value_len: u16, signs: bool) -> Self {
        let node = TypicalNode::new(profile, value_len.min(MAX_VALUE as u16), signs);
        node.measure()
            .expect("a typical node's packets are valid, and fit their buffers")
    }
}

struct TypicalNode<'a> {
    profile: &'a Profile,
    declaration: Declaration,
    signs: bool,
}

fn label(name: &str) -> Label {
    name.parse().expect("a valid label")
}

impl<'a> TypicalNode<'a> {
    fn new(profile: &'a Profile, size: u16, signs: bool) -> Self {
        let stream = DeclaredStream {
            name: label("temp"),
            load: Load {
                mode: Mode::Push,
                interval: INTERVAL,
                size,
            },
            format: Format::new(Kind::Signed, -2, "°C"),
        };
        let declaration = Declaration {
            site: label("lora"),
            node: label("n1"),
            streams: [stream].into_iter().collect(),
            max_delay: None,
            first_slot: None,
        };
        Self {
            profile,
            declaration,
            signs,
        }
    }

    fn measure(&self) -> Option<PacketSizes> {
        let value = vec![0; self.declaration.stream(STREAM)?.load.size.into()];
        let health = self.health_value()?;
        let reading = self.entry(STREAM, READING_NUMBER, &value);
        let next = self.entry(STREAM, READING_NUMBER + 1, &value);
        let added = self.batch_len(&[reading, next])? - self.batch_len(&[reading])?;
        Some(PacketSizes {
            reading: self.packet_len(reading)?,
            batch_entry_overhead: added - value.len(),
            health_report: self.packet_len(self.entry(StreamId::HEALTH, REPORT_NUMBER, &health))?,
            health_value: health.len(),
            interest: self.interest_len()?,
        })
    }

    fn entry<'v>(&self, stream: StreamId, number: u32, value: &'v [u8]) -> Entry<'v> {
        Entry {
            stream,
            number,
            timestamp: Some(Timestamp::Utc(
                UTC_MICROS + (INTERVAL * number.into()).as_micros(),
            )),
            value,
            signature: self.signs.then_some(&[0; SIGNATURE_LEN]),
        }
    }

    fn contexts(&self) -> Option<Contexts<'_>> {
        (self.profile.compression).then_some(Contexts::Node(&self.declaration))
    }

    /// Encodes one reading alone, as a node of this profile does.
    fn packet_len(&self, entry: Entry<'_>) -> Option<usize> {
        if self.profile.uses_batches() {
            return self.batch_len(&[entry]);
        }
        let (data, packet) = (&mut [0; MAX_PACKET], &mut [0; MAX_PACKET]);
        let reading = Reading::from_entry(&entry, &self.declaration, self.profile)?;
        let data = reading.emit(self.profile.signer(), data).ok()?;
        Some(lowpan::emit_data(data, self.contexts(), packet).ok()?.len())
    }

    fn batch_len(&self, entries: &[Entry<'_>]) -> Option<usize> {
        let buffer = &mut [0; 2 * MAX_PACKET];
        let mut batch = ReadingBatch::new(buffer);
        (entries
            .iter()
            .all(|entry| batch.push(&self.declaration, entry)))
        .then_some(())?;
        Some(batch.finish().ok()?.len())
    }

    fn interest_len(&self) -> Option<usize> {
        let name = StreamName::of(&self.declaration, STREAM)?
            .reading_name(READING_NUMBER)
            .ok()?;
        let mut interest = Interest::new(name.as_name());
        // A gateway leaves the nonce out of a compressed Interest.
        interest.nonce = (!self.profile.compression).then(Default::default);
        let buffer = &mut [0; MAX_PACKET];
        Some(
            lowpan::emit_interest(&interest, self.contexts(), buffer)
                .ok()?
                .len(),
        )
    }

    fn health_value(&self) -> Option<Vec<u8>> {
        let stream = |name, interval, next| StreamHealth {
            name,
            mode: Mode::Push,
            interval,
            first: 0,
            oldest: 0,
            next,
            absent: 0..0,
        };
        let streams = [
            stream(label("temp"), INTERVAL, READING_NUMBER),
            stream(label(HEALTH_STREAM), HEALTH_REPORT_INTERVAL, REPORT_NUMBER),
        ];
        let health = NodeHealth {
            boot: 1,
            uptime: INTERVAL * READING_NUMBER.into(),
            supply_mv: Some(3300),
            airtime: Duration::from_secs(36),
            allocation: Some(GtsAllocation::NONE),
            streams: streams.into_iter().collect(),
            ..NodeHealth::default()
        };
        Some(health.emit(&mut [0; NodeHealth::MAX_LEN]).ok()?.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admission_allows_for_a_typical_reading_of_any_length() {
        for (profile, signs) in [
            (Profile::DEFAULT, false),
            (Profile::DEFAULT, true),
            (Profile::PAPER, false),
        ] {
            for size in [0, 4, 200, 300, MAX_VALUE as u16] {
                let load = Load {
                    mode: Mode::Push,
                    interval: INTERVAL,
                    size,
                };
                let load = if signs { load.signed() } else { load };
                let typical = PacketSizes::new(&profile, size, signs).reading;
                let spare = load.packet_len(&profile).checked_sub(typical);
                assert!(matches!(spare, Some(0..=12)), "{spare:?} for {size} bytes");
            }
        }
    }

    #[test]
    fn admission_allows_exactly_for_the_largest_number_with_a_length() {
        let node = TypicalNode::new(&Profile::DEFAULT, 300, false);
        // A value that is shorter than declared carries its length.
        let (size, value) = (200, [0; 200]);
        let load = Load {
            mode: Mode::Push,
            interval: INTERVAL,
            size,
        };
        let entry = Entry {
            number: u32::MAX,
            ..node.entry(STREAM, READING_NUMBER, &value)
        };
        assert_eq!(
            node.packet_len(entry),
            Some(load.packet_len(&Profile::DEFAULT))
        );
    }
}
