//! Writes and reads the Wireshark configuration folder that holds the keys for `air.pcap`.
//!
//! The CCM nonce of a frame contains the sender's EUI-64, which Wireshark looks up by short address
//! in one fixed table. A gateway assigns short addresses anew each time it starts, so each start
//! needs a Wireshark profile of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::{fs, io};

use dsme_lora::{ExtendedAddress, GroupKey, Key, ShortAddress};
use micros::Instant;

/// The name of the configuration folder, which lies beside its capture file.
pub const FOLDER: &str = "wireshark";

const KEYS: &str = "ieee802154_keys";
const ADDRESSES: &str = "802154_addresses";
const PROFILES: &str = "profiles";
/// The prefix of the profiles that we write. Other profiles belong to the user.
const PROFILE_PREFIX: &str = "from-";
/// The size limit of a table file that is read. It is enough for about 300,000 keys.
const MAX_TABLE_BYTES: u64 = 16 << 20;

/// The addresses and keys that a node used from a given time on.
#[derive(Clone, Copy, Debug)]
pub struct SessionKeys {
    /// When the node installed these keys.
    pub from: Instant,
    /// The PAN id of the gateway's network.
    pub pan: u16,
    /// The gateway's EUI-64.
    pub gateway: ExtendedAddress,
    /// The gateway's epoch, which changes each time it starts.
    pub epoch: u16,
    /// The node's EUI-64.
    pub node: ExtendedAddress,
    /// The short address that the gateway assigned to the node.
    pub short: ShortAddress,
    /// The key of unicast frames between the node and the gateway.
    pub link_key: Key,
    /// The key of beacons and broadcast frames.
    pub group_key: GroupKey,
}

/// One Wireshark profile: a set of sessions in which no short address has two owners.
#[derive(Clone)]
struct Profile {
    first: SessionKeys,
    addresses: BTreeMap<ShortAddress, ExtendedAddress>,
    /// Each key with its key index. A link key has no index, which Wireshark writes as 0.
    keys: BTreeSet<(u8, Key)>,
}

/// Groups sessions into profiles. An empty profile begins when a gateway restarts. When a gateway
/// gives a short address to another node, the next profile begins as a copy of the current one.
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
        keys.extend([
            (0, session.link_key),
            (session.group_key.index, session.group_key.key),
        ]);
    }
    profiles
}

/// Writes the first profile to `folder` and later ones to its `profiles` subfolder, after removing
/// the profiles of an earlier run. Nothing is written if there are no sessions.
pub fn write(sessions: &[SessionKeys], folder: &Path) -> io::Result<()> {
    let later = folder.join(PROFILES);
    for entry in fs::read_dir(&later).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(PROFILE_PREFIX)
        {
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
        let addresses = self
            .addresses
            .iter()
            .map(|(ShortAddress(short), ExtendedAddress(eui))| {
                format!("\"{short:#06x}\",\"{pan:#06x}\",{eui:016x}\n")
            });
        fs::create_dir_all(folder)?;
        fs::write(folder.join(KEYS), String::from_iter(keys))?;
        fs::write(folder.join(ADDRESSES), String::from_iter(addresses))?;
        // Wireshark would try these protocols on our payloads, and mark the frames as malformed.
        let others = "6lowpan\nlwm\nzbee_nwk\nzbee_nwk_gp\n";
        fs::write(folder.join("disabled_protos"), others)
    }
}

/// The keys and addresses of all profiles in a configuration folder.
#[derive(Debug, Default)]
pub struct Keyring {
    /// Each key with its key index, where 0 stands for a link key.
    pub keys: BTreeSet<(u8, Key)>,
    /// The devices that have used each pair of PAN id and short address.
    pub addresses: BTreeMap<(u16, ShortAddress), BTreeSet<ExtendedAddress>>,
}

impl Keyring {
    /// Reads a folder and its profiles. An error names the file, and the line if one is malformed.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let later = fs::read_dir(folder.join(PROFILES)).into_iter().flatten();
        let later = later.flatten().map(|entry| entry.path());
        let mut keyring = Self::default();
        keyring.add(folder)?;
        // A profile that the user made may have no key table.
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
            let pan_and_short = (pan?.try_into().ok()?, ShortAddress(short?.try_into().ok()?));
            self.addresses
                .entry(pan_and_short)
                .or_default()
                .insert(ExtendedAddress(eui?));
            Some(())
        })
    }
}

/// Passes each row of a three-column Wireshark table to `take`, which returns `None` if the row is
/// malformed.
fn read_table(path: &Path, mut take: impl FnMut([&str; 3]) -> Option<()>) -> io::Result<()> {
    let table_error =
        |cause: &dyn std::fmt::Display| io::Error::other(format!("{}: {cause}", path.display()));
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_TABLE_BYTES).read_to_string(&mut text));
    if read.map_err(|error| table_error(&error))? as u64 == MAX_TABLE_BYTES {
        return Err(table_error(&"it is over the limit of 16 MiB"));
    }
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    for (number, line) in (1..).zip(lines) {
        let cells = Vec::from_iter(line.split(',').map(|it| it.trim().trim_matches('"')));
        let is_blank = line.is_empty() || line.starts_with('#');
        if !is_blank && cells.try_into().ok().and_then(&mut take).is_none() {
            return Err(table_error(&format_args!("line {number} is malformed")));
        }
    }
    Ok(())
}
