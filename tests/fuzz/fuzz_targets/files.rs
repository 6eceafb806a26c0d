//! Fuzzes the parsers of what a host reads from files, its database and its command line.
#![no_main]

mod command;

use std::fmt::{Debug, Display};
use std::io::Write;
use std::path::Path;
use std::str::FromStr;

use icn_dsme::{Label, Reading, Unit};
use lora_icn_client::{Clock, Excerpt, Inventory};
use lora_icn_collector::{Broker, Meaning, Utc};
use lora_icn_fuzz::crypto::{GATEWAY, GATEWAY_KEY, NODE_KEY, SITE, SITE_KEY, public};
use lora_icn_fuzz::{assert_settles, pieces, site, texts};
use lora_icn_sim::Scenario;
use ndn::Data;
use tempfile::NamedTempFile;
use trust::{Identity, PublicKey};

// The command's files look for `bad_input` in `crate::process`.
use command as process;
use command::{Passphrase, Site, backup, face, flags, revocations, sheet};

lora_icn_fuzz::target! {
    scenario => scenarios,
    |input| _ = sheet::read_sheet(file(input).path()) => sheets,
    |input| _ = revocations::read_revocations(file(input).path(), &new_site().anchor()) => revoked,
    |input| _ = backup::read_backup(file(input).path(), &Passphrase(None)) => backups,
    |input| _ = command::read_trusted(file(input).path()).map(|it| it.trust()) => trusted,
    argument => arguments,
    meaning => site::readings,
    bookkeeping => books,
}

/// Parses the first piece as a scenario file, with the other pieces as `--set` overrides.
fn scenario(input: &[u8]) {
    let texts = Vec::from_iter(pieces(input).map(|it| String::from_utf8_lossy(it).into_owned()));
    _ = Scenario::parse(&texts[0], &texts[1..]);
}

fn scenarios() -> Vec<Vec<u8>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folders = [
        "examples",
        "experiments/lorawan",
        "experiments/mappings",
        "experiments/retrieval",
    ];
    let files = folders
        .iter()
        .flat_map(|it| root.join(it).read_dir().unwrap());
    let without_comments = |text: String| {
        let lines = text.lines().filter_map(|line| line.split('#').next());
        Vec::from_iter(lines.filter(|line| !line.is_empty()))
            .join("\n")
            .into_bytes()
    };
    let files = files.filter_map(|file| std::fs::read_to_string(file.ok()?.path()).ok());
    let overridden = [
        "duration='1h'",
        "nodes.0.count=2",
        "wire.loss=5%",
        "nodes[1].mode=pull",
    ];
    files
        .map(without_comments)
        .chain([lora_icn_fuzz::join(&texts(&overridden))])
        .collect()
}

