//! AES-128 as a port supplies it, in the shape that the `ccm` crate wants.

use aes::cipher::consts::{U1, U16};
use aes::cipher::{
    Block, BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, InOut,
    KeyInit, ParBlocksSizeUser,
};

pub type Key = [u8; 16];

/// Encrypts one block in place. A chip with an AES engine saves the code of [`software_aes`].
/// A port in C can supply it too.
pub type Aes = extern "C" fn(&Key, &mut [u8; 16]);

pub extern "C" fn software_aes(key: &Key, block: &mut [u8; 16]) {
    aes::Aes128Enc::new(key.into()).encrypt_block(block.into());
}

/// An [`Aes`] with its key.
pub struct Cipher<'a> {
    aes: Aes,
    key: &'a Key,
}

impl<'a> Cipher<'a> {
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
