//! Handles the result of each command to a gateway: a page of its nodes, their reports, or an
//! error.

use control::multicast::{NodeReport, QueueStatus};
use icn_dsme::Error;
use icn_dsme::bytes::Reader;
use micros::{Duration, Instant};
use trust::manage::Failure;

use super::event::{PublishError, PublishEvent};
use super::link::{Listing, StallReason, Step};
use super::{Phase, Publisher};
use crate::manager::{ManageError, ManagementOutcome};

/// The pause before a failed command is repeated, on the host's clock.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

impl Publisher {
    /// Handles the result of the last command to the gateway with this index, and schedules the
    /// next.
    pub(super) fn handle_result(
        &mut self,
        now: Instant,
        index: usize,
        result: Result<ManagementOutcome, ManageError>,
    ) {
        const STALE: ManageError = ManageError::Refused(Failure::StaleSequence);
        match self.links[index].step {
            // An earlier command that was still on its way has used up the sequence number, so the
            // release is sent again with the new one.
            Step::Closing if result == Err(STALE) => {
                return self.links[index].release(self.sender, now);
            }
            Step::Closing | Step::Closed => return self.links[index].close(),
            _ => {}
        }
        match result.and_then(|outcome| self.handle_reply(now, index, outcome)) {
            Ok(()) => {}
            // A reply was lost, or the gateway has restarted. The next reply shows which.
            Err(STALE) if self.links[index].step == Step::Sending => {
                self.links[index].scheduler.drop_bitmaps();
                self.send_next_command(index, now);
            }
            Err(ManageError::Refused(Failure::MulticastBusy)) => self.handle_occupied(now, index),
            Err(error) => self.handle_error(now, index, error),
        }
    }

    fn handle_reply(
        &mut self,
        now: Instant,
        index: usize,
        outcome: ManagementOutcome,
    ) -> Result<(), ManageError> {
        let malformed = ManageError::Refused(Failure::Malformed);
        let ManagementOutcome::Reply(body) = outcome else {
            return Err(malformed);
        };
        let body = &mut Reader::new(&body);
        let result = match self.links[index].step {
            Step::Sending => self.handle_multicast_reply(now, index, body),
            _ => self.handle_listing_page(now, index, body),
        };
        result.or(Err(malformed))
    }

    /// Handles one page of a gateway's list of nodes. After the last page, new nodes are invited
    /// and the recipient bitmaps are queued.
    fn handle_listing_page(
        &mut self,
        now: Instant,
        index: usize,
        body: &mut Reader<'_>,
    ) -> Result<(), Error> {
        let link = &mut self.links[index];
        match link.handle_listing_page(now, body)? {
            Listing::Incomplete => {}
            Listing::ShortFrames => self.finish(now, Err(PublishError::ShortFrames)),
            Listing::Complete(nodes) if self.phase == Phase::Listing => {
                link.scheduler.registered = nodes
            }
            Listing::Complete(nodes) => {
                let (table, object) = (&mut self.table, &self.object);
                link.handle_uptime(link.scheduler.info.uptime, table, object);
                link.scheduler.handle_listing(table, nodes);
                let nodes = link.scheduler.registered.values();
                if (self.selection.add_registered(table, nodes, &self.rollout)).is_some() {
                    link.extend_reservation(table);
                }
                let (session, random) = (self.session, &mut self.random);
                (link.scheduler).queue_bitmaps(table, &self.rollout, object, session, random);
                self.send_next_command(index, now);
            }
        }
        Ok(())
    }

    /// Handles a gateway's reply to frames, which carries the reports that it has collected.
    fn handle_multicast_reply(
        &mut self,
        now: Instant,
        index: usize,
        body: &mut Reader<'_>,
    ) -> Result<(), Error> {
        let (link, table, object) = (&mut self.links[index], &mut self.table, &self.object);
        let status = QueueStatus::read(body)?;
        (link.has_reservation, link.stall) = (true, None);
        link.scheduler.handle_queue_status(&status);
        link.handle_uptime(status.uptime, table, object);
        let since = now - self.started.unwrap_or(now);
        while let Ok(NodeReport { node, report }) = NodeReport::read(body) {
            let replacement = (report.stored_file)
                .and_then(|it| object.replacement_manifest(&self.secret, it, since));
            if report.session == self.session
                && table.handle_report((&node, index), &report, object, replacement)
            {
                link.scheduler.handle_report(table, &node, &report, object);
                link.extend_reservation(table);
            }
        }
        self.send_next_command(index, now + status.pause);
        Ok(())
    }

    /// Waits while another publisher has reserved the gateway's multicast.
    fn handle_occupied(&mut self, now: Instant, index: usize) {
        let link = &mut self.links[index];
        if link.stall.replace(StallReason::Occupied) != Some(StallReason::Occupied) {
            link.interrupt(&mut self.table, false);
            let event = PublishEvent::Occupied(link.name.clone());
            self.table.events.push_back(event);
        }
        self.send_next_command(index, now + RETRY_PAUSE);
    }

    /// Reports a failed command, and lists the gateway's nodes again after a pause. The run ends if
    /// all gateways have been failing for too long.
    fn handle_error(&mut self, now: Instant, index: usize, error: ManageError) {
        let link = &mut self.links[index];
        let before = link.error();
        let since = before.map_or(now, |(_, since)| since);
        link.stall = Some(StallReason::Error(error, since));
        link.request_listing(now + RETRY_PAUSE);
        if before.is_none() {
            link.interrupt(&mut self.table, true);
        }
        if before.is_none_or(|(last, _)| last != error) {
            let event = PublishEvent::GatewayError(link.name.clone(), error);
            self.table.events.push_back(event);
        }
        let all_are_failing = self.open_links().all(|link| link.error().is_some());
        if all_are_failing && before.is_none() && self.phase == Phase::Listing {
            (self.table.events).push_back(PublishEvent::Unreachable(error));
        }
        if self.open_links().all(|link| link.has_failed_too_long(now)) {
            self.finish(now, Err(error.into()));
        }
    }
}
