//! The callbacks that C supplies, and the adapter that presents them to the node core.

use core::ffi::{c_char, c_void};

use icn_dsme::{Format, Label};
use journal::flash::Flash;
use lora_icn_node::{CallError, Sensor, SensorError};

use crate::config::Formats;
use crate::crypto::CRYPTO;
use crate::error::Error;
use crate::event::{self, Event};

/// The largest flash region, in pages. It is more than any published file needs, and keeps offsets
/// within 32 bits.
const MAX_PAGES: u32 = 1024;

/// The callbacks through which a node uses its board and its application. lora_icn_start() copies
/// the struct. No callback may call a function that takes the node. Callbacks that are not marked
/// as required may be NULL.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Port {
    /// Set this to sizeof(lora_icn_port).
    pub size: u32,
    /// The size of the node's flash region: 3 to 1024 pages of LORA_ICN_PAGE_SIZE bytes, and the
    /// same at every start. The first 64 pages hold the log, and any others hold published files.
    pub flash_pages: u32,
    /// Passed unchanged to every callback except `aes`.
    pub context: *mut c_void,
    /// Required. Reads `length` bytes at `offset` from the start of the flash region. A read never
    /// crosses the end of a page.
    pub flash_read: Option<
        unsafe extern "C" fn(context: *mut c_void, offset: u32, bytes: *mut u8, length: usize),
    >,
    /// Required. Fills `bytes` with unpredictable values, which differ between boots and between
    /// boards.
    pub random: Option<unsafe extern "C" fn(context: *mut c_void, bytes: *mut u8, length: usize)>,
    /// Required if there are streams. Writes one value of the stream with index `stream`, and
    /// returns its length, from 1 to `capacity`, which is the stream's value_size. Any other result
    /// means that the sensor failed.
    pub sample: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            stream: u32,
            value: *mut u8,
            capacity: usize,
        ) -> i32,
    >,
    /// Receives each of the node's events.
    pub event: Option<unsafe extern "C" fn(context: *mut c_void, event: *const Event)>,
    /// Runs a method for `lora-icn call`, at most once for each command. `argument` has `length`
    /// bytes and no NUL. Returns the length of what it wrote to `result`, or LORA_ICN_ERROR_METHOD
    /// for an unknown method, LORA_ICN_ERROR_ARGUMENT for a bad argument, or -1 if the method
    /// failed.
    pub call: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            method: *const c_char,
            argument: *const u8,
            length: usize,
            result: *mut u8,
            capacity: usize,
        ) -> i32,
    >,
    /// Returns the supply voltage in millivolts for health reports, or 0 if it is not known.
    pub supply_mv: Option<unsafe extern "C" fn(context: *mut c_void) -> u16>,
    /// Takes the lock that guards the MAC. Give both `lock` and `unlock`, or neither. With them, a
    /// separate task may make the radio's calls. The lock is never taken recursively, and `aes` is
    /// the only callback that runs while it is held.
    pub lock: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Releases the lock.
    pub unlock: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Encrypts the 16 bytes of `block` in place with AES-128, for the frames' security. The
    /// pointers may be unaligned. If this is NULL the library uses its own AES, which is much
    /// slower.
    pub aes: Option<unsafe extern "C" fn(key: *const u8, block: *mut u8)>,
}

impl Port {
    /// Checks that the required callbacks are set, and that the flash region is not too large.
    pub(crate) fn check(&self, has_streams: bool) -> Result<(), Error> {
        let is_complete = self.flash_read.is_some()
            && self.random.is_some()
            && (self.sample.is_some() || !has_streams)
            && self.lock.is_some() == self.unlock.is_some();
        match (is_complete, self.flash_pages) {
            (false, _) => Err(Error::Null),
            (_, ..=MAX_PAGES) => Ok(()),
            _ => Err(Error::Argument),
        }
    }

