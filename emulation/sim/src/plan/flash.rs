//! How long a gateway's journal lasts.
//!
//! A busy gateway writes only the readings that the collector has not acknowledged shortly before
//! the next beacon. Which those are follows from walking through a beacon interval, slot by slot,
//! with the queue of the serial line.

use journal::flash::PAGE_SIZE;
use lora_icn_gateway::{JOURNAL_PAGES, MAX_OFFERS, WRITE_BUDGET, WRITE_LEAD};
use micros::Duration;

use super::PlanError;
use super::node::{Activity, Node};
use super::uplink::{REPORT, REPORT_INTERVAL};
use crate::model::wire::WireConfig;
use crate::report::FLASH_ENDURANCE;
use crate::scenario::Scenario;

/// A plan is refused if the journal would not last this many years.
pub const LEAST_YEARS: f64 = 10.0;
const YEAR_S: f64 = 365.25 * 86_400.0;

/// The wires to a prompt collector: a round trip of 80 ms.
const PROMPT: WireConfig = WireConfig {
    delay: Duration::from_millis(20),
    loss: 0.0,
};

/// Bytes of a reading's record besides its value, and more if its node signs.
const RECORD: usize = 19;
const SIGNATURE: usize = 72;

/// Bytes that a node's registration takes in each turn of the ring, with names of usual length.
const REGISTRATION: f64 = 64.0;

/// Bytes a second of the gateway's own health reports.
const OWN_REPORTS: f64 = 0.2;

/// What arrives in one GTS. Each figure is per second.
#[derive(Clone, Copy, Default)]
struct Arrivals {
    readings: f64,
    flash_bytes: f64,
    line_bytes: f64,
    /// The frames that carry them, and their airtime.
    frames: f64,
    airtime: f64,
}

struct Lifetime {
    years: f64,
    /// With so many of these nodes, the journal lasts [`LEAST_YEARS`] over any uplink.
    safe_nodes: usize,
}

/// The years that the journal lasts with the scenario's wires, unless they are too few. The error
/// blames the wires only if prompt ones would do.
pub fn years(
    scenario: &Scenario,
    nodes: &[Node<'_>],
    activities: &[Activity],
) -> Result<f64, PlanError> {
    let prompt = WireConfig {
        delay: scenario.wire.delay.min(PROMPT.delay),
        ..PROMPT
    };
    let is_short = |it: &Lifetime| it.years < LEAST_YEARS && spares_flash(scenario);
    let text = |it: &Lifetime| format!("{:.1}", (it.years * 10.0).floor() / 10.0);
    let best = lifetime(scenario, prompt, nodes, activities);
    let actual = lifetime(scenario, scenario.wire, nodes, activities);
    if is_short(&best) {
        Err(PlanError::Wear(text(&actual)))
    } else if is_short(&actual) {
        Err(PlanError::UplinkWear {
            years: text(&actual),
            safe_nodes: actual.safe_nodes,
        })
    } else {
        Ok(actual.years)
    }
}

/// Whether the collector's acknowledgement can stand in for the flash.
fn spares_flash(scenario: &Scenario) -> bool {
    scenario.profile.custody && scenario.profile.adaptive_timers && scenario.gateway.pushes
}

fn lifetime(
    scenario: &Scenario,
    wire: WireConfig,
    nodes: &[Node<'_>],
    activities: &[Activity],
) -> Lifetime {
    let mut slots = [Arrivals::default(); 1 << u8::BITS];
    for (node, activity) in nodes.iter().zip(activities) {
        let Some(cell) = node.lease.uplink() else {
            continue;
        };
        let slot = &mut slots[usize::from(cell.index())];
        let signature = if node.spec.signs { SIGNATURE } else { 0 };
        let reports = f64::from(u8::from(scenario.profile.custody)) / REPORT_INTERVAL;
        for (rate, value) in [
            (activity.readings, usize::from(node.spec.payload)),
            (reports, REPORT as usize),
        ] {
            // A record does not span pages, so the end of each page stays empty.
            let per_page = PAGE_SIZE as usize / journal::footprint(RECORD + signature + value);
            slot.readings += rate;
            slot.flash_bytes += rate * f64::from(PAGE_SIZE) / per_page as f64;
            slot.line_bytes += rate * super::push_bytes(scenario, value);
        }
        slot.frames += activity.uplink.frames;
        slot.airtime += activity.uplink.airtime;
    }
    let all: f64 = slots.iter().map(|slot| slot.flash_bytes).sum();
    let written = match nodes.first().filter(|_| spares_flash(scenario)) {
        Some(node) => all.min(late_bytes(node, wire, &slots).max(WRITE_BUDGET.into())),
        None => all,
    };
    let ring = f64::from(JOURNAL_PAGES * PAGE_SIZE) - REGISTRATION * nodes.len() as f64;
    let affordable = ring * FLASH_ENDURANCE / (LEAST_YEARS * YEAR_S) - OWN_REPORTS;
    Lifetime {
        years: ring * FLASH_ENDURANCE / (written + OWN_REPORTS) / YEAR_S,
        safe_nodes: (nodes.len() as f64 * affordable / all) as usize,
    }
}

/// The bytes of flash a second for readings that the collector acknowledges too late.
fn late_bytes(node: &Node<'_>, wire: WireConfig, slots: &[Arrivals]) -> f64 {
    let (schedule, baud) = (node.schedule, node.scenario.gateway.serial.baud);
    let line_time = |bytes: f64| baud.map_or(0.0, |baud| 10.0 * bytes / f64::from(baud));
    // A push is two round trips over two links. Each is tried again, a second or more later, until
    // it succeeds.
    let round_trip = 4.0 * wire.delay.as_secs_f64();
    let retries = (1.0 - wire.loss).powi(-4) - 1.0;
    let push = 2.0 * (round_trip + retries * (1.25 * round_trip).max(1.0));
    let total = |figure: fn(&Arrivals) -> f64| slots.iter().map(figure).sum::<f64>();
    if line_time(total(|it| it.line_bytes)) >= 1.0
        || total(|it| it.readings) * push >= MAX_OFFERS as f64
    {
        return f64::INFINITY;
    }

    let (cycle, interval) = (schedule.multisuperframe(), schedule.beacon_interval());
    let cycles = interval.as_micros() / cycle.as_micros();
    let deadline = (interval - WRITE_LEAD).as_secs_f64() - push;
    let (mut line_free, mut late) = (f64::NEG_INFINITY, 0.0);
    // The first interval only gives the queue that the second starts with.
    for _ in 0..2 {
        (line_free, late) = (line_free - interval.as_secs_f64(), 0.0);
        for number in 0..cycles {
            for (gts, slot) in (0..).zip(slots).filter(|(_, slot)| slot.frames > 0.0) {
                let start = cycle * number + schedule.gts_offset(gts) + schedule.guard();
                let arrival = start.as_secs_f64() + slot.airtime / slot.frames;
                line_free = line_free.max(arrival);
                // A frame's readings are acknowledged together at the worst, after the last.
                let frame = line_time(slot.line_bytes / slot.frames);
                if line_free + frame > deadline {
                    late += slot.flash_bytes / cycles as f64;
                }
                line_free += line_time(slot.line_bytes * cycle.as_secs_f64());
            }
        }
    }
    late
}
