//! The site's operator, who keeps the list of nodes and brings it to one gateway over its serial
//! line, with the code that `lora-icn site` runs.

use std::sync::Arc;

use icn_dsme::Label;
use lora_icn_client::{ManagementJob, NodeEntry, Manager, NodeList};
use micros::Instant;
use trust::{Crypto, PublicKey, SecretKey, SoftwareCrypto};

use crate::model::random::{Purpose, Random};
use crate::scenario::Scenario;

pub struct Operator {
    scenario: Arc<Scenario>,
    name: Label,
    pub node_list: NodeList,
    random: Random,
    /// The key of the gateway, while that is on.
    gateway: Option<PublicKey>,
    /// Whether the gateway has the list as it is now.
    is_current: bool,
    manager: Option<Manager>,
}

fn public_key(secret: &SecretKey) -> PublicKey {
    SoftwareCrypto.public_key(secret).expect("a board's key is valid")
}

impl Operator {
    pub fn new(scenario: Arc<Scenario>, gateway: usize) -> Self {
        Self {
            name: scenario.gateway_instances[gateway].name.clone(),
            random: Random::new(scenario.seed, Purpose::Operator, gateway),
            is_current: true,
            scenario,
            node_list: NodeList::default(),
            gateway: None,
            manager: None,
        }
    }

    /// Lists the board that has a node's place. One that had it before must be revoked first.
    pub fn admit(&mut self, now: Instant, node: usize, secret: &SecretKey) {
        let name = self.scenario.renames.name_at(node, now).clone();
        self.add_node(name, public_key(secret), self.scenario.nodes[node].signs);
    }

    /// Gives a listed board the name that its node has now.
    pub fn rename(&mut self, now: Instant, node: usize, secret: &SecretKey) {
        let identity = public_key(secret).identity();
        let name = self.scenario.renames.name_at(node, now);
        if self
            .node_list
            .name_of(&identity)
            .is_some_and(|old| old != name)
        {
            self.node_list.remove(&identity);
            self.admit(now, node, secret);
        }
    }

    pub fn add_node(&mut self, name: Label, key: PublicKey, signs: bool) {
        let listed = NodeEntry {
            identity: key.identity(),
            key: Some(key),
            signs,
        };
        self.node_list.admit(name, listed).expect("the name is free");
        (self.is_current, self.manager) = (false, None);
    }

    pub fn revoke(&mut self, secret: &SecretKey) {
        self.node_list.revoke(public_key(secret).identity());
        (self.is_current, self.manager) = (false, None);
    }

    /// A revoked gateway is not told, as a stolen one could not be: the list gives it no charter.
    pub fn revoke_gateway(&mut self, secret: &SecretKey) {
        self.node_list.revoke_gateway(public_key(secret).identity());
        (self.is_current, self.manager) = (false, None);
    }

    /// The key by which the operator manages a gateway, unless that has been revoked.
    pub fn managed_key(&self, gateway: &SecretKey) -> Option<PublicKey> {
        Some(public_key(gateway)).filter(|key| !self.node_list.revoked().contains(&key.identity()))
    }

    /// The gateway's name and key.
    pub fn gateway_entry(&self, gateway: &SecretKey) -> (Label, PublicKey) {
        (self.name.clone(), public_key(gateway))
    }

    pub fn gateway_on(&mut self, secret: &SecretKey, needs_charter: bool) {
        self.gateway = Some(public_key(secret));
        self.is_current &= !needs_charter;
    }

    pub fn gateway_off(&mut self) {
        (self.gateway, self.manager) = (None, None);
    }

    /// Whether a packet from the gateway was for the operator.
    pub fn receive(&mut self, now: Instant, packet: &[u8]) -> bool {
        self.manager
            .as_mut()
            .is_some_and(|manager| manager.handle_packet(now, packet))
    }

    /// Gives a packet for the gateway, and says when to be called again.
    pub fn poll(&mut self, now: Instant) -> (Option<Vec<u8>>, Instant) {
        if let Some(result) = self.manager.as_mut().and_then(Manager::poll_result) {
            (self.is_current, self.manager) = (result.is_ok(), None);
        }
        let scenario = &self.scenario;
        let Some(key) = self
            .gateway
            .filter(|_| scenario.profile.secured && !self.is_current)
        else {
            return (None, Instant::NEVER);
        };
        let manager = self.manager.get_or_insert_with(|| {
            let charter = self.node_list.access_list(&scenario.authority(), &self.name, key);
            // A list that no gateway can hold admits nobody, and the summary shows that.
            let job = charter.map_or(ManagementJob::Status, ManagementJob::InstallAccessList);
            let (site, secret) = (scenario.site.clone(), scenario.site_key.clone());
            Manager::new(
                site,
                secret,
                (self.name.clone(), key),
                job,
                self.random.bits(),
            )
        });
        let due = manager.poll(now);
        (
            manager.poll_transmit(),
            if due == Instant::NEVER { now } else { due },
        )
    }
}
