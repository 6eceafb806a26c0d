//! Copies of a gateway's radio frames, which it sends to a host that asks for them.
//!
//! They travel in Ethernet frames of their own EtherType. `docs/captures.md` has the bytes.

use micros::Instant;

use crate::ethernet::{Address, HEADER_LEN};

/// The first of IEEE 802's two EtherTypes for local experiments.
const ETHER_TYPE: [u8; 2] = [0x88, 0xb5];
const VERSION: u8 = 1;

const REQUEST: u8 = 0;
const CLOCK: u8 = 1;
const SENT: u8 = 2;
const RECEIVED: u8 = 3;

/// The most that a message takes besides its frame.
pub const OVERHEAD: usize = 20;

/// A time on the clock of one start of a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GatewayTime {
    pub epoch: u16,
    pub at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CapturedFrame<'a> {
    pub start: GatewayTime,
    /// Rises by one with each frame, so a gap shows how many copies were dropped.
    pub serial: u16,
    pub frequency_hz: u32,
    /// None if the gateway sent the frame.
    pub rssi_dbm: Option<i16>,
    pub frame: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// From the host: copy every frame until my next hello.
    Request,
    /// The answer to each request.
    Clock(GatewayTime),
    Frame(CapturedFrame<'a>),
}

impl<'a> Message<'a> {
    /// None if it is malformed, or from a newer release.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [VERSION, kind, rest @ ..] = bytes else {
            return None;
        };
        if *kind == REQUEST {
            return Some(Self::Request);
        }
        let rest = &mut &*rest;
        let start = GatewayTime {
            epoch: u16::from_be_bytes(take(rest)?),
            at: Instant::from_micros(u64::from_be_bytes(take(rest)?)),
        };
        if *kind == CLOCK {
            return Some(Self::Clock(start));
        }
        Some(Self::Frame(CapturedFrame {
            start,
            serial: u16::from_be_bytes(take(rest)?),
            frequency_hz: u32::from_be_bytes(take(rest)?),
            rssi_dbm: match *kind {
                SENT => None,
                RECEIVED => Some(i16::from_be_bytes(take(rest)?)),
                _ => return None,
            },
            frame: rest,
        }))
    }

    /// Gives its bytes to `put`, in pieces.
    pub fn emit(&self, put: &mut dyn FnMut(&[u8])) {
        let (kind, time) = match self {
            Self::Request => return put(&[VERSION, REQUEST]),
            Self::Clock(time) => (CLOCK, time),
            Self::Frame(copy) => (copy.rssi_dbm.map_or(SENT, |_| RECEIVED), &copy.start),
        };
        put(&[VERSION, kind]);
        put(&time.epoch.to_be_bytes());
        put(&time.at.as_micros().to_be_bytes());
        if let Self::Frame(copy) = self {
            put(&copy.serial.to_be_bytes());
            put(&copy.frequency_hz.to_be_bytes());
            if let Some(dbm) = copy.rssi_dbm {
                put(&dbm.to_be_bytes());
            }
            put(copy.frame);
        }
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

pub(crate) fn header(source: Address) -> [u8; HEADER_LEN] {
    let mut header = [0xff; HEADER_LEN];
    header[6..12].copy_from_slice(&source);
    header[12..].copy_from_slice(&ETHER_TYPE);
    header
}

pub(crate) fn is_capture_frame(frame: &[u8]) -> bool {
    frame.get(12..HEADER_LEN) == Some(&ETHER_TYPE)
}
