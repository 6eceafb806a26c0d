//! Tests the reading of scenario files, their error messages, and the choice of schedules.

use std::path::Path;

use lora_icn_sim::Scenario;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::parse;

const MINIMAL: &str = "duration = '1h'\n[[nodes]]\n";

fn are_equal(one: &Scenario, other: &Scenario) -> bool {
    format!("{one:?}") == format!("{other:?}")
}

#[test]
fn no_section_accepts_an_unknown_key() {
    let error = |text: &str| Scenario::parse(text, &[]).unwrap_err().to_string();
    // The message for an unknown key lists all keys and sections at the top of a file.
    let message = error("zzzzzzzz = 1");
    let keys = Vec::from_iter(message.split_once("one of ").unwrap().1.split(", "));
    assert!(keys.contains(&"radio") && keys.contains(&"nodes"));
    for key in keys {
        for value in ["{ zzz = 1 }", "[{ zzz = 1 }]"] {
            let mut file: toml::Table = MINIMAL.parse().unwrap();
            file.insert(key.into(), value.parse().unwrap());
            let message = error(&file.to_string());
            assert!(message.starts_with(key), "{key} = {value}: {message}");
        }
    }
}

#[test]
fn an_error_names_the_key_the_cause_and_the_remedy() {
    #[rustfmt::skip]
    let cases: &[(&[&str], &str, &str, &str)] = &[
        (&["radio.los=0.1"], "radio.los", "unknown key", "did you mean `loss`?"),
        (&["nodes.intervall=1m"], "nodes[0].intervall", "unknown key", "`interval`"),
        (&["nodes.seed=3"], "nodes[0].seed", "unknown key", "top of the file"),
        (&["sf=9"], "sf", "unknown key", "in [radio]"),
        (&["wire.zzz=1"], "wire.zzz", "unknown key", "delay, loss"),
        (&["nodes.interval=60"], "nodes[0].interval", "no unit", "\"60s\""),
        (&["wire.delay=20kg"], "wire.delay", "`kg`", "ms"),
        (&["drain=-1h"], "drain", "not a duration", "positive"),
        (&["nodes.interval=0s"], "nodes[0].interval", "too short", "1s"),
        (&["duration=2years"], "duration", "too long", "400d"),
        (&["radio.loss=5"], "radio.loss", "not a probability", "5%"),
        (&["radio.loss=nan"], "radio.loss", "not a probability", "0 to 1"),
        (&["radio.sf=6"], "radio.sf", "out of range", "7 to 12"),
        (&["nodes.payload=4kB"], "nodes[0].payload", "not such a number", "without a unit"),
        (&["nodes.distance=300"], "nodes[0].distance", "not a distance", "km"),
        (&["nodes.mode=psuh"], "nodes[0].mode", "not known", "\"push\"?"),
        (&["nodes.jitter=2m"], "nodes[0].jitter", "longer than the interval", "shorten"),
        (&["nodes.count=0"], "nodes", "none", "[[nodes]]"),
        (&["nodes.count=1000", "nodes.1.count=25"], "nodes[1].count", "1024", "lower"),
        (&["nodes.5.count=1"], "nodes.5.count", "1 tables", "count from 0"),
        (&["nodes.count=1000", "duration=30d"], "duration", "limits", "shorten"),
        (&["site=my site"], "site", "not a name", "letters"),
        (&["wire.loss"], "wire.loss", "not a setting", "KEY=VALUE"),
        (&["faults.kind=jam"], "faults[0].at", "missing", "at = "),
        (&["faults=[{kind='jam', at='1m', for='5m', every='5m'}]"], "faults[0].every", "never end", "shorter"),
        (&["faults=[{kind='node-off', at='1m', nodes=['n2']}]"], "faults[0].nodes", "no node", "\"n1\""),
        (&["faults=[{kind='revoke', at='1m', for='5m'}]"], "faults[0].for", "for good", "remove"),
        (&["nodes.claims=n2"], "nodes[0].claims", "no such node", "\"n1\""),
        (&["intruders.kind=repaly"], "intruders[0].kind", "not known", "\"replay\"?"),
        (&["intruders=[{kind='replay', interval='1s'}]"], "intruders[0].interval", "means nothing", "remove"),
        (&["duration=9d", "intruders=[{kind='join-flood', interval='100ms'}]"], "intruders[0].interval", "limit", "lengthen"),
        (&["network=lorawan", "nodes.listed=false"], "network", "no list", "`listed`"),
        (&["mac.beacon_acks=false"], "mac.beacon_acks", "custody", "remove"),
        (&["network=lorawan", "nodes.mode=pull"], "nodes[0].mode", "only push", "lora-icn"),
        (&["schedule.so=6", "schedule.mo=4"], "schedule.so", "above schedule.mo", "so <= mo"),
        (&["radio.sf=12", "schedule.so=3"], "schedule.so", "a slot lasts 480 ms", "raise SO"),
        (&["nodes.max_delay=100ms"], "nodes[0].max_delay", "no cycle", "longer max_delay"),
        (&["radio.sf=12", "nodes.mode=pull", "nodes.interval=1h"], "nodes[0].max_delay", "every 31s", "lower radio.sf"),
        (&["nodes.payload=100", "nodes.interval=10s"], "nodes[0].interval", "duty limit", "lengthen"),
        (&["nodes.mode=pull", "nodes.count=500"], "nodes[0].count", "of the 500 nodes", "fewer nodes"),
        (&["profile=paper", "nodes.count=29", "schedule.mo=5", "schedule.so=3", "schedule.cap_reduction=no"], "nodes[0].count", "only 28", "leave out schedule.so"),
        (&["radio.region=EU86"], "radio.region", "not known", "EU868"),
        (&["radio=7"], "radio", "not a section", "[radio]"),
        (&["faults=[1]"], "faults", "not a list of tables", "[[faults]]"),
        (&["nodes.chance=1"], "nodes[0].chance", "unknown key", "in [[intruders]]"),
        (&["faults=[{kind='jam', at='1m', by='1s'}]"], "faults[0].by", "means nothing", "remove"),
        (&["faults=[{kind='clock-step', at='1m'}]"], "faults[0].by", "missing", "by = "),
        (&["nodes.mode=fetch", "nodes.payload=161"], "nodes[0].payload", "out of range", "0 to 160"),
        (&["gateways.channel_offset=15"], "gateways[0].channel_offset", "out of range", "0 to 14"),
        (&["lorawan.channels=9"], "lorawan.channels", "out of range", "1 to 8"),
        (&["nodes.first_slot=28"], "nodes[0].first_slot", "28 slots", "0 to 27"),
    ];
    for (settings, key, cause, remedy) in cases {
        let error = parse(MINIMAL, settings).expect_err(key);
        assert!(
            error.key == *key && error.cause.contains(cause) && error.remedy.contains(remedy),
            "{error}"
        );
    }
}

