//! A node placed in its caller's memory, and the rules that keep calls from overlapping.
//!
//! The node has two mutable parts. The core is guarded by a busy flag, which admits one call at a
//! time. The MAC is guarded by the port's lock; if the port has no lock, the radio's calls take the
//! busy flag too. So two calls never have the same part at once, even if C misuses the API.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, Ordering};

use dsme_lora::Device;
use dsme_lora::radio::Shared;
use lora_icn_node::Node;
use micros::Instant;

use crate::config::Formats;
use crate::error::Error;
use crate::pointer;
use crate::port::{CallbackPlatform, Port};
use crate::radio_types::RadioOpKind;

/// The first word of memory that holds a started node.
const MAGIC: u64 = u64::from_le_bytes(*b"LoRa-ICN");

/// The first time, in microseconds, that is refused. It is over 2,000 years, and leaves room for
/// arithmetic on times.
const TIME_LIMIT: u64 = 1 << 56;

/// All the memory of one node. Its contents are private to the library, and include keys.
#[repr(C)]
pub struct NodeMemory {
    /// Private.
    pub opaque: [u64; 1024],
    /// Private. Version 2 of the API added this field.
    pub opaque_2: [u64; 256],
}

const _: () = assert!(size_of::<Instance>() <= size_of::<NodeMemory>());
const _: () = assert!(align_of::<Instance>() <= align_of::<NodeMemory>());

/// The latest time, in microseconds, that a task has passed in.
#[derive(Clone, Copy, Default)]
pub(crate) struct LatestTime(u64);

impl LatestTime {
    /// Converts a time from C. Refuses a time that is before the latest one, or out of range.
    pub(crate) fn check(self, now_us: u64) -> Result<Instant, Error> {
        let is_valid = (self.0..TIME_LIMIT).contains(&now_us);
        (is_valid.then_some(Instant::from_micros(now_us))).ok_or(Error::Time)
    }

    /// Checks a time as [`Self::check`] does, and records it as the latest.
    pub(crate) fn advance(&mut self, now_us: u64) -> Result<Instant, Error> {
        self.check(now_us).inspect(|_| self.0 = now_us)
    }
}

/// The part of a node that the core task's calls use.
pub(crate) struct CoreState {
    pub(crate) node: Node,
    pub(crate) latest_time: LatestTime,
    /// Whether the port has been given a flash operation, and has not yet reported its end.
    pub(crate) is_flashing: bool,
}

/// The part of a node that both tasks use, under the port's lock.
pub(crate) struct MacState {
    pub(crate) mac: Device,
    pub(crate) latest_time: LatestTime,
    /// The operation that the port has been given and has not yet reported the end of, or `Sleep`
    /// if there is none.
    pub(crate) running: RadioOpKind,
}

/// The layout of a started node inside its caller's memory.
#[repr(C)]
pub(crate) struct Instance {
    magic: u64,
    is_busy: AtomicBool,
    port: Port,
    formats: Formats,
    mac_state: UnsafeCell<MacState>,
    core: UnsafeCell<CoreState>,
}

impl Instance {
    /// Marks the memory as holding no node. The memory may hold anything beforehand, even a busy
    /// flag that a reset left set.
    pub(crate) unsafe fn clear(memory: *mut NodeMemory, size: usize) -> Result<(), Error> {
        pointer::check(memory)?;
        if size < size_of::<NodeMemory>() {
            return Err(Error::TooSmall);
        }
        memory.cast::<u64>().write(0);
        Ok(())
    }

    /// Builds a node in the memory. The parts are built one after the other, so that they are never
    /// on the stack together.
    pub(crate) unsafe fn create(
        memory: *mut NodeMemory,
        (port, formats): (&Port, &Formats),
        core: impl FnOnce() -> Result<CoreState, Error>,
        mac_state: impl FnOnce() -> MacState,
    ) -> Result<(), Error> {
        #[inline(never)]
        unsafe fn build_in_place<T>(
            cell: *mut UnsafeCell<T>,
            make: impl FnOnce() -> Result<T, Error>,
        ) -> Result<(), Error> {
            make().map(|value| cell.cast::<T>().write(value))
        }

        let instance = memory.cast::<Self>();
        build_in_place(&raw mut (*instance).core, core)?;
        build_in_place(&raw mut (*instance).mac_state, || Ok(mac_state()))?;
        (&raw mut (*instance).formats).write(formats.clone());
        (&raw mut (*instance).port).write(*port);
        (&raw mut (*instance).is_busy).write(AtomicBool::new(false));
        (&raw mut (*instance).magic).write(MAGIC);
        Ok(())
    }

    /// Returns the node in the memory, if one has been started there.
    unsafe fn from_memory<'a>(memory: *mut NodeMemory) -> Result<&'a Self, Error> {
        pointer::check(memory)?;
        match memory.cast::<u64>().read() {
            MAGIC => Ok(&*memory.cast()),
            _ => Err(Error::NotStarted),
        }
    }

    /// Runs `call` while holding the busy flag. Fails if another call holds the flag.
    fn exclusively<R>(&self, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
        if self.is_busy.swap(true, Ordering::Acquire) {
            return Err(Error::Busy);
        }
        let result = call();
        self.is_busy.store(false, Ordering::Release);
        result
    }

    /// Runs `call` on the MAC while holding the port's lock. If the port has no lock, the caller
    /// must hold the busy flag.
    fn with_lock<R>(&self, call: impl FnOnce(&mut MacState) -> R) -> R {
        self.port.run(self.port.lock);
        // SAFETY: the lock or the busy flag excludes every other call, as the module's comment
        // explains.
        let result = call(unsafe { &mut *self.mac_state.get() });
        self.port.run(self.port.unlock);
        result
    }

    /// Runs the body of one of the core task's calls.
    pub(crate) unsafe fn with_core<R>(
        memory: *mut NodeMemory,
        call: impl FnOnce(
            &mut CoreState,
            &mut MacHandle<'_>,
            &mut CallbackPlatform<'_>,
        ) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let instance = Self::from_memory(memory)?;
        let platform = &mut CallbackPlatform::new(&instance.port, &instance.formats);
        instance.exclusively(|| {
            call(
                &mut *instance.core.get(),
                &mut MacHandle(instance),
                platform,
            )
        })
    }

    /// Runs the body of one of the radio task's calls.
    pub(crate) unsafe fn with_mac<R>(
        memory: *mut NodeMemory,
        call: impl FnOnce(&mut MacState) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let instance = Self::from_memory(memory)?;
        match instance.port.lock {
            Some(_) => instance.with_lock(call),
            None => instance.exclusively(|| instance.with_lock(call)),
        }
    }
}

/// The core's access to the MAC, which takes the port's lock for each use.
pub(crate) struct MacHandle<'a>(&'a Instance);

impl Shared<Device> for MacHandle<'_> {
    fn with<R>(&mut self, call: impl FnOnce(&mut Device) -> R) -> R {
        self.0.with_lock(|mac_state| call(&mut mac_state.mac))
    }
}
