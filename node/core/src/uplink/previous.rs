//! Delivers the readings that were logged under previous names or formats, until the sink confirms
//! that it has them all.
//!
//! The node stays registered under its current declaration meanwhile. It goes through its previous
//! declarations in rounds, oldest first. One that cannot be finished is left for the next round, so
//! it delays neither the others nor the current readings.

use core::ops::Range;

use dsme_lora::{Device, Gts};
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::previous::{MAX_MESSAGE, Message};
use icn_dsme::{Declaration, Error, StreamId};
use journal::Position;
use micros::{Duration, Instant, count};

use super::cursor::{ReadingCursor, Selection};
use super::outbox::Outbox;
use crate::Counters;
use crate::context::Context;
use crate::sampling::Recorder;
use crate::storage::{Log, Scope};

/// How many times a declaration is sent without an answer before it is left for the next round.
const MAX_ATTEMPTS: u8 = 5;

/// An accepted declaration is sent again after this time, in case the gateway has dropped it.
const REDECLARE_INTERVAL: Duration = Duration::from_secs(1800);

/// How long the sink may take to acknowledge the closing report, besides the wait for slots.
const SINK_TIMEOUT: Duration = Duration::from_secs(300);

/// The pause between rounds is a quarter of the time since the node registered, within these
/// bounds.
const MIN_PAUSE: Duration = Duration::from_secs(300);
const MAX_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// The steps in delivering one previous declaration, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Phase {
    /// No gateway has accepted the declaration yet.
    Declaring,
    /// The outbox sends the unsent readings, or a range that the sink lacks.
    Sending,
    /// The closing health report has to be logged. It includes this range, if the sink asked for
    /// one that the log does not have.
    ReportDue(Option<(StreamId, Range<u32>)>),
    /// The closing report, which has this number, is being written to flash.
    Logging(u32),
    /// The outbox sends the closing report.
    Reporting,
    /// The node waits for the sink's answer until this time.
    Awaiting(Instant),
    /// The sink has everything, and the declaration's checkpoint has to be marked.
    Confirmed,
}

/// The state of delivering the previous declaration that the log has open.
#[derive(Debug)]
struct Delivery {
    phase: Phase,
    /// How many times the declaration has been sent since the gateway last answered.
    attempts: u8,
    /// When to send the declaration next.
    declaration_due: Instant,
    /// Whether the gateway has a sink. Without one, there is no confirmation to wait for.
    has_sink: bool,
    /// The stream and first number of the last range that the sink asked for.
    last_missing: Option<(StreamId, u32)>,
}

/// Works through the previous declarations in the log, one at a time.
#[derive(Debug, Default)]
pub(crate) struct PreviousDelivery {
    delivery: Option<Delivery>,
    /// The checkpoint of the last declaration that this round has opened.
    last_opened: Position,
    /// Whether this round has left a declaration unfinished.
    needs_another_round: bool,
    /// When to open the next declaration. It is [`Instant::NEVER`] once all are confirmed.
    due: Instant,
    /// When the node last registered.
    registered_at: Instant,
}

impl PreviousDelivery {
    /// Sends the open declaration again at once after a registration, since the node may now have
    /// another gateway, whose answer may differ.
    pub(crate) fn handle_registered(&mut self, now: Instant) {
        self.registered_at = now;
        if self.due != Instant::NEVER {
            self.due = now;
        }
        if let Some(delivery) = &mut self.delivery {
            (delivery.attempts, delivery.declaration_due) = (0, now);
        }
    }

