//! Tests of the crate's public API. They form one binary, to keep linking cheap.

mod air;
mod common;
mod wire;
