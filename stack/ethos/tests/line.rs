//! Two ends of a line, and what can go wrong between them.

use ethos::capture::{CapturedFrame, GatewayTime, Message, OVERHEAD};
use ethos::ethernet::{Frame, GROUP};
use ethos::{Event, Link, MAX_PACKET, TooLong};
use oorandom::Rand32;

const BOARD: [u8; 6] = [2, 0, 0, 0, 0, 1];
const HOST: [u8; 6] = [2, 0, 0, 0, 0, 2];

/// A Data element around `value`.
fn packet(value: &[u8]) -> Vec<u8> {
    let len = u16::try_from(value.len()).unwrap();
    match len.to_be_bytes() {
        [0, short @ 0..=252] => [&[6, short], value].concat(),
        [high, low] => [&[6, 253, high, low], value].concat(),
    }
}

fn on_line(packet: &[u8]) -> Vec<u8> {
    Link::new(BOARD).emit_packet(packet).unwrap().collect()
}

/// A frame as other software sends it: no checksum. `rest` must need no escapes.
fn unchecked(to: [u8; 6], ether_type: u16, rest: &[u8]) -> Vec<u8> {
    let ether_type = ether_type.to_be_bytes();
    [&[0x7e][..], &to, &BOARD, &ether_type, rest, &[0x7e]].concat()
}

fn packets(link: &mut Link, line: &[u8]) -> Vec<Vec<u8>> {
    let arrived = line
        .iter()
        .filter_map(|&byte| match link.handle_byte(byte) {
            Some(Event::Packet { packet, .. }) => Some(packet.to_vec()),
            _ => None,
        });
    arrived.collect()
}

#[test]
fn hellos_and_text_have_riots_bytes() {
    let link = Link::new([0, 1, 2, 3, 0x7d, 0x7e]);
    let address = [0, 1, 2, 3, 0x7d, 0x5d, 0x7d, 0x5e, 0x7e];
    let hello = [&[0x7e, 0x7e, 0x7d, 0x22][..], &address].concat();
    assert_eq!(Vec::from_iter(link.emit_hello()), hello);
    let reply = [&[0x7e, 0x7d, 0x23][..], &address].concat();
    assert_eq!(Vec::from_iter(link.emit_hello_reply()), reply);
    assert_eq!(
        Vec::from_iter(ethos::emit_text(b"ok\n")),
        b"\x7e\x7d\x21ok\n\x7e"
    );
}

#[test]
fn a_packet_is_followed_by_ethernets_own_checksum() {
    // zlib.crc32 of the 16 bytes before it.
    let expected = unchecked(GROUP, 0x8624, &[6, 0, 0xb6, 0xfb, 0xa8, 0x5d]);
    assert_eq!(on_line(&[6, 0]), expected);
}

#[test]
fn packets_of_every_size_arrive_unchanged() {
    let mut random = Rand32::new(1);
    let mut host = Link::new(HOST);
    for len in 0..=MAX_PACKET - 4 {
        let value = Vec::from_iter((0..len).map(|_| random.rand_range(0x7b..0x80) as u8));
        let sent = packet(&value);
        assert_eq!(packets(&mut host, &on_line(&sent)), [sent]);
    }
    assert_eq!(host.emit_packet(&[0; MAX_PACKET + 1]).err(), Some(TooLong));
}

#[test]
fn any_lost_or_altered_byte_costs_only_its_own_frame_and_is_counted() {
    let (victim, next) = (packet(b"21.5 ~} degrees"), packet(b"next"));
    let whole = on_line(&victim);
    for at in 1..whole.len() - 1 {
        let lost = [&whole[..at], &whole[at + 1..]].concat();
        let altered = (0..8).map(|bit| {
            let mut line = whole.clone();
            line[at] ^= 1 << bit;
            line
        });
        for line in altered.chain([lost]) {
            // A new link each time: the very first frame must be safe too.
            let mut host = Link::new(HOST);
            let arrived = packets(&mut host, &[line, on_line(&next)].concat());
            assert_eq!(arrived, std::slice::from_ref(&next), "byte {at}");
            assert!(host.counters().damaged + host.counters().foreign > 0);
        }
    }
}

#[test]
fn a_lost_delimiter_costs_nothing() {
    let sent = packet(b"a");
    let line = on_line(&sent).repeat(3);
    for at in [0, line.len() / 3 - 1, line.len() / 3] {
        let line = [&line[..at], &line[at + 1..]].concat();
        assert_eq!(packets(&mut Link::new(HOST), &line).len(), 3);
    }
}

