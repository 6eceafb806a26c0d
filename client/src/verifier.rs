//! Verifies the signatures of Data, and fetches the certificates that this needs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use icn_dsme::StreamName;
use micros::{Duration, Instant};
use ndn::{Data, Interest, KeyLocator, Name, NameBuf, RttEstimator, reflexive, signature_type};
use oorandom::Rand32;
use trust::{Certificate, KeyId, PublicKey, Role, SoftwareCrypto};

/// How many packets can wait for a certificate. A further one evicts the oldest.
const MAX_HELD: usize = 256;

/// How many certificates are cached. Beyond this all are forgotten, and fetched again when needed.
const MAX_KEYS: usize = 65_536;

/// The least time between Interests for one certificate.
const REQUEST_INTERVAL: Duration = Duration::from_millis(900);

/// The rules by which Data is accepted.
///
/// The default accepts unsigned Data, and accepts whatever site key the network supplies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrustPolicy {
    /// The site's public key. If it is set, all Data needs a signature that leads to it.
    pub anchor: Option<PublicKey>,
    /// The nodes that sign their own readings, so that a gateway's signature is not accepted for
    /// them.
    pub signing_nodes: BTreeSet<String>,
    /// The keys of revoked gateways and nodes. Their certificates still verify, so they have to be
    /// listed.
    pub revoked: BTreeSet<KeyId>,
}

impl TrustPolicy {
    /// Creates a policy that requires a signature leading to this site key.
    pub fn anchored(anchor: PublicKey) -> Self {
        Self {
            anchor: Some(anchor),
            ..Self::default()
        }
    }

    /// Returns why the lists of revoked keys and signing nodes forbid Data from its signer, if they
    /// do.
    ///
    /// The signature itself is not checked. Unlike other reasons to reject Data, this one can
    /// change when the lists do.
    pub fn violation(&self, data: &Data<'_>) -> Option<VerifyError> {
        let (_, role, id) = Role::parse(locator(data)?)?;
        match role {
            Role::Gateway(_) if self.revoked.contains(&id) => {
                return Some(VerifyError::RevokedGateway);
            }
            Role::Node(_) if self.revoked.contains(&id) => return Some(VerifyError::RevokedNode),
            _ => {}
        }
        let (stream, _) = StreamName::parse_with_selector(data.name)?;
        let must_sign = self.signing_nodes.contains(stream.node);
        (must_sign && matches!(role, Role::Gateway(_))).then_some(VerifyError::NotSignedByNode)
    }
}

/// Why Data failed verification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// The Data has no ECDSA signature that names a certificate.
    #[error("no key has signed the Data: the gateway may be false, or use the paper profile")]
    Unsigned,
    /// The signature does not match the Data.
    #[error("the Data's signature is wrong: it was altered on the way")]
    BadSignature,
    /// The signer's certificate failed verification.
    #[error("the Data's certificate does not lead to the site's key: check which site is given")]
    OtherSite,
    /// The signer's role does not cover the Data's name.
    #[error("the key that signed the Data may not sign that name")]
    UnauthorizedSigner,
    /// A gateway has signed a reading of a node that signs its own.
    #[error("a gateway signed the reading, but the site's list says that its node signs")]
    NotSignedByNode,
    /// The signer is a revoked gateway.
    #[error("the gateway that signed the Data has been revoked: disconnect it from the network")]
    RevokedGateway,
    /// The signer is a revoked node.
    #[error("the node that signed the reading has been revoked")]
    RevokedNode,
}

/// The result of [`Verifier::check`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Valid,
    Refused(VerifyError),
    /// A certificate has to be fetched first. [`Verifier::handle_certificate`] returns the packet
    /// once it has arrived.
    Held,
}

/// A packet that waits for its signer's certificate.
#[derive(Debug)]
struct HeldPacket {
    /// The certificate's name.
    certificate: NameBuf,
    received: Instant,
    /// When the certificate was last requested.
    requested: Instant,
    packet: Vec<u8>,
}

