//! Removes parts of a failing schedule for as long as it still breaks the same promise.

use toml::{Table, Value};

use super::promises::BrokenPromise;

/// The tables of a scenario that only make conditions worse, and so can be removed.
const SECTIONS: [&str; 3] = ["radio", "wire", "energy"];

/// For each list, the keys whose removal leaves a table that could still have been drawn.
const OPTIONAL: [(&str, &[&str]); 4] = [
    ("faults", &["every"]),
    (
        "commands",
        &["every", "withdraw_after", "sequence", "lifetime"],
    ),
    ("updates", &[]),
    ("nodes", &["mode", "payload", "sign", "jitter", "max_delay"]),
];

/// Returns the smallest schedule found that breaks the same promise, with its failure.
pub(crate) fn shrink(
    mut schedule: Table,
    mut broken: BrokenPromise,
    check: impl Fn(&Table) -> Result<(), BrokenPromise>,
) -> (Table, BrokenPromise) {
    loop {
        let still_fails = |smaller: Table| {
            let again = check(&smaller).err()?;
            (again.promise == broken.promise).then_some((smaller, again))
        };
        match smaller(&schedule).into_iter().find_map(still_fails) {
            Some(found) => (schedule, broken) = found,
            None => return (schedule, broken),
        }
    }
}

/// Returns every schedule that has one thing less. Some of these refer to a node that has been
/// removed, and are then rejected as invalid scenarios.
fn smaller(schedule: &Table) -> Vec<Table> {
    let mut all = Vec::new();
    let mut offer = |change: &dyn Fn(&mut Table) -> Option<Value>| {
        let mut copy = schedule.clone();
        all.extend(change(&mut copy).map(|_| copy));
    };
    let len = |list: &str| {
        schedule
            .get(list)
            .and_then(Value::as_array)
            .map_or(0, Vec::len)
    };
    for list in ["updates", "commands", "faults"] {
        for index in 0..len(list) {
            offer(&|it| Some(it[list].as_array_mut()?.remove(index)));
        }
    }
    offer(&|it| it["nodes"].as_array_mut().filter(|it| it.len() > 1)?.pop());
    // A site whose only gateway is revoked would break promises for that reason alone.
    if !schedule["faults"].to_string().contains("revoke") {
        offer(&|it| it.remove("gateways"));
    }
    for section in SECTIONS {
        offer(&|it| it.remove(section));
    }
    for (list, keys) in OPTIONAL {
        for (index, &key) in (0..len(list)).flat_map(|it| keys.iter().map(move |key| (it, key))) {
            offer(&|it| it[list][index].as_table_mut()?.remove(key));
        }
    }
    all
}
