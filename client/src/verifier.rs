//! Checking the signatures of Data, and fetching the certificates that this takes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use icn_dsme::StreamName;
use micros::{Duration, Instant};
use ndn::{Data, Interest, KeyLocator, Name, NameBuf, RttEstimator, reflexive, signature_type};
use oorandom::Rand32;
use trust::{Certificate, KeyId, PublicKey, Role, SoftwareCrypto};

/// Packets that wait for a certificate. A further one pushes the oldest out.
const MAX_HELD: usize = 256;

/// Certificates remembered. Past this all are forgotten, and fetched again when needed.
const MAX_KEYS: usize = 65_536;

/// The least time between Interests for one certificate.
const REQUEST_INTERVAL: Duration = Duration::from_millis(900);

/// What Data must prove. The default accepts Data that no key has signed, and takes the word of
/// the network for a site's key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrustPolicy {
    /// The site's key. With it, all Data needs a signature that leads to it.
    pub anchor: Option<PublicKey>,
    /// The nodes whose readings no gateway may sign.
    pub signing_nodes: BTreeSet<String>,
    /// The keys of revoked gateways and nodes, whose certificates are still good.
    pub revoked: BTreeSet<KeyId>,
}

impl TrustPolicy {
    pub fn anchored(anchor: PublicKey) -> Self {
        Self {
            anchor: Some(anchor),
            ..Self::default()
        }
    }

    /// Why the site's lists do not allow Data from the key that signed it. The signature
    /// itself is not checked. The answer can change with the lists, unlike other reasons to refuse.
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

/// Why Data was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    #[error("no key has signed the Data: the gateway may be false, or use the paper profile")]
    Unsigned,
    #[error("the Data's signature is wrong: it was altered on the way")]
    BadSignature,
    #[error("the Data's certificate does not lead to the site's key: check which site is given")]
    OtherSite,
    #[error("the key that signed the Data may not sign that name")]
    UnauthorizedSigner,
    #[error("a gateway signed the reading, but the site's list says that its node signs")]
    NotSignedByNode,
    #[error("the gateway that signed the Data has been revoked: disconnect it from the network")]
    RevokedGateway,
    #[error("the node that signed the reading has been revoked")]
    RevokedNode,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Valid,
    Refused(VerifyError),
    /// Its packet comes back from [`Verifier::learn`].
    Held,
}

#[derive(Debug)]
struct HeldPacket {
    certificate: NameBuf,
    received: Instant,
    requested: Instant,
    packet: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct Verifier {
    trust: TrustPolicy,
    /// By the name of their certificates, which have been checked.
    keys: BTreeMap<NameBuf, PublicKey>,
    /// Certificates whose last copy was refused. The next Data under one is refused too.
    rejected: BTreeSet<NameBuf>,
    held: VecDeque<HeldPacket>,
    packets: VecDeque<Vec<u8>>,
    random: Rand32,
    now: Instant,
}

fn locator<'a>(data: &Data<'a>) -> Option<Name<'a>> {
    match data.signature().info.key? {
        KeyLocator::Name(name) => Some(name),
        KeyLocator::Digest(_) => None,
    }
}

/// A certificate's name under the reflexive prefix that `packet` came by, once its own name has
/// been tried in vain: push must work where no route leads to the gateway.
fn reflexive_certificate_name(packet: &[u8], certificate: Name<'_>, was_asked: bool) -> Option<NameBuf> {
    let came_by = Data::parse(packet).ok()?.name;
    let prefix = reflexive::prefix_of(came_by).filter(|_| was_asked || came_by.len() > 1)?;
    let mut name = NameBuf::new();
    name.push(prefix)
        .and_then(|()| name.extend(certificate))
        .ok()?;
    Some(name)
}

impl Verifier {
    pub(crate) fn new(trust: TrustPolicy, seed: u64) -> Self {
        Self {
            trust,
            keys: BTreeMap::new(),
            rejected: BTreeSet::new(),
            held: VecDeque::new(),
            packets: VecDeque::new(),
            random: Rand32::new(!seed),
            now: Instant::ZERO,
        }
    }

