//! AES from the chip's ECB peripheral.

use core::sync::atomic::{Ordering, compiler_fence};

use dsme_lora::Key;
use embassy_nrf::pac::ECB;

/// The radio task and thread mode share the peripheral, so interrupts wait for the block's 7 us.
pub extern "C" fn encrypt_block(key: &Key, block: &mut [u8; 16]) {
    // Key, cleartext and ciphertext.
    let mut data = [*key, *block, [0; 16]];
    let address = data.as_mut_ptr().expose_provenance();
    cortex_m::interrupt::free(|_| {
        ECB.ecbdataptr().write_value(address as u32);
        ECB.events_endecb().write_value(0);
        compiler_fence(Ordering::SeqCst);
        ECB.tasks_startecb().write_value(1);
        // Only the chip's own radio, which is never used, can abort it.
        while ECB.events_endecb().read() == 0 {}
        compiler_fence(Ordering::SeqCst);
    });
    // SAFETY: it is a local value. The read is volatile because DMA has written it.
    *block = unsafe { (&raw const data[2]).read_volatile() };
}
