//! Runs each target on its own seeds, so that one which can no longer start is noticed without
//! fuzzing.

use lora_icn_fuzz::{AIR, CONTROL, FILES, HANDSHAKE, STORED, WIRE};

macro_rules! runs_its_seeds {
    ($($name:ident: $target:ident,)*) => {
        $(#[test] #[ignore = "long"] fn $name() {
            $target.seeds().iter().for_each(|seed| $target.run(seed));
        })*
    };
}

runs_its_seeds! {
    air: AIR,
    control: CONTROL,
    files: FILES,
    handshake: HANDSHAKE,
    stored: STORED,
    wire: WIRE,
}
