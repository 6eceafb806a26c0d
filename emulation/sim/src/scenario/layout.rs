//! Checks that every key of a file is in its right section, and suggests a correction if not.
//!
//! serde would refuse an unknown key too, but cannot say that the key belongs in another section.

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::error::ScenarioError;
use super::words::{closest, names_of};

/// The name and the keys of one `[section]` or `[[list]]`.
#[derive(Clone, Copy)]
pub(super) struct Section {
    /// The name is empty for the top of the file.
    name: &'static str,
    keys: &'static [&'static str],
    is_list: bool,
}

impl Section {
    /// Describes `[name]`, whose keys are the fields of `T`.
    pub(super) fn table<T: DeserializeOwned>(name: &'static str) -> Self {
        Self {
            name,
            keys: names_of::<T>(),
            is_list: false,
        }
    }

    /// Describes `[[name]]`, whose keys are the fields of `T`.
    pub(super) fn list<T: DeserializeOwned>(name: &'static str) -> Self {
        Self {
            is_list: true,
            ..Self::table::<T>(name)
        }
    }

    /// Says where the section's keys are written, for an error message.
    fn location(&self) -> String {
        match (self.name, self.is_list) {
            ("", _) => "at the top of the file, before any [section]".into(),
            (name, true) => format!("in [[{name}]]"),
            (name, false) => format!("in [{name}]"),
        }
    }
}

/// All sections of a file, sorted by name. The first is the top of the file.
pub(super) struct Layout(Vec<Section>);

impl Layout {
    /// Describes a file whose top-level keys are the fields of `T`.
    pub(super) fn new<T: DeserializeOwned>(sections: &[Section]) -> Self {
        let mut sections = [&[Section::table::<T>("")], sections].concat();
        sections.sort_by_key(|section| section.name);
        Self(sections)
    }

    /// Returns the names of the sections that are lists of tables.
    pub(super) fn lists(&self) -> Vec<&'static str> {
        let lists = self.0.iter().filter(|section| section.is_list);
        lists.map(|section| section.name).collect()
    }

    /// Fails at the first unknown key, or at a section that is not written as one.
    pub(super) fn check(&self, file: &Table) -> Result<(), ScenarioError> {
        for section in &self.0[1..] {
            if let Some(value) = file.get(section.name) {
                self.check_section(section, value)?;
            }
        }
        self.check_keys(&self.0[0], file)
    }

    fn check_section(&self, section: &Section, value: &Value) -> Result<(), ScenarioError> {
        let name = section.name;
        if !section.is_list {
            let remedy = format!("write [{name}] once, with its keys on the lines below");
            let table = value.as_table();
            let table = table.ok_or_else(|| ScenarioError::new(name, "not a section", remedy))?;
            return (self.check_keys(section, table)).map_err(|error| error.within(name));
        }
        let malformed = || {
            let remedy = format!("write [[{name}]], with its keys on the lines below");
            ScenarioError::new(name, "not a list of tables", remedy)
        };
        for (index, table) in value.as_array().ok_or_else(malformed)?.iter().enumerate() {
            self.check_keys(section, table.as_table().ok_or_else(malformed)?)
                .map_err(|error| error.within(format!("{name}[{index}]")))?;
        }
        Ok(())
    }

    fn check_keys(&self, section: &Section, table: &Table) -> Result<(), ScenarioError> {
        match table
            .keys()
            .find(|key| !section.keys.contains(&key.as_str()))
        {
            Some(key) => Err(ScenarioError::new(
                key,
                "unknown key",
                self.suggest(section, key),
            )),
            None => Ok(()),
        }
    }

    /// Returns the remedy for a key that `section` does not have.
    fn suggest(&self, section: &Section, key: &str) -> String {
        let homes = self.0.iter().filter(|other| other.keys.contains(&key));
        let homes = Vec::from_iter(homes.map(Section::location));
        let mut known = section.keys.to_vec();
        known.sort_unstable();
        if !homes.is_empty() {
            format!("it belongs {}", homes.join(" or "))
        } else if let Some(similar) = closest(key, known.iter().copied()) {
            format!("did you mean `{similar}`?")
        } else {
            format!("remove it, or use one of {}", known.join(", "))
        }
    }
}
