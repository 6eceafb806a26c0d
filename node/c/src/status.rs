//! What a node tells of itself.

use core::ffi::c_char;

use dsme_lora::radio::Shared;

use crate::error::{Error, code, refusal_code};
use crate::instance::{Instance, Memory};
use crate::pointer;

#[repr(C)]
pub enum State {
    /// It follows no gateway's beacons.
    Searching = 0,
    Joining = 1,
    Registered = 2,
}

#[repr(C)]
pub struct Status {
    pub size: u32,
    /// A lora_icn_state.
    pub state: u32,
    /// For lora_icn_describe(): why a gateway last refused the node, or 0 once one has accepted it.
    pub refusal: i32,
    /// Readings that no gateway has acknowledged.
    pub backlog: u32,
    /// Unix time at `now_us`, to within 0.4 s, or 0 if it is not known.
    pub utc_us: u64,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_get_status(
    node: *mut Memory,
    now_us: u64,
    status: *mut Status,
) -> i32 {
    let make = || {
        Instance::with_core(node, |core, mac, _| {
            let (now, status) = (core.clock.check(now_us)?, core.node.status());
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
    code(|| pointer::fill(status, make))
}

/// Gives the name and value of a counter, such as "mac.late". Count `index` up from 0 until
/// LORA_ICN_ERROR_ARGUMENT: a counter's index may differ between releases.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_get_counter(
    node: *mut Memory,
    index: u32,
    name: *mut c_char,
    capacity: usize,
    value: *mut u32,
) -> i32 {
    code(|| {
        pointer::check(value)?;
        Instance::with_core(node, |core, mac, _| {
            let own = core.node.counters().named().map(|it| ("node", it));
            let link = mac.with(|mac| mac.counters()).named().map(|it| ("mac", it));
            let found = own.chain(link).nth(index as usize);
            let (part, (counter, count)) = found.ok_or(Error::Argument)?;
            value.write(count);
            pointer::print(name, capacity, format_args!("{part}.{counter}"))
        })
    })
}
