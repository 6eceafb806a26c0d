//! Stored settings, and the schedule that follows from them. The tests in `boards/shell` cover
//! how each setting is typed.

mod schedule;
mod store;

use lora_icn_settings::Settings;

const CHIP_ID: u64 = 0x1122_3344_00AB_CDEF;

/// Returns the default settings, changed by lines of `key value`. Every change must be accepted.
fn with_changes<S: Settings>(lines: &str) -> S {
    let mut settings = S::defaults(CHIP_ID);
    for line in lines.lines() {
        let (key, value) = line.split_once(' ').unwrap();
        assert_eq!(settings.set(key, value), Ok(()), "{line}");
        assert_eq!(settings.check_consistency(), Ok(()), "{line}");
    }
    settings
}
