//! The stack's high-water mark. cortex-m-rt paints the stack at each reset.

use cortex_m_rt::STACK_PAINT_VALUE;

unsafe extern "C" {
    static _stack_end: u32;
    static _stack_start: u32;
}

fn extent() -> core::ops::Range<usize> {
    (&raw const _stack_end).addr()..(&raw const _stack_start).addr()
}

/// The word at `address`, if that is one of the stack's.
pub(crate) fn word(address: usize) -> Option<u32> {
    let word = core::ptr::with_exposed_provenance::<u32>(address);
    // SAFETY: the word is aligned and in RAM, and any bits are a valid value.
    (word.is_aligned() && extent().contains(&address)).then(|| unsafe { word.read_volatile() })
}

/// The most bytes ever used, and the bytes reserved.
pub(crate) fn usage() -> (u32, u32) {
    let mut used = extent();
    while word(used.start) == Some(STACK_PAINT_VALUE) {
        used.start += size_of::<u32>();
    }
    (used.len() as u32, extent().len() as u32)
}
