//! Updating nodes that still run release 0.1, against a model of their multicast receiver.

use std::collections::BTreeSet;

use control::image::Header;
use control::multicast::{
    FormatVersion, GatewayInfo, NodeReport, QueueStatus, RecipientBitmap, RegisteredNode, Report,
    Reservation, State,
};
use control::{Manifest, Message};
use dsme_lora::ShortAddress;
use icn_dsme::Label;
use icn_dsme::bytes::{Reader, Writer};
use lora_icn_client::{NodeProgress, NodeSelection, Object, PublishEvent, Publisher};
use micros::{Duration, Instant};
use ndn::{Data, Interest, Signer};
use trust::manage::{self, Command, Reply, Status};
use trust::{Crypto, EcdsaSigner, Role, SecretKey, SoftwareCrypto, sha256};

const SITE: SecretKey = SecretKey([1; 32]);
const GATEWAY: SecretKey = SecretKey([2; 32]);
const BLOCKS: usize = 12;
const FRAME_INTERVAL: Duration = Duration::from_secs(5);

/// A node of release 0.1. It reads only [`FormatVersion::V1`], ignores a session after two bitmaps
/// without it, and installs an image as soon as it has enough blocks.
#[derive(Default)]
struct OldNode {
    is_dead: bool,
    session: Option<u16>,
    exclusions: u8,
    flags: u8,
    /// The session of its download, and the blocks so far.
    download: Option<(u16, BTreeSet<u16>)>,
    outcome: Option<(u16, State)>,
}

impl OldNode {
    fn handle_message(&mut self, device: ShortAddress, message: &Message<'_>, trial: State) {
        match *message {
            _ if self.is_dead => {}
            Message::Announcement { session } if self.session != Some(session) => {
                (self.session, self.exclusions, self.flags) = (Some(session), 0, 0);
            }
            _ if self.exclusions >= 2 => {}
            Message::RecipientBitmap(bitmap)
                if (bitmap.format, Some(bitmap.session)) == (FormatVersion::V1, self.session) =>
            {
                self.flags = bitmap.bits_for(device).unwrap();
                self.exclusions = if self.flags == 0 {
                    self.exclusions + 1
                } else {
                    0
                };
            }
            Message::Manifest { session, manifest } if Some(session) == self.session => {
                self.handle_manifest(session, &manifest);
            }
            Message::Block { index, .. } => {
                self.download
                    .iter_mut()
                    .for_each(|it| _ = it.1.insert(index));
                if let Some((session, _)) = self.download.take_if(|it| it.1.len() == BLOCKS) {
                    (self.outcome, self.session) = (Some((session, trial)), None);
                }
            }
            _ => {}
        }
    }

    fn handle_manifest(&mut self, session: u16, manifest: &Manifest) {
        let has_ended = self.outcome.is_some_and(|it| it.0 == session);
        if manifest.format == FormatVersion::V1 && self.flags != 0 && !has_ended {
            assert!(
                manifest.has_valid_signature(
                    &SoftwareCrypto,
                    &SoftwareCrypto.public_key(&SITE).unwrap()
                )
            );
            self.download.get_or_insert_default().0 = session;
        }
    }

    fn report(&mut self) -> Option<Report> {
        let session = self
            .session
            .filter(|_| self.flags & RecipientBitmap::REPORT_REQUESTED != 0)?;
        self.flags = RecipientBitmap::MEMBER;
        let (state, missing) = match (&self.download, self.outcome) {
            (Some((_, blocks)), _) => (State::Receiving, BLOCKS - blocks.len()),
            (None, outcome) => (outcome.filter(|it| it.0 == session)?.1, 0),
        };
        Some(Report {
            format: FormatVersion::V1,
            session,
            state,
            missing: missing as u16,
            deficit: missing as u8,
            ..Report::default()
        })
    }
}

fn name_of(device: u16) -> Label {
    format!("n{device}").parse().unwrap()
}