    /// Returns the port's AES function, or the library's own if the port has none.
    pub(crate) fn aes(&self) -> dsme_lora::Aes {
        type CAes = unsafe extern "C" fn(*const u8, *mut u8);
        // SAFETY: references to arrays are passed as pointers to their first bytes.
        let adapt = |aes| unsafe { core::mem::transmute::<CAes, dsme_lora::Aes>(aes) };
        self.aes.map_or(dsme_lora::software_aes, adapt)
    }

    /// Runs `lock` or `unlock`, if it is set.
    pub(crate) fn run(&self, callback: Option<unsafe extern "C" fn(*mut c_void)>) {
        if let Some(callback) = callback {
            // SAFETY: the caller of `lora_icn_start` vouches for its callbacks.
            unsafe { callback(self.context) }
        }
    }
}

/// Presents C's callbacks to the node core as its platform, its flash and its sensors.
///
/// Calling the callbacks is sound because the caller of `lora_icn_start` vouches for them, and each
/// buffer is passed with its true length.
pub(crate) struct CallbackPlatform<'a> {
    port: &'a Port,
    formats: &'a Formats,
    /// The stream that [`Sensor`] calls refer to: the last one whose sensor the core asked for.
    stream: usize,
}

impl<'a> CallbackPlatform<'a> {
    pub(crate) fn new(port: &'a Port, formats: &'a Formats) -> Self {
        Self {
            port,
            formats,
            stream: 0,
        }
    }
}

impl Flash for CallbackPlatform<'_> {
    fn pages(&self) -> u32 {
        self.port.flash_pages
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        if let Some(read) = self.port.flash_read {
            unsafe { read(self.port.context, offset, buffer.as_mut_ptr(), buffer.len()) }
        }
    }
}

impl Sensor for CallbackPlatform<'_> {
    fn format(&self) -> Format {
        self.formats.get(self.stream).copied().unwrap_or_default()
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        let (sample, stream) = (self.port.sample.ok_or(SensorError)?, self.stream as u32);
        let length = unsafe { sample(self.port.context, stream, value.as_mut_ptr(), value.len()) };
        let length = usize::try_from(length).ok();
        (length.filter(|length| (1..=value.len()).contains(length))).ok_or(SensorError)
    }
}

impl lora_icn_node::Platform for CallbackPlatform<'_> {
    fn sensor(&mut self, stream: usize) -> &mut dyn Sensor {
        self.stream = stream;
        self
    }

    fn supply_mv(&mut self) -> Option<u16> {
        let supply = unsafe { self.port.supply_mv?(self.port.context) };
        (supply > 0).then_some(supply)
    }

    fn random(&mut self) -> u64 {
        let mut bytes = [0; 8];
        if let Some(random) = self.port.random {
            unsafe { random(self.port.context, bytes.as_mut_ptr(), bytes.len()) }
        }
        u64::from_le_bytes(bytes)
    }

    fn crypto(&self) -> &dyn trust::Crypto {
        &CRYPTO
    }

    fn handle_event(&mut self, event: lora_icn_node::Event<'_>) {
        if let Some(deliver) = self.port.event {
            event::translate(event, |event| unsafe { deliver(self.port.context, event) });
        }
    }

    fn call_method(
        &mut self,
        method: &str,
        argument: &[u8],
        result: &mut [u8],
    ) -> Result<usize, CallError> {
        let call = self.port.call.ok_or(CallError::UnknownMethod)?;
        let mut name = [0; Label::MAX_LEN + 1];
        let room = name[..Label::MAX_LEN].get_mut(..method.len());
        (room.ok_or(CallError::UnknownMethod)?).copy_from_slice(method.as_bytes());
        let code = unsafe {
            call(
                self.port.context,
                name.as_ptr().cast(),
                argument.as_ptr(),
                argument.len(),
                result.as_mut_ptr(),
                result.len(),
            )
        };
        match usize::try_from(code) {
            Ok(length) if length <= result.len() => Ok(length),
            _ if code == Error::Method as i32 => Err(CallError::UnknownMethod),
            _ if code == Error::Argument as i32 => Err(CallError::BadArgument),
            _ => Err(CallError::Failed),
        }
    }
}
