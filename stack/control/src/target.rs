//! Which nodes a firmware image is made for.

use trust::sha256;

/// A product and a board, each as the first three bytes of the SHA-256 of its name. That is as
/// much as leaves a manifest within one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub product: [u8; 3],
    pub board: [u8; 3],
}

/// Why a node cannot run an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetMismatch {
    Product,
    Board,
}

impl Target {
    /// The target of an image whose header has no names.
    pub const UNNAMED: Self = Self {
        product: [0; 3],
        board: [0; 3],
    };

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

    /// Whether an image for `offered` may take the place of one for this target.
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
