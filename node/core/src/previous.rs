//! Delivering the readings of former declarations, until the sink confirms that it has them all.
//!
//! The node stays registered under its current names meanwhile. It goes through its former
//! declarations in rounds, oldest first. One that cannot be finished now is left for the next round,
//! so it holds up neither the others nor the current readings.

use core::ops::Range;

use dsme_lora::{Gts, Device};
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::previous::{MAX_MESSAGE, Message};
use icn_dsme::{Declaration, Error, StreamId};
use journal::Position;
use micros::{Duration, Instant, count};

use crate::Counters;
use crate::context::Context;
use crate::log::{Log, Scope};
use crate::outbox::Outbox;
use crate::recorder::Recorder;
use crate::repair::{Repair, Selection};

/// Declarations in a row without an answer, before this one is left for the next round.
const MAX_ATTEMPTS: u8 = 5;

/// The node declares again after this time, in case the gateway has dropped the declaration.
const REFRESH: Duration = Duration::from_secs(1800);

/// How long the sink may take to acknowledge the closing report, besides the wait for slots.
const SINK_TIME: Duration = Duration::from_secs(300);

/// The pause between rounds is a quarter of the time since the node registered, within these bounds.
const MIN_PAUSE: Duration = Duration::from_secs(300);
const MAX_PAUSE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Phase {
    /// No gateway has accepted the declaration yet.
    Declaring,
    /// The outbox sends the unsent readings, or a range that the sink lacks.
    Sending,
    /// The closing report is next. It names a range that the log does not have, if there is one.
    ReportDue(Option<(StreamId, Range<u32>)>),
    /// The closing report with this number is on its way to flash.
    Logging(u32),
    Reporting,
    /// The sink's answer is awaited until then.
    Awaiting(Instant),
    /// The checkpoint is to be marked.
    Confirmed,
}

/// The work on the former declaration that the log has open.
#[derive(Debug)]
struct Delivery {
    phase: Phase,
    attempts: u8,
    declaration_due: Instant,
    has_sink: bool,
    /// The start of the last range that the sink lacked.
    last_missing: Option<(StreamId, u32)>,
}

#[derive(Debug, Default)]
pub(crate) struct PreviousDelivery {
    delivery: Option<Delivery>,
    /// This round has dealt with the declarations up to this checkpoint.
    after: Position,
    /// Whether it has left one unfinished.
    needs_another_round: bool,
    /// When to open the next declaration. Never, once all are confirmed.
    due: Instant,
    registered: Instant,
}

impl PreviousDelivery {
    /// The gateway may be another one, which has to be told and may answer differently.
    pub(crate) fn handle_registered(&mut self, now: Instant) {
        self.registered = now;
        if self.due != Instant::NEVER {
            self.due = now;
        }
        if let Some(delivery) = &mut self.delivery {
            (delivery.attempts, delivery.declaration_due) = (0, now);
        }
    }

