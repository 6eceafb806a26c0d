//! The shell on the serial port, which is closed while nobody types.

use embassy_futures::select::{Either, Either4, select, select4};
use embassy_sync::blocking_mutex::raw::ThreadModeRawMutex;
use embassy_sync::signal::Signal;
use lora_icn_board::serial::{Open, Sender, Serial};
use lora_icn_board::{Reboot, Shell, clock};
use lora_icn_console::{Line, LineEditor, NodeSettings, PROMPT, Report};
use lora_icn_node::Event;
use micros::Duration;

use crate::reports::Reports;

/// How long the port stays open after the last keystroke.
const AWAKE: Duration = Duration::from_secs(60);
/// Holds a pasted block of settings while the replies go out.
const RECEIVE_BUFFER: usize = 384;
const SEND_BUFFER: usize = 32;

/// A longer line of news is cut.
type News = heapless::String<72, u8>;

/// The latest news, for a user who is watching.
static NEWS: Signal<ThreadModeRawMutex, News> = Signal::new();
/// The interval and `max_delay` that `lora-icn set` has put in force. The shell's task stores them.
pub static CONFIGURED: Signal<ThreadModeRawMutex, Timing> = Signal::new();

type Timing = (Duration, Option<Duration>);

pub fn announce(event: &Event<'_>) {
    let mut news = News::new();
    let append = &mut |text: &str| text.chars().for_each(|it| _ = news.push(it));
    let out = &mut Report::new(append);
    match *event {
        Event::Registered => out.text("registered"),
        Event::Refused(_) => out.text("refused; `status` says why"),
        Event::Lost => out.text("lost the gateway"),
        Event::Fetched {
            name, is_verified, ..
        } => {
            write!(out, "fetched {name}");
            out.text(if is_verified { "" } else { " (unverified)" })
        }
        Event::Unanswered => out.text("a fetch got no answer"),
        Event::Received { name, len, .. } => {
            (out.text("received ").text(name).text(", ").decimal(len)).text(" bytes")
        }
        _ => return,
    };
    NEWS.signal(news);
}

/// If the store fails the core's log still has the values, and only `settings` is behind.
async fn store(shell: &mut Shell<NodeSettings>, (interval, max_delay): Timing) {
    shell.adopt(|it| it.retime(interval, max_delay)).await.ok();
}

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
            Ending::Idle => {
                while let Either::Second(timing) =
                    select(serial.activity(), CONFIGURED.wait()).await
                {
                    store(shell, timing).await;
                }
            }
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
        line = match select4(
            input,
            NEWS.wait(),
            CONFIGURED.wait(),
            clock::until(deadline),
        )
        .await
        {
            Either4::First(Ok(_)) => {
                deadline = clock::now() + AWAKE;
                node.attend();
                editor.push(byte[0], out)
            }
            Either4::First(Err(_)) => return Ending::Overrun,
            Either4::Second(news) => {
                out.text(&news).text("\n").text(PROMPT);
                None
            }
            Either4::Third(timing) => {
                store(shell, timing).await;
                None
            }
            Either4::Fourth(()) => return Ending::Idle,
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
