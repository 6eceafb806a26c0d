//! The configuration that C passes to `lora_icn_start`, and the node's key.

use core::ffi::c_char;

use icn_dsme::{Kind, MAX_STREAMS, ResetCause};
use lora_icn_node::Settings;
use micros::Duration;
use trust::{Credentials, Crypto, PublicKey, SecretKey};

use crate::crypto::CRYPTO;
use crate::error::{Error, to_code};
use crate::pointer;

/// The length of a secret key, in bytes.
pub const LORA_ICN_KEY_SIZE: usize = 32;

/// When a stream is sampled.
#[repr(C)]
pub enum Mode {
    /// The node samples at each interval and sends the reading unasked.
    Push = 0,
    /// The node samples when a consumer asks for a reading.
    Pull = 1,
}

/// How the bytes of a stream's values are to be read.
#[repr(C)]
pub enum Format {
    /// Bytes with no stated meaning.
    Bytes = 0,
    /// UTF-8 text, without a NUL.
    Text = 1,
    /// An unsigned big-endian integer of 1 to 8 bytes.
    Unsigned = 2,
    /// A big-endian integer of 1 to 8 bytes, in two's complement.
    Signed = 3,
}

/// The cause of the board's last reset, which the node includes in its health reports.
#[repr(C)]
pub enum Reset {
    /// The cause is not known.
    Unknown = 0,
    /// The power was switched on.
    PowerOn = 1,
    /// The reset pin was asserted.
    Pin = 2,
    /// The watchdog expired.
    Watchdog = 3,
    /// The firmware asked for the reset.
    Software = 4,
    /// The firmware crashed.
    Panic = 5,
    /// The processor locked up.
    Lockup = 6,
}

/// One series of readings, named `/<site>/<node>/<name>/<n>`. If the name, format, scale or unit
/// changes between starts, older readings are still delivered as they were sampled.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Stream {
    /// Set this to sizeof(lora_icn_stream).
    pub size: u32,
    /// A lora_icn_mode value.
    pub mode: u32,
    /// The stream's name. It follows the rules for a node's name, and must not be "health".
    pub name: *const c_char,
    /// The unit of the values, in up to 12 bytes of UTF-8, or NULL for none.
    pub unit: *const c_char,
    /// The time between samples, or in pull mode the expected time between requests. At least 1.
    pub interval_ms: u32,
    /// Each sample is taken up to this much earlier or later, at random. At most interval_ms.
    pub jitter_ms: u32,
    /// The length of the longest value: 1 to 1024 bytes, and at most 8 for an integer.
    pub value_size: u32,
    /// A lora_icn_format value.
    pub format: u16,
    /// The power of ten by which an integer value is multiplied, from -128 to 127. For example, -2
    /// means hundredths of the unit.
    pub scale: i16,
}

/// A node's settings. lora_icn_start() copies the struct and everything that it points to.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    /// Set this to sizeof(lora_icn_config).
    pub size: u32,
    /// The number of elements in `streams`, from 0 to 3.
    pub stream_count: u32,
    /// The array of streams. All elements must have the same `size`.
    pub streams: *const Stream,
    /// The site's name: 1 to 32 letters, digits, '.', '_' or '-', starting with a letter or digit.
    pub site: *const c_char,
    /// The node's name, under the same rules. If the site or the name changes between starts, the
    /// log is kept: older readings keep their previous name, and the new name has reading numbers
    /// of its own.
    pub name: *const c_char,
    /// The site's public key, as 66 hexadecimal digits.
    pub anchor: *const c_char,
    /// The node's secret key, of LORA_ICN_KEY_SIZE bytes. See lora_icn_identity().
    pub secret_key: *const u8,
    /// The spreading factor that the gateway uses: 7 to 12, or 0 for 7.
    pub spreading_factor: u32,
    /// The longest that a request may wait to reach the node, or 0 for the default.
    pub max_delay_ms: u32,
}

/// The format of each stream's values.
///
/// cbindgen:ignore
pub(crate) type Formats = heapless::Vec<icn_dsme::Format, MAX_STREAMS>;

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

/// Converts a `lora_icn_reset` value.
pub(crate) fn reset_cause(number: u32) -> Result<ResetCause, Error> {
    let causes = [
        (Reset::Unknown, ResetCause::Unknown),
        (Reset::PowerOn, ResetCause::PowerOn),
        (Reset::Pin, ResetCause::Pin),
        (Reset::Watchdog, ResetCause::Watchdog),
        (Reset::Software, ResetCause::Software),
        (Reset::Panic, ResetCause::Panic),
        (Reset::Lockup, ResetCause::Lockup),
    ];
    let mut causes = causes.into_iter();
    (causes.find_map(|(name, cause)| (name as u32 == number).then_some(cause)))
        .ok_or(Error::Argument)
}

