//! A node in its caller's memory, and who may use which part of it when.
//!
//! A flag admits one core call at a time. The MAC is under the port's lock; if there is none, the
//! radio's calls take the flag too. So no misuse can give two calls the same part.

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

/// What a started node begins with.
const STARTED: u64 = u64::from_le_bytes(*b"LoRa-ICN");

/// Over 2,000 years, which leaves the clock's arithmetic its headroom.
const END_OF_TIME: u64 = 1 << 56;

/// All of a node's memory. Its contents are private, and include keys.
#[repr(C)]
pub struct Memory {
    pub opaque: [u64; 1024],
    /// Added by version 2 of the API.
    pub opaque_2: [u64; 256],
}

const _: () = assert!(size_of::<Instance>() <= size_of::<Memory>());
const _: () = assert!(align_of::<Instance>() <= align_of::<Memory>());

/// The latest time that a task has given.
#[derive(Clone, Copy, Default)]
pub(crate) struct Clock(u64);

impl Clock {
    /// Refuses a time that no sound clock shows after the last.
    pub(crate) fn check(self, now_us: u64) -> Result<Instant, Error> {
        let is_sound = (self.0..END_OF_TIME).contains(&now_us);
        (is_sound.then_some(Instant::from_micros(now_us))).ok_or(Error::Time)
    }

    pub(crate) fn advance(&mut self, now_us: u64) -> Result<Instant, Error> {
        self.check(now_us).inspect(|_| self.0 = now_us)
    }
}

pub(crate) struct Core {
    pub node: Node,
    pub clock: Clock,
    /// Whether the port has been handed a flash operation, and has not reported its end.
    pub is_flashing: bool,
}

pub(crate) struct Link {
    pub mac: Device,
    pub clock: Clock,
    /// `Sleep` unless the port has been handed an operation, and has not reported its end.
    pub running: Radio,
}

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
    /// Stops whatever node is in the memory. That may hold anything, even a flag that a reset left set.
    pub(crate) unsafe fn clear(memory: *mut Memory, size: usize) -> Result<(), Error> {
        pointer::check(memory)?;
        if size < size_of::<Memory>() {
            return Err(Error::TooSmall);
        }
        memory.cast::<u64>().write(0);
        Ok(())
    }

    /// Builds the parts in turn, so that they are never on the stack together.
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

    unsafe fn of<'a>(memory: *mut Memory) -> Result<&'a Self, Error> {
        pointer::check(memory)?;
        match memory.cast::<u64>().read() {
            STARTED => Ok(&*memory.cast()),
            _ => Err(Error::NotStarted),
        }
    }

    fn alone<R>(&self, call: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
        if self.is_busy.swap(true, Ordering::Acquire) {
            return Err(Error::Busy);
        }
        let result = call();
        self.is_busy.store(false, Ordering::Release);
        result
    }

    /// Without a lock, only for the holder of the flag.
    fn locked<R>(&self, call: impl FnOnce(&mut Link) -> R) -> R {
        self.port.run(self.port.lock);
        // SAFETY: see the top of this file.
        let result = call(unsafe { &mut *self.link.get() });
        self.port.run(self.port.unlock);
        result
    }

    pub(crate) unsafe fn with_core<R>(
        memory: *mut Memory,
        call: impl FnOnce(&mut Core, &mut Mac<'_>, &mut Board<'_>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let it = Self::of(memory)?;
        let board = &mut Board::new(&it.port, &it.formats);
        it.alone(|| call(&mut *it.core.get(), &mut Mac(it), board))
    }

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

/// The MAC, as a core call reaches it.
pub(crate) struct Mac<'a>(&'a Instance);

impl Shared<Device> for Mac<'_> {
    fn with<R>(&mut self, call: impl FnOnce(&mut Device) -> R) -> R {
        self.0.locked(|link| call(&mut link.mac))
    }
}
