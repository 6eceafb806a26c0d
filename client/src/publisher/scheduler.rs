//! Decides which multicast frames one gateway sends, and when.
//!
//! Blocks go out in order of index, first the source blocks and then repair blocks, until the node
//! that lacks the most has enough. Recipient bitmaps in between tell the nodes which of them are to
//! listen and which are to report.

use std::collections::{BTreeMap, VecDeque};

use control::Manifest;
use control::multicast::{
    FormatVersion, GatewayInfo, QueueStatus, RecipientBitmap, RegisteredNode, Report, State,
};
use icn_dsme::Label;
use micros::Duration;
use oorandom::Rand64;

use super::frames::{self, Frame};
use super::object::Object;
use super::progress::NodeProgress;
use super::recipients::{Recipient, RecipientTable};
use super::rollout::Rollout;
use crate::encoding::to_bytes;

/// The most frames between recipient bitmaps. A node that has restarted needs a bitmap and the
/// manifest to continue.
const MAX_BITMAP_INTERVAL: u64 = 96;
/// The fewest frames between recipient bitmaps. They come this often only while reports are
/// awaited.
const MIN_BITMAP_INTERVAL: u64 = 8;

/// The CAP time to allow for one node's report, in airtimes of a full frame.
const FRAMES_PER_REPORT: u64 = 10;
/// The CAP time to allow for one node to join after a restart, in airtimes of a full frame.
const FRAMES_PER_RESTART: u64 = 20;

/// The source blocks are sent in this many parts, with a request for reports after each.
const PROGRESS_PARTS: u32 = 3;
/// If the parts would have fewer blocks than this, reports are requested only at the end.
const MIN_PART_BLOCKS: u32 = 100;

/// A node's *block limit* is this many times the object's blocks, plus 64. The count starts again
/// when the node reports through another gateway, or after an interruption.
const MAX_OBJECT_MULTIPLE: u32 = 4;

/// A node that has passed its block limit becomes [`NodeProgress::Incomplete`] after this many
/// reports of missing blocks. One is not enough, since it may have been made before the last blocks
/// arrived.
const MAX_REPORTS_AFTER_LIMIT: u8 = 2;

/// How many replacement manifests (see [`Recipient::replacement`]) follow one bitmap. If there are
/// more, they take turns.
const MAX_REPLACEMENTS: usize = 4;

/// The most frames in one command to the gateway.
const FRAMES_PER_COMMAND: usize = 4;

/// The queue of multicast frames for one gateway. Times are on the scale of
/// [`RecipientTable::elapsed`].
#[derive(Debug, Default)]
pub(super) struct FrameScheduler {
    /// The gateway's index among the publisher's links.
    gateway: usize,
    /// The gateway's timing and limits, from its last listing.
    pub info: GatewayInfo,
    /// The nodes that are registered with the gateway, from its last listing.
    pub registered: BTreeMap<Label, RegisteredNode>,
    /// How many blocks have been queued in this pass over the object. It gives the next block's
    /// index.
    pub blocks_queued: u32,
    /// The value of `blocks_queued` at which sending stops, unless reports ask for more.
    pub blocks_planned: u32,
    /// Blocks are delayed until the invited nodes have reported, but no later than this time.
    delay_blocks_until: Option<Duration>,
    /// When the next recipient bitmap is due.
    pub bitmap_due: Duration,
    /// How many times bitmaps have been queued.
    bitmaps_queued: usize,
    /// The frames that the gateway has not accepted yet.
    frames: VecDeque<Frame>,
    /// How many blocks the gateway has accepted after the last bitmap. It becomes `None` once the
    /// gateway's backlog is no longer than that, which shows that the bitmap has been transmitted.
    ///
    /// The next bitmap is not made until then. A node stops listening after two bitmaps that
    /// exclude it, so two that were both made before it registered must never go on the air.
    blocks_after_bitmap: Option<u32>,
}

impl FrameScheduler {
    pub(super) fn new(gateway: usize) -> Self {
        Self {
            gateway,
            ..Self::default()
        }
    }

