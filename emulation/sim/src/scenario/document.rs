//! Turns a file and its `--set` overrides into one TOML table, with every key in the spelling that
//! [`normalize`] gives.

use std::io::Read;
use std::path::Path;

use toml::{Table, Value};

use super::error::{Problem, ScenarioError};
use super::words::normalize;

/// The largest scenario file. It leaves room for a table for each of 1,024 nodes.
const MAX_BYTES: usize = 2 << 20;

/// Reads a whole file. Returns `None` if the file has more than `limit` bytes.
pub(super) fn read_bytes(path: &Path, limit: usize) -> std::io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path)?;
    let size = file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok((size <= limit).then_some(bytes))
}

/// Reads the text of a scenario file.
pub(super) fn read(path: &Path) -> Result<String, ScenarioError> {
    let remedy =
        "give the path of a scenario file, such as examples/demo.toml of `lora-icn examples`";
    read_bytes(path, MAX_BYTES)
        .map_err(|error| Problem::new(error, remedy))
        .and_then(|bytes| decode(&bytes.ok_or_else(too_large)?))
        .map_err(|problem| problem.at(path.display()))
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Bytes in another encoding are refused unless
/// they are in a comment.
fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let is_mangled = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
    let is_comment = |line: &str| line.trim_start().starts_with('#');
    let affects_a_value = || (text.parse::<Table>()).is_ok_and(|it| is_mangled(&it.to_string()));
    let line = (text.lines()).position(|line| is_mangled(line) && !is_comment(line));
    match line.filter(|_| affects_a_value()) {
        Some(index) => Err(Problem::new(
            format!(
                "line {} has a letter that is not in UTF-8, perhaps in Latin-1",
                index + 1
            ),
            "save the file as UTF-8",
        )),
        None => Ok(text.into()),
    }
}

fn too_large() -> Problem {
    Problem::new(
        format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20),
        "describe like nodes in one table with `count`, and repeated faults with `every`",
    )
}

/// Parses TOML and applies the overrides. `lists` are the keys that hold a list of tables.
pub(super) fn parse(
    text: &str,
    overrides: &[String],
    lists: &[&str],
) -> Result<Table, ScenarioError> {
    if text.len() > MAX_BYTES {
        return Err(too_large().at("scenario"));
    }
    let mut table = normalize_keys(text.parse().map_err(|error| syntax_error(text, &error))?)?;
    for &key in lists {
        // `[nodes]` in place of `[[nodes]]` can only mean a list of one table.
        if let Some(single @ Value::Table(_)) = table.get_mut(key) {
            *single = Value::Array(vec![single.clone()]);
        }
    }
    for setting in overrides {
        apply_override(&mut table, setting, lists)?;
    }
    Ok(table)
}

/// Quotes the line at which the TOML parser failed, and suggests the usual remedy.
fn syntax_error(text: &str, error: &toml::de::Error) -> ScenarioError {
    let offset = error.span().map_or(0, |span| span.start);
    let index = (text.bytes().take(offset).filter(|&byte| byte == b'\n')).count();
    let line = text.lines().nth(index).unwrap_or_default().trim();
    let line: String = line.chars().filter(|c| !c.is_control()).take(60).collect();
    let remedy = if error.message().contains("duplicate") {
        "give each key and each [section] once"
    } else if line.split('#').next().is_some_and(|code| !code.is_ascii()) {
        "retype the line: it has a curly quote, a no-break space or another such character"
    } else {
        "write one `key = value` to a line, with a point in numbers and straight quotes around \
         words and durations, as in interval = \"60s\""
    };
    ScenarioError::new(
        format!("line {} `{line}`", index + 1),
        format!("not valid TOML ({})", error.message()),
        remedy,
    )
}

/// Gives every key, at any depth, its standard spelling.
fn normalize_keys(table: Table) -> Result<Table, ScenarioError> {
    fn within(value: Value) -> Result<Value, ScenarioError> {
        Ok(match value {
            Value::Table(table) => Value::Table(normalize_keys(table)?),
            Value::Array(list) => {
                Value::Array(list.into_iter().map(within).collect::<Result<_, _>>()?)
            }
            scalar => scalar,
        })
    }
    let mut result = Table::new();
    for (key, value) in table {
        let key = normalize(&key);
        if result.insert(key.clone(), within(value)?).is_some() {
            let cause = "given twice, in different spellings";
            return Err(ScenarioError::new(key, cause, "remove one"));
        }
    }
    Ok(result)
}

/// Applies `key=value`, `section.key=value`, `list.key=value` or `list.INDEX.key=value`.
fn apply_override(table: &mut Table, setting: &str, lists: &[&str]) -> Result<(), ScenarioError> {
    let malformed = |key: &str| {
        let remedy = "write KEY=VALUE, as in wire.loss=0.05 or nodes.0.count=20";
        ScenarioError::new(key, "not a setting", remedy)
    };
    let (name, text) = setting.split_once('=').ok_or_else(|| malformed(setting))?;
    let value = (text.trim().parse()).unwrap_or_else(|_| Value::String(text.trim().into()));
    let path = normalize(name).replace('[', ".").replace(']', "");
    let (section, index, key) = match path.split('.').collect::<Vec<_>>()[..] {
        [key] => {
            table.extend(normalize_keys(Table::from_iter([(key.into(), value)]))?);
            return Ok(());
        }
        [section, key] => (section, None, key),
        [list, index, key] if lists.contains(&list) => {
            (list, Some(index.parse().map_err(|_| malformed(name))?), key)
        }
        _ => return Err(malformed(name)),
    };
    let empty = if lists.contains(&section) {
        Value::Array(Vec::new())
    } else {
        Table::new().into()
    };
    let targets = match table.entry(section).or_insert(empty) {
        Value::Array(list) => select_tables(list, index).map_err(|problem| problem.at(name))?,
        single => std::slice::from_mut(single),
    };
    for target in targets {
        let target = target.as_table_mut().ok_or_else(|| malformed(name))?;
        target.insert(key.into(), value.clone());
    }
    Ok(())
}

/// Selects one table of a list, or all tables if there is no index. An index equal to the list's
/// length appends a new table.
fn select_tables(list: &mut Vec<Value>, index: Option<usize>) -> Result<&mut [Value], Problem> {
    let length = list.len();
    if index.unwrap_or(0) == length {
        list.push(Table::new().into());
    }
    match index {
        None => Ok(list),
        Some(index) => list.get_mut(index..=index).ok_or_else(|| {
            Problem::new(
                format!("the list has {length} tables"),
                format!("count from 0, or use {length} to add one"),
            )
        }),
    }
}
