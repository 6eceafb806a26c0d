//! The messages in which a gateway sends copies of its radio frames to a host, for packet capture.
//!
//! They travel in Ethernet frames with an EtherType of their own. `docs/reference/captures.md`
//! describes the bytes.

use micros::Instant;

use crate::ethernet::{Address, HEADER_LEN};

/// The first of the two EtherTypes that IEEE 802 reserves for local experiments.
const ETHER_TYPE: [u8; 2] = [0x88, 0xb5];
const VERSION: u8 = 1;

const REQUEST: u8 = 0;
const CLOCK: u8 = 1;
const SENT: u8 = 2;
const RECEIVED: u8 = 3;

/// The most bytes that a message takes in addition to its radio frame.
pub const OVERHEAD: usize = 20;

/// A time on a gateway's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GatewayTime {
    /// The gateway's epoch, which identifies the boot in which the clock started.
    pub epoch: u16,
    /// The time on that clock.
    pub at: Instant,
}

/// A copy of a radio frame that the gateway sent or received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CapturedFrame<'a> {
    /// When the frame started on the air.
    pub start: GatewayTime,
    /// A counter that rises by one with each frame, so a gap shows how many copies were dropped.
    pub serial: u16,
    /// The frequency of the frame's channel.
    pub frequency_hz: u32,
    /// The received signal strength, or `None` if the gateway sent the frame.
    pub rssi_dbm: Option<i16>,
    /// The frame's bytes.
    pub frame: &'a [u8],
}

/// A capture message between a host and a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// From the host: a request to copy every frame until the host's next hello.
    Request,
    /// From the gateway: its current time, in answer to each request.
    Clock(GatewayTime),
    /// From the gateway: a copy of one frame.
    Frame(CapturedFrame<'a>),
}

impl<'a> Message<'a> {
    /// Parses a message. Returns `None` if it is malformed or from a newer release.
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

    /// Encodes the message, and passes the bytes to `put` in pieces.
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

/// Builds the Ethernet header of a capture message, which is always broadcast.
pub(crate) fn header(source: Address) -> [u8; HEADER_LEN] {
    let mut header = [0xff; HEADER_LEN];
    header[6..12].copy_from_slice(&source);
    header[12..].copy_from_slice(&ETHER_TYPE);
    header
}

/// Whether an Ethernet frame has the EtherType of capture messages.
pub(crate) fn is_capture_frame(frame: &[u8]) -> bool {
    frame.get(12..HEADER_LEN) == Some(&ETHER_TYPE)
}
