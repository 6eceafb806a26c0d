//! What is wrong with a scenario, in words for whoever wrote it.

/// A scenario that cannot be run: where, why, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {cause}; {remedy}")]
#[non_exhaustive]
pub struct ScenarioError {
    /// The key in the form that `--set` takes, or the file or line if no key is to blame.
    pub key: String,
    pub cause: String,
    pub remedy: String,
}

/// What is wrong with a value, whichever key it belongs to.
pub(crate) struct Problem {
    cause: String,
    remedy: String,
}

pub(crate) fn problem(cause: impl ToString, remedy: impl ToString) -> Problem {
    Problem {
        cause: cause.to_string(),
        remedy: remedy.to_string(),
    }
}

impl Problem {
    /// Adds a word that the key also takes.
    pub fn or(self, word: &str) -> Self {
        problem(self.cause, format!("{}, or \"{word}\"", self.remedy))
    }

    pub fn at(self, key: impl ToString) -> ScenarioError {
        ScenarioError {
            key: key.to_string(),
            cause: self.cause,
            remedy: self.remedy,
        }
    }
}
