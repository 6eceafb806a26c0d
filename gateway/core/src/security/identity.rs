//! The gateway's key, and the credentials that the access list in force gives it.

use icn_dsme::registration::EpochNotice;
use ndn::{Data, Interest, Signer};
use trust::{Certificate, EcdsaSigner, PublicKey, Role, SinkKey};

use super::access_list::StoredAccessList;
use super::certificates;
use super::digests::DigestIndex;
use crate::context::Context;
use crate::platform::Platform;
use crate::settings::{Settings, SetupError};

/// What the gateway has read from an access list that the site made for it.
pub(crate) struct GatewayCredentials {
    list: StoredAccessList,
    revocations: u32,
    epoch_notice: Option<EpochNotice>,
    sink_key: SinkKey,
    digests: Option<DigestIndex>,
}

impl GatewayCredentials {
    pub(crate) fn list(&self) -> StoredAccessList {
        self.list
    }

    /// Returns how many boards the site has ever revoked.
    pub(crate) fn revocations(&self) -> u32 {
        self.revocations
    }

    /// Returns the signed site epoch. There is none until the site has revoked a gateway.
    pub(crate) fn epoch_notice(&self) -> Option<EpochNotice> {
        self.epoch_notice
    }

    /// Returns the site epoch, which is the number of gateways that the site has revoked.
    pub(crate) fn site_epoch(&self) -> u16 {
        self.epoch_notice.as_ref().map_or(0, |notice| notice.epoch)
    }

    /// Returns whether this list has a revocation that `other` lacks.
    pub(crate) fn revokes_more_than(&self, other: &Self) -> bool {
        self.revocations > other.revocations || self.site_epoch() > other.site_epoch()
    }
}

/// How a newly installed access list differs from the one before.
pub(crate) struct AccessListChange {
    /// Whether the new list revokes a node or a gateway that the old one did not.
    pub has_revocations: bool,
}

/// The gateway's public key and credentials, with which it signs Data and verifies the sink's.
pub(crate) struct GatewayIdentity {
    /// The gateway's public key. It is `None` if the profile is not secured.
    key: Option<PublicKey>,
    /// Without credentials, a secured gateway admits no node and pushes no reading.
    credentials: Option<GatewayCredentials>,
}

impl GatewayIdentity {
    /// Derives the gateway's public key, and puts the list in flash into force if it is valid.
    pub(crate) fn load(
        settings: &Settings,
        platform: &dyn Platform,
        stored: Option<StoredAccessList>,
    ) -> Result<Self, SetupError> {
        let mut identity = Self {
            key: None,
            credentials: None,
        };
        if settings.profile.secured {
            let own = settings.credentials.as_ref();
            let key = own.and_then(|own| platform.crypto().public_key(&own.secret));
            identity.key = Some(key.ok_or(SetupError::Uncertified)?);
            identity.credentials = stored.and_then(|it| identity.verify(settings, platform, it));
        }
        Ok(identity)
    }

    pub(crate) fn is_secured(&self) -> bool {
        self.key.is_some()
    }

    /// Returns whether the profile is secured and no access list is in force. The gateway then
    /// lacks the sink's key too, and so sends the sink nothing.
    pub(crate) fn needs_access_list(&self) -> bool {
        self.is_secured() && self.credentials.is_none()
    }

    pub(crate) fn key(&self) -> Option<&PublicKey> {
        self.key.as_ref()
    }

    pub(crate) fn credentials(&self) -> Option<&GatewayCredentials> {
        self.credentials.as_ref()
    }

    /// Returns the access list that is in force.
    pub(crate) fn access_list(&self) -> Option<StoredAccessList> {
        self.credentials().map(GatewayCredentials::list)
    }

    /// Returns the HMAC key that the site's gateways share with the sink.
    pub(crate) fn sink_key(&self) -> Option<&SinkKey> {
        self.credentials().map(|credentials| &credentials.sink_key)
    }

    /// Returns whether Data bears the sink's signature. Without security, any Data passes.
    pub(crate) fn is_from_sink(&self, data: &Data<'_>) -> bool {
        !self.is_secured() || (self.sink_key()).is_some_and(|key| key.has_signed(data.signature()))
    }

    /// Reads the credentials in a list. Returns `None` unless the site has made the list for this
    /// gateway's name and key.
    #[inline(never)]
    pub(crate) fn verify(
        &self,
        settings: &Settings,
        platform: &dyn Platform,
        list: StoredAccessList,
    ) -> Option<GatewayCredentials> {
        let (own, header) = (settings.credentials.as_ref()?, list.header(platform)?);
        let buffer = &mut [0; Certificate::MAX_LEN];
        let certificate = certificates::emit_own(settings, platform, self.key?, &header, buffer)?;
        let (crypto, certificate) = (platform.crypto(), Data::parse(certificate).ok()?);
        let is_certified = own.anchor.has_signed(crypto, certificate.signature());
        is_certified.then_some(GatewayCredentials {
            list,
            revocations: header.revocations,
            epoch_notice: header.epoch.map(|epoch| epoch.notice),
            digests: DigestIndex::build(list, platform, own),
            sink_key: header.sink_key(crypto, own)?,
        })
    }

    /// Puts a list into force. Returns `None`, and changes nothing, if the list is not valid.
    pub(crate) fn install(
        &mut self,
        cx: &Context<'_>,
        list: StoredAccessList,
    ) -> Option<AccessListChange> {
        let new = self.verify(cx.settings, cx.platform, list)?;
        let has_revocations = (self.credentials()).is_some_and(|old| new.revokes_more_than(old));
        self.credentials = Some(new);
        Some(AccessListChange { has_revocations })
    }

    /// Runs `call` with the signer for the gateway's own Data: its key if the profile is secured,
    /// and otherwise the profile's digest or empty signature.
    pub(crate) fn with_signer<R>(&self, cx: &Context<'_>, call: impl FnOnce(Signer<'_>) -> R) -> R {
        let settings = cx.settings;
        let Some((key, own)) = self.key().zip(settings.credentials.as_ref()) else {
            return call(settings.profile.signer());
        };
        let locator = Role::Gateway(&settings.name)
            .certificate_name(&settings.site, &key.identity().key_id())
            .unwrap_or_default();
        let signer = EcdsaSigner::new(cx.platform.crypto(), &own.secret, locator);
        call(Signer::Key(&signer))
    }

    /// Writes the certificate that answers an Interest: the site's, the gateway's or a signing
    /// node's. Returns `None` if the Interest asks for anything else.
    pub(crate) fn certificate<'b>(
        &self,
        cx: &Context<'_>,
        interest: &Interest<'_>,
        buffer: &'b mut [u8],
    ) -> Option<&'b [u8]> {
        certificates::find(cx, self.access_list()?, self.key?, interest, buffer)
    }

    /// Returns the index of the digests in the list that is in force, if the list has any.
    pub(super) fn digests(&self) -> Option<&DigestIndex> {
        self.credentials()?.digests.as_ref()
    }
}
