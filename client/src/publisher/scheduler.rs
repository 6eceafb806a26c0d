//! What goes into one gateway's feed, and when.
//!
//! Blocks go out in the order of their indices, first the object and then repair, for as long as
//! the neediest report asks. Rolls among them say who is to listen and who is to report.

use std::collections::{BTreeMap, VecDeque};

use control::multicast::{QueueStatus, FormatVersion, RegisteredNode, Report, RecipientBitmap, State, GatewayInfo};
use control::{Manifest, Message, erasure};
use icn_dsme::Label;
use micros::Duration;

use super::recipients::{RecipientTable, Recipient};
use super::object::Object;
use super::progress::NodeProgress;
use super::rollout::Rollout;

/// A node that has restarted needs a roll and the manifest to go on, so they come once in so many
/// frames of the feed. While reports are awaited they come more often, up to the second figure.
const MAX_BITMAP_INTERVAL: u64 = 96;
const MIN_BITMAP_INTERVAL: u64 = 8;

/// The CAP's time for one node's report, and for its joining after a restart, in full frames.
const FRAMES_PER_REPORT: u64 = 10;
const FRAMES_PER_RESTART: u64 = 20;

/// Nodes are asked how far they are this many times while the object itself goes out, unless that
/// would be less than so many blocks apart.
const PROGRESS_PARTS: u32 = 3;
const MIN_PART_BLOCKS: u32 = 100;

/// A node that listens without a break is sent at most this many times the object's blocks, and a
/// few.
const MAX_OBJECT_MULTIPLE: u32 = 4;

/// It is given up once it has then reported missing blocks this often. The first of those reports
/// may have been made before the last blocks.
const MAX_FINAL_REPORTS: u8 = 2;

/// Manifests that replace a file, after one roll. Further ones take turns.
const MAX_REPLACEMENTS: usize = 4;

/// Frames in one command.
const FRAMES_PER_COMMAND: usize = 4;

#[derive(Debug)]
struct Frame {
    bytes: Vec<u8>,
    is_block: bool,
}

#[derive(Debug, Default)]
pub(super) struct FrameScheduler {
    /// The gateway's place among the publisher's.
    gateway: usize,
    pub survey: GatewayInfo,
    pub registered: BTreeMap<Label, RegisteredNode>,
    /// Blocks made so far, and how many are to be.
    pub blocks_made: u32,
    pub blocks_planned: u32,
    /// Blocks wait for the nodes' first reports, at most until then.
    inviting_until: Option<Duration>,
    pub bitmap_due: Duration,
    bitmaps_made: usize,
    frames: VecDeque<Frame>,
    /// While the last roll may still be queued at the gateway: how many blocks are behind it.
    ///
    /// The next roll waits for it. A node stops listening after two rolls that leave it out, so no
    /// two may go on the air that were both made before it had registered.
    blocks_behind_bitmap: Option<u32>,
}

impl FrameScheduler {
    pub fn new(gateway: usize) -> Self {
        Self {
            gateway,
            ..Self::default()
        }
    }

