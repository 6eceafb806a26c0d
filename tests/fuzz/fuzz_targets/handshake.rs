//! Fuzzes the EDHOC and resumption messages. The stand-in cipher changes nothing, so any plaintext
//! can be made into a validly encrypted message.
#![no_main]

use dsme_lora::{Extended, GroupKey, LinkKeys, Short};
use hkdf::Hkdf;
use icn_dsme::Refusal;
use lora_icn_fuzz::crypto::{
    GATEWAY, GATEWAY_KEY, NODE, NODE_KEY, SITE, Transparent, authority, credentials, null_aes,
    public,
};
use sha2::Sha256;
use trust::handshake::edhoc::{Answering, Closing, Opening, Verdict};
use trust::handshake::resume::{Channel, Place, Request};
use trust::handshake::{Bond, Kind, Message};
use trust::{Crypto, SecretKey, sha256};

lora_icn_fuzz::target! {
    |message| _ = Kind::parse(message) => || vec![opening().1.to_vec()],
    |input| _ = message_1(input) => || vec![body(&opening().1)],
    |input| _ = message_2(input) => || vec![body(&answering().1)],
    |input| _ = message_2(&encrypt_2(input)) => plaintexts_2,
    message_3 => || vec![body(&closing().1)],
    |input| message_3(&encrypt(input)) => || vec![decrypt(&closing().1)],
    message_4 => || conclusions().iter().map(body).collect(),
    |input| message_4(&encrypt(input)) => || conclusions().iter().map(decrypt).collect(),
    resumption => resumptions,
}

const NODE_EPHEMERAL: SecretKey = SecretKey([4; 32]);
const GATEWAY_EPHEMERAL: SecretKey = SecretKey([8; 32]);
const BOND: Bond = Bond([5; 16]);
const KEYS: LinkKeys = LinkKeys {
    link: [6; 16],
    group: GroupKey {
        index: 1,
        key: [7; 16],
    },
    counter: 9,
    beacon: 10,
};
const CHANNEL: Channel<'_> = Channel {
    aes: null_aes,
    bond: &BOND,
};
const PLACE: Place = Place {
    coordinator: Extended(1),
    epoch: 2,
    short: Short(3),
};
const TAG: [u8; 8] = [0; 8];
/// The CBOR head of a byte string whose length is in the next byte.
const LONG_STRING: u8 = 0x58;

static HEADER: std::sync::LazyLock<trust::charter::Header> = std::sync::LazyLock::new(|| {
    authority()
        .header(GATEWAY, public(&GATEWAY_KEY), 0)
        .unwrap()
});

fn body(message: &Message) -> Vec<u8> {
    Kind::parse(message).unwrap().1.to_vec()
}

fn opening() -> (Opening, Message) {
    Opening::new(&Transparent, NODE_EPHEMERAL).unwrap()
}

fn answering() -> (Answering, Message) {
    message_1(&body(&opening().1)).unwrap()
}

fn closing() -> (Closing, Message) {
    message_2(&body(&answering().1)).unwrap()
}

fn conclusions() -> [Message; 2] {
    [Ok((BOND, KEYS)), Err(Refusal::Unlisted)].map(|verdict: Verdict| {
        let (deciding, _) = answering()
            .0
            .verify(&Transparent, &body(&closing().1))
            .unwrap();
        deciding.conclude(&Transparent, &verdict).unwrap()
    })
}

fn message_1(body: &[u8]) -> Option<(Answering, Message)> {
    let own = (&GATEWAY_KEY, &public(&GATEWAY_KEY));
    Answering::new(&Transparent, own, &HEADER, GATEWAY_EPHEMERAL, body)
}

fn message_2(body: &[u8]) -> Option<(Closing, Message)> {
    (opening().0).proceed(&Transparent, &credentials(NODE_KEY), [SITE, NODE], 0, body)
}

fn message_3(body: &[u8]) {
    if let Some((deciding, _)) = answering().0.verify(&Transparent, body) {
        deciding.conclude(&Transparent, &Ok((BOND, KEYS))).unwrap();
    }
}

fn message_4(body: &[u8]) {
    closing().0.finish(&Transparent, body);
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
    let hash_1 = sha256(&[&body(&opening().1)]);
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
    let plaintext = encrypt_2(&body(&answering().1)[START..]).split_off(START);
    // Only the right keystream reveals the voucher.
    assert!(plaintext.ends_with(&HEADER.voucher.0));
    vec![plaintext]
}

fn request() -> (Request, Message) {
    CHANNEL.request(PLACE, 1, &mut || 2).unwrap()
}

fn resumption(body: &[u8]) {
    CHANNEL.read_request(PLACE, body);
    CHANNEL.read_reply(&request().0, body);
}

fn resumptions() -> Vec<Vec<u8>> {
    let (request, message) = request();
    let reply = CHANNEL.reply(&request, &KEYS, &mut || 3).unwrap();
    vec![body(&message), body(&reply)]
}
