//! Reads pcap files, and the pcapng files that Wireshark saves.

use std::io::{self, Chain, Cursor, ErrorKind, Read};

use pcap_file::DataLink;
use pcap_file::pcap::{PcapParser, PcapReadError, PcapReader};
use pcap_file::pcapng::blocks::block_common::Block;
use pcap_file::pcapng::{PcapNgReadError, PcapNgReader};

use crate::Record;

const PCAPNG_MAGIC: [u8; 4] = [0x0A, 0x0D, 0x0D, 0x0A];
/// The size limit of one record or block. A longer one is reported as [`ReadError::Truncated`].
const MAX_RECORD_BYTES: usize = 1 << 20;

/// Why a capture cannot be read. Each message is meant to follow the file's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The file is neither pcap nor pcapng.
    #[error(
        "it is not a pcap or pcapng file; give the air.pcap of `lora-icn sim --out`, or a file of \
         `lora-icn bridge --capture`, and unpack it first if it is compressed"
    )]
    NotPcap,
    /// The file holds the frames of a LoRaWAN simulation.
    #[error("it holds LoRaWAN frames; open it in Wireshark, which knows those")]
    LoRaWan,
    /// The file has this unsupported link type.
    #[error("its link type is {0}, not 283 (IEEE 802.15.4 TAP); open it in Wireshark")]
    LinkType(u32),
    /// The file ends in the middle of a record.
    #[error("it is cut short; copy it again once its writer has ended")]
    Truncated,
    /// A record's header is invalid.
    #[error("it is damaged, and the next frame cannot be found; copy or capture it again")]
    Damaged,
    /// The operating system reported an error.
    #[error("{0}; give a capture file that you can read")]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::Truncated,
            _ => Self::Io(error),
        }
    }
}

impl From<PcapReadError> for ReadError {
    fn from(error: PcapReadError) -> Self {
        match error {
            PcapReadError::Io(error) => error.into(),
            PcapReadError::Validation(_) => Self::Damaged,
        }
    }
}

impl From<PcapNgReadError> for ReadError {
    fn from(error: PcapNgReadError) -> Self {
        match error {
            PcapNgReadError::Io(error) => error.into(),
            _ => Self::Damaged,
        }
    }
}

enum Format<R: Read> {
    Pcap(PcapReader<R>),
    PcapNg(PcapNgReader<R>),
}

/// Reads IEEE 802.15.4 frames one at a time, so a capture may have any size or be a pipe.
pub struct Reader<R: Read> {
    format: Format<Chain<Cursor<[u8; 4]>, R>>,
    bytes: Vec<u8>,
}

impl<R: Read> Reader<R> {
    /// Detects the file's format and reads its header.
    pub fn new(mut file: R) -> Result<Self, ReadError> {
        let as_not_pcap = |error: ReadError| match error {
            ReadError::Io(_) => error,
            _ => ReadError::NotPcap,
        };
        let mut magic = [0; 4];
        (file.read_exact(&mut magic)).map_err(|error| as_not_pcap(error.into()))?;
        let file = Cursor::new(magic).chain(file);
        let format = if magic == PCAPNG_MAGIC {
            Format::PcapNg(PcapNgReader::with_capacity(file, MAX_RECORD_BYTES)?)
        } else {
            let reader = PcapReader::with_capacity(file, MAX_RECORD_BYTES);
            let reader = reader.map_err(|error| as_not_pcap(error.into()))?;
            check_link_type(reader.header().datalink)?;
            Format::Pcap(reader)
        };
        let bytes = Vec::new();
        Ok(Self { format, bytes })
    }

    /// Returns the next record, or `None` at the end of the file. A record whose TAP header is
    /// damaged is returned with an empty frame.
    pub fn read(&mut self) -> Result<Option<Record<'_>>, ReadError> {
        let start = loop {
            let (start, bytes) = match &mut self.format {
                Format::Pcap(reader) => match reader.next_packet().transpose()? {
                    Some(packet) => (packet.timestamp(), packet.into_data()),
                    None => return Ok(None),
                },
                Format::PcapNg(reader) => match reader.next_block().transpose()? {
                    Some((Block::EnhancedPacket(packet), _)) => (packet.timestamp, packet.data),
                    Some((Block::InterfaceDescription(interface), _)) => {
                        check_link_type(interface.linktype)?;
                        continue;
                    }
                    Some(_) => continue,
                    None => return Ok(None),
                },
            };
            self.bytes = bytes.into_owned();
            break start.into();
        };
        let empty = Record {
            start,
            frequency_hz: 0,
            rssi_dbm: None,
            frame: &[],
        };
        let record = Record::from_wpan_tap(start, &self.bytes);
        Ok(Some(record.unwrap_or(empty)))
    }
}

/// Returns the frames of a pcap file in memory, whatever its link type. The file may end in the
/// middle of a frame, as it does while it is being written.
pub fn raw_frames(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut state = PcapParser::new(file).ok();
    std::iter::from_fn(move || {
        let (rest, parser) = state.as_mut()?;
        let (after, packet) = parser.next_raw_packet(rest).ok()?;
        let record = &rest[..rest.len() - after.len()];
        *rest = after;
        Some(&record[record.len() - packet.data.len()..])
    })
}

fn check_link_type(link: DataLink) -> Result<(), ReadError> {
    match link {
        DataLink::IEEE802_15_4_TAP => Ok(()),
        DataLink::LORATAP => Err(ReadError::LoRaWan),
        other => Err(ReadError::LinkType(other.into())),
    }
}

#[cfg(test)]
mod tests {
    use micros::Duration;

    use super::*;
    use crate::Writer;

    #[test]
    fn raw_frames_end_before_a_frame_that_is_cut_short() {
        let records = [&b"first"[..], b"second"].map(|frame| Record {
            start: Duration::ZERO,
            frequency_hz: 868_000_000,
            rssi_dbm: None,
            frame,
        });
        let mut file = Vec::new();
        let mut writer = Writer::new(&mut file).unwrap();
        records.iter().for_each(|it| writer.write(*it).unwrap());
        let expected = records.map(Record::to_wpan_tap);
        assert_eq!(Vec::from_iter(raw_frames(&file)), expected);
        assert_eq!(
            Vec::from_iter(raw_frames(&file[..file.len() - 1])),
            expected[..1]
        );
        assert_eq!(raw_frames(&file[..10]).count(), 0);
    }
}
