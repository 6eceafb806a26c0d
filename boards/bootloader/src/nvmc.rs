//! The flash controller. The processor stands still while it works.

use nrf_pac::NVMC;
use nrf_pac::nvmc::vals::Wen;

pub const PAGE_SIZE: u32 = 4096;

const FLASH_SIZE: u32 = 0x10_0000;

/// The word of flash that holds this address.
pub fn read(address: u32) -> u32 {
    let address = (address % FLASH_SIZE) & !3;
    // SAFETY: the word is aligned and in flash, which is mapped into memory.
    unsafe { core::ptr::with_exposed_provenance::<u32>(address as usize).read_volatile() }
}

/// Takes 41 us, and can only clear bits. The chip allows two writes to a word between erases.
///
/// # Safety
///
/// `address` is an aligned word of flash that holds no running code and that no reference covers.
pub unsafe fn write(address: u32, word: u32) {
    let place = core::ptr::with_exposed_provenance_mut::<u32>(address as usize);
    // SAFETY: the caller's.
    change(Wen::Wen, || unsafe { place.write_volatile(word) });
}

/// Erases a page for this long. It is blank once the times add up to 85 ms.
///
/// # Safety
///
/// As for [`write`], for the whole page that starts at `address`.
pub unsafe fn erase_partly(address: u32, milliseconds: u8) {
    NVMC.erasepagepartialcfg()
        .write(|w| w.set_duration(milliseconds));
    change(Wen::Een, || NVMC.erasepagepartial().write_value(address));
}

/// Takes 85 ms.
///
/// # Safety
///
/// As for [`erase_partly`].
pub unsafe fn erase(address: u32) {
    change(Wen::Een, || NVMC.erasepage().write_value(address));
}

/// Embassy's driver has no partial erase.
fn change(mode: Wen, action: impl FnOnce()) {
    NVMC.config().write(|w| w.set_wen(mode));
    cortex_m::asm::dsb();
    action();
    cortex_m::asm::dsb();
    while !NVMC.ready().read().ready() {}
    NVMC.config().write(|w| w.set_wen(Wen::Ren));
}
