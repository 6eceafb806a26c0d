//! The shell's commands.

use lora_icn_settings::{SettingError, Settings, split_word};

use crate::line_editor::{Line, MAX_LINE};
use crate::report::Report;

/// The prompt, which ends every reply. Scripts wait for it.
pub const PROMPT: &str = "> ";

const HELP: &str = "\
status         what this board is doing
identity       its identity and public key
settings       the stored settings
set KEY VALUE  store a setting; `reboot` applies it
defaults       store the default settings
schedule       the slots in use
counters       what was sent, received and dropped
reboot         restart
";

/// The commands whose replies depend on the running firmware.
pub trait Firmware {
    /// Writes the reply to `status`.
    fn status(&mut self, out: &mut Report);
    /// Writes the reply to `schedule`.
    fn schedule(&mut self, out: &mut Report);
    /// Writes the reply to `counters`.
    fn counters(&mut self, out: &mut Report);

    /// Runs a command that only this firmware has. Returns false if there is no such command.
    fn run_extra_command(&mut self, _command: &str, _argument: &str, _out: &mut Report) -> bool {
        false
    }
}

/// What the caller of [`execute`] must do before it writes the [`PROMPT`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Action<S> {
    /// Nothing: the reply is complete.
    None,
    /// Store these settings, and confirm that to the user once they are in flash.
    Save(S),
    /// Restart the board.
    Reboot,
}

/// Runs one command line and writes its reply to `out`. The reply to a failed command starts with
/// `error: `. `chip_id` is for the default settings.
pub fn execute<S: Settings>(
    line: Line<'_>,
    stored: &S,
    chip_id: u64,
    firmware: &mut dyn Firmware,
    out: &mut Report,
) -> Action<S> {
    let Line::Text(line) = line else {
        writeln!(out, "error: a line has at most {MAX_LINE} characters");
        return Action::None;
    };
    let (command, argument) = split_word(line);
    match (command.as_str(), argument) {
        ("", "") => {}
        ("help", _) => write!(out, "{HELP}{}", S::HELP),
        ("status", "") => firmware.status(out),
        ("schedule", "") => firmware.schedule(out),
        ("counters", "") => firmware.counters(out),
        ("settings" | "set", "") => write!(out, "{stored}"),
        ("set", _) => match with_change(stored, argument) {
            Ok(changed) => return Action::Save(changed),
            Err(error) => out.message("error", &error),
        },
        ("defaults", "") => return Action::Save(S::defaults(chip_id)),
        ("reboot", "") => return Action::Reboot,
        _ if firmware.run_extra_command(&command, argument, out) => {}
        _ => out.field("error", "no such command; `help` lists them"),
    }
    Action::None
}

/// Returns a copy of the settings in which `KEY VALUE` has been applied.
fn with_change<S: Settings>(stored: &S, assignment: &str) -> Result<S, SettingError> {
    let (key, value) = split_word(assignment);
    let mut changed = stored.clone();
    changed.set(&key, value)?;
    changed.check_consistency()?;
    Ok(changed)
}
