//! The fuzz targets. Each file lists its parsers, and the seeds for each, with `cases!`.

/// Defines a target's `CASES` from `parser => seeds` pairs.
macro_rules! cases {
    ($($parser:expr => $seeds:expr,)*) => {
        pub(super) const CASES: &[super::Case] =
            &[$(super::Case { parser: $parser, seeds: $seeds }),*];
    };
}

mod air;
mod control;
mod files;
mod handshake;
mod stored;
mod wire;

use std::path::Path;

/// The parsers of what arrives by radio.
pub const AIR: Target = Target::new("air", air::CASES);
/// The parsers of commands and multicast transfers.
pub const CONTROL: Target = Target::new("control", control::CASES);
/// The parsers of a host's files, database and command line.
pub const FILES: Target = Target::new("files", files::CASES);
/// The parsers of the EDHOC and resumption messages.
pub const HANDSHAKE: Target = Target::new("handshake", handshake::CASES);
/// The parsers of a board's flash and serial line.
pub const STORED: Target = Target::new("stored", stored::CASES);
/// The parsers of what arrives from an NDN network.
pub const WIRE: Target = Target::new("wire", wire::CASES);

/// One parser under test.
struct Case {
    /// Runs the parser, which must take any input without a panic or a hang.
    parser: fn(&[u8]),
    /// Makes valid inputs for the parser.
    seeds: fn() -> Vec<Vec<u8>>,
}

/// A group of parsers that are fuzzed together. An input's first byte selects one of them.
pub struct Target {
    name: &'static str,
    cases: &'static [Case],
}

impl Target {
    const fn new(name: &'static str, cases: &'static [Case]) -> Self {
        Self { name, cases }
    }

    /// Gives one input to the parser that it selects.
    pub fn run(&self, input: &[u8]) {
        if let [first, rest @ ..] = input {
            (self.cases[usize::from(*first) % self.cases.len()].parser)(rest);
        }
    }

    /// Returns valid inputs for all of the parsers. It panics if a parser has none.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let mut inputs = Vec::new();
        for (first, case) in (0u8..).zip(self.cases) {
            let seeds = (case.seeds)();
            assert!(
                !seeds.is_empty(),
                "{}: no seeds for parser {first}",
                self.name
            );
            inputs.extend(seeds.iter().map(|seed| [&[first], &seed[..]].concat()));
        }
        inputs
    }

    /// Adds the seeds to the target's corpus, which libFuzzer reads next.
    pub fn write_seeds(&self) {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
        let folder = corpus.join(self.name);
        std::fs::create_dir_all(&folder).unwrap();
        for (number, seed) in self.seeds().iter().enumerate() {
            std::fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
        }
    }
}
