//! Joins a gateway and stays registered with it.
//!
//! The MAC finds a gateway and associates. This module then runs the [`handshake`] for link keys,
//! registers the node's declaration, and renews the registration before it expires.

mod handshake;
mod site_epoch;

use dsme_lora::{Device, FrameHandle, TxStatus};
use icn_dsme::Refusal;
use icn_dsme::registration::{MAX_REQUEST, Reply, Request};
use micros::{Duration, Instant, count};
use trust::handshake::ResumptionKey;

use self::handshake::{Handshake, Step};
use crate::context::Context;
use crate::storage::Log;
use crate::{Counters, Event};

/// How many requests go unanswered before the node looks for a gateway again.
const MAX_ATTEMPTS: u8 = 10;
/// The pause before the node looks for a gateway again, after one that did not answer or
/// authenticate.
const PAUSE_AFTER_SILENCE: Duration = Duration::from_secs(60);

/// The pause after a gateway has refused the node. Lowering it lets the node in sooner once there
/// is room, at the cost of battery.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(600);

/// The pause after the node was refused as revoked. It is long because the answer will not change.
const PAUSE_AFTER_REVOCATION: Duration = Duration::from_secs(6 * 3600);

/// After this many unacknowledged frames in a row, the node registers again to check that the
/// gateway still has it.
const MAX_UNACKNOWLEDGED: u8 = 12;
/// The least time from a registration to such a check. A gateway whose storage is full also
/// withholds acknowledgements, and registering again does not help then.
const MIN_RECHECK_INTERVAL: Duration = Duration::from_secs(1200);

/// How far joining has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The MAC is not associated.
    Detached,
    /// The MAC is associated, and the handshake is under way.
    Authenticating {
        /// Whether a message from the gateway has failed verification. When the next attempt is
        /// due, the node then leaves the gateway instead, unless a valid message has arrived first.
        has_failed: bool,
    },
    /// The link is ready, and the registration has not been granted yet.
    Registering,
    /// The gateway has granted a registration.
    Registered {
        /// How long the registration lasts without renewal.
        lifetime: Duration,
        /// When the last grant arrived.
        granted: Instant,
    },
}

/// The state of the current handshake or registration request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RequestState {
    /// The next request is sent at this time.
    Due(Instant),
    /// The request's last frame is in the MAC's queue.
    Queued(FrameHandle),
}

/// The node's relationship with its gateway, from association to registration.
#[derive(Debug)]
pub(crate) struct Membership {
    state: State,
    request: RequestState,
    /// How many requests have been sent since the last successful step.
    attempts: u8,
    /// How many slot frames in a row have gone unacknowledged.
    unacknowledged: u8,
    /// Whether the node needs the next group key. That comes only in a registration reply, so
    /// acknowledged traffic must not postpone the request.
    needs_group_key: bool,
    handshake: Handshake,
}

impl Membership {
    /// The state of a node that has no gateway.
    pub(crate) const DETACHED: Self = Self {
        state: State::Detached,
        request: RequestState::Due(Instant::NEVER),
        attempts: 0,
        unacknowledged: 0,
        needs_group_key: false,
        handshake: Handshake::NEW,
    };

    pub(crate) fn is_registered(&self) -> bool {
        matches!(self.state, State::Registered { .. })
    }

    /// Returns when the next request is due.
    pub(crate) fn deadline(&self) -> Instant {
        match self.request {
            RequestState::Due(due) => due,
            RequestState::Queued(_) => Instant::NEVER,
        }
    }

    /// Starts the handshake, or the registration if the profile is not secured.
    pub(crate) fn handle_associated(&mut self, cx: &mut Context<'_>) {
        self.detach(cx);
        self.state = match cx.credentials {
            Some(_) => State::Authenticating { has_failed: false },
            None => State::Registering,
        };
        self.request = RequestState::Due(cx.now);
    }

