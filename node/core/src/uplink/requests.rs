//! Serves the gateway's Interests for readings. Each is answered from the log, sampled first, or
//! refused.

use icn_dsme::notice::Notice;
use icn_dsme::{Mode, PULL_WINDOW, Refusal, StreamId};
use micros::count;

use super::outbox::Outbox;
use crate::Counters;
use crate::context::Context;
use crate::sampling::Recorder;
use crate::storage::Log;

/// How many requests can wait for the flash. A further one is dropped, and the gateway repeats it.
const MAX_REQUESTS: usize = 8;

/// The stream and reading number of each request that has not been served, oldest first.
#[derive(Debug, Default)]
pub(crate) struct RequestQueue(heapless::Deque<(StreamId, u32), MAX_REQUESTS>);

impl RequestQueue {
    /// Queues a request for one reading.
    pub(crate) fn add(&mut self, stream: StreamId, number: u32, counters: &mut Counters) {
        count(&mut counters.requests);
        if self.0.push_back((stream, number)).is_err() {
            count(&mut counters.dropped_requests);
        }
    }

    /// Serves requests in order, until one has to wait for the flash.
    pub(crate) fn serve(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        recorder: &mut Recorder,
        outbox: &mut Outbox,
        counters: &mut Counters,
    ) {
        while let Some(&(stream, number)) = self.0.front().filter(|_| !log.is_appending()) {
            let declared = cx.declaration.stream(stream);
            let is_pull = declared.is_some_and(|stream| stream.load.mode == Mode::Pull);
            let found = match number.checked_sub(log.numbering(stream).next) {
                None => log.find(cx.platform, stream, number).ok_or(Refusal::Gone),
                // The numbers in between are sampled too, so that under custody a gap always means
                // a loss. Only without custody can a request be `PULL_WINDOW` or more ahead, and
                // those numbers are skipped.
                Some(ahead) if is_pull && ahead < cx.profile.pull_window() => {
                    if ahead >= PULL_WINDOW {
                        log.skip_to(stream, number);
                    }
                    if !log.can_append() || recorder.sample(cx, log, stream, counters) {
                        return;
                    }
                    Err(Refusal::SensorFailed)
                }
                Some(_) => Err(Refusal::TooFarAhead),
            };
            self.0.pop_front();
            let is_answered = match found {
                Ok(found) => outbox.reply(found),
                Err(reason) => {
                    count(&mut counters.refused_requests);
                    let notice = Notice::Refuse {
                        stream,
                        number,
                        reason,
                    };
                    cx.send_notice(cx.profile.mapping.data_up, &notice)
                        .is_some()
                }
            };
            if !is_answered {
                count(&mut counters.dropped_requests);
            }
        }
    }
}
