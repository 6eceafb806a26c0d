//! The gateway: its parts, where each packet goes, and the order in which a poll runs them.

use dsme_lora::radio::Shared;
use dsme_lora::{Coordinator, CoordinatorEvent, ExtendedAddress, ShortAddress};
use icn_dsme::ask::{self, Answer};
use icn_dsme::numbering::NumberingQuery;
use icn_dsme::push::{self, Acknowledgement};
use icn_dsme::batch::Entry;
use icn_dsme::{NodeHealth, Label, ResetCause, StreamId};
use journal::flash::FlashOp;
use micros::{Duration, Instant, count};
use ndn::management::{Command, Scope};
use ndn::{Component, Data, Forwarder, Frame, Interest, Name, Packet, reflexive};
use trust::{Role, manage};

use crate::announcer::RouteAnnouncer;
use crate::calls::Calls;
use crate::charter::AccessListBanks;
use crate::context::Context;
use crate::doorkeeper::Authenticator;
use crate::downlink::Downlink;
use crate::fetches::Fetches;
use crate::gaps::Gaps;
use crate::intake::{self, Intake};
use crate::numbering::Numbering;
use crate::pusher::Pusher;
use crate::registry::{LIFETIME_S, NodeTable};
use crate::relay::MulticastSender;
use crate::signing::GatewayIdentity;
use crate::site_status::BackhaulMonitor;
use crate::store::{Location, Store};
use crate::switch::{Switch, UPSTREAM};
use crate::upkeep::Upkeep;
use crate::utc::UtcClock;
use crate::{Platform, Settings, SetupError, Tables, proxy, stream_list};

micros::counters! {
    /// What a gateway has done since it started, and every reason for which it dropped something.
    pub struct Counters {
        registrations,
        refused_registrations,
        /// Requests of blank nodes that were left unanswered until the sink has replied.
        deferred_registrations,
        /// Questions about a name's numbers that the sink never answered.
        unanswered_numbers,
        expired,
        /// Readings stored.
        readings,
        /// Readings that were stored already.
        repeats,
        /// Readings left unacknowledged because the store was full.
        store_full,
        /// Interests for readings that were queued for nodes.
        air_interests,
        /// Data queued for nodes, registration aside.
        air_data,
        asks,
        waits,
        refused_requests,
        /// Interests to nodes whose reading did not come in time.
        unanswered,
        /// Retransmissions included.
        triggers,
        /// Readings that the sink has acknowledged.
        pushed,
        /// Those of them that it acknowledged before they had to go to flash.
        pushed_from_ram,
        /// Offers that the sink did not acknowledge. Each is made again.
        failed_pushes,
        resend_requests,
        announcements,
        refused_announcements,
        /// Frames from a device that is not registered.
        unregistered,
        /// Data from a node that is not one of its own readings, whole.
        foreign,
        /// Frames and packets that could not be decoded.
        malformed,
        /// Packets from upstream with a wrong digest.
        damaged,
        /// Packets too long for their link.
        oversized,
        /// Fragments out of order, or for which there was no room.
        dropped_fragments,
        /// Frames dropped while too many waited for the flash.
        intake_full,
        /// Packets that the coordinator's queue had no room for.
        downlink_full,
        /// Packets that the line upstream had no room for.
        line_full,
        /// Records that a power cut left incomplete, or that have several bad bits.
        torn_records,
        /// Writes and erases that did not read back, and bad bits that were corrected.
        flash_faults,
        /// EDHOC handshakes that ended in keys.
        handshakes,
        /// Link keys made from the bond of an earlier handshake.
        resumptions,
        /// Steps of handshakes that were malformed or false, or for which there was no room.
        failed_handshakes,
        /// Handshakes with a node that is unlisted or revoked.
        refused_nodes,
        /// Readings that lacked the right signature of a node that is listed as signing.
        unsigned_readings,
        /// Acknowledgements and times that the sink had not signed.
        unauthentic,
        /// Management commands that were not carried out, and calls that the site had not signed.
        refused_commands,
        /// Calls and summonses queued for nodes, repeats included; calls fetched reflexively;
        /// commands that expired or were withdrawn unsent.
        calls,
        deferred_calls,
        expired_calls,
        /// Commands and requests that gave way to more urgent ones in a full table.
        displaced_calls,
        displaced_requests,
        /// Frames queued for the feed.
        fed_frames,
        /// Nodes' reports on an object that its sender did not collect in time.
        dropped_reports,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// How many times the gateway has started.
    pub boot: u32,
    /// Nodes that are registered.
    pub nodes: u32,
    /// Readings that the sink has not acknowledged.
    pub backlog: u32,
    /// Whether it has stopped acknowledging readings.
    pub is_full: bool,
    /// The flash takes no more records, so the gateway stores no reading or registration.
    pub flash_has_failed: bool,
    /// Microseconds since 1970, if known.
    pub utc: Option<u64>,
    /// Whether the profile is secured and the gateway has no charter, so that it admits nobody.
    pub needs_access_list: bool,
    /// Unlisted nodes that have asked to join.
    pub waiting: u32,
    /// Readings that nodes are being asked for.
    pub fetches: u32,
    pub pit: ndn::Occupancy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    pub name: Label,
    pub address: ExtendedAddress,
    pub device: ShortAddress,
    /// How long ago it was last heard.
    pub silence: Duration,
}

pub struct Gateway<'a> {
    settings: Settings,
    counters: Counters,
    office: Option<GatewayIdentity>,
    /// Whether the flash is working for the charter, and the store has to wait.
    charter_has_flash: bool,
    intake: Intake<'a>,
    core: Core<'a>,
}

