//! Helpers that take fuzzer input apart, and that build seeds with our own encoders.

/// The separator between the pieces of an input. Unlike a length prefix, it survives insertions and
/// deletions.
const DIVIDER: &[u8; 4] = b"NEXT";

/// Splits an input at each [`DIVIDER`].
pub(crate) fn pieces(input: &[u8]) -> impl Iterator<Item = &[u8]> {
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
pub(crate) fn join(pieces: &[Vec<u8>]) -> Vec<u8> {
    pieces.join(&DIVIDER[..])
}

/// Runs an encoder on a buffer that is large enough for any packet.
pub(crate) fn encode<E>(emit: impl FnOnce(&mut [u8]) -> Result<&[u8], E>) -> Option<Vec<u8>> {
    emit(&mut [0; ndn::MAX_PACKET]).ok().map(<[u8]>::to_vec)
}

/// Returns the bytes that `write` produces.
pub(crate) fn written(write: impl FnOnce(&mut icn_dsme::bytes::Writer<'_>)) -> Vec<u8> {
    let buffer = &mut [0; ndn::MAX_PACKET];
    let mut writer = icn_dsme::bytes::Writer::new(buffer);
    write(&mut writer);
    writer.finish().unwrap().to_vec()
}

/// Checks that `rewrite`, which parses and encodes again, leaves its own output unchanged.
pub(crate) fn assert_round_trips(input: &[u8], rewrite: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    if let Some(once) = rewrite(input) {
        assert_eq!(rewrite(&once).as_ref(), Some(&once));
    }
}

pub(crate) fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}
