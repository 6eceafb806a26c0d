//! Fuzzes the parsers of what a board reads from its flash and its serial line.

use std::fmt::Debug;

use journal::flash::PAGE_SIZE;
use journal::{Journal, Position};
use lora_icn_settings::store::{self, LoadOutcome, PendingSave};
use lora_icn_settings::{GatewaySettings, NodeSettings, Settings};
use lora_icn_shell::{Action, Firmware, LineEditor, Report, execute};
use micros::Duration;

use crate::crypto::{NODE_KEY, authority};
use crate::flash::Memory;
use crate::input::join;
use crate::site::{self, JOURNAL_PAGES, SETUPS, Site};

cases! {
    pages => page_images,
    node_records => || records(|it| it.node_flash),
    gateway_records => || records(|it| it.gateway_flash.first_pages(JOURNAL_PAGES)),
    line => lines,
    |keys| _ = shell::<NodeSettings>(keys) => || vec![session(NODE_SESSION)],
    |keys| _ = shell::<GatewaySettings>(keys) => || vec![session(GATEWAY_SESSION)],
    settings => stored_settings,
    |input| _ = key(input) => || key(&[]).to_records(),
}

const CHIP: u64 = 0x1234;
const PAGES: u32 = 3;
const NODE_SESSION: &str = "help\r\nset name n2\nset site=lab\rSET profile: paper\nset sf 9\n\
    set mode pull\nset interval 5m\nset max_delay 16s\nsettings\nstatux\x08s\x1b[A\nreboot\x03";
const GATEWAY_SESSION: &str = "defaults\nset schedule 3 5 5 cap-reduction\nset sink /lab/sink\n\
    set sf 8\nschedule\ncounters\nnodes 25\nset sink none\nset schedule auto\n";

fn pages(input: &[u8]) {
    let mut flash = Memory::from_pages(PAGES, input);
    let Ok(mut journal) = Journal::<2048>::mount(&flash) else {
        return;
    };
    let buffer = &mut [0; PAGE_SIZE as usize];
    for record in journal.records(&flash, Position::START) {
        record.read(&flash, buffer);
        record.peek::<8>(&flash);
        record.read_prefix::<8>(&flash);
        record.is_marked(&flash);
        assert!(record.position() < journal.end());
        journal.free_pages(record.position());
    }
    journal
        .newest_pages_first(&flash, journal.end())
        .for_each(drop);
    for _ in 0..3 {
        _ = journal.append(0, &[&[0; 2000]], false);
        while let Some(op) = journal.flash_op() {
            flash.apply(op);
            journal.flash_done();
            journal.verify(&flash);
        }
    }
}

fn page_images() -> Vec<Vec<u8>> {
    let records = join(&[b"\x00one".to_vec(), b"\x11two".to_vec()]);
    let second_page = join(&[vec![0xFF; 4060], b"\x02three".to_vec()]);
    [records, second_page]
        .map(|it| Memory::from_records(PAGES, &it).to_pages())
        .into()
}

fn node_records(input: &[u8]) {
    let mut setup = SETUPS[1].clone();
    setup.node_flash = Memory::from_records(JOURNAL_PAGES, input);
    restart(&setup);
}

fn gateway_records(input: &[u8]) {
    let mut setup = SETUPS[1].clone();
    setup
        .gateway_flash
        .overwrite_start(&Memory::from_records(JOURNAL_PAGES, input));
    restart(&setup);
}

fn restart(setup: &site::Setup) {
    if let Some(mut site) = Site::boot(setup) {
        site.run(Duration::from_secs(50));
    }
}

fn records(flash: fn(site::Setup) -> Memory) -> Vec<Vec<u8>> {
    let of_setup = |setup| join(&flash(Site::record(setup).restart()).to_records());
    SETUPS.iter().map(of_setup).collect()
}

fn line(input: &[u8]) {
    _ = ethos::ethernet::Frame::parse(input).map(|frame| frame.is_for([2; 6]));
    let mut link = ethos::Link::new([2; 6]);
    for &byte in input {
        if let Some(ethos::Event::Packet { packet, frame }) = link.handle_byte(byte) {
            assert_eq!(
                ethos::ethernet::Frame::parse(frame).unwrap().packet(),
                packet
            );
        }
    }
}

fn lines() -> Vec<Vec<u8>> {
    let link = ethos::Link::new([4; 6]);
    let packet = Vec::from_iter(link.emit_packet(&[5, 5, 7, 3, 8, 1, 0x7E]).unwrap());
    // Other software sends the frame without our checksum.
    let plain = [&packet[..packet.len() - 5], &[0x7E]].concat();
    let others = link
        .emit_hello()
        .chain(ethos::emit_text(b"}text"))
        .chain(link.emit_hello_reply());
    vec![packet, plain, others.collect()]
}

fn session(lines: &str) -> Vec<u8> {
    format!("set anchor {}\n{lines}", authority().anchor()).into_bytes()
}

struct Silent;

impl Firmware for Silent {
    fn status(&mut self, _: &mut Report) {}
    fn schedule(&mut self, _: &mut Report) {}
    fn counters(&mut self, _: &mut Report) {}
}

/// Types `keys` at the shell, checks that every accepted setting is stored and loads again, and
/// returns the flash.
fn shell<S: Settings + Debug + PartialEq>(keys: &[u8]) -> Memory {
    let (mut editor, mut settings) = (LineEditor::default(), S::defaults(CHIP));
    let (mut flash, discard) = (Memory::blank(PAGES), &mut |_: &str| {});
    let out = &mut Report::new(discard);
    for &key in keys {
        if let Some(line) = editor.push(key, out)
            && let Action::Save(changed) = execute(line, &settings, CHIP, &mut Silent, out)
        {
            let mut save = PendingSave::start(&flash, &changed).unwrap();
            while let Some(op) = save.flash_op() {
                flash.apply(op);
                save.flash_done(&flash).unwrap();
            }
            settings = changed;
            assert_eq!(
                store::load(&flash, CHIP),
                Ok(LoadOutcome::Found(settings.clone()))
            );
        }
    }
    flash
}

fn settings(input: &[u8]) {
    let flash = Memory::from_records(PAGES, input);
    _ = store::load::<NodeSettings>(&flash, CHIP);
    if let Ok(LoadOutcome::Found(gateway)) = store::load::<GatewaySettings>(&flash, CHIP) {
        _ = (gateway.schedule(), gateway.sink(), gateway.pan_id());
    }
}

fn key(input: &[u8]) -> Memory {
    let mut flash = Memory::from_records(PAGES, input);
    _ = lora_icn_keystore::load_or_generate(&mut flash, || NODE_KEY, Memory::apply);
    flash
}

fn stored_settings() -> Vec<Vec<u8>> {
    let node = shell::<NodeSettings>(&session(NODE_SESSION));
    let gateway = shell::<GatewaySettings>(&session(GATEWAY_SESSION));
    [node.to_records(), gateway.to_records()].concat()
}
