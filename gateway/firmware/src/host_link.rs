//! The task that runs the serial line to the host. Its ethos frames carry NDN packets, the shell's
//! text, and captured radio frames.

use core::cell::RefCell;

use embassy_futures::select::select;
use embassy_futures::yield_now;
use ethos::Event;
use ethos::capture::Message;
use lora_icn_board::serial::{Receiver, Serial};
use lora_icn_board::{Reboot, Shell, clock};
use lora_icn_settings::GatewaySettings;
use lora_icn_shell::{LineEditor, Report};
use micros::{Duration, count};

use crate::app::App;
use crate::outbox;
use crate::reports::GatewayReports;

/// The size of the receive buffer. Half of it, which is 110 ms of input, can wait while the core or
/// a flash erase has the processor. If more arrives, the port is reopened and `line.overruns` is
/// counted.
const RX_BUFFER_LEN: usize = 2560;
const TX_BUFFER_LEN: usize = 128;
/// The wait before a reboot, in which the last reply reaches the host.
const REBOOT_DELAY: Duration = Duration::from_millis(100);

/// A copy of the contents of the last frame from the host.
type Payload = heapless::Vec<u8, { ethos::MAX_PACKET + 32 }>;

/// What a complete frame from the host holds.
enum Input {
    Packet,
    Text,
    /// The greeting with which the host's bridge starts.
    Hello,
    CaptureRequest,
}

#[embassy_executor::task]
pub(crate) async fn run(
    mut serial: Serial,
    shell: &'static mut Shell<GatewaySettings>,
    app: &'static RefCell<App>,
) {
    let (mut rx_buffer, mut tx_buffer) = ([0; RX_BUFFER_LEN], [0; TX_BUFFER_LEN]);
    let mut console = Console {
        shell,
        editor: LineEditor::default(),
        reports: GatewayReports(app),
    };
    outbox::queue_frame(app.borrow().platform.link.emit_hello());
    outbox::queue_text("\nLoRa-ICN gateway; `help` lists the commands\n");
    // After a reset `status` runs by itself, since its reply shows why a gateway is not working.
    console.handle_text(b"status\n").await;
    loop {
        let mut port = serial.open(&mut rx_buffer, &mut tx_buffer);
        select(
            receive_until_overrun(&mut port.receiver, app, &mut console),
            outbox::drain(&mut port.sender),
        )
        .await;
        count(&mut app.borrow_mut().platform.counters.overruns);
    }
}

/// Handles each frame from the host, and lets the core run after each.
async fn receive_until_overrun(port: &mut Receiver<'_>, app: &RefCell<App>, console: &mut Console) {
    let mut payload = Payload::new();
    let mut byte = [0];
    while port.read(&mut byte).await.is_ok() {
        let input = decode(&mut app.borrow_mut().platform.link, byte[0], &mut payload);
        match input {
            None => continue,
            Some(Input::Packet) => app.borrow_mut().handle_packet(&payload),
            Some(Input::Hello) => app.borrow_mut().handle_host_restart(),
            Some(Input::CaptureRequest) => app.borrow_mut().handle_capture_request(),
            Some(Input::Text) => console.handle_text(&payload).await,
        }
        lora_icn_board::wake_core();
        yield_now().await;
    }
}

/// Passes one byte to the ethos link, and answers a greeting.
///
/// If the byte completes a packet or a text, that is copied to `payload`. The link's own buffer
/// cannot stay borrowed, because sending the answer needs the link too.
fn decode(link: &mut ethos::Link, byte: u8, payload: &mut Payload) -> Option<Input> {
    let (input, bytes) = match link.handle_byte(byte)? {
        Event::Packet { packet, .. } => (Input::Packet, packet),
        Event::Text(text) => (Input::Text, text),
        Event::Hello(_) => {
            outbox::queue_frame(link.emit_hello_reply());
            return Some(Input::Hello);
        }
        Event::Capture(message) if Message::parse(message) == Some(Message::Request) => {
            return Some(Input::CaptureRequest);
        }
        _ => return None,
    };
    payload.clear();
    payload.extend_from_slice(bytes).ok()?;
    Some(input)
}

/// The shell, fed by text frames.
struct Console {
    shell: &'static mut Shell<GatewaySettings>,
    editor: LineEditor,
    reports: GatewayReports,
}

impl Console {
    async fn handle_text(&mut self, text: &[u8]) {
        let replies = &mut outbox::queue_text;
        let out = &mut Report::new(replies);
        for &byte in text {
            // The host's terminal shows what is typed, so the echo is discarded.
            let line = self.editor.push(byte, &mut Report::new(&mut |_| ()));
            if let Some(line) = line
                && let Some(Reboot) = self.shell.handle_line(line, &mut self.reports, out).await
            {
                clock::until(clock::now() + REBOOT_DELAY).await;
                lora_icn_board::reboot();
            }
        }
    }
}
