//! A frame from a node, and the messages that it can hold.

use control::Response;
use control::multicast::Report;
use dsme_lora::radio::LinkQuality;
use dsme_lora::{AckToken, ChannelAccess, Payload, ShortAddress};
use icn_dsme::Refusal;
use icn_dsme::batch::Entry;
use ndn::{Interest, Name};

use crate::context::Context;
use crate::custody::{Disposition, ReadingKey, Registration, Store};
use crate::joining::previous::PreviousRequest;

/// A data frame that the coordinator has received from an associated device.
#[derive(Debug)]
pub(crate) struct UplinkFrame {
    pub from: ShortAddress,
    pub payload: Payload,
    /// Whether the frame came in a slot or in the CAP.
    pub access: ChannelAccess,
    pub quality: LinkQuality,
    /// The token with which to acknowledge the frame, unless the MAC needs none from the gateway.
    pub ack_token: Option<AckToken>,
}

/// One reading of a registered node.
pub(crate) struct ReceivedReading<'a> {
    /// The registration under which the reading was sent, which may be a previous declaration's.
    pub sender: &'a Registration,
    pub entry: Entry<'a>,
    pub quality: LinkQuality,
}

/// One message from a node. All but `Registration` come from registered nodes only, and `index` is
/// the sender's node index.
pub(crate) enum UplinkMessage<'a> {
    Reading(&'a ReceivedReading<'a>),
    /// A request to register, which is encoded in an Interest's name.
    Registration {
        device: ShortAddress,
        request: Name<'a>,
    },
    PreviousDeclaration(&'a PreviousRequest<'a>),
    /// An Interest for Data from anywhere in the network.
    Interest {
        device: ShortAddress,
        interest: &'a Interest<'a>,
    },
    /// The node has a reading that the gateway can fetch.
    ReadingAvailable(ReadingKey),
    /// The node will not send a reading that it was asked for.
    ReadingRefused {
        sender: &'a Registration,
        key: ReadingKey,
        reason: Refusal,
    },
    /// The node asks for the command that a `CommandPending` has announced.
    FetchCommand {
        index: u16,
        device: ShortAddress,
    },
    /// The node's answer to a command.
    CommandResponse {
        index: u16,
        response: &'a Response,
    },
    /// The node's progress in receiving a multicast object.
    MulticastReport {
        index: u16,
        report: Report,
    },
}

/// The function that passes a message to its part, and returns what has become of the message.
pub(super) type Dispatch<'a> =
    &'a mut dyn FnMut(&mut Context<'_>, &mut Store<'_>, UplinkMessage<'_>) -> Disposition;
