//! Counts the gateway's boots, and reports its health to the sink as readings of its own.

use dsme_lora::{Band, ExtendedAddress};
use icn_dsme::batch::Entry;
use icn_dsme::{Declaration, GatewayHealth, ResetCause, StreamId, Timestamp};
use journal::flash::Flash;
use micros::{Duration, Instant};

use crate::context::Context;
use crate::custody::{GATEWAY_INDEX, ReadingRecord, Registration, Store};
use crate::joining::RefusalLog;
use crate::limits::SWEEP_INTERVAL;
use crate::settings::Settings;
use crate::upstream::UtcClock;

/// The time between two health reports.
const REPORT_INTERVAL: Duration = Duration::from_secs(300);

/// Writes the gateway's health reports to the store, from which they are pushed like any reading.
#[derive(Debug)]
pub(crate) struct HealthReporter {
    boot: u32,
    booted_at: Instant,
    reset_cause: ResetCause,
    next_report: Instant,
}

impl HealthReporter {
    /// Counts this boot, and starts to write the gateway's own registration, which holds that
    /// count.
    #[inline(never)]
    pub(crate) fn record_boot(
        store: &mut Store<'_>,
        settings: &Settings,
        reset_cause: ResetCause,
        flash: &dyn Flash,
        now: Instant,
    ) -> Self {
        let declaration = Declaration {
            site: settings.site.clone(),
            node: settings.name.clone(),
            streams: heapless::Vec::new(),
            max_delay: None,
            first_slot: None,
        };
        let last = store.registration(flash, GATEWAY_INDEX);
        let boot = last
            .as_ref()
            .map_or(0, |last| last.log_id)
            .saturating_add(1);
        let unchanged = last.filter(|last| last.declaration == declaration);
        let own = Registration {
            owner: unchanged.map_or(store.nodes().next_owner(GATEWAY_INDEX), |last| last.owner),
            address: ExtendedAddress(0),
            log_id: boot,
            first_number: 0,
            next_log_start: 0,
            declaration,
            is_previous: false,
        };
        // A gateway that keeps rebooting must not overwrite undelivered readings with these
        // records.
        if store.has_room_for_registrations() {
            store.append_registration(&own);
        }
        Self {
            boot,
            booted_at: now,
            reset_cause,
            next_report: now,
        }
    }

    /// Returns how many times the gateway has started.
    pub(crate) fn boot(&self) -> u32 {
        self.boot
    }

    /// Writes a report if one is due, the time of day is known, and the flash is idle.
    ///
    /// Reports have no deadline of their own, since each sweep causes a poll. A report falls due
    /// half a sweep early, so that it is not put off until the sweep after.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        clock: &UtcClock,
        refusals: &mut RefusalLog,
    ) {
        if let Some(utc) = clock.at(cx.now)
            && self.next_report <= cx.now
            && store.is_idle()
        {
            self.next_report = cx.now + REPORT_INTERVAL - SWEEP_INTERVAL / 2;
            self.report(cx, store, refusals, utc, clock.first_report_number());
        }
    }

    /// Writes a report with a number of at least `min_number`. Returns `None` if it was not
    /// written.
    #[inline(never)]
    fn report(
        &self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        refusals: &mut RefusalLog,
        utc: u64,
        min_number: u32,
    ) -> Option<()> {
        let now = cx.now;
        let owner = store.registration(cx.platform, GATEWAY_INDEX)?.owner;
        // A report's number is the count of minutes since 1970. If the clock has been set back,
        // that number may have been used already, and the next unused one is taken.
        let minute = u32::try_from(utc / 60_000_000).ok()?;
        let unused = store.nodes()[GATEWAY_INDEX].window(StreamId::HEALTH).next();
        let (airtime, superframe) = cx.mac(|mac| {
            Some((
                mac.duty_status(Band::Common, now).used,
                mac.schedule().config(),
            ))
        })?;
        let health = GatewayHealth {
            boot: self.boot,
            uptime: now - self.booted_at,
            reset_cause: self.reset_cause,
            interval: REPORT_INTERVAL,
            nodes: store.nodes().registered().count() as u32,
            backlog: store.backlog(),
            airtime,
            superframe,
            flash_faults: cx.counters.flash_faults,
            refused: refusals.take_unreported(),
        };
        let buffer = &mut [0; GatewayHealth::MAX_LEN];
        let record = ReadingRecord {
            owner,
            quality: None,
            signer: None,
            entry: Entry {
                stream: StreamId::HEALTH,
                number: minute.max(unused).max(min_number),
                timestamp: Some(Timestamp::Utc(utc)),
                value: health.emit(buffer).ok()?,
                signature: None,
            },
        };
        (store.has_room_for_readings() && store.append_reading(&record, true)).then_some(())
    }
}
