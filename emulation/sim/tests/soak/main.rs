//! Runs small sites under random schedules of faults, replacements, commands and clock steps.
//!
//! Most failures of a real site need two things to happen together, so each schedule mixes several.
//! `make soak` runs many schedules, and shrinks each failing one to a minimal scenario file.

mod draw;
mod promises;
mod shrink;

use std::num::NonZero;
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use self::promises::BrokenPromise;

/// The most failures that one run shrinks and writes to files. Further failures are only counted.
const MAX_SHRUNK: usize = 12;

/// Runs the schedules of these seeds on all cores, and returns those that broke a promise.
fn failures(seeds: Range<u64>) -> Vec<(u64, BrokenPromise)> {
    let (next, failures) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || {
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| seeds.contains(it));
        for seed in std::iter::from_fn(take) {
            if let Err(broken) = promises::check(&draw::schedule(seed)) {
                eprintln!("seed {seed}: {broken}");
                failures.lock().unwrap().push((seed, broken));
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    let mut failures = failures.into_inner().unwrap();
    failures.sort_by_key(|&(seed, _)| seed);
    failures
}

fn assert_promises_are_kept(seeds: Range<u64>) {
    let count = seeds.end;
    let failed = Vec::from_iter(failures(seeds).into_iter().map(|(seed, _)| seed));
    assert!(
        failed.is_empty(),
        "`make soak SCHEDULES={count}` shrinks seeds {failed:?}"
    );
}

#[test]
fn four_schedules_keep_every_promise() {
    assert_promises_are_kept(0..4);
}

#[test]
#[ignore = "long"]
fn the_rest_of_sixty_schedules_keep_every_promise() {
    assert_promises_are_kept(4..60);
}

#[test]
fn schedules_that_have_found_faults_keep_every_promise() {
    // These seeds give a pulled reading that a node asks for first, two overlapping updates, a
    // rename of the node that tries an image first, and two gateways that are out of step.
    for seed in [774, 459, 8546, 17243] {
        promises::check(&draw::schedule(seed)).unwrap();
    }
}

#[test]
#[ignore = "`make soak` runs it"]
fn many_schedules_keep_every_promise() {
    let setting = |name| std::env::var(name).expect("`make soak` sets it");
    let [first, count] = ["SEED", "SCHEDULES"].map(|name| setting(name).parse::<u64>().unwrap());
    let failures = failures(first..first + count);
    let folder = setting("FAILURES");
    for (seed, broken) in failures.iter().take(MAX_SHRUNK) {
        let (schedule, broken) =
            shrink::shrink(draw::schedule(*seed), broken.clone(), promises::check);
        let path = Path::new(&folder).join(format!("seed-{seed}.toml"));
        let comment = broken.to_string().replace('\n', " ");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(&path, format!("# {comment}\n{schedule}")).unwrap();
        eprintln!("{}: {broken}", path.display());
    }
    eprintln!("{} of {count} schedules broke a promise", failures.len());
    assert!(failures.is_empty());
}

/// Adds a fault that must break a promise, and asserts that shrinking leaves only that fault.
fn assert_shrinks_to_its_cause(mut schedule: toml::Table) {
    // Nothing can arrive over a wire that stays down.
    let cut: toml::Value = "{ kind = 'wire-down', at = '1m' }".parse().unwrap();
    schedule["faults"].as_array_mut().unwrap().push(cut.clone());
    let broken = promises::check(&schedule).unwrap_err();
    let (shrunk, _) = shrink::shrink(schedule, broken, promises::check);
    assert_eq!(shrunk["faults"].as_array().unwrap(), &[cut]);
}

#[test]
fn a_failure_is_noticed_and_shrunk_to_its_cause() {
    let schedule = "duration = '20m'
        drain = '20m'
        radio.loss = '5%'
        nodes = [{ interval = '2m', jitter = '30s' }, { interval = '5m' }]
        faults = [{ kind = 'jam', at = '5m', for = '10s', every = '10m' }]
        commands = [{ at = '10m', call = 'led', argument = 'on' }]";
    assert_shrinks_to_its_cause(schedule.parse().unwrap());
}

#[test]
#[ignore = "long"]
fn a_failure_in_a_drawn_schedule_is_shrunk_to_its_cause() {
    assert_shrinks_to_its_cause(draw::schedule(1));
}
