//! The calls that start and run the node core.

use core::ffi::c_char;

use dsme_lora::{Device, DeviceConfig, region};
use lora_icn_node::{Node, Platform as _};
use micros::Duration;
use ndn::NameBuf;

use crate::config::{self, Config};
use crate::error::{Error, to_code};
use crate::instance::{CoreState, Instance, LatestTime, MacState, NodeMemory};
use crate::pointer;
use crate::port::{CallbackPlatform, Port};
use crate::radio_types::RadioOpKind;

/// Starts a node in `node_size` bytes of memory, which may hold anything, and reads its log from
/// flash. `reset_cause` is a lora_icn_reset value. Call lora_icn_poll() next.
///
/// Any node that was in the memory is discarded, as by a power cut, even if this call fails. No
/// call or operation of that node may be under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_start(
    node: *mut NodeMemory,
    node_size: usize,
    config: *const Config,
    port: *const Port,
    reset_cause: u32,
    now_us: u64,
) -> i32 {
    to_code(|| {
        Instance::clear(node, node_size)?;
        let (config, port) = (pointer::read(config)?, pointer::read(port)?);
        port.check(config.stream_count > 0)?;
        let mut latest_time = LatestTime::default();
        let now = latest_time.advance(now_us)?;
        let cause = config::reset_cause(reset_cause)?;
        let spreading_factor = config.spreading_factor()?;
        let (settings, formats, public) = config.settings()?;
        let platform = &mut CallbackPlatform::new(&port, &formats);
        let mac = DeviceConfig {
            address: public.identity().address(),
            spreading_factor,
            params: settings.profile.mac,
            seed: platform.random(),
            secured: settings.profile.secured,
            aes: port.aes(),
        };
        let core = || {
            Ok(CoreState {
                node: Node::new(settings, cause, platform, now)?,
                latest_time,
                is_flashing: false,
            })
        };
        let mac_state = || MacState {
            mac: Device::in_region(mac, region::DEFAULT, now),
            latest_time,
            running: RadioOpKind::Sleep,
        };
        Instance::create(node, (&port, &formats), core, mac_state)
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
    node: *mut NodeMemory,
    now_us: u64,
    deadline_us: *mut u64,
) -> i32 {
    to_code(|| {
        pointer::check(deadline_us)?;
        Instance::with_core(node, |core, mac, platform| {
            let now = core.latest_time.advance(now_us)?;
            deadline_us.write(core.node.poll(now, mac, platform).as_micros());
            Ok(())
        })
    })
}

/// Starts to fetch a name, such as "/farm/n2/temp/latest", and keeps trying for `lifetime_ms`,
/// which must be at least 1. One fetch can be under way at a time. It ends with the event
/// LORA_ICN_ON_FETCHED or LORA_ICN_ON_UNANSWERED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_fetch(
    node: *mut NodeMemory,
    now_us: u64,
    name: *const c_char,
    lifetime_ms: u32,
) -> i32 {
    to_code(|| {
        let name: NameBuf = pointer::parse(name, Error::Name)?;
        let lifetime = match (name.as_name().is_empty(), lifetime_ms) {
            (true, _) => return Err(Error::Name),
            (_, 0) => return Err(Error::Argument),
            _ => Duration::from_millis(lifetime_ms.into()),
        };
        Instance::with_core(node, |core, mac, platform| {
            let now = core.latest_time.check(now_us)?;
            let started = core
                .node
                .fetch(now, name.as_name(), lifetime, mac, platform);
            started.or(Err(Error::Fetching))
        })
    })
}

/// Stops sampling, and releases the node's slots and its name. Keep running the node afterwards: it
/// informs the gateway, and is then silent until its next start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_leave(node: *mut NodeMemory) -> i32 {
    to_code(|| {
        Instance::with_core(node, |core, mac, _| {
            core.node.leave(mac);
            Ok(())
        })
    })
}
