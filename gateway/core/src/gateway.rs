//! The gateway: owns the parts, passes each frame and packet to the part that handles it, and polls
//! the parts in a fixed order.

use dsme_lora::radio::Shared;
use dsme_lora::{Coordinator, CoordinatorEvent};
use icn_dsme::push::Acknowledgement;
use icn_dsme::{ResetCause, ask};
use journal::flash::FlashOp;
use micros::{Instant, count};
use ndn::{Data, Frame, Interest, Packet};
use trust::Role;

use crate::commands::Commands;
use crate::context::{Context, Io, PitToken};
use crate::counters::Counters;
use crate::custody::{Disposition, NodeTable, Store};
use crate::joining::release::{self, ReleasedName};
use crate::joining::{Authenticator, NumberingQueries, RefusalLog, Registrar, previous};
use crate::limits::SWEEP_INTERVAL;
use crate::management::{CommandTargets, HealthReporter, Manager, MulticastSender};
use crate::memory::Tables;
use crate::platform::{Event, Platform};
use crate::push::{Gaps, Pusher};
use crate::requests::{Proxy, replies, stream_list};
use crate::security::GatewayIdentity;
use crate::settings::{Settings, SetupError};
use crate::status::{NodeStatus, Status};
use crate::uplink::{FinishedFrame, Intake, ReadingAcceptor, UplinkFrame, UplinkMessage};
use crate::upstream::{BackhaulMonitor, RouteAnnouncer, SinkReply, UtcClock, trigger_prefix};

/// A LoRa-ICN gateway. The [crate's documentation](crate) describes how a platform runs it.
pub struct Gateway<'a> {
    settings: Settings,
    counters: Counters,
    identity: GatewayIdentity,
    store: Store<'a>,
    intake: Intake<'a>,
    authenticator: Authenticator,
    numbering: NumberingQueries,
    refusals: RefusalLog,
    pusher: Pusher<'a>,
    gaps: Gaps,
    proxy: Proxy<'a>,
    commands: Commands<'a>,
    manager: Manager,
    multicast: MulticastSender,
    health: HealthReporter,
    routes: RouteAnnouncer,
    clock: UtcClock,
    backhaul: BackhaulMonitor,
    flash_user: FlashUser,
    next_sweep: Instant,
}

/// The part whose operation the platform is carrying out on the flash.
#[derive(Clone, Copy)]
enum FlashUser {
    Store,
    Manager,
}

// The interface to the platform.
impl<'a> Gateway<'a> {
    /// Starts a gateway from what its flash holds. Call [`Gateway::poll`] next.
    pub fn new(
        settings: Settings,
        tables: Tables<'a>,
        reset_cause: ResetCause,
        platform: &mut impl Platform,
        now: Instant,
    ) -> Result<Self, SetupError> {
        settings.validate()?;
        let nodes = NodeTable::new(tables.nodes, tables.index_by_device);
        let mut store = Store::mount(nodes, tables.ram_readings, &settings, platform, now)?;
        let health = HealthReporter::record_boot(&mut store, &settings, reset_cause, platform, now);
        let forwarder_seed = platform.random();
        let manager = Manager::mount(platform);
        let identity = GatewayIdentity::load(&settings, platform, manager.stored_access_list())?;
        Ok(Self {
            counters: Counters::default(),
            identity,
            store,
            intake: Intake::new(tables.reassembly),
            authenticator: Authenticator::default(),
            numbering: NumberingQueries::default(),
            refusals: RefusalLog::default(),
            pusher: Pusher::new(tables.offers),
            gaps: Gaps::default(),
            proxy: Proxy::new(settings.pit, tables.forwarder, forwarder_seed),
            commands: Commands::new(tables.commands),
            manager,
            multicast: MulticastSender::default(),
            health,
            routes: RouteAnnouncer::new(),
            clock: UtcClock::default(),
            backhaul: BackhaulMonitor::default(),
            flash_user: FlashUser::Store,
            next_sweep: now + SWEEP_INTERVAL,
            settings,
        })
    }