/// Verifies Data against a [`TrustPolicy`]. Its owner sends its Interests, and offers it all
/// incoming Data.
#[derive(Debug)]
pub(crate) struct Verifier {
    policy: TrustPolicy,
    /// The keys of verified certificates, by certificate name.
    keys: BTreeMap<NameBuf, PublicKey>,
    /// The certificates whose last copy failed verification. The next Data that is signed under one
    /// fails too.
    rejected: BTreeSet<NameBuf>,
    held: VecDeque<HeldPacket>,
    packets: VecDeque<Vec<u8>>,
    random: Rand32,
    /// The time of the last call of [`Self::check`].
    now: Instant,
}

/// Returns the certificate name in the Data's KeyLocator.
fn locator<'a>(data: &Data<'a>) -> Option<Name<'a>> {
    match data.signature().info.key? {
        KeyLocator::Name(name) => Some(name),
        KeyLocator::Digest(_) => None,
    }
}

/// Returns a certificate's name under the reflexive prefix that `packet` arrived by, because push
/// must work where no route leads to the gateway.
///
/// It is used once the certificate's own name `was_requested` in vain, or if `packet` is itself a
/// certificate that came this way.
fn reflexive_certificate_name(
    packet: &[u8],
    certificate: Name<'_>,
    was_requested: bool,
) -> Option<NameBuf> {
    let came_by = Data::parse(packet).ok()?.name;
    let prefix = reflexive::prefix_of(came_by).filter(|_| was_requested || came_by.len() > 1)?;
    let mut name = NameBuf::new();
    name.push(prefix)
        .and_then(|()| name.extend(certificate))
        .ok()?;
    Some(name)
}

impl Verifier {
    pub(crate) fn new(policy: TrustPolicy, seed: u64) -> Self {
        Self {
            policy,
            keys: BTreeMap::new(),
            rejected: BTreeSet::new(),
            held: VecDeque::new(),
            packets: VecDeque::new(),
            random: Rand32::new(!seed),
            now: Instant::ZERO,
        }
    }

    /// Replaces the revoked keys and signing nodes. The anchor is kept, since the cached
    /// certificates were verified against it.
    pub(crate) fn update_policy(&mut self, policy: TrustPolicy) {
        self.policy = TrustPolicy {
            anchor: self.policy.anchor,
            ..policy
        };
    }

