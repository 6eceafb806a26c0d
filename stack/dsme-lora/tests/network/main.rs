//! Whole networks on virtual time: a coordinator and its devices, connected in memory.

mod air;
mod allocations;
mod channel_access;
mod duty;
mod faults;
mod joining;
mod network;
mod regions;