    /// Does all the work that is due, and returns the instant at which to call again.
    ///
    /// Also call it whenever the coordinator has events, and after [`Gateway::flash_done`].
    /// Afterwards poll the coordinator if it is asleep, since it may have new frames to send.
    pub fn poll<'m>(
        &mut self,
        now: Instant,
        mac: &mut impl Shared<Coordinator<'m>>,
        platform: &mut impl Platform,
    ) -> Instant {
        let lock = &mut |call: &mut dyn FnMut(&mut Coordinator<'_>)| mac.with(|mac| call(mac));
        let io = &mut Io::new(now, lock, platform);
        // The flash does one operation at a time, so the steps that write come in order of
        // priority: first the records that would otherwise be lost, then the frames from nodes, and
        // last the marks on delivered readings.
        self.maintain_store(io);
        self.apply_new_access_list(io);
        // This also runs before the frames, so that a registration request whose query has just
        // timed out is answered in this poll.
        self.query_numbers(io);
        self.process_frames(io);
        while self.handle_next_mac_event(io) {
            self.process_frames(io);
        }
        self.update_beacons(io);
        self.sweep_nodes(io);
        self.report_health(io);
        let deadlines = [
            self.next_sweep,
            self.deliver_commands(io),
            self.serve_requests(io),
            self.announce_routes(io),
            self.synchronise_clock(io),
            self.query_numbers(io),
            self.push_readings(io),
        ];
        self.assign_flash();
        deadlines.into_iter().fold(Instant::NEVER, Instant::min)
    }

    /// Handles one NDN packet from upstream. Call [`Gateway::poll`] next.
    pub fn handle_packet<'m>(
        &mut self,
        now: Instant,
        packet: &[u8],
        mac: &mut impl Shared<Coordinator<'m>>,
        platform: &mut impl Platform,
    ) {
        let lock = &mut |call: &mut dyn FnMut(&mut Coordinator<'_>)| mac.with(|mac| call(mac));
        self.dispatch_packet(&mut Io::new(now, lock, platform), packet);
    }

    /// Handles a restart of the forwarder upstream, which has lost the gateway's routes. Call
    /// [`Gateway::poll`] next.
    pub fn handle_upstream_restart(&mut self) {
        self.routes.restart(self.store.nodes_mut());
        self.pusher.resume();
    }

    /// Returns the write or erase that the gateway is waiting for. It stays the same until the
    /// platform calls [`Gateway::flash_done`].
    pub fn flash_op(&self) -> Option<FlashOp<'_>> {
        match self.flash_user {
            FlashUser::Store => self.store.flash_op(),
            FlashUser::Manager => self.manager.flash_op(),
        }
    }

    /// Reports that the flash operation is complete. Call [`Gateway::poll`] next, which verifies
    /// it.
    pub fn flash_done(&mut self) {
        match core::mem::replace(&mut self.flash_user, FlashUser::Store) {
            FlashUser::Store => self.store.flash_done(),
            FlashUser::Manager => self.manager.flash_done(),
        }
    }

    /// Returns a snapshot of the gateway's state.
    pub fn status(&self, now: Instant) -> Status {
        Status {
            boot: self.health.boot(),
            nodes: self.store.nodes().registered().count() as u32,
            backlog: self.store.backlog(),
            is_full: !self.store.has_room_for_readings(),
            flash_has_failed: self.store.has_failed(),
            utc: self.clock.at(now),
            needs_access_list: self.identity.needs_access_list(),
            waiting: self.refusals.candidates().len() as u32,
            fetches: self.proxy.fetches().len() as u32,
            pit: self.proxy.pit_occupancy(),
        }
    }

    /// Returns the registered nodes. Their names are read from the platform's flash.
    pub fn nodes(
        &self,
        now: Instant,
        platform: &impl Platform,
    ) -> impl Iterator<Item = NodeStatus> {
        let store = &self.store;
        store.nodes().registered().filter_map(move |(index, node)| {
            let registration = store.registration(platform, index)?;
            Some(NodeStatus {
                name: registration.declaration.node,
                address: registration.address,
                device: node.device()?,
                silence: now - node.last_frame_at(),
            })
        })
    }

    /// Returns the gateway's counters.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Returns the counters of the gateway's NDN forwarder.
    pub fn forwarder_counters(&self) -> &ndn::Counters {
        self.proxy.forwarder_counters()
    }
}

