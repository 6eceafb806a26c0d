//! A ring of records in NOR flash that survives power cuts. It does not know what they mean.
#![no_std]

mod flash;

pub use flash::{Flash, FlashOp, PAGE_SIZE, WORD_SIZE};
