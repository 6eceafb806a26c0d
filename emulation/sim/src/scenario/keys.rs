//! Takes the keys out of a scenario's tables, and finds those that nothing took.
//!
//! Reading goes on after an error, so that a misspelt key is reported as such, not as the missing
//! key that it was meant to be, and so that suggestions can come from every section.

use std::collections::BTreeSet;

use toml::{Table, Value};

use super::error::{Problem, ScenarioError, problem};
use super::values::closest;

#[derive(Default)]
struct Findings {
    /// Section and key.
    known: BTreeSet<(&'static str, &'static str)>,
    /// Section, key and path of the first key that nothing took.
    unknown: Option<(&'static str, String, String)>,
    error: Option<ScenarioError>,
}

pub struct Keys<'a> {
    /// Empty at the top of the file.
    section: &'static str,
    prefix: String,
    table: Table,
    findings: &'a mut Findings,
}

pub fn read<T>(table: Table, reader: impl FnOnce(&mut Keys) -> T) -> Result<T, ScenarioError> {
    let mut findings = Findings::default();
    let result = Keys {
        section: "",
        prefix: String::new(),
        table,
        findings: &mut findings,
    }
    .read(reader);
    match (&findings.unknown, &findings.error) {
        (Some((section, key, path)), _) => {
            Err(problem("unknown key", findings.suggest(section, key)).at(path))
        }
        (None, Some(error)) => Err(error.clone()),
        (None, None) => Ok(result),
    }
}

impl Findings {
    fn suggest(&self, section: &str, key: &str) -> String {
        let here = || {
            self.known
                .iter()
                .filter(|known| known.0 == section)
                .map(|known| known.1)
        };
        let homes: Vec<_> = (self.known.iter().filter(|known| known.1 == key))
            .map(|(home, _)| match *home {
                "" => "at the top of the file, before any [section]".into(),
                "nodes" | "gateways" | "faults" | "intruders" | "commands" | "updates" => {
                    format!("in [[{home}]]")
                }
                home => format!("in [{home}]"),
            })
            .collect();
        if !homes.is_empty() {
            format!("it belongs {}", homes.join(" or "))
        } else if let Some(similar) = closest(key, here()) {
            format!("did you mean `{similar}`?")
        } else {
            format!(
                "remove it, or use one of {}",
                here().collect::<Vec<_>>().join(", ")
            )
        }
    }
}

impl Keys<'_> {
    fn read<T>(mut self, reader: impl FnOnce(&mut Keys) -> T) -> T {
        let result = reader(&mut self);
        if let Some(key) = self.table.keys().next() {
            let path = format!("{}{key}", self.prefix);
            self.findings
                .unknown
                .get_or_insert((self.section, key.clone(), path));
        }
        result
    }

    fn take(&mut self, key: &'static str) -> Option<Value> {
        self.findings.known.insert((self.section, key));
        self.table.remove(key)
    }

    pub fn refuse(&mut self, key: &str, problem: Problem) {
        self.findings
            .error
            .get_or_insert(problem.at(format!("{}{key}", self.prefix)));
    }

    /// The key's value, if it is there and good.
    pub fn get<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&Value) -> Result<T, Problem>,
    ) -> Option<T> {
        parse(&self.take(key)?)
            .map_err(|problem| self.refuse(key, problem))
            .ok()
    }

    /// Overwrites a default.
    pub fn set<T>(
        &mut self,
        key: &'static str,
        field: &mut T,
        parse: impl Fn(&Value) -> Result<T, Problem>,
    ) {
        if let Some(value) = self.get(key, parse) {
            *field = value;
        }
    }

    pub fn require<T>(
        &mut self,
        key: &'static str,
        example: &str,
        parse: impl Fn(&Value) -> Result<T, Problem>,
    ) -> Option<T> {
        if !self.table.contains_key(key) {
            self.refuse(
                key,
                problem("missing", format!("add it, as in {key} = \"{example}\"")),
            );
        }
        self.get(key, parse)
    }

    /// Reads `[section]`, as if empty when it is not there.
    pub fn section<T>(&mut self, section: &'static str, reader: impl FnOnce(&mut Keys) -> T) -> T {
        let table = match self.take(section) {
            Some(Value::Table(table)) => table,
            Some(_) => {
                let remedy = format!("write [{section}] once, with its keys on the lines below");
                self.refuse(section, problem("not a section", remedy));
                Table::new()
            }
            None => Table::new(),
        };
        Keys {
            section,
            prefix: format!("{section}."),
            table,
            findings: self.findings,
        }
        .read(reader)
    }

    /// Reads each `[[section]]`.
    pub fn list<T>(
        &mut self,
        section: &'static str,
        mut reader: impl FnMut(&mut Keys) -> T,
    ) -> Vec<T> {
        let tables = self
            .take(section)
            .map_or(Ok(Vec::new()), Value::try_into::<Vec<Table>>);
        let tables = tables.unwrap_or_else(|_| {
            let remedy = format!("write [[{section}]], with its keys on the lines below");
            self.refuse(section, problem("not a list of tables", remedy));
            Vec::new()
        });
        let read = |(index, table)| {
            let prefix = format!("{section}[{index}].");
            Keys {
                section,
                prefix,
                table,
                findings: self.findings,
            }
            .read(&mut reader)
        };
        tables.into_iter().enumerate().map(read).collect()
    }
}
