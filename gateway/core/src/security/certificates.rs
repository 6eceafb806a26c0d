//! Rebuilds certificates from the access list, which holds only their keys and signatures.

use ndn::{Data, Interest};
use trust::access_list::Header;
use trust::{Certificate, Presigned, PublicKey, Role, Signature};

use super::access_list::StoredAccessList;
use crate::context::Context;
use crate::platform::Platform;
use crate::settings::Settings;

/// Writes the certificate that answers an Interest: a signing node's, the gateway's or the site's.
#[inline(never)]
pub(super) fn find<'b>(
    cx: &Context<'_>,
    list: StoredAccessList,
    gateway_key: PublicKey,
    interest: &Interest<'_>,
    buffer: &'b mut [u8],
) -> Option<&'b [u8]> {
    let (settings, platform) = (cx.settings, &*cx.platform);
    let owner = Role::key_owner(interest.name)?;
    let anchor = settings.credentials.as_ref()?.anchor;
    let header = list.header(platform)?;
    let node = (list.signing_nodes(platform)).find(|(name, ..)| name.as_bytes() == owner);
    let wire = match node {
        Some((name, key, signature)) => emit(
            settings,
            platform,
            Role::Node(&name),
            key,
            signature,
            buffer,
        ),
        None if owner == settings.name.as_bytes() => {
            emit_own(settings, platform, gateway_key, &header, buffer)
        }
        None => {
            let signature = header.site_signature;
            emit(settings, platform, Role::Site, anchor, signature, buffer)
        }
    }?;
    interest.matches(&Data::parse(wire).ok()?).then_some(wire)
}

/// Writes the gateway's own certificate, with the signature from a list's header.
pub(super) fn emit_own<'b>(
    settings: &Settings,
    platform: &dyn Platform,
    key: PublicKey,
    header: &Header,
    buffer: &'b mut [u8],
) -> Option<&'b [u8]> {
    let (role, signature) = (Role::Gateway(&settings.name), header.gateway_signature);
    emit(settings, platform, role, key, signature, buffer)
}

/// Writes the certificate for `key`, over which the site's key has made `signature`.
fn emit<'b>(
    settings: &Settings,
    platform: &dyn Platform,
    role: Role<'_>,
    key: PublicKey,
    signature: Signature,
    buffer: &'b mut [u8],
) -> Option<&'b [u8]> {
    let site = &settings.site;
    let site_key_id = settings.credentials.as_ref()?.anchor.identity().key_id();
    let locator = Role::Site.certificate_name(site, &site_key_id).ok()?;
    let issuer = Presigned { locator, signature };
    let certificate = Certificate { site, role, key };
    certificate.emit(platform.crypto(), &issuer, buffer).ok()
}