fn file(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn sheets() -> Vec<Vec<u8>> {
    let (key, identity) = (public(&NODE_KEY), public(&NODE_KEY).identity());
    let headed = format!("Nodes\r\nName;Identity;Sign;Key\r\n\r\nn1;\"{identity}\";node;{key}\r\n");
    let wide = format!("\u{feff}{}", headed.replace(';', "\t"));
    let wide = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let seeds = vec![
        headed.into_bytes(),
        wide,
        format!("{identity},n1\n").into_bytes(),
    ];
    for seed in &seeds {
        let rows = sheet::read_sheet(file(seed).path()).unwrap();
        assert!(matches!(rows[..], [(_, Ok(_))]));
    }
    seeds
}

fn new_site() -> Site {
    Site::new(SITE.parse().unwrap(), SITE_KEY).unwrap()
}

/// Returns a backup, which also covers the format of `site.toml`. It is decrypted, so that
/// mutations reach the parser.
fn backups() -> Vec<Vec<u8>> {
    let (mut site, folder) = (new_site(), tempfile::tempdir().unwrap());
    site.roster = Excerpt::unverified(&site::charter(true)).unwrap();
    site.roster.revoke(Identity([1; 16]));
    (site.gateways).insert(GATEWAY.parse().unwrap(), public(&GATEWAY_KEY));
    let path = folder.path().join("backup");
    backup::write_backup(&path, &site, &Passphrase(Some("seed")), 1).unwrap();
    let identity = age::scrypt::Identity::new("seed".into());
    let text = age::decrypt(&identity, &std::fs::read(path).unwrap()).unwrap();
    let restored = backup::read_backup(file(&text).path(), &Passphrase(None)).unwrap();
    assert_eq!(restored.roster, site.roster);
    vec![text]
}

fn trusted() -> Vec<Vec<u8>> {
    let (anchor, key) = (new_site().anchor(), "5a".repeat(32));
    let text = format!(
        "version = 1\nsite = '{SITE}'\nanchor = '{anchor}'\nsink_key = '{key}'\nsigning_nodes = ['n1']"
    );
    command::read_trusted(file(text.as_bytes()).path()).unwrap();
    vec![text.into_bytes()]
}

fn revoked() -> Vec<Vec<u8>> {
    let (site, identity) = (new_site(), public(&NODE_KEY).identity());
    let text = format!("lora-icn revocations 1 {}\n{identity} n1\n", site.anchor());
    revocations::read_revocations(file(text.as_bytes()).path(), &site.anchor()).unwrap();
    vec![text.into_bytes()]
}

fn argument(input: &[u8]) {
    fn reads_back<T: FromStr + Display + Debug + PartialEq>(text: &str) {
        if let Ok(value) = text.parse::<T>() {
            assert_eq!(value.to_string().parse().ok(), Some(value));
        }
    }
    let text = &String::from_utf8_lossy(input);
    reads_back::<Identity>(text);
    reads_back::<PublicKey>(text);
    reads_back::<Label>(text);
    reads_back::<Unit>(text);
    _ = text.parse::<Utc>().map(|it| it.to_string());
    _ = text.parse::<face::Uri>();
    _ = text.parse::<Broker>();
    _ = flags::retransmission(text);
}

fn arguments() -> Vec<Vec<u8>> {
    let key = public(&NODE_KEY);
    texts(&[
        &key.to_string(),
        &key.identity().to_string(),
        "n-1.b",
        "3:1m 500ms",
        "2026-03-01",
        "2026-03-01 14:30z",
        "2026-03-01T15:30:00.5+01:00",
        "tcp://[::1]:6363/",
        "unix:///run/nfd.sock",
        "mqtt://user@localhost:1883/site",
    ])
}

fn reading(wire: &[u8]) -> Option<Reading<'_>> {
    Reading::from_data(&Data::parse(wire).ok()?)
}

fn meaning(input: &[u8]) {
    if let Some(reading) = reading(input) {
        let shown = Meaning::of(&reading).to_string();
        assert!(!shown.contains(char::is_control), "{shown:?}");
    }
}

/// Decodes the first piece as a node's stored inventory and time estimator, and feeds them the
/// other pieces as readings.
fn bookkeeping(input: &[u8]) {
    let mut pieces = pieces(input);
    let stored = pieces.next().unwrap_or_default();
    assert_settles(stored, |it| {
        Some(Inventory::from_bytes(it).ok()?.to_bytes())
    });
    assert_settles(stored, |it| Some(Clock::from_bytes(it).ok()?.to_bytes()));
    let mut inventory = Inventory::from_bytes(stored).unwrap_or_default();
    let mut clock = Clock::from_bytes(stored).unwrap_or_default();
    for reading in pieces.filter_map(reading) {
        inventory.record(&reading);
        clock.observe(&reading, 1 << 50);
        clock.estimate(reading.number, reading.stamp, 1 << 50);
    }
    inventory
        .all_missing()
        .chain(inventory.lost())
        .for_each(drop);
    assert_eq!(Inventory::from_bytes(&inventory.to_bytes()), Ok(inventory));
    assert_eq!(Clock::from_bytes(&clock.to_bytes()), Ok(clock));
}

fn books() -> Vec<Vec<u8>> {
    let (mut inventory, mut clock) = (Inventory::default(), Clock::default());
    let mut seeds = Vec::new();
    for wire in site::readings() {
        let stored = [inventory.to_bytes(), clock.to_bytes()];
        seeds.extend(stored.map(|it| lora_icn_fuzz::join(&[it, wire.clone()])));
        let reading = reading(&wire).unwrap();
        inventory.record(&reading);
        clock.observe(&reading, 1 << 50);
    }
    seeds
}
