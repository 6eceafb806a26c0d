//! Bringing a site's folder and its gateways to the same list.
//!
//! The folder takes from a gateway only what it can verify: a list that the site's own key has
//! signed, and a key that belongs to an identity which it lists already.

use std::collections::BTreeMap;
use std::io::{Write, stdout};

use anyhow::{Result, anyhow};
use icn_dsme::Label;
use icn_dsme::bytes::Reader;
use lora_icn_client::{Excerpt, Job, Listed, Outcome, RosterError};
use tracing::{info, warn};
use trust::PublicKey;
use trust::charter::{Extent, Header};
use trust::manage::Status;

use super::{Folder, Site, Way};

/// How many of a gateway's unverified claims are shown.
const MOST_SHOWN: usize = 20;

/// Learns what these gateways know, and then gives each the whole list. Fails if any is left
/// without it, once the others have it.
pub async fn sync(folder: &mut Folder, way: &mut Way, gateways: &[Label]) -> Result<()> {
    let mut failures = BTreeMap::new();
    let answering = learn(&mut folder.site, way, gateways, &mut failures).await;
    learn_keys(&mut folder.site, way, &answering).await?;
    folder.save()?;
    let mut jobs = Vec::new();
    for gateway in answering {
        folder.check_current()?;
        match folder.site.charter(&gateway) {
            Ok(charter) => jobs.push((gateway, Job::Install(charter))),
            Err(error) => _ = failures.insert(gateway, error.to_string()),
        }
    }
    for (gateway, outcome) in way.run(&folder.site, jobs).await {
        match outcome.map(|outcome| outcome == Outcome::Installed { changed: true }) {
            Ok(true) => writeln!(stdout(), "{gateway} has the new list")?,
            Ok(false) => writeln!(stdout(), "{gateway} is up to date")?,
            Err(error) => _ = failures.insert(gateway, error.to_string()),
        }
    }
    for (name, _) in keyless(&folder.site) {
        warn!(
            "{name} is to sign, and is admitted once its key is known: run `lora-icn site sync` \
             when it has asked to join"
        );
    }
    // A gateway that has turned out to be revoked is not missed.
    failures.retain(|gateway, _| folder.site.gateways.contains_key(gateway));
    let failures = Vec::from_iter(
        failures
            .iter()
            .map(|(name, cause)| format!("{name}: {cause}")),
    );
    match failures.is_empty() {
        true => Ok(()),
        false => Err(anyhow!("{}", failures.join("; "))),
    }
}

/// Merges the gateways' lists into the folder's, and gives the gateways that can take the result.
async fn learn(
    site: &mut Site,
    way: &mut Way,
    gateways: &[Label],
    failures: &mut BTreeMap<Label, String>,
) -> Vec<Label> {
    let (mut answering, mut reads, mut extents) = (Vec::new(), Vec::new(), BTreeMap::new());
    let asked = gateways.iter().map(|name| (name.clone(), Job::Status));
    for (gateway, outcome) in way.run(site, asked).await {
        match outcome {
            Ok(Outcome::Status(status)) if !status.reads_signed_charters => {
                let cause = "it cannot read this release's lists, so update its firmware with \
                             `lora-icn flash`";
                failures.insert(gateway, cause.into());
            }
            Ok(Outcome::Status(status)) if needs_reading(site, &gateway, &status) => {
                reads.push((gateway, Job::Read));
            }
            Ok(_) => answering.push(gateway),
            Err(error) => _ = failures.insert(gateway, error.to_string()),
        }
    }
    for (gateway, outcome) in way.run(site, reads).await {
        let merged = match outcome {
            Ok(Outcome::Charter(Some(charter))) => merge(site, &gateway, &charter),
            other => other.map(|_| None).map_err(anyhow::Error::from),
        };
        match merged {
            Ok(extent) => {
                extents.extend(extent.map(|extent| (gateway.clone(), extent)));
                answering.push(gateway);
            }
            Err(error) => _ = failures.insert(gateway, error.to_string()),
        }
    }
    // A revoked gateway can show a list from before its revocation, so all must have answered, and
    // each needs another to speak for it unless the operator has.
    let has_witnesses = site.are_revocations_given || site.gateways.len() > 1;
    let least = site.gateways.keys().map(|name| extents.get(name)).min();
    if let Some(Some(&least)) = least.filter(|_| site.is_stale && has_witnesses) {
        site.is_stale = least < Extent::Revocations;
        // A board that is in no gateway's list cannot have been given numbers.
        if least == Extent::Whole {
            site.roster.skipped_ranges = site.roster.skipped_ranges.saturating_sub(1);
        }
    }
    site.is_stale &= !site.are_revocations_given;
    answering.retain(|name| site.gateways.contains_key(name));
    answering.sort();
    answering
}

