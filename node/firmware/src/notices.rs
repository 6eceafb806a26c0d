//! Passes the node core's events from the core's task to the shell's task.
//!
//! A *notice* here is a line of text for the user. It is unrelated to the protocol's notices, which
//! are Interests.

use embassy_sync::blocking_mutex::raw::ThreadModeRawMutex;
use embassy_sync::signal::Signal;
use lora_icn_node::Event;
use lora_icn_shell::Report;
use micros::Duration;

/// A line of text about an event. A longer line is cut short.
type Notice = heapless::String<72, u8>;

/// A node's `interval` and `max_delay`.
pub(crate) type Timing = (Duration, Option<Duration>);

/// The latest notice, which the shell prints if it is awake. A new notice replaces an unprinted one.
pub(crate) static NOTICE: Signal<ThreadModeRawMutex, Notice> = Signal::new();
/// The timing that `lora-icn set` has put in force, for the shell's task to store in the settings.
pub(crate) static TIMING_CHANGE: Signal<ThreadModeRawMutex, Timing> = Signal::new();

/// Signals an event, if it is of a kind that concerns the shell.
pub(crate) fn post(event: &Event<'_>) {
    let mut notice = Notice::new();
    let append = &mut |text: &str| text.chars().for_each(|letter| _ = notice.push(letter));
    let out = &mut Report::new(append);
    match *event {
        Event::Configured {
            interval: Some(interval),
            max_delay,
        } => return TIMING_CHANGE.signal((interval, max_delay)),
        Event::Registered => write!(out, "registered"),
        Event::Refused(_) => write!(out, "refused; `status` says why"),
        Event::Lost => write!(out, "lost the gateway"),
        Event::Fetched {
            name, is_verified, ..
        } => {
            let warning = if is_verified { "" } else { " (unverified)" };
            write!(out, "fetched {name}{warning}");
        }
        Event::Unanswered => write!(out, "a fetch got no answer"),
        Event::Received { name, len, .. } => write!(out, "received {name}, {len} bytes"),
        _ => return,
    }
    NOTICE.signal(notice);
}
