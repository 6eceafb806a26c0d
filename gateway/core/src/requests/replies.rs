//! Builds the replies that go straight upstream, bypassing the forwarder.

use icn_dsme::MAX_SIGNED_PACKET;
use icn_dsme::ask::{self, Answer};
use ndn::{Interest, Name, reflexive};
use trust::{Certificate, Role};

use crate::context::{Context, PitToken};
use crate::custody::{Location, Store};
use crate::limits::MAX_PACKET;
use crate::security::{GatewayIdentity, readings};

/// Answers the sink's Interest for a reading on offer. The reply to a reflexive Interest has that
/// Interest's name, and wraps the reading's Data.
#[inline(never)]
pub(crate) fn send_offered_reading(
    cx: &mut Context<'_>,
    store: &Store<'_>,
    identity: &GatewayIdentity,
    location: Location,
    name: Name<'_>,
    token: PitToken<'_>,
) {
    let is_reflexive = reflexive::prefix_of(name).is_some();
    let buffer = &mut [0; MAX_SIGNED_PACKET];
    let wire = match is_reflexive.then(|| name.suffix(1)) {
        // A sink that has no route to the gateway fetches the reading's certificates this way too.
        Some(wanted) if Role::key_owner(wanted).is_some() => {
            identity.certificate(cx, &Interest::new(wanted), buffer)
        }
        _ => emit_stored_reading(cx, store, identity, location, buffer),
    };
    match wire {
        Some(wire) if is_reflexive => send_answer(cx, identity, Answer::Wrapped(wire), name, token),
        Some(wire) => cx.send_reply(token, Some(wire)),
        None => {}
    }
}

/// Answers an Interest that requests `certificate` under a unique name, which no cache can satisfy.
/// Returns false if the gateway does not have that certificate.
#[inline(never)]
pub(crate) fn send_certificate(
    cx: &mut Context<'_>,
    identity: &GatewayIdentity,
    certificate: Name<'_>,
    name: Name<'_>,
    token: PitToken<'_>,
) -> bool {
    let buffer = &mut [0; Certificate::MAX_LEN];
    let Some(wire) = identity.certificate(cx, &Interest::new(certificate), buffer) else {
        return false;
    };
    send_answer(cx, identity, Answer::Wrapped(wire), name, token);
    true
}

/// Sends an answer upstream, as Data with this name.
#[inline(never)]
pub(super) fn send_answer(
    cx: &mut Context<'_>,
    identity: &GatewayIdentity,
    answer: Answer<'_>,
    name: Name<'_>,
    token: PitToken<'_>,
) {
    let buffer = &mut [0; MAX_PACKET];
    let wire = match answer {
        // The wrapped packet has a signature of its own.
        Answer::Wrapped(_) if !ask::needs_signed_answer(name) => {
            answer.emit(name, cx.settings.profile.signer(), buffer)
        }
        _ => identity.with_signer(cx, |signer| answer.emit(name, signer, buffer)),
    };
    cx.send_reply(token, wire.ok());
}

/// Writes the Data of a stored reading. Returns `None` if its record is torn or gone.
pub(super) fn emit_stored_reading<'b>(
    cx: &Context<'_>,
    store: &Store<'_>,
    identity: &GatewayIdentity,
    location: Location,
    buffer: &'b mut [u8],
) -> Option<&'b [u8]> {
    store.with_reading(cx, location, |reading, record| {
        readings::emit(cx, identity, reading, record.node_signature(), buffer)
    })
}
