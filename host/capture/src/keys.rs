//! A configuration folder with which Wireshark decrypts `air.pcap`.
//!
//! A frame's nonce holds its sender's EUI-64, which Wireshark looks up by short address in one
//! fixed table. A gateway gives those out anew at each start, so each start needs a profile.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::{fs, io};

use dsme_lora::{ExtendedAddress, GroupKey, Key, ShortAddress};
use micros::Instant;

/// The folder's name, beside its capture.
pub const FOLDER: &str = "wireshark";

const KEYS: &str = "ieee802154_keys";
const ADDRESSES: &str = "802154_addresses";
const PROFILES: &str = "profiles";
/// The start of the names of our profiles.
const PROFILE_PREFIX: &str = "from-";
/// The largest table that is read: some 300,000 keys.
const MAX_TABLE_BYTES: u64 = 16 << 20;

/// The keys that a node held from some time on.
#[derive(Clone, Copy, Debug)]
pub struct SessionKeys {
    pub from: Instant,
    pub pan: u16,
    pub gateway: ExtendedAddress,
    pub epoch: u16,
    pub node: ExtendedAddress,
    pub short: ShortAddress,
    pub link_key: Key,
    pub group_key: GroupKey,
}

#[derive(Clone)]
struct Profile {
    first: SessionKeys,
    addresses: BTreeMap<ShortAddress, ExtendedAddress>,
    /// With their indices. A link key has none, which Wireshark calls 0.
    keys: BTreeSet<(u8, Key)>,
}

fn profiles(sessions: &[SessionKeys]) -> Vec<Profile> {
    let mut profiles: Vec<Profile> = Vec::new();
    for &session in sessions {
        let start = |it: &SessionKeys| (it.gateway, it.epoch);
        let at = (profiles.iter()).rposition(|it| start(&it.first) == start(&session));
        let fits = |at: &usize| {
            let holder = profiles[*at].addresses.get(&session.short);
            holder.is_none_or(|holder| *holder == session.node)
        };
        let at = at.filter(fits).unwrap_or_else(|| {
            let blank = || Profile {
                first: session,
                addresses: [(ShortAddress::COORDINATOR, session.gateway)].into(),
                keys: BTreeSet::new(),
            };
            profiles.push(Profile {
                first: session,
                ..at.map_or_else(blank, |at| profiles[at].clone())
            });
            profiles.len() - 1
        });
        let Profile {
            addresses, keys, ..
        } = &mut profiles[at];
        addresses.insert(session.short, session.node);
        keys.extend([(0, session.link_key), (session.group_key.index, session.group_key.key)]);
    }
    profiles
}

/// Writes nothing if no node had keys. Profiles of an earlier run are removed.
pub fn write(sessions: &[SessionKeys], folder: &Path) -> io::Result<()> {
    let later = folder.join(PROFILES);
    for entry in fs::read_dir(&later).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PROFILE_PREFIX) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    for (index, profile) in profiles(sessions).iter().enumerate() {
        let seconds = (profile.first.from - Instant::ZERO).as_secs_f64();
        match index {
            0 => profile.write(folder)?,
            _ => profile.write(&later.join(format!("{PROFILE_PREFIX}{seconds:.3}s")))?,
        }
    }
    Ok(())
}

impl Profile {
    fn write(&self, folder: &Path) -> io::Result<()> {
        let keys = (self.keys.iter())
            .map(|(index, key)| format!("\"{}\",\"{index}\",\"No hash\"\n", hex::encode(key)));
        let pan = self.first.pan;
        let addresses = self.addresses.iter().map(|(ShortAddress(short), ExtendedAddress(eui))| {
            format!("\"{short:#06x}\",\"{pan:#06x}\",{eui:016x}\n")
        });
        fs::create_dir_all(folder)?;
        fs::write(folder.join(KEYS), String::from_iter(keys))?;
        fs::write(folder.join(ADDRESSES), String::from_iter(addresses))?;
        // They would take our payloads for their own, and call them malformed.
        let others = "6lowpan\nlwm\nzbee_nwk\nzbee_nwk_gp\n";
        fs::write(folder.join("disabled_protos"), others)
    }
}

/// All that a folder and its profiles hold.
#[derive(Debug, Default)]
pub struct Keyring {
    /// With their indices, where 0 stands for a link key.
    pub keys: BTreeSet<(u8, Key)>,
    /// Who has had each short address, by PAN id.
    pub addresses: BTreeMap<(u16, ShortAddress), BTreeSet<ExtendedAddress>>,
}

impl Keyring {
    /// An error names the file, and the line if that is at fault.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let later = fs::read_dir(folder.join(PROFILES)).into_iter().flatten();
        let later = later.flatten().map(|entry| entry.path());
        let mut keyring = Self::default();
        keyring.add(folder)?;
        // Users may have made profiles of their own there.
        for profile in later.filter(|profile| profile.join(KEYS).exists()) {
            keyring.add(&profile)?;
        }
        Ok(keyring)
    }

    fn add(&mut self, profile: &Path) -> io::Result<()> {
        read_table(&profile.join(KEYS), |[key, index, _]| {
            let key = hex::decode(key).ok()?.try_into().ok()?;
            self.keys.insert((index.parse().ok()?, key));
            Some(())
        })?;
        read_table(&profile.join(ADDRESSES), |row| {
            let [short, pan, eui] =
                row.map(|it| u64::from_str_radix(it.trim_start_matches("0x"), 16).ok());
            let place = (pan?.try_into().ok()?, ShortAddress(short?.try_into().ok()?));
            self.addresses
                .entry(place)
                .or_default()
                .insert(ExtendedAddress(eui?));
            Some(())
        })
    }
}

/// Reads a table as we or Wireshark save it. `take` refuses a row with `None`.
fn read_table(path: &Path, mut take: impl FnMut([&str; 3]) -> Option<()>) -> io::Result<()> {
    let fault =
        |cause: &dyn std::fmt::Display| io::Error::other(format!("{}: {cause}", path.display()));
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_TABLE_BYTES).read_to_string(&mut text));
    if read.map_err(|error| fault(&error))? as u64 == MAX_TABLE_BYTES {
        return Err(fault(&"it is over the limit of 16 MiB"));
    }
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    for (number, line) in (1..).zip(lines) {
        let cells = Vec::from_iter(line.split(',').map(|it| it.trim().trim_matches('"')));
        let is_blank = line.is_empty() || line.starts_with('#');
        if !is_blank && cells.try_into().ok().and_then(&mut take).is_none() {
            return Err(fault(&format_args!("line {number} is malformed")));
        }
    }
    Ok(())
}