    /// Iterates over the active recipients that are registered with this gateway.
    fn members<'a>(
        &'a self,
        table: &'a RecipientTable,
    ) -> impl Iterator<Item = (&'a RegisteredNode, &'a Recipient)> {
        let registered = self.registered.values();
        let known = registered.filter_map(|it| Some((it, table.recipients.get(&it.node)?)));
        known.filter(|(_, recipient)| recipient.progress.is_active())
    }

    /// Iterates over the active recipients that last reported through this gateway, or that are
    /// registered here if their gateway is unknown.
    pub(super) fn local_recipients<'a>(
        &self,
        table: &'a mut RecipientTable,
    ) -> impl Iterator<Item = &'a mut Recipient> {
        let is_here = |node: &Label, it: &Recipient| match it.gateway {
            Some(gateway) => gateway == self.gateway,
            None => self.registered.contains_key(node),
        };
        (table.recipients.iter_mut())
            .filter(move |(node, it)| it.progress.is_active() && is_here(node, it))
            .map(|(_, it)| it)
    }

    /// Returns the time between bitmaps that leaves room for `awaited` reports.
    fn bitmap_period(&self, awaited: u64) -> Duration {
        let reporting =
            self.info.airtime * FRAMES_PER_REPORT * awaited + self.info.beacon_interval * 2;
        reporting.max(self.info.frame_interval * MIN_BITMAP_INTERVAL)
    }

    /// Requests reports, and holds blocks back until the nodes are listening. It is called at the
    /// start, after an outage and for a new session. Returns the longest wake interval of the nodes
    /// that lack blocks.
    pub(super) fn invite(&mut self, table: &mut RecipientTable, object: &Object) -> Duration {
        let waiting = (table.recipients.values()).filter(|it| it.progress.needs_blocks());
        let wake_interval = waiting
            .clone()
            .map(|it| it.wake_interval)
            .max()
            .unwrap_or_default();
        let period = self.bitmap_period(waiting.count() as u64);
        table.report_round = table.report_round.max(period);
        self.delay_blocks_until = Some(table.elapsed + wake_interval + period * 2);
        self.blocks_planned = self.blocks_planned.max(object.layout().blocks.into());
        self.request_reports(table);
        wake_interval
    }

    /// Requests a report from each of this gateway's nodes that lacks blocks.
    fn request_reports(&mut self, table: &mut RecipientTable) {
        let now = table.elapsed;
        for it in self
            .local_recipients(table)
            .filter(|it| it.progress.needs_blocks())
        {
            it.awaited_since.get_or_insert(now);
        }
        self.bitmap_due = now;
    }

    /// Handles the gateway's list of registered nodes. A node that has left is asked for a report
    /// at whichever gateway lists it next.
    pub(super) fn handle_listing(
        &mut self,
        table: &mut RecipientTable,
        registered: BTreeMap<Label, RegisteredNode>,
    ) {
        self.registered = registered;
        for (node, it) in &mut table.recipients {
            if it.gateway == Some(self.gateway) && !self.registered.contains_key(node) {
                it.forget_gateway(table.elapsed);
            }
        }
    }

    /// Drops the bitmaps and manifests that the gateway has not confirmed, and schedules new ones.
    ///
    /// They must not be sent again: the gateway may have queued them already, and after its restart
    /// their short addresses would mean other nodes.
    pub(super) fn drop_bitmaps(&mut self) {
        if self.frames.iter().any(|frame| !frame.is_block) {
            self.frames.retain(|frame| frame.is_block);
            self.blocks_after_bitmap = Some(0);
        }
        self.bitmap_due = Duration::ZERO;
    }

    /// Removes the frames that the gateway has accepted.
    pub(super) fn handle_queue_status(&mut self, status: &QueueStatus) {
        for frame in (self.frames).drain(..self.frames.len().min(status.accepted.into())) {
            self.blocks_after_bitmap = match frame.is_block {
                true => self.blocks_after_bitmap.map(|blocks| blocks + 1),
                false => Some(0),
            };
        }
        (self.blocks_after_bitmap).take_if(|blocks| u32::from(status.backlog) <= *blocks);
    }

    fn is_bitmap_due(&self, table: &RecipientTable) -> bool {
        self.bitmap_due <= table.elapsed && self.blocks_after_bitmap.is_none()
    }

    /// Whether the next command should list the nodes, because a new bitmap is due.
    pub(super) fn needs_listing(&self, table: &RecipientTable) -> bool {
        self.is_bitmap_due(table) && self.frames.is_empty()
    }

    /// Whether a node is listening at this gateway, and has not passed its block limit.
    fn can_receive(&self, table: &RecipientTable, it: &Recipient, object: &Object) -> bool {
        it.gateway == Some(self.gateway)
            && matches!(it.progress, NodeProgress::Receiving { .. })
            && !table.is_overdue(it)
            && !has_reached_block_limit(it, object)
    }

    /// Whether there are blocks to send now, and a node to receive them.
    pub(super) fn has_blocks_to_send(&self, table: &RecipientTable, object: &Object) -> bool {
        self.blocks_queued < self.blocks_planned
            && self.delay_blocks_until.is_none()
            && (table.recipients.values()).any(|it| self.can_receive(table, it, object))
    }

    /// Plans enough further blocks to cover what a node reports as missing.
    pub(super) fn handle_report(
        &mut self,
        table: &mut RecipientTable,
        node: &Label,
        report: &Report,
        object: &Object,
    ) {
        let layout = object.layout();
        let (blocks, indices) = (u32::from(layout.blocks), u32::from(layout.index_count()));
        let has_blocks_to_send = self.has_blocks_to_send(table, object);
        let Some(it) = table.recipients.get_mut(node) else {
            return;
        };
        if report.state != State::Receiving {
            return;
        }
        if has_reached_block_limit(it, object) {
            it.reports_after_limit += u8::from(!has_blocks_to_send && report.missing > 0);
            if it.reports_after_limit >= MAX_REPORTS_AFTER_LIMIT {
                table.set_progress(node, NodeProgress::Incomplete);
            }
            return;
        }
        // For a node that has no blocks at all, source blocks are better than repair blocks, so
        // start again from the first.
        if report.missing == layout.blocks
            && report.last_block.is_none()
            && self.blocks_queued >= self.blocks_planned
        {
            (self.blocks_queued, self.blocks_planned) = (0, blocks);
        }
        if self.blocks_queued < blocks {
            return;
        }
        // Block indices wrap around, so the reported index is taken as its most recent use.
        let since =
            |last: u16| (self.blocks_queued + indices - 1 - u32::from(last) % indices) % indices;
        let reported_up_to = self
            .blocks_queued
            .saturating_sub(report.last_block.map_or(0, since));
        // A row is one repair block for each generation. The node needs `deficit` rows, so plan
        // that many plus the expected loss, plus about one standard deviation.
        let (deficit, loss) = (f64::from(report.deficit), table.median_loss());
        let rows = (deficit / (1.0 - loss) + (deficit * loss).sqrt()).ceil() as u32;
        let wanted = reported_up_to + rows * u32::from(layout.generations);
        // If every planned block is already queued, plan one more row even if those should be
        // enough. Reports are requested again at the end of that row.
        let least = self.blocks_queued
            + u32::from(layout.generations) * u32::from(self.blocks_queued == self.blocks_planned);
        self.blocks_planned = self.blocks_planned.max(wanted).max(least);
    }

    /// Queues the recipient bitmaps and manifests, if they are due. The list of registered nodes
    /// must be fresh.
    pub(super) fn queue_bitmaps(
        &mut self,
        table: &RecipientTable,
        rollout: &Rollout,
        object: &Object,
        session: u16,
        random: &mut Rand64,
    ) {
        if !self.needs_listing(table) {
            return;
        }
        let members = Vec::from_iter(self.members(table));
        let awaited = members.iter().filter(|(_, it)| it.awaited_since.is_some());
        let awaited = awaited.count() as u64;
        let mut installers = (members.iter()).filter(|(it, _)| rollout.may_install(&it.node));
        let seconds = |frames| (self.info.airtime * frames).as_secs().min(u16::MAX.into()) as u16;
        let bitmap = RecipientBitmap {
            format: FormatVersion::V2,
            session,
            spread_s: seconds(FRAMES_PER_REPORT * awaited),
            restart_s: seconds(FRAMES_PER_RESTART * installers.clone().count() as u64),
            installer: match rollout {
                Rollout::Passed | Rollout::Direct => RecipientBitmap::EVERYBODY,
                _ => (installers.next()).map_or(RecipientBitmap::NOBODY, |(it, _)| it.device.0),
            },
            first_address: 0,
            bits: &[],
        };
        let mut manifests = self.replacements(&members);
        manifests.push(object.manifest);
        let addresses = self.registered.values().map(|it| it.device.0);
        let highest = addresses.max().unwrap_or(0);
        let mut queued = frames::bitmap_and_manifests(bitmap, highest, &members, &manifests);

        // Every registered node that has not reported in format V2 may read only V1, so it needs a
        // bitmap in that format. That includes nodes that are not recipients, which would otherwise
        // listen for the whole session.
        let is_v2 =
            |node| (table.recipients.get(node)).and_then(|it| it.format) == Some(FormatVersion::V2);
        if !self.registered.keys().all(is_v2) {
            let members = self.members(table);
            let members = members.filter(|(it, _)| !is_v2(&it.node) && rollout.offers_v1());
            let bitmap = RecipientBitmap {
                format: FormatVersion::V1,
                ..bitmap
            };
            let (members, manifests) = (Vec::from_iter(members), [object.manifest_v1]);
            queued.extend(frames::bitmap_and_manifests(
                bitmap, highest, &members, &manifests,
            ));
        }
        self.frames.extend(queued);
        self.bitmaps_queued += 1;
        let is_anybody_awaited = table
            .recipients
            .values()
            .any(|it| it.awaited_since.is_some());
        let longest = self.info.frame_interval * MAX_BITMAP_INTERVAL;
        self.bitmap_due = table.elapsed
            + match is_anybody_awaited {
                true => self.bitmap_period(awaited).min(longest),
                false => longest,
            };
        // Neighbouring gateways share their multicast times. With equal periods their bitmaps would
        // collide every time, and a node nearer to the other gateway would never receive one.
        if self.info.has_neighbours {
            self.bitmap_due += self.info.frame_interval * random.rand_range(0..MIN_BITMAP_INTERVAL);
        }
    }

    /// Returns the replacement manifests whose turn it is.
    fn replacements(&self, members: &[(&RegisteredNode, &Recipient)]) -> Vec<Manifest> {
        let mut all = Vec::from_iter(members.iter().filter_map(|(_, it)| it.replacement));
        all.sort_by_key(|it| it.signature.0);
        all.dedup();
        let turn = self.bitmaps_queued % all.len().div_ceil(MAX_REPLACEMENTS).max(1);
        all.chunks(MAX_REPLACEMENTS)
            .nth(turn)
            .unwrap_or_default()
            .into()
    }

    /// Fills the queue with blocks, up to one command's worth. `has_turn` is false while a
    /// neighbouring gateway is sending its blocks.
    pub(super) fn queue_blocks(
        &mut self,
        table: &mut RecipientTable,
        object: &Object,
        has_turn: bool,
    ) {
        let is_awaited = |it: &Recipient| it.awaited_since.is_some() && it.progress.needs_blocks();
        let all_listen = !table.recipients.values().any(is_awaited);
        (self.delay_blocks_until).take_if(|until| all_listen || *until <= table.elapsed);
        let layout = object.layout();
        let blocks = u32::from(layout.blocks);
        while has_turn
            && self.frames.len() < FRAMES_PER_COMMAND
            && !self.is_bitmap_due(table)
            && self.has_blocks_to_send(table, object)
        {
            let index = (self.blocks_queued % u32::from(layout.index_count())) as u16;
            self.frames.push_back(frames::block(object, index));
            self.blocks_queued += 1;
            self.local_recipients(table)
                .for_each(|it| it.blocks_sent += 1);
            let part = blocks.div_ceil(PROGRESS_PARTS);
            let ends_part = self.blocks_queued < blocks
                && part >= MIN_PART_BLOCKS
                && self.blocks_queued.is_multiple_of(part);
            if ends_part || self.blocks_queued == self.blocks_planned {
                self.request_reports(table);
            }
        }
        // If no blocks are coming, ask the nodes that still lack some to report, or they would wait
        // for ever.
        let is_idle = self.delay_blocks_until.is_none() && !self.has_blocks_to_send(table, object);
        if is_idle
            && (self.local_recipients(table))
                .any(|it| it.progress.needs_blocks() && !is_awaited(it))
        {
            self.request_reports(table);
        }
    }

    /// Encodes the frames for the next command, each preceded by its length.
    pub(super) fn next_frames(&self) -> Vec<u8> {
        to_bytes(|writer| {
            (self.frames.iter().take(FRAMES_PER_COMMAND))
                .for_each(|frame| _ = writer.counted(&frame.bytes))
        })
    }
}

/// Whether a node has been sent more blocks than its limit: see [`MAX_OBJECT_MULTIPLE`].
fn has_reached_block_limit(recipient: &Recipient, object: &Object) -> bool {
    recipient.blocks_sent > MAX_OBJECT_MULTIPLE * u32::from(object.layout().blocks) + 64
}
