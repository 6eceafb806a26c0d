//! The queues of output to the host. Frames are sent before the shell's text, so that text never
//! delays a packet.

use embassy_futures::select::{Either, select};
use embassy_sync::blocking_mutex::raw::ThreadModeRawMutex;
use embassy_sync::pipe::Pipe;
use lora_icn_board::serial::Sender;

/// Complete ethos frames, up to about 0.3 s of output. A frame that does not fit is refused.
static FRAMES: Pipe<ThreadModeRawMutex, 3584> = Pipe::new();
/// The shell's text, not yet framed. The longest reply fits. Text that does not fit is lost.
static TEXT: Pipe<ThreadModeRawMutex, 3072> = Pipe::new();

/// The most bytes taken from a queue at a time, and so the longest text frame.
const CHUNK_LEN: usize = 128;

/// Queues a whole frame, or returns false and queues none of it.
pub(crate) fn queue_frame(mut bytes: impl Iterator<Item = u8> + Clone) -> bool {
    bytes.clone().count() <= FRAMES.free_capacity()
        && bytes.all(|byte| FRAMES.try_write(&[byte]).is_ok())
}

/// Returns whether a short, less important frame can be queued and still leave room for the longest
/// packet.
pub(crate) fn has_room_to_spare() -> bool {
    FRAMES.len() < FRAMES.capacity() / 3
}

/// Queues as much of the text as fits.
pub(crate) fn queue_text(text: &str) {
    let mut rest = text.as_bytes();
    while let Ok(taken @ 1..) = TEXT.try_write(rest) {
        rest = &rest[taken..];
    }
}

/// Sends whatever is queued, for ever.
pub(crate) async fn drain(port: &mut Sender<'_>) -> ! {
    let (mut frames, mut text) = ([0; CHUNK_LEN], [0; CHUNK_LEN]);
    loop {
        // `select` prefers its first future, so text is sent only when no part of a frame is
        // waiting.
        match select(FRAMES.read(&mut frames), TEXT.read(&mut text)).await {
            Either::First(length) => send(port, frames[..length].iter().copied()).await,
            Either::Second(length) => send(port, ethos::emit_text(&text[..length])).await,
        }
    }
}

async fn send(port: &mut Sender<'_>, bytes: impl Iterator<Item = u8>) {
    for byte in bytes {
        port.write(&[byte]).await.ok();
    }
}
