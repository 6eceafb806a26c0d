//! Writes pcap files. They are little-endian with microsecond times on every machine, so that the
//! same run gives the same bytes.

use std::io::{self, Write};

use micros::Duration;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriteError, PcapWriter};
use pcap_file::{DataLink, Endianness};

use crate::Record;

/// Writes frames to a pcap file.
pub struct Writer<W: Write>(PcapWriter<W>);

impl<W: Write> Writer<W> {
    /// Starts a capture of IEEE 802.15.4 frames, for [`Writer::write`].
    pub fn new(file: W) -> io::Result<Self> {
        Self::start(file, DataLink::IEEE802_15_4_TAP)
    }

    /// Starts a capture of LoRaWAN frames, for [`Writer::write_lorawan`].
    pub fn lorawan(file: W) -> io::Result<Self> {
        Self::start(file, DataLink::LORATAP)
    }

    fn start(file: W, datalink: DataLink) -> io::Result<Self> {
        let header = PcapHeader {
            datalink,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        PcapWriter::with_header(file, header)
            .map(Self)
            .map_err(to_io_error)
    }

    /// Appends an IEEE 802.15.4 frame.
    pub fn write(&mut self, record: Record<'_>) -> io::Result<()> {
        self.write_packet(record.start, record.to_wpan_tap())
    }

    /// Appends a LoRaWAN frame.
    pub fn write_lorawan(&mut self, record: Record<'_>, spreading_factor: u8) -> io::Result<()> {
        self.write_packet(record.start, record.to_lora_tap(spreading_factor))
    }

    /// Flushes the underlying file.
    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(to_io_error)
    }

    fn write_packet(&mut self, start: Duration, bytes: Vec<u8>) -> io::Result<()> {
        let packet = PcapPacket::new(start.into(), bytes.len() as u32, bytes);
        let written = self.0.write_packet(&packet.map_err(io::Error::other)?);
        written.map(drop).map_err(to_io_error)
    }
}

fn to_io_error(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(error) | PcapWriteError::FieldWriteFailed(_, error) => error,
        other => io::Error::other(other),
    }
}
