//! The node: its parts, and the order in which a poll runs them.

use control::{CommandId, Message};
use dsme_lora::radio::Shared;
use dsme_lora::{ChannelAccess, Device, DeviceEvent};
use icn_dsme::fragment::{Fragment, Reassembly};
use icn_dsme::lowpan::{self, Contexts};
use icn_dsme::notice::Notice;
use icn_dsme::{
    Declaration, Error, MAX_DOWNLINK, MAX_STREAMS, Profile, Refusal, ResetCause, StreamId,
    StreamName, previous, registration,
};
use journal::flash::FlashOp;
use micros::{Duration, Instant, count};
use ndn::{Interest, Name, NameBuf};
use trust::{Credentials, KeyId};

use crate::commands::CommandHandler;
use crate::context::{Context, MacHandle};
use crate::download::Download;
use crate::fetch::{self, Fetcher, ReceivedData};
use crate::log::Log;
use crate::membership::Membership;
use crate::outbox::Outbox;
use crate::previous::PreviousDelivery;
use crate::recorder::Recorder;
use crate::remote_settings::LocalSettings;
use crate::requests::RequestQueue;
use crate::sampler::Sampler;
use crate::{Event, Platform, Settings, SetupError};

micros::counters! {
    /// What a node has done since it started.
    pub struct Counters {
        sampled,
        sensor_failures,
        /// Interests and indications sent, registration aside.
        air_interests,
        /// Readings sent, resends included and health aside.
        air_data,
        registrations,
        /// EDHOC handshakes that ended in keys.
        handshakes,
        /// Messages of a handshake that did not prove to be from a gateway of the site.
        false_gateways,
        requests,
        refused_requests,
        /// Requests and refusals for which a queue had no room.
        dropped_requests,
        /// Ranges that the collector asked for again.
        repairs,
        /// Times that a gateway would not take the readings of a former name or format.
        refused_former_names,
        /// Unsent readings that a full log overwrote.
        overwritten,
        /// Readings never sent because, without custody, too many were waiting.
        queue_overflows,
        /// Records that a power cut left incomplete, or that have several bad bits.
        torn_records,
        /// Writes and erases that did not read back, and bad bits that were corrected.
        flash_faults,
        /// Payloads that could not be decoded.
        malformed,
        /// Commands taken up; those that came again; those that were late, overtaken or not the site's.
        commands,
        repeated_commands,
        refused_commands,
        /// Files and images that were old, damaged, too large, for another target or not the site's.
        refused_objects,
        /// Blocks of an object that came while the flash was busy.
        dropped_blocks,
        /// Data that answers no fetch.
        unsolicited_data,
        /// Fetched Data of the site whose signature does not lead to the site's key, and any that
        /// did not come under the node's link key.
        unauthentic_data,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    pub registered: bool,
    /// Why a gateway last refused the node, unless one has accepted it since.
    pub refusal: Option<Refusal>,
    /// How many times the node has started. In a restart loop, starts that log nothing stop counting.
    pub boot: u32,
    /// Readings that no gateway has acknowledged, those of former names and formats included.
    pub backlog: u32,
    /// The next number of each stream; none until the first registration ever.
    pub next: Option<[u32; MAX_STREAMS]>,
    /// Whether it listens for a file or image.
    pub is_downloading: bool,
    /// The last command that it took up.
    pub command: Option<CommandId>,
    /// The flash takes no more records, so the node samples nothing.
    pub flash_has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FetchError {
    #[error("the node is not registered; wait until it is")]
    Unregistered,
    #[error("the name is too long, or an earlier fetch is still under way")]
    NoRoom,
}

#[derive(Debug)]
pub struct Node {
    profile: Profile,
    declaration: Declaration,
    local_settings: LocalSettings,
    /// Whether the flash is working for a download, and the log has to wait.
    download_has_flash: bool,
    credentials: Option<Credentials>,
    signing_key_id: Option<KeyId>,
    parts: Parts,
}

#[derive(Debug)]
struct Parts {
    log: Log,
    membership: Membership,
    sampler: Sampler,
    recorder: Recorder,
    requests: RequestQueue,
    outbox: Outbox,
    previous: PreviousDelivery,
    commands: CommandHandler,
    fetcher: Fetcher,
    download: Download,
    reassembly: Reassembly<MAX_DOWNLINK>,
    reassembling: Sender,
    refusal: Option<Refusal>,
    counters: Counters,
}

impl Node {
    /// Opens the log. Poll next.
    pub fn new(
        settings: Settings,
        reset_cause: ResetCause,
        platform: &mut impl Platform,
        now: Instant,
    ) -> Result<Self, SetupError> {
        let mut declaration = settings.declare(platform)?;
        let credentials = match settings.profile.secured {
            true => Some(settings.credentials.ok_or(SetupError::Unprovisioned)?),
            false => None,
        };
        let mut log = Log::mount(&declaration, settings.profile.custody, platform)?;
        let local =
            (log.state_mut().remote_settings).apply_at_boot(&mut declaration, settings.revision);
        let mut sampler = Sampler::new(&settings.streams);
        sampler.update_intervals(&declaration, now, platform);
        if log.state().is_numbered {
            sampler.start(now, platform);
        }
        Ok(Self {
            profile: settings.profile,
            declaration,
            local_settings: local,
            download_has_flash: false,
            credentials,
            signing_key_id: None,
            parts: Parts {
                log,
                membership: Membership::DETACHED,
                sampler,
                recorder: Recorder::new(now, reset_cause),
                requests: RequestQueue::default(),
                outbox: Outbox::default(),
                previous: PreviousDelivery::default(),
                commands: CommandHandler::default(),
                fetcher: Fetcher::default(),
                download: Download::new(now + settings.trial_timeout, reset_cause),
                reassembly: Reassembly::EMPTY,
                reassembling: Sender::Anybody,
                refusal: None,
                counters: Counters::default(),
            },
        })
    }

    /// Does what is due, and says when to call again. Call it too when the MAC has events and
    /// after [`Node::flash_done`]. Afterwards, poll the MAC if it sleeps.
    pub fn poll(
        &mut self,
        now: Instant,
        mac: &mut impl Shared<Device>,
        platform: &mut impl Platform,
    ) -> Instant {
        let (parts, mut cx) = self.split(now, mac, platform);
        let mut deadline = parts.poll(&mut cx);
        if parts.commands.take_reconfiguration() {
            // Other slots take a new association.
            parts.membership.start_over(&mut cx, Duration::ZERO);
            let Parts { log, sampler, .. } = &mut self.parts;
            self.local_settings
                .apply(&mut self.declaration, &log.state().remote_settings);
            sampler.update_intervals(&self.declaration, now, platform);
            deadline = now;
        }
        let Parts { log, download, .. } = &self.parts;
        self.download_has_flash |= log.flash_op().is_none() && download.flash_op().is_some();
        deadline
    }

    /// The change to flash that the node waits for: the same until [`Node::flash_done`].
    pub fn flash_op(&self) -> Option<FlashOp<'_>> {
        match self.download_has_flash {
            true => self.parts.download.flash_op(),
            false => self.parts.log.flash_op(),
        }
    }

    /// Poll next, which reads the change back.
    pub fn flash_done(&mut self) {
        match core::mem::take(&mut self.download_has_flash) {
            true => self.parts.download.flash_done(),
            false => self.parts.log.flash_done(),
        }
    }

    /// Fetches a name, which may be a stream's `latest` or `next`, and ends in [`Event::Fetched`] or
    /// [`Event::Unanswered`]. Poll next.
    ///
    /// If the profile's mapping has an `interest_up`, it sends just one Interest that way, and
    /// retrying is the caller's job.
    pub fn fetch(
        &mut self,
        now: Instant,
        name: Name<'_>,
        lifetime: Duration,
        mac: &mut impl Shared<Device>,
        platform: &mut impl Platform,
    ) -> Result<(), FetchError> {
        let Some(access) = self.profile.mapping.interest_up else {
            return (self.parts.fetcher).start(&self.declaration.site, name, now, lifetime);
        };
        let (parts, mut cx) = self.split(now, mac, platform);
        if !parts.membership.is_registered() {
            return Err(FetchError::Unregistered);
        }
        let mut interest = Interest::new(name);
        interest.lifetime = Some(lifetime);
        let queue = |mac: &mut Device, payload: &[u8]| mac.send(access, payload);
        fetch::express_interest(&mut cx, interest, &queue).ok_or(FetchError::NoRoom)?;
        count(&mut parts.counters.air_interests);
        Ok(())
    }

    /// Stops sampling, gives up the slots and the name, and stays silent until the next boot.
    pub fn leave(&mut self, mac: &mut impl Shared<Device>) {
        self.stop_sampling();
        self.parts.membership = Membership::DETACHED;
        mac.with(Device::leave);
    }

    /// Push streams make no more readings. The backlog still drains, and requests are served.
    pub fn stop_sampling(&mut self) {
        self.parts.sampler.stop();
    }

    pub fn status(&self) -> Status {
        let state = self.parts.log.state();
        let next = core::array::from_fn(|index| state.streams[index].next);
        Status {
            registered: self.parts.membership.is_registered(),
            refusal: self.parts.refusal,
            boot: state.boot,
            command: state.history.last().map(|(id, _)| id),
            backlog: self.parts.log.backlog() + self.parts.log.previous_backlog(),
            next: state.is_numbered.then_some(next),
            flash_has_failed: self.parts.log.has_failed(),
            is_downloading: self.parts.download.is_listening()
                && self.parts.membership.is_registered(),
        }
    }

    pub fn counters(&self) -> &Counters {
        &self.parts.counters
    }

    fn split<'a>(
        &'a mut self,
        now: Instant,
        radio: &'a mut dyn MacHandle,
        platform: &'a mut dyn Platform,
    ) -> (&'a mut Parts, Context<'a>) {
        let context = Context {
            now,
            mac_handle: radio,
            platform,
            profile: &self.profile,
            declaration: &self.declaration,
            credentials: self.credentials.as_ref(),
            signing_key_id: &mut self.signing_key_id,
        };
        (&mut self.parts, context)
    }
}

