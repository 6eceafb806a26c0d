//! The product and board that a firmware image is built for.

use trust::sha256;

/// A product and a board, each identified by the first three bytes of the SHA-256 of its name.
/// Longer hashes would not let a manifest fit one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The hash of the product's name.
    pub product: [u8; 3],
    /// The hash of the board's name.
    pub board: [u8; 3],
}

/// Why a node cannot run an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetMismatch {
    /// The image is for another product.
    Product,
    /// The image is for the same product on another board.
    Board,
}

impl Target {
    /// The target of an image whose header has no names.
    pub const UNNAMED: Self = Self {
        product: [0; 3],
        board: [0; 3],
    };

    /// Hashes the names of a product and a board.
    pub fn from_names(product: &str, board: &str) -> Self {
        let hash = |name: &str| {
            let [first, second, third, ..] = sha256(&[name.as_bytes()]);
            [first, second, third]
        };
        Self {
            product: hash(product),
            board: hash(board),
        }
    }

    /// Checks that an image built for `offered` may replace one built for this target.
    pub fn check(self, offered: Self) -> Result<(), TargetMismatch> {
        if offered.product != self.product {
            Err(TargetMismatch::Product)
        } else if offered.board != self.board {
            Err(TargetMismatch::Board)
        } else {
            Ok(())
        }
    }
}