    fn members<'a>(
        &'a self,
        audience: &'a RecipientTable,
    ) -> impl Iterator<Item = (&'a RegisteredNode, &'a Recipient)> {
        let present = self.registered.values();
        let known = present.filter_map(|it| Some((it, audience.recipients.get(&it.node)?)));
        known.filter(|(_, recipient)| recipient.progress.is_active())
    }

    /// The nodes that take part and are listed here, unless they have last reported elsewhere.
    pub fn local_recipients<'a>(&self, audience: &'a mut RecipientTable) -> impl Iterator<Item = &'a mut Recipient> {
        let is_here = |node: &Label, it: &Recipient| match it.gateway {
            Some(gateway) => gateway == self.gateway,
            None => self.registered.contains_key(node),
        };
        (audience.recipients.iter_mut())
            .filter(move |(node, it)| it.progress.is_active() && is_here(node, it))
            .map(|(_, it)| it)
    }

    fn bitmap_period(&self, awaited: u64) -> Duration {
        let reporting =
            self.survey.airtime * FRAMES_PER_REPORT * awaited + self.survey.beacon_interval * 2;
        reporting.max(self.survey.frame_interval * MIN_BITMAP_INTERVAL)
    }

    /// Holds the blocks back until the nodes listen: at the start, after an outage, and for a new
    /// session. Gives the longest rest of those nodes.
    pub fn invite(&mut self, audience: &mut RecipientTable, object: &Object) -> Duration {
        let waiting = (audience.recipients.values()).filter(|it| it.progress.wants_blocks());
        let rest = waiting.clone().map(|it| it.wake_interval).max().unwrap_or_default();
        let period = self.bitmap_period(waiting.count() as u64);
        audience.round = audience.round.max(period);
        self.inviting_until = Some(audience.elapsed + rest + period * 2);
        self.blocks_planned = self.blocks_planned.max(object.layout().blocks.into());
        self.request_reports(audience);
        rest
    }

    /// Asks each node here that lacks blocks for a report.
    fn request_reports(&mut self, audience: &mut RecipientTable) {
        let now = audience.elapsed;
        for it in self.local_recipients(audience).filter(|it| it.progress.wants_blocks()) {
            it.awaited_since.get_or_insert(now);
        }
        self.bitmap_due = now;
    }

    /// Takes the gateway's list of its nodes. One that has left is asked wherever it turns up.
    pub fn handle_listing(&mut self, audience: &mut RecipientTable, present: BTreeMap<Label, RegisteredNode>) {
        self.registered = present;
        for (node, it) in &mut audience.recipients {
            if it.gateway == Some(self.gateway) && !self.registered.contains_key(node) {
                it.forget_gateway(audience.elapsed);
            }
        }
    }

    /// Drops the rolls that the gateway has not confirmed. They may have been queued all the same,
    /// and after a restart their addresses would mean other nodes.
    pub fn drop_bitmaps(&mut self) {
        if self.frames.iter().any(|frame| !frame.is_block) {
            self.frames.retain(|frame| frame.is_block);
            self.blocks_behind_bitmap = Some(0);
        }
        self.bitmap_due = Duration::ZERO;
    }

    pub fn handle_queue_status(&mut self, fed: &QueueStatus) {
        for frame in (self.frames).drain(..self.frames.len().min(fed.accepted.into())) {
            self.blocks_behind_bitmap = match frame.is_block {
                true => self.blocks_behind_bitmap.map(|blocks| blocks + 1),
                false => Some(0),
            };
        }
        (self.blocks_behind_bitmap).take_if(|blocks| u32::from(fed.backlog) <= *blocks);
    }

    fn is_bitmap_due(&self, audience: &RecipientTable) -> bool {
        self.bitmap_due <= audience.elapsed && self.blocks_behind_bitmap.is_none()
    }

    /// Whether the next command should list the nodes, for a new roll.
    pub fn needs_listing(&self, audience: &RecipientTable) -> bool {
        self.is_bitmap_due(audience) && self.frames.is_empty()
    }

    /// Whether a node listens here, and has not had all the blocks that one node may have.
    fn can_receive(&self, audience: &RecipientTable, it: &Recipient, object: &Object) -> bool {
        it.gateway == Some(self.gateway)
            && matches!(it.progress, NodeProgress::Receiving { .. })
            && !audience.is_overdue(it)
            && !is_exhausted(it, object)
    }

    /// Whether it has blocks to send now.
    pub fn is_streaming(&self, audience: &RecipientTable, object: &Object) -> bool {
        self.blocks_made < self.blocks_planned
            && self.inviting_until.is_none()
            && (audience.recipients.values()).any(|it| self.can_receive(audience, it, object))
    }

    pub fn handle_report(
        &mut self,
        audience: &mut RecipientTable,
        node: &Label,
        report: &Report,
        object: &Object,
    ) {
        let layout = object.layout();
        let (blocks, indices) = (u32::from(layout.blocks), u32::from(layout.index_count()));
        let is_streaming = self.is_streaming(audience, object);
        let Some(it) = audience.recipients.get_mut(node) else {
            return;
        };
        if report.state != State::Receiving {
            return;
        }
        if is_exhausted(it, object) {
            it.final_reports += u8::from(!is_streaming && report.missing > 0);
            if it.final_reports >= MAX_FINAL_REPORTS {
                audience.set_progress(node, NodeProgress::Incomplete);
            }
            return;
        }
        // The object's own blocks serve a node that has none better than repair does.
        if report.missing == layout.blocks && report.last_block.is_none() && self.blocks_made >= self.blocks_planned {
            (self.blocks_made, self.blocks_planned) = (0, blocks);
        }
        if self.blocks_made < blocks {
            return;
        }
        // Indices come round again, and the report is of the latest time.
        let since = |last: u16| (self.blocks_made + indices - 1 - u32::from(last) % indices) % indices;
        let heard = self.blocks_made.saturating_sub(report.last_block.map_or(0, since));
        let (deficit, loss) = (f64::from(report.deficit), audience.median_loss());
        let rows = (deficit / (1.0 - loss) + (deficit * loss).sqrt()).ceil() as u32;
        let wanted = heard + rows * u32::from(layout.generations);
        // Even a report that older frames should have met gets a row, so that it is asked again.
        let least =
            self.blocks_made + u32::from(layout.generations) * u32::from(self.blocks_made == self.blocks_planned);
        self.blocks_planned = self.blocks_planned.max(wanted).max(least);
    }

    /// Queues the rolls and the manifests, if they are due. `present` must be fresh.
    pub fn queue_bitmaps(
        &mut self,
        audience: &RecipientTable,
        rollout: &Rollout,
        object: &Object,
        session: u16,
    ) {
        if !self.needs_listing(audience) {
            return;
        }
        let members = Vec::from_iter(self.members(audience));
        let awaited = members.iter().filter(|(_, it)| it.awaited_since.is_some());
        let awaited = awaited.count() as u64;
        let mut installers = (members.iter()).filter(|(it, _)| rollout.may_install(&it.node));
        let seconds = |frames| {
            (self.survey.airtime * frames)
                .as_secs()
                .min(u16::MAX.into()) as u16
        };
        let roll = RecipientBitmap {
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
        let mut frames = self.bitmap_frames(roll, &members, &manifests);

        // Nodes that the object is not for need this roll too, or they would listen throughout.
        let is_v2 =
            |node| (audience.recipients.get(node)).and_then(|it| it.format) == Some(FormatVersion::V2);
        if !self.registered.keys().all(is_v2) {
            let members = self.members(audience);
            let members = members.filter(|(it, _)| !is_v2(&it.node) && rollout.offers_v1());
            let roll = RecipientBitmap {
                format: FormatVersion::V1,
                ..roll
            };
            frames.extend(self.bitmap_frames(roll, &Vec::from_iter(members), &[object.manifest_v1]));
        }
        self.frames.extend(frames);
        self.bitmaps_made += 1;
        let is_anybody_awaited = audience.recipients.values().any(|it| it.awaited_since.is_some());
        let longest = self.survey.frame_interval * MAX_BITMAP_INTERVAL;
        self.bitmap_due = audience.elapsed
            + match is_anybody_awaited {
                true => self.bitmap_period(awaited).min(longest),
                false => longest,
            };
    }

    /// This roll's share of the manifests that replace a file.
    fn replacements(&self, members: &[(&RegisteredNode, &Recipient)]) -> Vec<Manifest> {
        let mut all = Vec::from_iter(members.iter().filter_map(|(_, it)| it.replacement));
        all.sort_by_key(|it| it.signature.0);
        all.dedup();
        let turn = self.bitmaps_made % all.len().div_ceil(MAX_REPLACEMENTS).max(1);
        all.chunks(MAX_REPLACEMENTS)
            .nth(turn)
            .unwrap_or_default()
            .into()
    }

    /// A roll of these members, in as many pieces as the addresses take, and then the manifests.
    fn bitmap_frames(
        &self,
        roll: RecipientBitmap<'_>,
        members: &[(&RegisteredNode, &Recipient)],
        manifests: &[Manifest],
    ) -> Vec<Frame> {
        let highest = self.registered.values().map(|it| it.device.0).max();
        let mut bits = vec![0; usize::from(highest.unwrap_or(0)) / 4 + 1];
        for (listener, it) in members {
            let at = usize::from(listener.device.0);
            let marks = RecipientBitmap::MEMBER | (RecipientBitmap::REPORT_REQUESTED * u8::from(it.awaited_since.is_some()));
            bits[at / 4] |= marks << (at % 4 * 2);
        }
        let firsts = (0..=u16::MAX).step_by(RecipientBitmap::MAX_ADDRESSES);
        let rolls = (firsts.zip(bits.chunks(RecipientBitmap::MAX_ADDRESSES / 4))).map(|(first, bits)| {
            Message::RecipientBitmap(RecipientBitmap {
                first_address: first,
                bits,
                ..roll
            })
        });
        // Even a node that has said that it holds the image forgets so in a power cut.
        let manifests = manifests.iter().filter(|_| !members.is_empty());
        let session = roll.session;
        let manifests = manifests.map(|&manifest| Message::Manifest { session, manifest });
        Vec::from_iter(rolls.chain(manifests).map(|message| Frame {
            bytes: encode(&message),
            is_block: false,
        }))
    }

    /// Tops the frames up with blocks.
    pub fn queue_blocks(&mut self, audience: &mut RecipientTable, object: &Object, may_stream: bool) {
        let is_awaited = |it: &Recipient| it.awaited_since.is_some() && it.progress.wants_blocks();
        let all_listen = !audience.recipients.values().any(is_awaited);
        (self.inviting_until).take_if(|until| all_listen || *until <= audience.elapsed);
        let layout = object.layout();
        let blocks = u32::from(layout.blocks);
        while may_stream
            && self.frames.len() < FRAMES_PER_COMMAND
            && !self.is_bitmap_due(audience)
            && self.is_streaming(audience, object)
        {
            let index = (self.blocks_made % u32::from(layout.index_count())) as u16;
            let bytes = encode(&Message::Block {
                tag: object.manifest.tag(),
                index,
                bytes: &erasure::encode(&object.bytes, index),
            });
            self.frames.push_back(Frame {
                bytes,
                is_block: true,
            });
            self.blocks_made += 1;
            self.local_recipients(audience).for_each(|it| it.blocks_sent += 1);
            let part = blocks.div_ceil(PROGRESS_PARTS);
            let ends_part =
                self.blocks_made < blocks && part >= MIN_PART_BLOCKS && self.blocks_made.is_multiple_of(part);
            if ends_part || self.blocks_made == self.blocks_planned {
                self.request_reports(audience);
            }
        }
        // A node that waits for blocks which are not coming must not be forgotten.
        let is_idle = self.inviting_until.is_none() && !self.is_streaming(audience, object);
        if is_idle && (self.local_recipients(audience)).any(|it| it.progress.wants_blocks() && !is_awaited(it)) {
            self.request_reports(audience);
        }
    }

    /// The first frames, each behind its length.
    pub fn next_frames(&self) -> Vec<u8> {
        crate::to_bytes(|writer| {
            (self.frames.iter().take(FRAMES_PER_COMMAND)).for_each(|frame| _ = writer.counted(&frame.bytes))
        })
    }
}

fn is_exhausted(recipient: &Recipient, object: &Object) -> bool {
    recipient.blocks_sent > MAX_OBJECT_MULTIPLE * u32::from(object.layout().blocks) + 64
}

pub(super) fn encode(message: &Message<'_>) -> Vec<u8> {
    crate::encode(|buffer| message.emit(buffer)).expect("a message of the feed is short")
}
