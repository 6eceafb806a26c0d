//! Chooses the implementation of P-256 for the target.

/// On a Cortex-M4, the assembly routines that the firmware uses too.
///
/// cbindgen:ignore
#[cfg(target_os = "none")]
pub(crate) static CRYPTO: lora_icn_board_crypto::CryptoEngine =
    lora_icn_board_crypto::CryptoEngine::new(dsme_lora::software_aes);

/// On a host, portable Rust.
///
/// cbindgen:ignore
#[cfg(not(target_os = "none"))]
pub(crate) static CRYPTO: trust::SoftwareCrypto = trust::SoftwareCrypto;
