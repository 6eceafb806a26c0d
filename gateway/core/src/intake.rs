//! Frames from nodes. One is acknowledged only when each of its readings is in flash, or the sink
//! has stored it.

use control::Message;
use dsme_lora::radio::LinkQuality;
use dsme_lora::{ChannelAccess, Payload, AckToken, ShortAddress};
use icn_dsme::previous;
use icn_dsme::fragment::{Fragment, Reassembly};
use icn_dsme::lowpan::{self, Contexts};
use icn_dsme::notice::Notice;
use icn_dsme::batch::{self, Entry};
use icn_dsme::{Error, MAX_PACKET, MAX_SIGNED_PACKET, MAX_VALUE, Mode, Reading, StreamName, registration};
use managed::ManagedSlice;
use micros::count;
use ndn::{Data, Interest, Packet};

use crate::context::Context;
use crate::gateway::Core;
use crate::proxy::nack_for;
use crate::records::{ReadingKey, Registration, ReadingRecord};
use crate::switch::face_of;
use crate::{Event, forecast};

/// Frames that wait for the flash. A further one is dropped, and its node sends it again.
const MAX_FRAMES: usize = 8;

/// A packet gives way to another node's once it has stood still for this many seconds, and for
/// this many of its node's slots. Any sooner, and slow nodes would undo each other's work for ever.
const STALE_S: u32 = 300;
const STALE_SLOTS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Done,
    /// To be tried again when the flash is free.
    Waiting,
    /// It is not kept, so its frame must not be acknowledged.
    Declined,
}

#[derive(Clone, Debug)]
pub(crate) struct Assembly {
    /// The device, and whether the fragments come in slots.
    source: (ShortAddress, bool),
    /// When it gives way, in seconds.
    stale_at: u32,
    reassembly: Reassembly<MAX_PACKET>,
}

impl Assembly {
    pub(crate) const EMPTY: Self = Self {
        source: (ShortAddress::COORDINATOR, false),
        stale_at: 0,
        reassembly: Reassembly::EMPTY,
    };
}

#[derive(Debug)]
pub(crate) struct Frame {
    pub from: ShortAddress,
    pub payload: Payload,
    pub access: ChannelAccess,
    pub quality: LinkQuality,
    pub receipt: Option<AckToken>,
}

pub(crate) struct Intake<'a> {
    frames: heapless::Deque<Frame, MAX_FRAMES>,
    /// How many packets and readings of the first frame have been dealt with.
    done: usize,
    declined: bool,
    assemblies: ManagedSlice<'a, Assembly>,
}

impl<'a> Intake<'a> {
    pub(crate) fn new(assemblies: ManagedSlice<'a, Assembly>) -> Self {
        Self {
            frames: heapless::Deque::new(),
            done: 0,
            declined: false,
            assemblies,
        }
    }

    #[inline(never)]
    pub(crate) fn add(&mut self, cx: &mut Context<'_>, core: &mut Core<'_>, frame: Frame) {
        if let Some(index) = core.store.nodes.index_of(frame.from)
            && frame.access == ChannelAccess::Slot
        {
            forecast::charge(cx, &mut core.store.nodes[index], frame.payload.len());
        }
        if self.frames.push_back(frame).is_err() {
            count(&mut cx.counters.intake_full);
        }
    }