    /// Says when to call again; the end of a flash operation or of a frame is another such time. The
    /// node must be registered.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        (outbox, recorder): (&mut Outbox, &mut Recorder),
        counters: &Counters,
    ) -> Instant {
        let Some(delivery) = &mut self.delivery else {
            return self.open_next(cx, log);
        };
        if delivery.declaration_due <= cx.now {
            if delivery.attempts == MAX_ATTEMPTS {
                return self.close(log, outbox, false);
            }
            delivery.declare(cx, log);
        }
        loop {
            delivery.phase = match &delivery.phase {
                Phase::Sending => match outbox.take_finished_previous(cx.platform, log) {
                    Some(_) if !delivery.has_sink => Phase::Confirmed,
                    Some(repair) => Phase::ReportDue(repair.absent()),
                    None => break,
                },
                Phase::ReportDue(absent) if log.is_ready() => {
                    match recorder.report_previous(cx, log, absent.clone(), counters) {
                        Some(number) => Phase::Logging(number),
                        None => return self.close(log, outbox, false),
                    }
                }
                &Phase::Logging(number) if !log.is_appending() => {
                    let report = Selection::Numbers(StreamId::HEALTH, number..number + 1);
                    outbox.send_previous(Repair::new(cx.platform, log, Scope::Previous, report));
                    Phase::Reporting
                }
                Phase::Reporting if outbox.take_finished_previous(cx.platform, log).is_some() => {
                    Phase::Awaiting(cx.now + SINK_TIME + downlink_gap(cx) * 2)
                }
                &Phase::Awaiting(until) if until <= cx.now => {
                    return self.close(log, outbox, false);
                }
                &Phase::Awaiting(until) => return until.min(delivery.declaration_due),
                Phase::Confirmed if log.mark(cx.platform, self.after) => {
                    return self.close(log, outbox, true);
                }
                _ => break,
            };
        }
        delivery.declaration_due
    }

    #[inline(never)]
    pub(crate) fn handle_message(
        &mut self,
        cx: &mut Context<'_>,
        (log, outbox): (&mut Log, &mut Outbox),
        (id, message): (u32, Message<'_>),
        counters: &mut Counters,
    ) -> Result<(), Error> {
        let former = log.previous_mut().filter(|former| former.id() == id);
        let (Some(delivery), Some(former)) = (&mut self.delivery, former) else {
            return Ok(());
        };
        let has_reported = matches!(delivery.phase, Phase::Reporting | Phase::Awaiting(_));
        match message {
            Message::Accepted {
                has_sink,
                declaration,
            } => {
                if former.declaration.is_none() {
                    let found = Declaration::read(&mut Reader::new(declaration))?;
                    let is_it = found.fingerprint(former.log_id) == former.fingerprint;
                    former.declaration = Some(is_it.then_some(found).ok_or(Error::Malformed)?);
                }
                (delivery.attempts, delivery.declaration_due) = (0, cx.now + REFRESH);
                delivery.has_sink = has_sink;
                if delivery.phase == Phase::Declaring {
                    outbox.send_previous(Repair::new(cx.platform, log, Scope::Previous, Selection::Unsent));
                    delivery.phase = Phase::Sending;
                }
            }
            Message::Refused(_) => {
                count(&mut counters.refused_former_names);
                self.close(log, outbox, false);
            }
            Message::Missing(stream, numbers) if has_reported => {
                let start = Some((stream, numbers.start));
                if core::mem::replace(&mut delivery.last_missing, start) == start {
                    // Sending them has not helped, so the node spares its battery for a while.
                    self.close(log, outbox, false);
                } else {
                    count(&mut counters.repairs);
                    let wanted = Selection::Numbers(stream, numbers);
                    outbox.send_previous(Repair::new(cx.platform, log, Scope::Previous, wanted));
                    delivery.phase = Phase::Sending;
                }
            }
            Message::Complete if has_reported => delivery.phase = Phase::Confirmed,
            _ => {}
        }
        Ok(())
    }

    fn open_next(&mut self, cx: &mut Context<'_>, log: &mut Log) -> Instant {
        if !cx.profile.uses_batches() || !log.is_settled() {
            return Instant::NEVER;
        }
        if cx.now < self.due {
            return self.due;
        }
        match log.open_previous(cx.platform, self.after) {
            Some(former) => {
                self.after = former.checkpoint;
                // Readings of another site wait in the log, in case the node goes back there.
                let declaration = former.declaration.as_ref();
                let is_ours = declaration.is_none_or(|it| it.site == cx.declaration.site);
                self.delivery = is_ours.then_some(Delivery {
                    phase: Phase::Declaring,
                    attempts: 0,
                    declaration_due: cx.now,
                    has_sink: true,
                    last_missing: None,
                });
            }
            None => {
                let pause = ((cx.now - self.registered) / 4).clamp(MIN_PAUSE, MAX_PAUSE);
                self.after = Position::START;
                self.due = match core::mem::take(&mut self.needs_another_round) {
                    true => cx.now + pause,
                    false => Instant::NEVER,
                };
            }
        }
        self.due
    }

    /// Gives the time at which to go on with the next declaration, which is now.
    fn close(&mut self, log: &mut Log, outbox: &mut Outbox, is_confirmed: bool) -> Instant {
        outbox.stop_previous();
        log.close_previous();
        self.delivery = None;
        self.needs_another_round |= !is_confirmed;
        self.due
    }
}

impl Delivery {
    #[inline(never)]
    fn declare(&mut self, cx: &mut Context<'_>, log: &Log) {
        let buffer = &mut [0; MAX_MESSAGE];
        let mut writer = Writer::new(buffer);
        match log.previous().map(|former| (former, &former.declaration)) {
            Some((former, Some(declaration))) => {
                Message::Declare(&[]).write(former.id(), &mut writer);
                declaration.write(&mut writer);
            }
            Some((former, None)) => {
                Message::Lookup(former.fingerprint).write(former.id(), &mut writer);
            }
            None => {}
        }
        cx.send_packet(writer.finish().unwrap_or_default(), &Device::request);
        self.attempts += 1;
        let cycle = cx.mac(|mac| mac.schedule().map(|schedule| schedule.multisuperframe()));
        let cycle = cycle.unwrap_or(MIN_PAUSE);
        self.declaration_due = cx.now + cycle * 3 + cx.random_delay(cycle * self.attempts.into());
    }
}

fn downlink_gap(cx: &mut Context<'_>) -> Duration {
    let gap = cx.mac(|mac| Some(Gts::gap(mac.allocation()?.downlink()?, &mac.schedule()?)));
    gap.unwrap_or_default()
}
