//! What a node tells its application.

use core::ffi::c_char;
use core::ptr::null;

use lora_icn_node::Event as Core;

use crate::error::refusal_code;
use crate::pointer;

/// A longer name is cut short.
const NAME_SIZE: usize = 256;

/// Kinds of event, each with the fields that it sets. Ignore a kind that you do not know.
#[repr(C)]
pub enum EventKind {
    /// A gateway has accepted the node.
    Registered = 1,
    /// `refusal`. The node tries again unaided.
    Refused = 2,
    /// The registration has ended. The node joins again unaided.
    Lost = 3,
    /// `stream` and `number`: the reading is in flash, and will survive a power cut.
    Logged = 4,
    /// `stream`. No number is used.
    SensorFailed = 5,
    /// `name`, `content`, `length` and `verified`: the answer to lora_icn_fetch().
    Fetched = 6,
    /// The lifetime of a fetch has passed.
    Unanswered = 7,
    /// `interval_ms`, of the first stream: `lora-icn set` has taken effect. The log keeps it until
    /// the node is started with other intervals or another max_delay_ms than before.
    Configured = 8,
    /// `name`, `offset` and `length`: a file from `lora-icn publish` lies in the port's flash,
    /// until the next comes.
    File = 9,
}

/// It and its pointers are valid until the callback returns.
#[repr(C)]
pub struct Event {
    pub size: u32,
    /// A lora_icn_on.
    pub kind: u32,
    /// Up to 255 bytes of it.
    pub name: *const c_char,
    pub content: *const u8,
    pub length: u32,
    pub offset: u32,
    /// An index into the configuration's streams.
    pub stream: u32,
    pub number: u32,
    /// A code for lora_icn_describe().
    pub refusal: i32,
    pub interval_ms: u32,
    /// 1 if the signature leads to the site's key, as it must for a name under the site's. 0 for
    /// any other name, whose content anybody may have made.
    pub verified: u32,
    /// Zero. It keeps the struct free of padding.
    pub reserved: u32,
}

/// Hands over the event as C knows it, if it does.
#[inline(never)]
pub(crate) fn translate(event: Core<'_>, deliver: impl FnOnce(&Event)) {
    let mut text = [0; NAME_SIZE];
    let mut print = |name: &dyn core::fmt::Display| {
        // SAFETY: the buffer has that size.
        _ = unsafe { pointer::print(text.as_mut_ptr(), NAME_SIZE, format_args!("{name}")) };
        text.as_ptr()
    };
    let mut it = Event {
        size: size_of::<Event>() as u32,
        kind: 0,
        name: null(),
        content: null(),
        length: 0,
        offset: 0,
        stream: 0,
        number: 0,
        refusal: 0,
        interval_ms: 0,
        verified: 0,
        reserved: 0,
    };
    let kind = match event {
        Core::Registered => EventKind::Registered,
        Core::Refused(refusal) => {
            it.refusal = refusal_code(refusal);
            EventKind::Refused
        }
        Core::Lost => EventKind::Lost,
        Core::Logged { stream, number } => {
            (it.stream, it.number) = (stream as u32, number);
            EventKind::Logged
        }
        Core::SensorFailed { stream, .. } => {
            it.stream = stream as u32;
            EventKind::SensorFailed
        }
        Core::Fetched {
            name,
            content,
            is_verified,
        } => {
            (it.name, it.content) = (print(&name), content.as_ptr());
            (it.length, it.verified) = (content.len() as u32, is_verified.into());
            EventKind::Fetched
        }
        Core::Unanswered => EventKind::Unanswered,
        Core::Configured { interval, .. } => {
            it.interval_ms = interval.unwrap_or_default().as_millis() as u32;
            EventKind::Configured
        }
        Core::Received { name, offset, len } => {
            (it.name, it.offset, it.length) = (print(&name), offset, len);
            EventKind::File
        }
        _ => return,
    };
    it.kind = kind as u32;
    deliver(&it);
}
