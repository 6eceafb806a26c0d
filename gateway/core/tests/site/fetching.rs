//! Tests of how a node verifies the Data that it fetches.

use icn_dsme::Mode;
use icn_dsme::ask::Answer;
use micros::Duration;
use ndn::{Data, Interest, NameBuf, Signer};
use trust::{Certificate, EcdsaSigner, Role, SecretKey, SiteAuthority, SoftwareCrypto};

use crate::bench::{Fetched, SITE_KEY, Site, key_of, node};
use crate::security::node_list;

/// A reading of a node at another gateway, so that the test answers for it.
const REMOTE: &str = "/lora/n9/temp/7";

/// A board elsewhere in the network, with a certificate from some site's key.
struct Producer {
    secret: SecretKey,
    certificate: Vec<u8>,
}

impl Producer {
    fn new(site_key: &SecretKey, role: Role<'_>) -> Self {
        let (site, (secret, key)) = ("lora", key_of(9));
        let issuer = SiteAuthority::new(&SoftwareCrypto, site, site_key).unwrap();
        let buffer = &mut [0; Certificate::MAX_LEN];
        let certificate = Certificate { site, role, key };
        let wire = certificate.emit(&SoftwareCrypto, &issuer.signer().unwrap(), buffer);
        Self {
            secret,
            certificate: wire.unwrap().to_vec(),
        }
    }

    fn ecdsa_signer(&self) -> EcdsaSigner<'_> {
        let locator = Data::parse(&self.certificate).unwrap().name;
        EcdsaSigner::new(&SoftwareCrypto, &self.secret, locator.try_into().unwrap())
    }

    fn sign(&self, uri: &str, content: &[u8]) -> Vec<u8> {
        data(uri, content, Signer::Key(&self.ecdsa_signer()))
    }
}

fn data(uri: &str, content: &[u8], signer: Signer<'_>) -> Vec<u8> {
    let name: NameBuf = uri.parse().unwrap();
    let data = Data::new(name.as_name(), content);
    data.emit(signer, &mut [0; 999]).unwrap().to_vec()
}

fn fetched(name: &str, content: &[u8], is_verified: bool) -> Option<Fetched> {
    Some((name.into(), content.into(), is_verified))
}

fn answer_from(packets: &[Vec<u8>], interest: &Interest<'_>) -> Option<Vec<u8>> {
    let answers = |wire: &&Vec<u8>| interest.matches(&Data::parse(wire).unwrap());
    packets.iter().find(answers).cloned()
}

impl Site {
    /// Returns a site in which n1 fetches, n2 signs its readings, and n3 is a pull node.
    fn for_fetching() -> Self {
        let nodes = [(1, "n1", false), (2, "n2", true), (3, "n3", false)];
        let mut site = Self::secured(&node_list(&nodes));
        for ((board, name, _), mode) in nodes.into_iter().zip([Mode::Push, Mode::Push, Mode::Pull])
        {
            site.switch_on(board, node(name, mode, &["temp"], 1));
        }
        site.run(900);
        site
    }

