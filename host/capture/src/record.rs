//! A captured frame, and the link-layer headers that precede it in a capture file.

use micros::Duration;

// The TLV types of the IEEE 802.15.4 TAP header.
const FCS_TYPE: u16 = 0;
const SIGNAL_DBM: u16 = 1;
const FREQUENCY_KHZ: u16 = 11;

/// The value of [`FCS_TYPE`] that selects a 16-bit FCS.
const CRC_16: u8 = 1;

/// One frame on the air, with its time and radio parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// When the transmission began, counted from the start of a simulation or else from 1970.
    pub start: Duration,
    /// The carrier frequency, or zero if the capture does not record it.
    pub frequency_hz: u32,
    /// The signal strength, which is known only for a frame that was captured by its receiver.
    pub rssi_dbm: Option<i16>,
    /// The IEEE 802.15.4 frame, including its FCS.
    pub frame: &'a [u8],
}

impl<'a> Record<'a> {
    /// Encodes the frame behind an IEEE 802.15.4 TAP header, which consists of version 0, the
    /// header's length, and TLVs that are padded to four bytes.
    pub(crate) fn to_wpan_tap(self) -> Vec<u8> {
        let mut bytes = vec![0; 4];
        let mut put = |kind: u16, value: &[u8]| {
            bytes.extend([kind, value.len() as u16].map(u16::to_le_bytes).concat());
            bytes.extend(value);
            bytes.resize(bytes.len().next_multiple_of(4), 0);
        };
        let khz = (f64::from(self.frequency_hz) / 1e3) as f32;
        put(FCS_TYPE, &[CRC_16]);
        put(FREQUENCY_KHZ, &khz.to_le_bytes());
        if let Some(dbm) = self.rssi_dbm {
            put(SIGNAL_DBM, &f32::from(dbm).to_le_bytes());
        }
        bytes[2] = bytes.len() as u8;
        bytes.extend(self.frame);
        bytes
    }

    /// Decodes a frame behind an IEEE 802.15.4 TAP header. Unknown TLVs are skipped.
    pub(crate) fn from_wpan_tap(start: Duration, bytes: &'a [u8]) -> Option<Self> {
        let &[0, _, low, high] = bytes.first_chunk()? else {
            return None;
        };
        let (header, frame) = bytes.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        let mut record = Self {
            start,
            frequency_hz: 0,
            rssi_dbm: None,
            frame,
        };
        let mut tlvs = header.get(4..)?;
        while let Some((&[a, b, c, d], rest)) = tlvs.split_first_chunk() {
            let len = usize::from(u16::from_le_bytes([c, d]));
            let float = rest.get(..len)?.try_into().map(f32::from_le_bytes);
            match (u16::from_le_bytes([a, b]), float) {
                (FREQUENCY_KHZ, Ok(khz)) => record.frequency_hz = (f64::from(khz) * 1e3) as u32,
                (SIGNAL_DBM, Ok(dbm)) => record.rssi_dbm = Some(dbm as i16),
                _ => {}
            }
            tlvs = rest.get(len.next_multiple_of(4)..)?;
        }
        Some(record)
    }

    /// Encodes the frame behind a LoRaTap header of version 0, with the signal strengths left at
    /// zero.
    pub(crate) fn to_lora_tap(self, spreading_factor: u8) -> Vec<u8> {
        const START: [u8; 4] = [0, 0, 0, 15];
        const BANDWIDTH_125_KHZ: u8 = 1;
        const PUBLIC_SYNC_WORD: u8 = 0x34;
        [
            &START[..],
            &self.frequency_hz.to_be_bytes(),
            &[BANDWIDTH_125_KHZ, spreading_factor],
            &[0, 0, 0, 0, PUBLIC_SYNC_WORD],
            self.frame,
        ]
        .concat()
    }
}
