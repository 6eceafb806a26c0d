//! The errors of mounting a journal and appending to it.

/// Why a region of flash cannot be used as a journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MountError {
    /// The newest page has this version, which this release does not know.
    #[error("the flash holds a newer journal: use newer firmware, or erase it")]
    Version(u8),
    /// The region has too few pages.
    #[error("a journal needs at least 3 pages of flash")]
    TooSmall,
}

/// Why a record could not be appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AppendError {
    /// The journal is not idle.
    #[error("a flash operation is under way")]
    Busy,
    /// The record exceeds the journal's limit or a page.
    #[error("the record is too long")]
    TooLong,
    /// Every page sequence number has been used.
    #[error("the journal has run out of page numbers")]
    WornOut,
}
