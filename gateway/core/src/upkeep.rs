//! The slow jobs: expiry, asking nodes for what the sink lacks, and the gateway's own health.

use dsme_lora::{ChannelAccess, Band, Gts, ExtendedAddress};
use icn_dsme::notice::{MAX_NOTICE, Notice};
use icn_dsme::push::MissingReadings;
use icn_dsme::batch::Entry;
use icn_dsme::{Declaration, GatewayHealth, ResetCause, Timestamp, StreamId};
use micros::{Duration, Instant, count};

use crate::context::Context;
use crate::downlink;
use crate::gaps::Gap;
use crate::gateway::Core;
use crate::records::{Registration, ReadingRecord};
use crate::registry::{LIFETIME_S, GATEWAY_INDEX, RouteState, NameState};
use crate::store::Store;
use crate::{Platform, Settings};

/// Between looks at every node.
const SWEEP: Duration = Duration::from_secs(30);

/// A node's prefix is announced again when it is heard this many sweeps after the last time.
const ROUTE_SWEEPS: u8 = 20;

/// After a boot, stored names are kept this many seconds for their nodes.
const HELD_S: u32 = 1800;

const REPORT_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(crate) struct Upkeep {
    pub boot: u32,
    booted: Instant,
    reset_cause: ResetCause,
    sweep_due: Instant,
    report_due: Instant,
}

impl Upkeep {
    /// Holds the stored names, and starts to record this boot.
    pub(crate) fn begin(
        store: &mut Store<'_>,
        settings: &Settings,
        reset_cause: ResetCause,
        port: &dyn Platform,
        now: Instant,
    ) -> Self {
        for index in store.nodes.node_indices() {
            let member = &mut store.nodes[index];
            member.name_state = NameState::Reserved;
            member.expires_s = (now - Instant::ZERO).as_secs() as u32 + HELD_S;
        }
        let declaration = Declaration {
            site: settings.site.clone(),
            node: settings.name.clone(),
            streams: heapless::Vec::new(),
            max_delay: None,
            first_slot: None,
        };
        let last = store.registration(port, GATEWAY_INDEX);
        let boot = last.as_ref().map_or(0, |last| last.log).saturating_add(1);
        let same = last.filter(|last| last.declaration == declaration);
        let own = Registration {
            owner: same.map_or(store.nodes.next_owner(GATEWAY_INDEX), |last| last.owner),
            address: ExtendedAddress(0),
            log: boot,
            floor: 0,
            next_floor: 0,
            declaration,
            is_previous: false,
        };
        // A gateway that keeps rebooting must not wear its way through undelivered readings.
        if store.has_room_for_registrations() {
            store.append_registration(&own);
        }
        Self {
            boot,
            booted: now,
            reset_cause,
            sweep_due: now + SWEEP,
            report_due: now,
        }
    }
}

