//! Runs the shell on a board: loads and saves its settings, and adds the board's own lines to the
//! replies.

use core::mem::MaybeUninit;

use embassy_futures::yield_now;
use lora_icn_settings::Settings;
use lora_icn_settings::store::{self, LoadOutcome, PendingSave, StoreError};
use lora_icn_shell::{Action, Firmware, Line, PROMPT, Report, execute};
use micros::Duration;

use crate::flash::{FlashRegion, Progress};
use crate::startup::BoardInfo;
use crate::{clock, radio, stack};

/// How often a save that needs an erase checks whether the radio is idle.
const ERASE_RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The user's request for a reboot. Send any waiting output, then call [`crate::reboot`].
#[must_use]
pub struct Reboot;

/// The shell of a board whose settings are `S`.
pub struct Shell<S> {
    info: BoardInfo,
    flash: FlashRegion,
    stored: S,
    /// Whether the user has saved settings that the board is not yet running with.
    needs_reboot: bool,
}

impl<S: Settings> Shell<S> {
    /// Loads the settings, and builds the shell in `memory` to keep it off the stack. Call this
    /// before the radio starts.
    ///
    /// If the board has changed its role, `log` is erased. If the result is an error, the shell
    /// still works, with the default settings.
    #[inline(never)]
    pub fn load(
        memory: &'static mut MaybeUninit<Self>,
        info: BoardInfo,
        log: &mut FlashRegion,
    ) -> (&'static mut Self, Result<(), StoreError>) {
        let shell = memory.write(Self {
            info,
            flash: FlashRegion::settings(),
            stored: S::defaults(info.chip_id),
            needs_reboot: false,
        });
        let result = store::load(&shell.flash, info.chip_id).and_then(|outcome| {
            match outcome {
                LoadOutcome::Found(settings) => {
                    shell.stored = settings;
                    return Ok(());
                }
                LoadOutcome::OtherRole => log.clear(),
                LoadOutcome::Blank => {}
            }
            // The defaults are stored at once. That records the role, and keeps a later release
            // with other defaults from changing this board's behaviour.
            let mut save = PendingSave::start(&shell.flash, &shell.stored)?;
            while advance_save(&mut save, &mut shell.flash)? != Progress::Done {}
            Ok(())
        });
        (shell, result)
    }

    /// Returns the settings as they are stored now.
    pub fn settings(&self) -> &S {
        &self.stored
    }

    /// Runs one command line, and writes its reply and the prompt.
    pub async fn handle_line(
        &mut self,
        line: Line<'_>,
        firmware: &mut dyn Firmware,
        out: &mut Report<'_>,
    ) -> Option<Reboot> {
        // Wait for the radio's first reset, or `status` could report `radio: ok` before that is
        // known.
        while radio::is_starting() {
            yield_now().await;
        }
        let reports = &mut BoardReports {
            info: &self.info,
            needs_reboot: self.needs_reboot,
            firmware,
        };
        match execute(line, &self.stored, self.info.chip_id, reports, out) {
            Action::None => {}
            Action::Reboot => {
                out.text("rebooting\n");
                return Some(Reboot);
            }
            Action::Save(settings) => match self.save(&settings).await {
                Ok(()) => {
                    (self.stored, self.needs_reboot) = (settings, true);
                    out.text("saved; `reboot` applies it\n");
                }
                Err(error) => out.message("error", &error),
            },
        }
        out.text(PROMPT);
        None
    }

    /// Stores a change that is already in force, and so needs no reboot.
    pub async fn save_applied(&mut self, change: impl FnOnce(&mut S)) -> Result<(), StoreError> {
        let mut settings = self.stored.clone();
        change(&mut settings);
        self.save(&settings).await?;
        self.stored = settings;
        Ok(())
    }

    async fn save(&mut self, settings: &S) -> Result<(), StoreError> {
        let mut save = PendingSave::start(&self.flash, settings)?;
        loop {
            match advance_save(&mut save, &mut self.flash)? {
                Progress::Done => return Ok(()),
                Progress::Partial => yield_now().await,
                Progress::Blocked => clock::until(clock::now() + ERASE_RETRY_PAUSE).await,
            }
        }
    }
}

/// Works on the save's next flash operation. `Done` means that the whole save is complete.
fn advance_save(save: &mut PendingSave, flash: &mut FlashRegion) -> Result<Progress, StoreError> {
    match save.flash_op().map(|op| flash.advance(op)) {
        None => Ok(Progress::Done),
        Some(Progress::Done) => save.flash_done(flash).map(|()| Progress::Partial),
        Some(unfinished) => Ok(unfinished),
    }
}

/// Wraps an image's replies, and adds the lines and commands that both images have.
struct BoardReports<'a> {
    info: &'a BoardInfo,
    needs_reboot: bool,
    firmware: &'a mut dyn Firmware,
}

impl Firmware for BoardReports<'_> {
    fn status(&mut self, out: &mut Report) {
        self.firmware.status(out);
        let radio = radio::health();
        match &radio.failure {
            Some(failure) => out.message("radio", failure),
            None => out.field("radio", "ok"),
        }
        if let Some(fault) = &radio.last_fault {
            out.message("last_radio_fault", fault);
        }
        if self.needs_reboot {
            out.field("settings", "changed; `reboot` applies them");
        }
        if let Ok(key) = &self.info.public_key {
            out.message("identity", &key.identity());
        }
        writeln!(out, "chip: {:016x}", self.info.chip_id);
        out.field("firmware", env!("CARGO_PKG_VERSION"));
        let uptime = Duration::from_micros(clock::now().as_micros());
        writeln!(out, "uptime: {} s", uptime.as_secs() as u32);
        out.field("reset", self.info.reset_cause.as_str());
        if let Some(trace) = &self.info.crash {
            out.message("crash", trace);
        }
        let (used, reserved) = stack::usage();
        writeln!(out, "stack: {used} of {reserved} bytes");
    }

    fn schedule(&mut self, out: &mut Report) {
        self.firmware.schedule(out);
    }

    fn counters(&mut self, out: &mut Report) {
        self.firmware.counters(out);
        out.counters("radio", radio::health().counters.named());
    }

    fn run_extra_command(&mut self, command: &str, argument: &str, out: &mut Report) -> bool {
        match (command, argument, &self.info.public_key) {
            ("identity", "", Ok(key)) => out.identity(key),
            ("identity", "", Err(error)) => out.message("error", error),
            _ => return self.firmware.run_extra_command(command, argument, out),
        }
        true
    }
}
