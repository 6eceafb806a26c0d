//! The values of the `health` stream. A later release may add fields at the end.

use core::ops::Range;

use dsme_lora::{GtsAllocation, SuperframeConfig};
use micros::Duration;

use crate::bytes::{Reader, Writer};
use crate::{Error, Label, Mode, RefusedNodes, StreamId};

/// The first octet tells the reports apart, and is their version.
const NODE_V1: u8 = 0x01;
const PREVIOUS_V1: u8 = 0x02;
const GATEWAY_V1: u8 = 0x81;

/// Why a board last started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetCause {
    #[default]
    Unknown,
    PowerOn,
    Pin,
    Watchdog,
    Software,
    Panic,
    Lockup,
}

impl ResetCause {
    const ALL: [(Self, &'static str); 7] = [
        (Self::Unknown, "unknown"),
        (Self::PowerOn, "power-on"),
        (Self::Pin, "reset pin"),
        (Self::Watchdog, "watchdog"),
        (Self::Software, "software"),
        (Self::Panic, "panic"),
        (Self::Lockup, "lock-up"),
    ];

    pub fn as_str(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let known = Self::ALL.get(usize::from(reader.byte()?));
        Ok(known.map_or(Self::Unknown, |&(cause, _)| cause))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamHealth {
    pub name: Label,
    pub mode: Mode,
    pub interval: Duration,
    /// The node has used every number from `first` to before `next`.
    pub first: u32,
    /// Its log has overwritten those before this.
    pub oldest: u32,
    pub next: u32,
    /// Numbers that it was asked to resend and could not find; usually empty.
    pub absent: Range<u32>,
}

/// A node's report. Counts run from its last boot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeHealth {
    /// How many times it has started.
    pub boot: u32,
    pub uptime: Duration,
    pub reset_cause: ResetCause,
    pub supply_mv: Option<u16>,
    pub missed_beacons: u32,
    pub sensor_failures: u32,
    /// Readings that no gateway has acknowledged.
    pub backlog: u32,
    /// Time spent transmitting.
    pub airtime: Duration,
    pub allocation: Option<GtsAllocation>,
    /// The health stream is the last.
    pub streams: heapless::Vec<StreamHealth, { StreamId::COUNT }>,
    /// Writes and erases that did not read back, and bad bits that were corrected.
    pub flash_faults: u32,
    /// The report closes a [former declaration](crate::former). Its name and streams are not the
    /// node's present ones, although its counts are.
    pub is_previous: bool,
}

impl NodeHealth {
    /// The most that [`Health::emit`] writes.
    pub const MAX_LEN: usize = 85 + StreamId::COUNT * (Label::MAX_LEN + 37);

    /// [`Health::is_former`] of a report that has not been parsed.
    pub fn closes_previous(value: &[u8]) -> bool {
        value.first() == Some(&PREVIOUS_V1)
    }

    pub fn parse(value: &[u8]) -> Result<Self, Error> {
        let (reader, is_former) = (&mut Reader::new(value), Self::closes_previous(value));
        reader.version(if is_former { PREVIOUS_V1 } else { NODE_V1 })?;
        let mut health = Self {
            is_previous: is_former,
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

    pub fn emit<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let mut writer = Writer::new(buffer);
        writer
            .byte(if self.is_previous { PREVIOUS_V1 } else { NODE_V1 })
            .number(self.boot)
            .number(self.uptime.as_millis())
            .byte(self.reset_cause as u8)
            .optional(self.supply_mv)
            .number(self.missed_beacons)
            .number(self.sensor_failures)
            .number(self.backlog)
            .number(self.airtime.as_millis());
        match &self.allocation {
            Some(lease) => writer.counted(&lease.to_bytes()),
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

/// A report leaves the count out while it is zero.
fn read_flash_faults(reader: &mut Reader<'_>) -> Result<u32, Error> {
    match reader.rest() {
        [] => Ok(0),
        _ => reader.number(),
    }
}

/// A gateway's report. Its number is the minute since 1970, so that a blank spare repeats none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GatewayHealth {
    pub boot: u32,
    pub uptime: Duration,
    pub reset_cause: ResetCause,
    /// The time between reports.
    pub interval: Duration,
    /// Nodes that are registered.
    pub nodes: u32,
    /// Readings that the sink has not acknowledged.
    pub backlog: u32,
    /// Time spent transmitting since the boot, all of it in the 10 % sub-band.
    pub airtime: Duration,
    pub superframe: SuperframeConfig,
    /// The nodes that it has refused since its previous report.
    pub refused: RefusedNodes,
    /// Writes and erases that did not read back, and bad bits that were corrected.
    pub flash_faults: u32,
}

impl GatewayHealth {
    /// The most that [`GatewayHealth::emit`] writes.
    pub const MAX_LEN: usize = 71 + RefusedNodes::MAX_LEN;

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

    pub fn emit<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let orders = &self.superframe;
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
            .number(orders.symbol.as_micros())
            .put(&[orders.so, orders.mo, orders.bo])
            .put(&[orders.cap_reduction.into(), orders.spreading_factor])
            .byte(orders.secured.into());
        if !self.refused.as_bytes().is_empty() || self.flash_faults > 0 {
            writer.counted(self.refused.as_bytes());
        }
        if self.flash_faults > 0 {
            writer.number(self.flash_faults);
        }
        writer.finish()
    }
}
