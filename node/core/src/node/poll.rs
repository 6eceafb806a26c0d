//! The steps of one poll.

use dsme_lora::Device;
use icn_dsme::StreamId;
use micros::{Instant, count};

use super::Parts;
use crate::Event;
use crate::context::Context;

impl Parts {
    /// Runs every part once, and returns the earliest of their deadlines.
    ///
    /// The order matters. The log does one write at a time, so the steps that write come in order
    /// of priority: a checkpoint, then a new reading, then the marks on delivered readings.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Instant {
        self.handle_mac_events(cx);
        self.verify_flash(cx);
        self.finish_resend(cx);
        let commands = self.run_commands(cx);
        let download = self.download.poll(cx, &mut self.log, &mut self.counters);
        self.log.write_checkpoint_if_due(cx.declaration);
        self.record_next_reading(cx);
        self.outbox.mark_delivered(cx.platform, &mut self.log);
        let membership = self.stay_registered(cx);
        let fetch = self.continue_fetch(cx);
        let uplink = self.send_readings(cx);
        let recording = self.next_recording_time(cx);

        let deadlines = [commands, download, membership, fetch, uplink];
        deadlines
            .into_iter()
            .fold(recording, Instant::min)
            .max(cx.now)
    }

    fn handle_mac_events(&mut self, cx: &mut Context<'_>) {
        while let Some(event) = cx.mac(Device::poll_event) {
            self.handle_mac_event(cx, event);
        }
    }

    /// Reads back the log's last flash operation. A reading that is now durable may be sent.
    fn verify_flash(&mut self, cx: &mut Context<'_>) {
        let logged = self.log.verify(cx.platform);
        self.counters.flash_faults = self.log.flash_faults();
        if let Some((id, number)) = logged {
            self.outbox.wake();
            if id != StreamId::HEALTH {
                let stream = id.index();
                cx.platform.handle_event(Event::Logged { stream, number });
            }
        }
        let overwritten = self.log.take_overwritten(cx.platform);
        self.counters.overwritten = self.counters.overwritten.saturating_add(overwritten);
    }

    /// Ends a resend that is complete. If the log had none of the requested readings, a health
    /// report tells the collector to stop asking.
    fn finish_resend(&mut self, cx: &Context<'_>) {
        if let Some(resend) = self.outbox.take_finished_resend(cx.platform, &self.log) {
            count(&mut self.counters.repairs);
            if let Some(absent) = resend.absent() {
                self.recorder.report_absent(&self.log, absent);
            }
        }
    }

    fn run_commands(&mut self, cx: &mut Context<'_>) -> Instant {
        let is_registered = self.membership.is_registered();
        self.commands.poll(cx, &mut self.log, is_registered)
    }

    /// Starts to log at most one reading. A requested sample goes before a scheduled one, and that
    /// before a health report.
    #[inline(never)]
    fn record_next_reading(&mut self, cx: &mut Context<'_>) {
        let (log, recorder, counters) = (&mut self.log, &mut self.recorder, &mut self.counters);
        (self.requests).serve(cx, log, recorder, &mut self.outbox, counters);
        while log.can_append()
            && let Some(stream) = self.sampler.pop_due(cx.now, cx.platform)
        {
            recorder.sample(cx, log, stream, counters);
        }
        if log.can_append() && recorder.report_due(cx) <= cx.now {
            recorder.report(cx, log, counters);
        }
    }

    fn stay_registered(&mut self, cx: &mut Context<'_>) -> Instant {
        self.membership.poll(cx, &self.log);
        self.membership.deadline()
    }

    fn continue_fetch(&mut self, cx: &mut Context<'_>) -> Instant {
        let is_registered = self.membership.is_registered();
        self.fetcher.poll(cx, is_registered, &mut self.counters)
    }

    /// Queues the next frame of readings, if the node is registered.
    fn send_readings(&mut self, cx: &mut Context<'_>) -> Instant {
        if !self.membership.is_registered() {
            return Instant::NEVER;
        }
        let (log, outbox, counters) = (&mut self.log, &mut self.outbox, &mut self.counters);
        let previous = (self.previous).poll(cx, log, outbox, &mut self.recorder, counters);
        outbox.send(cx, log, counters);
        // Sending may have found damaged records, which are marked so that they are skipped.
        outbox.mark_delivered(cx.platform, log);
        previous.min(outbox.deadline())
    }

    /// Returns when the next sample or health report is due. While the flash is busy there is no
    /// such deadline, since the end of its operation causes a poll anyway.
    fn next_recording_time(&self, cx: &mut Context<'_>) -> Instant {
        match self.log.can_append() {
            true => self.sampler.deadline().min(self.recorder.report_due(cx)),
            false => Instant::NEVER,
        }
    }
}
