//! The reports that nodes and gateways publish in their `health` stream.
//!
//! A later release may add fields at the end, so the parsers ignore trailing bytes.

use core::ops::Range;

use dsme_lora::{GtsAllocation, SuperframeConfig};
use micros::Duration;

use crate::bytes::{Reader, Writer};
use crate::{Error, Label, Mode, RefusedNodes, StreamId};

// The first octet of a report gives both its kind and its version.
const NODE_V1: u8 = 0x01;
const PREVIOUS_V1: u8 = 0x02;
const GATEWAY_V1: u8 = 0x81;

/// Why a board last started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetCause {
    /// The board cannot tell, or the code is from a later release.
    #[default]
    Unknown,
    /// Power was applied.
    PowerOn,
    /// The reset pin was pulled.
    Pin,
    /// The watchdog timer expired.
    Watchdog,
    /// The firmware requested the reset.
    Software,
    /// The firmware panicked.
    Panic,
    /// The processor locked up after a fault that it could not handle.
    Lockup,
}

impl ResetCause {
    /// Every cause with its text, in the order of the codes.
    const ALL: [(Self, &'static str); 7] = [
        (Self::Unknown, "unknown"),
        (Self::PowerOn, "power-on"),
        (Self::Pin, "reset pin"),
        (Self::Watchdog, "watchdog"),
        (Self::Software, "software"),
        (Self::Panic, "panic"),
        (Self::Lockup, "lock-up"),
    ];

    /// Returns the cause as text for an operator.
    pub fn as_str(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let known = Self::ALL.get(usize::from(reader.byte()?));
        Ok(known.map_or(Self::Unknown, |&(cause, _)| cause))
    }
}

/// The state of one stream in a node's report. The sink finds missing readings from these numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamHealth {
    /// The stream's name.
    pub name: Label,
    /// Whether the stream is pushed or pulled.
    pub mode: Mode,
    /// The declared time between readings.
    pub interval: Duration,
    /// The first number that the node has used. It has used every number from here to `next - 1`.
    pub first: u32,
    /// The oldest number that is still in the node's log.
    pub oldest: u32,
    /// The number that the next reading will have.
    pub next: u32,
    /// Numbers that the node was asked to resend and could not find. The range is usually empty.
    pub absent: Range<u32>,
}

/// A node's health report. Counts start from zero at each boot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeHealth {
    /// How many times the node has started.
    pub boot: u32,
    /// The time since the last boot.
    pub uptime: Duration,
    /// The cause of the last boot.
    pub reset_cause: ResetCause,
    /// The supply voltage in millivolts, if the board measures it.
    pub supply_mv: Option<u16>,
    /// How many beacons the node listened for and did not receive.
    pub missed_beacons: u32,
    /// How many times a sensor failed to give a value.
    pub sensor_failures: u32,
    /// How many readings no gateway has acknowledged yet.
    pub backlog: u32,
    /// The time spent transmitting.
    pub airtime: Duration,
    /// The node's slots, if it has any.
    pub allocation: Option<GtsAllocation>,
    /// The state of each stream, with the health stream last.
    pub streams: heapless::Vec<StreamHealth, { StreamId::COUNT }>,
    /// How many flash writes and erases failed verification, plus how many bad bits were corrected.
    pub flash_faults: u32,
    /// Whether this is the last report of a [previous declaration](crate::previous). Its name and
    /// streams are then the previous ones, while its counts are current.
    pub is_previous: bool,
}

impl NodeHealth {
    /// The most bytes that [`NodeHealth::emit`] writes.
    pub const MAX_LEN: usize = 85 + StreamId::COUNT * (Label::MAX_LEN + 37);

    /// Returns [`NodeHealth::is_previous`] of an encoded report without parsing all of it.
    pub fn closes_previous(value: &[u8]) -> bool {
        value.first() == Some(&PREVIOUS_V1)
    }

    /// Parses the value of a node's health reading.
    pub fn parse(value: &[u8]) -> Result<Self, Error> {
        let (reader, is_previous) = (&mut Reader::new(value), Self::closes_previous(value));
        reader.version(if is_previous { PREVIOUS_V1 } else { NODE_V1 })?;
        let mut health = Self {
            is_previous,
            flash_faults: 0,
            boot: reader.number()?,
            uptime: Duration::from_millis(reader.number()?),
            reset_cause: ResetCause::read(reader)?,
            supply_mv: reader.optional()?,
            missed_beacons: reader.number()?,
            sensor_failures: reader.number()?,
            backlog: reader.number()?,
            airtime: Duration::from_millis(reader.number()?),
            allocation: GtsAllocation::from_bytes(reader.counted()?),
            streams: heapless::Vec::new(),
        };
        for _ in 0..reader.byte()? {
            let stream = StreamHealth {
                name: Label::from_bytes(reader.counted()?)?,
                mode: Mode::read(reader)?,
                interval: Duration::from_millis(reader.number()?),
                first: reader.number()?,
                oldest: reader.number()?,
                next: reader.number()?,
                absent: reader.number()?..reader.number()?,
            };
            health.streams.push(stream).map_err(|_| Error::Malformed)?;
        }
        health.flash_faults = read_flash_faults(reader)?;
        Ok(health)
    }