/// The parts that frames and packets act on.
pub(crate) struct Core<'a> {
    pub store: Store<'a>,
    pub switch: Switch<'a>,
    pub fetches: Fetches,
    pub gaps: Gaps,
    pub calls: Calls<'a>,
    pub relay: MulticastSender,
    pub pusher: Pusher<'a>,
    pub announcer: RouteAnnouncer,
    pub utc: UtcClock,
    pub numbering: Numbering,
    pub upkeep: Upkeep,
    pub doorkeeper: Authenticator,
    pub banks: AccessListBanks,
    backhaul: BackhaulMonitor,
    /// What the next management command must carry.
    pub sequence: u64,
}

impl<'a> Gateway<'a> {
    /// Opens the store. Poll next.
    pub fn new(
        settings: Settings,
        tables: Tables<'a>,
        reset_cause: ResetCause,
        port: &mut impl Platform,
        now: Instant,
    ) -> Result<Self, SetupError> {
        settings.check_consistency()?;
        let registry = NodeTable::new(tables.members, tables.by_device);
        let mut store = Store::mount(registry, tables.recent, settings.profile.custody, port)?;
        if settings.sink.is_none() {
            store.forget_backlog();
        }
        let upkeep = Upkeep::begin(&mut store, &settings, reset_cause, port, now);
        let (banks, mut counters) = (AccessListBanks::mount(port), Counters::default());
        let mut office = None;
        if settings.profile.secured {
            let key = settings
                .credentials
                .as_ref()
                .and_then(|own| port.crypto().public_key(&own.secret));
            let key = key.ok_or(SetupError::Uncertified)?;
            office = Some(GatewayIdentity { key, mandate: None });
            let cx = Context {
                now,
                radio: &mut |_| {},
                platform: port,
                settings: &settings,
                counters: &mut counters,
                office: &mut office,
            };
            let mandate = banks.newest.and_then(|charter| cx.examine(charter));
            office = Some(GatewayIdentity { key, mandate });
        }
        Ok(Self {
            counters,
            office,
            charter_has_flash: false,
            intake: Intake::new(tables.assemblies),
            core: Core {
                store,
                switch: Switch {
                    forwarder: Forwarder::new(settings.pit, tables.forwarder, port.random()),
                    downlink: Downlink::default(),
                },
                fetches: Fetches::default(),
                gaps: Gaps::default(),
                calls: Calls::new(tables.calls),
                relay: MulticastSender::default(),
                pusher: Pusher::new(tables.pushes),
                announcer: RouteAnnouncer::new(Scope::Localhost),
                utc: UtcClock::default(),
                numbering: Numbering::default(),
                upkeep,
                doorkeeper: Authenticator::default(),
                banks,
                backhaul: BackhaulMonitor::default(),
                sequence: port.random(),
            },
            settings,
        })
    }

