//! Estimates how long the flash of a gateway's journal lasts.
//!
//! A busy gateway writes only those readings that the collector has not acknowledged shortly before
//! the next beacon. To find them, the estimate walks through a beacon interval slot by slot, and
//! follows the queue of the serial line.

use dsme_lora::Schedule;
use journal::flash::PAGE_SIZE;
use micros::Duration;

use crate::node_load::NodeLoad;
use crate::site::{Site, Wire};
use crate::uplink::REPORT_INTERVAL;

/// The erase cycles that a page of the nRF52840's flash is rated for.
pub const FLASH_ENDURANCE: f64 = 10_000.0;

/// The years that a gateway's journal must last.
pub const MIN_FLASH_YEARS: f64 = 10.0;

const YEAR_S: f64 = 365.25 * 86_400.0;

/// The delay of a fast link, against which the site's own links are compared. Two such links lead
/// to the collector, so a round trip takes 80 ms.
const FAST_LINK_DELAY: Duration = Duration::from_millis(20);

/// The approximate size of a node's registration record, with names of usual length. The journal is
/// a ring of pages, and writes this record again each time round.
const REGISTRATION_BYTES: f64 = 64.0;

/// The approximate bytes that the gateway's own health reports take in a second.
const OWN_REPORT_BYTES_PER_S: f64 = 0.2;

/// The reason why a gateway's journal would not last [`MIN_FLASH_YEARS`].
///
/// This is reported only for sites in which the collector's acknowledgement can replace a write.
/// Where the gateway must write every reading anyway, a short life is not an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FlashWear {
    /// There are too many readings, even with fast, lossless links to the collector.
    Load {
        /// The years that the journal would last.
        years: f64,
    },
    /// Fast, lossless links to the collector would suffice, but the site's links are too slow or
    /// lose too many packets.
    Wire {
        /// The years that the journal would last.
        years: f64,
        /// The number of nodes at which the journal would last long enough over any links, because
        /// it could then take every reading.
        safe_nodes: usize,
    },
}

/// What arrives at the gateway in one GTS. Each figure is per second.
#[derive(Clone, Copy, Default)]
struct Arrivals {
    readings: f64,
    /// The flash that the readings take if all are written.
    flash_bytes: f64,
    /// What is sent up the serial line to push the readings.
    serial_bytes: f64,
    frames: f64,
    airtime: f64,
}

/// Returns how many years the journal lasts, or a [`FlashWear`] if that is below
/// [`MIN_FLASH_YEARS`]. If the gateway has to write every reading in any case, the result is always
/// `Ok`.
pub(crate) fn flash_years(
    site: &Site,
    schedule: &Schedule,
    loads: &[NodeLoad],
) -> Result<f64, FlashWear> {
    let slots = arrivals_by_gts(site, loads);
    let all_bytes: f64 = slots.iter().map(|slot| slot.flash_bytes).sum();
    let node_count = site.nodes.len() as f64;
    let ring = f64::from(site.gateway.journal_pages * PAGE_SIZE) - REGISTRATION_BYTES * node_count;
    let years_at = |bytes: f64| ring * FLASH_ENDURANCE / (bytes + OWN_REPORT_BYTES_PER_S) / YEAR_S;
    if !can_skip_writes(site) {
        return Ok(years_at(all_bytes));
    }
    let years_with = |wire| {
        let late = late_write_rate(site, schedule, wire, &slots);
        years_at(all_bytes.min(late.max(site.gateway.write_budget.into())))
    };
    let fast_link = Wire {
        delay: site.wire.delay.min(FAST_LINK_DELAY),
        loss: 0.0,
    };
    let years = years_with(site.wire);
    if years_with(fast_link) < MIN_FLASH_YEARS {
        Err(FlashWear::Load { years })
    } else if years < MIN_FLASH_YEARS {
        let sustainable_bytes =
            ring * FLASH_ENDURANCE / (MIN_FLASH_YEARS * YEAR_S) - OWN_REPORT_BYTES_PER_S;
        let safe_nodes = (node_count * sustainable_bytes / all_bytes) as usize;
        Err(FlashWear::Wire { years, safe_nodes })
    } else {
        Ok(years)
    }
}

