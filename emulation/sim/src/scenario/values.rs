//! The kinds of value that keys take.

use std::fmt::Display;
use std::ops::RangeInclusive;

use icn_dsme::Label;
use micros::Duration;
use toml::Value;

use super::document::spelling;
use super::error::{Problem, problem};

/// The longest time that any key may give.
pub const LONGEST: Duration = Duration::from_secs(400 * 86_400);

/// A value as text, whether or not it was quoted.
pub fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), |text| text.trim().into())
}

/// A value as it appears in a message.
fn shown(value: &Value) -> String {
    value.to_string().chars().take(60).collect()
}

pub fn format_duration(duration: Duration) -> impl Display {
    humantime::format_duration(duration.into())
}

pub fn closest<'a>(word: &str, words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |other: &str| strsim::jaro_winkler(word, other);
    words
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|best| likeness(best) > 0.8)
}

pub fn duration(value: &Value) -> Result<Duration, Problem> {
    const UNITS: &str = "us, ms, s, m, h or d";
    // Lower case, or "10M" would be ten months.
    let text = text(value).to_lowercase();
    let duration = match (text.parse::<f64>(), humantime::parse_duration(&text)) {
        (Ok(0.0), _) => Duration::ZERO,
        (Ok(number), _) if number > 0.0 => {
            let remedy = format!("add {UNITS} and quote it, as in \"{text}s\"");
            return Err(problem(format!("{text} has no unit"), remedy));
        }
        (_, Ok(duration)) => duration.into(),
        (_, Err(error)) => {
            let cause = match error {
                humantime::DurationError::UnknownUnit { unit, .. } if !unit.is_empty() => {
                    format!("has the unit `{unit}`, which is not one of time")
                }
                _ => "is not a duration".into(),
            };
            let remedy =
                format!("write a positive number and {UNITS}, as in \"90s\" or \"1h 30m\"");
            return Err(problem(format!("{} {cause}", shown(value)), remedy));
        }
    };
    if duration > LONGEST {
        return Err(problem(
            format!("{} is too long", shown(value)),
            "give at most \"400d\"",
        ));
    }
    Ok(duration)
}

pub fn duration_in(
    range: RangeInclusive<Duration>,
) -> impl Fn(&Value) -> Result<Duration, Problem> {
    move |value| match duration(value)? {
        short if short < *range.start() => Err(problem(
            format!("{} is too short", shown(value)),
            format!("give at least \"{}\"", format_duration(*range.start())),
        )),
        long if long > *range.end() => Err(problem(
            format!("{} is too long", shown(value)),
            format!("give at most \"{}\"", format_duration(*range.end())),
        )),
        duration => Ok(duration),
    }
}

pub fn at_least(shortest: Duration) -> impl Fn(&Value) -> Result<Duration, Problem> {
    duration_in(shortest..=LONGEST)
}

fn bounded<T: PartialOrd + Display>(
    value: &Value,
    parsed: Option<T>,
    kind: &str,
    range: &RangeInclusive<T>,
) -> Result<T, Problem> {
    let cause = match parsed {
        Some(number) if range.contains(&number) => return Ok(number),
        Some(_) => "out of range",
        None => "not such a number",
    };
    Err(problem(
        format!("{} is {cause}", shown(value)),
        format!(
            "give a {kind} from {} to {}, without a unit",
            range.start(),
            range.end()
        ),
    ))
}

pub fn number(range: RangeInclusive<f64>) -> impl Fn(&Value) -> Result<f64, Problem> {
    move |value| bounded(value, text(value).parse().ok(), "number", &range)
}

pub fn whole<T: Copy + Into<i128> + TryFrom<i128>>(
    range: RangeInclusive<T>,
) -> impl Fn(&Value) -> Result<T, Problem> {
    move |value| {
        let text = text(value);
        let parsed = text.strip_suffix(".0").unwrap_or(&text).parse().ok();
        let wide = (*range.start()).into()..=(*range.end()).into();
        Ok(T::try_from(bounded(value, parsed, "whole number", &wide)?).unwrap_or(*range.end()))
    }
}

