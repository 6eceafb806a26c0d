//! What goes into one gateway's feed, and when.
//!
//! Blocks go out in the order of their indices, first the object and then repair, for as long as
//! the neediest report asks. Rolls among them say who is to listen and who is to report.

use std::collections::{BTreeMap, VecDeque};

use control::Message;
use control::erasure;
use control::feed::{Listener, Report, Roll, State, Survey};
use icn_dsme::Label;
use micros::Duration;

use super::audience::{Audience, Progress, Target};
use super::object::Object;

/// A node that has restarted needs a roll and the manifest to go on, so they come once in so many
/// frames of the feed. While reports are awaited they come more often, up to the second figure.
const ROLL_INTERVAL: u64 = 96;
const LEAST_ROLL_INTERVAL: u64 = 8;

/// The CAP's time for one node's report, and for its joining after a restart, in full frames.
const PER_REPORT: u64 = 10;
const PER_RESTART: u64 = 20;

/// Nodes are asked how far they are this many times while the object itself goes out, unless that
/// would be less than so many blocks apart.
const PARTS: u32 = 3;
const LEAST_PART: u32 = 100;

/// Sending ends at this many times the object's blocks, and a few.
const MOST_TIMES: u32 = 4;

/// Frames in one command.
const BATCH: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Channel {
    pub survey: Survey,
    pub present: BTreeMap<Label, Listener>,
    /// Blocks made so far, and how many are to be.
    pub cursor: u32,
    pub end: u32,
    /// Blocks wait for the nodes' first reports, at most until then.
    inviting_until: Option<Duration>,
    pub roll_due: Duration,
    pub frames: VecDeque<Vec<u8>>,
}

