//! Adapts the platform's AES-128 function to the block cipher traits that the `ccm` crate needs.

use aes::cipher::consts::{U1, U16};
use aes::cipher::{
    Block, BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, InOut,
    KeyInit, ParBlocksSizeUser,
};

/// An AES-128 key.
pub type Key = [u8; 16];

/// A function that encrypts one block in place.
///
/// A chip with an AES engine supplies its own and saves the code of [`software_aes`]. The C calling
/// convention lets a platform written in C supply one too.
pub type Aes = extern "C" fn(&Key, &mut [u8; 16]);

/// Encrypts one block in software. This is the [`Aes`] of platforms without an AES engine.
pub extern "C" fn software_aes(key: &Key, block: &mut [u8; 16]) {
    aes::Aes128Enc::new(key.into()).encrypt_block(block.into());
}

/// An [`Aes`] function bound to a key, usable as the block cipher of [`ccm::Ccm`].
pub struct Cipher<'a> {
    aes: Aes,
    key: &'a Key,
}

impl<'a> Cipher<'a> {
    /// Binds `aes` to `key`.
    pub fn new(aes: Aes, key: &'a Key) -> Self {
        Self { aes, key }
    }
}

impl BlockSizeUser for Cipher<'_> {
    type BlockSize = U16;
}

impl ParBlocksSizeUser for Cipher<'_> {
    type ParBlocksSize = U1;
}

impl BlockCipherEncBackend for Cipher<'_> {
    fn encrypt_block(&self, mut block: InOut<'_, '_, Block<Self>>) {
        let mut bytes = block.clone_in().0;
        (self.aes)(self.key, &mut bytes);
        block.get_out().0 = bytes;
    }
}

impl BlockCipherEncrypt for Cipher<'_> {
    fn encrypt_with_backend(&self, closure: impl BlockCipherEncClosure<BlockSize = U16>) {
        closure.call(self);
    }
}
