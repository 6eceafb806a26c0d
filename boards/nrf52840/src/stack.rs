//! Reads the stack, for crash traces and for the stack's high-water mark.

use cortex_m_rt::STACK_PAINT_VALUE;

unsafe extern "C" {
    static _stack_end: u32;
    static _stack_start: u32;
}

/// Returns the addresses that `stack.x` reserves for the stack.
fn extent() -> core::ops::Range<usize> {
    (&raw const _stack_end).addr()..(&raw const _stack_start).addr()
}

/// Reads the word at `address`, if that is an aligned address within the stack.
pub(crate) fn read_word(address: usize) -> Option<u32> {
    let word = core::ptr::with_exposed_provenance::<u32>(address);
    // SAFETY: the word is aligned and in RAM, and any bits are a valid value.
    (word.is_aligned() && extent().contains(&address)).then(|| unsafe { word.read_volatile() })
}

/// Returns the most bytes that have been in use since the reset, and the bytes reserved.
///
/// `cortex-m-rt` fills the stack with a pattern at each reset, so the unused part still has it.
pub(crate) fn usage() -> (u32, u32) {
    let mut used = extent();
    while read_word(used.start) == Some(STACK_PAINT_VALUE) {
        used.start += size_of::<u32>();
    }
    (used.len() as u32, extent().len() as u32)
}
