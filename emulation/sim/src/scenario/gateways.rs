//! `[[gateways]]`: where each gateway is. `[gateway]` has what they have in common.

use dsme_lora::Placement;
use icn_dsme::Label;
use micros::Duration;
use toml::Value;

use super::error::{Problem, problem};
use super::keys::Keys;
use super::values::{distances, duration, label, one_or_many, or_word, whole};

const MAX_GATEWAYS: u8 = 8;
const FIRST_PAN: u16 = 0x1C17;

#[derive(Clone, Debug)]
pub struct GatewayInstance {
    pub name: Label,
    pub pan: u16,
    pub placement: Placement,
    /// East of the origin.
    pub position_m: f64,
    /// If not that of `[gateway]`.
    pub start: Option<Duration>,
}

/// `gateway`, `gateway2`, `gateway3`...
fn name(index: usize) -> Label {
    let number = if index == 0 {
        String::new()
    } else {
        (index + 1).to_string()
    };
    format!("gateway{number}").parse().expect("a valid label")
}

/// A gateway's index, among `count`.
pub fn by_name(count: usize) -> impl Fn(&Value) -> Result<usize, Problem> {
    move |value| {
        let given = label(value)?;
        let found = (0..count).find(|&index| name(index).eq_ignore_ascii_case(&given));
        found.ok_or_else(|| {
            let names = Vec::from_iter((0..count).map(|index| format!("\"{}\"", name(index))));
            problem(
                format!("there is no {given}"),
                format!("use one of {}", names.join(", ")),
            )
        })
    }
}

pub fn list(count: usize) -> impl Fn(&Value) -> Result<Vec<usize>, Problem> {
    one_or_many(by_name(count))
}

pub fn read(keys: &mut Keys) -> Vec<GatewayInstance> {
    // Each one's PAN id, beacon slot and channel offset.
    let mut taken: Vec<(u16, Option<u8>, u8)> = Vec::new();
    let mut tables = keys.list("gateways", |keys| {
        let index = taken.len().min(usize::from(MAX_GATEWAYS) - 1) as u8;
        let pan = keys
            .get("pan", whole(0..=0xFFFE))
            .unwrap_or(FIRST_PAN + u16::from(index));
        let slot = keys.get("beacon_slot", or_word("alone", whole(0..=MAX_GATEWAYS - 1)));
        let slot = slot.unwrap_or(Some(index));
        let offset = keys.get("channel_offset", whole(0..=14)).unwrap_or(index);
        for (key, is_taken) in [
            ("pan", taken.iter().any(|it| it.0 == pan)),
            (
                "beacon_slot",
                taken.iter().any(|it| slot.is_some() && it.1 == slot),
            ),
            ("channel_offset", taken.iter().any(|it| it.2 == offset)),
        ] {
            // Past the limit every default is taken, and the limit is what to report.
            if is_taken && taken.len() < MAX_GATEWAYS.into() {
                keys.refuse(
                    key,
                    problem("an earlier gateway has it", "give each its own"),
                );
            }
        }
        taken.push((pan, slot, offset));
        (
            keys.get("position", distances).map_or(0.0, |it| it[0]),
            keys.get("start", duration),
        )
    });
    if tables.len() > MAX_GATEWAYS.into() {
        let remedy = "run the others in a scenario of their own";
        keys.refuse(
            "gateways",
            problem(
                format!(
                    "there are {}, and the limit is {MAX_GATEWAYS}",
                    tables.len()
                ),
                remedy,
            ),
        );
    }
    if tables.is_empty() {
        (tables, taken) = (vec![(0.0, None)], vec![(FIRST_PAN, None, 0)]);
    }
    let slots = taken
        .iter()
        .filter_map(|it| it.1)
        .max()
        .map_or(1, |last| last + 1);
    let station =
        |(index, ((position_m, start), (pan, slot, offset))): (usize, (_, (_, Option<u8>, _)))| {
            GatewayInstance {
                name: name(index),
                pan,
                placement: Placement::new(slot.unwrap_or(0), slot.map_or(1, |_| slots), offset)
                    .expect("the keys' ranges are those of a placement"),
                position_m,
                start,
            }
        };
    tables
        .into_iter()
        .zip(taken)
        .enumerate()
        .map(station)
        .collect()
}
