//! The serial shell and stored settings of the boards.
