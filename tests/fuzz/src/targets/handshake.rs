//! Fuzzes the EDHOC and resumption messages. The stand-in cipher changes nothing, so any plaintext
//! can be made into a validly encrypted message.

use dsme_lora::{ExtendedAddress, GroupKey, LinkKeys, ShortAddress};
use hkdf::Hkdf;
use icn_dsme::Refusal;
use sha2::Sha256;
use trust::handshake::edhoc::{InitiatorWaitM2, InitiatorWaitM4, JoinResult, ResponderWaitM3};
use trust::handshake::resume::{Association, Request, ResumptionCipher};
use trust::handshake::{Message, MessageKind, ResumptionKey};
use trust::{Crypto, SecretKey, sha256};

use crate::crypto::{
    GATEWAY, GATEWAY_KEY, NODE, NODE_KEY, SITE, Transparent, authority, credentials, null_aes,
    public,
};

cases! {
    |message| _ = MessageKind::parse(message) => || vec![after_message_1().1.to_vec()],
    |input| _ = message_1(input) => || vec![body(&after_message_1().1)],
    |input| _ = message_2(input) => || vec![body(&after_message_2().1)],
    |input| _ = message_2(&encrypt_2(input)) => plaintexts_2,
    message_3 => || vec![body(&after_message_3().1)],
    |input| message_3(&encrypt(input)) => || vec![decrypt(&after_message_3().1)],
    message_4 => || messages_4().iter().map(body).collect(),
    |input| message_4(&encrypt(input)) => || messages_4().iter().map(decrypt).collect(),
    resumption => resumptions,
}

const NODE_EPHEMERAL: SecretKey = SecretKey([4; 32]);
const GATEWAY_EPHEMERAL: SecretKey = SecretKey([8; 32]);
const RESUMPTION_KEY: ResumptionKey = ResumptionKey([5; 16]);
const KEYS: LinkKeys = LinkKeys {
    link: [6; 16],
    group: GroupKey {
        index: 1,
        key: [7; 16],
    },
    frame_counter: 9,
    next_beacon: 10,
};
const CIPHER: ResumptionCipher<'_> = ResumptionCipher {
    aes: null_aes,
    key: &RESUMPTION_KEY,
};
const ASSOCIATION: Association = Association {
    coordinator: ExtendedAddress(1),
    epoch: 2,
    short: ShortAddress(3),
};
const TAG: [u8; 8] = [0; 8];
/// The CBOR head of a byte string whose length is in the next byte.
const LONG_STRING: u8 = 0x58;

static HEADER: std::sync::LazyLock<trust::access_list::Header> = std::sync::LazyLock::new(|| {
    authority()
        .access_list_header(GATEWAY, public(&GATEWAY_KEY), 0)
        .unwrap()
});

fn body(message: &Message) -> Vec<u8> {
    MessageKind::parse(message).unwrap().1.to_vec()
}

fn after_message_1() -> (InitiatorWaitM2, Message) {
    InitiatorWaitM2::new(&Transparent, NODE_EPHEMERAL).unwrap()
}

fn after_message_2() -> (ResponderWaitM3, Message) {
    message_1(&body(&after_message_1().1)).unwrap()
}

fn after_message_3() -> (InitiatorWaitM4, Message) {
    message_2(&body(&after_message_2().1)).unwrap()
}

fn messages_4() -> [Message; 2] {
    [Ok((RESUMPTION_KEY, KEYS)), Err(Refusal::Unlisted)].map(|result: JoinResult| {
        let (responder, _) = after_message_2()
            .0
            .handle_message_3(&Transparent, &body(&after_message_3().1))
            .unwrap();
        responder.emit_message_4(&Transparent, &result).unwrap()
    })
}

fn message_1(body: &[u8]) -> Option<(ResponderWaitM3, Message)> {
    let own = (&GATEWAY_KEY, &public(&GATEWAY_KEY));
    ResponderWaitM3::handle_message_1(&Transparent, own, &HEADER, GATEWAY_EPHEMERAL, body)
}

fn message_2(body: &[u8]) -> Option<(InitiatorWaitM4, Message)> {
    (after_message_1().0).handle_message_2(
        &Transparent,
        &credentials(NODE_KEY),
        [SITE, NODE],
        0,
        body,
    )
}

fn message_3(body: &[u8]) {
    if let Some((responder, _)) = after_message_2().0.handle_message_3(&Transparent, body) {
        responder
            .emit_message_4(&Transparent, &Ok((RESUMPTION_KEY, KEYS)))
            .unwrap();
    }
}

fn message_4(body: &[u8]) {
    after_message_3().0.handle_message_4(&Transparent, body);
}

fn byte_string(parts: &[&[u8]]) -> Vec<u8> {
    let bytes = parts.concat();
    match bytes.len() {
        len @ ..24 => [&[0x40 + len as u8][..], &bytes].concat(),
        len => [&[LONG_STRING, len as u8][..], &bytes].concat(),
    }
}

/// Returns the body of message 3 or 4 that decrypts to `plaintext`.
fn encrypt(plaintext: &[u8]) -> Vec<u8> {
    byte_string(&[plaintext, &TAG])
}

fn decrypt(message: &Message) -> Vec<u8> {
    let body = body(message);
    let plaintext = &body[1 + usize::from(body[0] == LONG_STRING)..body.len() - TAG.len()];
    assert_eq!(encrypt(plaintext), body);
    plaintext.to_vec()
}

/// Returns the body of message 2 that decrypts to `plaintext`. This message has no tag, and is
/// encrypted with KEYSTREAM_2 (RFC 9528, 5.3.2) instead of AES.
fn encrypt_2(plaintext: &[u8]) -> Vec<u8> {
    let g_y = &GATEWAY_EPHEMERAL.0;
    let hash_1 = sha256(&[&body(&after_message_1().1)]);
    let transcript = sha256(&[&byte_string(&[g_y]), &byte_string(&[&hash_1])]);
    let shared = Transparent.agree(&NODE_EPHEMERAL, g_y).unwrap();

    let len = plaintext.len().min(u8::MAX.into());
    let length = if len < 24 {
        vec![len as u8]
    } else {
        vec![0x18, len as u8]
    };
    let info = [&[0][..], &byte_string(&[&transcript]), &length].concat();
    let mut text = vec![0; len];
    Hkdf::<Sha256>::new(Some(&transcript), &shared)
        .expand(&info, &mut text)
        .unwrap();
    text.iter_mut()
        .zip(plaintext)
        .for_each(|(key, byte)| *key ^= byte);
    byte_string(&[g_y, &text])
}

fn plaintexts_2() -> Vec<Vec<u8>> {
    const START: usize = 2 + 32;
    let plaintext = encrypt_2(&body(&after_message_2().1)[START..]).split_off(START);
    // Only the right keystream reveals the voucher.
    assert!(plaintext.ends_with(&HEADER.voucher.0));
    vec![plaintext]
}

fn request() -> (Request, Message) {
    CIPHER.emit_request(ASSOCIATION, 1, &mut || 2).unwrap()
}

fn resumption(body: &[u8]) {
    CIPHER.parse_request(ASSOCIATION, body);
    CIPHER.parse_reply(&request().0, body);
}

fn resumptions() -> Vec<Vec<u8>> {
    let (request, message) = request();
    let reply = CIPHER.emit_reply(&request, &KEYS, &mut || 3).unwrap();
    vec![body(&message), body(&reply)]
}
