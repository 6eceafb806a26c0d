//! Fuzzes the parsers of what a host reads from files, its database and its command line.

use std::fmt::{Debug, Display};
use std::io::Write;
use std::path::Path;
use std::str::FromStr;

use clap::Parser;
use icn_dsme::{Label, Reading, Unit};
use lora_icn_client::{AccessListPart, Inventory, TimeEstimator};
use lora_icn_collector::{Utc, Value};
use lora_icn_sim::Scenario;
use lora_icn_site::{
    PassphraseUse, Site, TrustFile, apply_revocations, read_backup, read_node_csv, write_backup,
};
use ndn::Data;
use tempfile::NamedTempFile;
use trust::{Identity, PublicKey};

use crate::crypto::{GATEWAY, GATEWAY_KEY, NODE_KEY, SITE, SITE_KEY, public};
use crate::input::{assert_round_trips, pieces, texts};
use crate::site;

cases! {
    scenario => scenarios,
    |input| _ = read_node_csv(file(input).path()) => node_csvs,
    |input| _ = apply_revocations(file(input).path(), &mut new_site()) => revoked,
    |input| _ = read_backup(file(input).path(), no_passphrase) => backups,
    |input| _ = trust_file(input).map(|it| it.trust()) => trust_files,
    argument => arguments,
    value => site::readings,
    node_state => node_states,
}

/// Parses the first piece as a scenario file, with the other pieces as `--set` overrides.
fn scenario(input: &[u8]) {
    let texts = Vec::from_iter(pieces(input).map(|it| String::from_utf8_lossy(it).into_owned()));
    _ = Scenario::parse(&texts[0], &texts[1..]);
}

fn scenarios() -> Vec<Vec<u8>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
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
        .chain([crate::input::join(&texts(&overridden))])
        .collect()
}

fn file(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn node_csvs() -> Vec<Vec<u8>> {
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
        let rows = read_node_csv(file(seed).path()).unwrap();
        assert!(matches!(rows[..], [(_, Ok(_))]));
    }
    seeds
}

fn new_site() -> Site {
    Site::new(SITE.parse().unwrap(), SITE_KEY).unwrap()
}

/// Refuses an encrypted backup before its header can ask for gigabytes of scrypt.
fn no_passphrase(_: PassphraseUse) -> anyhow::Result<String> {
    anyhow::bail!("no passphrase")
}

/// Returns a backup, which also covers the format of `site.toml`. It is decrypted, so that
/// mutations reach the parser.
fn backups() -> Vec<Vec<u8>> {
    let (mut site, folder) = (new_site(), tempfile::tempdir().unwrap());
    site.node_list = AccessListPart::unverified(&site::access_list(true)).unwrap();
    site.node_list.revoke(Identity([1; 16]));
    (site.gateways).insert(GATEWAY.parse().unwrap(), public(&GATEWAY_KEY));
    let path = folder.path().join("backup");
    write_backup(&path, &site, |_| Ok("seed".into()), 1).unwrap();
    let identity = age::scrypt::Identity::new("seed".into());
    let text = age::decrypt(&identity, &std::fs::read(path).unwrap()).unwrap();
    let restored = read_backup(file(&text).path(), no_passphrase).unwrap();
    assert_eq!(restored.node_list, site.node_list);
    vec![text]
}

fn trust_file(bytes: &[u8]) -> anyhow::Result<TrustFile> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(TrustFile::path(folder.path()), bytes).unwrap();
    TrustFile::read(folder.path())
}

fn trust_files() -> Vec<Vec<u8>> {
    let (anchor, key) = (new_site().anchor(), "5a".repeat(32));
    let text = format!(
        "version = 1\nsite = '{SITE}'\nanchor = '{anchor}'\nsink_key = '{key}'\nsigning_nodes = ['n1']"
    );
    trust_file(text.as_bytes()).unwrap();
    vec![text.into_bytes()]
}

fn revoked() -> Vec<Vec<u8>> {
    let (mut site, identity) = (new_site(), public(&NODE_KEY).identity());
    let text = format!("lora-icn revocations 1 {}\n{identity} n1\n", site.anchor());
    apply_revocations(file(text.as_bytes()).path(), &mut site).unwrap();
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
    count_accepting_options(text);
}

/// Gives `text` to the options that take a face's URI, a broker and a retransmission. Returns how
/// many of them accept it.
fn count_accepting_options(text: &str) -> usize {
    let options = [
        ["get", "/a", "--via"],
        ["get", "/a", "--retransmit"],
        ["collect", "--db=a", "--mqtt"],
    ];
    let accepts = |[command, first, option]: &[&str; 3]| {
        let option = format!("{option}={text}");
        lora_icn::Cli::try_parse_from(["lora-icn", *command, *first, option.as_str()]).is_ok()
    };
    options.into_iter().filter(accepts).count()
}

fn arguments() -> Vec<Vec<u8>> {
    // Otherwise a renamed option would silently stop being fuzzed.
    for valid in ["udp://host", "3:1s", "mqtt://host"] {
        assert_eq!(count_accepting_options(valid), 1, "{valid}");
    }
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

fn value(input: &[u8]) {
    if let Some(reading) = reading(input) {
        let shown = Value::of(&reading).to_string();
        assert!(!shown.contains(char::is_control), "{shown:?}");
    }
}

/// Decodes the first piece as a node's stored inventory and time estimator, and feeds them the
/// other pieces as readings.
fn node_state(input: &[u8]) {
    let mut pieces = pieces(input);
    let stored = pieces.next().unwrap_or_default();
    assert_round_trips(stored, |it| {
        Some(Inventory::from_bytes(it).ok()?.to_bytes())
    });
    assert_round_trips(stored, |it| {
        Some(TimeEstimator::from_bytes(it).ok()?.to_bytes())
    });
    let mut inventory = Inventory::from_bytes(stored).unwrap_or_default();
    let mut clock = TimeEstimator::from_bytes(stored).unwrap_or_default();
    for reading in pieces.filter_map(reading) {
        inventory.record(&reading);
        clock.observe(&reading, 1 << 50);
        clock.estimate(reading.number, reading.timestamp, 1 << 50);
    }
    inventory
        .all_missing()
        .chain(inventory.lost())
        .for_each(drop);
    assert_eq!(Inventory::from_bytes(&inventory.to_bytes()), Ok(inventory));
    assert_eq!(TimeEstimator::from_bytes(&clock.to_bytes()), Ok(clock));
}

fn node_states() -> Vec<Vec<u8>> {
    let (mut inventory, mut clock) = (Inventory::default(), TimeEstimator::default());
    let mut seeds = Vec::new();
    for wire in site::readings() {
        let stored = [inventory.to_bytes(), clock.to_bytes()];
        seeds.extend(stored.map(|it| crate::input::join(&[it, wire.clone()])));
        let reading = reading(&wire).unwrap();
        inventory.record(&reading);
        clock.observe(&reading, 1 << 50);
    }
    seeds
}
