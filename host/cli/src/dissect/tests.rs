//! Tests the dissector on damage that the FCS does not catch, as from a faulty or hostile sender.

use dsme_lora::wire::{Body, Frame};
use lora_icn_capture::keys::Keyring;
use lora_icn_capture::{Reader, Record};
use lora_icn_sim::Scenario;
use oorandom::Rand32;

use super::Dissector;

/// An unsecured network whose traffic includes reading batches, fragments and pull nodes.
const SCENARIO: &str = "duration = '20m'
protocol.security = false
nodes = [{ count = 2 }, { count = 1, mode = 'pull' }, { count = 1, payload = 200, interval = '5m' }]";

fn capture() -> Vec<u8> {
    let report = lora_icn_sim::run(&Scenario::parse(SCENARIO, &[]).unwrap(), |_| {}).unwrap();
    let mut capture = Vec::new();
    crate::results::write_capture(&report, &mut capture).unwrap();
    capture
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rand32) {
    let at = random.rand_range(0..bytes.len() as u32) as usize;
    match random.rand_range(0..4) {
        0 => bytes.truncate(at),
        1 => bytes[at] ^= 1 << random.rand_range(0..8),
        2 => bytes[at] = [0, 0x1b, 0x7f, 0xff][random.rand_range(0..4) as usize],
        _ => bytes[at] = random.rand_u32() as u8,
    }
}

fn show(dissector: &mut Dissector, record: Record<'_>) {
    let dissected = dissector.dissect(record);
    let text = dissected.to_string();
    assert!(
        !text.contains(|c: char| c.is_control() && c != '\n'),
        "{text:?}"
    );
    assert_eq!(text.lines().count(), 1 + dissected.messages.len());
    assert!(dissected.into_json()["type"].is_string());
}

#[test]
fn any_payload_is_shown_and_puts_no_control_character_on_the_terminal() {
    let (file, random) = (capture(), &mut Rand32::new(1));
    let mut unreadable = 0;
    for _ in 0..100 {
        let mut dissector = Dissector::new(Keyring::default());
        let mut reader = Reader::new(&file[..]).unwrap();
        while let Some(record) = reader.read().unwrap() {
            if let Some(Frame::Addressed(header, Body::Data(payload))) = Frame::parse(record.frame)
            {
                let mut payload = payload.to_vec();
                damage(&mut payload, random);
                let frame = &header.emit(Body::Data(&payload));
                show(&mut dissector, Record { frame, ..record });
            }
            show(&mut dissector, record);
        }
        unreadable += dissector.counts().unreadable;
    }
    assert!(unreadable > 1000, "{unreadable}");
}

#[test]
fn a_damaged_file_is_read_up_to_an_error_or_to_its_end() {
    let (file, random) = (capture(), &mut Rand32::new(2));
    let mut errors = 0;
    for _ in 0..500 {
        let mut file = file[..2000].to_vec();
        damage(&mut file, random);
        let mut dissector = Dissector::new(Keyring::default());
        let mut read = || {
            let mut reader = Reader::new(&file[..])?;
            while let Some(record) = reader.read()? {
                show(&mut dissector, record);
            }
            Ok::<_, lora_icn_capture::ReadError>(())
        };
        errors += u32::from(read().is_err());
    }
    assert!(errors > 100, "{errors}");
}
