//! Making readings: from a sensor, and about the node itself.

use core::ops::Range;

use dsme_lora::Band;
use icn_dsme::{HEALTH, Health, MAX_VALUE, Mode, ResetCause, Stamp, StreamHealth, StreamId};
use micros::{Duration, Instant, count};

use crate::link::Context;
use crate::log::Log;
use crate::{Counters, Event};

/// Between health reports. Each costs about one frame.
const REPORT_INTERVAL: Duration = Duration::from_secs(3600);

/// Without custody, the backlog stands for a MAC queue in RAM. A reading past it is never sent.
const QUEUE: u32 = 16;

#[derive(Debug)]
pub(crate) struct Recorder {
    booted: Instant,
    reset_cause: ResetCause,
    report_due: Instant,
    /// Readings of this boot lack UTC, and no report has since tied uptime to it.
    lacks_utc: bool,
    /// What the last repair could not find.
    absent: Option<(StreamId, Range<u32>)>,
}

impl Recorder {
    pub(crate) fn new(booted: Instant, reset_cause: ResetCause) -> Self {
        Self {
            booted,
            reset_cause,
            report_due: booted + REPORT_INTERVAL,
            lacks_utc: false,
            absent: None,
        }
    }

    pub(crate) fn report_soon(&mut self) {
        self.report_due = Instant::ZERO;
    }

    pub(crate) fn report_absent(&mut self, stream: StreamId, numbers: Range<u32>) {
        self.absent = Some((stream, numbers));
        self.report_soon();
    }

    pub(crate) fn report_due(&self, cx: &mut Context<'_>) -> Instant {
        let now = cx.now;
        if !cx.profile.custody {
            Instant::NEVER
        } else if self.lacks_utc && cx.mac(|mac| mac.utc(now)).is_some() {
            now
        } else {
            self.report_due
        }
    }

    /// Samples a stream and starts to log the value. The log must be ready.
    #[inline(never)]
    pub(crate) fn sample(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        id: StreamId,
        counters: &mut Counters,
    ) -> bool {
        let Some(load) = cx.declaration.stream(id).map(|stream| stream.load) else {
            return false;
        };
        let is_push = load.mode == Mode::Push;
        let to_send = cx.profile.custody || (is_push && log.backlog() < QUEUE);
        let stream = id.index();
        let buffer = &mut [0; MAX_VALUE][..load.size.into()];
        let length = cx.port.sensor(stream).sample(buffer);
        let value = length.ok().and_then(|length| buffer.get(..length));
        let stamp = self.stamp(cx, log);
        let Some(number) = value.and_then(|value| log.append(id, stamp, value, to_send)) else {
            count(&mut counters.sensor_failures);
            cx.port.event(Event::SensorFailed { stream });
            return false;
        };
        count(&mut counters.sampled);
        if is_push && !to_send {
            count(&mut counters.queue_overflows);
        }
        cx.port.event(Event::Sampled { stream, number });
        true
    }

    /// Starts to log a health report. The log must be ready.
    #[inline(never)]
    pub(crate) fn report(&mut self, cx: &mut Context<'_>, log: &mut Log, counters: &Counters) {
        let now = cx.now;
        let (missed_beacons, airtime, lease) = cx.mac(|mac| {
            let used = |band| mac.airtime(band, now).used;
            let airtime = used(Band::Common) + used(Band::Uplink);
            (mac.counters().missed_beacons, airtime, mac.lease())
        });
        let mut health = Health {
            boot: log.state().boot,
            uptime: now - self.booted,
            reset_cause: self.reset_cause,
            supply_mv: cx.port.supply_mv(),
            missed_beacons,
            sensor_failures: counters.sensor_failures,
            backlog: log.backlog(),
            airtime,
            lease,
            streams: heapless::Vec::new(),
        };
        for id in cx.declaration.ids() {
            let load = cx.declaration.stream(id).map(|stream| stream.load);
            let absent = self.absent.take_if(|(stream, _)| *stream == id);
            if let Ok(name) = cx.declaration.stream_name(id).unwrap_or(HEALTH).parse() {
                let _ = health.streams.push(StreamHealth {
                    name,
                    mode: load.map_or(Mode::Push, |load| load.mode),
                    interval: load.map_or(REPORT_INTERVAL, |load| load.interval),
                    first: log.numbering(id).first,
                    oldest: log.oldest(cx.port, id),
                    next: log.numbering(id).next,
                    absent: absent.map_or(0..0, |(_, numbers)| numbers),
                });
            }
        }
        self.lacks_utc = false;
        self.report_due = now + REPORT_INTERVAL;
        let stamp = self.stamp(cx, log);
        if let Ok(value) = health.emit(&mut [0; Health::MAX]) {
            log.append(StreamId::HEALTH, stamp, value, true);
        }
    }

    fn stamp(&mut self, cx: &mut Context<'_>, log: &Log) -> Option<Stamp> {
        let now = cx.now;
        cx.profile.custody.then(|| {
            let utc = cx.mac(|mac| mac.utc(now));
            self.lacks_utc |= utc.is_none();
            let (boot, uptime) = (log.state().boot, now - self.booted);
            utc.map_or(Stamp::Local { boot, uptime }, Stamp::Utc)
        })
    }
}
