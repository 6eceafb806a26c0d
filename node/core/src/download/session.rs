//! Follows the multicast session that the gateway's beacons announce: whether the node listens,
//! may install, or has to report.

use control::Manifest;
use control::multicast::{FormatVersion, RecipientBitmap, Report};
use micros::{Duration, Instant};

use crate::context::Context;

/// The node stops listening after this many beacon intervals without a message of the session.
const IDLE_BEACON_INTERVALS: u64 = 6;

/// The node ignores a session once this many recipient bitmaps in a row have excluded it. One is
/// not enough, since it may have been made before the node had its short address.
const MAX_EXCLUSIONS: u8 = 2;

/// The node's part in one multicast session.
#[derive(Debug)]
pub(super) struct Session {
    id: u16,
    /// When to stop receiving multicast frames. `None` while the node is not receiving them.
    listen_until: Option<Instant>,
    /// Whether the last bitmap included the node.
    is_member: bool,
    /// Whether the last bitmap allowed the node to install an image.
    may_install: bool,
    /// How many bitmaps in a row have excluded the node.
    exclusions: u8,
    /// When to send the report that the last bitmap requested.
    report_due: Option<Instant>,
    /// The time over which the nodes spread their restarts.
    restart_spread: Duration,
    /// The index of the last block that was received.
    last_block: Option<u16>,
}

impl Session {
    pub(super) fn new(id: u16) -> Self {
        Self {
            id,
            listen_until: None,
            is_member: false,
            may_install: false,
            exclusions: 0,
            report_due: None,
            restart_spread: Duration::ZERO,
            last_block: None,
        }
    }

    pub(super) fn id(&self) -> u16 {
        self.id
    }

    /// Whether the node has been excluded, and ignores the rest of the session.
    pub(super) fn is_excluded(&self) -> bool {
        self.exclusions >= MAX_EXCLUSIONS
    }

    /// Returns when listening ends, or `None` if the node is not listening.
    pub(super) fn listen_until(&self) -> Option<Instant> {
        self.listen_until
    }

    /// Returns when a report is due, if one has been requested.
    pub(super) fn report_due(&self) -> Option<Instant> {
        self.report_due
    }

    /// Returns the time over which restarts are spread, if the node may install the image of the
    /// session `id`.
    pub(super) fn restart_spread_for(&self, id: u16) -> Option<Duration> {
        (self.id == id && self.may_install).then_some(self.restart_spread)
    }

    /// Whether a manifest that was sent in the session `id` is meant for this node.
    pub(super) fn wants_manifest(&self, id: u16, manifest: &Manifest) -> bool {
        self.is_member && (manifest.format, id) == (FormatVersion::V2, self.id)
    }

    /// Applies what a recipient bitmap specifies for the node's short address.
    pub(super) fn handle_bitmap(&mut self, cx: &mut Context<'_>, bitmap: &RecipientBitmap<'_>) {
        if (bitmap.format, bitmap.session) != (FormatVersion::V2, self.id) {
            return;
        }
        let address = cx.mac(|mac| mac.short_address());
        let Some((address, bits)) = address.and_then(|it| Some((it, bitmap.bits_for(it)?))) else {
            return;
        };
        let seconds = |count: u16| Duration::from_secs(count.into());
        self.is_member = bits & RecipientBitmap::MEMBER != 0;
        self.may_install =
            self.is_member && [RecipientBitmap::EVERYBODY, address.0].contains(&bitmap.installer);
        self.exclusions = match self.is_member {
            true => 0,
            false => self.exclusions + 1,
        };
        self.restart_spread = seconds(bitmap.restart_s);
        if bits & RecipientBitmap::REPORT_REQUESTED == 0 {
            self.report_due = None;
        } else if self.report_due.is_none() {
            // Wait for the manifest, which follows the bitmap but may come only in the next CAP.
            let superframe = cx.mac(|mac| mac.schedule().map(|it| it.superframe()));
            let earliest = cx.now + superframe.unwrap_or_default() * 2;
            self.report_due = Some(earliest + cx.random_delay(seconds(bitmap.spread_s)));
        }
    }

    /// Notes a block's index for the next report.
    pub(super) fn handle_block(&mut self, index: u16) {
        self.last_block = Some(index);
    }

    /// Keeps the MAC listening for a while after a message, or stops it if the node is excluded.
    pub(super) fn update_listening(&mut self, cx: &mut Context<'_>) {
        let interval = cx.mac(|mac| mac.schedule().map(|it| it.beacon_interval()));
        let until = cx.now + interval.unwrap_or_default() * IDLE_BEACON_INTERVALS;
        let listens = !self.is_excluded();
        self.listen_until = listens.then_some(until);
        cx.mac(|mac| mac.set_multicast_reception(listens));
    }

    /// Stops the MAC from listening once the session has gone quiet.
    pub(super) fn stop_listening_if_idle(&mut self, cx: &mut Context<'_>) {
        if self.listen_until.take_if(|it| *it <= cx.now).is_some() {
            cx.mac(|mac| mac.set_multicast_reception(false));
        }
    }

    /// Clears the request for a report, and returns a report with the session's fields filled in.
    pub(super) fn begin_report(&mut self) -> Report {
        self.report_due = None;
        Report {
            session: self.id,
            last_block: self.last_block,
            ..Report::default()
        }
    }
}