/// A long list takes a serial line some seconds, so it is not read if it is the folder's own.
fn needs_reading(site: &Site, gateway: &Label, status: &Status) -> bool {
    status.charter.is_some_and(|theirs| {
        let own = site.charter(gateway).map(|it| trust::sha256(&[&it]));
        site.is_stale || own != Ok(theirs.digest)
    })
}

/// Takes what the site has signed, and says how much of the list that was. None if the gateway's
/// list is not one that the site has signed for it.
fn merge(site: &mut Site, gateway: &Label, charter: &[u8]) -> Result<Option<Extent>> {
    // Another gateway's list may just have shown that this one is revoked.
    let Some(&key) = site.gateways.get(gateway) else {
        return Ok(None);
    };
    let theirs = match Excerpt::verified(charter, &site.anchor()) {
        Ok(theirs) if is_made_for(site, (gateway, key), charter) => theirs,
        Ok(_) | Err(RosterError::Unsigned) => {
            show_claims(site, gateway, charter)?;
            return Ok(None);
        }
        Err(error) => return Err(error.into()),
    };
    let before = site.roster.clone();
    let merged = site.roster.merge(&theirs.roster, site.is_stale);
    site.drop_revoked_gateways();
    for identity in site.roster.revoked().difference(before.revoked()) {
        info!("{gateway} knows that {identity} was revoked");
    }
    for (name, node) in site.roster.nodes() {
        if before.name_of(&node.identity) != Some(name) {
            info!("{gateway} knows {name}, which is now listed here too");
        }
    }
    merged?;
    match theirs.unknown_to(&site.roster, &site.authority(), &key) {
        0 => {}
        unknown => warn!(
            "{gateway} lists {unknown} nodes that the folder lacks, and its list is too long to \
             hold their names. The folder's list shuts them out until you import them again"
        ),
    }
    Ok(Some(theirs.extent))
}

/// The site's key also signs the lists of simulations, and those must not pass for a gateway's own.
fn is_made_for(site: &Site, (gateway, key): (&Label, PublicKey), charter: &[u8]) -> bool {
    let own = site.authority().header(gateway, key, 0);
    let theirs = Header::read(&mut Reader::new(charter)).ok();
    own.zip(theirs)
        .is_some_and(|(own, theirs)| own.voucher == theirs.voucher)
}

/// Tells the operator where an unsigned list goes beyond the folder's.
fn show_claims(site: &Site, gateway: &Label, charter: &[u8]) -> Result<()> {
    let (own, claimed) = (&site.roster, Excerpt::unverified(charter)?);
    let revoked = claimed.revoked().difference(own.revoked());
    let mut claims = Vec::from_iter(revoked.map(|identity| format!("{identity} is revoked")));
    for (name, Listed { identity, .. }) in claimed.nodes() {
        if own.name_of(identity).is_none() && !own.revoked().contains(identity) {
            claims.push(format!("{identity} is listed as {name}"));
        }
    }
    if claims.len() > MOST_SHOWN {
        let more = claims.split_off(MOST_SHOWN).len();
        claims.push(format!("and {more} more"));
    }
    if !claims.is_empty() {
        warn!(
            "the site's key has not signed this list for {gateway}, so nothing is taken from it. If \
             you know one of these claims to be true, repeat it with `lora-icn site revoke` or \
             `admit`:\n  {}",
            claims.join("\n  ")
        );
    }
    Ok(())
}

/// Looks among the waiting nodes for the keys of those that are to sign. An identity is a hash of
/// its key, so no gateway can offer a false one.
async fn learn_keys(site: &mut Site, way: &mut Way, gateways: &[Label]) -> Result<()> {
    let keyless = keyless(site);
    if keyless.is_empty() {
        return Ok(());
    }
    let mut keys = Vec::new();
    let asked = gateways.iter().map(|name| (name.clone(), Job::Waiting));
    for (_, outcome) in way.run(site, asked).await {
        if let Ok(Outcome::Waiting(applicants)) = outcome {
            keys.extend(applicants.iter().map(|it| (it.key.identity(), it.key)));
        }
    }
    for (name, mut node) in keyless {
        let found = keys.iter().find(|(identity, _)| *identity == node.identity);
        node.key = found.map(|(_, key)| *key);
        site.roster.admit(name, node)?;
    }
    Ok(())
}

fn keyless(site: &Site) -> Vec<(Label, Listed)> {
    let nodes = site.roster.nodes().iter();
    let keyless = nodes.filter(|(_, node)| node.signs && node.key.is_none());
    keyless.map(|(name, node)| (name.clone(), *node)).collect()
}