/// Returns the reply of a gateway whose multicast loses nothing and takes no time.
fn reply(now: Instant, interest: &[u8], nodes: &mut [OldNode], trial: State) -> Vec<u8> {
    let (interest, uptime) = (Interest::parse(interest).unwrap(), now - Instant::ZERO);
    let (key, buffer) = (SoftwareCrypto.public_key(&GATEWAY).unwrap(), &mut [0; 512]);
    let mut body = Writer::new(buffer);
    match Command::parse(interest.parameters.unwrap_or_default()) {
        _ if manage::is_status(interest.name) => Status {
            key,
            access_list: None,
            reads_signed_access_lists: true,
        }
        .write(&mut body),
        Ok(Command::ListNodes { from }) => {
            let info = GatewayInfo {
                airtime: Duration::from_millis(200),
                frame_interval: FRAME_INTERVAL,
                beacon_interval: Duration::from_secs(15),
                max_payload: u8::MAX,
                has_neighbours: false,
                uptime,
            };
            info.write(&mut body);
            for device in from.max(1)..=nodes.len() as u16 {
                let (node, device, max_beacon_gap_s) = (name_of(device), ShortAddress(device), 120);
                RegisteredNode {
                    device,
                    node,
                    max_beacon_gap_s,
                    is_outdated: true,
                }
                .write(&mut body);
            }
        }
        Ok(Command::Multicast {
            reservation,
            frames,
        }) => {
            let announcement = Reservation::parse(reservation).unwrap().announcement;
            let reader = &mut Reader::new(frames);
            let frames = Vec::from_iter(std::iter::from_fn(|| reader.counted().ok()));
            let (accepted, backlog, pause) = (frames.len() as u8, 0, FRAME_INTERVAL * 4);
            QueueStatus {
                accepted,
                backlog,
                uptime,
                pause,
            }
            .write(&mut body);
            for (device, it) in (1..).zip(nodes) {
                let received = [announcement].into_iter().chain(frames.iter().copied());
                for message in received.filter_map(Message::parse) {
                    it.handle_message(ShortAddress(device), &message.unwrap(), trial);
                }
                if let Some(report) = it.report() {
                    let node = name_of(device);
                    NodeReport { node, report }.write(&mut body);
                }
            }
        }
        other => panic!("{other:?}"),
    }
    let (sequence, outcome, buffer) = (0, Ok(body.finish().unwrap()), &mut [0; 600]);
    let mut content = Writer::new(buffer);
    Reply { sequence, outcome }.write(&mut content);
    let locator = Role::Gateway("gw").certificate_name("lora", &key.identity().key_id());
    let signer = EcdsaSigner::new(&SoftwareCrypto, &GATEWAY, locator.unwrap());
    let data = Data::new(interest.name, content.finish().unwrap());
    data.emit(Signer::Key(&signer), &mut [0; 999])
        .unwrap()
        .to_vec()
}

/// Sends an image to a site of four, whose first node is dead. Returns each recipient's result, and
/// how many nodes have tried the image.
fn update(named: &[u16], trial: State) -> (Vec<NodeProgress>, usize) {
    let names = Some(["door", "kit"].map(|name| name.parse().unwrap()));
    let mut image = Header { version: 2, names }.to_bytes().to_vec();
    image.resize(100 * BLOCKS - 32, 0);
    image.extend(sha256(&[&image]));
    let mut publisher = Publisher::new(
        ("lora".parse().unwrap(), SITE),
        [(
            "gw".parse().unwrap(),
            SoftwareCrypto.public_key(&GATEWAY).unwrap(),
        )],
        Object::firmware(&SITE, &image).unwrap(),
        NodeSelection {
            named: named.iter().copied().map(name_of).collect(),
            ..NodeSelection::default()
        },
        1,
    );
    let mut nodes: [OldNode; 4] = Default::default();
    nodes[0].is_dead = true;
    let mut now = Instant::ZERO;
    loop {
        assert!(
            now - Instant::ZERO < Duration::from_secs(2 * 3600),
            "{:?}",
            publisher.nodes()
        );
        let due = publisher.poll(now);
        while let Some(event) = publisher.poll_event() {
            if event == PublishEvent::Finished(Ok(())) {
                let results = publisher.nodes().into_values().collect();
                return (
                    results,
                    nodes.iter().filter(|it| it.outcome.is_some()).count(),
                );
            }
        }
        match publisher.poll_transmit() {
            Some(interest) => {
                publisher.handle_packet(now, &reply(now, &interest, &mut nodes, trial))
            }
            None => now = now.max(due),
        }
    }
}

#[test]
fn an_update_of_the_whole_site_leaves_out_nodes_that_cannot_check_the_product() {
    assert_eq!(
        update(&[], State::Installed),
        (vec![NodeProgress::Outdated; 4], 0)
    );
    let line = NodeProgress::Outdated.to_string();
    assert!(line.contains("0.1.0") && line.contains("--node"), "{line}");
}

#[test]
fn nodes_of_the_first_release_take_an_image_if_they_are_named() {
    let installed = NodeProgress::Reported(State::Installed);
    let expected = vec![NodeProgress::Silent, installed, installed];
    assert_eq!(update(&[1, 2, 4], State::Installed), (expected, 2));
}

#[test]
fn a_node_of_the_first_release_reports_a_bad_image() {
    let rolled_back = NodeProgress::Reported(State::RolledBack);
    assert_eq!(update(&[3], State::RolledBack), (vec![rolled_back], 1));
}
