//! The serial line to the host: ethos frames that carry NDN packets and the shell.

use embassy_futures::select::select;
use embassy_futures::yield_now;
use ethos::Event;
use ethos::capture::Message;
use lora_icn_board::serial::{Receiver, Serial};
use lora_icn_board::{Reboot, Shell, clock, radio};
use lora_icn_console::{GatewaySettings, LineEditor, Report};
use micros::{Duration, count};

use crate::outbox;
use crate::reports::Reports;

/// Half of it, 110 ms of the line, can wait while the core or a flash erase has the processor.
const RECEIVE_BUFFER: usize = 2560;
const SEND_BUFFER: usize = 128;
/// For the last words to reach the host.
const BEFORE_REBOOT: Duration = Duration::from_millis(100);

struct Console {
    shell: &'static mut Shell<GatewaySettings>,
    editor: LineEditor,
    reports: Reports,
}

#[embassy_executor::task]
pub async fn run(mut serial: Serial, shell: &'static mut Shell<GatewaySettings>, reports: Reports) {
    let (mut received, mut sending) = ([0; RECEIVE_BUFFER], [0; SEND_BUFFER]);
    let app = reports.0;
    let mut console = Console {
        shell,
        editor: LineEditor::default(),
        reports,
    };
    outbox::frame(app.borrow().port.link.hello());
    outbox::text("\nLoRa-ICN gateway; `help` lists the commands\n");
    // What a user needs first is why the gateway may not be working.
    console.take(b"status\n").await;
    loop {
        let mut port = serial.open(&mut received, &mut sending);
        select(
            listen(&mut port.receiver, &mut console),
            outbox::drain(&mut port.sender),
        )
        .await;
        count(&mut app.borrow_mut().port.counters.overruns);
    }
}

/// Acts on what arrives, until an overrun.
async fn listen(port: &mut Receiver<'_>, console: &mut Console) {
    let mut arrived = heapless::Vec::<u8, { ethos::MAX_PACKET + 32 }>::new();
    let mut byte = [0];
    while port.read(&mut byte).await.is_ok() {
        let app = console.reports.0;
        let kind = sort(&mut app.borrow_mut().port.link, byte[0], &mut arrived);
        match kind {
            None => continue,
            Some(Kind::Packet) => app.borrow_mut().receive(&arrived),
            Some(Kind::Hello) => app.borrow_mut().upstream_restarted(),
            Some(Kind::CaptureRequest) => app.borrow_mut().start_copying(),
            Some(Kind::Text) => console.take(&arrived).await,
        }
        radio::wake_core();
        yield_now().await;
    }
}

enum Kind {
    Packet,
    Text,
    Hello,
    CaptureRequest,
}

/// Feeds the link a byte. What that completes is copied out, since answering it needs the link.
fn sort<const N: usize>(
    link: &mut ethos::Link,
    byte: u8,
    arrived: &mut heapless::Vec<u8, N>,
) -> Option<Kind> {
    let (kind, bytes) = match link.receive(byte)? {
        Event::Packet { packet, .. } => (Kind::Packet, packet),
        Event::Text(text) => (Kind::Text, text),
        Event::Hello(_) => {
            outbox::frame(link.hello_reply());
            return Some(Kind::Hello);
        }
        Event::Capture(message) if Message::parse(message) == Some(Message::Request) => {
            return Some(Kind::CaptureRequest);
        }
        _ => return None,
    };
    arrived.clear();
    arrived.extend_from_slice(bytes).ok()?;
    Some(kind)
}

impl Console {
    async fn take(&mut self, text: &[u8]) {
        let replies = &mut outbox::text;
        let out = &mut Report::new(replies);
        for &byte in text {
            // The host's terminal shows what is typed, so the echo goes nowhere.
            let line = self.editor.push(byte, &mut Report::new(&mut |_| ()));
            if let Some(line) = line
                && let Some(Reboot) = self.shell.answer(line, &mut self.reports, out).await
            {
                clock::until(clock::now() + BEFORE_REBOOT).await;
                lora_icn_board::reboot();
            }
        }
    }
}
