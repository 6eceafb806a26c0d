//! Synchronises the node list in a site's folder with the access lists on its gateways.
//!
//! The folder accepts from a gateway only what it can verify: an access list that the site's own
//! key has signed, or a public key whose identity is already in the node list.

use std::collections::BTreeMap;
use std::io::{Write, stdout};

use anyhow::{Result, anyhow};
use icn_dsme::Label;
use icn_dsme::bytes::Reader;
use lora_icn_client::{AccessListPart, ManagementJob, ManagementOutcome, NodeEntry, NodeListError};
use lora_icn_site::{Site, SiteFolder};
use tracing::{info, warn};
use trust::PublicKey;
use trust::access_list::{Completeness, Header};
use trust::manage::Status;

use super::GatewayTransport;

/// The most entries of an unverified access list that a warning shows.
const MAX_ENTRIES_SHOWN: usize = 20;

/// Merges the gateways' access lists into the folder, and then installs the result on each gateway.
/// If some gateways fail, the others are still updated before the error is returned.
pub(crate) async fn sync(
    folder: &mut SiteFolder,
    transport: &mut GatewayTransport,
    gateways: &[Label],
) -> Result<()> {
    let mut failures = BTreeMap::new();
    let answering = merge_gateway_lists(&mut folder.site, transport, gateways, &mut failures).await;
    fetch_missing_keys(&mut folder.site, transport, &answering).await?;
    folder.save()?;
    let mut jobs = Vec::new();
    for gateway in answering {
        folder.check_revocations_current()?;
        match folder.site.access_list(&gateway) {
            Ok(access_list) => jobs.push((gateway, ManagementJob::InstallAccessList(access_list))),
            Err(error) => _ = failures.insert(gateway, error.to_string()),
        }
    }
    for (gateway, outcome) in transport.run(&folder.site, jobs).await {
        match outcome.map(|outcome| outcome == ManagementOutcome::Installed { changed: true }) {
            Ok(true) => writeln!(stdout(), "{gateway} has the new access list")?,
            Ok(false) => writeln!(stdout(), "{gateway} is up to date")?,
            Err(error) => _ = failures.insert(gateway, error.to_string()),
        }
    }
    for (name, _) in signing_nodes_without_key(&folder.site) {
        warn!(
            "{name} is to sign, and is admitted once its key is known: run `lora-icn site sync` \
             when it has asked to join"
        );
    }
    // The merge may have revealed that a gateway is revoked. Failing to update such a gateway is no
    // error.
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

/// Merges the gateways' access lists into the node list. Returns the gateways on which the result
/// can be installed, and records the others in `failures`.
async fn merge_gateway_lists(
    site: &mut Site,
    transport: &mut GatewayTransport,
    gateways: &[Label],
    failures: &mut BTreeMap<Label, String>,
) -> Vec<Label> {
    let (mut answering, mut reads, mut completeness_by_gateway) =
        (Vec::new(), Vec::new(), BTreeMap::new());
    let asked = gateways
        .iter()
        .map(|name| (name.clone(), ManagementJob::Status));
    for (gateway, outcome) in transport.run(site, asked).await {
        match outcome {
            Ok(ManagementOutcome::Status(status)) if !status.reads_signed_access_lists => {
                let cause = "it cannot read this release's access lists, so update its firmware with \
                             `lora-icn flash`";
                failures.insert(gateway, cause.into());
            }
            Ok(ManagementOutcome::Status(status)) if needs_reading(site, &gateway, &status) => {
                reads.push((gateway, ManagementJob::ReadAccessList));
            }
            Ok(_) => answering.push(gateway),
            Err(error) => _ = failures.insert(gateway, error.to_string()),
        }
    }
    for (gateway, outcome) in transport.run(site, reads).await {
        let merged = match outcome {
            Ok(ManagementOutcome::AccessList(Some(access_list))) => {
                merge(site, &gateway, &access_list)
            }
            other => other.map(|_| None).map_err(anyhow::Error::from),
        };
        match merged {
            Ok(completeness) => {
                completeness_by_gateway
                    .extend(completeness.map(|completeness| (gateway.clone(), completeness)));
                answering.push(gateway);
            }
            Err(error) => _ = failures.insert(gateway, error.to_string()),
        }
    }
    // A restored site can recover its revocations from the gateways' access lists. But a revoked
    // gateway could present a list from before its own revocation. So the lists are relied on only
    // if every gateway has supplied one, and either there are at least two gateways or the operator
    // has supplied the revocations.
    let can_rely_on_lists = site.are_revocations_given || site.gateways.len() > 1;
    let least = site
        .gateways
        .keys()
        .map(|name| completeness_by_gateway.get(name))
        .min();
    if let Some(Some(&least)) = least.filter(|_| site.awaits_revocations && can_rely_on_lists) {
        site.awaits_revocations = least < Completeness::AllRevocations;
        // A restore makes new boards skip one range of reading numbers, in case a board that the
        // backup lacks has used it. Every such board is in the gateways' access lists, so once
        // complete lists have been merged, that skip is undone.
        if least == Completeness::Complete {
            site.node_list.skipped_ranges = site.node_list.skipped_ranges.saturating_sub(1);
        }
    }
    site.awaits_revocations &= !site.are_revocations_given;
    answering.retain(|name| site.gateways.contains_key(name));
    answering.sort();
    answering
}

/// Returns whether a gateway's access list must be downloaded. That takes seconds on a serial line,
/// so it is skipped if the digest matches the folder's.
fn needs_reading(site: &Site, gateway: &Label, status: &Status) -> bool {
    status.access_list.is_some_and(|theirs| {
        let own = site.access_list(gateway).map(|it| trust::sha256(&[&it]));
        site.awaits_revocations || own != Ok(theirs.digest)
    })
}

/// Merges one gateway's access list, and returns how complete it was. Returns `None` if the site's
/// key did not sign it for this gateway.
fn merge(site: &mut Site, gateway: &Label, access_list: &[u8]) -> Result<Option<Completeness>> {
    // Another gateway's access list may just have revoked this gateway.
    let Some(&key) = site.gateways.get(gateway) else {
        return Ok(None);
    };
    let theirs = match AccessListPart::verified(access_list, &site.anchor()) {
        Ok(theirs) if is_made_for(site, (gateway, key), access_list) => theirs,
        Ok(_) | Err(NodeListError::Unsigned) => {
            warn_of_unverified_entries(site, gateway, access_list)?;
            return Ok(None);
        }
        Err(error) => return Err(error.into()),
    };
    let before = site.node_list.clone();
    let merged = site.node_list.merge(&theirs.list, site.awaits_revocations);
    site.drop_revoked_gateways();
    for identity in site.node_list.revoked().difference(before.revoked()) {
        info!("{gateway} knows that {identity} was revoked");
    }
    for (name, node) in site.node_list.nodes() {
        if before.name_of(&node.identity) != Some(name) {
            info!("{gateway} knows {name}, which is now listed here too");
        }
    }
    merged?;
    match theirs.count_unknown(&site.node_list, &site.authority(), &key) {
        0 => {}
        unknown => warn!(
            "{gateway} lists {unknown} nodes that the folder lacks, and its access list is too long to \
             hold their names. The folder's node list shuts them out until you import them again"
        ),
    }
    Ok(Some(theirs.completeness))
}

/// Returns whether an access list was made for this gateway, by comparing the voucher in its
/// header. `sim --live --trust` also signs access lists with the site's key, and those must not be
/// merged.
fn is_made_for(site: &Site, (gateway, key): (&Label, PublicKey), access_list: &[u8]) -> bool {
    let own = site.authority().access_list_header(gateway, key, 0);
    let theirs = Header::read(&mut Reader::new(access_list)).ok();
    own.zip(theirs)
        .is_some_and(|(own, theirs)| own.voucher == theirs.voucher)
}

/// Warns of the entries in an unverified access list that the folder lacks.
fn warn_of_unverified_entries(site: &Site, gateway: &Label, access_list: &[u8]) -> Result<()> {
    let (own, claimed) = (&site.node_list, AccessListPart::unverified(access_list)?);
    let revoked = claimed.revoked().difference(own.revoked());
    let mut claims = Vec::from_iter(revoked.map(|identity| format!("{identity} is revoked")));
    for (name, NodeEntry { identity, .. }) in claimed.nodes() {
        if own.name_of(identity).is_none() && !own.revoked().contains(identity) {
            claims.push(format!("{identity} is listed as {name}"));
        }
    }
    if claims.len() > MAX_ENTRIES_SHOWN {
        let more = claims.split_off(MAX_ENTRIES_SHOWN).len();
        claims.push(format!("and {more} more"));
    }
    if !claims.is_empty() {
        warn!(
            "the site's key has not signed this access list for {gateway}, so nothing is taken from it. If \
             you know one of these claims to be true, repeat it with `lora-icn site revoke` or \
             `admit`:\n  {}",
            claims.join("\n  ")
        );
    }
    Ok(())
}

/// Looks among the waiting nodes for the public keys of signing nodes that are listed without one.
/// An identity is the hash of a key, so a gateway cannot supply a false key.
async fn fetch_missing_keys(
    site: &mut Site,
    transport: &mut GatewayTransport,
    gateways: &[Label],
) -> Result<()> {
    let without_key = signing_nodes_without_key(site);
    if without_key.is_empty() {
        return Ok(());
    }
    let mut keys = Vec::new();
    let asked = gateways
        .iter()
        .map(|name| (name.clone(), ManagementJob::ListWaiting));
    for (_, outcome) in transport.run(site, asked).await {
        if let Ok(ManagementOutcome::Waiting(candidates)) = outcome {
            keys.extend(candidates.iter().map(|it| (it.key.identity(), it.key)));
        }
    }
    for (name, mut node) in without_key {
        let found = keys.iter().find(|(identity, _)| *identity == node.identity);
        node.key = found.map(|(_, key)| *key);
        site.node_list.admit(name, node)?;
    }
    Ok(())
}

/// Returns the signing nodes whose public key is not known yet.
fn signing_nodes_without_key(site: &Site) -> Vec<(Label, NodeEntry)> {
    let nodes = site.node_list.nodes().iter();
    let without_key = nodes.filter(|(_, node)| node.signs && node.key.is_none());
    without_key
        .map(|(name, node)| (name.clone(), *node))
        .collect()
}
