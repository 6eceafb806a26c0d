//! Turns keystrokes into lines.

use crate::report::Report;

/// The longest line, in characters. A longer line is refused as a whole.
pub(crate) const MAX_LINE: usize = 120;

const CONTROL_C: u8 = 0x03;
const BACKSPACE: u8 = 0x08;
const CONTROL_U: u8 = 0x15;
const ESCAPE: u8 = 0x1B;
const DELETE: u8 = 0x7F;

/// A line that the user has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line<'a> {
    /// The line's text, without its ending. It holds only printable ASCII.
    Text(&'a str),
    /// The line was longer than the editor's buffer, so it must not be run.
    TooLong,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Typing,
    /// The previous byte, given here, ended a line. That line is still in the buffer.
    Ended(u8),
    /// The previous byte was ESC, which starts what a terminal sends for an arrow or function key.
    Escape,
    /// The rest of such a key's sequence is being skipped.
    EscapeSequence,
}

/// Collects typed bytes into lines.
///
/// CR, LF or CR LF ends a line. Backspace erases a character, and Ctrl-C or Ctrl-U discards the
/// line.
#[derive(Debug, Default)]
pub struct LineEditor {
    text: heapless::Vec<u8, MAX_LINE, u8>,
    overflowed: bool,
    state: State,
}

impl LineEditor {
    /// Handles one typed byte, and writes to `echo` what a terminal should show for it. Returns the
    /// line if the byte ends one.
    pub fn push(&mut self, byte: u8, echo: &mut Report) -> Option<Line<'_>> {
        let previous = core::mem::take(&mut self.state);
        if matches!(previous, State::Ended(_)) || matches!(byte, CONTROL_C | CONTROL_U) {
            self.text.clear();
            self.overflowed = false;
        }
        match (previous, byte) {
            (State::Ended(b'\r'), b'\n') => {}
            (_, b'\r' | b'\n' | CONTROL_C | CONTROL_U) => {
                self.state = State::Ended(byte);
                echo.text("\n");
                return Some(match self.overflowed {
                    true => Line::TooLong,
                    false => Line::Text(ascii(&self.text)),
                });
            }
            (_, ESCAPE) => self.state = State::Escape,
            (State::Escape, b'[' | b'O') | (State::EscapeSequence, b' '..=b'?') => {
                self.state = State::EscapeSequence;
            }
            (State::EscapeSequence, _) => {}
            (_, BACKSPACE | DELETE) if !self.text.is_empty() => {
                self.text.pop();
                echo.text("\x08 \x08");
            }
            (_, b' '..=b'~') => self.insert(byte, echo),
            (_, b'\t') => self.insert(b' ', echo),
            // Dropping non-ASCII bytes would silently turn a name with an accent into another valid
            // name.
            (_, 0x80..) => self.insert(b'?', echo),
            _ => {}
        }
        None
    }

    fn insert(&mut self, byte: u8, echo: &mut Report) {
        if self.text.push(byte).is_ok() {
            echo.text(ascii(&[byte]));
        } else {
            self.overflowed = true;
        }
    }
}

fn ascii(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}
