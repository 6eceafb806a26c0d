//! Obeying the site's commands, each at most once and only within its lifetime.
//!
//! A command is in the history in flash before its method runs. A new setting goes to flash in the
//! same record, so it takes effect exactly once. It is answered when a gateway has accepted it.

use control::{
    Call, SettingsChange, MAX_ARGUMENT, MAX_RESULT, Message, Outcome, Recipient, Response, Return, Validity,
};
use dsme_lora::{ChannelAccess, TxStatus, Device, ShortAddress, FrameHandle};
use icn_dsme::{Label, Refusal};
use micros::{Duration, Instant, count};

use crate::context::Context;
use crate::log::Log;
use crate::{CallError, Counters, Event};

/// How often a claim or a response is sent. After that the gateway's next attempt has to make it
/// good, which takes a downlink slot.
const MAX_ATTEMPTS: u8 = 4;

#[derive(Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    /// The command is on the way to flash. One that comes meanwhile is repeated later.
    Storing(Label),
    /// The node is to join anew, with the settings that the log holds.
    Reconfiguring,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Transmission {
    Due(Instant),
    Queued(FrameHandle),
}

/// The one message that the node has for its gateway. A newer one takes its place.
#[derive(Debug)]
struct Outgoing {
    /// The call that is answered, and the answer. Without it, the message is a claim.
    response: Option<(Validity, Return)>,
    transmission: Transmission,
    attempts: u8,
}

#[derive(Debug, Default)]
pub(crate) struct CommandHandler {
    phase: Phase,
    argument: heapless::Vec<u8, MAX_ARGUMENT>,
    /// That of the call that was taken and has yet to be answered.
    unanswered: Option<Validity>,
    outgoing: Option<Outgoing>,
}

impl CommandHandler {
    #[inline(never)]
    pub(crate) fn handle_call(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        call: &Call<'_>,
        counters: &mut Counters,
    ) {
        let (Phase::Idle, Some(own)) = (&self.phase, cx.credentials) else {
            return count(&mut counters.dropped_requests);
        };
        self.outgoing = None;
        let recipient = cx.mac(|mac| {
            let (node, epoch) = (mac.address(), mac.epoch()?);
            Some(Recipient { node, epoch })
        });
        let (state, validity) = (log.state(), call.validity);
        let history = &state.history;
        // An older image kept only its last command, which counts until the next is taken.
        let older = Some(&state.legacy_command).filter(|it| {
            history.is_empty() && it.sequence == call.sequence && it.outcome != Outcome::Other
        });
        let refusal =
            if !recipient.is_some_and(|it| call.has_valid_signature(cx.platform.crypto(), &own.anchor, it)) {
                Outcome::Unauthorised
            } else if let Some(answer) = history.find(call.id()).or(older) {
                match answer.outcome {
                    Outcome::Pending => self.unanswered = Some(validity),
                    _ => self.send(Some((validity, answer.clone()))),
                }
                return count(&mut counters.repeated_commands);
            } else if !history.reaches_back_to(validity.count) {
                Outcome::Forgotten
            } else if has_expired(cx, validity) {
                Outcome::Expired
            } else if validity.count != history.count() {
                Outcome::Superseded
            } else {
                count(&mut counters.commands);
                return self.store(log, call);
            };
        count(&mut counters.refused_commands);
        self.send(Some((validity, Return::new(call.sequence, refusal, &[]))));
    }

    pub(crate) fn handle_command_pending(&mut self, cx: &mut Context<'_>, device: ShortAddress) {
        let is_claiming = |it: &Outgoing| {
            it.response.is_none() && matches!(it.transmission, Transmission::Queued(_))
        };
        if cx.mac(|mac| mac.short_address()) == Some(device)
            && !self.outgoing.as_ref().is_some_and(is_claiming)
        {
            self.send(None);
        }
    }

    fn store(&mut self, log: &mut Log, call: &Call<'_>) {
        let state = log.state_mut();
        let outcome = match (call.method.as_str(), SettingsChange::parse(call.argument)) {
            (SettingsChange::METHOD, Ok(change)) => {
                state.remote_settings.wanted = change.merged_over(state.remote_settings.wanted);
                Outcome::Pending
            }
            (SettingsChange::METHOD, Err(_)) => Outcome::BadArgument,
            _ => Outcome::Interrupted,
        };
        state.history.push(call.id(), outcome);
        self.phase = Phase::Storing(call.method.clone());
        self.unanswered = Some(call.validity);
        self.argument.clear();
        // `Call` allows none that is longer.
        let _ = self.argument.extend_from_slice(call.argument);
    }

