//! What the bootloader and the images share. An update does not replace the bootloader, so the
//! addresses here and the watchdog's period hold for every later release.
#![no_std]

pub mod nvmc;
pub mod watchdog;

use core::ops::Range;

/// The image that runs, as in the node's `memory.x`.
pub const ACTIVE: Range<u32> = 0x2000..0x4_0000;
/// One page for `embassy-boot`: what to do at the next start, and how far a swap has come.
pub const STATE: Range<u32> = ACTIVE.end..ACTIVE.end + nvmc::PAGE_SIZE;
/// The image to install. A swap leaves the former image here, one page further up.
pub const SPARE: Range<u32> = STATE.end..STATE.end + (ACTIVE.end - ACTIVE.start) + nvmc::PAGE_SIZE;
