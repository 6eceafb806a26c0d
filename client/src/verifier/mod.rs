//! Verifies the signatures of Data, and fetches the certificates that this needs.

mod policy;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use micros::{Duration, Instant};
use ndn::{Data, Interest, Name, NameBuf, RttEstimator, reflexive, signature_type};
use oorandom::Rand32;
use trust::{Certificate, PublicKey, Role, SoftwareCrypto};

use self::policy::locator;
pub use self::policy::{TrustPolicy, VerifyError};
use crate::encoding::{encode, wrapped_data};

/// How many packets can wait for a certificate. A further one evicts the oldest.
const MAX_HELD: usize = 256;

/// How many certificates are cached. Beyond this all are forgotten, and fetched again when needed.
const MAX_KEYS: usize = 65_536;

/// The least time between Interests for one certificate.
const REQUEST_INTERVAL: Duration = Duration::from_millis(900);

/// The result of [`Verifier::check`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Valid,
    Invalid(VerifyError),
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
    /// The certificates whose last fetched copy failed verification. The next Data that names one
    /// of them as its signer is rejected, which removes the entry.
    rejected: BTreeSet<NameBuf>,
    held: VecDeque<HeldPacket>,
    packets: VecDeque<Vec<u8>>,
    random: Rand32,
    /// The time of the last call of [`Self::check`].
    now: Instant,
}

/// Returns the name that requests `certificate` by reflexive forwarding, along the path by which
/// `packet` arrived. Push needs this where no route leads to the gateway.
///
/// Returns `None` unless `packet` arrived under a reflexive prefix. It also returns `None` for the
/// first request, which tries only the certificate's own name. `was_requested` marks a later
/// request. If `packet` is itself a certificate that came reflexively, the reflexive name is used
/// from the first request.
fn reflexive_certificate_name(
    packet: &[u8],
    certificate: Name<'_>,
    was_requested: bool,
) -> Option<NameBuf> {
    let arrived_as = Data::parse(packet).ok()?.name;
    let prefix =
        reflexive::prefix_of(arrived_as).filter(|_| was_requested || arrived_as.len() > 1)?;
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
                Some(_) => Verdict::Invalid(VerifyError::Unsigned),
                None => Verdict::Valid,
            };
        };
        if !role.may_sign(data.name) || icn_dsme::strip_words(data.name, &[site]).is_none() {
            return Verdict::Invalid(VerifyError::UnauthorizedSigner);
        }
        // A revoked gateway's certificate may no longer be served, so reject the Data without
        // fetching it.
        if self.policy.violation(data) == Some(VerifyError::RevokedGateway) {
            return Verdict::Invalid(VerifyError::RevokedGateway);
        }
        let name = NameBuf::try_from(name).unwrap_or_default();
        let anchor = self.policy.anchor.filter(|_| role == Role::Site);
        let own = Certificate::parse(data)
            .filter(|_| data.name == name.as_name())
            .map(|it| it.key);
        let Some(key) = anchor.or(own).or(self.keys.get(&name).copied()) else {
            return match self.rejected.remove(&name) {
                true => Verdict::Invalid(VerifyError::OtherSite),
                false => self.hold(name, packet),
            };
        };
        if !key.has_signed(&SoftwareCrypto, data.signature()) {
            return Verdict::Invalid(VerifyError::BadSignature);
        }
        self.policy
            .violation(data)
            .map_or(Verdict::Valid, Verdict::Invalid)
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

    /// Requests the certificate for the newest held packet again, unless that packet is older than
    /// an Interest's lifetime.
    ///
    /// Call it with each retransmission. Otherwise, on a lossy path, the Data would have to get
    /// through again before the request was repeated.
    pub(crate) fn repeat_certificate_request(&mut self, now: Instant) {
        let is_due = |it: &&mut HeldPacket| {
            now - it.requested >= REQUEST_INTERVAL && now - it.received < RttEstimator::LIFETIME
        };
        if let Some(held) = self.held.back_mut().filter(is_due) {
            held.requested = now;
            let reflexive =
                reflexive_certificate_name(&held.packet, held.certificate.as_name(), true);
            for name in [held.certificate.clone()].into_iter().chain(reflexive) {
                self.request_certificate(name.as_name());
            }
        }
    }

    fn request_certificate(&mut self, name: Name<'_>) {
        let mut interest = Interest::new(name);
        interest.must_be_fresh = true;
        interest.lifetime = Some(RttEstimator::LIFETIME);
        interest.nonce = Some(self.random.rand_u32().to_be_bytes());
        self.packets.extend(encode(|buffer| interest.emit(buffer)));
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
            Some(name) => wrapped_data(data).filter(|inner| inner.name == name)?,
            None => {
                let wrapped = reflexive::prefix_of(data.name).and_then(|_| wrapped_data(data));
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
        Some(self.release_packets(&name))
    }

    /// Removes and returns the packets that waited for this certificate.
    ///
    /// If the certificate failed verification, only the newest packet is returned and the others
    /// are dropped. That packet reports the failure. The others would only cause the certificate to
    /// be fetched again.
    fn release_packets(&mut self, certificate: &NameBuf) -> Vec<Vec<u8>> {
        let (ready, rest): (Vec<_>, Vec<_>) =
            (self.held.drain(..)).partition(|it| it.certificate == *certificate);
        self.held = rest.into();
        let skipped = match self.rejected.contains(certificate) {
            true => ready.len().saturating_sub(1),
            false => 0,
        };
        ready
            .into_iter()
            .skip(skipped)
            .map(|it| it.packet)
            .collect()
    }
}