/// Who can have sent a payload, as far as the key of its frame shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sender {
    Anybody,
    AnyMember,
    Gateway,
}

impl Parts {
    fn poll(&mut self, cx: &mut Context<'_>) -> Instant {
        while let Some(event) = cx.mac(Device::poll_event) {
            self.handle_mac_event(cx, event);
        }
        self.follow_up_flash(cx);
        let commands = (self.commands).poll(cx, &mut self.log, self.membership.is_registered());
        let download = self.download.poll(cx, &mut self.log, &mut self.counters);
        self.log.write_checkpoint_if_due(cx.declaration);
        self.record_next_reading(cx);
        self.outbox.mark_delivered(cx.platform, &mut self.log);
        self.membership.poll(cx, &self.log);

        let is_registered = self.membership.is_registered();
        let retrieval = self.fetcher.poll(cx, is_registered, &mut self.counters);
        let mut deadline = self.membership.deadline().min(download).min(retrieval);
        if is_registered {
            let (log, sending) = (&mut self.log, (&mut self.outbox, &mut self.recorder));
            deadline = deadline.min(self.previous.poll(cx, log, sending, &self.counters));
            self.outbox.send(cx, &mut self.log, &mut self.counters);
            self.outbox.mark_delivered(cx.platform, &mut self.log);
            deadline = deadline.min(self.outbox.deadline());
        }
        deadline = deadline.min(commands);
        // While the flash is busy, its end brings the next poll.
        if self.log.is_ready() {
            deadline = deadline.min(self.sampler.deadline());
            deadline = deadline.min(self.recorder.report_due(cx));
        }
        deadline.max(cx.now)
    }

