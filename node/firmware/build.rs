//! Reserves the stack. The shell's `status` shows how much of it has been used.

fn main() {
    println!("cargo::rustc-link-arg=--defsym=STACK_BYTES=11648");
}
