//! The applications at the wired end, without I/O: a consumer, a sink, what a collector must
//! remember of each node, commands and objects for nodes, and the managing of a site. The simulator and the command run the same ones.

mod pending_jobs;
mod caller;
mod clock;
mod consumer;
mod follower;
mod inventory;
mod manager;
mod publisher;
mod ranges;
mod node_list;
#[doc(hidden)]
pub mod sheet;
mod sink;
mod verifier;

pub use caller::{CallEvent, CallFailure, CallRequest, Caller, NodeCommand};
pub use clock::{TimeEstimator, TimeEstimate, is_plausible_timestamp};
pub use consumer::{
    Consumer, ConsumerCounters, ConsumerEvent, ConsumerOptions, FetchFailure, RequestId,
};
pub use follower::{Follower, FollowerCounters};
pub use icn_dsme::push::MissingReadings;
pub use inventory::Inventory;
pub use manager::{ManagementJob, ManageError, Manager, ManagementOutcome};
pub use publisher::{
    TransferEstimate, Object, ObjectError, NodeProgress, PublishError, PublishEvent, Publisher, NodeSelection,
};
pub use node_list::{AccessListPart, PreviousName, NodeEntry, NodeList, NodeListError};
pub use sink::{Delivery, DeliveryId, Sink, SinkCounters};
pub use verifier::{VerifyError, TrustPolicy};

/// Runs an encoder on a buffer that holds any packet.
fn encode<E>(emit: impl FnOnce(&mut [u8]) -> Result<&[u8], E>) -> Result<Vec<u8>, E> {
    emit(&mut [0; ndn::MAX_PACKET]).map(<[u8]>::to_vec)
}

/// The Data in a wrapping reply, if it is undamaged.
fn wrapped_data<'a>(data: &ndn::Data<'a>) -> Option<ndn::Data<'a>> {
    match icn_dsme::ask::Answer::parse(data)? {
        icn_dsme::ask::Answer::Wrapped(wire) => ndn::Data::parse(wire).ok(),
        _ => None,
    }
    .filter(|inner| !inner.is_damaged())
}

/// Runs `write` once to learn the size, and once more to fill it.
fn to_bytes(write: impl Fn(&mut icn_dsme::bytes::Writer<'_>)) -> Vec<u8> {
    let mut measure = icn_dsme::bytes::Writer::new(&mut []);
    write(&mut measure);
    let mut bytes = vec![0; measure.written()];
    write(&mut icn_dsme::bytes::Writer::new(&mut bytes));
    bytes
}
