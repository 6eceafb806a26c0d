//! Short versions of routines that the compiler calls by itself. Those that come with Rust are
//! built for speed, and take 5 kB. The C library compiles this file too.

// Copying and filling (Arm run-time ABI, 4.3.4). A Cortex-M4 loads and stores words at any
// address, so one loop serves every alignment.
core::arch::global_asm!(
    ".section .text.memory, \"ax\"",
    ".macro entry names:vararg",
    ".irp name, \\names",
    ".global __aeabi_\\name",
    ".type __aeabi_\\name, %function",
    ".thumb_func",
    "__aeabi_\\name:",
    ".endr",
    ".endm",
    // (to, from, length): backwards if `to` lies inside the source, otherwise as a copy.
    "entry memmove, memmove4, memmove8",
    "    subs r3, r0, r1",
    "    cmp r3, r2",
    "    bhs 2f",
    "1:  subs r2, #1",
    "    ldrb r3, [r1, r2]",
    "    strb r3, [r0, r2]",
    "    bne 1b",
    "    bx lr",
    // (to, from, length): whole words, then the last bytes.
    "1:  ldr r3, [r1], #4",
    "    str r3, [r0], #4",
    "entry memcpy, memcpy4, memcpy8",
    "2:  subs r2, #4",
    "    bhs 1b",
    "    adds r2, #4",
    "    beq 4f",
    "3:  ldrb r3, [r1], #1",
    "    strb r3, [r0], #1",
    "    subs r2, #1",
    "    bne 3b",
    "4:  bx lr",
    // (to, length) and (to, length, value), in the same way.
    "entry memclr, memclr4, memclr8",
    "    movs r2, #0",
    "entry memset, memset4, memset8",
    "    bfi r2, r2, #8, #8",
    "    bfi r2, r2, #16, #16",
    "    b 2f",
    "1:  str r2, [r0], #4",
    "2:  subs r1, #4",
    "    bhs 1b",
    "    adds r1, #4",
    "    beq 4f",
    "3:  strb r2, [r0], #1",
    "    subs r1, #1",
    "    bne 3b",
    "4:  bx lr",
);

/// Every 64-bit division ends here.
#[unsafe(no_mangle)]
extern "C" fn __udivmoddi4(dividend: u64, divisor: u64, remainder: Option<&mut u64>) -> u64 {
    let (quotient, rest) = divide(dividend, divisor);
    if let Some(remainder) = remainder {
        *remainder = rest;
    }
    quotient
}

/// Long division, in which the processor's 32-bit division finds up to 32 bits at a time.
const fn divide(mut rest: u64, divisor: u64) -> (u64, u64) {
    let mut quotient = 0;
    while rest >= divisor && divisor != 0 {
        // The dividend's top 32 bits over the divisor's top 16, rounded up, never guess too high.
        let dividend_shift = 32u32.saturating_sub(rest.leading_zeros());
        let divisor_shift = 48u32.saturating_sub(divisor.leading_zeros());
        let top = (divisor >> divisor_shift) as u32 + (divisor_shift > 0) as u32;
        let Some(guess) = ((rest >> dividend_shift) as u32).checked_div(top) else {
            break;
        };
        let guess = ((guess as u64) << dividend_shift) >> divisor_shift;
        let guess = if guess == 0 { 1 } else { guess };
        quotient += guess;
        rest -= guess * divisor;
    }
    (quotient, rest)
}

// The compiler checks it against its own division, for operands of every pair of lengths.
const _: () = {
    let patterns = [u64::MAX, 1 << 63, 0x9E37_79B9_7F4A_7C15];
    let mut case = 0;
    while case < 64 * 64 * 3 {
        let dividend = patterns[case % 3] >> (case / 3 % 64);
        let divisor = patterns[case / 7 % 3] >> (case / 3 / 64);
        let (quotient, rest) = divide(dividend, divisor);
        assert!(quotient == dividend / divisor && rest == dividend % divisor);
        case += 1;
    }
};
