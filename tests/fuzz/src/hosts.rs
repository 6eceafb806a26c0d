//! Plays every host upstream of the gateway: forwarder, sink, consumer and operator.
//!
//! Packets are left unsigned where that is allowed, so that a mutated packet is not dropped because
//! of its digest.

use std::collections::VecDeque;

use icn_dsme::numbering::NumberingQuery;
use icn_dsme::push::{self, Acknowledgement, MissingReadings, Trigger};
use icn_dsme::{Selector, StreamName, ask, name_from_words};
use ndn::management::{self, Response, status};
use ndn::{Data, Frame, Interest, NameBuf, Packet, Signer, reflexive};
use trust::manage::{self, CHUNK_LEN, Command, Reply};
use trust::{Role, SinkKey, sha256};

use crate::crypto::{GATEWAY, GATEWAY_KEY, NODE, SITE, authority, public};
use crate::input::encode;

/// The name of the node's push stream.
pub(crate) const PUSHED: &str = "temp";
/// The name of the node's pull stream, whose readings are large enough to need fragments.
pub(crate) const PULLED: &str = "image";

/// The start of 2026, in microseconds since 1970.
const UTC: u64 = 1_767_225_600_000_000;

/// The hosts, which answer the gateway's packets and send it requests.
pub(crate) struct Hosts<'a> {
    sink: NameBuf,
    sink_key: Option<SinkKey>,
    commands: VecDeque<Command<'a>>,
    nonce: u32,
    /// The packets that wait to be delivered to the gateway.
    pub(crate) packets: VecDeque<Vec<u8>>,
}

impl<'a> Hosts<'a> {
    pub(crate) fn new(secured: bool) -> Self {
        Self {
            sink: name_from_words(&[SITE, push::SINK]).unwrap(),
            sink_key: secured.then(|| authority().sink_key()),
            commands: VecDeque::new(),
            nonce: 0,
            packets: VecDeque::new(),
        }
    }

    /// Starts the management commands that install an access list.
    pub(crate) fn install(&mut self, access_list: &'a [u8]) {
        let writes = (0..).step_by(CHUNK_LEN).zip(access_list.chunks(CHUNK_LEN));
        let writes = writes.map(|(offset, bytes)| Command::Write { offset, bytes });
        let commit = Command::Commit {
            len: access_list.len() as u32,
            digest: sha256(&[access_list]),
        };
        let others = [commit, Command::Read { offset: 0 }, Command::ListCandidates];
        self.commands = writes.chain(others).collect();
        self.express(&manage::status_name(SITE, GATEWAY, 1).unwrap(), None);
    }

    pub(crate) fn ask_for_readings(&mut self) {
        let (site, node) = (SITE, NODE);
        let [pulled, pushed] = [PULLED, PUSHED].map(|stream| StreamName { site, node, stream });
        self.express(&ask::name(pulled, Selector::Next, 1).unwrap(), None);
        self.express(
            &ask::name(pushed, Selector::Latest, 2).unwrap(),
            Some(b"pit"),
        );
        self.express(&pulled.reading_name(0).unwrap(), Some(b"token"));
        let id = public(&GATEWAY_KEY).identity().key_id();
        let certificate = Role::Gateway(GATEWAY).certificate_name(SITE, &id).unwrap();
        self.express(&certificate.as_name().try_into().unwrap(), None);
    }

    /// Handles a packet from the gateway, which must be well formed whatever input the gateway was
    /// given.
    pub(crate) fn receive(&mut self, wire: &[u8]) {
        let frame = Frame::parse(wire).expect("the gateway has sent a malformed packet");
        let answer = match (frame.packet, frame.nack) {
            (Packet::Interest(interest), None) => self.answer(&interest),
            (Packet::Data(data), _) if manage::is_management(data.name) => self.command(&data),
            _ => None,
        };
        self.packets.extend(answer);
    }

    fn express(&mut self, name: &NameBuf, token: Option<&[u8]>) {
        self.nonce += 1;
        let mut interest = Interest::new(name.as_name());
        interest.nonce = Some(self.nonce.to_be_bytes());
        let bare = encode(|buffer| interest.emit(buffer)).unwrap();
        let packet = encode(|buffer| Frame::emit(&bare, None, token, buffer));
        self.packets.extend(packet);
    }

    fn command(&mut self, reply: &Data<'_>) -> Option<Vec<u8>> {
        let sequence = Reply::parse(reply.content).ok()?.sequence;
        let (command, key) = (self.commands.pop_front()?, authority().signer()?);
        encode(|buffer| command.emit([SITE, GATEWAY], sequence, 0, &key, buffer))
    }

    fn answer(&mut self, interest: &Interest<'_>) -> Option<Vec<u8>> {
        let (name, key) = (interest.name, self.sink_key.clone());
        if let Ok(command) = management::Command::parse(name) {
            let response = Response::new(status::OK, "OK", command.parameters);
            let signed = encode(|buffer| response.emit(name, buffer))?;
            return encode(|buffer| Data::parse(&signed)?.emit(Signer::Empty, buffer));
        }
        let hmac = key.as_ref().map(SinkKey::hmac);
        let signer = hmac.as_ref().map_or(Signer::Empty, |key| Signer::Key(key));
        if push::parse_time_name(name, self.sink.as_name()).is_some() {
            return encode(|buffer| Data::new(name, &UTC.to_be_bytes()).emit(signer, buffer));
        }
        if NumberingQuery::parse(name, self.sink.as_name()).is_some() {
            // No reading is stored under the node's name, so it may start at zero.
            return encode(|buffer| Data::new(name, &0u32.to_be_bytes()).emit(signer, buffer));
        }
        let trigger = Trigger::parse(interest, self.sink.as_name())?;
        let mut back = NameBuf::new();
        back.push(reflexive::component(&trigger.prefix)).ok()?;
        self.express(&back, None);
        let missing = Some(MissingReadings {
            stream: PUSHED.parse().ok()?,
            numbers: 0..1,
        });
        encode(|buffer| Acknowledgement { missing }.emit(name, signer, buffer))
    }
}