    fn follow_up_flash(&mut self, cx: &mut Context<'_>) {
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
        if let Some(repair) = self.outbox.take_finished_repair(cx.platform, &self.log) {
            count(&mut self.counters.repairs);
            if let Some(absent) = repair.absent() {
                self.recorder.report_absent(&self.log, absent);
            }
        }
    }

    /// Starts at most one reading: a requested one before a scheduled one before a report.
    #[inline(never)]
    fn record_next_reading(&mut self, cx: &mut Context<'_>) {
        let (log, recorder, counters) = (&mut self.log, &mut self.recorder, &mut self.counters);
        self.requests
            .serve(cx, log, recorder, &mut self.outbox, counters);
        while log.is_ready()
            && let Some(stream) = self.sampler.pop_due(cx.now, cx.platform)
        {
            recorder.sample(cx, log, stream, counters);
        }
        if log.is_ready() && recorder.report_due(cx) <= cx.now {
            recorder.report(cx, log, counters);
        }
    }

    fn handle_mac_event(&mut self, cx: &mut Context<'_>, event: DeviceEvent) {
        self.outbox.wake();
        match event {
            DeviceEvent::Associated => self.membership.handle_associated(cx),
            DeviceEvent::Lost(_) => self.membership.detach(cx),
            DeviceEvent::Sent {
                handle,
                status: delivery,
            } if !self.membership.handle_sent(cx, handle) => {
                self.commands.handle_sent(cx, handle, delivery);
                self.fetcher.handle_sent(cx.now, handle);
                (self.outbox).handle_sent(handle, delivery, cx.profile, &mut self.counters);
                if cx.profile.mapping.data_up == ChannelAccess::Slot && cx.profile.mac.beacon_acks {
                    self.membership.handle_slot_delivery(cx.now, delivery);
                }
            }
            DeviceEvent::GroupKeyExpiring { within } => {
                self.membership.handle_stale_key(cx, within)
            }
            DeviceEvent::Unsecured(payload) => self.receive(cx, &payload, Sender::Anybody),
            DeviceEvent::Received {
                payload,
                access,
                broadcast,
                ..
            } => match broadcast || access == ChannelAccess::Beacon {
                true => self.receive(cx, &payload, Sender::AnyMember),
                false => self.receive(cx, &payload, Sender::Gateway),
            },
            _ => {}
        }
    }