impl Core<'_> {
    /// Any frame renews a registration.
    pub(crate) fn heard(&mut self, cx: &Context<'_>, index: u16) {
        let member = &mut self.store.nodes[index];
        member.expires_s = cx.seconds() + LIFETIME_S;
        member.is_silent = false;
        // Only now, or a gateway that a node has left would take its route back.
        if member.route_age >= ROUTE_SWEEPS {
            (self.announcer).set_route(&mut self.store, index, RouteState::ToRegister);
        }
    }

    /// Notes what the sink has said it lacks from a node.
    pub(crate) fn note_gap(&mut self, cx: &Context<'_>, index: u16, missing: Option<MissingReadings>) {
        let gap = missing.and_then(|MissingReadings { stream, numbers }| {
            let registration = self.store.registration(cx.platform, index);
            let declaration = registration.filter(|it| !it.is_previous)?.declaration;
            Some(Gap {
                index,
                first: numbers.start,
                count: numbers.len().try_into().unwrap_or(u16::MAX),
                stream: declaration.find(&stream)?,
                age: 0,
                is_requested: false,
            })
        });
        match gap {
            Some(gap) => self.gaps.note(gap),
            None => drop(self.gaps.remove(index)),
        }
    }

    /// Says when to call again; the end of a flash operation is another such time.
    #[inline(never)]
    pub(crate) fn keep_up(&mut self, cx: &mut Context<'_>) -> Instant {
        if self.upkeep.sweep_due <= cx.now {
            self.upkeep.sweep_due = cx.now + SWEEP;
            self.store.nodes.node_indices().for_each(|i| self.sweep(cx, i));
        }
        if let Some(utc) = self.utc.at(cx.now)
            && self.upkeep.report_due <= cx.now
            && self.store.is_ready()
        {
            self.upkeep.report_due = cx.now + REPORT_INTERVAL - SWEEP / 2;
            self.report(cx, utc);
        }
        self.upkeep.sweep_due
    }

    fn sweep(&mut self, cx: &mut Context<'_>, index: u16) {
        let member = &mut self.store.nodes[index];
        member.route_age = member.route_age.saturating_add(1);
        let aged = (self.gaps.of(index)).map(|gap| gap.age = gap.age.saturating_add(1));
        if member.name_state != NameState::Free && member.expires_s <= cx.seconds() {
            if let Some(device) = member.device() {
                cx.mac(|mac| mac.expel(device));
            }
            self.release(cx, index);
        } else if aged.is_some() && self.pusher.has_caught_up(&self.store) {
            self.ask_for_gap(cx, index);
        }
    }

    /// Waits until the gap has stood still for two round trips: mostly it fills by itself.
    fn ask_for_gap(&mut self, cx: &mut Context<'_>, index: u16) -> Option<()> {
        let member = &self.store.nodes[index];
        let (gap, device) = (*self.gaps.of(index)?, member.registered_device()?);
        let is_asked = gap.is_requested;
        let round_trip = cx.mac(|mac| {
            let (lease, schedule) = (mac.allocation_of(device)?, mac.schedule());
            let gap = |cell: Option<Gts>| cell.map_or(schedule.multisuperframe(), |c| c.gap(&schedule));
            // A dead node must not keep taking a slot that others share.
            (!is_asked || !lease.shares_downlink()).then(|| gap(lease.uplink()) + gap(lease.downlink()))
        })?;
        if gap.age < u8::MAX && SWEEP * gap.age.into() < round_trip * 2 + SWEEP {
            return None;
        }
        let (stream, numbers) = (gap.stream, gap.numbers());
        let buffer = &mut [0; MAX_NOTICE];
        let packet = Notice::Resend { stream, numbers }.emit(buffer).ok()?;
        // Every node hears a beacon's payload, and a notice does not say whom it is for.
        let access = match cx.settings.profile.mapping.interest_down {
            ChannelAccess::Beacon => ChannelAccess::Indirect,
            access => access,
        };
        downlink::queue(cx, device, access, packet, None)?;
        let gap = self.gaps.of(index)?;
        (gap.age, gap.is_requested) = (0, true);
        count(&mut cx.counters.resend_requests);
        Some(())
    }

    fn report(&mut self, cx: &mut Context<'_>, utc: u64) -> Option<()> {
        let now = cx.now;
        let own = self.store.registration(cx.platform, GATEWAY_INDEX)?;
        // The minute since 1970, unless a clock that was ahead has used that number already.
        let unused = self.store.nodes[GATEWAY_INDEX].windows[StreamId::HEALTH.index()].next();
        let number = u32::try_from(utc / 60_000_000).ok()?;
        let number = number.max(unused).max(self.utc.first_report());
        let (airtime, orders) =
            cx.mac(|mac| Some((mac.duty_status(Band::Common, now).used, mac.schedule().config())))?;
        let health = GatewayHealth {
            boot: self.upkeep.boot,
            uptime: now - self.upkeep.booted,
            reset_cause: self.upkeep.reset_cause,
            interval: REPORT_INTERVAL,
            nodes: self.store.nodes.registered().count() as u32,
            backlog: self.store.backlog(),
            airtime,
            superframe: orders,
            flash_faults: cx.counters.flash_faults,
            refused: core::mem::take(&mut self.doorkeeper.refused),
        };
        let buffer = &mut [0; GatewayHealth::MAX_LEN];
        let stored = ReadingRecord {
            owner: own.owner,
            quality: None,
            signer: None,
            entry: Entry {
                stream: StreamId::HEALTH,
                number,
                timestamp: Some(Timestamp::Utc(utc)),
                value: health.emit(buffer).ok()?,
                signature: None,
            },
        };
        (self.store.has_room_for_readings()).then(|| _ = self.store.append_reading(&stored, true))
    }
}
