//! The node's bootloader. It swaps in an update that is waiting, or swaps out an image that has not
//! confirmed itself, and then starts the image. After a power cut it resumes the swap.
//!
//! It checks no signature: the running image does that before it asks for a swap.
#![no_std]
#![no_main]

use core::ops::Range;

use cortex_m::peripheral::SCB;
use cortex_m_rt::{ExceptionFrame, exception};
use embassy_boot::{BootLoader, BootLoaderConfig};
use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};
use lora_icn_boot::{ACTIVE, STATE, UPDATE, nvmc, watchdog};

const WORD_SIZE: usize = size_of::<u32>();

#[cortex_m_rt::entry]
fn main() -> ! {
    // With the watchdog already running, a new image that hangs at its very start is reset, and so
    // rolled back.
    watchdog::start();
    let mut loader = BootLoader::new(BootLoaderConfig {
        active: Partition(ACTIVE),
        dfu: Partition(UPDATE),
        state: Partition(STATE),
    });
    if loader.prepare_boot(&mut [0; 256]).is_err() {
        SCB::sys_reset();
    }
    // SAFETY: the image starts with its vector table, and nothing of this program is used again.
    unsafe {
        (*SCB::PTR).vtor.write(ACTIVE.start);
        cortex_m::asm::bootload(core::ptr::with_exposed_provenance(ACTIVE.start as usize))
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    SCB::sys_reset()
}

#[exception]
unsafe fn HardFault(_: &ExceptionFrame) -> ! {
    SCB::sys_reset()
}

/// A range of whole flash pages above the bootloader, in the form that `embassy-boot` takes.
struct Partition(Range<u32>);

impl Partition {
    fn address(&self, offset: u32, length: usize) -> Result<u32, NorFlashErrorKind> {
        let fits = (offset as usize).saturating_add(length) <= self.capacity();
        fits.then(|| self.0.start + offset)
            .ok_or(NorFlashErrorKind::OutOfBounds)
    }
}

impl ErrorType for Partition {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Partition {
    const READ_SIZE: usize = WORD_SIZE;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        let addresses = (self.address(offset, bytes.len())?..).step_by(WORD_SIZE);
        for (address, word) in addresses.zip(bytes.as_chunks_mut().0) {
            *word = nvmc::read(address).to_le_bytes();
        }
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.0.len()
    }
}

impl NorFlash for Partition {
    const WRITE_SIZE: usize = WORD_SIZE;
    const ERASE_SIZE: usize = nvmc::PAGE_SIZE as usize;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        for offset in (from..to).step_by(Self::ERASE_SIZE) {
            watchdog::feed();
            // SAFETY: the page is in this partition.
            unsafe { nvmc::erase(self.address(offset, Self::ERASE_SIZE)?) };
        }
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        let addresses = (self.address(offset, bytes.len())?..).step_by(WORD_SIZE);
        for (address, &word) in addresses.zip(bytes.as_chunks().0) {
            // Much of a partition may be blank, and writing all ones would change nothing.
            if word != [0xFF; _] {
                // SAFETY: the word is in this partition, and `embassy-boot` aligns its writes.
                unsafe { nvmc::write(address, u32::from_le_bytes(word)) };
            }
        }
        Ok(())
    }
}