// The steps of a poll, in their order. A step with a timer returns its next deadline.
impl Gateway<'_> {
    /// Verifies the last flash operation, and starts an urgent write: of a registration that is
    /// about to be overwritten, or of a held reading whose frame the next beacon must acknowledge.
    fn maintain_store(&mut self, io: &mut Io<'_>) {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        self.store.verify(cx.platform);
        cx.counters.flash_faults = self.store.flash_faults();
        self.store.preserve_registrations(cx.platform);
        self.pusher.write_held(cx, &mut self.store);
    }

    /// Puts into force an access list that has just reached the flash.
    #[inline(never)]
    fn apply_new_access_list(&mut self, io: &mut Io<'_>) {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        let committed = self.manager.poll_committed(cx.platform);
        let Some(change) = committed.and_then(|list| self.identity.install(cx, list)) else {
            return;
        };
        self.refusals.remove_listed(cx, &self.identity);
        release::expel_unlisted(cx, &mut self.store, &self.identity, &mut |node| {
            forget_node(&mut self.gaps, &mut self.proxy, node);
        });
        if change.has_revocations {
            release::rotate_group_key(cx, self.store.nodes());
        }
        self.pusher.resume();
        cx.platform.handle_event(Event::AccessListInstalled);
    }

    /// Asks the sink where blank nodes may start numbering.
    fn query_numbers(&mut self, io: &mut Io<'_>) -> Instant {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        self.numbering.poll(cx)
    }

    /// Works through the queued frames from nodes, until one has to wait for the flash or the sink.
    fn process_frames(&mut self, io: &mut Io<'_>) {
        while let Some(frame) = self.dispatch_next_frame(io) {
            let cx = &mut io.context(&self.settings, &mut self.counters);
            self.pusher.finish_frame(cx, frame.ack_token);
        }
    }

    /// Handles one event of the coordinator. Returns false if there is none.
    #[inline(never)]
    fn handle_next_mac_event(&mut self, io: &mut Io<'_>) -> bool {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        let Some(event) = cx.mac(|mac| mac.poll_event()) else {
            return false;
        };
        match event {
            CoordinatorEvent::Associated { device, .. } => {
                self.store.nodes_mut().require_registration(device);
            }
            CoordinatorEvent::Unsecured {
                from,
                address,
                payload,
            } => {
                let (identity, refusals) = (&self.identity, &mut self.refusals);
                (self.authenticator).handle_frame(cx, identity, refusals, from, address, &payload);
            }
            CoordinatorEvent::Left { device } => {
                if let Some(node) = release::release_device(cx, &mut self.store, device) {
                    forget_node(&mut self.gaps, &mut self.proxy, node);
                }
            }
            CoordinatorEvent::Sent { handle, status, .. } => {
                self.proxy.handle_sent(cx, &self.store, handle);
                self.commands.handle_sent(cx, handle, status);
                self.multicast.handle_sent(handle);
            }
            CoordinatorEvent::Received {
                from,
                payload,
                access,
                quality,
                ack_token,
            } => {
                let frame = UplinkFrame {
                    from,
                    payload,
                    access,
                    quality,
                    ack_token,
                };
                self.intake.push(cx, self.store.nodes_mut(), frame);
            }
            _ => {}
        }
        true
    }

    /// Gives the coordinator what its next beacon is to announce.
    fn update_beacons(&mut self, io: &mut Io<'_>) {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        self.multicast.poll(cx);
        if let Some(credentials) = self.identity.credentials() {
            (self.backhaul).poll(cx, credentials.site_epoch(), self.store.backlog());
        }
    }

    /// Expires the registrations of dead nodes, and asks live ones for readings that the sink
    /// lacks.
    #[inline(never)]
    fn sweep_nodes(&mut self, io: &mut Io<'_>) {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        if cx.now < self.next_sweep {
            return;
        }
        self.next_sweep = cx.now + SWEEP_INTERVAL;
        for index in self.store.nodes().node_indices() {
            self.store.nodes_mut()[index].age_route();
            self.gaps.age(index);
            if let Some(node) = release::expire_if_due(cx, &mut self.store, index) {
                forget_node(&mut self.gaps, &mut self.proxy, node);
            } else if self.pusher.has_caught_up(&self.store) {
                self.gaps.request_resend(cx, self.store.nodes(), index);
            }
        }
    }

    fn report_health(&mut self, io: &mut Io<'_>) {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        (self.health).poll(cx, &mut self.store, &self.clock, &mut self.refusals);
    }

    fn deliver_commands(&mut self, io: &mut Io<'_>) -> Instant {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        (self.commands).poll(cx, self.store.nodes_mut(), self.proxy.fetches())
    }

    fn serve_requests(&mut self, io: &mut Io<'_>) -> Instant {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        self.proxy.poll(cx, &mut self.store, &self.identity)
    }

    fn announce_routes(&mut self, io: &mut Io<'_>) -> Instant {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        let utc = self.clock.at(cx.now);
        self.routes.poll(cx, &mut self.store, utc)
    }

    fn synchronise_clock(&mut self, io: &mut Io<'_>) -> Instant {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        self.clock.poll(cx, &self.identity)
    }

    fn push_readings(&mut self, io: &mut Io<'_>) -> Instant {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        self.pusher.poll(cx, &mut self.store, &self.identity)
    }

    /// Lets the manager use the flash for one operation, if the store has no operation pending.
    fn assign_flash(&mut self) {
        if self.store.flash_op().is_none() && self.manager.flash_op().is_some() {
            self.flash_user = FlashUser::Manager;
        }
    }
}

