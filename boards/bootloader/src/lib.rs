//! What the bootloader and the images share: the flash layout, the flash controller and the
//! watchdog. The bootloader itself is `main.rs`.
//!
//! An update does not replace the bootloader, so every later release must keep these addresses and
//! the watchdog's period.
#![no_std]

pub mod nvmc;
pub mod watchdog;

use core::ops::Range;

/// The slot of the image that runs. It must match `FLASH` in the node's `memory.x`.
pub const ACTIVE: Range<u32> = 0x2000..0x4_0000;
/// The page in which `embassy-boot` records what to do at the next start, and how far a swap has
/// come.
pub const STATE: Range<u32> = ACTIVE.end..ACTIVE.end + nvmc::PAGE_SIZE;
/// The slot of the image to install. It is one page longer than [`ACTIVE`], because a swap leaves
/// the previous image here, one page further up.
pub const UPDATE: Range<u32> = STATE.end..STATE.end + (ACTIVE.end - ACTIVE.start) + nvmc::PAGE_SIZE;
