//! The NDN forwarder and its faces: the link upstream, one face for each node, and the proxy that
//! answers for the site's names.

use dsme_lora::ShortAddress;
use icn_dsme::{StreamName, ask};
use micros::{Duration, Instant, count};
use ndn::{Data, FaceId, Forwarder, NackReason, Name, Outgoing, Packet, Policy, Routes};

use super::node_link::{NodeLink, Peer};
use crate::context::Context;
use crate::custody::{GATEWAY_INDEX, Store};
use crate::limits::MAX_PACKET;
use crate::security::{GatewayIdentity, authorisation};
use crate::settings::Settings;

// A node's face id is its short address, so the other two ids lie above all short addresses.
pub(super) const UPSTREAM: FaceId = FaceId(0x1_0000);
const PROXY: FaceId = FaceId(0x1_0001);

pub(super) fn node_face(device: ShortAddress) -> FaceId {
    FaceId(device.0.into())
}

/// The gateway's fixed routes: the site's names lead to the proxy, and all others upstream.
struct SiteRoutes<'a> {
    settings: &'a Settings,
    /// Whether the packet is from a node, and names nothing that is registered with this gateway.
    /// Another gateway of the site may have it.
    is_remote: bool,
}

impl Routes for SiteRoutes<'_> {
    fn next_hop(&self, name: Name<'_>, _from: FaceId) -> Option<FaceId> {
        let is_local = icn_dsme::strip_words(name, &[&self.settings.site]).is_some()
            && !(self.settings.sink()).is_some_and(|sink| name.starts_with(sink))
            && !self.is_remote;
        Some(if is_local { PROXY } else { UPSTREAM })
    }

    /// ICNLoWPAN has no Nacks, so nodes get none.
    fn accepts_nacks(&self, face: FaceId) -> bool {
        face == UPSTREAM
    }
}

type GatewayForwarder<'a> = Forwarder<'a, MAX_PACKET>;

/// The callback to which the forwarder passes the packets that it emits.
type Output<'a> = &'a mut dyn FnMut(Outgoing<'_>);

/// The forwarder, connected to the links on which it sends.
pub(super) struct Faces<'a> {
    forwarder: GatewayForwarder<'a>,
    node_link: NodeLink,
}

impl<'a> Faces<'a> {
    pub(super) fn new(policy: Policy, tables: ndn::Tables<'a>, seed: u64) -> Self {
        Self {
            forwarder: Forwarder::new(policy, tables, seed),
            node_link: NodeLink::default(),
        }
    }

