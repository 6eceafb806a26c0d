//! Managing a site's gateways, through forwarders or over a serial line.

use std::io::{Write, stdout};

use anyhow::{Result, anyhow, bail};
use icn_dsme::Label;
use lora_icn_apps::{Job, Listed, Manager, Outcome, Roster};
use ndn::FaceId;
use tracing::{info, warn};
use trust::manage::Applicant;

use super::{Folder, Site};
use crate::faces::{Event, Faces, Uri};
use crate::line::{Heard, Line};
use crate::process::{Clock, random_seed};

/// What carries packets to gateways.
pub enum Way {
    Network(Faces, Vec<FaceId>),
    Serial(Box<Line>),
}

impl Way {
    /// Fails if none of the forwarders can be reached.
    pub async fn connect(uris: &[Uri]) -> Result<Self> {
        let (mut faces, mut ids, mut failures) = (Faces::new(), Vec::new(), Vec::new());
        for uri in uris {
            match faces.connect_once(uri).await {
                Ok(face) => {
                    while !matches!(faces.next().await, (id, Event::Up(_)) if id == face) {}
                    ids.push(face);
                }
                Err(error) => failures.push(format!("cannot reach {uri}: {error}")),
            }
        }
        if ids.is_empty() {
            let failures = failures.join("; ");
            bail!("{failures}. Start `lora-icn bridge` there, or give --via its address");
        }
        failures.iter().for_each(|failure| warn!("{failure}"));
        Ok(Self::Network(faces, ids))
    }

    pub fn send(&mut self, packet: &[u8]) {
        match self {
            Self::Network(faces, ids) => {
                ids.iter().for_each(|&id| _ = faces.send(id, packet.into()))
            }
            Self::Serial(line) => line.send(packet),
        }
    }

    /// Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) -> Vec<u8> {
        loop {
            match self {
                Self::Network(faces, _) => {
                    if let (_, Event::Packet(packet)) = faces.next().await {
                        return packet;
                    }
                }
                Self::Serial(line) => {
                    if let Heard::Packet { packet, .. } = line.next().await {
                        return packet;
                    }
                }
            }
        }
    }

    async fn run(&mut self, site: &Site, gateway: &Label, job: Job) -> Result<Outcome> {
        let gateway = (gateway.clone(), site.gateways[gateway]);
        let (name, secret) = (site.name.clone(), site.secret.clone());
        let mut manager = Manager::new(name, secret, gateway, job, random_seed());
        let clock = Clock::start();
        loop {
            let due = manager.poll(clock.now());
            if let Some(result) = manager.take_result() {
                return Ok(result?);
            }
            if let Some(packet) = manager.pop_packet() {
                self.send(&packet);
            }
            tokio::select! {
                packet = self.next() => { manager.receive(clock.now(), &packet); }
                () = clock.sleep_until(due) => {}
            }
        }
    }
}

/// The nodes that have asked a gateway to join, and that its list lacks.
pub async fn waiting(site: &Site, way: &mut Way, gateway: &Label) -> Result<Vec<Applicant>> {
    match way.run(site, gateway, Job::Waiting).await? {
        Outcome::Waiting(applicants) => Ok(applicants),
        other => Err(anyhow!("it answered with {other:?}")),
    }
}

/// Learns what these gateways know, and then gives each the whole list. Fails if any is left
/// without it, once the others have it.
pub async fn sync(folder: &mut Folder, way: &mut Way, gateways: &[Label]) -> Result<()> {
    let (mut answering, mut failures) = (Vec::new(), Vec::new());
    let mut has_read = false;
    for gateway in gateways {
        match learn(&mut folder.site, way, gateway).await {
            Ok(has_list) => {
                has_read |= has_list;
                answering.push(gateway);
            }
            Err(error) => failures.push(format!("{gateway}: {error}")),
        }
    }
    folder.site.is_stale &= !has_read;
    folder.save()?;
    for gateway in answering {
        folder.check_current()?;
        match install(&folder.site, way, gateway).await {
            Ok(true) => writeln!(stdout(), "{gateway} has the new list")?,
            Ok(false) => writeln!(stdout(), "{gateway} is up to date")?,
            Err(error) => failures.push(format!("{gateway}: {error}")),
        }
    }
    for (name, _) in keyless(&folder.site) {
        warn!(
            "{name} is to sign, and is admitted once its key is known: run `lora-icn site sync` \
             when it has asked to join"
        );
    }
    match failures.is_empty() {
        true => Ok(()),
        false => Err(anyhow!("{}", failures.join("; "))),
    }
}

fn keyless(site: &Site) -> Vec<(Label, Listed)> {
    let nodes = site.roster.nodes().clone().into_iter();
    nodes
        .filter(|(_, node)| node.signs && node.key.is_none())
        .collect()
}

/// False if the gateway has no list.
async fn learn(site: &mut Site, way: &mut Way, gateway: &Label) -> Result<bool> {
    let Outcome::Charter(Some(charter)) = way.run(site, gateway, Job::Read).await? else {
        return Ok(false);
    };
    let (before, theirs) = (site.roster.clone(), Roster::from_charter(&charter)?);
    let merged = site.merge(&theirs);
    for identity in site.roster.revoked().difference(before.revoked()) {
        info!("{gateway} knows that {identity} was revoked");
    }
    for (name, node) in site.roster.nodes() {
        if before.name_of(&node.identity).is_none() {
            info!("{gateway} knows {name}, which is now listed here too");
        }
    }
    merged?;
    let keyless = keyless(site);
    if !keyless.is_empty() {
        let applicants = waiting(site, way, gateway).await?;
        let mut keys = Vec::from_iter(applicants.iter().map(|it| it.key));
        keys.extend(theirs.nodes().values().filter_map(|node| node.key));
        for (name, mut node) in keyless {
            node.key = keys
                .iter()
                .copied()
                .find(|key| key.identity() == node.identity);
            site.roster.admit(name, node)?;
        }
    }
    Ok(true)
}

/// False if the gateway had this list already.
async fn install(site: &Site, way: &mut Way, gateway: &Label) -> Result<bool> {
    let charter = (site.roster).charter(&site.authority(), gateway, site.gateways[gateway])?;
    let outcome = way.run(site, gateway, Job::Install(charter)).await?;
    Ok(outcome == Outcome::Installed { changed: true })
}