    fn receive(&mut self, cx: &mut Context<'_>, payload: &[u8], sender: Sender) {
        if self.handle_payload(cx, payload, sender).is_err() {
            count(&mut self.counters.malformed);
        }
    }

    #[inline(never)]
    fn handle_payload(
        &mut self,
        cx: &mut Context<'_>,
        payload: &[u8],
        sender: Sender,
    ) -> Result<(), Error> {
        let unfragmented = match Fragment::parse(payload)? {
            Some(fragment) => {
                // No fragment may become part of a packet that is better protected.
                if core::mem::replace(&mut self.reassembling, sender) != sender {
                    self.reassembly = Reassembly::EMPTY;
                }
                self.reassembly.add(&fragment).map(|_| None)?
            }
            None => Some(payload),
        };
        if sender != Sender::Anybody {
            return self.handle_packets(cx, unfragmented, sender);
        }
        let message = unfragmented
            .or(self.reassembly.packet())
            .unwrap_or_default();
        let refusal =
            (self.membership).handle_handshake(cx, &mut self.log, message, &mut self.counters);
        self.refusal = refusal.or(self.refusal);
        Ok(())
    }

    /// Not inlined, so that its buffers are not on the stack under a handshake's.
    #[inline(never)]
    fn handle_packets(
        &mut self,
        cx: &mut Context<'_>,
        unfragmented: Option<&[u8]>,
        sender: Sender,
    ) -> Result<(), Error> {
        let whole = self.reassembly.clone();
        let mut rest = unfragmented.or(whole.packet()).unwrap_or_default();
        if let Some(message) = previous::Message::parse(rest) {
            let message = message.ok().filter(|_| sender == Sender::Gateway);
            let parts = (&mut self.log, &mut self.outbox);
            let message = message.ok_or(Error::Malformed)?;
            return (self.previous).handle_message(cx, parts, message, &mut self.counters);
        }
        while !rest.is_empty() {
            if let Some(message) = Message::parse_front(&mut rest) {
                self.handle_control(cx, &message?);
                continue;
            }
            let (name, wire) = (&mut NameBuf::new(), lowpan::uncompressed_data(rest));
            match lowpan::parse_name_and_content(&mut rest, Contexts::Node(cx.declaration), name)? {
                (name, None) => self.handle_interest(cx, name),
                (name, Some(content)) => {
                    let arrival = ReceivedData {
                        name,
                        content,
                        wire,
                    };
                    self.handle_data(cx, arrival, sender)?
                }
            }
        }
        Ok(())
    }

