//! A charter: all that a site tells one gateway. It is a [`Header`], then [`Entry`]s.
//!
//! A gateway reads it piece by piece from flash. It holds no key in the clear, and no counter.

mod digest;
mod entry;
mod range;

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::registration::EpochNotice;

pub use self::digest::{Digest, DigestKey, bucket_of};
pub use self::entry::{DIGESTS_PER_ENTRY, Entry, Completeness, signed_bytes};
pub use self::range::NumberRange;
use crate::crypto::{Aead, TAG_LEN, derive};
use crate::epoch::SiteEpoch;
use crate::{Credentials, Crypto, PublicKey, SecretKey, Signature, SinkKey};

/// The version of a header without a site epoch, and of one that ends in it.
const VERSION: u8 = 1;
const VERSION_WITH_EPOCH: u8 = 2;

/// The longest charter. It holds about 9,000 nodes as digests, or 370 that sign for themselves.
pub const MAX_LEN: usize = 12 * 4096 - 512;

/// The x coordinate of an ephemeral key, then the sink's key under AES-CCM.
type WrappedKey = [u8; 32 + 32 + TAG_LEN];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// How many boards the site has ever revoked. A gateway refuses a charter that knows of fewer.
    pub revocations: u32,
    /// Of the site's own certificate, and of the gateway's.
    pub site_signature: Signature,
    pub gateway_signature: Signature,
    /// What the gateway shows to nodes, being much shorter than its certificate. This one is for
    /// epoch 0, which is the only one that the first release's nodes know.
    pub voucher: Signature,
    /// None until the site has revoked a gateway.
    pub epoch: Option<SiteEpoch>,
    pub(crate) sink_key: WrappedKey,
}

impl Header {
    const MIN_LEN: usize = 1 + 4 + 3 * 64 + size_of::<WrappedKey>();
    pub const MAX_LEN: usize = Self::MIN_LEN + 2 + 2 * 64;

    /// The length of a header whose first octet is `version`.
    pub fn len_for(version: u8) -> usize {
        match version {
            VERSION_WITH_EPOCH => Self::MAX_LEN,
            _ => Self::MIN_LEN,
        }
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        let version = self.epoch.map_or(VERSION, |_| VERSION_WITH_EPOCH);
        writer.byte(version).put(&self.revocations.to_be_bytes());
        for signature in [self.site_signature, self.gateway_signature, self.voucher] {
            writer.put(&signature.0);
        }
        writer.put(&self.sink_key);
        if let Some(epoch) = &self.epoch {
            epoch.notice.write(writer);
            writer.put(&epoch.voucher.0);
        }
    }

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let version = reader.byte()?;
        Ok(Self {
            revocations: u32::from_be_bytes(reader.array()?),
            site_signature: Signature(reader.array()?),
            gateway_signature: Signature(reader.array()?),
            voucher: Signature(reader.array()?),
            sink_key: reader.array()?,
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

    /// None if the charter was made for another gateway's key.
    pub fn sink_key(&self, crypto: &dyn Crypto, gateway: &Credentials) -> Option<SinkKey> {
        let mut wrapped = self.sink_key;
        let (x, sealed) = wrapped.split_first_chunk_mut()?;
        let key = wrapping_key(crypto.agree(&gateway.secret, x)?, x);
        wrapping_cipher(crypto, &key)
            .open(sealed)?
            .try_into()
            .ok()
            .map(SinkKey)
    }
}

/// ECIES, as in SEC 1 but with HKDF and an AEAD.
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

/// The key is used for one message only, so the nonce is fixed.
fn wrapping_cipher<'a>(crypto: &dyn Crypto, key: &'a [u8; 16]) -> Aead<'a> {
    Aead {
        aes: crypto.aes(),
        key,
        nonce: [0; 13],
        associated: &[],
    }
}
