//! The shell on the serial port, which is closed while nobody types.

use embassy_futures::select::{Either3, select3};
use embassy_sync::blocking_mutex::raw::ThreadModeRawMutex;
use embassy_sync::signal::Signal;
use lora_icn_board::serial::{Open, Sender, Serial};
use lora_icn_board::{Reboot, Shell, clock};
use lora_icn_console::{Line, LineEditor, NodeSettings, PROMPT, Report};
use micros::Duration;

use crate::reports::Reports;

/// How long the port stays open after the last keystroke.
const AWAKE: Duration = Duration::from_secs(60);
/// Holds a pasted block of settings while the replies go out.
const RECEIVE_BUFFER: usize = 384;
const SEND_BUFFER: usize = 32;

/// The latest news, for a user who is watching.
pub static NEWS: Signal<ThreadModeRawMutex, &'static str> = Signal::new();

#[embassy_executor::task]
pub async fn run(mut serial: Serial, shell: &'static mut Shell<NodeSettings>, mut node: Reports) {
    let (mut received, mut sending) = ([0; RECEIVE_BUFFER], [0; SEND_BUFFER]);
    // What a user needs first is why the node may not be working.
    let mut greeting = "status";
    loop {
        let mut port = serial.open(&mut received, &mut sending);
        node.attend();
        let ending = converse(&mut port, shell, &mut node, greeting).await;
        let farewell = match ending {
            Ending::Idle => "\nconsole asleep; press Enter or button 1\n",
            Ending::Overrun => "\nerror: input was lost; send fewer lines at once\n",
            Ending::Reboot => "",
        };
        send(&mut port.sender, farewell);
        port.sender.flush().await.ok();
        drop(port);
        match ending {
            Ending::Idle => serial.activity().await,
            Ending::Overrun => {}
            Ending::Reboot => lora_icn_board::reboot(),
        }
        NEWS.reset();
        greeting = "";
    }
}

enum Ending {
    Idle,
    Overrun,
    Reboot,
}

async fn converse(
    port: &mut Open<'_>,
    shell: &mut Shell<NodeSettings>,
    node: &mut Reports,
    greeting: &str,
) -> Ending {
    let terminal = &mut |text: &str| send(&mut port.sender, text);
    let out = &mut Report::new(terminal);
    let mut editor = LineEditor::default();
    let mut line = Some(Line::Text(greeting));
    out.text("\nLoRa-ICN node; `help` lists the commands\n");
    let mut deadline = clock::now() + AWAKE;
    loop {
        if let Some(line) = line
            && let Some(Reboot) = shell.answer(line, node, out).await
        {
            return Ending::Reboot;
        }
        let mut byte = [0];
        let input = port.receiver.read(&mut byte);
        line = match select3(input, NEWS.wait(), clock::until(deadline)).await {
            Either3::First(Ok(_)) => {
                deadline = clock::now() + AWAKE;
                node.attend();
                editor.push(byte[0], out)
            }
            Either3::First(Err(_)) => return Ending::Overrun,
            Either3::Second(news) => {
                out.text(news).text("\n").text(PROMPT);
                None
            }
            Either3::Third(()) => return Ending::Idle,
        };
    }
}

/// Waits for the line instead of buffering a reply. The radio task pre-empts the wait.
fn send(port: &mut Sender<'_>, text: &str) {
    for byte in text.bytes() {
        if byte == b'\n' {
            send(port, "\r");
        }
        while port.try_write(&[byte]) == Ok(0) {}
    }
}
