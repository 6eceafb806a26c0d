//! The board's key in flash.

use lora_icn_console::key::{KeyError, load_or_generate};
use trust::SecretKey;

use crate::store::Memory;

/// Starts a board that would draw a key of `byte`s, with so much power for the flash.
fn start(flash: &mut Memory, byte: u8, mut power: usize) -> Result<u8, KeyError> {
    let draw = || SecretKey([byte; 32]);
    let key = load_or_generate(flash, draw, |flash, op| _ = flash.apply(op, &mut power))?;
    assert_eq!(key.0, [key.0[0]; 32]);
    Ok(key.0[0])
}

#[test]
fn a_key_is_used_only_once_it_is_stored_and_then_for_ever() {
    let mut outcomes = Vec::new();
    for power in 0..80 {
        let mut flash = Memory::blank();
        let first = start(&mut flash, 1, power);
        let kept = first.unwrap_or(2);
        assert_eq!(start(&mut flash, 2, usize::MAX), Ok(kept), "{power}");
        assert_eq!(start(&mut flash, 3, usize::MAX), Ok(kept), "{power}");
        outcomes.push(first);
    }
    outcomes.dedup();
    assert_eq!(outcomes, [Err(KeyError::WriteFailed), Ok(1)]);
}

#[test]
fn version_1_is_read_and_a_newer_key_is_not_replaced() {
    let with_version = |version| Memory::with_record(&[&[version][..], &[7; 32]].concat());
    assert_eq!(start(&mut with_version(1), 1, usize::MAX), Ok(7));
    assert_eq!(
        start(&mut with_version(2), 1, usize::MAX),
        Err(KeyError::NewerFormat)
    );
}