    /// Handles a handshake message. Returns the gateway's reason if it refuses the node.
    pub(crate) fn handle_handshake(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        message: &[u8],
        counters: &mut Counters,
    ) -> Option<Refusal> {
        let (State::Authenticating { has_failed }, Some(credentials)) =
            (&mut self.state, cx.credentials)
        else {
            return None;
        };
        let oldest_epoch = site_epoch::oldest_accepted(cx, log);
        match self
            .handshake
            .handle_message(cx, resumption_key(cx, log), oldest_epoch, message)
        {
            Step::Ignore => {}
            Step::Unauthentic => {
                *has_failed = true;
                count(&mut counters.false_gateways);
            }
            Step::StartOver => self.request = RequestState::Due(cx.now),
            Step::Send(message, epoch) => {
                site_epoch::handle_voucher(cx, log, epoch);
                *has_failed = false;
                let handle = cx.send_packet(&message, &Device::request);
                self.await_reply(cx, handle);
            }
            Step::Keys(keys, resumption_key) => {
                if let Some(resumption_key) = resumption_key {
                    log.store_resumption_key(resumption_key, &credentials.anchor);
                    count(&mut counters.handshakes);
                }
                cx.mac(|mac| mac.install_keys(keys));
                *self = Self {
                    state: State::Registering,
                    request: RequestState::Due(cx.now),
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

    /// Schedules a registration to fetch the next group key, which is needed `within` this time.
    /// The request goes out in the first half of it, to leave time for the reply.
    pub(crate) fn handle_group_key_expiring(&mut self, cx: &mut Context<'_>, within: Duration) {
        self.needs_group_key = true;
        if self.is_registered() && self.attempts == 0 {
            self.request =
                RequestState::Due(self.deadline().min(cx.now + cx.random_delay(within / 2)));
        }
    }

    fn handle_refusal(&mut self, cx: &mut Context<'_>, refusal: Refusal) {
        let pause = match refusal {
            Refusal::Revoked => PAUSE_AFTER_REVOCATION,
            _ => PAUSE_AFTER_REFUSAL,
        };
        self.rejoin(cx, pause);
        cx.platform.handle_event(Event::Refused(refusal));
    }

    /// Forgets the gateway, and tells the application if that ends a registration.
    pub(crate) fn detach(&mut self, cx: &mut Context<'_>) {
        if core::mem::replace(self, Self::DETACHED).is_registered() {
            cx.platform.handle_event(Event::Lost);
        }
    }

    /// Handles the MAC's report on a frame. Returns true if the frame belonged to this module's
    /// request.
    pub(crate) fn handle_sent(&mut self, cx: &mut Context<'_>, handle: FrameHandle) -> bool {
        let is_own = self.request == RequestState::Queued(handle);
        if is_own {
            self.retry_later(cx);
        }
        is_own
    }

    /// Handles the outcome of a frame in the node's slot. The gateway acknowledges only registered
    /// nodes and renews the registration with each frame, so an acknowledgement postpones the next
    /// request.
    pub(crate) fn handle_slot_delivery(&mut self, now: Instant, status: TxStatus) {
        let (State::Registered { lifetime, granted }, 0) = (self.state, self.attempts) else {
            return;
        };
        if status == TxStatus::Acknowledged {
            self.unacknowledged = 0;
            if !self.needs_group_key {
                self.request = RequestState::Due(now + renewal_interval(lifetime));
            }
        } else if status == TxStatus::Unacknowledged {
            self.unacknowledged = self.unacknowledged.saturating_add(1);
            if self.unacknowledged >= MAX_UNACKNOWLEDGED {
                self.request =
                    RequestState::Due(self.deadline().min(granted + MIN_RECHECK_INTERVAL));
            }
        }
    }

    /// Handles a registration reply. If the node has just become registered, returns the first
    /// reading number, which only a blank node uses.
    pub(crate) fn handle_reply(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        reply: Reply,
        counters: &mut Counters,
    ) -> Option<u32> {
        if let Some(notice) = reply.as_ref().ok().and_then(|it| it.epoch_notice.as_ref()) {
            site_epoch::handle_notice(cx, log, notice, counters);
        }
        // If no request is outstanding, the reply is a duplicate or unsolicited.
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
            let credentials = cx.credentials.filter(|_| grant.signs);
            let key = credentials
                .and_then(|credentials| cx.platform.crypto().public_key(&credentials.secret));
            *cx.signing_key_id = key.map(|key| key.identity().key_id());
        }
        let is_new = !self.is_registered();
        let renewal = renewal_interval(grant.lifetime);
        *self = Self {
            state: State::Registered {
                lifetime: grant.lifetime,
                granted: cx.now,
            },
            request: RequestState::Due(cx.now + renewal + cx.random_delay(renewal / 8)),
            ..Self::DETACHED
        };
        is_new.then_some(grant.first_number)
    }

    /// Sends the next handshake message or registration request if it is due, or gives this gateway
    /// up.
    #[inline(never)]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, log: &Log) {
        let oldest_epoch = site_epoch::oldest_accepted(cx, log);
        cx.mac(|mac| mac.require_site_epoch(oldest_epoch));
        if cx.now < self.deadline() {
            return;
        }
        if self.attempts >= MAX_ATTEMPTS
            || self.state == (State::Authenticating { has_failed: true })
        {
            return self.rejoin(cx, PAUSE_AFTER_SILENCE);
        }
        self.attempts += 1;
        let handle = match self.state {
            State::Authenticating { .. } => {
                let message = self.handshake.start(cx, resumption_key(cx, log));
                message.and_then(|message| cx.send_packet(&message, &Device::request))
            }
            _ => send_request(cx, log),
        };
        self.await_reply(cx, handle);
    }

    fn await_reply(&mut self, cx: &mut Context<'_>, handle: Option<FrameHandle>) {
        match handle {
            Some(handle) => self.request = RequestState::Queued(handle),
            None => self.retry_later(cx),
        }
    }

    /// Schedules the next attempt. It leaves two multi-superframes for the reply, plus a random
    /// time that grows with each attempt.
    fn retry_later(&mut self, cx: &mut Context<'_>) {
        let schedule = cx.mac(|mac| mac.schedule());
        let multisuperframe =
            schedule.map_or(PAUSE_AFTER_SILENCE, |schedule| schedule.multisuperframe());
        let spread = cx.random_delay(multisuperframe * self.attempts.into());
        self.request = RequestState::Due(cx.now + multisuperframe * 2 + spread);
    }

    /// Leaves the gateway, and makes the MAC scan again after 1 to 1.5 times `pause`.
    pub(crate) fn rejoin(&mut self, cx: &mut Context<'_>, pause: Duration) {
        self.detach(cx);
        let pause = pause + cx.random_delay(pause / 2);
        cx.mac(|mac| mac.rejoin(pause));
    }
}

/// Returns how long after a renewal the node registers again.
///
/// With the default lifetime this is a little over an hour. A health report is sent every hour and
/// also renews the registration, so the request is seldom needed. The interval is short enough that
/// one whole series of attempts can fail before the registration expires.
fn renewal_interval(lifetime: Duration) -> Duration {
    (lifetime * 2 / 5).max(PAUSE_AFTER_SILENCE)
}

fn resumption_key(cx: &Context<'_>, log: &Log) -> Option<ResumptionKey> {
    log.state().resumption_key_for(&cx.credentials?.anchor)
}

/// Queues a registration request.
#[inline(never)]
fn send_request(cx: &mut Context<'_>, log: &Log) -> Option<FrameHandle> {
    let state = log.state();
    let request = Request {
        profile: cx.profile.flags(),
        log: state.log_id,
        next: state.is_numbered.then(|| state.streams.map(|it| it.next)),
        declaration: cx.declaration.clone(),
        commands: cx.credentials.map(|_| state.history.count()),
        site_epoch: site_epoch::oldest_accepted(cx, log),
    };
    let buffer = &mut [0; MAX_REQUEST];
    cx.send_packet(request.emit(buffer).ok()?, &Device::request)
}