    /// Changes the site's lists. The anchor must stay, since checked certificates are kept.
    pub(crate) fn update_policy(&mut self, trust: TrustPolicy) {
        self.trust = TrustPolicy {
            anchor: self.trust.anchor,
            ..trust
        };
    }

    pub(crate) fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        self.packets.pop_front()
    }

    /// Judges `data`, which came in `packet`.
    pub(crate) fn check(&mut self, now: Instant, data: &Data<'_>, packet: &[u8]) -> Verdict {
        self.now = now;
        let is_ecdsa = data.signature().info.kind == signature_type::ECDSA_SHA256;
        let signer = locator(data).filter(|_| is_ecdsa);
        let Some((name, (site, role, _))) = signer.and_then(|it| Some((it, Role::parse(it)?)))
        else {
            return match self.trust.anchor {
                Some(_) => Verdict::Refused(VerifyError::Unsigned),
                None => Verdict::Valid,
            };
        };
        if !role.may_sign(data.name) || icn_dsme::strip_words(data.name, &[site]).is_none() {
            return Verdict::Refused(VerifyError::UnauthorizedSigner);
        }
        // Nobody need serve the certificate of a revoked gateway, so it is not waited for.
        if self.trust.violation(data) == Some(VerifyError::RevokedGateway) {
            return Verdict::Refused(VerifyError::RevokedGateway);
        }
        let name = NameBuf::try_from(name).unwrap_or_default();
        let anchor = self.trust.anchor.filter(|_| role == Role::Site);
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
        self.trust
            .violation(data)
            .map_or(Verdict::Valid, Verdict::Refused)
    }

    fn hold(&mut self, certificate: NameBuf, packet: &[u8]) -> Verdict {
        let earlier = (self.held.iter())
            .rfind(|held| held.certificate == certificate)
            .map(|held| held.requested);
        let recent = earlier.filter(|&at| self.now - at < REQUEST_INTERVAL);
        if recent.is_none() {
            self.request_certificate(certificate.as_name());
            if let Some(name) = reflexive_certificate_name(packet, certificate.as_name(), earlier.is_some()) {
                self.request_certificate(name.as_name());
            }
        }
        if self.held.len() == MAX_HELD {
            self.held.pop_front();
        }
        let (asked, packet) = (recent.unwrap_or(self.now), packet.to_vec());
        self.held.push_back(HeldPacket {
            certificate,
            received: self.now,
            requested: asked,
            packet,
        });
        Verdict::Held
    }

    /// Repeats the Interests for the certificate that was last wanted, unless that is long ago.
    /// Call it with each retransmission, or a lossy path would have to bring the Data again first.
    pub(crate) fn repeat_request(&mut self, now: Instant) {
        let is_due =
            |it: &&mut HeldPacket| now - it.requested >= REQUEST_INTERVAL && now - it.received < RttEstimator::LIFETIME;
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

    /// Forwarders check no signatures, so a false certificate can stay in their caches for as long
    /// as it claims to be fresh.
    fn request_uncached(&mut self, mut certificate: NameBuf) {
        let unique = self.random.rand_u32().into();
        if self.trust.anchor.is_some() && certificate.push_decimal(unique).is_ok() {
            self.request_certificate(certificate.as_name());
        }
    }

    /// Takes a certificate that was asked for, and gives the packets that can now be judged. None
    /// if the Data is something else.
    pub(crate) fn handle_certificate(&mut self, data: &Data<'_>) -> Option<Vec<Vec<u8>>> {
        let packet = data.wire();
        let uncached = Role::parse_uncacheable_name(data.name).filter(|_| self.trust.anchor.is_some());
        let data = &match uncached {
            Some(name) => crate::wrapped_data(data).filter(|inner| inner.name == name)?,
            None => {
                let wrapped = reflexive::prefix_of(data.name).and_then(|_| crate::wrapped_data(data));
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
        // One refusal is enough, and the others would only have the certificate fetched again.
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