    /// Has n1 fetch a name, while `upstream` answers the Interests that leave the gateway.
    fn fetch(
        &mut self,
        uri: &str,
        mut upstream: impl FnMut(&Interest<'_>) -> Option<Vec<u8>>,
    ) -> Option<Fetched> {
        let (name, lifetime): (NameBuf, _) = (uri.parse().unwrap(), Duration::from_secs(240));
        let (now, it) = (self.now, self.station(1));
        let node = it.node.as_mut().unwrap();
        let started = node.fetch(now, name.as_name(), lifetime, &mut it.mac, &mut it.board);
        assert_eq!(started, Ok(()));
        it.due = now;
        loop {
            self.run(1);
            for wire in std::mem::take(&mut self.forwarded) {
                let answer = Interest::parse(&wire).ok().and_then(|it| upstream(&it));
                answer.inspect(|wire| self.deliver(wire));
            }
            if let Some(result) = self.station(1).board.fetches.pop() {
                return result;
            }
        }
    }
}

#[test]
fn a_node_verifies_the_latest_and_next_readings_of_its_neighbours() {
    let mut site = Site::for_fetching();
    let newest = *site.numbers("/lora/n2/temp").last().unwrap();
    let old = site.fetch("/lora/n2/temp/2", |_| None);
    assert_eq!(old, fetched("/lora/n2/temp/2", &[2], true));
    let (_, value, is_verified) = site.fetch("/lora/n2/temp/latest", |_| None).unwrap();
    assert!(is_verified && u32::from(value[0]) >= newest, "{value:?}");
    for number in 0..2 {
        let next = site.fetch("/lora/n3/temp/next", |_| None);
        assert_eq!(
            next,
            fetched(&format!("/lora/n3/temp/{number}"), &[number], true)
        );
    }
}

#[test]
fn a_node_refuses_data_of_its_site_that_no_entitled_key_has_signed() {
    let gateway = Producer::new(&SITE_KEY, Role::Gateway("far"));
    let other_node = Producer::new(&SITE_KEY, Role::Node("n8"));
    let other_site = Producer::new(&SecretKey([9; 32]), Role::Gateway("far"));
    let mut altered = gateway.sign(REMOTE, b"true");
    let at = altered.windows(4).position(|it| it == b"true").unwrap();
    altered[at] ^= 1;
    for (what, packets) in [
        ("unsigned", vec![data(REMOTE, b"true", Signer::Digest)]),
        ("altered", vec![altered, gateway.certificate]),
        (
            "another node's",
            vec![other_node.sign(REMOTE, b"true"), other_node.certificate],
        ),
        (
            "another site's",
            vec![other_site.sign(REMOTE, b"true"), other_site.certificate],
        ),
    ] {
        let mut site = Site::for_fetching();
        assert_eq!(
            site.fetch(REMOTE, |it| answer_from(&packets, it)),
            None,
            "{what}"
        );
        let counters = site.station(1).node.as_ref().unwrap().counters();
        assert!(counters.unauthentic_data > 0, "{what}");
    }
}

#[test]
fn a_node_verifies_the_longest_data_and_says_when_a_name_is_outside_its_site() {
    let (mut site, gateway) = (
        Site::for_fetching(),
        Producer::new(&SITE_KEY, Role::Gateway("far")),
    );
    let content = &[7; 600];
    let packets = [
        gateway.sign(REMOTE, content),
        gateway.certificate,
        data("/weather/today", b"rain", Signer::Digest),
    ];
    assert!((730..=icn_dsme::MAX_DOWNLINK).contains(&packets[0].len()));
    let mut fetch = |uri| site.fetch(uri, |it| answer_from(&packets, it));
    assert_eq!(fetch(REMOTE), fetched(REMOTE, content, true));
    assert_eq!(
        fetch("/weather/today"),
        fetched("/weather/today", b"rain", false)
    );
}

#[test]
fn a_node_takes_no_old_reading_for_the_latest_without_a_gateways_signed_answer() {
    let (mut site, gateway) = (
        Site::for_fetching(),
        Producer::new(&SITE_KEY, Role::Gateway("far")),
    );
    let packets = [gateway.sign(REMOTE, b"old"), gateway.certificate.clone()];
    let (name, ecdsa_signer): (NameBuf, _) = (REMOTE.parse().unwrap(), gateway.ecdsa_signer());
    let wait = Answer::Wait {
        delay: Duration::ZERO,
        name: name.as_name(),
    };
    let mut asks = Vec::new();
    for (signer, expected) in [
        (Signer::Key(&ecdsa_signer), fetched(REMOTE, b"old", true)),
        (Signer::Digest, None),
    ] {
        let result = site.fetch("/lora/n9/temp/latest", |interest| {
            answer_from(&packets, interest).or_else(|| {
                asks.push(interest.name.to_string());
                Some(
                    wait.emit(interest.name, signer, &mut [0; 999])
                        .ok()?
                        .to_vec(),
                )
            })
        });
        assert_eq!(result, expected);
    }
    assert_ne!(asks.first(), asks.last());
}
