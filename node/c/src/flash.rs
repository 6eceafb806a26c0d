//! Changes to flash, which the port carries out one at a time.

use journal::flash::{self, PAGE_SIZE};

use crate::error::{Error, code};
use crate::instance::{Instance, Memory};
use crate::pointer;

/// The bytes that one erase sets to 0xFF.
pub const LORA_ICN_PAGE_SIZE: u32 = 4096;
const _: () = assert!(LORA_ICN_PAGE_SIZE == PAGE_SIZE);

#[repr(C)]
pub enum Change {
    None = 0,
    /// Program whole, aligned 4-byte words inside one page, in rising order.
    Write = 1,
    /// Erase one page.
    Erase = 2,
}

#[repr(C)]
pub struct FlashOp {
    pub size: u32,
    /// A lora_icn_flash.
    pub kind: u32,
    /// From the region's start, in bytes, as `length` is.
    pub offset: u32,
    pub length: u32,
    /// What to write. It need not be aligned, and is valid until the next core call.
    pub bytes: *const u8,
}

/// Gives the change that the node waits for, which is the same until lora_icn_flash_done().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_flash_next(node: *mut Memory, op: *mut FlashOp) -> i32 {
    let next = || {
        Instance::with_core(node, |core, _, _| {
            let wanted = core.node.flash_op();
            core.is_flashing = wanted.is_some();
            let (kind, offset, length, bytes) = match wanted {
                None => (Change::None, 0, 0, None),
                Some(flash::FlashOp::Write { offset, bytes }) => {
                    (Change::Write, offset, bytes.len() as u32, Some(bytes))
                }
                Some(flash::FlashOp::Erase { page }) => {
                    (Change::Erase, page * PAGE_SIZE, PAGE_SIZE, None)
                }
            };
            Ok(FlashOp {
                size: 0,
                kind: kind as u32,
                offset,
                length,
                bytes: bytes.map_or(core::ptr::null(), <[u8]>::as_ptr),
            })
        })
    };
    code(|| pointer::fill(op, next))
}

/// Reports that the change is complete, and would survive a power cut.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_flash_done(node: *mut Memory) -> i32 {
    code(|| {
        Instance::with_core(node, |core, _, _| {
            let was_flashing = core::mem::take(&mut core.is_flashing);
            (was_flashing.then(|| core.node.flash_done())).ok_or(Error::Order)
        })
    })
}