    /// Works through the frames until one has to wait for the flash.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, core: &mut Core<'_>) {
        while core.store.is_settled() && !self.frames.is_empty() {
            let progress = self.work(cx, core).unwrap_or_else(|_| {
                count(&mut cx.counters.malformed);
                Progress::Declined
            });
            self.declined |= progress == Progress::Declined;
            if progress == Progress::Waiting || !core.store.is_settled() {
                return;
            }
            let receipt = self.frames.pop_front().and_then(|frame| frame.receipt);
            (core.pusher).close_frame(cx, receipt.filter(|_| !self.declined));
            (self.done, self.declined) = (0, false);
        }
    }

    /// Takes up the first frame where it was left.
    fn work(&mut self, cx: &mut Context<'_>, core: &mut Core<'_>) -> Result<Progress, Error> {
        let Some(frame) = self.frames.front() else {
            return Ok(Progress::Done);
        };
        let index = core.store.nodes.registered_index_of(frame.from);
        let mut sender = index.and_then(|index| core.store.registration(cx.platform, index));
        match index {
            Some(index) => core.heard(cx, index),
            None if frame.access == ChannelAccess::Slot => return Ok(unregistered(cx)),
            None => {}
        }
        let mut rest = &frame.payload[..];
        if let Some(fragment) = Fragment::parse(rest)? {
            let Some(assembly) = assembly_for(&mut self.assemblies, cx, frame, &fragment) else {
                count(&mut cx.counters.dropped_fragments);
                return Ok(Progress::Declined);
            };
            if assembly.add(&fragment).is_err() {
                count(&mut cx.counters.dropped_fragments);
                return Ok(Progress::Declined);
            }
            rest = assembly.packet().unwrap_or_default();
        }

        if let Some(message) = Message::parse(rest) {
            match (message?, index) {
                (_, None) => return Ok(unregistered(cx)),
                (Message::Response(it), Some(index)) => core.on_response(cx, index, &it),
                (Message::FetchCommand, Some(index)) => core.calls.on_claim(cx, index, frame.from),
                (Message::Report(report), Some(index)) => core.relay.on_report(cx, index, report),
                _ => count(&mut cx.counters.foreign),
            }
            return Ok(Progress::Done);
        }

        // The numbers of a former name end where those of its next board begin.
        let mut number_limit = None;
        if let Some(message) = previous::Message::parse(rest) {
            let (Some(sender), (id, message)) = (&mut sender, message?) else {
                return Ok(unregistered(cx));
            };
            let previous::Message::Batch(run) = message else {
                return Ok(core.admit_former(cx, (frame.from, sender), (id, &message)));
            };
            number_limit = core.switch_to_former(cx, sender, id);
            if number_limit.is_none() || !batch::is_batch(run) {
                return Ok(unregistered(cx));
            }
            rest = run;
        }

        let mut seen = 0;
        // Runs the next piece of work unless it is done already. False if it has to wait.
        let mut step = |work: &mut dyn FnMut() -> Progress| {
            seen += 1;
            if seen > self.done {
                match work() {
                    Progress::Waiting => return false,
                    progress => self.declined |= progress == Progress::Declined,
                }
                self.done = seen;
            }
            true
        };
        while !rest.is_empty() {
            if let Some(sender) = &sender
                && let Some(entries) = batch::parse(rest, &sender.declaration)
            {
                for entry in entries {
                    let entry = entry?;
                    if number_limit.is_some_and(|limit| entry.number >= limit) {
                        count(&mut cx.counters.foreign);
                        continue;
                    }
                    if !step(&mut || core.keep(cx, sender, entry, frame.quality)) {
                        return Ok(Progress::Waiting);
                    }
                }
                break;
            }
            let declaration = sender.as_ref().map(|sender| &sender.declaration);
            let contexts = declaration.map_or(Contexts::None, Contexts::Node);
            let buffer = &mut [0; MAX_PACKET];
            let packet = Packet::parse(lowpan::parse(&mut rest, contexts, buffer)?)?;
            if !step(&mut || core.on_packet(cx, frame, sender.as_ref(), &packet)) {
                return Ok(Progress::Waiting);
            }
        }
        Ok(Progress::Done)
    }
}

fn unregistered(cx: &mut Context<'_>) -> Progress {
    count(&mut cx.counters.unregistered);
    Progress::Declined
}

/// A finished packet is kept as long as may be, since its last fragment may come again. Slots leave
/// one place to the CAP, so that long readings cannot keep a long registration out.
#[inline(never)]
fn assembly_for<'t>(
    assemblies: &'t mut [Assembly],
    cx: &mut Context<'_>,
    frame: &Frame,
    fragment: &Fragment<'_>,
) -> Option<&'t mut Reassembly<MAX_PACKET>> {
    let (in_slot, now) = (frame.access == ChannelAccess::Slot, cx.seconds());
    let source = (frame.from, in_slot);
    let is_spare = |a: &Assembly| {
        fragment.is_first() && (a.reassembly.packet().is_some() || a.stale_at <= now)
    };
    let usable = assemblies.iter_mut().skip(in_slot.into());
    let assembly = usable
        .filter(|assembly| assembly.source == source || is_spare(assembly))
        .min_by_key(|assembly| (assembly.source != source, assembly.stale_at))?;
    let gap = cx.mac(|mac| Some(mac.allocation_of(frame.from)?.uplink()?.gap(&mac.schedule())));
    let slots = gap.filter(|_| in_slot).unwrap_or_default() * STALE_SLOTS;
    assembly.source = source;
    assembly.stale_at = now + STALE_S.max(slots.as_secs() as u32);
    Some(&mut assembly.reassembly)
}