#[test]
fn the_region_is_eu868_unless_another_is_given() {
    let default = parse(MINIMAL, &[]).unwrap();
    assert_eq!(default.schedule().unwrap().region().name, "EU868");
    for region in dsme_lora::region::REGIONS {
        let setting = format!("radio.region={}", region.name.to_lowercase());
        let scenario = parse(MINIMAL, &[&setting]).unwrap();
        assert_eq!(scenario.schedule().unwrap().region(), *region);
    }
}

#[test]
fn a_misspelt_key_is_not_reported_as_a_missing_one() {
    let error = parse("duraton = '1h'\n[[nodes]]", &[]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "duraton: unknown key; did you mean `duration`?"
    );
    assert_eq!(parse("[[nodes]]", &[]).unwrap_err().key, "duration");
}

#[test]
fn bad_syntax_is_reported_with_its_line() {
    let error = parse("duration = '1h'\n[[nodes]]\ninterval = 60s\n", &[]).unwrap_err();
    assert_eq!(error.key, "line 3 `interval = 60s`");
    assert!(error.remedy.contains("quotes"));
    let pasted = parse("duration =\u{a0}'1h'", &[]).unwrap_err();
    assert!(pasted.remedy.contains("no-break space"));
}

#[test]
fn files_as_users_save_them_mean_the_same() {
    let clean = "duration = \"90m\"\n[radio]\nloss = 0.05\n[[nodes]]\ncount = 3\nmode = \"pull\"\nmax_delay = \"16s\"\n";
    let loose = "Duration = '1H 30M'\n\n[Radio]\nLoss = '5 %'\n[Nodes]\ncount = '3'\nMode = 'Pull '\nmax-delay = '16 seconds'";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [b"# 21 \xb0C\n", clean.as_bytes()].concat();
    let folder = tempfile::tempdir().unwrap();
    for bytes in [loose.into(), windows.into_bytes(), utf16, latin1] {
        let path = folder.path().join("scenario.toml");
        std::fs::write(&path, bytes).unwrap();
        assert!(are_equal(
            &Scenario::load(&path, &[]).unwrap(),
            &parse(clean, &[]).unwrap()
        ));
    }
}

