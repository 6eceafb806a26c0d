//! Creates readings, from sensor samples and health reports, and appends them to the log.

use core::ops::Range;

use dsme_lora::Band;
use icn_dsme::{
    HEALTH_REPORT_INTERVAL, HEALTH_STREAM, MAX_VALUE, Mode, NodeHealth, ResetCause, StreamHealth,
    StreamId, Timestamp,
};
use micros::{Duration, Instant, count};

use crate::context::Context;
use crate::storage::{Log, ReadingRecord, Scope};
use crate::{Counters, Event};

/// If this many health reports are still unsent, a boot's first report is delayed by
/// [`REPORT_DELAY`]. A node in a restart loop would otherwise overwrite its readings with reports.
const MAX_WAITING_REPORTS: usize = 4;
const REPORT_DELAY: Duration = Duration::from_secs(600);

/// Without custody, the backlog imitates a MAC queue in RAM that holds this many readings. A
/// reading that does not fit is logged but never pushed.
const MAX_QUEUE_WITHOUT_CUSTODY: u32 = 16;

/// Timestamps and logs readings, and decides when a health report is due.
#[derive(Debug)]
pub(crate) struct Recorder {
    booted: Instant,
    reset_cause: ResetCause,
    report_due: Instant,
    /// Whether this boot has logged readings without UTC since its last report. The collector can
    /// date them once a report gives both uptime and UTC.
    lacks_utc: bool,
    /// A range that the collector asked for and the log did not have. The next report includes it.
    absent: Option<(StreamId, Range<u32>)>,
}

impl Recorder {
    pub(crate) fn new(booted: Instant, reset_cause: ResetCause) -> Self {
        Self {
            booted,
            reset_cause,
            report_due: booted + HEALTH_REPORT_INTERVAL,
            lacks_utc: false,
            absent: None,
        }
    }

    /// Schedules a health report after a registration. `is_first` is set for the first registration
    /// of this boot.
    pub(crate) fn handle_registered(&mut self, cx: &Context<'_>, log: &Log, is_first: bool) {
        let is_report = |found: &ReadingRecord| found.stream == StreamId::HEALTH;
        let reports = log.unsent(cx.platform).filter(is_report);
        let due = match (reports.take(MAX_WAITING_REPORTS).count(), is_first) {
            (MAX_WAITING_REPORTS, true) => cx.now + REPORT_DELAY,
            (0, _) | (_, true) => Instant::ZERO,
            // A report is already waiting to be sent. Another would only take a slot from readings.
            _ => return,
        };
        self.report_due = self.report_due.min(due);
    }

    /// Schedules a report which tells the collector that the log does not have these readings.
    pub(crate) fn report_absent(&mut self, log: &Log, (stream, numbers): (StreamId, Range<u32>)) {
        // Numbers below the stream's first belong to a previous format. The log may still have
        // those readings, so they are not reported as absent.
        let first = log.numbering(stream).first;
        self.absent = Some((stream, numbers.start.max(first)..numbers.end.max(first)));
        self.report_due = Instant::ZERO;
    }

    /// Returns when the next health report is due. There are no reports without custody.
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

