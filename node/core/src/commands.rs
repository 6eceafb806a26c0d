//! Obeying the site's commands, each at most once.
//!
//! A command's number is in flash before its method runs. A new setting goes to flash in the same
//! record as that number, so it takes effect exactly once.

use control::{Call, Change, MAX_ARGUMENT, MAX_RESULT, Message, Outcome, Return};
use dsme_lora::{Access, Ticket};
use icn_dsme::{Label, Refusal};
use micros::{Duration, count};

use crate::link::Context;
use crate::log::Log;
use crate::{CallError, Counters, Event};

#[derive(Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    /// Its number is on the way to flash. A command that comes meanwhile is repeated later.
    Noted(Label),
    /// The answer to a new setting is in the MAC's queue, which joining anew would empty.
    Answering(Ticket),
    /// The node is to join anew, with the settings that the log holds.
    Retuning,
}

#[derive(Debug, Default)]
pub(crate) struct Commands {
    phase: Phase,
    argument: heapless::Vec<u8, MAX_ARGUMENT>,
}

impl Commands {
    #[inline(never)]
    pub(crate) fn on_call(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        call: &Call<'_>,
        counters: &mut Counters,
    ) {
        let (Phase::Idle, Some(own)) = (&self.phase, cx.credentials) else {
            return count(&mut counters.dropped_requests);
        };
        let address = cx.mac(|mac| Some(mac.address()));
        let (sequence, last) = (call.sequence, &log.state().called);
        let refusal =
            if !address.is_some_and(|it| call.is_signed(cx.port.crypto(), &own.anchor, it)) {
                Return::new(sequence, Outcome::Unauthorised, &[])
            } else if sequence < last.sequence {
                Return::new(sequence, Outcome::Superseded, &last.sequence.to_be_bytes())
            } else if sequence == last.sequence {
                answer(cx, last);
                return count(&mut counters.repeated_commands);
            } else {
                count(&mut counters.commands);
                return self.note(log, call);
            };
        count(&mut counters.refused_commands);
        answer(cx, &refusal);
    }

    fn note(&mut self, log: &mut Log, call: &Call<'_>) {
        let state = log.change();
        let outcome = match (call.method.as_str(), Change::parse(call.argument)) {
            (Change::METHOD, Ok(change)) => {
                state.tuning.wanted = change.after(state.tuning.wanted);
                Outcome::Applied
            }
            (Change::METHOD, Err(_)) => Outcome::BadArgument,
            _ => Outcome::Interrupted,
        };
        state.called = Return::new(call.sequence, outcome, &[]);
        self.phase = Phase::Noted(call.method.clone());
        self.argument.clear();
        // `Call` allows none that is longer.
        let _ = self.argument.extend_from_slice(call.argument);
    }

    #[inline(never)]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, log: &mut Log) {
        let (Phase::Noted(method), true) = (&self.phase, log.is_settled()) else {
            return;
        };
        if method.as_str() != Change::METHOD {
            let result = &mut [0; MAX_RESULT];
            let (outcome, len) = match cx.port.call(method, &self.argument, result) {
                Ok(len) => (Outcome::Applied, len.min(MAX_RESULT)),
                Err(CallError::UnknownMethod) => (Outcome::UnknownMethod, 0),
                Err(CallError::BadArgument) => (Outcome::BadArgument, 0),
                Err(CallError::Failed) => (Outcome::Failed, 0),
            };
            let called = &mut log.change().called;
            *called = Return::new(called.sequence, outcome, &result[..len]);
        }
        let state = log.state();
        let is_retuned =
            method.as_str() == Change::METHOD && state.tuning.wanted != state.tuning.accepted;
        self.phase = match (answer(cx, &state.called), is_retuned) {
            (_, false) => Phase::Idle,
            (Some(ticket), true) => Phase::Answering(ticket),
            (None, true) => Phase::Retuning,
        };
    }

    pub(crate) fn on_sent(&mut self, ticket: Ticket) {
        if self.phase == Phase::Answering(ticket) {
            self.phase = Phase::Retuning;
        }
    }

    /// A gateway has answered a registration. It checked a new setting before it sent it, but
    /// another node may have taken the slots since.
    pub(crate) fn on_registration(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        refusal: Option<Refusal>,
    ) {
        let tuning = log.state().tuning;
        if tuning.wanted == tuning.accepted || self.phase != Phase::Idle {
            return;
        }
        if refusal.is_none() {
            log.change().tuning.accepted = tuning.wanted;
            let first = cx.declaration.streams.first();
            let interval: Option<Duration> = first.map(|stream| stream.load.interval);
            let max_delay = cx.declaration.max_delay;
            cx.port.event(Event::Configured {
                interval,
                max_delay,
            });
        } else if matches!(refusal, Some(Refusal::NoRoom | Refusal::OverDuty)) {
            log.change().tuning.wanted = tuning.accepted;
            self.phase = Phase::Retuning;
        }
    }

    /// Whether the node is to take up the settings in its log now.
    pub(crate) fn take_retuning(&mut self) -> bool {
        let is_due = self.phase == Phase::Retuning;
        if is_due {
            self.phase = Phase::Idle;
        }
        is_due
    }
}

fn answer(cx: &mut Context<'_>, answer: &Return) -> Option<Ticket> {
    let buffer = &mut [0; 2 + Return::MAX];
    let message = Message::Return(answer.clone()).emit(buffer).ok()?;
    cx.send_whole(message, &|mac, payload| mac.send(Access::Cap, payload))
}
