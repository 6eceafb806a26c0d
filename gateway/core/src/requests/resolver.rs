//! Finds the reading that a request selects, or arranges for its node to send it.

use dsme_lora::{ChannelAccess, ShortAddress};
use icn_dsme::{Mode, Refusal, Selector, StreamName};
use micros::{Duration, Instant};

use super::fetches::Fetches;
use super::forecast;
use super::node_link::NodeLink;
use crate::context::Context;
use crate::custody::{GATEWAY_INDEX, Location, ReadingKey, Store};

/// The interval of a node's health reports, whose stream is not in its declaration.
const HEALTH_INTERVAL: Duration = Duration::from_secs(3600);

/// The number of the reading that a request selects, and where or when that can be had.
pub(super) enum Resolution {
    Stored { number: u32, location: Location },
    Expected { number: u32, by: Instant },
}

/// The parts that are needed to resolve one request.
pub(super) struct Resolver<'p, 'm> {
    pub store: &'p mut Store<'m>,
    pub fetches: &'p mut Fetches,
    pub link: &'p mut NodeLink,
}

impl Resolver<'_, '_> {
    /// Looks for a reading in the store. If it is not there and will not be pushed, this starts a
    /// fetch for it, unless one is under way.
    #[inline(never)]
    pub(super) fn resolve(
        &mut self,
        cx: &mut Context<'_>,
        stream: StreamName<'_>,
        selector: Selector,
    ) -> Result<Resolution, Refusal> {
        let registration = self.store.find_node(cx.platform, stream.site, stream.node);
        let registration = registration.as_ref().ok_or(Refusal::UnknownNode)?;
        let (owner, declaration) = (registration.owner, &registration.declaration);
        let stream = stream.id_in(declaration).ok_or(Refusal::UnknownStream)?;
        let node = &self.store.nodes()[owner.index];
        let next = node.window(stream).next();
        let number = match selector {
            Selector::Number(number) => number,
            Selector::Latest if next != registration.first_number => next.saturating_sub(1),
            // A stream with no reading yet has its first one as the latest.
            Selector::Latest | Selector::Next => next,
        };
        let key = ReadingKey {
            owner,
            stream,
            number,
        };
        if let Some(location) = self.store.find_reading(cx.platform, key) {
            return Ok(Resolution::Stored { number, location });
        }
        if owner.index == GATEWAY_INDEX {
            return Err(Refusal::Gone);
        }
        let device = node.registered_device().ok_or(Refusal::Offline)?;
        let load = declaration.stream(stream).map(|stream| stream.load);
        let interval = load.map_or(HEALTH_INTERVAL, |load| load.interval);
        if !self.fetches.contains(key) {
            match number.checked_sub(next) {
                Some(ahead) if ahead >= cx.settings.profile.pull_window() => {
                    return Err(Refusal::TooFarAhead);
                }
                // A push stream never samples on request, so its reading comes at the usual time.
                Some(ahead) if load.is_none_or(|load| load.mode == Mode::Push) => {
                    let sampled = node.last_frame_at() + interval * u64::from(ahead + 1);
                    let by = forecast::arrival(cx, node, load, sampled.max(cx.now), 0);
                    return Ok(Resolution::Expected { number, by });
                }
                _ => self.start_fetch(cx, device, key, interval)?,
            }
        }
        let by = self.fetches.expected_arrival(cx, self.store, key)?;
        Ok(Resolution::Expected { number, by })
    }

    /// Starts a fetch and queues its Interest, if the node's request budget allows.
    #[inline(never)]
    fn start_fetch(
        &mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        key: ReadingKey,
        interval: Duration,
    ) -> Result<(), Refusal> {
        // Without a downlink slot, the node cannot be asked for the reading.
        let slot = cx.mac(|mac| mac.allocation_of(device)?.downlink());
        if slot.is_none() && cx.settings.profile.mapping.interest_down == ChannelAccess::Slot {
            return Err(Refusal::Gone);
        }
        let node = &mut self.store.nodes_mut()[key.owner.index];
        // Room is checked first, so that a refused request costs none of the budget.
        let is_started = self.fetches.has_room_for(key.owner)
            && node.try_spend_request(cx.seconds(), Some(interval))
            && self.fetches.start(key);
        if !is_started {
            return Err(Refusal::Busy);
        }
        self.fetches.poll(cx, self.store, self.link);
        Ok(())
    }
}
