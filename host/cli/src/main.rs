//! The lora-icn command.
fn main() {}
