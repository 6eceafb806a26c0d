//! The key across power cuts and changes of firmware.

extern crate std;

use std::vec;
use std::vec::Vec;

use journal::flash::PAGE_SIZE;

use super::*;

const PAGES: u32 = 4;
const PAGE: usize = PAGE_SIZE as usize;

struct TestFlash(Vec<u8>);

impl Flash for TestFlash {
    fn pages(&self) -> u32 {
        PAGES
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
    }
}

impl TestFlash {
    fn blank() -> Self {
        Self(vec![0xFF; PAGES as usize * PAGE])
    }

    /// Returns flash in which some release has stored a key of sevens under a format version.
    fn with_key_of_version(version: u8) -> Self {
        let mut flash = Self::blank();
        let mut journal = KeyJournal::mount(&flash).unwrap();
        journal.append(1, &[&[version], &[7; 32]], false).unwrap();
        while let Some(op) = journal.flash_op() {
            flash.apply(op, &mut (2 * PAGE));
            journal.flash_done();
            journal.verify(&flash);
        }
        flash
    }

    /// Carries out `op` until `power` is used up. A written byte costs one unit, and so does a
    /// quarter of an erase.
    fn apply(&mut self, op: FlashOp, power: &mut usize) {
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
    }
}

/// Boots a board that would generate a key filled with `byte`, and whose flash stops working after
/// `power` units. Returns the byte that fills the key that the board ends up with.
fn boot(flash: &mut TestFlash, byte: u8, mut power: usize) -> Result<u8, KeyError> {
    let generate = || SecretKey([byte; 32]);
    let key = load_or_generate(flash, generate, |flash, op| flash.apply(op, &mut power))?;
    assert_eq!(key.0, [key.0[0]; 32]);
    Ok(key.0[0])
}

#[test]
fn a_key_is_used_only_once_it_is_stored_and_then_for_ever() {
    let mut outcomes = Vec::new();
    for power in 0..80 {
        let mut flash = TestFlash::blank();
        let first = boot(&mut flash, 1, power);
        let stored = first.unwrap_or(2);
        assert_eq!(boot(&mut flash, 2, usize::MAX), Ok(stored), "{power}");
        assert_eq!(boot(&mut flash, 3, usize::MAX), Ok(stored), "{power}");
        outcomes.push(first);
    }
    outcomes.dedup();
    assert_eq!(outcomes, [Err(KeyError::WriteFailed), Ok(1)]);
}

#[test]
fn version_1_is_read_and_a_newer_key_is_not_replaced() {
    let load = |version| boot(&mut TestFlash::with_key_of_version(version), 1, usize::MAX);
    assert_eq!(load(1), Ok(7));
    assert_eq!(load(2), Err(KeyError::NewerFormat));
}