#[test]
fn huge_deep_and_missing_files_are_refused() {
    assert!(
        parse(&"# padding\n".repeat(300_000), &[])
            .unwrap_err()
            .cause
            .contains("limit")
    );
    assert!(parse(&format!("a = {}", "[".repeat(100_000)), &[]).is_err());
    assert_eq!(
        Scenario::load(Path::new("nowhere.toml"), &[])
            .unwrap_err()
            .key,
        "nowhere.toml"
    );
}

#[test]
fn an_override_reaches_one_table_or_all() {
    let text = "duration = '1h'\nnodes = [{ count = 2 }, { count = 3 }]";
    let count = |settings| parse(text, settings).unwrap().node_names().len();
    assert_eq!(count(&["nodes.count=5"]), 10);
    assert_eq!(count(&["nodes.1.count=5"]), 7);
    assert_eq!(count(&["nodes[0].count = 5"]), 8);
    assert_eq!(count(&["nodes.2.count=5"]), 10);
}

#[test]
fn schedules_are_chosen_to_fit_the_load() {
    let orders = |settings| {
        let config = parse(MINIMAL, settings)
            .unwrap()
            .schedule()
            .unwrap()
            .config();
        (config.so, config.mo, config.bo)
    };
    assert_eq!(orders(&["profile=paper"]), (3, 5, 5));
    assert_eq!(
        orders(&["profile=paper", "nodes.count=112", "schedule.bo=7"]),
        (3, 7, 7)
    );
    assert_eq!(
        orders(&["profile=paper", "nodes.mode=pull", "nodes.count=25"]),
        (2, 5, 5)
    );
    assert_eq!(orders(&["nodes.count=14"]), (3, 5, 5));
    assert_eq!(
        orders(&["nodes.count=3", "nodes.mode=pull", "nodes.max_delay=8s"]),
        (3, 3, 3)
    );
    assert_eq!(
        orders(&["nodes.count=14", "nodes.mode=pull", "nodes.max_delay=16s"]),
        (2, 4, 4)
    );
    assert_eq!(orders(&["radio.sf=12", "nodes.interval=15m"]), (7, 7, 7));
}

#[test]
fn every_example_loads() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../examples")
        .read_dir()
        .unwrap();
    let paths = examples.map(|entry| entry.unwrap().path());
    let loaded = paths
        .filter(|path| path.extension() == Some("toml".as_ref()))
        .map(|path| Scenario::load(&path, &[]).unwrap());
    assert!(loaded.count() >= 3);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_setting_causes_a_panic(
        settings in prop::collection::vec(
            "(duration|drain|seed|nodes|faults|radio(.sf|.loss)?|schedule.(so|mo|bo|symbol)|nodes.([01].)?(count|interval|payload|max_delay|start|distance)|faults.(kind|at|for|every|nodes))=(-?[0-9]{1,2}(us|ms|s|m|d|km)?|[0-9]{20}s?|jam|node-off|\\[\\]|\\{\\}|.{0,4})",
            1..4,
        )
    ) {
        if let Err(error) = Scenario::parse(MINIMAL, &settings) {
            prop_assert!(!error.cause.is_empty() && !error.remedy.is_empty());
        }
    }
}
