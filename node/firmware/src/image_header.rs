//! The board's name in the image's header. `memory.x` lays out the whole header.

use icn_dsme::Label;
use lora_icn_board::boards::{BoardDefinition, SelectedBoard};

#[allow(unsafe_code, reason = "`memory.x` reserves the section for this")]
#[unsafe(link_section = ".image_board")]
#[used]
static BOARD_NAME: [u8; Label::MAX_LEN] = header_field(SelectedBoard::NAME.as_bytes());

/// Pads a name with zeros. A name that is not a valid [`Label`] stops the build, because nodes could
/// not read it back from the header.
const fn header_field(name: &[u8]) -> [u8; Label::MAX_LEN] {
    let mut is_valid = !name.is_empty() && name.len() <= Label::MAX_LEN;
    let mut field = [0; Label::MAX_LEN];
    let mut index = 0;
    while is_valid && index < name.len() {
        let byte = name[index];
        is_valid = byte.is_ascii_alphanumeric() || index > 0 && matches!(byte, b'.' | b'_' | b'-');
        field[index] = byte;
        index += 1;
    }
    assert!(
        is_valid,
        "give the board file's NAME up to 32 of A-Z a-z 0-9 . _ -, starting with a letter or digit"
    );
    field
}
