//! Serves the gateway's list of streams, from which an application learns which readings it can
//! fetch by name.

use icn_dsme::StreamId;
use icn_dsme::bytes::Writer;
use icn_dsme::stream_list::{self, Entry, Header};
use ndn::{Data, Name, Signer};

use crate::context::{Context, PitToken};
use crate::custody::{GATEWAY_INDEX, Store};
use crate::limits::MAX_PACKET;
use crate::settings::Settings;

/// A page ends after the first node whose entries bring it above this many bytes. Raising it makes
/// listing a large site quicker, but keeps the serial line busy for longer at a time.
const PAGE_LEN: usize = 400;

/// Returns the page that an Interest requests, if its name is that of this gateway's list.
pub(crate) fn requested_page(settings: &Settings, name: Name<'_>) -> Option<u16> {
    stream_list::parse_name(name, &settings.site, &settings.name)
}

/// Sends a page of the list. A page's number is the node index at which it starts.
#[inline(never)]
pub(crate) fn send_page(
    cx: &mut Context<'_>,
    store: &Store<'_>,
    page: u16,
    name: Name<'_>,
    token: PitToken<'_>,
) {
    let content = &mut [0; Header::LEN + PAGE_LEN + StreamId::COUNT * Entry::MAX_LEN];
    let mut writer = Writer::new(&mut content[Header::LEN..]);
    let (mut index, nodes) = (page, store.nodes().node_indices().end);
    while index < nodes && writer.written() <= PAGE_LEN {
        let node = &store.nodes()[index];
        if (index == GATEWAY_INDEX || node.is_registered())
            && let Some(registration) = &store.registration(cx.platform, index)
        {
            let declaration = &registration.declaration;
            for id in declaration.ids() {
                let entry = Entry {
                    node: &declaration.node,
                    stream: declaration.stream_name(id).unwrap_or_default(),
                    next: node.window(id).next(),
                    received: node.window(id).bits(),
                };
                entry.write(&mut writer);
            }
        }
        index += 1;
    }
    let len = Header::LEN + writer.written();
    let next_page = if index < nodes { index } else { 0 };
    content[..Header::LEN].copy_from_slice(&Header { next_page, nodes }.to_bytes());
    let buffer = &mut [0; MAX_PACKET];
    let wire = Data::new(name, &content[..len]).emit(Signer::Digest, buffer);
    cx.send_reply(token, wire.ok());
}