impl Stream {
    /// Validates the stream, and converts it to the node's types.
    unsafe fn check(&self) -> Result<(lora_icn_node::Stream, icn_dsme::Format), Error> {
        let mode = match self.mode {
            number if number == Mode::Push as u32 => icn_dsme::Mode::Push,
            number if number == Mode::Pull as u32 => icn_dsme::Mode::Pull,
            _ => return Err(Error::Stream),
        };
        let (kind, longest) = match u32::from(self.format) {
            number if number == Format::Bytes as u32 => (Kind::Bytes, icn_dsme::MAX_VALUE),
            number if number == Format::Text as u32 => (Kind::Text, icn_dsme::MAX_VALUE),
            number if number == Format::Unsigned as u32 => (Kind::Unsigned, size_of::<u64>()),
            number if number == Format::Signed as u32 => (Kind::Signed, size_of::<i64>()),
            _ => return Err(Error::Stream),
        };
        if !(1..=longest as u32).contains(&self.value_size) || self.jitter_ms > self.interval_ms {
            return Err(Error::Stream);
        }
        let name = pointer::parse(self.name, Error::Name)?;
        let size = self.value_size as u16;
        let mut stream = lora_icn_node::Stream::new(name, mode, millis(self.interval_ms), size);
        stream.jitter = millis(self.jitter_ms);
        let format = icn_dsme::Format {
            kind,
            scale: self.scale.try_into().or(Err(Error::Stream))?,
            unit: match self.unit.is_null() {
                true => Default::default(),
                false => pointer::parse(self.unit, Error::Stream)?,
            },
        };
        Ok((stream, format))
    }
}

impl Config {
    /// Returns the spreading factor, with 0 replaced by the default.
    pub(crate) fn spreading_factor(&self) -> Result<u8, Error> {
        match self.spreading_factor {
            0 => Ok(7),
            factor @ 7..=12 => Ok(factor as u8),
            _ => Err(Error::Argument),
        }
    }

    /// Validates the configuration. Returns the node's settings, each stream's format, and the
    /// node's public key.
    #[inline(never)]
    pub(crate) unsafe fn settings(&self) -> Result<(Settings, Formats, PublicKey), Error> {
        let mut settings = Settings::new(
            pointer::parse(self.site, Error::Name)?,
            pointer::parse(self.name, Error::Name)?,
        );
        settings.max_delay = (self.max_delay_ms > 0).then(|| millis(self.max_delay_ms));
        if self.stream_count > MAX_STREAMS as u32 {
            return Err(Error::Argument);
        }
        let mut formats = Formats::new();
        for index in 0..self.stream_count as usize {
            // The size of an element is that of the caller's header, which may be newer than ours.
            let stride = pointer::size(self.streams)?;
            let stream = self.streams.byte_add(index * stride);
            if pointer::size(stream)? != stride {
                return Err(Error::StructSize);
            }
            let (stream, format) = pointer::read(stream)?.check()?;
            settings.streams.extend([stream]);
            formats.extend([format]);
        }
        let anchor = pointer::parse(self.anchor, Error::Anchor)?;
        CRYPTO.decompress(&anchor).ok_or(Error::Anchor)?;
        let (secret, public) = key_pair(self.secret_key)?;
        settings.credentials = Some(Credentials { secret, anchor });
        Ok((settings, formats, public))
    }
}

/// Reads a secret key and derives its public key.
unsafe fn key_pair(secret_key: *const u8) -> Result<(SecretKey, PublicKey), Error> {
    pointer::check(secret_key)?;
    let secret = SecretKey(secret_key.cast::<[u8; LORA_ICN_KEY_SIZE]>().read());
    let public = CRYPTO.public_key(&secret).ok_or(Error::Key)?;
    Ok((secret, public))
}

/// Derives from a secret key the identity and the public key that the site's node list needs. Each
/// is written as text to a buffer of `capacity` bytes.
///
/// A secret key is LORA_ICN_KEY_SIZE unpredictable bytes, which the port generates once and stores
/// permanently. About one random key in four billion is not valid, and gives LORA_ICN_ERROR_KEY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lora_icn_identity(
    secret_key: *const u8,
    identity: *mut c_char,
    public_key: *mut c_char,
    capacity: usize,
) -> i32 {
    to_code(|| {
        pointer::check(public_key)?;
        let (_, public) = key_pair(secret_key)?;
        pointer::print(identity, capacity, format_args!("{}", public.identity()))?;
        pointer::print(public_key, capacity, format_args!("{public}"))
    })
}
