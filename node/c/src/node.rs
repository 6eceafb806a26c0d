//! The calls that start and run the node core.

use core::ffi::c_char;

use dsme_lora::{Device, DeviceConfig};
use lora_icn_node::{Node, Port as _};
use micros::Duration;
use ndn::NameBuf;

use crate::config::{self, Config};
use crate::error::{Error, code};
use crate::instance::{Clock, Core, Instance, Link, Memory};
use crate::pointer;
use crate::port::{Board, Port};
use crate::radio::Radio;

/// Starts a node in `node_size` bytes of memory, which may hold anything, and reads its log from
/// flash. `reset_cause` is a lora_icn_reset value. Call lora_icn_poll() next.
///
/// Any node that was in the memory is discarded, as by a power cut, even if this call fails. No
/// call or operation of that node may be under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_start(
    node: *mut Memory,
    node_size: usize,
    config: *const Config,
    port: *const Port,
    reset_cause: u32,
    now_us: u64,
) -> i32 {
    code(|| {
        Instance::clear(node, node_size)?;
        let (config, port) = (pointer::read(config)?, pointer::read(port)?);
        port.check(config.stream_count > 0)?;
        let mut clock = Clock::default();
        let now = clock.advance(now_us)?;
        let cause = config::reset_cause(reset_cause)?;
        let spreading_factor = config.spreading_factor()?;
        let (settings, formats, public) = config.settings()?;
        let board = &mut Board::new(&port, &formats);
        let mac = DeviceConfig {
            address: public.identity().address(),
            spreading_factor,
            params: settings.profile.mac,
            seed: board.random(),
            secured: settings.profile.secured,
            aes: port.aes(),
        };
        let core = || {
            Ok(Core {
                node: Node::new(settings, cause, board, now)?,
                clock,
                is_flashing: false,
            })
        };
        let link = || Link {
            mac: Device::new(mac, now),
            clock,
            running: Radio::Sleep,
        };
        Instance::create(node, (&port, &formats), core, link)
    })
}

/// Does the node's work that is due, and sets `deadline_us` to the time of the next poll, or to
/// UINT64_MAX if none is needed.
///
/// Poll sooner on LORA_ICN_WANTS_POLL, and after lora_icn_flash_done(), lora_icn_fetch() and
/// lora_icn_leave(). After each poll, call lora_icn_flash_next() and lora_icn_pending(), and
/// lora_icn_radio_next() if the radio is asleep.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_poll(
    node: *mut Memory,
    now_us: u64,
    deadline_us: *mut u64,
) -> i32 {
    code(|| {
        pointer::check(deadline_us)?;
        Instance::with_core(node, |core, mac, board| {
            let now = core.clock.advance(now_us)?;
            deadline_us.write(core.node.poll(now, mac, board).as_micros());
            Ok(())
        })
    })
}

/// Starts to fetch a name, such as "/farm/n2/temp/latest", and keeps trying for `lifetime_ms`,
/// which must be at least 1. One fetch can be under way at a time. It ends with the event
/// LORA_ICN_ON_FETCHED or LORA_ICN_ON_UNANSWERED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_fetch(
    node: *mut Memory,
    now_us: u64,
    name: *const c_char,
    lifetime_ms: u32,
) -> i32 {
    code(|| {
        let name: NameBuf = pointer::parse(name, Error::Name)?;
        let lifetime = match (name.as_name().is_empty(), lifetime_ms) {
            (true, _) => return Err(Error::Name),
            (_, 0) => return Err(Error::Argument),
            _ => Duration::from_millis(lifetime_ms.into()),
        };
        Instance::with_core(node, |core, mac, board| {
            let now = core.clock.check(now_us)?;
            (core.node.fetch(now, name.as_name(), lifetime, mac, board)).or(Err(Error::Fetching))
        })
    })
}

/// Stops sampling, and releases the node's slots and its name. Keep running the node afterwards: it
/// informs the gateway, and is then silent until its next start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_leave(node: *mut Memory) -> i32 {
    code(|| {
        Instance::with_core(node, |core, mac, _| {
            core.node.leave(mac);
            Ok(())
        })
    })
}
