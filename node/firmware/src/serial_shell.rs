//! The task that runs the shell on the serial port. To save power, it closes the port while nobody
//! is typing.

use core::cell::RefCell;

use embassy_futures::select::{Either, Either4, select, select4};
use lora_icn_board::serial::{OpenSerial, Sender, Serial};
use lora_icn_board::{Reboot, Shell, clock};
use lora_icn_settings::NodeSettings;
use lora_icn_shell::{Line, LineEditor, PROMPT, Report};
use micros::Duration;

use crate::app::App;
use crate::notices::{NOTICE, TIMING_CHANGE, Timing};
use crate::reports::NodeReports;

/// How long the port stays open after the last keystroke.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The receive buffer holds a pasted block of settings while the replies go out. If it overflows,
/// the port is reopened and the user is told.
const RX_BUFFER_LEN: usize = 384;
const TX_BUFFER_LEN: usize = 32;

/// Why a session on the open port has ended.
enum SessionEnd {
    Idle,
    Overrun,
    Reboot,
}

#[embassy_executor::task]
pub(crate) async fn run(
    mut serial: Serial,
    shell: &'static mut Shell<NodeSettings>,
    app: &'static RefCell<App>,
) {
    let (mut rx_buffer, mut tx_buffer) = ([0; RX_BUFFER_LEN], [0; TX_BUFFER_LEN]);
    // After a reset `status` runs by itself, since its reply shows why a node is not working.
    let mut first_command = "status";
    loop {
        let mut port = serial.open(&mut rx_buffer, &mut tx_buffer);
        app.borrow_mut().handle_user_activity();
        let end = run_session(&mut port, shell, app, first_command).await;
        let last_message = match end {
            SessionEnd::Idle => "\nconsole asleep; press Enter or button 1\n",
            SessionEnd::Overrun => "\nerror: input was lost; send fewer lines at once\n",
            SessionEnd::Reboot => "",
        };
        send(&mut port.sender, last_message);
        port.sender.flush().await.ok();
        drop(port);
        match end {
            SessionEnd::Idle => {
                while let Either::Second(timing) =
                    select(serial.wait_for_user(), TIMING_CHANGE.wait()).await
                {
                    save_timing(shell, timing).await;
                }
            }
            SessionEnd::Overrun => {}
            SessionEnd::Reboot => lora_icn_board::reboot(),
        }
        NOTICE.reset();
        first_command = "";
    }
}

/// Prints the banner, runs `first_command`, and then handles keystrokes and notices.
async fn run_session(
    port: &mut OpenSerial<'_>,
    shell: &mut Shell<NodeSettings>,
    app: &'static RefCell<App>,
    first_command: &str,
) -> SessionEnd {
    let terminal = &mut |text: &str| send(&mut port.sender, text);
    let out = &mut Report::new(terminal);
    let mut reports = NodeReports(app);
    let mut editor = LineEditor::default();
    let mut line = Some(Line::Text(first_command));
    out.text("\nLoRa-ICN node; `help` lists the commands\n");
    let mut idle_at = clock::now() + IDLE_TIMEOUT;
    loop {
        if let Some(line) = line
            && let Some(Reboot) = shell.handle_line(line, &mut reports, out).await
        {
            return SessionEnd::Reboot;
        }
        let mut byte = [0];
        let keystroke = port.receiver.read(&mut byte);
        let timeout = clock::until(idle_at);
        line = match select4(keystroke, NOTICE.wait(), TIMING_CHANGE.wait(), timeout).await {
            Either4::First(Ok(_)) => {
                idle_at = clock::now() + IDLE_TIMEOUT;
                app.borrow_mut().handle_user_activity();
                editor.push(byte[0], out)
            }
            Either4::First(Err(_)) => return SessionEnd::Overrun,
            Either4::Second(notice) => {
                out.text(&notice).text("\n").text(PROMPT);
                None
            }
            Either4::Third(timing) => {
                save_timing(shell, timing).await;
                None
            }
            Either4::Fourth(()) => return SessionEnd::Idle,
        };
    }
}

/// Stores timing that was set over the air. A failure is ignored: the core's log has the values
/// too, so only the reply to `settings` would be out of date.
async fn save_timing(shell: &mut Shell<NodeSettings>, (interval, max_delay): Timing) {
    let change = |settings: &mut NodeSettings| settings.set_timing(interval, max_delay);
    shell.save_applied(change).await.ok();
}

/// Sends text, with CR LF for each line end. This busy-waits for the port, so that no buffer for a
/// whole reply is needed. The radio task pre-empts the wait.
fn send(port: &mut Sender<'_>, text: &str) {
    for byte in text.bytes() {
        if byte == b'\n' {
            send(port, "\r");
        }
        while port.try_write(&[byte]) == Ok(0) {}
    }
}