#[test]
fn boot_text_and_unplugging_cost_only_the_frame_that_was_cut() {
    let sent = packet(b"reading");
    let whole = on_line(&sent);
    let hello = Vec::from_iter(Link::new(BOARD).emit_hello());
    let line = [
        &whole[..],
        b"Boot loader 1.0\r\n",
        &whole,
        &whole[..20],
        &hello,
        &whole,
    ];
    let mut host = Link::new(HOST);
    assert_eq!(packets(&mut host, &line.concat()), vec![sent; 3]);
    assert_eq!((host.counters().damaged, host.counters().foreign), (1, 1));
}

#[test]
fn a_checksum_is_required_from_the_first_good_one_until_the_next_hello() {
    let plain = unchecked(GROUP, 0x8624, &[6, 1, 9, 0, 0, 0, 0, 0]);
    let mut host = Link::new(HOST);
    assert_eq!(packets(&mut host, &plain), [[6, 1, 9]]);
    assert_eq!(packets(&mut host, &on_line(&[6, 0])), [[6, 0]]);
    assert!(packets(&mut host, &plain).is_empty());
    packets(&mut host, &Vec::from_iter(Link::new(BOARD).emit_hello()));
    assert_eq!(packets(&mut host, &plain), [[6, 1, 9]]);
}

#[test]
fn answers_take_the_form_that_the_peer_used() {
    let mut host = Link::new(HOST);
    for (to, ether_type, answer_to) in [(HOST, 0x0801, BOARD), ([0xff; 6], 0x8624, [0xff; 6])] {
        packets(&mut host, &unchecked(to, ether_type, &[5, 0]));
        let answer = Vec::from_iter(host.emit_packet(&[6, 0]).unwrap());
        let header = [&answer_to[..], &HOST, &ether_type.to_be_bytes()].concat();
        assert_eq!(answer[1..15], header);
    }
    assert!(packets(&mut host, &unchecked(HOST, 0x86dd, &[5, 0])).is_empty());
    assert_eq!(host.counters().foreign, 1);
}

#[test]
fn a_relayed_frame_keeps_its_header_and_loses_its_padding() {
    let padded = [&HOST[..], &[4; 6], &[0x08, 0x01, 5, 0, 0xaa, 0xbb]].concat();
    let line = Link::new(BOARD).emit_relayed(&Frame::parse(&padded).unwrap());
    let mut host = Link::new(HOST);
    let frames = line
        .unwrap()
        .filter_map(|byte| match host.handle_byte(byte) {
            Some(Event::Packet { frame, .. }) => Some(frame.to_vec()),
            _ => None,
        });
    assert_eq!(Vec::from_iter(frames), [&padded[..16]]);
}

#[test]
fn no_noise_hides_the_frame_after_it() {
    let mut random = Rand32::new(2);
    let sent = packet(b"after the noise");
    let mut host = Link::new(HOST);
    for round in 0..500 {
        // Without delimiters the noise overruns the buffer; with few values it is rich in escapes.
        let values = [0..0x100, 0..0x7d, 0x7c..0x7f][round % 3].clone();
        let len = random.rand_range(0..4000);
        let noise = Vec::from_iter((0..len).map(|_| random.rand_range(values.clone()) as u8));
        let arrived = packets(&mut host, &[noise, on_line(&sent)].concat());
        assert_eq!(arrived, std::slice::from_ref(&sent));
    }
}

#[test]
fn copies_of_radio_frames_arrive_whole_or_not_at_all() {
    let start = GatewayTime {
        epoch: 0x7e7d,
        at: micros::Instant::from_micros(1 << 40),
    };
    let copy = |rssi_dbm| CapturedFrame {
        start,
        serial: 65_535,
        frequency_hz: 869_525_000,
        rssi_dbm,
        frame: &[0x7e, 0, 0x7d],
    };
    let [sent, received] = [None, Some(-120)].map(copy).map(Message::Frame);
    for message in [Message::Request, Message::Clock(start), sent, received] {
        let mut bytes = Vec::new();
        message.emit(&mut |piece| bytes.extend(piece));
        assert!(bytes.len() <= OVERHEAD + 3);
        let line = Vec::from_iter(Link::new(BOARD).emit_capture(&bytes).unwrap());
        let arrivals = |line: &[u8]| {
            let mut host = Link::new(HOST);
            let arrives = |byte: &&u8| match host.handle_byte(**byte) {
                Some(Event::Capture(arrived)) => {
                    assert_eq!(Message::parse(arrived), Some(message));
                    true
                }
                _ => false,
            };
            line.iter().filter(arrives).count()
        };
        assert_eq!(arrivals(&line), 1);
        for at in 1..line.len() - 1 {
            let mut damaged = line.clone();
            damaged[at] ^= 4;
            assert_eq!(arrivals(&damaged), 0);
            assert_eq!(arrivals(&[&line[..at], &[0x7e]].concat()), 0);
        }
    }
}