/// Returns whether the collector's acknowledgement can take the place of a write to flash.
fn can_skip_writes(site: &Site) -> bool {
    site.profile.custody && site.profile.adaptive_timers && site.gateway.pushes
}

/// Sums up the readings and health reports of the nodes that share each uplink GTS.
fn arrivals_by_gts(site: &Site, loads: &[NodeLoad]) -> [Arrivals; 1 << u8::BITS] {
    let mut slots = [Arrivals::default(); 1 << u8::BITS];
    let reports = f64::from(u8::from(site.profile.custody)) / REPORT_INTERVAL;
    for (node, load) in site.nodes.iter().zip(loads) {
        let Some(gts) = load.allocation.uplink() else {
            continue;
        };
        let slot = &mut slots[usize::from(gts.index())];
        let overhead = match node.signs {
            true => site.gateway.signed_record_overhead,
            false => site.gateway.record_overhead,
        };
        for (rate, value_len) in [
            (load.readings_per_s, usize::from(node.payload)),
            (reports, load.health_value_len),
        ] {
            // A record does not span pages, so the end of each page stays empty.
            let per_page = PAGE_SIZE as usize / journal::footprint(overhead + value_len);
            slot.readings += rate;
            slot.flash_bytes += rate * f64::from(PAGE_SIZE) / per_page as f64;
            slot.serial_bytes += rate * site.push_bytes(value_len);
        }
        slot.frames += load.frames_per_s;
        slot.airtime += load.transmit_share;
    }
    slots
}

/// Returns the mean seconds that a push takes. A push is two round trips over two links, and each
/// round trip is repeated, a second or more later, until it succeeds.
fn push_time(wire: Wire) -> f64 {
    let round_trip = 4.0 * wire.delay.as_secs_f64();
    let retries = (1.0 - wire.loss).powi(-4) - 1.0;
    2.0 * (round_trip + retries * (1.25 * round_trip).max(1.0))
}

/// Returns the bytes a second that are written to flash because the collector's acknowledgement
/// comes too late. The result is infinite if the serial line or the table of offers cannot keep up.
fn late_write_rate(site: &Site, schedule: &Schedule, wire: Wire, slots: &[Arrivals]) -> f64 {
    let push_time = push_time(wire);
    let total = |figure: fn(&Arrivals) -> f64| slots.iter().map(figure).sum::<f64>();
    if site.serial_seconds(total(|it| it.serial_bytes)) >= 1.0
        || total(|it| it.readings) * push_time >= site.gateway.max_offers as f64
    {
        return f64::INFINITY;
    }

    let (cycle, interval) = (schedule.multisuperframe(), schedule.beacon_interval());
    let cycles = interval.as_micros() / cycle.as_micros();
    let deadline = (interval - site.gateway.write_lead).as_secs_f64() - push_time;
    let (mut line_free_at, mut late) = (f64::NEG_INFINITY, 0.0);
    // The first interval serves only to find the queue that the second starts with.
    for _ in 0..2 {
        (line_free_at, late) = (line_free_at - interval.as_secs_f64(), 0.0);
        for number in 0..cycles {
            for (gts, slot) in (0..).zip(slots).filter(|(_, slot)| slot.frames > 0.0) {
                let start = cycle * number + schedule.gts_offset(gts) + schedule.guard();
                let arrival = start.as_secs_f64() + slot.airtime / slot.frames;
                line_free_at = line_free_at.max(arrival);
                // At worst, a frame's readings are acknowledged together after the last is sent.
                if line_free_at + site.serial_seconds(slot.serial_bytes / slot.frames) > deadline {
                    late += slot.flash_bytes / cycles as f64;
                }
                line_free_at += site.serial_seconds(slot.serial_bytes * cycle.as_secs_f64());
            }
        }
    }
    late
}