impl Channel {
    fn members<'a>(
        &'a self,
        audience: &'a Audience,
    ) -> impl Iterator<Item = (&'a Listener, &'a Target)> {
        let present = self.present.values();
        let targets = present.filter_map(|it| Some((it, audience.targets.get(&it.node)?)));
        targets.filter(|(_, target)| target.progress.is_open())
    }

    fn roll_period(&self, awaited: u64) -> Duration {
        let reporting =
            self.survey.airtime * PER_REPORT * awaited + self.survey.beacon_interval * 2;
        reporting.max(self.survey.pace * LEAST_ROLL_INTERVAL)
    }

    /// Holds the blocks back until the nodes listen: at the start, and after the gateway's restart.
    pub fn invite(&mut self, audience: &mut Audience, object: &Object) {
        let waiting = audience
            .targets
            .values()
            .filter(|it| it.progress.wants_blocks());
        let rest = waiting.clone().map(|it| it.rest).max().unwrap_or_default();
        let period = self.roll_period(waiting.count() as u64);
        audience.round = audience.round.max(period);
        self.inviting_until = Some(audience.elapsed + rest + period * 2);
        self.end = self.end.max(object.layout().blocks.into());
        self.ask(audience);
    }

    /// Asks each node here that lacks blocks for a report.
    fn ask(&mut self, audience: &mut Audience) {
        for node in self.present.keys() {
            if let Some(target) = audience.targets.get_mut(node)
                && target.progress.wants_blocks()
            {
                target.awaited.get_or_insert(audience.elapsed);
            }
        }
        self.roll_due = audience.elapsed;
    }

    /// Whether it has blocks to send now.
    pub fn is_streaming(&self, audience: &Audience) -> bool {
        let mut members = self.members(audience);
        self.cursor < self.end
            && self.inviting_until.is_none()
            && members.any(|(_, it)| matches!(it.progress, Progress::Receiving { .. }))
    }

    pub fn on_report(&mut self, audience: &Audience, report: &Report, object: &Object) {
        let layout = object.layout();
        let (blocks, indices) = (u32::from(layout.blocks), u32::from(layout.indices()));
        if report.state != State::Receiving || self.cursor < blocks {
            return;
        }
        // Indices come round again, and the report is of the latest time.
        let since = |last: u16| (self.cursor + indices - 1 - u32::from(last) % indices) % indices;
        let heard = self.cursor.saturating_sub(report.last.map_or(0, since));
        let (deficit, loss) = (f64::from(report.deficit), audience.loss());
        let rows = (deficit / (1.0 - loss) + (deficit * loss).sqrt()).ceil() as u32;
        let wanted = heard + rows * u32::from(layout.generations);
        // Even a report that older frames should have met gets a row, so that it is asked again.
        let least =
            self.cursor + u32::from(layout.generations) * u32::from(self.cursor == self.end);
        self.end = self.end.max(wanted).max(least);
    }

    /// Queues the rolls and the manifest. `present` must be fresh.
    pub fn call_roll(&mut self, audience: &Audience, object: &Object, session: u16) {
        let highest = self.present.values().map(|it| it.device.0).max();
        let mut bits = vec![0; usize::from(highest.unwrap_or(0)) / 4 + 1];
        let (mut members, mut awaited) = (0, 0);
        for (listener, target) in self.members(audience) {
            let at = usize::from(listener.device.0);
            let is_awaited = target.awaited.is_some();
            bits[at / 4] |= (Roll::MEMBER | (Roll::AWAITED * u8::from(is_awaited))) << (at % 4 * 2);
            (members, awaited) = (members + 1, awaited + u64::from(is_awaited));
        }
        let manifest = object.manifest;
        let pieces = (0..)
            .step_by(Roll::ADDRESSES)
            .zip(bits.chunks(Roll::ADDRESSES / 4));
        let seconds = |frames| {
            (self.survey.airtime * frames)
                .as_secs()
                .min(u16::MAX.into()) as u16
        };
        let rolls = pieces.map(|(first, bits)| {
            Message::Roll(Roll {
                session,
                spread_s: seconds(PER_REPORT * awaited),
                restart_s: seconds(PER_RESTART * members),
                first,
                bits,
            })
        });
        // Even a node that has said that it holds the image forgets so in a power cut.
        let manifest = (members > 0).then_some(Message::Manifest { session, manifest });
        self.frames
            .extend(rolls.chain(manifest).map(|it| frame(&it)));
        let is_joining = audience.targets.values().any(|it| it.awaited.is_some());
        let longest = self.survey.pace * ROLL_INTERVAL;
        self.roll_due = audience.elapsed
            + match awaited > 0 || is_joining {
                true => self.roll_period(awaited).min(longest),
                false => longest,
            };
    }

    /// Tops the frames up with blocks.
    pub fn fill(&mut self, audience: &mut Audience, object: &Object, may_stream: bool) {
        let is_awaited = |it: &Target| it.awaited.is_some() && it.progress.wants_blocks();
        let all_listen = !audience.targets.values().any(is_awaited);
        (self.inviting_until).take_if(|until| all_listen || *until <= audience.elapsed);
        let layout = object.layout();
        let blocks = u32::from(layout.blocks);
        if self.cursor > MOST_TIMES * blocks + 64 {
            let members = self.members(audience);
            let needy =
                members.filter(|(_, it)| it.progress.wants_blocks() && it.awaited.is_none());
            for node in Vec::from_iter(needy.map(|(it, _)| it.node.clone())) {
                audience.set(&node, Progress::Incomplete);
            }
            return;
        }
        while may_stream
            && self.frames.len() < BATCH
            && self.roll_due > audience.elapsed
            && self.is_streaming(audience)
        {
            let index = (self.cursor % u32::from(layout.indices())) as u16;
            self.frames.push_back(frame(&Message::Block {
                tag: object.manifest.tag(),
                index,
                bytes: &erasure::encode(&object.bytes, index),
            }));
            self.cursor += 1;
            let part = blocks.div_ceil(PARTS);
            let ends_part =
                self.cursor < blocks && part >= LEAST_PART && self.cursor.is_multiple_of(part);
            if ends_part || self.cursor == self.end || self.cursor > MOST_TIMES * blocks + 64 {
                self.ask(audience);
            }
        }
    }

    /// The first frames, each behind its length.
    pub fn batch(&self) -> Vec<u8> {
        crate::to_bytes(|writer| {
            (self.frames.iter().take(BATCH)).for_each(|frame| _ = writer.counted(frame))
        })
    }
}

pub(super) fn frame(message: &Message<'_>) -> Vec<u8> {
    crate::encode(|buffer| message.emit(buffer)).expect("a message of the feed is short")
}
