//! Answering for the site's names: from the store, with a WAIT, or with a refusal.

use dsme_lora::{ChannelAccess, ShortAddress};
use icn_dsme::ask::{self, Answer};
use icn_dsme::{MAX_SIGNED_PACKET, Mode, Refusal, StreamName, WaitPolicy, Selector};
use micros::{Duration, Instant, count};
use ndn::{Frame, Interest, NackReason, Name, NameBuf};

use crate::MAX_PACKET;
use crate::context::Context;
use crate::forecast::arrival;
use crate::gateway::Core;
use crate::records::ReadingKey;
use crate::registry::{LIFETIME_S, GATEWAY_INDEX};
use crate::store::Location;

/// What wrapping adds at most, besides the name: headers, a digest and a PIT token.
const WRAPPING: usize = 104;

/// What the gateway's signature and its KeyLocator take at most, beyond a digest.
const SIGNING: usize = 152;

enum Found {
    Stored { number: u32, location: Location },
    Coming { number: u32, by: Instant },
}

impl Core<'_> {
    /// Answers an ask at once, so it takes no room in the PIT.
    #[inline(never)]
    pub(crate) fn answer_ask(
        &mut self,
        cx: &mut Context<'_>,
        name: Name<'_>,
        token: Option<&[u8]>,
    ) {
        let (reading, buffer) = (&mut NameBuf::new(), &mut [0; MAX_SIGNED_PACKET]);
        let answer = self.answer_to(cx, name, reading, Some(buffer));
        reply(cx, name, token, answer);
    }

    /// Answers a node's ask, which the forwarder holds.
    #[inline(never)]
    fn serve_ask(&mut self, cx: &mut Context<'_>, name: Name<'_>, buffer: &mut [u8]) {
        let reading = &mut NameBuf::new();
        let answer = self.answer_to(cx, name, reading, None);
        let wire = cx.signed(|signer| answer.emit(name, signer, buffer));
        (self.switch).satisfy(cx, &self.store, wire.unwrap_or_default());
    }

    /// The answer to an ask. Its bytes are in `reading` if it is a WAIT, and in `buffer` if it is
    /// the reading itself. Without a buffer it is never that.
    #[inline(never)]
    fn answer_to<'b>(
        &mut self,
        cx: &mut Context<'_>,
        name: Name<'_>,
        reading: &'b mut NameBuf,
        buffer: Option<&'b mut [u8]>,
    ) -> Answer<'b> {
        count(&mut cx.counters.asks);
        let asked = ask::parse(name).ok_or(Refusal::Malformed);
        let found = asked.and_then(|(it, which)| Ok((it, self.resolve(cx, it, which)?)));
        let (stream, number, delay) = match found {
            Ok((stream, Found::Stored { number, location })) => {
                if let Some(buffer) = buffer.filter(|_| !ask::is_name_only(name)) {
                    let Some(wire) = self.store.data(cx, location, buffer) else {
                        return Answer::Refused(Refusal::Gone);
                    };
                    // The longest values under the longest names are fetched by their own name.
                    let signing = SIGNING * usize::from(ask::needs_signed_answer(name));
                    if wire.len() + name.as_bytes().len() + WRAPPING + signing <= MAX_PACKET {
                        return Answer::Wrapped(wire);
                    }
                }
                (stream, number, Duration::ZERO)
            }
            Ok((stream, Found::Coming { number, by })) => {
                count(&mut cx.counters.waits);
                let delay = match cx.settings.profile.wait {
                    WaitPolicy::Constant(delay) => delay,
                    WaitPolicy::Estimated => by - cx.now,
                };
                (stream, number, delay / cx.settings.time_scale())
            }
            Err(refusal) => {
                count(&mut cx.counters.refused_requests);
                return Answer::Refused(refusal);
            }
        };
        *reading = stream.reading_name(number).unwrap_or_default();
        Answer::Wait {
            delay,
            name: reading.as_name(),
        }
    }

    /// Serves a plain Interest that the forwarder holds: with its reading, now or later, or a Nack.
    pub(crate) fn serve(&mut self, cx: &mut Context<'_>, interest: &Interest<'_>) {
        let buffer = &mut [0; MAX_SIGNED_PACKET];
        if let Some(wire) = cx.certificate(interest, buffer) {
            return self.switch.satisfy(cx, &self.store, wire);
        }
        let name = interest.name;
        if ask::is_ask(name) {
            return self.serve_ask(cx, name, buffer);
        }
        let exact = StreamName::parse_with_number(name).map(|(s, number)| (s, Selector::Number(number)));
        let is_discovery = interest.can_be_prefix && name.len() == 3;
        let latest = StreamName::parse(name).filter(|_| is_discovery);
        let wanted = exact.or(latest.map(|stream| (stream, Selector::Latest)));
        let wanted = wanted.ok_or(Refusal::UnknownStream);
        match wanted.and_then(|(stream, which)| self.resolve(cx, stream, which)) {
            Ok(Found::Coming { .. }) => {}
            Ok(Found::Stored { location, .. }) => {
                let wire = self.store.data(cx, location, buffer);
                (self.switch).satisfy(cx, &self.store, wire.unwrap_or_default());
            }
            Err(refusal) => {
                count(&mut cx.counters.refused_requests);
                (self.switch).reject(cx, &self.store, name, nack_for(refusal));
            }
        }
    }

    /// Finds a reading, or has it sent.
    fn resolve(
        &mut self,
        cx: &mut Context<'_>,
        stream: StreamName<'_>,
        which: Selector,
    ) -> Result<Found, Refusal> {
        let found = self.store.find_node(cx.platform, stream.site, stream.node);
        let found = found.ok_or(Refusal::UnknownNode)?;
        let (owner, declaration) = (found.owner, &found.declaration);
        let id = stream.id_in(declaration).ok_or(Refusal::UnknownStream)?;
        let member = self.store.nodes[owner.index];
        let next = member.windows[id.index()].next();
        let number = match which {
            Selector::Number(number) => number,
            Selector::Latest if next != found.floor => next.saturating_sub(1),
            Selector::Latest | Selector::Next => next,
        };
        let key = ReadingKey {
            owner,
            stream: id,
            number,
        };
        if let Some(location) = self.store.find_reading(cx.platform, key) {
            return Ok(Found::Stored { number, location });
        }
        if owner.index == GATEWAY_INDEX {
            return Err(Refusal::Gone);
        }
        let device = member.registered_device().ok_or(Refusal::Offline)?;
        let load = declaration.stream(id).map(|stream| stream.load);
        let interval = load.map_or(Duration::from_secs(3600), |load| load.interval);
        if !self.fetches.contains(key) {
            match number.checked_sub(next) {
                Some(ahead) if ahead >= cx.settings.profile.pull_window() => {
                    return Err(Refusal::TooFarAhead);
                }
                // A push stream never samples on request: its reading comes by itself.
                Some(ahead) if load.is_none_or(|load| load.mode == Mode::Push) => {
                    let heard = Duration::from_secs(member.expires_s.saturating_sub(LIFETIME_S).into());
                    let sampled = Instant::ZERO + heard + interval * u64::from(ahead + 1);
                    let by = arrival(cx, &member, load, sampled.max(cx.now), 0);
                    return Ok(Found::Coming { number, by });
                }
                _ => self.start_fetch(cx, device, key, interval)?,
            }
        }
        let by = self.fetches.expected_arrival(cx, &self.store, key)?;
        Ok(Found::Coming { number, by })
    }

    #[inline(never)]
    fn start_fetch(
        &mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        key: ReadingKey,
        interval: Duration,
    ) -> Result<(), Refusal> {
        let has_slot = cx.mac(|mac| mac.allocation_of(device)?.downlink()).is_some();
        if !has_slot && cx.settings.profile.mapping.interest_down == ChannelAccess::Slot {
            return Err(Refusal::Gone);
        }
        let mut member = self.store.nodes[key.owner.index];
        if !member.try_spend_request(cx.seconds(), Some(interval)) || !self.fetches.start(key) {
            return Err(Refusal::Busy);
        }
        self.store.nodes[key.owner.index] = member;
        (self.fetches).poll(cx, &mut self.store, &mut self.switch.downlink);
        Ok(())
    }
}

pub(crate) fn nack_for(refusal: Refusal) -> NackReason {
    match refusal.is_transient() {
        true => NackReason::Congestion,
        false => NackReason::NoRoute,
    }
}

/// Sends an answer upstream, in the form that its Interest had.
pub(crate) fn reply(
    cx: &mut Context<'_>,
    name: Name<'_>,
    token: Option<&[u8]>,
    answer: Answer<'_>,
) {
    let wire = &mut [0; MAX_PACKET];
    let wire = match answer {
        // The reading inside has a signature of its own.
        Answer::Wrapped(_) if !ask::needs_signed_answer(name) => {
            answer.emit(name, cx.settings.profile.signer(), wire)
        }
        _ => cx.signed(|signer| answer.emit(name, signer, wire)),
    };
    cx.send(|buffer| Ok::<_, icn_dsme::Error>(Frame::emit(wire?, None, token, buffer)?));
}
