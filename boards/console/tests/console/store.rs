//! Settings in flash, through power cuts and changes of firmware.

use journal::Journal;
use journal::flash::{Flash, FlashOp, PAGE_SIZE};
use lora_icn_console::store::{PendingSave, StoreError, LoadOutcome, load};
use lora_icn_console::{GatewaySettings, NodeSettings, Settings};

use crate::{ANCHOR, CHIP, Gateway, Node};

const PAGE: usize = PAGE_SIZE as usize;

#[derive(Clone)]
pub struct Memory(Vec<u8>);

impl Flash for Memory {
    fn pages(&self) -> u32 {
        4
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
    }
}

impl Memory {
    pub fn blank() -> Self {
        Self(vec![0xFF; 4 * PAGE])
    }

    /// Does `op` for as long as `power` lasts: one unit a written byte, or a quarter page erased.
    pub fn apply(&mut self, op: FlashOp, power: &mut usize) -> bool {
        let (start, unit, units) = match op {
            FlashOp::Write { offset, bytes } => (offset as usize, 1, bytes.len()),
            FlashOp::Erase { page } => (page as usize * PAGE, PAGE / 4, 4),
        };
        let done = units.min(*power);
        *power -= done;
        let cells = &mut self.0[start..][..done * unit];
        match op {
            FlashOp::Write { bytes, .. } => cells.iter_mut().zip(bytes).for_each(|(c, b)| *c &= b),
            FlashOp::Erase { .. } => cells.fill(0xFF),
        }
        done == units
    }

    /// Whether the power lasted.
    fn save(&mut self, settings: &impl Settings, mut power: usize) -> bool {
        let mut saving = PendingSave::start(self, settings).unwrap();
        while let Some(op) = saving.flash_op() {
            if !self.apply(op, &mut power) {
                return false;
            }
            saving.flash_done(self).unwrap();
        }
        true
    }

    /// A node's record as another release wrote it.
    pub fn with_record(payload: &[u8]) -> Self {
        let mut flash = Self::blank();
        let mut journal = Journal::<1024>::mount(&flash).unwrap();
        journal.append(1, &[payload], false).unwrap();
        while let Some(op) = journal.flash_op() {
            flash.apply(op, &mut (2 * PAGE));
            journal.flash_done();
            journal.verify(&flash);
        }
        flash
    }

    fn node(&self) -> Result<LoadOutcome<NodeSettings>, StoreError> {
        load(self, CHIP)
    }
}

fn node(lines: &str) -> NodeSettings {
    let mut node = Node::new();
    assert_eq!(node.send(lines), "");
    node.settings
}

#[test]
fn a_power_cut_at_any_point_leaves_the_old_settings_or_the_new() {
    let mut flash = Memory::blank();
    let mut old = LoadOutcome::Blank;
    // Enough changes to go round the pages and on.
    for change in 1..=200 {
        let new = node(&format!("set name n{change}\nset interval {change}s\n"));
        for power in (change % 3..).step_by(3) {
            let mut cut = flash.clone();
            let saved = cut.save(&new, power);
            let found = cut.node().unwrap();
            assert!(found == LoadOutcome::Found(new.clone()) || !saved && found == old);
            assert!(cut.save(&new, usize::MAX));
            assert_eq!(cut.node(), Ok(LoadOutcome::Found(new.clone())));
            if saved {
                break;
            }
        }
        flash.save(&new, usize::MAX);
        old = LoadOutcome::Found(new);
    }
}

#[test]
fn a_bad_bit_anywhere_in_the_settings_is_corrected() {
    let (mut flash, settings) = (Memory::blank(), node("set name n7\n"));
    flash.save(&settings, usize::MAX);
    let written = flash.0.iter().rposition(|&byte| byte != 0xFF).unwrap();
    for bit in 0..8 * (written + 9) {
        flash.0[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(flash.node(), Ok(LoadOutcome::Found(settings.clone())), "{bit}");
        flash.0[bit / 8] ^= 1 << (bit % 8);
    }
}

#[test]
fn a_flash_that_takes_no_write_is_reported_and_keeps_the_old_settings() {
    let (mut flash, old) = (Memory::blank(), node("set name n7\n"));
    flash.save(&old, usize::MAX);
    let mut saving = PendingSave::start(&flash, &node("set name n8\n")).unwrap();
    let mut outcome = Ok(());
    while let Some(op) = saving.flash_op() {
        if let FlashOp::Erase { .. } = op {
            flash.apply(op, &mut (2 * PAGE));
        }
        outcome = saving.flash_done(&flash);
    }
    assert_eq!(outcome, Err(StoreError::WriteFailed));
    assert_eq!(flash.node(), Ok(LoadOutcome::Found(old)));
}

#[test]
fn the_longest_settings_are_stored_in_full() {
    let mut gateway = Gateway::new();
    let (label, sink) = ("x".repeat(32), "s".repeat(92) + "%20");
    let replies = gateway.send(format!(
        "set site {label}\nset name {label}\nset anchor {ANCHOR}\nset sf 12\n\
         set schedule 10 10 10 cap-reduction\nset sink /{sink}\n\
         set pan 65534\nset channel_offset 14\n"
    ));
    assert_eq!(replies, "");
    let mut flash = Memory::blank();
    flash.save(&gateway.settings, usize::MAX);
    assert_eq!(load(&flash, 0), Ok(LoadOutcome::Found(gateway.settings)));
}

#[test]
fn what_another_program_left_in_flash_counts_as_blank() {
    let mut random = oorandom::Rand32::new(1);
    let mut flash = Memory((0..4 * PAGE).map(|_| random.rand_u32() as u8).collect());
    assert_eq!(flash.node(), Ok(LoadOutcome::Blank));
    flash.save(&node("set sf 8\n"), usize::MAX);
    assert_eq!(flash.node(), Ok(LoadOutcome::Found(node("set sf 8\n"))));
}

#[test]
fn a_change_of_role_is_noticed() {
    let mut flash = Memory::blank();
    flash.save(&node(""), usize::MAX);
    flash.save(&GatewaySettings::defaults(CHIP), usize::MAX);
    assert_eq!(flash.node(), Ok(LoadOutcome::OtherRole));
}

#[test]
fn version_1_is_read_with_keys_missing_or_added() {
    let flash = Memory::with_record(b"\x01name: n7\nsign: node\nmode: pull\n");
    let expected = node("set name n7\nset mode pull\n");
    assert_eq!(flash.node(), Ok(LoadOutcome::Found(expected)));
}

#[test]
fn settings_that_this_release_cannot_follow_are_not_guessed_at() {
    for payload in [&b"\x02name: n7\n"[..], b"\x01profile: turbo\n"] {
        assert_eq!(Memory::with_record(payload).node(), Err(StoreError::NewerFormat));
    }
}
