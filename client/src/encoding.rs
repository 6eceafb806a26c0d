//! Adapts the stack's encoders, which write into fixed buffers, to vectors.

use icn_dsme::ask::Answer;
use icn_dsme::bytes::Writer;
use ndn::Data;

/// Runs an encoder on a buffer that is large enough for any packet, and copies the result.
pub(crate) fn encode<E>(emit: impl FnOnce(&mut [u8]) -> Result<&[u8], E>) -> Result<Vec<u8>, E> {
    emit(&mut [0; ndn::MAX_PACKET]).map(<[u8]>::to_vec)
}

/// Returns what `write` writes, of any length. It runs twice: once to measure, and once to fill.
pub(crate) fn to_bytes(write: impl Fn(&mut Writer<'_>)) -> Vec<u8> {
    let mut measure = Writer::new(&mut []);
    write(&mut measure);
    let mut bytes = vec![0; measure.written()];
    write(&mut Writer::new(&mut bytes));
    bytes
}

/// Returns the Data that a reply carries as its Content, unless that Data is damaged.
pub(crate) fn wrapped_data<'a>(reply: &Data<'a>) -> Option<Data<'a>> {
    let Answer::Wrapped(wire) = Answer::parse(reply)? else {
        return None;
    };
    Data::parse(wire).ok().filter(|inner| !inner.is_damaged())
}
