//! The commands.

use crate::settings::split_word;
use crate::{Line, MAX_LINE, Report, Settings};

/// Ends every reply.
pub const PROMPT: &str = "> ";

const HELP: &str = "\
status         what this board is doing
identity       its identity and public key
settings       the stored settings
set KEY VALUE  store one; `reboot` applies it
defaults       store the default settings
schedule       the slots in use
counters       what was sent, heard and dropped
reboot         restart
";

/// What a running firmware can tell of itself.
pub trait Firmware {
    fn status(&mut self, out: &mut Report);
    fn schedule(&mut self, out: &mut Report);
    fn counters(&mut self, out: &mut Report);

    /// Runs a command that only this firmware has. False if there is no such command.
    fn run_extra_command(&mut self, _command: &str, _argument: &str, _out: &mut Report) -> bool {
        false
    }
}

/// What the firmware must do before it writes the [`PROMPT`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Action<S> {
    None,
    /// Store these settings, and say so once they are in flash.
    Save(S),
    Reboot,
}

/// Answers one line. A reply to a line that failed starts with `error: `.
pub fn execute<S: Settings>(
    line: Line<'_>,
    stored: &S,
    chip_id: u64,
    board: &mut dyn Firmware,
    out: &mut Report,
) -> Action<S> {
    let Line::Text(line) = line else {
        out.text("error: a line has at most ")
            .decimal(MAX_LINE as u32)
            .text(" characters\n");
        return Action::None;
    };
    let (command, rest) = split_word(line);
    match (command.as_str(), rest) {
        ("", "") => {}
        ("help", _) => {
            out.text(HELP).text(S::HELP);
        }
        ("status", "") => board.status(out),
        ("schedule", "") => board.schedule(out),
        ("counters", "") => board.counters(out),
        ("settings" | "set", "") => stored.report(out),
        ("set", _) => {
            let (key, value) = split_word(rest);
            let mut changed = stored.clone();
            match changed.set(&key, value) {
                Ok(()) if changed.check_consistency(out) => return Action::Save(changed),
                Ok(()) => {}
                Err(error) => out.message("error", &error),
            }
        }
        ("defaults", "") => return Action::Save(S::defaults(chip_id)),
        ("reboot", "") => return Action::Reboot,
        _ if board.run_extra_command(&command, rest, out) => {}
        _ => out.field("error", "no such command; `help` lists them"),
    }
    Action::None
}