    fn handle_control(&mut self, cx: &mut Context<'_>, message: &Message<'_>) {
        let (log, counters) = (&mut self.log, &mut self.counters);
        match message {
            _ if !self.membership.is_registered() => {}
            Message::Call(call) => self.commands.handle_call(cx, log, call, counters),
            Message::CommandPending(device) => self.commands.handle_command_pending(cx, *device),
            _ => self.download.handle_message(cx, log, message, counters),
        }
    }

    /// An Interest for another node's name is no fault: it may have been broadcast.
    fn handle_interest(&mut self, cx: &mut Context<'_>, name: Name<'_>) {
        if !self.membership.is_registered() {
            return;
        }
        if let Some((asked, number)) = StreamName::parse_with_number(name)
            && let Some(id) = asked.id_in(cx.declaration)
        {
            self.requests.add(id, number, &mut self.counters);
        } else if let Some(Notice::Resend { stream, numbers }) = Notice::parse(name) {
            self.outbox.resend(cx.platform, &self.log, stream, numbers);
        }
    }

    fn handle_data(
        &mut self,
        cx: &mut Context<'_>,
        arrival: ReceivedData<'_>,
        sender: Sender,
    ) -> Result<(), Error> {
        let ReceivedData { name, content, .. } = arrival;
        if !registration::is_registration(name) {
            let mapping = &cx.profile.mapping;
            if mapping.interest_up.is_some() {
                cx.platform.handle_event(Event::Fetched {
                    name,
                    content,
                    is_verified: false,
                });
            } else if sender == Sender::Gateway || mapping.broadcast_data {
                self.fetcher.handle_data(cx, arrival, &mut self.counters);
            } else {
                count(&mut self.counters.unauthentic_data);
            }
            return Ok(());
        }
        // It can carry the next group key, which a stolen node must not be able to choose.
        if sender != Sender::Gateway {
            return Err(Error::Malformed);
        }
        let reply = registration::parse_reply(content)?;
        self.refusal = reply.err();
        if let Some(notice) = reply.as_ref().ok().and_then(|it| it.epoch_notice.as_ref()) {
            crate::site_epoch::handle_notice(cx, &mut self.log, notice, &mut self.counters);
        }
        let first_number = self.membership.handle_reply(cx, reply);
        if first_number.is_some() || self.refusal.is_some() {
            (self.commands).handle_registration_result(cx, &mut self.log, self.refusal);
        }
        if let Some(first_number) = first_number {
            self.download.handle_registered(cx);
            if !self.log.state().is_numbered {
                self.log.number_from(first_number);
                self.sampler.start(cx.now, cx.platform);
            }
            self.outbox.restart_fragments();
            self.previous.handle_registered(cx.now);
            let is_first = self.counters.registrations == 0;
            self.recorder.handle_registered(cx, &self.log, is_first);
            count(&mut self.counters.registrations);
            cx.platform.handle_event(Event::Registered);
        }
        Ok(())
    }
}
