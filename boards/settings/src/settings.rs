//! The interface that the settings of both roles implement.

use core::fmt::Display;

use dsme_lora::ScheduleError;
use icn_dsme::LabelError;

/// Why a change of a setting is refused. Each message names the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingError {
    /// This role has no setting of that name.
    #[error("no such setting; `help` lists them")]
    UnknownKey,
    /// The site's or the board's name is not valid.
    #[error("bad name; {0}")]
    BadLabel(LabelError),
    /// The value is not valid. The text describes the values that are.
    #[error("bad value; use {0}")]
    BadValue(&'static str),
    /// The superframe orders are not valid, or do not suit the spreading factor.
    #[error("{0}, or `set schedule auto`")]
    BadSchedule(ScheduleError),
    /// The schedule has too few superframes to give each neighbouring gateway a beacon slot.
    #[error(
        "a cycle needs a superframe for each gateway; raise MO above SO with `set schedule`, or \
         `set beacon_slot alone`"
    )]
    TooFewSuperframes,
}

/// The settings of one role: node or gateway.
///
/// [`Display`] writes every setting as a `key: value` line, in a form that [`Self::set`] accepts.
pub trait Settings: Clone + Display {
    /// The kind of this role's records in flash, by which a change of role is detected.
    const RECORD_KIND: u8;
    /// The lines that the shell's `help` adds for this role.
    const HELP: &'static str;

    /// Returns the settings of a new board. Its name is made from `chip_id`, so that boards have
    /// different names before anyone sets them.
    fn defaults(chip_id: u64) -> Self;

    /// Changes one setting. `key` must be in lower case. After an error nothing has changed.
    fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError>;

    /// Checks that the values agree with each other, which [`Self::set`] does not.
    fn check_consistency(&self) -> Result<(), SettingError> {
        Ok(())
    }
}
