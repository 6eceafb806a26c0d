//! Joining a gateway step by step, and staying registered.

use dsme_lora::{TxStatus, Device, FrameHandle};
use icn_dsme::Refusal;
use icn_dsme::registration::{MAX_REQUEST, Reply, Request};
use micros::{Duration, Instant, count};
use trust::handshake::ResumptionKey;

use crate::handshake::{Handshake, Step};
use crate::context::Context;
use crate::log::Log;
use crate::{Counters, Event, site_epoch};

/// Requests without a reply before the node starts over, and the pause before it does.
const MAX_ATTEMPTS: u8 = 10;
const PAUSE_AFTER_SILENCE: Duration = Duration::from_secs(60);

/// Lowering it lets a refused node in sooner once there is room, at the cost of its battery.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(600);

/// A revoked node can only be told so again.
const PAUSE_AFTER_REVOCATION: Duration = Duration::from_secs(6 * 3600);

/// After this many frames in a row without an acknowledgement, the node checks that it is still
/// registered, though no more often than `DOUBT_PAUSE`: a full gateway is silent too.
const MAX_UNACKNOWLEDGED: u8 = 12;
const MIN_RECHECK_INTERVAL: Duration = Duration::from_secs(1200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Detached,
    /// It has no link keys yet. After a message that fails its checks, it tries no more.
    Authenticating {
        has_failed: bool,
    },
    Registering,
    /// `granted` is when the last reply came.
    Registered {
        lifetime: Duration,
        granted: Instant,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exchange {
    /// The next request goes out then.
    Due(Instant),
    /// The request's last frame is in the MAC's queue.
    Queued(FrameHandle),
}

#[derive(Debug)]
pub(crate) struct Membership {
    state: State,
    exchange: Exchange,
    attempts: u8,
    unacknowledged: u8,
    /// The next request fetches a group key, so traffic does not put it off.
    needs_key: bool,
    handshake: Handshake,
}

impl Membership {
    pub(crate) const DETACHED: Self = Self {
        state: State::Detached,
        exchange: Exchange::Due(Instant::NEVER),
        attempts: 0,
        unacknowledged: 0,
        needs_key: false,
        handshake: Handshake::NEW,
    };

    pub(crate) fn is_registered(&self) -> bool {
        matches!(self.state, State::Registered { .. })
    }

    pub(crate) fn deadline(&self) -> Instant {
        match self.exchange {
            Exchange::Due(due) => due,
            Exchange::Queued(_) => Instant::NEVER,
        }
    }

    pub(crate) fn handle_associated(&mut self, cx: &mut Context<'_>) {
        self.detach(cx);
        self.state = match cx.credentials {
            Some(_) => State::Authenticating { has_failed: false },
            None => State::Registering,
        };
        self.exchange = Exchange::Due(cx.now);
    }

    /// Takes a message of the handshake, and gives the gateway's reason if it ends in a refusal.
    pub(crate) fn handle_handshake(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        message: &[u8],
        counters: &mut Counters,
    ) -> Option<Refusal> {
        let (State::Authenticating { has_failed: distrusts }, Some(own)) = (&mut self.state, cx.credentials)
        else {
            return None;
        };
        let oldest_epoch = site_epoch::known(cx, log);
        match self
            .handshake
            .handle_message(cx, resumption_key(cx, log), oldest_epoch, message)
        {
            Step::Ignore => {}
            Step::Unauthentic => {
                *distrusts = true;
                count(&mut counters.false_gateways);
            }
            Step::StartOver => self.exchange = Exchange::Due(cx.now),
            Step::Send(message, epoch) => {
                site_epoch::handle_voucher(cx, log, epoch);
                *distrusts = false;
                let ticket = cx.send_packet(&message, &Device::request);
                self.await_reply(cx, ticket);
            }
            Step::Keys(keys, bond) => {
                if let Some(bond) = bond {
                    log.store_resumption_key(bond, &own.anchor);
                    count(&mut counters.handshakes);
                }
                cx.mac(|mac| mac.install_keys(keys));
                *self = Self {
                    state: State::Registering,
                    exchange: Exchange::Due(cx.now),
                    ..Self::DETACHED
                };
            }
            Step::Refused(refusal) => {
                self.handle_refusal(cx, refusal);
                return Some(refusal);
            }
        }
        None
    }

    /// Registers again in the first half of the time that is left, for the reply's sake.
    pub(crate) fn handle_stale_key(&mut self, cx: &mut Context<'_>, within: Duration) {
        self.needs_key = true;
        if self.is_registered() && self.attempts == 0 {
            self.exchange = Exchange::Due(self.deadline().min(cx.now + cx.random_delay(within / 2)));
        }
    }

    fn handle_refusal(&mut self, cx: &mut Context<'_>, refusal: Refusal) {
        let pause = match refusal {
            Refusal::Revoked => PAUSE_AFTER_REVOCATION,
            _ => PAUSE_AFTER_REFUSAL,
        };
        self.start_over(cx, pause);
        cx.platform.handle_event(Event::Refused(refusal));
    }

    pub(crate) fn detach(&mut self, cx: &mut Context<'_>) {
        if core::mem::replace(self, Self::DETACHED).is_registered() {
            cx.platform.handle_event(Event::Lost);
        }
    }

    /// True if the frame was the request's.
    pub(crate) fn handle_sent(&mut self, cx: &mut Context<'_>, ticket: FrameHandle) -> bool {
        let is_mine = self.exchange == Exchange::Queued(ticket);
        if is_mine {
            self.retry_later(cx);
        }
        is_mine
    }

    /// The gateway acknowledges a slot only for a registered node, and renews it by that frame.
    pub(crate) fn handle_slot_delivery(&mut self, now: Instant, delivery: TxStatus) {
        let (State::Registered { lifetime, granted }, 0) = (self.state, self.attempts) else {
            return;
        };
        if delivery == TxStatus::Acknowledged {
            self.unacknowledged = 0;
            if !self.needs_key {
                self.exchange = Exchange::Due(now + refresh_after(lifetime));
            }
        } else if delivery == TxStatus::Unacknowledged {
            self.unacknowledged = self.unacknowledged.saturating_add(1);
            if self.unacknowledged >= MAX_UNACKNOWLEDGED {
                self.exchange = Exchange::Due(self.deadline().min(granted + MIN_RECHECK_INTERVAL));
            }
        }
    }

    /// Gives the floor for numbering if the node has just become registered.
    pub(crate) fn handle_reply(&mut self, cx: &mut Context<'_>, reply: Reply) -> Option<u32> {
        if self.attempts == 0 {
            return None;
        }
        let grant = match reply {
            Ok(grant) => grant,
            Err(refusal) => {
                self.handle_refusal(cx, refusal);
                return None;
            }
        };
        if !cx.mac(|mac| mac.use_allocation(grant.allocation)) {
            return None;
        }
        if let Some(key) = grant.next_key {
            cx.mac(|mac| mac.set_next_group_key(key));
        }
        if grant.signs != cx.signing_key_id.is_some() {
            let own = cx.credentials.filter(|_| grant.signs);
            let key = own.and_then(|own| cx.platform.crypto().public_key(&own.secret));
            *cx.signing_key_id = key.map(|key| key.identity().key_id());
        }
        let is_new = !self.is_registered();
        let refresh = refresh_after(grant.lifetime);
        *self = Self {
            state: State::Registered {
                lifetime: grant.lifetime,
                granted: cx.now,
            },
            exchange: Exchange::Due(cx.now + refresh + cx.random_delay(refresh / 8)),
            ..Self::DETACHED
        };
        is_new.then_some(grant.first_number)
    }

    #[inline(never)]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, log: &Log) {
        let oldest_epoch = site_epoch::known(cx, log);
        cx.mac(|mac| mac.require_site_epoch(oldest_epoch));
        if cx.now < self.deadline() {
            return;
        }
        if self.attempts >= MAX_ATTEMPTS || self.state == (State::Authenticating { has_failed: true }) {
            return self.start_over(cx, PAUSE_AFTER_SILENCE);
        }
        self.attempts += 1;
        let ticket = match self.state {
            State::Authenticating { .. } => {
                let message = self.handshake.start(cx, resumption_key(cx, log));
                message.and_then(|message| cx.send_packet(&message, &Device::request))
            }
            _ => send_request(cx, log),
        };
        self.await_reply(cx, ticket);
    }

    fn await_reply(&mut self, cx: &mut Context<'_>, ticket: Option<FrameHandle>) {
        match ticket {
            Some(ticket) => self.exchange = Exchange::Queued(ticket),
            None => self.retry_later(cx),
        }
    }

    /// Leaves two cycles for the reply, and spreads retries ever wider.
    fn retry_later(&mut self, cx: &mut Context<'_>) {
        let schedule = cx.mac(|mac| mac.schedule());
        let cycle = schedule.map_or(PAUSE_AFTER_SILENCE, |schedule| schedule.multisuperframe());
        let spread = cx.random_delay(cycle * self.attempts.into());
        self.exchange = Exchange::Due(cx.now + cycle * 2 + spread);
    }

    pub(crate) fn start_over(&mut self, cx: &mut Context<'_>, pause: Duration) {
        self.detach(cx);
        let pause = pause + cx.random_delay(pause / 2);
        cx.mac(|mac| mac.rejoin(pause));
    }
}

/// A little over the hour between health reports, which then make refreshes needless, and early
/// enough that one whole round of attempts may fail.
fn refresh_after(lifetime: Duration) -> Duration {
    (lifetime * 2 / 5).max(PAUSE_AFTER_SILENCE)
}

fn resumption_key(cx: &Context<'_>, log: &Log) -> Option<ResumptionKey> {
    log.state().resumption_key_for(&cx.credentials?.anchor)
}

#[inline(never)]
fn send_request(cx: &mut Context<'_>, log: &Log) -> Option<FrameHandle> {
    let state = log.state();
    let request = Request {
        profile: cx.profile.flags(),
        log: state.log_id,
        next: state.is_numbered.then(|| state.streams.map(|s| s.next)),
        declaration: cx.declaration.clone(),
        commands: cx.credentials.map(|_| state.history.count()),
        site_epoch: site_epoch::known(cx, log),
    };
    let buffer = &mut [0; MAX_REQUEST];
    cx.send_packet(request.emit(buffer).ok()?, &Device::request)
}
