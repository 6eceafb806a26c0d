//! Answers requests for the list of streams, which lets an application follow readings by name.

use icn_dsme::StreamId;
use icn_dsme::bytes::Writer;
use icn_dsme::stream_list::{self, Entry, Header};
use ndn::{Data, Frame, Name, Signer};

use crate::MAX_PACKET;
use crate::context::Context;
use crate::registry::{GATEWAY_INDEX, NameState};
use crate::store::Store;

/// A page ends with the node that takes its entries past this many bytes. Raising it makes a pass
/// over a large site quicker, and keeps the serial line busy for longer at a time.
const PAGE: usize = 400;

/// The page that an Interest asks for, if it is for this gateway's list.
pub(crate) fn requested_page(cx: &Context<'_>, name: Name<'_>) -> Option<u16> {
    stream_list::parse_name(name, &cx.settings.site, &cx.settings.name)
}

/// Sends the page that starts at the place `first` of the registry.
#[inline(never)]
pub(crate) fn answer(
    cx: &mut Context<'_>,
    store: &Store<'_>,
    (name, token): (Name<'_>, Option<&[u8]>),
    first: u16,
) {
    let content = &mut [0; Header::LEN + PAGE + StreamId::COUNT * Entry::MAX_LEN];
    let mut writer = Writer::new(&mut content[Header::LEN..]);
    let (mut index, nodes) = (first, store.nodes.node_indices().end);
    while index < nodes && writer.written() <= PAGE {
        let member = &store.nodes[index];
        if (index == GATEWAY_INDEX || member.name_state == NameState::Registered)
            && let Some(registration) = &store.registration(cx.platform, index)
        {
            let declaration = &registration.declaration;
            for id in declaration.ids() {
                let window = member.windows[id.index()];
                let entry = Entry {
                    node: &declaration.node,
                    stream: declaration.stream_name(id).unwrap_or_default(),
                    next: window.next(),
                    received: window.bits(),
                };
                entry.write(&mut writer);
            }
        }
        index += 1;
    }
    let (length, next_page) = (
        Header::LEN + writer.written(),
        if index < nodes { index } else { 0 },
    );
    content[..Header::LEN].copy_from_slice(&Header { next_page, nodes }.to_bytes());
    let wire = &mut [0; MAX_PACKET];
    let wire = Data::new(name, &content[..length]).emit(Signer::Digest, wire);
    cx.send(|buffer| Frame::emit(wire?, None, token, buffer));
}
