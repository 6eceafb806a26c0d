//! The gateway's standing in its site, and the signatures and certificates that follow from it.

use dsme_lora::ExtendedAddress;
use icn_dsme::registration::EpochNotice;
use icn_dsme::batch::Entry as RunEntry;
use icn_dsme::{Label, MAX_SIGNED_PACKET, Reading};
use ndn::{Data, Interest, KeyLocator, Signer};
use trust::access_list::{Entry, Header};
use trust::{Certificate, KeyId, Presigned, PublicKey, Role, EcdsaSigner, Signature, SinkKey};

use crate::charter::StoredAccessList;
use crate::context::Context;
use crate::listing::DigestIndex;
use crate::records::ReadingRecord;

/// What a gateway of a secured site knows about itself.
pub(crate) struct GatewayIdentity {
    pub key: PublicKey,
    /// Without one it admits nobody and pushes nothing.
    pub mandate: Option<GatewayCredentials>,
}

/// A charter that the site has made for this gateway.
pub(crate) struct GatewayCredentials {
    pub charter: StoredAccessList,
    pub revocations: u32,
    /// None until the site has revoked a gateway.
    pub epoch_notice: Option<EpochNotice>,
    pub sink_key: SinkKey,
    pub digests: Option<DigestIndex>,
}

impl GatewayCredentials {
    pub(crate) fn site_epoch(&self) -> u16 {
        self.epoch_notice.as_ref().map_or(0, |notice| notice.epoch)
    }

    /// Whether this charter has a revocation that the other lacks.
    pub(crate) fn revokes_more_than(&self, other: &Self) -> bool {
        self.revocations > other.revocations || self.site_epoch() > other.site_epoch()
    }
}

impl<'a> Context<'a> {
    pub(crate) fn mandate(&self) -> Option<&GatewayCredentials> {
        self.office.as_ref()?.mandate.as_ref()
    }

    pub(crate) fn sink_key(&self) -> Option<SinkKey> {
        self.mandate().map(|mandate| mandate.sink_key.clone())
    }

    /// Whether the gateway has what it needs to talk to a sink.
    pub(crate) fn can_reach_sink(&self) -> bool {
        self.office.is_none() || self.mandate().is_some()
    }

    /// Whether Data is the sink's, as far as the profile can tell.
    pub(crate) fn is_from_sink(&self, data: &Data<'_>) -> bool {
        self.office.is_none()
            || self
                .sink_key()
                .is_some_and(|key| key.has_signed(data.signature()))
    }

    /// The entry that lists or revokes a device in full.
    pub(crate) fn listing(&self, address: ExtendedAddress) -> Option<Entry> {
        self.mandate()?.charter.find(self.platform, address)
    }

    /// Whether Data names a revoked key as its signer. Nodes keep no list of those, so the gateway
    /// keeps such Data from them.
    #[inline(never)]
    pub(crate) fn is_signer_revoked(&self, data: &Data<'_>) -> bool {
        let (Some(KeyLocator::Name(locator)), Some(mandate)) =
            (data.signature().info.key, self.mandate())
        else {
            return false;
        };
        Role::parse(locator).is_some_and(|(_, _, id)| {
            mandate.charter.entries(self.platform).any(|entry| {
                matches!(entry, Entry::Revoked(it) | Entry::RevokedGateway(it) if it.key_id() == id)
            })
        })
    }

    /// None unless a charter is for this gateway's site, name and key.
    pub(crate) fn examine(&self, charter: StoredAccessList) -> Option<GatewayCredentials> {
        let (own, header) = (
            self.settings.credentials.as_ref()?,
            charter.header(self.platform)?,
        );
        let buffer = &mut [0; Certificate::MAX_LEN];
        let wire = self.own_certificate(&header, buffer)?;
        let crypto = self.platform.crypto();
        own.anchor
            .has_signed(crypto, Data::parse(wire).ok()?.signature())
            .then_some(GatewayCredentials {
                charter,
                revocations: header.revocations,
                epoch_notice: header.epoch.map(|epoch| epoch.notice),
                digests: DigestIndex::of(charter, self.platform, own),
                sink_key: header.sink_key(crypto, own)?,
            })
    }

