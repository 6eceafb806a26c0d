//! What the fuzz targets share: the table of parsers, and a small site to feed bad input into.

pub mod crypto;
pub mod flash;
mod hosts;
pub mod radio;
pub mod site;
mod tap;

use std::path::Path;

/// The separator between the pieces of an input. Unlike a length prefix, it survives insertions and
/// deletions.
const DIVIDER: &[u8; 4] = b"NEXT";

/// A parser's job is to take any input without a panic or a hang.
pub type Parser = fn(&[u8]);
/// Makes valid inputs for a parser.
pub type Seeds = fn() -> Vec<Vec<u8>>;

/// Defines a target from pairs of a [`Parser`] and its [`Seeds`]. An input's first byte picks the
/// pair.
#[macro_export]
macro_rules! target {
    ($($parser:expr => $seeds:expr,)*) => {
        const PARSERS: &[$crate::Parser] = &[$($parser),*];

        libfuzzer_sys::fuzz_target!(
            init: $crate::write_seeds(env!("CARGO_BIN_NAME"), &[$($seeds),*]),
            |input: &[u8]| {
                if let [first, rest @ ..] = input {
                    PARSERS[usize::from(*first) % PARSERS.len()](rest);
                }
            }
        );
    };
}

/// Adds the seeds to a target's corpus, which libFuzzer reads next.
pub fn write_seeds(target: &str, parsers: &[Seeds]) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    let folder = corpus.join(target);
    std::fs::create_dir_all(&folder).unwrap();
    for (first, seeds) in (0u8..).zip(parsers) {
        for (number, seed) in seeds().iter().enumerate() {
            let path = folder.join(format!("seed-{first}-{number}"));
            std::fs::write(path, [&[first], &seed[..]].concat()).unwrap();
        }
    }
}

/// Splits an input at each [`DIVIDER`].
pub fn pieces(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest.take()?;
        let Some(at) = bytes.array_windows().position(|it| it == DIVIDER) else {
            return Some(bytes);
        };
        rest = Some(&bytes[at + DIVIDER.len()..]);
        Some(&bytes[..at])
    })
}

/// Joins pieces into the input that [`pieces`] splits into them.
pub fn join(pieces: &[Vec<u8>]) -> Vec<u8> {
    pieces.join(&DIVIDER[..])
}

/// Runs an encoder on a buffer that is large enough for any packet.
pub fn encode<E>(emit: impl FnOnce(&mut [u8]) -> Result<&[u8], E>) -> Option<Vec<u8>> {
    emit(&mut [0; ndn::MAX_PACKET]).ok().map(<[u8]>::to_vec)
}

/// Returns the bytes that `write` produces.
pub fn written(write: impl FnOnce(&mut icn_dsme::bytes::Writer<'_>)) -> Vec<u8> {
    let buffer = &mut [0; ndn::MAX_PACKET];
    let mut writer = icn_dsme::bytes::Writer::new(buffer);
    write(&mut writer);
    writer.finish().unwrap().to_vec()
}

/// Checks that `rewrite`, which parses and encodes again, leaves its own output unchanged.
pub fn assert_settles(input: &[u8], rewrite: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    if let Some(once) = rewrite(input) {
        assert_eq!(rewrite(&once).as_ref(), Some(&once));
    }
}

pub fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}
