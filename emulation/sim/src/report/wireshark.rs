//! A configuration folder with which Wireshark decrypts `air.pcap`.
//!
//! A frame's nonce holds its sender's EUI-64, which Wireshark looks up by short address in one
//! fixed table. A gateway gives those out anew at each start, so each start needs a profile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use dsme_lora::{Extended, GroupKey, Key, Short};
use micros::Instant;

/// The start of the names of our profiles.
const PROFILE: &str = "from-";

/// The keys that a node held from some time on.
#[derive(Clone, Copy, Debug)]
pub struct Session {
    pub from: Instant,
    pub pan: u16,
    pub gateway: Extended,
    pub epoch: u16,
    pub node: Extended,
    pub short: Short,
    pub link: Key,
    pub group: GroupKey,
}

#[derive(Clone)]
struct Profile {
    first: Session,
    addresses: BTreeMap<Short, Extended>,
    /// With their indices. A link key has none, which Wireshark calls 0.
    keys: BTreeSet<(u8, Key)>,
}

fn profiles(sessions: &[Session]) -> Vec<Profile> {
    let mut profiles: Vec<Profile> = Vec::new();
    for &session in sessions {
        let start = |it: &Session| (it.gateway, it.epoch);
        let at = (profiles.iter()).rposition(|it| start(&it.first) == start(&session));
        let fits = |at: &usize| {
            let holder = profiles[*at].addresses.get(&session.short);
            holder.is_none_or(|holder| *holder == session.node)
        };
        let at = at.filter(fits).unwrap_or_else(|| {
            let blank = || Profile {
                first: session,
                addresses: [(Short::COORDINATOR, session.gateway)].into(),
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
        keys.extend([(0, session.link), (session.group.index, session.group.key)]);
    }
    profiles
}

/// Writes nothing if no node had keys. Profiles of an earlier run are removed.
pub fn write(sessions: &[Session], folder: &Path) -> io::Result<()> {
    let later = folder.join("profiles");
    for entry in fs::read_dir(&later).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PROFILE) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    for (index, profile) in profiles(sessions).iter().enumerate() {
        let seconds = (profile.first.from - Instant::ZERO).as_secs_f64();
        match index {
            0 => profile.write(folder)?,
            _ => profile.write(&later.join(format!("{PROFILE}{seconds:.3}s")))?,
        }
    }
    Ok(())
}

impl Profile {
    fn write(&self, folder: &Path) -> io::Result<()> {
        let keys = (self.keys.iter())
            .map(|(index, key)| format!("\"{}\",\"{index}\",\"No hash\"\n", hex::encode(key)));
        let pan = self.first.pan;
        let addresses = self.addresses.iter().map(|(Short(short), Extended(eui))| {
            format!("\"{short:#06x}\",\"{pan:#06x}\",{eui:016x}\n")
        });
        fs::create_dir_all(folder)?;
        fs::write(folder.join("ieee802154_keys"), String::from_iter(keys))?;
        fs::write(
            folder.join("802154_addresses"),
            String::from_iter(addresses),
        )?;
        // It would take our payloads for its own, and call them malformed.
        fs::write(folder.join("disabled_protos"), "6lowpan\n")
    }
}