// The dispatch of frames from nodes, and of packets from upstream.
impl Gateway<'_> {
    /// Passes each message of the oldest queued frame to its part. Returns `None` if there is no
    /// frame, or if the frame has to wait.
    #[inline(never)]
    fn dispatch_next_frame(&mut self, io: &mut Io<'_>) -> Option<FinishedFrame> {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        let identity = &self.identity;
        let (proxy, gaps) = (&mut self.proxy, &mut self.gaps);
        let dispatch = &mut |cx: &mut Context, store: &mut Store, message: UplinkMessage| {
            match message {
                UplinkMessage::Reading(reading) => {
                    let acceptor = ReadingAcceptor {
                        store,
                        identity,
                        gaps,
                        pusher: &mut self.pusher,
                        proxy,
                    };
                    return acceptor.accept(cx, reading);
                }
                UplinkMessage::Registration { device, request } => {
                    let registrar = Registrar {
                        store,
                        identity,
                        refusals: &mut self.refusals,
                        // The sink is queried for numbers only if it has answered a query for the
                        // time. Otherwise it is probably unreachable, and would only delay the
                        // registration.
                        numbering: self.clock.has_reply().then_some(&mut self.numbering),
                        on_release: &mut |node| forget_node(gaps, proxy, node),
                    };
                    return registrar.handle_request(cx, device, request);
                }
                UplinkMessage::PreviousDeclaration(request) => {
                    return previous::handle_request(cx, store, identity, request);
                }
                UplinkMessage::Interest { device, interest } => {
                    proxy.handle_node_interest(cx, store, identity, device, interest);
                }
                UplinkMessage::ReadingAvailable(key) => {
                    proxy.handle_reading_available(cx, store, key);
                }
                UplinkMessage::ReadingRefused {
                    sender,
                    key,
                    reason,
                } => {
                    proxy.handle_node_refusal(cx, store, identity, sender, key, reason);
                }
                UplinkMessage::FetchCommand { index, device } => {
                    self.commands.handle_fetch(cx, index, device);
                }
                UplinkMessage::CommandResponse { index, response } => {
                    (self.commands).handle_response(cx, store.nodes_mut(), index, response);
                }
                UplinkMessage::MulticastReport { index, report } => {
                    self.multicast.handle_report(cx, index, report);
                }
            }
            Disposition::Done
        };
        (self.intake).process_next(cx, &mut self.store, identity, dispatch)
    }

    /// Passes a packet to the part whose exchange it belongs to, or else to the forwarder. The
    /// gateway's own exchanges bypass the PIT, so that no flood of Interests can delay them.
    fn dispatch_packet(&mut self, io: &mut Io<'_>, wire: &[u8]) {
        let Ok(frame) = Frame::parse(wire) else {
            return count(&mut self.counters.malformed);
        };
        let is_handled = match (&frame.packet, frame.nack) {
            (Packet::Data(data), _) if data.is_damaged() => {
                return count(&mut self.counters.damaged);
            }
            (Packet::Data(data), _) => self.dispatch_data(io, data),
            (Packet::Interest(interest), None) => {
                self.dispatch_interest(io, interest, frame.pit_token)
            }
            (Packet::Interest(interest), Some(_)) => self.dispatch_nack(io, interest),
        };
        if !is_handled {
            let cx = &mut io.context(&self.settings, &mut self.counters);
            (self.proxy).forward(cx, &mut self.store, &self.identity, wire, &frame.packet);
        }
    }

    /// Answers an Interest that is addressed to the gateway itself. Returns false for any other.
    fn dispatch_interest(
        &mut self,
        io: &mut Io<'_>,
        interest: &Interest<'_>,
        token: PitToken<'_>,
    ) -> bool {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        let (store, identity, name) = (&mut self.store, &self.identity, interest.name);
        if let Some(location) = self.pusher.handle_interest(cx, store, name) {
            replies::send_offered_reading(cx, store, identity, location, name, token);
        } else if ask::is_ask(name) {
            self.proxy.answer_ask(cx, store, identity, name, token);
        } else if let Some(page) = stream_list::requested_page(cx.settings, name) {
            stream_list::send_page(cx, store, page, name, token);
        } else if let Some(certificate) = Role::parse_uncacheable_name(name) {
            return replies::send_certificate(cx, identity, certificate, name, token);
        } else if Manager::is_addressed(cx.settings, name) {
            let targets = CommandTargets {
                store,
                refusals: &self.refusals,
                multicast: &mut self.multicast,
            };
            (self.manager).handle_interest(cx, identity, targets, interest, token);
        } else {
            let fetches = self.proxy.fetches();
            return (self.commands).handle_interest(cx, store, identity, fetches, interest, token);
        }
        true
    }

    /// Handles Data that answers one of the gateway's own Interests. Returns false for any other.
    #[inline(never)]
    fn dispatch_data(&mut self, io: &mut Io<'_>, data: &Data<'_>) -> bool {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        let (store, identity) = (&mut self.store, &self.identity);
        if ndn::management::Command::is_management(data.name) {
            self.routes.handle_reply(cx, store, data);
            return true;
        }
        let Some(reply) = SinkReply::parse(cx.settings, data.name) else {
            return (self.commands).handle_data(cx, store, identity, self.proxy.fetches(), data);
        };
        match reply {
            _ if !identity.is_from_sink(data) => count(&mut cx.counters.unauthentic),
            SinkReply::Time { query_id } => {
                self.clock.handle_reply(cx, query_id, data.content);
                self.numbering.resume();
            }
            SinkReply::Numbers { log_id } => {
                self.numbering.handle_reply(cx.now, log_id, data.content)
            }
            SinkReply::Acknowledgement { prefix } => self.handle_acknowledgement(io, prefix, data),
        }
        true
    }

    /// Handles the Nack of a trigger. Returns false for any other Nack.
    fn dispatch_nack(&mut self, io: &mut Io<'_>, interest: &Interest<'_>) -> bool {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        let Some(prefix) = trigger_prefix(cx.settings, interest.name) else {
            return false;
        };
        self.pusher.handle_nack(cx, prefix);
        true
    }

    /// Ends the offer that the sink has acknowledged, and handles any gap that the acknowledgement
    /// reports.
    #[inline(never)]
    fn handle_acknowledgement(&mut self, io: &mut Io<'_>, prefix: &[u8], data: &Data<'_>) {
        let cx = &mut io.context(&self.settings, &mut self.counters);
        let Some(Acknowledgement { missing }) = Acknowledgement::parse(data) else {
            return count(&mut cx.counters.malformed);
        };
        let store = &mut self.store;
        let Some(location) = self.pusher.handle_acknowledgement(cx, store, prefix) else {
            return;
        };
        self.clock.retry_soon(cx);
        self.numbering.resume();
        let reading = store.with_reading(cx, location, |_, record| {
            Some((
                record.owner.index,
                previous::is_closing_report(&record.entry),
            ))
        });
        match reading {
            Some((index, true)) => _ = previous::answer_closing_report(cx, store, index, missing),
            Some((index, false)) => self.gaps.update(cx, store, index, missing),
            None => {}
        }
    }
}

/// Drops what other parts hold about a node whose name has been released.
fn forget_node(gaps: &mut Gaps, proxy: &mut Proxy<'_>, node: ReleasedName) {
    gaps.remove(node.index);
    if let Some(device) = node.device {
        proxy.remove_face(device);
    }
}
