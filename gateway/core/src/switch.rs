//! The forwarder and its faces: upstream, one for each node, and the proxy that speaks for the
//! site's names.

use dsme_lora::ShortAddress;
use icn_dsme::{StreamName, ask};
use micros::{Duration, Instant};
use ndn::{Data, FaceId, Forwarder, NackReason, Name, Outgoing, Packet, Routes};

use crate::context::Context;
use crate::downlink::{Downlink, Peer};
use crate::registry::GATEWAY_INDEX;
use crate::store::Store;
use crate::{MAX_PACKET, Settings};

/// A node's face is its short address.
pub(crate) const UPSTREAM: FaceId = FaceId(0x1_0000);
const PROXY: FaceId = FaceId(0x1_0001);

pub(crate) fn face_of(device: ShortAddress) -> FaceId {
    FaceId(device.0.into())
}

struct Site<'a> {
    settings: &'a Settings,
    /// The packet is from a node, and names something of the site that is not registered here.
    is_elsewhere: bool,
}

impl Routes for Site<'_> {
    fn next_hop(&self, name: Name<'_>, _from: FaceId) -> Option<FaceId> {
        let is_ours = icn_dsme::strip_words(name, &[&self.settings.site]).is_some()
            && !(self.settings.sink()).is_some_and(|sink| name.starts_with(sink))
            && !self.is_elsewhere;
        Some(if is_ours { PROXY } else { UPSTREAM })
    }

    /// ICNLoWPAN has no Nacks.
    fn accepts_nacks(&self, face: FaceId) -> bool {
        face == UPSTREAM
    }
}

#[inline(never)]
fn is_elsewhere(cx: &Context<'_>, store: &Store<'_>, wire: &[u8]) -> bool {
    let name = Packet::parse(wire).map(|it| it.name()).unwrap_or_default();
    let stream = ask::parse(name).map_or(StreamName::parse(name), |(stream, _)| Some(stream));
    let found = stream.and_then(|it| store.find_node(cx.platform, it.site, it.node));
    found.is_none_or(|it| {
        it.owner.index != GATEWAY_INDEX && store.nodes[it.owner.index].registered_device().is_none()
    })
}

/// Whether this names a reading, and the gateway knows of no later one in its stream.
#[inline(never)]
fn is_latest(cx: &Context<'_>, store: &Store<'_>, name: Name<'_>) -> bool {
    StreamName::parse_with_number(name).is_some_and(|(stream, number)| {
        let found = store.find_node(cx.platform, stream.site, stream.node);
        let next = found.and_then(|it| {
            let id = stream.id_in(&it.declaration)?;
            Some(store.nodes[it.owner.index].windows[id.index()].next())
        });
        next.is_none_or(|next| number >= next.saturating_sub(1))
    })
}

type Inner<'a> = Forwarder<'a, MAX_PACKET>;

pub(crate) struct Switch<'a> {
    pub forwarder: Inner<'a>,
    pub downlink: Downlink,
}

impl<'a> Switch<'a> {
    /// Takes a packet. True if it is an Interest that the proxy now has to serve.
    pub(crate) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        from: FaceId,
        wire: &[u8],
    ) -> bool {
        // Retransmissions that are due must not be taken for this packet.
        self.poll(cx, store);
        let is_elsewhere = from != UPSTREAM && is_elsewhere(cx, store, wire);
        self.run(cx, store, |forwarder, now, site, mut out| {
            let site = Site {
                is_elsewhere,
                ..*site
            };
            forwarder.handle(now, from, wire, &site, &mut out);
        })
    }

    /// Answers the Interests that wait for this Data, and caches it.
    pub(crate) fn satisfy(&mut self, cx: &mut Context<'_>, store: &Store<'_>, wire: &[u8]) {
        if let Ok(data) = Data::parse(wire) {
            let is_latest = is_latest(cx, store, data.name);
            self.run(cx, store, |forwarder, now, site, mut out| {
                forwarder.satisfy(now, &data, is_latest, site, &mut out);
            });
        }
    }

    pub(crate) fn reject(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        name: Name<'_>,
        reason: NackReason,
    ) {
        self.run(cx, store, |forwarder, now, _, mut out| {
            forwarder.reject(now, name, reason, &mut out);
        });
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, store: &Store<'_>) -> Instant {
        let mut deadline = Instant::NEVER;
        self.run(cx, store, |forwarder, now, site, mut out| {
            deadline = forwarder.poll(now, site, &mut out);
        });
        Instant::ZERO + Duration::from_micros(deadline.as_micros()) * cx.settings.time_scale()
    }

    /// Calls the forwarder, which keeps the hosts' time, and sends what it gives.
    #[inline(never)]
    fn run(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        call: impl FnOnce(&mut Inner<'a>, Instant, &Site<'_>, &mut dyn FnMut(Outgoing<'_>)),
    ) -> bool {
        let now = Instant::from_micros(cx.now.as_micros() / cx.settings.time_scale());
        let site = Site {
            settings: cx.settings,
            is_elsewhere: false,
        };
        let mut is_for_proxy = false;
        call(&mut self.forwarder, now, &site, &mut |out| match out.face {
            UPSTREAM => cx.send(|buffer| out.emit(buffer)),
            PROXY => is_for_proxy = true,
            FaceId(device) => {
                let device = ShortAddress(device as u16);
                let index = store.nodes.registered_index_of(device);
                if let Some(found) = index.and_then(|index| store.registration(cx.platform, index))
                    && let Ok(Packet::Data(data)) = Packet::parse(out.packet)
                {
                    let declaration = &found.declaration;
                    let peer = Peer {
                        device,
                        declaration,
                    };
                    self.downlink.data(cx, peer, &data);
                }
            }
        });
        is_for_proxy
    }
}
