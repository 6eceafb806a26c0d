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
use crate::port::{Board, Port};
use crate::radio::Radio;

/// The first word of memory that holds a started node.
const STARTED: u64 = u64::from_le_bytes(*b"LoRa-ICN");

/// The first time, in microseconds, that is refused. It is over 2,000 years, and leaves room for
/// arithmetic on times.
const END_OF_TIME: u64 = 1 << 56;

/// All the memory of one node. Its contents are private to the library, and include keys.
#[repr(C)]
pub struct Memory {
    /// Private.
    pub opaque: [u64; 1024],
    /// Private. Version 2 of the API added this field.
    pub opaque_2: [u64; 256],
}

const _: () = assert!(size_of::<Instance>() <= size_of::<Memory>());
const _: () = assert!(align_of::<Instance>() <= align_of::<Memory>());

/// The latest time, in microseconds, that a task has passed in.
#[derive(Clone, Copy, Default)]
pub(crate) struct Clock(u64);

impl Clock {
    /// Converts a time from C. Refuses a time that is before the latest one, or out of range.
    pub(crate) fn check(self, now_us: u64) -> Result<Instant, Error> {
        let is_sound = (self.0..END_OF_TIME).contains(&now_us);
        (is_sound.then_some(Instant::from_micros(now_us))).ok_or(Error::Time)
    }

    /// Checks a time as [`Self::check`] does, and records it as the latest.
    pub(crate) fn advance(&mut self, now_us: u64) -> Result<Instant, Error> {
        self.check(now_us).inspect(|_| self.0 = now_us)
    }
}

/// The part of a node that the core task's calls use.
pub(crate) struct Core {
    pub node: Node,
    pub clock: Clock,
    /// Whether the port has been given a flash operation, and has not yet reported its end.
    pub is_flashing: bool,
}

/// The part of a node that both tasks use, under the port's lock.
pub(crate) struct Link {
    pub mac: Device,
    pub clock: Clock,
    /// The operation that the port has been given and has not yet reported the end of, or `Sleep`
    /// if there is none.
    pub running: Radio,
}

/// The layout of a started node inside its caller's memory.
#[repr(C)]
pub(crate) struct Instance {
    mark: u64,
    is_busy: AtomicBool,
    port: Port,
    formats: Formats,
    link: UnsafeCell<Link>,
    core: UnsafeCell<Core>,
}

impl Instance {
    /// Marks the memory as holding no node. The memory may hold anything beforehand, even a busy
    /// flag that a reset left set.
    pub(crate) unsafe fn clear(memory: *mut Memory, size: usize) -> Result<(), Error> {
        pointer::check(memory)?;
        if size < size_of::<Memory>() {
            return Err(Error::TooSmall);
        }
        memory.cast::<u64>().write(0);
        Ok(())
    }

    /// Builds a node in the memory. The parts are built one after the other, so that they are never
    /// on the stack together.
    pub(crate) unsafe fn create(
        memory: *mut Memory,
        (port, formats): (&Port, &Formats),
        core: impl FnOnce() -> Result<Core, Error>,
        link: impl FnOnce() -> Link,
    ) -> Result<(), Error> {
        #[inline(never)]
        unsafe fn place<T>(
            cell: *mut UnsafeCell<T>,
            make: impl FnOnce() -> Result<T, Error>,
        ) -> Result<(), Error> {
            make().map(|value| cell.cast::<T>().write(value))
        }

        let it = memory.cast::<Self>();
        place(&raw mut (*it).core, core)?;
        place(&raw mut (*it).link, || Ok(link()))?;
        (&raw mut (*it).formats).write(formats.clone());
        (&raw mut (*it).port).write(*port);
        (&raw mut (*it).is_busy).write(AtomicBool::new(false));
        (&raw mut (*it).mark).write(STARTED);
        Ok(())
    }

    /// Returns the node in the memory, if one has been started there.
    unsafe fn of<'a>(memory: *mut Memory) -> Result<&'a Self, Error> {
        pointer::check(memory)?;
        match memory.cast::<u64>().read() {
            STARTED => Ok(&*memory.cast()),
            _ => Err(Error::NotStarted),
        }
    }

    /// Runs `call` while holding the busy flag. Fails if another call holds the flag.
    fn alone<R>(&self, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
        if self.is_busy.swap(true, Ordering::Acquire) {
            return Err(Error::Busy);
        }
        let result = call();
        self.is_busy.store(false, Ordering::Release);
        result
    }

    /// Runs `call` on the MAC while holding the port's lock. If the port has no lock, the caller
    /// must hold the busy flag.
    fn locked<R>(&self, call: impl FnOnce(&mut Link) -> R) -> R {
        self.port.run(self.port.lock);
        // SAFETY: the lock or the busy flag excludes every other call, as the module's comment
        // explains.
        let result = call(unsafe { &mut *self.link.get() });
        self.port.run(self.port.unlock);
        result
    }

    /// Runs the body of one of the core task's calls.
    pub(crate) unsafe fn with_core<R>(
        memory: *mut Memory,
        call: impl FnOnce(&mut Core, &mut Mac<'_>, &mut Board<'_>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let it = Self::of(memory)?;
        let board = &mut Board::new(&it.port, &it.formats);
        it.alone(|| call(&mut *it.core.get(), &mut Mac(it), board))
    }

    /// Runs the body of one of the radio task's calls.
    pub(crate) unsafe fn with_link<R>(
        memory: *mut Memory,
        call: impl FnOnce(&mut Link) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let it = Self::of(memory)?;
        match it.port.lock {
            Some(_) => it.locked(call),
            None => it.alone(|| it.locked(call)),
        }
    }
}

/// The core's access to the MAC, which takes the port's lock for each use.
pub(crate) struct Mac<'a>(&'a Instance);

impl Shared<Device> for Mac<'_> {
    fn with<R>(&mut self, call: impl FnOnce(&mut Device) -> R) -> R {
        self.0.locked(|link| call(&mut link.mac))
    }
}