    pub(super) fn forwarder(&self) -> &GatewayForwarder<'a> {
        &self.forwarder
    }

    pub(super) fn node_link(&mut self) -> &mut NodeLink {
        &mut self.node_link
    }

    /// Drops the pending Interests of a node that has gone.
    pub(super) fn remove_node(&mut self, device: ShortAddress) {
        self.forwarder.remove_face(node_face(device));
    }

    /// Forwards a packet. Returns true if it is an Interest that the proxy now has to serve.
    pub(super) fn forward(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        identity: &GatewayIdentity,
        from: FaceId,
        wire: &[u8],
    ) -> bool {
        // Retransmissions that are due go first. Otherwise one that is for the proxy would make
        // `run` return true, as if this packet were for the proxy.
        self.poll(cx, store, identity);
        let is_remote = from != UPSTREAM && is_remote(cx, store, wire);
        self.run(cx, store, identity, |forwarder, now, routes, mut out| {
            let routes = SiteRoutes {
                is_remote,
                ..*routes
            };
            forwarder.handle(now, from, wire, &routes, &mut out);
        })
    }

    /// Answers the pending Interests that match this Data, and caches it. `None` stands for Data
    /// that could not be built, and leaves the Interests pending.
    pub(super) fn satisfy(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        identity: &GatewayIdentity,
        wire: Option<&[u8]>,
    ) {
        if let Some(Ok(data)) = wire.map(Data::parse) {
            let is_latest = is_latest(cx, store, data.name);
            self.run(cx, store, identity, |forwarder, now, routes, mut out| {
                forwarder.satisfy(now, &data, is_latest, routes, &mut out);
            });
        }
    }

    /// Ends the pending Interests for a name, with a Nack wherever their face accepts one.
    pub(super) fn reject(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        identity: &GatewayIdentity,
        name: Name<'_>,
        reason: NackReason,
    ) {
        self.run(cx, store, identity, |forwarder, now, _, mut out| {
            forwarder.reject(now, name, reason, &mut out);
        });
    }

    /// Runs the forwarder's timers, and returns the next deadline.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        identity: &GatewayIdentity,
    ) -> Instant {
        let mut deadline = Instant::NEVER;
        self.run(cx, store, identity, |forwarder, now, routes, mut out| {
            deadline = forwarder.poll(now, routes, &mut out);
        });
        Instant::ZERO + Duration::from_micros(deadline.as_micros()) * cx.settings.time_scale()
    }

    /// Runs `call` on the forwarder, and sends the packets that it emits. Returns whether one of
    /// them was for the proxy. The forwarder's timers run on the clock of the hosts upstream.
    #[inline(never)]
    fn run(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        identity: &GatewayIdentity,
        call: impl FnOnce(&mut GatewayForwarder<'a>, Instant, &SiteRoutes<'_>, Output<'_>),
    ) -> bool {
        let now = Instant::from_micros(cx.now.as_micros() / cx.settings.time_scale());
        let routes = SiteRoutes {
            settings: cx.settings,
            is_remote: false,
        };
        let mut is_for_proxy = false;
        let output = &mut |out: Outgoing<'_>| match out.face {
            UPSTREAM => cx.send(|buffer| out.emit(buffer)),
            PROXY => is_for_proxy = true,
            FaceId(device) => {
                let device = ShortAddress(device as u16);
                send_to_node(cx, store, identity, &mut self.node_link, device, out.packet);
            }
        };
        call(&mut self.forwarder, now, &routes, output);
        is_for_proxy
    }
}

/// Sends a packet from the forwarder to a node, if it is Data and the node is still registered.
#[inline(never)]
fn send_to_node(
    cx: &mut Context<'_>,
    store: &Store<'_>,
    identity: &GatewayIdentity,
    link: &mut NodeLink,
    device: ShortAddress,
    wire: &[u8],
) {
    let index = store.nodes().registered_index_of(device);
    if let Some(registration) = &index.and_then(|index| store.registration(cx.platform, index))
        && let Ok(Packet::Data(data)) = Packet::parse(wire)
    {
        if authorisation::is_signer_revoked(cx, identity, &data) {
            return count(&mut cx.counters.unauthentic);
        }
        let peer = Peer {
            device,
            declaration: &registration.declaration,
        };
        link.send_data(cx, peer, &data);
    }
}

/// Returns whether a packet's name belongs neither to this gateway nor to a node registered with
/// it.
#[inline(never)]
fn is_remote(cx: &Context<'_>, store: &Store<'_>, wire: &[u8]) -> bool {
    let name = Packet::parse(wire).map(|it| it.name()).unwrap_or_default();
    let stream = ask::parse(name).map_or(StreamName::parse(name), |(stream, _)| Some(stream));
    let registration = stream.and_then(|it| store.find_node(cx.platform, it.site, it.node));
    registration.is_none_or(|it| {
        let index = it.owner.index;
        index != GATEWAY_INDEX && store.nodes()[index].registered_device().is_none()
    })
}

/// Returns whether a name is that of a reading, and the gateway knows of no later one in its
/// stream.
#[inline(never)]
fn is_latest(cx: &Context<'_>, store: &Store<'_>, name: Name<'_>) -> bool {
    StreamName::parse_with_number(name).is_some_and(|(stream, number)| {
        let registration = store.find_node(cx.platform, stream.site, stream.node);
        let next = registration.and_then(|it| {
            let id = stream.id_in(&it.declaration)?;
            Some(store.nodes()[it.owner.index].window(id).next())
        });
        next.is_none_or(|next| number >= next.saturating_sub(1))
    })
}