    /// Says when to call again; the end of a flash operation is another such time.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        is_registered: bool,
    ) -> Instant {
        if log.is_settled() {
            self.execute(cx, log);
        }
        // Only what is in flash is told, so that no restart can make an answer untrue.
        if !is_registered || !log.is_settled() {
            return Instant::NEVER;
        }
        let history = &log.state().history;
        if let Some((_, answer)) = history.last()
            && answer.outcome != Outcome::Pending
            && let Some(validity) = self.unanswered.take()
        {
            self.send(Some((validity, answer.clone())));
        }
        self.transmit(cx, history.count());
        match self.outgoing.as_ref().map(|it| it.transmission) {
            Some(Transmission::Due(due)) => due,
            _ => Instant::NEVER,
        }
    }

    /// Carries out the command that has reached the flash, if there is one.
    fn execute(&mut self, cx: &mut Context<'_>, log: &mut Log) {
        let Phase::Storing(method) = &self.phase else {
            return;
        };
        let tuning = log.state().remote_settings;
        if method.as_str() != SettingsChange::METHOD {
            let result = &mut [0; MAX_RESULT];
            // The flash may have taken until after the deadline.
            let is_late = self.unanswered.is_none_or(|it| has_expired(cx, it));
            let (outcome, len) =
                match (!is_late).then(|| cx.platform.call_method(method, &self.argument, result)) {
                    None => (Outcome::Expired, 0),
                    Some(Ok(len)) => (Outcome::Applied, len.min(MAX_RESULT)),
                    Some(Err(CallError::UnknownMethod)) => (Outcome::UnknownMethod, 0),
                    Some(Err(CallError::BadArgument)) => (Outcome::BadArgument, 0),
                    Some(Err(CallError::Failed)) => (Outcome::Failed, 0),
                };
            log.state_mut().history.set_last_outcome(outcome, &result[..len]);
        } else if tuning.wanted != tuning.accepted {
            self.phase = Phase::Reconfiguring;
            return;
        }
        self.phase = Phase::Idle;
        // A setting that changes nothing needs no new registration.
        self.handle_registration_result(cx, log, None);
    }

    fn send(&mut self, response: Option<(Validity, Return)>) {
        self.outgoing = Some(Outgoing {
            response,
            transmission: Transmission::Due(Instant::ZERO),
            attempts: 0,
        });
    }

    fn transmit(&mut self, cx: &mut Context<'_>, count: u16) {
        let is_due =
            |it: &&mut Outgoing| matches!(it.transmission, Transmission::Due(due) if due <= cx.now);
        let Some(outgoing) = self.outgoing.as_mut().filter(is_due) else {
            return;
        };
        outgoing.attempts += 1;
        let buffer = &mut [0; Response::MAX_LEN];
        let ticket = match outgoing.response.clone() {
            Some((validity, answer)) => {
                let response = Response {
                    validity,
                    count,
                    answer,
                };
                let message = Message::Response(response).emit(buffer).unwrap_or_default();
                cx.send_packet(message, &|mac, payload| mac.send(ChannelAccess::Cap, payload))
            }
            None => {
                let message = Message::FetchCommand.emit(buffer).unwrap_or_default();
                cx.send_packet(message, &Device::request)
            }
        };
        match ticket {
            Some(ticket) => outgoing.transmission = Transmission::Queued(ticket),
            None => self.retry_later(cx),
        }
    }

    /// A response is done with when it is acknowledged, and a claim only when its call has come.
    pub(crate) fn handle_sent(&mut self, cx: &mut Context<'_>, ticket: FrameHandle, delivery: TxStatus) {
        match &self.outgoing {
            Some(it) if it.transmission != Transmission::Queued(ticket) => {}
            Some(it) if it.response.is_some() && delivery == TxStatus::Acknowledged => {
                self.outgoing = None;
            }
            _ => self.retry_later(cx),
        }
    }

    /// The pause is random and grows, because the nodes of one summons all start together.
    fn retry_later(&mut self, cx: &mut Context<'_>) {
        self.outgoing.take_if(|it| it.attempts >= MAX_ATTEMPTS);
        if let Some(outgoing) = &mut self.outgoing {
            let cycle = cx.mac(|mac| mac.schedule().map(|it| it.multisuperframe()));
            let cycle = cycle.unwrap_or_default();
            let pause = cycle / 2 + cx.random_delay(cycle * outgoing.attempts.into());
            outgoing.transmission = Transmission::Due(cx.now + pause);
        }
    }

    /// A gateway has answered a registration. It checked a new setting before it sent it, but
    /// another node may have taken the slots since.
    pub(crate) fn handle_registration_result(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        refusal: Option<Refusal>,
    ) {
        let (tuning, last) = (log.state().remote_settings, log.state().history.last());
        let is_pending = last.is_some_and(|(_, it)| it.outcome == Outcome::Pending);
        if tuning.wanted == tuning.accepted && !is_pending || self.phase != Phase::Idle {
            return;
        }
        let outcome = match refusal {
            None => {
                log.state_mut().remote_settings.accepted = tuning.wanted;
                let first = cx.declaration.streams.first();
                let interval: Option<Duration> = first.map(|stream| stream.load.interval);
                let max_delay = cx.declaration.max_delay;
                cx.platform.handle_event(Event::Configured {
                    interval,
                    max_delay,
                });
                Outcome::Applied
            }
            Some(Refusal::NoRoom | Refusal::OverDuty) => {
                log.state_mut().remote_settings.wanted = tuning.accepted;
                self.phase = Phase::Reconfiguring;
                Outcome::Reverted
            }
            Some(_) => return,
        };
        if is_pending {
            log.state_mut().history.set_last_outcome(outcome, &[]);
        }
    }

    /// Whether the node is to take up the settings in its log now.
    pub(crate) fn take_reconfiguration(&mut self) -> bool {
        let is_due = self.phase == Phase::Reconfiguring;
        if is_due {
            self.phase = Phase::Idle;
        }
        is_due
    }
}

/// Goes by the network time that the MAC keeps its slots by, which no host's clock can move.
fn has_expired(cx: &mut Context<'_>, validity: Validity) -> bool {
    let now = cx.now;
    let time = cx.mac(|mac| mac.network_time(now));
    time.is_none_or(|time| validity.has_expired(time))
}
