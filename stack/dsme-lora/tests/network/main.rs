//! Whole networks on virtual time: a coordinator and its devices, joined in memory.

mod accesses;
mod air;
mod duty;
mod faults;
mod joining;
mod leases;
mod network;
mod regions;