pub fn probability(value: &Value) -> Result<f64, Problem> {
    let text = text(value);
    let (digits, unit) = text
        .strip_suffix('%')
        .map_or((&*text, 1.0), |digits| (digits.trim(), 100.0));
    let fraction = digits.parse().ok().map(|number: f64| number / unit);
    fraction
        .filter(|fraction| (0.0..=1.0).contains(fraction))
        .ok_or_else(|| {
            problem(
                format!("{} is not a probability", shown(value)),
                "give a fraction from 0 to 1, as in 0.05, or a percentage, as in \"5%\"",
            )
        })
}

/// The nearest and farthest of a range in metres. One distance is both.
pub fn distances(value: &Value) -> Result<[f64; 2], Problem> {
    let metres = |value: &Value| {
        let text = text(value).to_lowercase();
        let digits = text.strip_suffix('m')?;
        let (digits, unit) = digits
            .strip_suffix('k')
            .map_or((digits, 1.0), |digits| (digits, 1e3));
        Some(digits.trim().parse::<f64>().ok()? * unit)
            .filter(|metres| (0.0..=1e6).contains(metres))
    };
    let ends = match value.as_array().map(Vec::as_slice) {
        Some([near, far]) => metres(near).zip(metres(far)),
        _ => metres(value).map(|metres| (metres, metres)),
    };
    ends.map(|(a, b)| [a.min(b), a.max(b)]).ok_or_else(|| {
        problem(
            format!("{} is not a distance of up to 1000 km", shown(value)),
            "write it in m or km, as in \"800m\", or give a range, as in [\"100m\", \"1.5km\"]",
        )
    })
}

pub fn choice<T: Copy>(words: &[(&str, T)]) -> impl Fn(&Value) -> Result<T, Problem> {
    move |value| {
        let word = spelling(&text(value));
        let found = words.iter().find(|(known, _)| spelling(known) == word);
        found.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let names = || words.iter().map(|(name, _)| *name);
            let hint = closest(&word, names()).map(|name| format!(" (did you mean \"{name}\"?)"));
            problem(
                format!("{} is not known", shown(value)),
                format!(
                    "use one of {}{}",
                    names().collect::<Vec<_>>().join(", "),
                    hint.unwrap_or_default()
                ),
            )
        })
    }
}

pub fn switch(value: &Value) -> Result<bool, Problem> {
    choice(&[
        ("true", true),
        ("false", false),
        ("on", true),
        ("off", false),
        ("yes", true),
        ("no", false),
    ])(value)
}

/// A value, or the word that stands for having none.
pub fn or_word<T>(
    word: &'static str,
    parse: impl Fn(&Value) -> Result<T, Problem>,
) -> impl Fn(&Value) -> Result<Option<T>, Problem> {
    move |value| match spelling(&text(value)) {
        given if given == word || (word == "off" && matches!(&*given, "false" | "none")) => {
            Ok(None)
        }
        _ => parse(value).map(Some).map_err(|problem| problem.or(word)),
    }
}

pub fn label(value: &Value) -> Result<Label, Problem> {
    text(value)
        .parse()
        .map_err(|remedy| problem(format!("{} is not a name", shown(value)), remedy))
}

/// The index of a node, whether or not there are so many.
pub fn node_name(value: &Value) -> Result<usize, Problem> {
    super::nodes::index(&spelling(&text(value)), usize::MAX).ok_or_else(|| {
        problem(
            format!("{} is not the name of a node", shown(value)),
            "give one name, as in \"n1\"",
        )
    })
}

/// Indices of nodes, from one name or a list of them.
pub fn node_list(count: usize) -> impl Fn(&Value) -> Result<Vec<usize>, Problem> {
    let index = move |name: &Value| {
        super::nodes::index(&spelling(&text(name)), count).ok_or_else(|| {
            problem(
                format!("there is no node {}", shown(name)),
                format!("list names from \"n1\" to \"n{count}\", as in [\"n1\"]"),
            )
        })
    };
    one_or_many(index)
}

pub fn one_or_many<T>(
    parse: impl Fn(&Value) -> Result<T, Problem>,
) -> impl Fn(&Value) -> Result<Vec<T>, Problem> {
    move |value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .map(&parse)
            .collect()
    }
}
