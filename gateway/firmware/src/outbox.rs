//! What waits to go to the host. Packets go first, so that console text never holds them up.

use embassy_futures::select::{Either, select};
use embassy_sync::blocking_mutex::raw::ThreadModeRawMutex;
use embassy_sync::pipe::Pipe;
use lora_icn_board::serial::Sender;

/// Whole frames, about 0.3 s of the line. One that does not fit is refused.
static FRAMES: Pipe<ThreadModeRawMutex, 3584> = Pipe::new();
/// Holds the longest reply of the shell. Text that does not fit is lost.
static TEXT: Pipe<ThreadModeRawMutex, 3072> = Pipe::new();

const CHUNK: usize = 128;

/// Queues all of a frame or none of it.
pub fn frame(mut bytes: impl Iterator<Item = u8> + Clone) -> bool {
    bytes.clone().count() <= FRAMES.free_capacity()
        && bytes.all(|byte| FRAMES.try_write(&[byte]).is_ok())
}

/// Whether the longest packet would still fit after a short frame that matters less.
pub fn has_room_to_spare() -> bool {
    FRAMES.len() < FRAMES.capacity() / 3
}

pub fn text(text: &str) {
    let mut rest = text.as_bytes();
    while let Ok(taken @ 1..) = TEXT.try_write(rest) {
        rest = &rest[taken..];
    }
}

/// Sends what is queued, for ever.
pub async fn drain(port: &mut Sender<'_>) -> ! {
    let (mut frames, mut text) = ([0; CHUNK], [0; CHUNK]);
    loop {
        // `select` prefers its first future, so text goes only between frames.
        match select(FRAMES.read(&mut frames), TEXT.read(&mut text)).await {
            Either::First(length) => send(port, frames[..length].iter().copied()).await,
            Either::Second(length) => send(port, ethos::text(&text[..length])).await,
        }
    }
}

async fn send(port: &mut Sender<'_>, bytes: impl Iterator<Item = u8>) {
    for byte in bytes {
        port.write(&[byte]).await.ok();
    }
}
