//! The stack's high-water mark. cortex-m-rt paints the stack at each reset.

use cortex_m_rt::STACK_PAINT_VALUE;

unsafe extern "C" {
    static _stack_end: u32;
    static _stack_start: u32;
}

/// The most bytes ever used, and the bytes reserved.
pub(crate) fn usage() -> (u32, u32) {
    let (bottom, top) = (
        (&raw const _stack_end).addr(),
        (&raw const _stack_start).addr(),
    );
    let is_used = |&address: &usize| {
        let word = core::ptr::with_exposed_provenance::<u32>(address);
        // SAFETY: the word is aligned and in RAM, and the search stops at the first one in use.
        unsafe { word.read_volatile() != STACK_PAINT_VALUE }
    };
    let lowest = (bottom..top).step_by(4).find(is_used).unwrap_or(top);
    ((top - lowest) as u32, (top - bottom) as u32)
}
