//! Settings in flash, through power cuts and changes of firmware.

use journal::Journal;
use journal::flash::{Flash, FlashOp, PAGE_SIZE};
use lora_icn_settings::store::{LoadOutcome, PendingSave, StoreError, load};
use lora_icn_settings::{GatewaySettings, NodeSettings, Settings};

use crate::{CHIP_ID, with_changes};

/// The base point of P-256, which is a valid public key.
const ANCHOR: &str = "036b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296";
const PAGE: usize = PAGE_SIZE as usize;

#[derive(Clone)]
struct TestFlash(Vec<u8>);

impl Flash for TestFlash {
    fn pages(&self) -> u32 {
        4
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
    }
}

impl TestFlash {
    fn blank() -> Self {
        Self(vec![0xFF; 4 * PAGE])
    }

    /// Carries out `op` until `power` is used up, and returns whether it was completed. A written
    /// byte costs one unit, and so does a quarter of an erase.
    fn apply(&mut self, op: FlashOp, power: &mut usize) -> bool {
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

    /// Saves the settings, and returns whether the power lasted.
    fn save(&mut self, settings: &impl Settings, mut power: usize) -> bool {
        let mut save = PendingSave::start(self, settings).unwrap();
        while let Some(op) = save.flash_op() {
            if !self.apply(op, &mut power) {
                return false;
            }
            save.flash_done(self).unwrap();
        }
        true
    }

    /// Returns flash with a node's record as another release might have written it.
    fn with_record(payload: &[u8]) -> Self {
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

    fn load_node(&self) -> Result<LoadOutcome<NodeSettings>, StoreError> {
        load(self, CHIP_ID)
    }
}

fn node(lines: &str) -> NodeSettings {
    with_changes(lines)
}

#[test]
fn a_power_cut_at_any_point_leaves_the_old_settings_or_the_new() {
    let mut flash = TestFlash::blank();
    let mut old = LoadOutcome::Blank;
    // Enough changes to wrap around the journal.
    for change in 1..=200 {
        let new = node(&format!("name n{change}\ninterval {change}s\n"));
        for power in (change % 3..).step_by(3) {
            let mut cut = flash.clone();
            let saved = cut.save(&new, power);
            let found = cut.load_node().unwrap();
            assert!(found == LoadOutcome::Found(new.clone()) || !saved && found == old);
            assert!(cut.save(&new, usize::MAX));
            assert_eq!(cut.load_node(), Ok(LoadOutcome::Found(new.clone())));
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
    let (mut flash, settings) = (TestFlash::blank(), node("name n7\n"));
    flash.save(&settings, usize::MAX);
    let written = flash.0.iter().rposition(|&byte| byte != 0xFF).unwrap();
    for bit in 0..8 * (written + 9) {
        flash.0[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(
            flash.load_node(),
            Ok(LoadOutcome::Found(settings.clone())),
            "{bit}"
        );
        flash.0[bit / 8] ^= 1 << (bit % 8);
    }
}

#[test]
fn a_flash_whose_writes_fail_is_reported_and_keeps_the_old_settings() {
    let (mut flash, old) = (TestFlash::blank(), node("name n7\n"));
    flash.save(&old, usize::MAX);
    let mut save = PendingSave::start(&flash, &node("name n8\n")).unwrap();
    let mut outcome = Ok(());
    while let Some(op) = save.flash_op() {
        if let FlashOp::Erase { .. } = op {
            flash.apply(op, &mut (2 * PAGE));
        }
        outcome = save.flash_done(&flash);
    }
    assert_eq!(outcome, Err(StoreError::WriteFailed));
    assert_eq!(flash.load_node(), Ok(LoadOutcome::Found(old)));
}

#[test]
fn the_longest_settings_are_stored_in_full() {
    let (label, sink) = ("x".repeat(32), "s".repeat(92) + "%20");
    let gateway: GatewaySettings = with_changes(&format!(
        "site {label}\nname {label}\nanchor {ANCHOR}\nsf 12\n\
         schedule 10 10 10 cap-reduction\nsink /{sink}\n\
         pan 65534\nchannel_offset 14\n"
    ));
    let mut flash = TestFlash::blank();
    flash.save(&gateway, usize::MAX);
    assert_eq!(load(&flash, 0), Ok(LoadOutcome::Found(gateway)));
}

#[test]
fn what_another_program_left_in_flash_counts_as_blank() {
    let mut random = oorandom::Rand32::new(1);
    let mut flash = TestFlash((0..4 * PAGE).map(|_| random.rand_u32() as u8).collect());
    assert_eq!(flash.load_node(), Ok(LoadOutcome::Blank));
    flash.save(&node("sf 8\n"), usize::MAX);
    assert_eq!(flash.load_node(), Ok(LoadOutcome::Found(node("sf 8\n"))));
}

#[test]
fn a_change_of_role_is_noticed() {
    let mut flash = TestFlash::blank();
    flash.save(&node(""), usize::MAX);
    flash.save(&GatewaySettings::defaults(CHIP_ID), usize::MAX);
    assert_eq!(flash.load_node(), Ok(LoadOutcome::OtherRole));
}

#[test]
fn version_1_is_read_with_keys_missing_or_added() {
    let flash = TestFlash::with_record(b"\x01name: n7\nsign: node\nmode: pull\n");
    let expected = node("name n7\nmode pull\n");
    assert_eq!(flash.load_node(), Ok(LoadOutcome::Found(expected)));
}

#[test]
fn settings_that_this_release_does_not_understand_are_refused() {
    for payload in [&b"\x02name: n7\n"[..], b"\x01profile: turbo\n"] {
        assert_eq!(
            TestFlash::with_record(payload).load_node(),
            Err(StoreError::NewerFormat)
        );
    }
}