    /// Runs `call` with the signer of what the gateway itself says.
    pub(crate) fn signed<R>(&self, call: impl FnOnce(Signer<'_>) -> R) -> R {
        let Some((office, own)) = self.office.as_ref().zip(self.settings.credentials.as_ref())
        else {
            return call(self.settings.profile.signer());
        };
        let (site, role) = (&self.settings.site, Role::Gateway(&self.settings.name));
        let locator = role
            .certificate_name(site, &office.key.identity().key_id())
            .unwrap_or_default();
        call(Signer::Key(&EcdsaSigner::new(
            self.platform.crypto(),
            &own.secret,
            locator,
        )))
    }

    /// The Data of a reading, under its node's signature or else the gateway's.
    pub(crate) fn emit_reading<'b>(
        &self,
        reading: &Reading<'_>,
        stored: &ReadingRecord<'_>,
        buffer: &'b mut [u8],
    ) -> Option<&'b [u8]> {
        // Once a node's key has left the charter, nobody could fetch its certificate.
        let is_certified = |id: &KeyId| {
            self.signing_nodes()
                .any(|(_, key, _)| key.identity().key_id() == *id)
        };
        let Some((id, signature)) = stored
            .signer
            .filter(is_certified)
            .zip(stored.entry.signature)
        else {
            return self.signed(|signer| reading.emit(signer, buffer).ok());
        };
        let presigned = Presigned {
            locator: Role::Node(reading.node).certificate_name(reading.site, &id).ok()?,
            signature: Signature(*signature),
        };
        reading.emit(Signer::Key(&presigned), buffer).ok()
    }

    /// The id of a node's key, if the reading bears its signature.
    #[inline(never)]
    pub(crate) fn check_signature(
        &self,
        address: ExtendedAddress,
        reading: &Reading<'_>,
        entry: &RunEntry<'_>,
    ) -> Option<KeyId> {
        let Entry::Node {
            identity,
            certified: Some((key, _)),
            ..
        } = self.listing(address)?
        else {
            return None;
        };
        let presigned = Presigned {
            locator: Role::Node(reading.node)
                .certificate_name(reading.site, &identity.key_id())
                .ok()?,
            signature: Signature(*entry.signature?),
        };
        let buffer = &mut [0; MAX_SIGNED_PACKET];
        let data = Data::parse(reading.emit(Signer::Key(&presigned), buffer).ok()?).ok()?;
        key.has_signed(self.platform.crypto(), data.signature())
            .then(|| identity.key_id())
    }

    /// The certificate that answers an Interest: the site's, the gateway's or a signing node's.
    #[inline(never)]
    pub(crate) fn certificate<'b>(
        &self,
        interest: &Interest<'_>,
        buffer: &'b mut [u8],
    ) -> Option<&'b [u8]> {
        let holder = Role::key_owner(interest.name)?;
        let (charter, own) = (self.mandate()?.charter, self.settings.credentials.as_ref()?);
        let header = charter.header(self.platform)?;
        let wire = match self
            .signing_nodes()
            .find(|(name, ..)| name.as_bytes() == holder)
        {
            Some((name, key, signature)) => self.rebuild(Role::Node(&name), key, signature, buffer),
            None if holder == self.settings.name.as_bytes() => {
                self.own_certificate(&header, buffer)
            }
            None => self.rebuild(Role::Site, own.anchor, header.site_signature, buffer),
        }?;
        interest.matches(&Data::parse(wire).ok()?).then_some(wire)
    }

    /// Each one's name, key and the signature of its certificate.
    fn signing_nodes(&self) -> impl Iterator<Item = (Label, PublicKey, Signature)> {
        let entries = self
            .mandate()
            .into_iter()
            .flat_map(|it| it.charter.entries(self.platform));
        entries.map_while(|entry| match entry {
            Entry::Node {
                name,
                certified: Some((key, signature)),
                ..
            } => Some((name, key, signature)),
            _ => None,
        })
    }

    fn own_certificate<'b>(&self, header: &Header, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let (role, key) = (
            Role::Gateway(&self.settings.name),
            self.office.as_ref()?.key,
        );
        self.rebuild(role, key, header.gateway_signature, buffer)
    }

    fn rebuild<'b>(
        &self,
        role: Role<'_>,
        key: PublicKey,
        signature: Signature,
        buffer: &'b mut [u8],
    ) -> Option<&'b [u8]> {
        let (site, anchor) = (
            &self.settings.site,
            self.settings.credentials.as_ref()?.anchor,
        );
        let locator = Role::Site.certificate_name(site, &anchor.identity().key_id()).ok()?;
        let issuer = Presigned { locator, signature };
        Certificate { site, role, key }
            .emit(self.platform.crypto(), &issuer, buffer)
            .ok()
    }
}