    /// Takes one NDN packet from upstream. Poll next.
    pub fn handle_packet<'m>(
        &mut self,
        now: Instant,
        packet: &[u8],
        mac: &mut impl Shared<Coordinator<'m>>,
        port: &mut impl Platform,
    ) {
        self.run(now, mac, port, |cx, core, _| core.receive(cx, packet));
    }

    /// Does what is due, and says when to call again. Call it too when the MAC has events and
    /// after [`Gateway::flash_done`]. Afterwards, poll the MAC if it sleeps.
    pub fn poll<'m>(
        &mut self,
        now: Instant,
        mac: &mut impl Shared<Coordinator<'m>>,
        port: &mut impl Platform,
    ) -> Instant {
        let deadline = self.run(now, mac, port, |cx, core, intake| core.poll(cx, intake));
        self.charter_has_flash |=
            self.core.store.flash_op().is_none() && self.core.banks.flash_op().is_some();
        deadline
    }

    /// The change to flash that the gateway waits for: the same until [`Gateway::flash_done`].
    pub fn flash_op(&self) -> Option<FlashOp<'_>> {
        match self.charter_has_flash {
            true => self.core.banks.flash_op(),
            false => self.core.store.flash_op(),
        }
    }

    /// Poll next, which reads the change back.
    pub fn flash_done(&mut self) {
        match core::mem::take(&mut self.charter_has_flash) {
            true => self.core.banks.flash_done(),
            false => self.core.store.flash_done(),
        }
    }

    /// The forwarder upstream is new, and has none of the gateway's routes. Poll next.
    pub fn handle_upstream_restart(&mut self) {
        self.core.announcer.restart(&mut self.core.store);
        self.core.pusher.resume();
    }

    pub fn status(&self, now: Instant) -> Status {
        let Core { store, switch, .. } = &self.core;
        Status {
            boot: self.core.upkeep.boot,
            nodes: store.nodes.registered().count() as u32,
            backlog: store.backlog(),
            is_full: !store.has_room_for_readings(),
            flash_has_failed: store.has_failed(),
            utc: self.core.utc.at(now),
            needs_access_list: self.office.as_ref().is_some_and(|it| it.mandate.is_none()),
            waiting: self.core.doorkeeper.waiting.len() as u32,
            fetches: self.core.fetches.len() as u32,
            pit: switch.forwarder.pit_occupancy(),
        }
    }

    /// The nodes that are registered.
    pub fn nodes(&self, now: Instant, port: &impl Platform) -> impl Iterator<Item = NodeStatus> {
        let store = &self.core.store;
        store
            .nodes
            .registered()
            .filter_map(move |(index, member)| {
                let registration = store.registration(port, index)?;
                let heard = Duration::from_secs(member.expires_s.saturating_sub(LIFETIME_S).into());
                Some(NodeStatus {
                    name: registration.declaration.node,
                    address: registration.address,
                    device: member.device()?,
                    silence: now - (Instant::ZERO + heard),
                })
            })
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn forwarder_counters(&self) -> &ndn::Counters {
        self.core.switch.forwarder.counters()
    }

    fn run<'m, R>(
        &mut self,
        now: Instant,
        mac: &mut impl Shared<Coordinator<'m>>,
        port: &mut dyn Platform,
        call: impl FnOnce(&mut Context<'_>, &mut Core<'a>, &mut Intake<'a>) -> R,
    ) -> R {
        let mut context = Context {
            now,
            radio: &mut |call| mac.with(|coordinator| call(coordinator)),
            platform: port,
            settings: &self.settings,
            counters: &mut self.counters,
            office: &mut self.office,
        };
        call(&mut context, &mut self.core, &mut self.intake)
    }
}

