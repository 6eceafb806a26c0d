//! The calls through which the port carries out the node's flash operations, one at a time.

use journal::flash::{self, PAGE_SIZE};

use crate::error::{Error, to_code};
use crate::instance::{Instance, NodeMemory};
use crate::pointer;

/// The size of a flash page: the number of bytes that one erase sets to 0xFF.
pub const LORA_ICN_PAGE_SIZE: u32 = 4096;
const _: () = assert!(LORA_ICN_PAGE_SIZE == PAGE_SIZE);

/// The kinds of flash operation.
#[repr(C)]
pub enum FlashOpKind {
    /// The node needs no flash operation now.
    None = 0,
    /// Program whole, aligned 4-byte words within one page, in rising order.
    Write = 1,
    /// Erase one page.
    Erase = 2,
}

/// A write or an erase that the port must carry out.
#[repr(C)]
pub struct FlashOp {
    /// Set this to sizeof(lora_icn_flash_op).
    pub size: u32,
    /// A lora_icn_flash value.
    pub kind: u32,
    /// Where the operation starts, in bytes from the start of the flash region.
    pub offset: u32,
    /// The number of bytes to write or erase.
    pub length: u32,
    /// The bytes to write. They may be unaligned, and are valid until the next call from the core
    /// task.
    pub bytes: *const u8,
}

/// Fills `op` with the flash operation that the node is waiting for. The operation stays the same
/// until lora_icn_flash_done() is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_flash_next(node: *mut NodeMemory, op: *mut FlashOp) -> i32 {
    let next = || {
        Instance::with_core(node, |core, _, _| {
            let wanted = core.node.flash_op();
            core.is_flashing = wanted.is_some();
            let (kind, offset, length, bytes) = match wanted {
                None => (FlashOpKind::None, 0, 0, None),
                Some(flash::FlashOp::Write { offset, bytes }) => {
                    (FlashOpKind::Write, offset, bytes.len() as u32, Some(bytes))
                }
                Some(flash::FlashOp::Erase { page }) => {
                    (FlashOpKind::Erase, page * PAGE_SIZE, PAGE_SIZE, None)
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
    to_code(|| pointer::fill(op, next))
}

/// Reports that the flash operation is complete, and would survive a power cut.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_flash_done(node: *mut NodeMemory) -> i32 {
    to_code(|| {
        Instance::with_core(node, |core, _, _| {
            let was_flashing = core::mem::take(&mut core.is_flashing);
            (was_flashing.then(|| core.node.flash_done())).ok_or(Error::Order)
        })
    })
}
