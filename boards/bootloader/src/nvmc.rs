//! The flash controller (NVMC). The processor is halted while the controller writes or erases.
//!
//! `embassy-nrf` has a driver too, but it cannot erase a page in slices, which the images need in
//! order to keep their time slots.

use nrf_pac::NVMC;
use nrf_pac::nvmc::vals::Wen;

/// The number of bytes that one erase sets to 0xFF.
pub const PAGE_SIZE: u32 = 4096;

const FLASH_SIZE: u32 = 0x10_0000;

/// Reads the aligned word of flash that contains `address`.
pub fn read(address: u32) -> u32 {
    let address = (address % FLASH_SIZE) & !3;
    // SAFETY: the word is aligned and in flash, which is mapped into memory.
    unsafe { core::ptr::with_exposed_provenance::<u32>(address as usize).read_volatile() }
}

/// Writes one word, which takes 41 us and can only clear bits. The chip allows two writes to a word
/// between erases.
///
/// # Safety
///
/// `address` must be an aligned word of flash that holds no running code and that no reference
/// covers.
pub unsafe fn write(address: u32, word: u32) {
    let pointer = core::ptr::with_exposed_provenance_mut::<u32>(address as usize);
    // SAFETY: the caller guarantees that the word may be written.
    with_mode(Wen::Wen, || unsafe { pointer.write_volatile(word) });
}

/// Erases a page for this many milliseconds. The page is blank once such calls add up to 85 ms.
///
/// # Safety
///
/// As for [`write()`], for the whole page that starts at `address`.
pub unsafe fn erase_partly(address: u32, milliseconds: u8) {
    NVMC.erasepagepartialcfg()
        .write(|w| w.set_duration(milliseconds));
    with_mode(Wen::Een, || NVMC.erasepagepartial().write_value(address));
}

/// Erases a page in one go, which takes 85 ms.
///
/// # Safety
///
/// As for [`erase_partly`].
pub unsafe fn erase(address: u32) {
    with_mode(Wen::Een, || NVMC.erasepage().write_value(address));
}

/// Enables writing or erasing, runs `action`, waits for the controller, and makes the flash
/// read-only again.
fn with_mode(mode: Wen, action: impl FnOnce()) {
    NVMC.config().write(|w| w.set_wen(mode));
    cortex_m::asm::dsb();
    action();
    cortex_m::asm::dsb();
    while !NVMC.ready().read().ready() {}
    NVMC.config().write(|w| w.set_wen(Wen::Ren));
}
