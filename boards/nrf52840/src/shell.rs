//! The shell on a board: loading and saving its settings, and the reports that both boards give.

use core::mem::MaybeUninit;

use embassy_futures::yield_now;
use icn_dsme::ResetCause;
use lora_icn_console::key::KeyError;
use lora_icn_console::store::{self, Saving, StoreError, Stored};
use lora_icn_console::{Action, Board, Line, PROMPT, Report, Settings, execute};
use micros::Duration;
use trust::PublicKey;

use crate::flash::{Progress, Region};
use crate::reset::Crash;
use crate::{clock, radio, stack};

/// How often a save that must erase looks for a gap in the radio's work.
const RETRY: Duration = Duration::from_millis(20);

/// What the board is, and how it came to start.
#[derive(Clone, Copy)]
pub struct Nameplate {
    pub chip_id: u64,
    pub reset_cause: ResetCause,
    pub(crate) crash: Option<Crash>,
    pub(crate) key: Result<PublicKey, KeyError>,
}

/// The user has asked for a reboot: send what is waiting, then call [`crate::reboot`].
#[must_use]
pub struct Reboot;

pub struct Shell<S> {
    nameplate: Nameplate,
    flash: Region,
    stored: S,
    /// The stored settings are no longer those that the board started with.
    changed: bool,
}

impl<S: Settings> Shell<S> {
    /// Loads the settings, before the radio starts. A board that has changed its role starts
    /// with an empty log. After an error the shell works, with the defaults.
    #[inline(never)]
    pub fn load(
        place: &'static mut MaybeUninit<Self>,
        nameplate: Nameplate,
        log: &mut Region,
    ) -> (&'static mut Self, Result<(), StoreError>) {
        let shell = place.write(Self {
            nameplate,
            flash: Region::settings(),
            stored: S::defaults(nameplate.chip_id),
            changed: false,
        });
        let result = store::load(&shell.flash, nameplate.chip_id).and_then(|stored| {
            match stored {
                Stored::Found(settings) => {
                    shell.stored = settings;
                    return Ok(());
                }
                Stored::OtherRole => log.clear(),
                Stored::Blank => {}
            }
            // Stored at once, to record the role and so that later releases keep these defaults.
            let mut saving = Saving::start(&shell.flash, &shell.stored)?;
            while advance(&mut saving, &mut shell.flash)? != Progress::Done {}
            Ok(())
        });
        (shell, result)
    }

    pub fn settings(&self) -> &S {
        &self.stored
    }

    /// Answers a line and writes the prompt.
    pub async fn answer(
        &mut self,
        line: Line<'_>,
        firmware: &mut dyn Board,
        out: &mut Report<'_>,
    ) -> Option<Reboot> {
        while radio::is_starting() {
            yield_now().await;
        }
        let board = &mut Reports {
            nameplate: &self.nameplate,
            changed: self.changed,
            firmware,
        };
        match execute(line, &self.stored, self.nameplate.chip_id, board, out) {
            Action::None => {}
            Action::Reboot => {
                out.text("rebooting\n");
                return Some(Reboot);
            }
            Action::Save(settings) => match self.save(&settings).await {
                Ok(()) => {
                    (self.stored, self.changed) = (settings, true);
                    out.text("saved; `reboot` applies it\n");
                }
                Err(error) => out.message("error", &error),
            },
        }
        out.text(PROMPT);
        None
    }

    /// Stores a change that is already in force.
    pub async fn adopt(&mut self, change: impl FnOnce(&mut S)) -> Result<(), StoreError> {
        let mut settings = self.stored.clone();
        change(&mut settings);
        self.save(&settings).await?;
        self.stored = settings;
        Ok(())
    }

    async fn save(&mut self, settings: &S) -> Result<(), StoreError> {
        let mut saving = Saving::start(&self.flash, settings)?;
        loop {
            match advance(&mut saving, &mut self.flash)? {
                Progress::Done => return Ok(()),
                Progress::Partial => yield_now().await,
                Progress::Blocked => clock::until(clock::now() + RETRY).await,
            }
        }
    }
}

/// One step of a save. `Done` means the whole save.
fn advance(saving: &mut Saving, flash: &mut Region) -> Result<Progress, StoreError> {
    match saving.flash_op().map(|op| flash.advance(op)) {
        None => Ok(Progress::Done),
        Some(Progress::Done) => saving.flash_done(flash).map(|()| Progress::Partial),
        Some(other) => Ok(other),
    }
}

/// A firmware's reports, with the board's added.
struct Reports<'a> {
    nameplate: &'a Nameplate,
    changed: bool,
    firmware: &'a mut dyn Board,
}

impl Board for Reports<'_> {
    fn status(&mut self, out: &mut Report) {
        self.firmware.status(out);
        let radio = radio::condition();
        match &radio.failure {
            Some(failure) => out.message("radio", failure),
            None => out.field("radio", "ok"),
        }
        if let Some(fault) = &radio.last_fault {
            out.message("last_radio_fault", fault);
        }
        if self.changed {
            out.field("settings", "changed; `reboot` applies them");
        }
        if let Ok(key) = &self.nameplate.key {
            out.message("identity", &key.identity());
        }
        let (high, low) = (self.nameplate.chip_id >> 32, self.nameplate.chip_id);
        out.key("chip")
            .digits(high as u32, 16, 8)
            .digits(low as u32, 16, 8)
            .text("\n");
        out.field("firmware", env!("CARGO_PKG_VERSION"));
        let uptime = Duration::from_micros(clock::now().as_micros());
        out.key("uptime")
            .decimal(uptime.as_secs() as u32)
            .text(" s\n");
        out.field("reset", self.nameplate.reset_cause.as_str());
        if let Some(crash) = &self.nameplate.crash {
            out.field("crash", crash.place());
        }
        let (used, reserved) = stack::usage();
        out.key("stack")
            .decimal(used)
            .text(" of ")
            .decimal(reserved)
            .text(" bytes\n");
    }

    fn schedule(&mut self, out: &mut Report) {
        self.firmware.schedule(out);
    }

    fn counters(&mut self, out: &mut Report) {
        self.firmware.counters(out);
        out.counters("radio", radio::condition().counters.named());
    }

    fn other(&mut self, command: &str, argument: &str, out: &mut Report) -> bool {
        match (command, argument, &self.nameplate.key) {
            ("identity", "", Ok(key)) => out.identity(key),
            ("identity", "", Err(error)) => out.message("error", error),
            _ => return self.firmware.other(command, argument, out),
        }
        true
    }
}
