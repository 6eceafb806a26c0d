use ndn::{Component, Error, Name, NameBuf, UriError};
use oorandom::Rand32;

use crate::support::*;

#[test]
fn uris_and_bytes_correspond() {
    let digest = "ab".repeat(32);
    for (uri, bytes) in [
        ("/", ""),
        ("/n1/7", "08026e31 080137"),
        ("/a%20%2F%3D-._~", "0808 61202f3d2d2e5f7e"),
        ("/.../....", "0800 08012e"),
        ("/seg=256/v=1/off=0", "32020100 360101 340100"),
        (
            "/t=65536/seq=4294967296",
            "380400010000 3a080000000100000000",
        ),
        ("/50=%00%01/32=key", "32020001 20036b6579"),
        ("/65535=...", "fdffff00"),
        (&format!("/sha256digest={digest}"), &format!("0120{digest}")),
        (
            &format!("/params-sha256={digest}"),
            &format!("0220{digest}"),
        ),
    ] {
        assert_eq!(name(uri).as_name().as_bytes(), hex(bytes), "{uri}");
        assert_eq!(Name::parse(&hex(bytes)).unwrap().to_string(), uri);
    }
}

#[test]
fn other_spellings_give_the_same_name() {
    for uri in ["ndn:/a/%C3%A9", "a/%c3%a9", "/a/é/", "/8=a/é"] {
        assert_eq!(name(uri), name("/a/%C3%A9"), "{uri}");
    }
}

#[test]
fn a_bad_uri_is_refused_with_its_cause() {
    for (uri, error) in [
        ("", UriError::Empty),
        ("/a//b", UriError::EmptyComponent),
        ("/a/..", UriError::EmptyComponent),
        ("/100%", UriError::BadEscape),
        ("/%é", UriError::BadEscape),
        ("/a=b", UriError::BadType),
        ("/0=b", UriError::BadType),
        ("/65536=b", UriError::BadType),
        ("/seg=x", UriError::BadNumber),
        ("/sha256digest=abcd", UriError::BadDigest),
        (&"/long".repeat(40), UriError::TooLong(160)),
    ] {
        assert_eq!(uri.parse::<NameBuf>(), Err(error), "{uri}");
    }
}

#[test]
fn any_name_survives_its_uri_and_sorts_canonically() {
    let mut random = Rand32::new(1);
    let mut previous = NameBuf::<1024>::new();
    for _ in 0..2000 {
        let mut built = NameBuf::<1024>::new();
        for _ in 0..random.rand_range(0..4) {
            let kind = [8, 8, 32, 50, 58, 300][random.rand_range(0..6) as usize];
            let len = [0, 1, 1, 2, 4, 260][random.rand_range(0..6) as usize];
            let byte = |_| b"..\0a=%/\xff"[random.rand_range(0..8) as usize];
            let value = &(0..len).map(byte).collect::<Vec<_>>();
            built.push(Component { kind, value }).unwrap();
        }
        assert_eq!(name(&built.to_string()), built);

        let canonical = |name: &NameBuf<1024>| -> Vec<_> {
            let parts = name.as_name().components();
            parts
                .map(|c| (c.kind, c.value.len(), c.value.to_vec()))
                .collect()
        };
        assert_eq!(
            built.cmp(&previous),
            canonical(&built).cmp(&canonical(&previous))
        );
        previous = built;
    }
}

#[test]
fn prefixes_end_at_component_boundaries() {
    let (full, node, longer) = (name("/n1/10/x"), name("/n1"), name("/n1/1"));
    let full = full.as_name();
    assert!(full.starts_with(node.as_name()));
    assert!(!full.starts_with(longer.as_name()));
    assert_eq!(full.strip_prefix(node.as_name()), Some(full.suffix(1)));
    assert_eq!((full.prefix(9), full.suffix(9)), (full, Name::ROOT));
    let prefixes: Vec<_> = full.prefixes().map(|name| name.to_string()).collect();
    assert_eq!(prefixes, ["/", "/n1", "/n1/10", "/n1/10/x"]);
}

#[test]
fn each_number_has_one_spelling() {
    for number in [0, 10, u64::MAX] {
        let mut name = NameBuf::<32>::new();
        name.push_decimal(number).unwrap();
        assert_eq!(name.to_string(), format!("/{number}"));
        assert_eq!(name.as_name().get(0).unwrap().as_decimal(), Some(number));
    }
    for text in ["", "07", "+7", "7 ", "18446744073709551616"] {
        assert_eq!(Component::generic(text.as_bytes()).as_decimal(), None);
    }
}

#[test]
fn a_full_name_is_left_as_it_was() {
    let mut name: NameBuf<6> = "/a".parse().unwrap();
    assert_eq!(name.push_generic(b"bc"), Err(Error::TooLong));
    name.push_generic(b"b").unwrap();
    assert_eq!(name.to_string(), "/a/b");
}
