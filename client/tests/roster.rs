//! The site's list: the numbers of a name's boards, what a charter proves, and how much it holds.

use std::collections::BTreeMap;

use icn_dsme::Label;
use lora_icn_client::{AccessListPart, NodeEntry, NodeList, NodeListError};
use oorandom::Rand32;
use trust::access_list::{self, Completeness, NumberRange};
use trust::{SiteAuthority, Crypto, Identity, PublicKey, SecretKey, SoftwareCrypto, sha256};

const SITE_KEY: SecretKey = SecretKey([0x51; 32]);

fn authority() -> SiteAuthority<'static> {
    SiteAuthority::new(&SoftwareCrypto, "farm", &SITE_KEY).unwrap()
}

fn gateway() -> PublicKey {
    SoftwareCrypto.public_key(&SecretKey([1; 32])).unwrap()
}

fn charter(roster: &NodeList) -> Vec<u8> {
    roster.access_list(&authority(), "gw", gateway()).unwrap()
}

fn read(bytes: &[u8]) -> Result<AccessListPart, NodeListError> {
    AccessListPart::verified(bytes, &authority().anchor())
}

fn board(number: u32) -> Identity {
    Identity(*sha256(&[&number.to_be_bytes()]).first_chunk().unwrap())
}

fn label(name: &str) -> Label {
    name.parse().unwrap()
}

/// Lists a board, or renames it, and gives its range.
fn list(roster: &mut NodeList, name: &str, number: u32) -> Result<NumberRange, NodeListError> {
    let node = NodeEntry {
        identity: board(number),
        key: None,
        signs: false,
    };
    roster.remove(&node.identity);
    roster.admit(label(name), node)?;
    Ok(roster.range_of(&label(name)))
}

#[test]
fn a_range_is_never_given_twice_whatever_is_renamed_revoked_or_merged() {
    for seed in 0..40 {
        let (mut random, mut roster) = (Rand32::new(seed), NodeList::default());
        let (mut given, mut copies) = (BTreeMap::new(), vec![NodeList::default()]);
        for step in 0..60 {
            let name = format!("n{}", random.rand_range(0..3));
            let number = step / 3 + random.rand_range(0..3);
            let is_free = !roster.nodes().contains_key(&label(&name));
            if !is_free && random.rand_range(0..2) == 0 {
                roster.revoke(roster.nodes()[&label(&name)].identity);
            } else if is_free && let Ok(range) = list(&mut roster, &name, number) {
                let before = given.insert(name, range);
                assert_eq!(range, before.map_or(NumberRange(0), NumberRange::next));
            }
            copies.push(roster.clone());

            // An earlier copy changes nothing, and is itself brought up to date.
            let mut earlier = copies[random.rand_range(0..copies.len() as u32) as usize].clone();
            let mut merged = roster.clone();
            merged.merge(&earlier, step % 2 == 0).unwrap();
            assert_eq!(merged, roster, "seed {seed}, step {step}");
            earlier.merge(&roster, step % 2 == 0).unwrap();
            assert_eq!(earlier.nodes(), roster.nodes(), "seed {seed}, step {step}");
            assert!(
                given
                    .iter()
                    .all(|(name, range)| earlier.range_of(&label(name)) == *range)
            );
        }
        assert_eq!(read(&charter(&roster)).unwrap().list, roster);
    }
}

#[test]
fn a_name_whose_numbers_are_used_up_is_refused() {
    let mut roster = NodeList::default();
    for number in 0..NumberRange::COUNT.into() {
        list(&mut roster, "n1", number).unwrap();
        roster.revoke(board(number));
    }
    let refusal = Err(NodeListError::NoNumbers(label("n1")));
    assert_eq!(list(&mut roster, "n1", u32::MAX), refusal);
}

#[test]
fn a_charter_with_any_byte_changed_or_missing_is_not_believed() {
    let mut roster = NodeList::default();
    list(&mut roster, "n1", 1).unwrap();
    roster.revoke(board(1));
    list(&mut roster, "n1", 2).unwrap();
    let bytes = charter(&roster);
    assert_eq!(read(&bytes).unwrap().extent, Completeness::Complete);
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(
            read(&changed).is_err() && read(&bytes[..at]).is_err(),
            "{at}"
        );
    }
    let appended = [&bytes[..], &[0], &board(2).0].concat();
    assert!(read(&appended).is_err());
    let of_another_site = AccessListPart::verified(&bytes, &gateway());
    assert_eq!(of_another_site, Err(NodeListError::Unsigned));
}

#[test]
fn a_charter_holds_eight_full_gateways_with_the_longest_names_after_years_of_spares() {
    let name = |node: u32| format!("{node:032}");
    let mut roster = NodeList::default();
    for node in 0..8192 {
        list(&mut roster, &name(node), node).unwrap();
    }
    let new = read(&charter(&roster)).unwrap();
    assert_eq!(
        new.count_unknown(&NodeList::default(), &authority(), &gateway()),
        8192
    );

    let mut random = Rand32::new(1);
    for spare in 8192..2 * 8192 {
        let name = name(random.rand_range(0..8192));
        roster.revoke(roster.nodes()[&label(&name)].identity);
        list(&mut roster, &name, spare).unwrap();
    }
    list(&mut roster, "renamed", 2 * 8192 - 1).unwrap();
    let bytes = charter(&roster);
    assert!(bytes.len() <= access_list::MAX_LEN);
    let old = read(&bytes).unwrap();
    assert_eq!(
        (new.extent, old.extent),
        (Completeness::AllRevocations, Completeness::Partial)
    );
    assert_eq!(
        old.list.previous_names().last(),
        roster.previous_names().last()
    );
    assert_eq!(new.count_unknown(&roster, &authority(), &gateway()), 0);
}
