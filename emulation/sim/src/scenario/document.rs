//! From a file and `--set` overrides to one TOML table with keys in their usual spelling.

use std::io::Read;
use std::path::Path;

use toml::{Table, Value};

use super::error::{Problem, ScenarioError, problem};

/// Room for a table for each of the most nodes that a scenario may have.
const MAX_BYTES: usize = 2 << 20;

/// The keys that hold a list of tables.
const LISTS: [&str; 6] = [
    "nodes",
    "gateways",
    "faults",
    "intruders",
    "commands",
    "updates",
];

/// None if the file has more than `limit` bytes.
pub fn read_bytes(path: &Path, limit: usize) -> std::io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path)?;
    let size = file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok((size <= limit).then_some(bytes))
}

pub fn read(path: &Path) -> Result<String, ScenarioError> {
    let remedy =
        "give the path of a scenario file, such as examples/demo.toml of `lora-icn examples`";
    read_bytes(path, MAX_BYTES)
        .map_err(|error| problem(error, remedy))
        .and_then(|bytes| decode(&bytes.ok_or_else(too_large)?))
        .map_err(|problem| problem.at(path.display()))
}

/// TOML is UTF-8. A letter in another encoding is refused unless it is in a comment.
fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let is_mangled = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
    let is_comment = |line: &str| line.trim_start().starts_with('#');
    let line = text
        .lines()
        .position(|line| is_mangled(line) && !is_comment(line));
    match line.filter(|_| {
        text.parse::<Table>()
            .is_ok_and(|table| is_mangled(&table.to_string()))
    }) {
        Some(index) => Err(problem(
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
    problem(
        format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20),
        "describe like nodes in one table with `count`, and repeated faults with `every`",
    )
}

pub fn parse(text: &str, overrides: &[impl AsRef<str>]) -> Result<Table, ScenarioError> {
    if text.len() > MAX_BYTES {
        return Err(too_large().at("scenario"));
    }
    let mut table = respell(text.parse().map_err(|error| syntax_error(text, &error))?)?;
    for key in LISTS {
        // `[nodes]` for `[[nodes]]` can mean only one thing.
        if let Some(single @ Value::Table(_)) = table.get_mut(key) {
            *single = Value::Array(vec![single.clone()]);
        }
    }
    for setting in overrides {
        apply(&mut table, setting.as_ref())?;
    }
    Ok(table)
}

fn syntax_error(text: &str, error: &toml::de::Error) -> ScenarioError {
    let offset = error.span().map_or(0, |span| span.start);
    let number = text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count();
    let line = text.lines().nth(number).unwrap_or_default().trim();
    let line: String = line.chars().filter(|c| !c.is_control()).take(60).collect();
    let remedy = if error.message().contains("duplicate") {
        "give each key and each [section] once"
    } else if line.split('#').next().is_some_and(|code| !code.is_ascii()) {
        "retype the line: it has a curly quote, a no-break space or another such character"
    } else {
        "write one `key = value` to a line, with a point in numbers and straight quotes around \
         words and durations, as in interval = \"60s\""
    };
    problem(format!("not valid TOML ({})", error.message()), remedy)
        .at(format!("line {} `{line}`", number + 1))
}

/// Letter case, and `-` for `_`, make no difference in keys and in words from a fixed list.
pub fn spelling(word: &str) -> String {
    word.trim().to_lowercase().replace(['-', ' '], "_")
}

fn respell(table: Table) -> Result<Table, ScenarioError> {
    fn within(value: Value) -> Result<Value, ScenarioError> {
        Ok(match value {
            Value::Table(table) => Value::Table(respell(table)?),
            Value::Array(list) => {
                Value::Array(list.into_iter().map(within).collect::<Result<_, _>>()?)
            }
            plain => plain,
        })
    }
    let mut result = Table::new();
    for (key, value) in table {
        if result.insert(spelling(&key), within(value)?).is_some() {
            return Err(
                problem("given twice, in different spellings", "remove one").at(spelling(&key))
            );
        }
    }
    Ok(result)
}

/// Applies `key=value`, `section.key=value`, `list.key=value` or `list.INDEX.key=value`.
fn apply(table: &mut Table, setting: &str) -> Result<(), ScenarioError> {
    let misspelt = || {
        problem(
            "not a setting",
            "write KEY=VALUE, as in wire.loss=0.05 or nodes.0.count=20",
        )
    };
    let (name, text) = setting
        .split_once('=')
        .ok_or_else(|| misspelt().at(setting))?;
    let value = text
        .trim()
        .parse()
        .unwrap_or_else(|_| Value::String(text.trim().into()));
    let path = spelling(name).replace('[', ".").replace(']', "");
    let (section, index, key) = match path.split('.').collect::<Vec<_>>()[..] {
        [key] => {
            table.extend(respell(Table::from_iter([(key.into(), value)]))?);
            return Ok(());
        }
        [section, key] => (section, None, key),
        [list, index, key] if LISTS.contains(&list) => (
            list,
            Some(index.parse().map_err(|_| misspelt().at(name))?),
            key,
        ),
        _ => return Err(misspelt().at(name)),
    };
    let empty = if LISTS.contains(&section) {
        Value::Array(Vec::new())
    } else {
        Table::new().into()
    };
    let targets = match table.entry(section).or_insert(empty) {
        Value::Array(list) => select(list, index).map_err(|problem| problem.at(name))?,
        single => std::slice::from_mut(single),
    };
    for target in targets {
        let target = target.as_table_mut().ok_or_else(|| misspelt().at(name))?;
        target.insert(key.into(), value.clone());
    }
    Ok(())
}

/// One table of a list, or all. The index after the last adds a table.
fn select(list: &mut Vec<Value>, index: Option<usize>) -> Result<&mut [Value], Problem> {
    let length = list.len();
    if index.unwrap_or(0) == length {
        list.push(Table::new().into());
    }
    match index {
        None => Ok(list),
        Some(index) => list.get_mut(index..=index).ok_or_else(|| {
            problem(
                format!("the list has {length} tables"),
                format!("count from 0, or use {length} to add one"),
            )
        }),
    }
}
