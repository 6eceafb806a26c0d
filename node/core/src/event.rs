//! The events that a node reports to its application.

use icn_dsme::Refusal;
use micros::Duration;
use ndn::Name;

/// Something that the node reports to the application, through
/// [`Platform::handle_event`](crate::Platform::handle_event).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A gateway has accepted the node. Renewals of the registration are not reported.
    Registered,
    /// A gateway has refused the node, which tries again later.
    Refused(Refusal),
    /// The registration has ended. The node joins again by itself, unless
    /// [`Node::leave`](crate::Node::leave) was called.
    Lost,
    /// The sensor's last value has been given a number and is being written to flash.
    ///
    /// If the power fails before [`Event::Logged`], the number may be given to another value. That
    /// is safe, since this one was never sent.
    Sampled {
        /// An index into [`Settings::streams`](crate::Settings::streams).
        stream: usize,
        /// The reading's number.
        number: u32,
    },
    /// A reading is in flash, and survives a power cut.
    Logged {
        /// An index into [`Settings::streams`](crate::Settings::streams).
        stream: usize,
        /// The reading's number.
        number: u32,
    },
    /// A sample has failed, and no reading was logged.
    SensorFailed {
        /// An index into [`Settings::streams`](crate::Settings::streams).
        stream: usize,
    },
    /// Data has arrived for a [`Node::fetch`](crate::Node::fetch). If the gateway broadcast it,
    /// another node may have requested it.
    Fetched {
        /// The Data's name.
        name: Name<'a>,
        /// The Data's Content.
        content: &'a [u8],
        /// Whether the signature leads to the site's key. In a secured site this is true for all
        /// names under the site's prefix, since other such Data is dropped. Data outside that
        /// prefix may come from anybody. If the profile's mapping has an `interest_up`, no Data is
        /// verified.
        is_verified: bool,
    },
    /// The lifetime of a [`Node::fetch`](crate::Node::fetch) has passed without Data. This is
    /// reported only in profiles where the node repeats the Interest itself.
    Unanswered,
    /// A command has changed the settings, and a gateway has accepted them. They stay in force
    /// across restarts, until the node is started with different local settings.
    Configured {
        /// The interval of the first stream.
        interval: Option<Duration>,
        /// The longest wait for a downlink slot, unless it is the default.
        max_delay: Option<Duration>,
    },
    /// A published file has arrived. It stays in the platform's flash until the next download
    /// starts.
    Received {
        /// The file's name.
        name: &'a str,
        /// Where its content starts in the platform's flash, in bytes.
        offset: u32,
        /// The length of its content, in bytes.
        len: u32,
    },
}
