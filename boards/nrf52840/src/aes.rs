//! AES from the chip's ECB peripheral, for which `embassy-nrf` has no driver.

use core::sync::atomic::{Ordering, compiler_fence};

use dsme_lora::Key;
use embassy_nrf::pac::ECB;
use lora_icn_board_crypto::CryptoEngine;

/// The cryptography of both images: P-256 in software, and AES in hardware.
pub static CRYPTO: CryptoEngine = CryptoEngine::new(encrypt_block);

/// Encrypts one block in place.
///
/// The radio task and thread mode share the peripheral, so interrupts are masked for the 7 us that
/// a block takes.
extern "C" fn encrypt_block(key: &Key, block: &mut [u8; 16]) {
    // The peripheral expects the key, the cleartext and room for the ciphertext, in this order.
    let mut data = [*key, *block, [0; 16]];
    let address = data.as_mut_ptr().expose_provenance();
    cortex_m::interrupt::free(|_| {
        ECB.ecbdataptr().write_value(address as u32);
        ECB.events_endecb().write_value(0);
        compiler_fence(Ordering::SeqCst);
        ECB.tasks_startecb().write_value(1);
        // Only the chip's 2.4 GHz radio, which is never used, can abort the encryption.
        while ECB.events_endecb().read() == 0 {}
        compiler_fence(Ordering::SeqCst);
    });
    // SAFETY: `data` is a local value. The read is volatile because DMA has written to it.
    *block = unsafe { (&raw const data[2]).read_volatile() };
}
