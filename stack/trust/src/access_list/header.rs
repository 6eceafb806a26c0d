//! The header of an access list, and the encryption of the sink key in it.

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::registration::EpochNotice;

use crate::epoch::SiteEpoch;
use crate::symmetric::{Aead, TAG_LEN, derive};
use crate::{Credentials, Crypto, PublicKey, SecretKey, Signature, SinkKey};

/// The version of a header without a site epoch.
const VERSION: u8 = 1;
/// The version of a header that ends in a [`SiteEpoch`].
const VERSION_WITH_EPOCH: u8 = 2;

/// An encrypted sink key: the x coordinate of an ephemeral public key, then the sink key under
/// AES-CCM.
type WrappedKey = [u8; 32 + 32 + TAG_LEN];

/// The start of an access list, which holds the gateway's own credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// How many boards the site has ever revoked. A gateway refuses a list with a lower count than
    /// its current one, so an old list cannot be replayed.
    pub revocations: u32,
    /// The signature of the site's own certificate.
    pub site_signature: Signature,
    /// The signature of the gateway's certificate.
    pub gateway_signature: Signature,
    /// The site's signature of the gateway's key, which the gateway shows to nodes because it is
    /// much shorter than a certificate.
    ///
    /// This voucher is for site epoch 0, the only epoch that nodes of release 0.1 know.
    pub voucher: Signature,
    /// The credentials for the current site epoch, or `None` until the site has revoked a gateway.
    pub epoch: Option<SiteEpoch>,
    pub(crate) wrapped_sink_key: WrappedKey,
}

impl Header {
    const MIN_LEN: usize = 1 + 4 + 3 * 64 + size_of::<WrappedKey>();
    /// The length of a header that has a site epoch, in bytes.
    pub const MAX_LEN: usize = Self::MIN_LEN + 2 + 2 * 64;

    /// Returns the length of a header whose first octet is `version`.
    pub fn len_for(version: u8) -> usize {
        match version {
            VERSION_WITH_EPOCH => Self::MAX_LEN,
            _ => Self::MIN_LEN,
        }
    }

    /// Writes the header, in the oldest version that can hold it.
    pub fn write(&self, writer: &mut Writer<'_>) {
        let version = self.epoch.map_or(VERSION, |_| VERSION_WITH_EPOCH);
        writer.byte(version).put(&self.revocations.to_be_bytes());
        for signature in [self.site_signature, self.gateway_signature, self.voucher] {
            writer.put(&signature.0);
        }
        writer.put(&self.wrapped_sink_key);
        if let Some(epoch) = &self.epoch {
            epoch.notice.write(writer);
            writer.put(&epoch.voucher.0);
        }
    }

    /// Reads a header without checking its signatures.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let version = reader.byte()?;
        Ok(Self {
            revocations: u32::from_be_bytes(reader.array()?),
            site_signature: Signature(reader.array()?),
            gateway_signature: Signature(reader.array()?),
            voucher: Signature(reader.array()?),
            wrapped_sink_key: reader.array()?,
            epoch: match version {
                VERSION => None,
                VERSION_WITH_EPOCH => Some(SiteEpoch {
                    notice: EpochNotice::read(reader)?,
                    voucher: Signature(reader.array()?),
                }),
                _ => return Err(Error::UnsupportedVersion),
            },
        })
    }

    /// Decrypts the sink key. Returns `None` if the list was made for another gateway's key.
    pub fn sink_key(&self, crypto: &dyn Crypto, gateway: &Credentials) -> Option<SinkKey> {
        let mut wrapped = self.wrapped_sink_key;
        let (x, sealed) = wrapped.split_first_chunk_mut()?;
        let key = wrapping_key(crypto.agree(&gateway.secret, x)?, x);
        wrapping_cipher(crypto, &key)
            .open(sealed)?
            .try_into()
            .ok()
            .map(SinkKey)
    }
}

/// Encrypts the sink key for one gateway. The scheme is ECIES as in SEC 1, but with HKDF and an
/// AEAD.
pub(crate) fn wrap_sink_key(
    crypto: &dyn Crypto,
    ephemeral: &SecretKey,
    gateway: &PublicKey,
    sink_key: &SinkKey,
) -> Option<WrappedKey> {
    let x = *crypto.public_key(ephemeral)?.x();
    let mut wrapped = [0; _];
    Writer::new(&mut wrapped).put(&x).put(&sink_key.0);
    let key = wrapping_key(crypto.agree(ephemeral, gateway.x())?, &x);
    wrapping_cipher(crypto, &key).seal(&mut wrapped[32..])?;
    Some(wrapped)
}

fn wrapping_key(shared: [u8; 32], x: &[u8; 32]) -> [u8; 16] {
    derive(&shared, &[b"LoRa-ICN wrapped key 1", x])
}

/// Returns the AEAD for a wrapping key. The key encrypts only one message, so the nonce can be
/// fixed.
fn wrapping_cipher<'a>(crypto: &dyn Crypto, key: &'a [u8; 16]) -> Aead<'a> {
    Aead {
        aes: crypto.aes(),
        key,
        nonce: [0; 13],
        associated: &[],
    }
}
