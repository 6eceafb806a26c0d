//! Marks the errors that lie in what the user gave, as opposed to failures at run time.

use std::fmt::{self, Display};

/// An error in what the user gave. The command exits with status 2 for it, and 1 for any other.
#[derive(Debug)]
pub struct BadInput(String);

impl Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for BadInput {}

/// Returns a [`BadInput`] error with this message.
pub fn bad_input(message: impl Display) -> anyhow::Error {
    BadInput(message.to_string()).into()
}
