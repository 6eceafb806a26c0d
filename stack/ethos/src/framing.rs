//! The byte stuffing of ethos: delimiters, escapes and frame types.

use core::iter::once;

use crate::ethernet::HEADER_LEN;
use crate::{MAX_PACKET, trailer};

const DELIMITER: u8 = 0x7e;
const ESCAPE: u8 = 0x7d;
/// The bit that is inverted in the octet after an escape.
const FLIP: u8 = 0x20;
const MAX_FRAME: usize = HEADER_LEN + MAX_PACKET + trailer::LEN;

/// The type of a frame. Every type but `Ethernet` is sent as an escaped octet at the start of the
/// frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameType {
    Ethernet = 0,
    Text = 1,
    Hello = 2,
    HelloReply = 3,
}

/// Returns the bytes of one frame as they go on the line.
pub(crate) fn encode(
    kind: FrameType,
    payload: impl Iterator<Item = u8> + Clone,
) -> impl Iterator<Item = u8> + Clone {
    let opening = [DELIMITER, ESCAPE, kind as u8 ^ FLIP];
    let escaped = payload.flat_map(|byte| match byte {
        DELIMITER | ESCAPE => [ESCAPE, byte ^ FLIP].into_iter().take(2),
        _ => [byte, 0].into_iter().take(1),
    });
    opening
        .into_iter()
        .take(if kind == FrameType::Ethernet { 1 } else { 3 })
        .chain(escaped)
        .chain(once(DELIMITER))
}

/// Returns a delimiter, which makes the other end discard any partial frame that it holds.
pub(crate) fn flush() -> impl Iterator<Item = u8> + Clone {
    once(DELIMITER)
}

/// The error for a frame that has an unknown escape or is longer than any that is sent.
pub(crate) struct Damaged;

#[derive(Clone, Copy)]
enum State {
    Plain(FrameType),
    Escaped(FrameType),
    /// The frame is damaged, so bytes are ignored until the next delimiter.
    Discarding,
}

/// Collects the bytes from the line into frames.
///
/// It treats every delimiter as the end of a frame. If it told opening delimiters from closing
/// ones, a single lost delimiter would also corrupt the following frames.
pub(crate) struct Decoder {
    state: State,
    len: usize,
    buffer: [u8; MAX_FRAME],
}

impl Decoder {
    pub(crate) const fn new() -> Self {
        Self {
            state: State::Plain(FrameType::Ethernet),
            len: 0,
            buffer: [0; MAX_FRAME],
        }
    }

    /// Handles one byte, and returns the frame that it ends, if any.
    pub(crate) fn push(&mut self, byte: u8) -> Option<Result<(FrameType, &[u8]), Damaged>> {
        if byte == DELIMITER {
            return self.finish();
        }
        self.state = match (self.state, byte) {
            (State::Discarding, _) => State::Discarding,
            (State::Plain(kind), ESCAPE) => State::Escaped(kind),
            (State::Plain(kind), _) => self.store(kind, byte),
            (State::Escaped(kind), _) => match (byte ^ FLIP, self.len) {
                (byte @ (DELIMITER | ESCAPE), _) => self.store(kind, byte),
                (1, 0) => State::Plain(FrameType::Text),
                (2, 0) => State::Plain(FrameType::Hello),
                (3, 0) => State::Plain(FrameType::HelloReply),
                _ => State::Discarding,
            },
        };
        None
    }

    fn store(&mut self, kind: FrameType, byte: u8) -> State {
        let Some(slot) = self.buffer.get_mut(self.len) else {
            return State::Discarding;
        };
        *slot = byte;
        self.len += 1;
        State::Plain(kind)
    }

    fn finish(&mut self) -> Option<Result<(FrameType, &[u8]), Damaged>> {
        let len = core::mem::take(&mut self.len);
        match core::mem::replace(&mut self.state, State::Plain(FrameType::Ethernet)) {
            State::Plain(_) if len == 0 => None,
            State::Plain(kind) => Some(Ok((kind, &self.buffer[..len]))),
            State::Escaped(_) | State::Discarding => Some(Err(Damaged)),
        }
    }
}