impl Core<'_> {
    /// The flash goes first to what would be lost, then to frames, then to marks.
    fn poll(&mut self, cx: &mut Context<'_>, intake: &mut Intake<'_>) -> Instant {
        self.store.verify(cx.platform);
        cx.counters.flash_faults = self.store.flash_faults();
        self.store.preserve_registrations(cx.platform);
        self.pusher.write_held(cx, &mut self.store);
        self.follow_charter(cx);
        // This may end a request's wait. The call below sends the questions that frames raise.
        self.numbering.poll(cx);
        intake.poll(cx, self);
        while let Some(event) = cx.mac(|mac| mac.poll_event()) {
            self.on_event(cx, intake, event);
            intake.poll(cx, self);
        }
        self.relay.poll(cx);
        self.backhaul.poll(cx, self.store.backlog());
        let utc = self.utc.at(cx.now);
        let deadlines = [
            self.keep_up(cx),
            (self.calls).poll(cx, &mut self.store.nodes, &self.fetches),
            (self.fetches).poll(cx, &mut self.store, &mut self.switch.downlink),
            self.switch.poll(cx, &self.store),
            self.announcer.poll(cx, &mut self.store, utc),
            self.utc.poll(cx),
            self.numbering.poll(cx),
            self.pusher.poll(cx, &mut self.store),
        ];
        deadlines.into_iter().fold(Instant::NEVER, Instant::min)
    }

    #[inline(never)]
    fn on_event(&mut self, cx: &mut Context<'_>, intake: &mut Intake<'_>, event: CoordinatorEvent) {
        match event {
            CoordinatorEvent::Associated { device, .. } => self.on_associated(device),
            CoordinatorEvent::Unsecured {
                from,
                address,
                payload,
            } => self.doorkeeper.receive(cx, from, address, &payload),
            CoordinatorEvent::Left { device } => {
                if let Some(index) = self.store.nodes.index_of(device) {
                    self.release(cx, index);
                }
            }
            CoordinatorEvent::Sent {
                handle: ticket, status: delivery, ..
            } => {
                self.fetches.on_sent(cx, &self.store, ticket);
                self.calls.on_sent(cx, ticket, delivery);
                self.relay.on_sent(ticket);
            }
            CoordinatorEvent::Received {
                from,
                payload,
                access,
                quality,
                ack_token: receipt,
            } => {
                let frame = intake::Frame {
                    from,
                    payload,
                    access,
                    quality,
                    receipt,
                };
                intake.add(cx, self, frame);
            }
            _ => {}
        }
    }

    /// The gateway's own exchanges bypass the PIT, so that no flood of Interests can hold them up.
    fn receive(&mut self, cx: &mut Context<'_>, wire: &[u8]) {
        let Ok(frame) = Frame::parse(wire) else {
            return count(&mut cx.counters.malformed);
        };
        let is_own = match (&frame.packet, frame.nack) {
            (Packet::Data(data), _) if data.is_damaged() => return count(&mut cx.counters.damaged),
            (Packet::Data(data), _) => self.on_own_data(cx, data),
            (Packet::Interest(asked), None) => self.on_own_interest(cx, asked, frame.pit_token),
            (Packet::Interest(asked), Some(_)) => trigger_prefix(cx, asked.name)
                .inspect(|prefix| self.pusher.on_nack(cx, prefix))
                .is_some(),
        };
        if !is_own
            && self.switch.handle(cx, &self.store, UPSTREAM, wire)
            && let Packet::Interest(interest) = &frame.packet
        {
            self.serve(cx, interest);
        }
    }

    fn on_own_interest(
        &mut self,
        cx: &mut Context<'_>,
        interest: &Interest<'_>,
        token: Option<&[u8]>,
    ) -> bool {
        let name = interest.name;
        if let Some(location) = self.pusher.on_interest(cx, &self.store, name) {
            let wrapper = reflexive::prefix_of(name).map(|_| name);
            self.hand_over(cx, location, wrapper, token);
        } else if ask::is_ask(name) {
            self.answer_ask(cx, name, token);
        } else if let Some(page) = stream_list::requested_page(cx, name) {
            stream_list::answer(cx, &self.store, (name, token), page);
        } else if let Some(certificate) = trust::Role::parse_uncacheable_name(name) {
            let buffer = &mut [0; trust::Certificate::MAX_LEN];
            let Some(wire) = cx.certificate(&Interest::new(certificate), buffer) else {
                return false;
            };
            proxy::reply(cx, name, token, Answer::Wrapped(wire));
        } else if manage::is_management(name) && cx.office.is_some() && is_own_prefix(cx, name) {
            self.manage(cx, interest, token);
        } else {
            return self.on_call_interest(cx, interest, token);
        }
        true
    }

    /// Sends an offered reading, wrapped in Data of another name if there is one.
    #[inline(never)]
    fn hand_over(
        &self,
        cx: &mut Context<'_>,
        location: Location,
        wrapper: Option<Name<'_>>,
        token: Option<&[u8]>,
    ) {
        let buffer = &mut [0; icn_dsme::MAX_SIGNED_PACKET];
        let wire = match wrapper.map(|name| name.suffix(1)) {
            // A sink that has no route to us gets the reading's certificates this way too.
            Some(name) if Role::key_owner(name).is_some() => {
                cx.certificate(&Interest::new(name), buffer)
            }
            _ => self.store.data(cx, location, buffer),
        };
        match (wire, wrapper) {
            (Some(wire), Some(name)) => proxy::reply(cx, name, token, Answer::Wrapped(wire)),
            (Some(wire), None) => cx.send(|buffer| Frame::emit(wire, None, token, buffer)),
            (None, _) => {}
        }
    }

    #[inline(never)]
    fn on_own_data(&mut self, cx: &mut Context<'_>, data: &Data<'_>) -> bool {
        let sink = cx.settings.sink();
        if Command::is_management(data.name) {
            self.announcer.on_reply(cx, &mut self.store, data);
        } else if is_sinks_answer(cx, data.name) && !cx.is_from_sink(data) {
            count(&mut cx.counters.unauthentic);
        } else if let Some(unique) = sink.and_then(|s| push::parse_time_name(data.name, s)) {
            self.utc.on_reply(cx, unique, data.content);
            self.numbering.resume();
        } else if let Some(log) = sink.and_then(|sink| NumberingQuery::parse_log_id(data.name, sink)) {
            self.numbering.on_reply(cx.now, log, data.content);
        } else if let Some(prefix) = trigger_prefix(cx, data.name) {
            self.on_acknowledgement(cx, prefix, data);
        } else {
            return self.on_call_data(cx, data);
        }
        true
    }

    #[inline(never)]
    fn on_acknowledgement(&mut self, cx: &mut Context<'_>, prefix: &[u8], data: &Data<'_>) {
        let Some(Acknowledgement { missing }) = Acknowledgement::parse(data) else {
            return count(&mut cx.counters.malformed);
        };
        let Some(location) = self.pusher.on_acknowledgement(cx, &mut self.store, prefix) else {
            return;
        };
        count(&mut cx.counters.pushed);
        self.utc.hurry(cx);
        self.numbering.resume();
        let profile = &cx.settings.profile;
        let found = (self.store).with_reading(cx.platform, profile, location, |_, stored| {
            let Entry { stream, value, .. } = stored.entry;
            let closes_former = stream == StreamId::HEALTH && NodeHealth::closes_previous(value);
            Some((stored.owner.index, closes_former))
        });
        match found {
            Some((index, true)) => _ = self.answer_closing_report(cx, index, missing.as_ref()),
            Some((index, false)) => self.note_gap(cx, index, missing),
            None => {}
        }
    }
}

fn is_own_prefix(cx: &Context<'_>, name: Name<'_>) -> bool {
    icn_dsme::strip_words(name, &[&cx.settings.site, &cx.settings.name]).is_some()
}

fn is_sinks_answer(cx: &Context<'_>, name: Name<'_>) -> bool {
    let is_reply = |sink| {
        push::parse_time_name(name, sink).is_some() || NumberingQuery::parse_log_id(name, sink).is_some()
    };
    cx.settings.sink().is_some_and(is_reply) || trigger_prefix(cx, name).is_some()
}

/// The reflexive name prefix in the name of a trigger to the sink.
fn trigger_prefix<'n>(cx: &Context<'_>, name: Name<'n>) -> Option<&'n [u8]> {
    let (name, _) = name.split_last_of(Component::PARAMETERS_DIGEST);
    let (_, prefix) = name.split_last_of(reflexive::COMPONENT_TYPE);
    prefix.filter(|_| {
        cx.settings
            .sink()
            .is_some_and(|sink| name.starts_with(sink))
    })
}