    /// Samples a stream and starts to log the value. Returns false if the sample failed.
    /// [`Log::can_append`] must be true.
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
        let to_send = cx.profile.custody || (is_push && log.backlog() < MAX_QUEUE_WITHOUT_CUSTODY);
        let stream = id.index();
        let buffer = &mut [0; MAX_VALUE][..load.size.into()];
        let length = cx.platform.sensor(stream).sample(buffer);
        let value = length.ok().and_then(|length| buffer.get(..length));
        let timestamp = self.timestamp(cx, log);
        let Some(number) =
            value.and_then(|value| log.append((Scope::Current, id), timestamp, value, to_send))
        else {
            count(&mut counters.sensor_failures);
            cx.platform.handle_event(Event::SensorFailed { stream });
            return false;
        };
        count(&mut counters.sampled);
        if is_push && !to_send {
            count(&mut counters.queue_overflows);
        }
        cx.platform.handle_event(Event::Sampled { stream, number });
        true
    }

    /// Starts to log a health report. [`Log::can_append`] must be true.
    pub(crate) fn report(&mut self, cx: &mut Context<'_>, log: &mut Log, counters: &Counters) {
        (self.lacks_utc, self.report_due) = (false, cx.now + HEALTH_REPORT_INTERVAL);
        let absent = self.absent.take();
        self.log_report(cx, log, Scope::Current, absent, counters);
    }

    /// Starts to log the report that closes the open previous declaration, and returns its number.
    /// The report stays out of the backlog, since it must be sent under that declaration.
    /// [`Log::can_append`] must be true.
    pub(crate) fn report_previous(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        absent: Option<(StreamId, Range<u32>)>,
        counters: &Counters,
    ) -> Option<u32> {
        self.log_report(cx, log, Scope::Previous, absent, counters)
    }

    #[inline(never)]
    fn log_report(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        scope: Scope,
        mut absent: Option<(StreamId, Range<u32>)>,
        counters: &Counters,
    ) -> Option<u32> {
        let now = cx.now;
        let (missed_beacons, airtime, allocation) = cx.mac(|mac| {
            let used = |band| mac.duty_status(band, now).used;
            let airtime = used(Band::Common) + used(Band::Uplink);
            (mac.counters().missed_beacons, airtime, mac.allocation())
        });
        let mut health = NodeHealth {
            boot: log.state().boot,
            uptime: now - self.booted,
            reset_cause: self.reset_cause,
            supply_mv: cx.platform.supply_mv(),
            missed_beacons,
            sensor_failures: counters.sensor_failures,
            backlog: log.backlog() + log.previous().map_or(0, |_| log.previous_backlog()),
            flash_faults: counters.flash_faults,
            is_previous: scope == Scope::Previous,
            airtime,
            allocation,
            streams: heapless::Vec::new(),
        };
        let declaration = match scope {
            Scope::Current => cx.declaration,
            Scope::Previous => log.previous()?.declaration.as_ref()?,
        };
        for id in declaration.ids() {
            let load = declaration.stream(id).map(|stream| stream.load);
            let absent = absent.take_if(|(stream, _)| *stream == id);
            let numbering = log.numbering_in(scope, id);
            if let Ok(name) = declaration.stream_name(id).unwrap_or(HEALTH_STREAM).parse()
                && numbering.tag != 0
            {
                let _ = health.streams.push(StreamHealth {
                    name,
                    mode: load.map_or(Mode::Push, |load| load.mode),
                    interval: load.map_or(HEALTH_REPORT_INTERVAL, |load| load.interval),
                    first: numbering.first,
                    oldest: log.oldest(cx.platform, scope, id),
                    next: numbering.next,
                    absent: absent.map_or(0..0, |(_, numbers)| numbers),
                });
            }
        }
        let (timestamp, buffer) = (self.timestamp(cx, log), &mut [0; NodeHealth::MAX_LEN]);
        let value = health.emit(buffer).ok()?;
        log.append(
            (scope, StreamId::HEALTH),
            timestamp,
            value,
            !health.is_previous,
        )
    }

    /// Returns the timestamp for a reading taken now: UTC if the MAC has it, or else the boot
    /// number and uptime. Without custody, readings have none.
    fn timestamp(&mut self, cx: &mut Context<'_>, log: &Log) -> Option<Timestamp> {
        let now = cx.now;
        cx.profile.custody.then(|| {
            let utc = cx.mac(|mac| mac.utc(now));
            self.lacks_utc |= utc.is_none();
            let (boot, uptime) = (log.state().boot, now - self.booted);
            utc.map_or(Timestamp::Local { boot, uptime }, Timestamp::Utc)
        })
    }
}
