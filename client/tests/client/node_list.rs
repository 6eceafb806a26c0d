//! The node list: number ranges, merging, and the signature and capacity of its access lists.

use std::collections::BTreeMap;

use icn_dsme::Label;
use lora_icn_client::{AccessListPart, NodeEntry, NodeList, NodeListError};
use oorandom::Rand32;
use trust::access_list::{self, Completeness, NumberRange};
use trust::{Crypto, Identity, PublicKey, SecretKey, SiteAuthority, SoftwareCrypto, sha256};

const SITE_KEY: SecretKey = SecretKey([0x51; 32]);

fn authority() -> SiteAuthority<'static> {
    SiteAuthority::new(&SoftwareCrypto, "farm", &SITE_KEY).unwrap()
}

fn gateway() -> PublicKey {
    SoftwareCrypto.public_key(&SecretKey([1; 32])).unwrap()
}

fn access_list_of(list: &NodeList) -> Vec<u8> {
    list.access_list(&authority(), "gw", gateway()).unwrap()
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

/// Admits or renames a board, and returns its number range.
fn admit(list: &mut NodeList, name: &str, number: u32) -> Result<NumberRange, NodeListError> {
    let node = NodeEntry {
        identity: board(number),
        key: None,
        signs: false,
    };
    list.remove(&node.identity);
    list.admit(label(name), node)?;
    Ok(list.range_of(&label(name)))
}

#[test]
fn a_range_is_never_given_twice_whatever_is_renamed_revoked_or_merged() {
    for seed in 0..40 {
        let (mut random, mut list) = (Rand32::new(seed), NodeList::default());
        let (mut given, mut copies) = (BTreeMap::new(), vec![NodeList::default()]);
        for step in 0..60 {
            let name = format!("n{}", random.rand_range(0..3));
            let number = step / 3 + random.rand_range(0..3);
            let is_free = !list.nodes().contains_key(&label(&name));
            if !is_free && random.rand_range(0..2) == 0 {
                list.revoke(list.nodes()[&label(&name)].identity);
            } else if is_free && let Ok(range) = admit(&mut list, &name, number) {
                let before = given.insert(name, range);
                assert_eq!(range, before.map_or(NumberRange(0), NumberRange::next));
            }
            copies.push(list.clone());

            // An earlier copy changes nothing, and is itself brought up to date.
            let mut earlier = copies[random.rand_range(0..copies.len() as u32) as usize].clone();
            let mut merged = list.clone();
            merged.merge(&earlier, step % 2 == 0).unwrap();
            assert_eq!(merged, list, "seed {seed}, step {step}");
            earlier.merge(&list, step % 2 == 0).unwrap();
            assert_eq!(earlier.nodes(), list.nodes(), "seed {seed}, step {step}");
            assert!(
                given
                    .iter()
                    .all(|(name, range)| earlier.range_of(&label(name)) == *range)
            );
        }
        assert_eq!(read(&access_list_of(&list)).unwrap().list, list);
    }
}

#[test]
fn a_name_whose_numbers_are_used_up_is_refused() {
    let mut list = NodeList::default();
    for number in 0..NumberRange::COUNT.into() {
        admit(&mut list, "n1", number).unwrap();
        list.revoke(board(number));
    }
    let refusal = Err(NodeListError::NoNumbers(label("n1")));
    assert_eq!(admit(&mut list, "n1", u32::MAX), refusal);
}

#[test]
fn an_access_list_with_any_byte_changed_or_missing_is_rejected() {
    let mut list = NodeList::default();
    admit(&mut list, "n1", 1).unwrap();
    list.revoke(board(1));
    admit(&mut list, "n1", 2).unwrap();
    let bytes = access_list_of(&list);
    assert_eq!(read(&bytes).unwrap().completeness, Completeness::Complete);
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
fn an_access_list_holds_eight_full_gateways_with_the_longest_names_after_years_of_spares() {
    let name = |node: u32| format!("{node:032}");
    let mut list = NodeList::default();
    for node in 0..8192 {
        admit(&mut list, &name(node), node).unwrap();
    }
    let new = read(&access_list_of(&list)).unwrap();
    assert_eq!(
        new.count_unknown(&NodeList::default(), &authority(), &gateway()),
        8192
    );

    let mut random = Rand32::new(1);
    for spare in 8192..2 * 8192 {
        let name = name(random.rand_range(0..8192));
        list.revoke(list.nodes()[&label(&name)].identity);
        admit(&mut list, &name, spare).unwrap();
    }
    admit(&mut list, "renamed", 2 * 8192 - 1).unwrap();
    let bytes = access_list_of(&list);
    assert!(bytes.len() <= access_list::MAX_LEN);
    let old = read(&bytes).unwrap();
    assert_eq!(
        (new.completeness, old.completeness),
        (Completeness::AllRevocations, Completeness::Partial)
    );
    assert_eq!(
        old.list.previous_names().last(),
        list.previous_names().last()
    );
    assert_eq!(new.count_unknown(&list, &authority(), &gateway()), 0);
}