    /// Returns the next Interest for a certificate.
    pub(crate) fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        self.packets.pop_front()
    }

    /// Verifies `data`. `packet` is the packet that it arrived in, which is held if a certificate
    /// is missing.
    pub(crate) fn check(&mut self, now: Instant, data: &Data<'_>, packet: &[u8]) -> Verdict {
        self.now = now;
        let is_ecdsa = data.signature().info.kind == signature_type::ECDSA_SHA256;
        let signer = locator(data).filter(|_| is_ecdsa);
        let Some((name, (site, role, _))) = signer.and_then(|it| Some((it, Role::parse(it)?)))
        else {
            return match self.policy.anchor {
                Some(_) => Verdict::Refused(VerifyError::Unsigned),
                None => Verdict::Valid,
            };
        };
        if !role.may_sign(data.name) || icn_dsme::strip_words(data.name, &[site]).is_none() {
            return Verdict::Refused(VerifyError::UnauthorizedSigner);
        }
        // Nobody may be serving a revoked gateway's certificate, so do not wait for it.
        if self.policy.violation(data) == Some(VerifyError::RevokedGateway) {
            return Verdict::Refused(VerifyError::RevokedGateway);
        }
        let name = NameBuf::try_from(name).unwrap_or_default();
        let anchor = self.policy.anchor.filter(|_| role == Role::Site);
        let own = Certificate::parse(data)
            .filter(|_| data.name == name.as_name())
            .map(|it| it.key);
        let Some(key) = anchor.or(own).or(self.keys.get(&name).copied()) else {
            return match self.rejected.remove(&name) {
                true => Verdict::Refused(VerifyError::OtherSite),
                false => self.hold(name, packet),
            };
        };
        if !key.has_signed(&SoftwareCrypto, data.signature()) {
            return Verdict::Refused(VerifyError::BadSignature);
        }
        self.policy
            .violation(data)
            .map_or(Verdict::Valid, Verdict::Refused)
    }

    /// Holds a packet, and requests its certificate unless that was done recently.
    fn hold(&mut self, certificate: NameBuf, packet: &[u8]) -> Verdict {
        let earlier = (self.held.iter())
            .rfind(|held| held.certificate == certificate)
            .map(|held| held.requested);
        let recent = earlier.filter(|&at| self.now - at < REQUEST_INTERVAL);
        if recent.is_none() {
            self.request_certificate(certificate.as_name());
            if let Some(name) =
                reflexive_certificate_name(packet, certificate.as_name(), earlier.is_some())
            {
                self.request_certificate(name.as_name());
            }
        }
        if self.held.len() == MAX_HELD {
            self.held.pop_front();
        }
        let (requested, packet) = (recent.unwrap_or(self.now), packet.to_vec());
        self.held.push_back(HeldPacket {
            certificate,
            received: self.now,
            requested,
            packet,
        });
        Verdict::Held
    }

    /// Requests the most recently needed certificate again, unless its packet is old.
    ///
    /// Call it with each retransmission. Otherwise, on a lossy path, the Data would have to get
    /// through again before the request was repeated.
    pub(crate) fn repeat_request(&mut self, now: Instant) {
        let is_due = |it: &&mut HeldPacket| {
            now - it.requested >= REQUEST_INTERVAL && now - it.received < RttEstimator::LIFETIME
        };
        if let Some(held) = self.held.back_mut().filter(is_due) {
            held.requested = now;
            let back = reflexive_certificate_name(&held.packet, held.certificate.as_name(), true);
            for name in [held.certificate.clone()].into_iter().chain(back) {
                self.request_certificate(name.as_name());
            }
        }
    }

    fn request_certificate(&mut self, name: Name<'_>) {
        let mut interest = Interest::new(name);
        interest.must_be_fresh = true;
        interest.lifetime = Some(RttEstimator::LIFETIME);
        interest.nonce = Some(self.random.rand_u32().to_be_bytes());
        self.packets
            .extend(crate::encode(|buffer| interest.emit(buffer)));
    }

    /// Requests a certificate under a unique name, which bypasses caches. Forwarders verify no
    /// signatures, so a forged certificate can stay cached for as long as it claims to be fresh.
    fn request_uncached(&mut self, mut certificate: NameBuf) {
        let unique = self.random.rand_u32().into();
        if self.policy.anchor.is_some() && certificate.push_decimal(unique).is_ok() {
            self.request_certificate(certificate.as_name());
        }
    }

    /// Handles Data that may be a requested certificate, and returns the held packets that can now
    /// be verified. Returns `None` if the Data is something else.
    pub(crate) fn handle_certificate(&mut self, data: &Data<'_>) -> Option<Vec<Vec<u8>>> {
        let packet = data.wire();
        let uncached =
            Role::parse_uncacheable_name(data.name).filter(|_| self.policy.anchor.is_some());
        let data = &match uncached {
            Some(name) => crate::wrapped_data(data).filter(|inner| inner.name == name)?,
            None => {
                let wrapped =
                    reflexive::prefix_of(data.name).and_then(|_| crate::wrapped_data(data));
                let data = wrapped.unwrap_or(*data);
                let is_awaited = |held: &HeldPacket| held.certificate.as_name() == data.name;
                self.held.iter().any(is_awaited).then_some(data)?
            }
        };
        let name = NameBuf::try_from(data.name).ok()?;
        if self.keys.len() + self.rejected.len() >= MAX_KEYS {
            self.keys.clear();
            self.rejected.clear();
        }
        match (Certificate::parse(data), self.check(self.now, data, packet)) {
            (_, Verdict::Held) => return Some(Vec::new()),
            (Some(certificate), Verdict::Valid)
                if locator(data).and_then(Role::parse).is_some() =>
            {
                self.rejected.remove(&name);
                self.keys.insert(name.clone(), certificate.key);
            }
            _ if uncached.is_some() => return Some(Vec::new()),
            _ => {
                self.rejected.insert(name.clone());
                self.request_uncached(name.clone());
            }
        }
        let (ready, rest): (Vec<_>, _) = self.held.drain(..).partition(|it| it.certificate == name);
        self.held = rest.into();
        // After a bad certificate, only the newest packet is returned. One failure is enough, and
        // the others would only fetch the certificate again.
        let wanted = if self.rejected.contains(&name) {
            1
        } else {
            ready.len()
        };
        Some(
            ready
                .into_iter()
                .rev()
                .take(wanted)
                .rev()
                .map(|held| held.packet)
                .collect(),
        )
    }
}