impl Core<'_> {
    #[inline(never)]
    fn on_packet(
        &mut self,
        cx: &mut Context<'_>,
        frame: &Frame,
        sender: Option<&Registration>,
        packet: &Packet<'_>,
    ) -> Progress {
        match (packet, sender) {
            (Packet::Interest(asked), _) if registration::is_registration(asked.name) => {
                self.admit(cx, frame.from, asked.name)
            }
            (_, None) => unregistered(cx),
            (Packet::Interest(asked), Some(sender)) => {
                self.on_node_interest(cx, frame.from, sender, asked);
                Progress::Done
            }
            (Packet::Data(data), Some(sender)) => {
                let progress = self.on_node_data(cx, sender, data, frame.quality);
                progress.unwrap_or_else(|| {
                    count(&mut cx.counters.foreign);
                    Progress::Declined
                })
            }
        }
    }

    #[inline(never)]
    fn on_node_interest(
        &mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        sender: &Registration,
        interest: &Interest<'_>,
    ) {
        let owner = sender.owner;
        let key = |stream, number| ReadingKey {
            owner,
            stream,
            number,
        };
        match Notice::parse(interest.name) {
            Some(Notice::Have { stream, number })
                if sender.declaration.stream(stream).is_some() =>
            {
                let key = key(stream, number);
                if !self.holds(key) && !self.fetches.contains(key) && !self.fetches.start(key) {
                    count(&mut cx.counters.refused_requests);
                }
            }
            Some(Notice::Refuse {
                stream,
                number,
                reason,
            }) => {
                self.fetches.on_refusal(cx, key(stream, number), reason);
                let stream = StreamName::of(&sender.declaration, stream);
                if let Some(name) = stream.and_then(|stream| stream.reading_name(number).ok()) {
                    (self.switch).reject(cx, &self.store, name.as_name(), nack_for(reason));
                }
            }
            Some(_) => count(&mut cx.counters.foreign),
            None if cx.settings.profile.mapping.interest_up.is_none()
                && !self.store.nodes[owner.index].try_spend_request(cx.seconds(), None) =>
            {
                count(&mut cx.counters.refused_requests);
            }
            None => {
                if (self.switch).handle(cx, &self.store, face_of(device), interest.wire()) {
                    self.serve(cx, interest);
                }
            }
        }
    }

    /// None unless the Data is one of the sender's own readings.
    #[inline(never)]
    fn on_node_data(
        &mut self,
        cx: &mut Context<'_>,
        sender: &Registration,
        data: &Data<'_>,
        quality: LinkQuality,
    ) -> Option<Progress> {
        let (name, number) = StreamName::parse_with_number(data.name)?;
        let stream = name.id_in(&sender.declaration)?;
        let Reading { timestamp: stamp, value, .. } = Reading::from_data(data)?;
        let entry = Entry {
            stream,
            number,
            timestamp: stamp,
            value,
            signature: None,
        };
        (value.len() <= MAX_VALUE && !data.is_damaged())
            .then(|| self.keep(cx, sender, entry, quality))
    }

    fn holds(&self, key: ReadingKey) -> bool {
        let window = self.store.nodes[key.owner.index].windows[key.stream.index()];
        window.contains(key.number) == Some(true)
    }

    /// Takes custody of a reading, and answers those who wait for it.
    fn keep(
        &mut self,
        cx: &mut Context<'_>,
        sender: &Registration,
        entry: Entry<'_>,
        quality: LinkQuality,
    ) -> Progress {
        let mut stored = ReadingRecord {
            signer: None,
            owner: sender.owner,
            quality: Some(quality),
            entry,
        };
        let key = stored.key();
        // The gateway does not follow a former declaration's gaps, so any of its readings may be one.
        let is_missed = sender.is_previous
            || (self.gaps.of(key.owner.index))
                .is_some_and(|gap| gap.stream == key.stream && gap.numbers().contains(&key.number));
        if self.holds(key) && !is_missed && !self.fetches.contains(key) {
            count(&mut cx.counters.repeats);
            return Progress::Done;
        }
        // The first copy is still not safe, so this frame cannot be acknowledged either.
        if self.pusher.is_holding(key) {
            count(&mut cx.counters.repeats);
            return Progress::Declined;
        }
        if !self.store.is_ready() {
            return Progress::Waiting;
        }
        let profile = &cx.settings.profile;
        let reading = Reading::from_entry(&entry, &sender.declaration, profile);
        if self.store.nodes[key.owner.index].signs {
            stored.signer = reading.and_then(|it| cx.check_signature(sender.address, &it, &entry));
            if stored.signer.is_none() {
                count(&mut cx.counters.unsigned_readings);
                return Progress::Declined;
            }
        }
        let declared = sender.declaration.stream(key.stream);
        let is_pushed = profile.custody || declared.is_some_and(|s| s.load.mode == Mode::Push);
        let to_push = is_pushed && cx.settings.sink.is_some();
        let is_kept = self.store.has_room_for_readings()
            && (to_push && self.pusher.hold(cx, &mut self.store, &stored)
                || self.store.append_reading(&stored, to_push));
        count(match is_kept {
            true => &mut cx.counters.readings,
            false => &mut cx.counters.store_full,
        });

        let was_fetched = self.fetches.finish(key);
        if let Some(reading) = reading
            && let Ok(name) = reading.name()
        {
            let name = name.as_name();
            cx.platform.handle_event(Event::ReadingReceived { name });
            let forwarder = &self.switch.forwarder;
            let is_wanted = forwarder.is_pending(name) || forwarder.is_pending(name.prefix(3));
            // What the store has no room for is served from the cache.
            if is_wanted || was_fetched {
                self.publish(cx, &reading, &stored);
            }
        }
        if is_kept {
            Progress::Done
        } else {
            Progress::Declined
        }
    }

    #[inline(never)]
    fn publish(&mut self, cx: &mut Context<'_>, reading: &Reading<'_>, stored: &ReadingRecord<'_>) {
        let buffer = &mut [0; MAX_SIGNED_PACKET];
        let wire = cx.emit_reading(reading, stored, buffer);
        (self.switch).satisfy(cx, &self.store, wire.unwrap_or_default());
    }
}