    /// Advances the delivery as far as it can go, and returns the next deadline. It must also be
    /// called after each flash operation and each sent frame. The node must be registered.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        outbox: &mut Outbox,
        recorder: &mut Recorder,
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
                    Some(cursor) => Phase::ReportDue(cursor.absent()),
                    None => break,
                },
                Phase::ReportDue(absent) if log.can_append() => {
                    match recorder.report_previous(cx, log, absent.clone(), counters) {
                        Some(number) => Phase::Logging(number),
                        None => return self.close(log, outbox, false),
                    }
                }
                &Phase::Logging(number) if !log.is_appending() => {
                    let report = Selection::Numbers(StreamId::HEALTH, number..number + 1);
                    outbox.send_previous(ReadingCursor::new(
                        cx.platform,
                        log,
                        Scope::Previous,
                        report,
                    ));
                    Phase::Reporting
                }
                Phase::Reporting if outbox.take_finished_previous(cx.platform, log).is_some() => {
                    Phase::Awaiting(cx.now + SINK_TIMEOUT + downlink_gap(cx) * 2)
                }
                &Phase::Awaiting(until) if until <= cx.now => {
                    return self.close(log, outbox, false);
                }
                &Phase::Awaiting(until) => return until.min(delivery.declaration_due),
                Phase::Confirmed if log.mark(cx.platform, self.last_opened) => {
                    return self.close(log, outbox, true);
                }
                _ => break,
            };
        }
        delivery.declaration_due
    }

    /// Handles the gateway's message about the previous declaration with this id.
    #[inline(never)]
    pub(crate) fn handle_message(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        outbox: &mut Outbox,
        (id, message): (u32, Message<'_>),
        counters: &mut Counters,
    ) -> Result<(), Error> {
        let previous = log.previous_mut().filter(|previous| previous.id() == id);
        let (Some(delivery), Some(previous)) = (&mut self.delivery, previous) else {
            return Ok(());
        };
        let has_reported = matches!(delivery.phase, Phase::Reporting | Phase::Awaiting(_));
        match message {
            Message::Accepted {
                has_sink,
                declaration,
            } => {
                if previous.declaration.is_none() {
                    let found = Declaration::read(&mut Reader::new(declaration))?;
                    let is_wanted = found.fingerprint(previous.log_id) == previous.fingerprint;
                    previous.declaration =
                        Some(is_wanted.then_some(found).ok_or(Error::Malformed)?);
                }
                (delivery.attempts, delivery.declaration_due) = (0, cx.now + REDECLARE_INTERVAL);
                delivery.has_sink = has_sink;
                if delivery.phase == Phase::Declaring {
                    outbox.send_previous(ReadingCursor::new(
                        cx.platform,
                        log,
                        Scope::Previous,
                        Selection::Unsent,
                    ));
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
                    // Resending this range did not help, so the node saves its battery until the
                    // next round.
                    self.close(log, outbox, false);
                } else {
                    count(&mut counters.repairs);
                    let wanted = Selection::Numbers(stream, numbers);
                    outbox.send_previous(ReadingCursor::new(
                        cx.platform,
                        log,
                        Scope::Previous,
                        wanted,
                    ));
                    delivery.phase = Phase::Sending;
                }
            }
            Message::Complete if has_reported => delivery.phase = Phase::Confirmed,
            _ => {}
        }
        Ok(())
    }

    /// Opens the next previous declaration, or ends the round. Returns the next deadline.
    fn open_next(&mut self, cx: &mut Context<'_>, log: &mut Log) -> Instant {
        if !cx.profile.uses_batches() || !log.is_flushed() {
            return Instant::NEVER;
        }
        if cx.now < self.due {
            return self.due;
        }
        match log.open_previous(cx.platform, self.last_opened) {
            Some(previous) => {
                self.last_opened = previous.checkpoint;
                // Readings of another site stay in the log, in case the node returns to that site.
                let declaration = previous.declaration.as_ref();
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
                let pause = ((cx.now - self.registered_at) / 4).clamp(MIN_PAUSE, MAX_PAUSE);
                self.last_opened = Position::START;
                self.due = match core::mem::take(&mut self.needs_another_round) {
                    true => cx.now + pause,
                    false => Instant::NEVER,
                };
            }
        }
        self.due
    }

    /// Ends the work on the open declaration. Returns the deadline for opening the next, which has
    /// already passed.
    fn close(&mut self, log: &mut Log, outbox: &mut Outbox, is_confirmed: bool) -> Instant {
        outbox.stop_previous();
        log.close_previous();
        self.delivery = None;
        self.needs_another_round |= !is_confirmed;
        self.due
    }
}

impl Delivery {
    /// Sends the open declaration to the gateway, or its fingerprint if the log has only hashes.
    #[inline(never)]
    fn declare(&mut self, cx: &mut Context<'_>, log: &Log) {
        let buffer = &mut [0; MAX_MESSAGE];
        let mut writer = Writer::new(buffer);
        match log
            .previous()
            .map(|previous| (previous, &previous.declaration))
        {
            Some((previous, Some(declaration))) => {
                Message::Declare(&[]).write(previous.id(), &mut writer);
                declaration.write(&mut writer);
            }
            Some((previous, None)) => {
                Message::Lookup(previous.fingerprint).write(previous.id(), &mut writer);
            }
            None => {}
        }
        cx.send_packet(writer.finish().unwrap_or_default(), &Device::request);
        self.attempts += 1;
        let multisuperframe =
            cx.mac(|mac| mac.schedule().map(|schedule| schedule.multisuperframe()));
        let multisuperframe = multisuperframe.unwrap_or(MIN_PAUSE);
        self.declaration_due =
            cx.now + multisuperframe * 3 + cx.random_delay(multisuperframe * self.attempts.into());
    }
}

/// Returns the time between the node's downlink slots, or zero if it has none.
fn downlink_gap(cx: &mut Context<'_>) -> Duration {
    let gap = cx.mac(|mac| Some(Gts::gap(mac.allocation()?.downlink()?, &mac.schedule()?)));
    gap.unwrap_or_default()
}
