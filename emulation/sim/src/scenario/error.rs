//! The error for a scenario that cannot be run, in words for the scenario's author.

/// The reason why a scenario cannot be run: where the mistake is, and how to correct it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {cause}; {remedy}")]
#[non_exhaustive]
pub struct ScenarioError {
    /// The key in the form that `--set` takes, or the file or line if no key is at fault.
    pub key: String,
    /// What is wrong.
    pub cause: String,
    /// How to correct the scenario.
    pub remedy: String,
}

impl ScenarioError {
    pub(super) fn new(key: impl ToString, cause: impl ToString, remedy: impl ToString) -> Self {
        Problem::new(cause, remedy).at(key)
    }

    /// Puts the path of a section, such as `mac` or `nodes[0]`, in front of the key.
    pub(super) fn within(self, section: impl std::fmt::Display) -> Self {
        let key = format!("{section}.{}", self.key);
        Self { key, ..self }
    }
}

/// A mistake in a value, found by code that does not know the value's key.
#[derive(Debug)]
pub(super) struct Problem {
    cause: String,
    /// The remedy is a single line, which [`Problem::from_serde`] relies on.
    remedy: String,
}

impl Problem {
    pub(super) fn new(cause: impl ToString, remedy: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            remedy: remedy.to_string(),
        }
    }

    /// Adds a keyword that the key also accepts to the end of the remedy.
    pub(super) fn or_keyword(self, word: &str) -> Self {
        Self::new(self.cause, format!("{}, or \"{word}\"", self.remedy))
    }

    /// Attributes the problem to a key.
    pub(super) fn at(self, key: impl ToString) -> ScenarioError {
        ScenarioError {
            key: key.to_string(),
            cause: self.cause,
            remedy: self.remedy,
        }
    }

    /// Packs the problem into a deserializer's error, which can carry only text.
    pub(super) fn into_serde<E: serde::de::Error>(self) -> E {
        E::custom(format_args!("{}\n{}", self.cause, self.remedy))
    }

    /// Unpacks the message of an error that [`Problem::into_serde`] made.
    pub(super) fn from_serde(message: &str) -> Self {
        let (cause, remedy) = message.rsplit_once('\n').unwrap_or((message, "change it"));
        Self::new(cause, remedy)
    }
}

/// Returns the value of a required key, or an error that shows `example` as a value for it.
pub(super) fn required<T>(value: Option<T>, key: &str, example: &str) -> Result<T, ScenarioError> {
    let remedy = || format!("add it, as in {key} = \"{example}\"");
    value.ok_or_else(|| ScenarioError::new(key, "missing", remedy()))
}

/// Calls `resolve` on each table of the list `[[list]]`, and puts the table's path in front of the
/// key of an error.
pub(super) fn for_each_table<T>(
    list: &str,
    tables: &[T],
    mut resolve: impl FnMut(&T) -> Result<(), ScenarioError>,
) -> Result<(), ScenarioError> {
    tables.iter().enumerate().try_for_each(|(index, table)| {
        resolve(table).map_err(|error| error.within(format!("{list}[{index}]")))
    })
}
