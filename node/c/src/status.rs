//! The calls that read a node's status and counters.

use core::ffi::c_char;

use dsme_lora::radio::Shared;

use crate::error::{Error, refusal_code, to_code};
use crate::instance::{Instance, NodeMemory};
use crate::pointer;

/// How far a node has come in joining a gateway.
#[repr(C)]
pub enum State {
    /// The node is not synchronised to any gateway's beacons.
    Searching = 0,
    /// The node is synchronised, but not yet registered.
    Joining = 1,
    /// A gateway has accepted the node's registration.
    Registered = 2,
}

/// A node's status, as lora_icn_get_status() gives it.
#[repr(C)]
pub struct Status {
    /// Set this to sizeof(lora_icn_status).
    pub size: u32,
    /// A lora_icn_state value.
    pub state: u32,
    /// Why a gateway last refused the node, as a code for lora_icn_describe(). It is 0 once a
    /// gateway has accepted the node.
    pub refusal: i32,
    /// The number of readings that no gateway has acknowledged yet.
    pub backlog: u32,
    /// Unix time in microseconds at `now_us`, to within 0.4 s, or 0 if it is not known.
    pub utc_us: u64,
}

/// Fills `status` with the node's status at `now_us`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_get_status(
    node: *mut NodeMemory,
    now_us: u64,
    status: *mut Status,
) -> i32 {
    let make = || {
        Instance::with_core(node, |core, mac, _| {
            let (now, status) = (core.latest_time.check(now_us)?, core.node.status());
            let (is_synchronised, utc) = mac.with(|mac| (mac.is_synchronised(), mac.utc(now)));
            let state = match is_synchronised {
                false => State::Searching,
                true if status.registered => State::Registered,
                true => State::Joining,
            };
            Ok(Status {
                size: 0,
                state: state as u32,
                refusal: status.refusal.map_or(0, refusal_code),
                backlog: status.backlog,
                utc_us: utc.unwrap_or(0),
            })
        })
    };
    to_code(|| pointer::fill(status, make))
}

/// Gives the name and the value of one counter, such as "mac.late". To list them all, count `index`
/// up from 0 until the result is LORA_ICN_ERROR_ARGUMENT. A counter's index may differ between
/// releases.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_get_counter(
    node: *mut NodeMemory,
    index: u32,
    name: *mut c_char,
    capacity: usize,
    value: *mut u32,
) -> i32 {
    to_code(|| {
        pointer::check(value)?;
        Instance::with_core(node, |core, mac, _| {
            let node_counters = core
                .node
                .counters()
                .named()
                .map(|counter| ("node", counter));
            let mac_counters = mac
                .with(|mac| mac.counters())
                .named()
                .map(|counter| ("mac", counter));
            let found = node_counters.chain(mac_counters).nth(index as usize);
            let (part, (counter, count)) = found.ok_or(Error::Argument)?;
            value.write(count);
            pointer::print(name, capacity, format_args!("{part}.{counter}"))
        })
    })
}
