//! The events that a node reports to its application.

use core::ffi::c_char;
use core::ptr::null;

use lora_icn_node::Event as NodeEvent;

use crate::error::refusal_code;
use crate::pointer;

/// The size of the buffer for an event's name. A longer name is cut short.
const NAME_SIZE: usize = 256;

/// The kinds of event. Each comment names the fields of lora_icn_event that the kind sets. Ignore a
/// kind that you do not know, since later releases may add some.
#[repr(C)]
pub enum EventKind {
    /// A gateway has accepted the node's registration.
    Registered = 1,
    /// A gateway has refused the node, which tries again by itself. Sets `refusal`.
    Refused = 2,
    /// The registration has ended. The node joins again by itself.
    Lost = 3,
    /// A reading is in flash, and will survive a power cut. Sets `stream` and `number`.
    Logged = 4,
    /// A sample has failed, and has used no reading number. Sets `stream`.
    SensorFailed = 5,
    /// The answer to lora_icn_fetch() has arrived. Sets `name`, `content`, `length` and `verified`.
    Fetched = 6,
    /// The lifetime of a fetch has passed without an answer.
    Unanswered = 7,
    /// `lora-icn set` has changed the node's settings. Sets `interval_ms`. The change survives
    /// restarts, until the node is started with intervals or a max_delay_ms that differ from those
    /// of its previous start.
    Configured = 8,
    /// A file from `lora-icn publish` is in the port's flash, where it stays until the next file
    /// comes. Sets `name`, `offset` and `length`.
    File = 9,
}

/// An event, as the port's `event` callback receives it. The struct and its pointers are valid
/// until the callback returns. Fields that the kind does not set are zero.
#[repr(C)]
pub struct Event {
    /// The size of this struct in the linked library.
    pub size: u32,
    /// A lora_icn_on value.
    pub kind: u32,
    /// The name of the fetched Data or of the file, cut short after 255 bytes.
    pub name: *const c_char,
    /// The content of the fetched Data.
    pub content: *const u8,
    /// The length of the content or of the file, in bytes.
    pub length: u32,
    /// Where the file starts, in bytes from the start of the port's flash region.
    pub offset: u32,
    /// The stream, as an index into the configuration's `streams`.
    pub stream: u32,
    /// The reading's number within its stream.
    pub number: u32,
    /// Why the gateway refused the node, as a code for lora_icn_describe().
    pub refusal: i32,
    /// The new interval of the first stream.
    pub interval_ms: u32,
    /// 1 if the Data's signature chain leads to the site's key, which is required of every name
    /// under the site's prefix. 0 for any other name, whose content anybody may have made.
    pub verified: u32,
    /// Always zero. This field keeps the struct free of padding.
    pub reserved: u32,
}

/// Converts an event of the node to its C form and passes it to `deliver`. Events that have no C
/// form are skipped.
#[inline(never)]
pub(crate) fn translate(event: NodeEvent<'_>, deliver: impl FnOnce(&Event)) {
    let mut text = [0; NAME_SIZE];
    let mut print = |name: &dyn core::fmt::Display| {
        // SAFETY: the buffer has that size.
        _ = unsafe { pointer::print(text.as_mut_ptr(), NAME_SIZE, format_args!("{name}")) };
        text.as_ptr()
    };
    let mut translated = Event {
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
        NodeEvent::Registered => EventKind::Registered,
        NodeEvent::Refused(refusal) => {
            translated.refusal = refusal_code(refusal);
            EventKind::Refused
        }
        NodeEvent::Lost => EventKind::Lost,
        NodeEvent::Logged { stream, number } => {
            (translated.stream, translated.number) = (stream as u32, number);
            EventKind::Logged
        }
        NodeEvent::SensorFailed { stream, .. } => {
            translated.stream = stream as u32;
            EventKind::SensorFailed
        }
        NodeEvent::Fetched {
            name,
            content,
            is_verified,
        } => {
            (translated.name, translated.content) = (print(&name), content.as_ptr());
            (translated.length, translated.verified) = (content.len() as u32, is_verified.into());
            EventKind::Fetched
        }
        NodeEvent::Unanswered => EventKind::Unanswered,
        NodeEvent::Configured { interval, .. } => {
            translated.interval_ms = interval.unwrap_or_default().as_millis() as u32;
            EventKind::Configured
        }
        NodeEvent::Received { name, offset, len } => {
            (translated.name, translated.offset, translated.length) = (print(&name), offset, len);
            EventKind::File
        }
        _ => return,
    };
    translated.kind = kind as u32;
    deliver(&translated);
}
