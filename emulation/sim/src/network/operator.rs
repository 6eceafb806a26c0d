//! Simulates the site's operator, who maintains the node list and installs it on one gateway over
//! the serial line, with the same code that `lora-icn site` runs.

use std::sync::Arc;

use icn_dsme::Label;
use lora_icn_client::{ManagementJob, Manager, NodeEntry, NodeList};
use micros::Instant;
use trust::{Crypto, PublicKey, SecretKey, SoftwareCrypto};

use crate::model::random::{Purpose, Random};
use crate::scenario::Scenario;

/// Keeps one gateway's access list up to date. Every gateway has an operator, and all operators
/// hold the same node list.
pub(crate) struct Operator {
    scenario: Arc<Scenario>,
    /// The gateway's name.
    name: Label,
    pub node_list: NodeList,
    random: Random,
    /// The gateway's key, or `None` while the gateway is off.
    gateway_key: Option<PublicKey>,
    /// Whether the gateway's access list matches `node_list`.
    is_current: bool,
    /// The client that is installing the access list, while an installation is in progress.
    manager: Option<Manager>,
}

fn public_key(secret: &SecretKey) -> PublicKey {
    SoftwareCrypto
        .public_key(secret)
        .expect("a board's key is valid")
}

impl Operator {
    pub(crate) fn new(scenario: Arc<Scenario>, gateway: usize) -> Self {
        Self {
            name: scenario.gateway_instances[gateway].name.clone(),
            random: Random::new(scenario.seed, Purpose::Operator, gateway),
            is_current: true,
            scenario,
            node_list: NodeList::default(),
            gateway_key: None,
            manager: None,
        }
    }

    /// Adds the board with this key to the list, as the scenario's node `node`. Any other board
    /// that is listed under the node's name must be revoked first.
    pub(crate) fn admit(&mut self, now: Instant, node: usize, secret: &SecretKey) {
        let name = self.scenario.renames.name_at(node, now).clone();
        self.add_node(name, public_key(secret), self.scenario.nodes[node].signs);
    }

    /// Changes a listed board's entry to the name that its node has at `now`.
    pub(crate) fn rename(&mut self, now: Instant, node: usize, secret: &SecretKey) {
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

    /// Adds a key to the list under a name that must be free. `signs` is whether the node signs its
    /// own readings.
    pub(crate) fn add_node(&mut self, name: Label, key: PublicKey, signs: bool) {
        let entry = NodeEntry {
            identity: key.identity(),
            key: Some(key),
            signs,
        };
        self.node_list.admit(name, entry).expect("the name is free");
        (self.is_current, self.manager) = (false, None);
    }

    /// Revokes a node's key.
    pub(crate) fn revoke(&mut self, secret: &SecretKey) {
        self.node_list.revoke(public_key(secret).identity());
        (self.is_current, self.manager) = (false, None);
    }

    /// Revokes a gateway's key. The revoked gateway gets no new access list, so it keeps its old
    /// one, as a stolen gateway would.
    pub(crate) fn revoke_gateway(&mut self, secret: &SecretKey) {
        self.node_list.revoke_gateway(public_key(secret).identity());
        (self.is_current, self.manager) = (false, None);
    }

    /// Returns the public key that belongs to a gateway's secret key, or `None` if the gateway is
    /// revoked.
    pub(crate) fn managed_key(&self, gateway: &SecretKey) -> Option<PublicKey> {
        Some(public_key(gateway)).filter(|key| !self.node_list.revoked().contains(&key.identity()))
    }

    /// Returns the gateway's name and public key.
    pub(crate) fn gateway_entry(&self, gateway: &SecretKey) -> (Label, PublicKey) {
        (self.name.clone(), public_key(gateway))
    }

    /// Notes that the gateway has booted, and whether it lacks an access list.
    pub(crate) fn handle_gateway_boot(&mut self, secret: &SecretKey, needs_access_list: bool) {
        self.gateway_key = Some(public_key(secret));
        self.is_current &= !needs_access_list;
    }

    /// Notes that the gateway has lost power, which aborts an installation.
    pub(crate) fn handle_gateway_power_cut(&mut self) {
        (self.gateway_key, self.manager) = (None, None);
    }

    /// Offers the operator a packet from the gateway, and returns whether the packet was meant for
    /// the operator.
    pub(crate) fn handle_packet(&mut self, now: Instant, packet: &[u8]) -> bool {
        self.manager
            .as_mut()
            .is_some_and(|manager| manager.handle_packet(now, packet))
    }

    /// Advances the installation of the list. Returns a packet for the gateway, and when to be
    /// called again.
    pub(crate) fn poll(&mut self, now: Instant) -> (Option<Vec<u8>>, Instant) {
        if let Some(result) = self.manager.as_mut().and_then(Manager::poll_result) {
            (self.is_current, self.manager) = (result.is_ok(), None);
        }
        let scenario = &self.scenario;
        let Some(key) = self
            .gateway_key
            .filter(|_| scenario.profile.secured && !self.is_current)
        else {
            return (None, Instant::NEVER);
        };
        let manager = self.manager.get_or_insert_with(|| {
            let access_list = self
                .node_list
                .access_list(&scenario.authority(), &self.name, key);
            // There is no access list if it would be too large or the gateway is revoked. The
            // operator then only asks for the gateway's status, and installs nothing.
            let job = access_list.map_or(ManagementJob::Status, ManagementJob::InstallAccessList);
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