    /// Encodes the report as the value of a reading.
    pub fn emit<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let mut writer = Writer::new(buffer);
        writer
            .byte(if self.is_previous {
                PREVIOUS_V1
            } else {
                NODE_V1
            })
            .number(self.boot)
            .number(self.uptime.as_millis())
            .byte(self.reset_cause as u8)
            .optional(self.supply_mv)
            .number(self.missed_beacons)
            .number(self.sensor_failures)
            .number(self.backlog)
            .number(self.airtime.as_millis());
        match &self.allocation {
            Some(allocation) => writer.counted(&allocation.to_bytes()),
            None => writer.counted(&[]),
        };
        writer.byte(self.streams.len() as u8);
        for stream in &self.streams {
            writer
                .counted(stream.name.as_bytes())
                .byte(stream.mode as u8)
                .number(stream.interval.as_millis());
            let Range { start, end } = stream.absent;
            for number in [stream.first, stream.oldest, stream.next, start, end] {
                writer.number(number);
            }
        }
        if self.flash_faults > 0 {
            writer.number(self.flash_faults);
        }
        writer.finish()
    }
}

/// Reads the optional last field of a report, which is omitted while it is zero.
fn read_flash_faults(reader: &mut Reader<'_>) -> Result<u32, Error> {
    match reader.rest() {
        [] => Ok(0),
        _ => reader.number(),
    }
}

/// A gateway's health report.
///
/// Its reading number is the minute since 1970, so that a replacement gateway with blank flash
/// repeats no number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GatewayHealth {
    /// How many times the gateway has started.
    pub boot: u32,
    /// The time since the last boot.
    pub uptime: Duration,
    /// The cause of the last boot.
    pub reset_cause: ResetCause,
    /// The time between reports.
    pub interval: Duration,
    /// How many nodes are registered.
    pub nodes: u32,
    /// How many readings the sink has not acknowledged yet.
    pub backlog: u32,
    /// The time spent transmitting since the last boot, all of it in the 10 % sub-band.
    pub airtime: Duration,
    /// The schedule that the gateway announces in its beacons.
    pub superframe: SuperframeConfig,
    /// The nodes that the gateway has refused since its last report.
    pub refused: RefusedNodes,
    /// How many flash writes and erases failed verification, plus how many bad bits were corrected.
    pub flash_faults: u32,
}

impl GatewayHealth {
    /// The most bytes that [`GatewayHealth::emit`] writes.
    pub const MAX_LEN: usize = 71 + RefusedNodes::MAX_LEN;

    /// Parses the value of a gateway's health reading.
    pub fn parse(value: &[u8]) -> Result<Self, Error> {
        let reader = &mut Reader::new(value);
        reader.version(GATEWAY_V1)?;
        Ok(Self {
            boot: reader.number()?,
            uptime: Duration::from_millis(reader.number()?),
            reset_cause: ResetCause::read(reader)?,
            interval: Duration::from_millis(reader.number()?),
            nodes: reader.number()?,
            backlog: reader.number()?,
            airtime: Duration::from_millis(reader.number()?),
            superframe: SuperframeConfig {
                symbol: Duration::from_micros(reader.number()?),
                so: reader.byte()?,
                mo: reader.byte()?,
                bo: reader.byte()?,
                cap_reduction: reader.byte()? != 0,
                spreading_factor: reader.byte()?,
                secured: reader.byte()? != 0,
            },
            refused: RefusedNodes::read(reader)?,
            flash_faults: read_flash_faults(reader)?,
        })
    }

    /// Encodes the report as the value of a reading.
    pub fn emit<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let superframe = &self.superframe;
        let mut writer = Writer::new(buffer);
        writer
            .byte(GATEWAY_V1)
            .number(self.boot)
            .number(self.uptime.as_millis())
            .byte(self.reset_cause as u8)
            .number(self.interval.as_millis())
            .number(self.nodes)
            .number(self.backlog)
            .number(self.airtime.as_millis())
            .number(superframe.symbol.as_micros())
            .put(&[superframe.so, superframe.mo, superframe.bo])
            .put(&[superframe.cap_reduction.into(), superframe.spreading_factor])
            .byte(superframe.secured.into());
        if !self.refused.as_bytes().is_empty() || self.flash_faults > 0 {
            writer.counted(self.refused.as_bytes());
        }
        if self.flash_faults > 0 {
            writer.number(self.flash_faults);
        }
        writer.finish()
    }
}
