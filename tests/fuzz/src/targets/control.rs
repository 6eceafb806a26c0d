//! Fuzzes the parsers of commands and of multicast transfers.

use control::erasure::BLOCK_LEN;
use control::invocation::{self, Action, Invocation, Progress, Reply, Stage};
use control::multicast::{
    FormatVersion, GatewayInfo, NodeReport, QueueStatus, RecipientBitmap, RegisteredNode, Report,
};
use control::{
    Call, Manifest, Message, ObjectKind, Outcome, Recipient, Response, Return, SettingsChange,
    Target, Validity, image,
};
use dsme_lora::{ExtendedAddress, ShortAddress};
use icn_dsme::Refusal;
use icn_dsme::bytes::Reader;
use lora_icn_client::NodeCommand;
use micros::Duration;
use ndn::{Data, Interest, Name, Signer};
use trust::{Signature, sha256};

use crate::input::{assert_round_trips, encode, texts, written};

cases! {
    |input| assert_round_trips(input, message) => messages,
    |input| assert_round_trips(input, change) => || vec![vec![0x82, 0x2D, 0]],
    |input| assert_round_trips(input, invocation) => invocations,
    |input| assert_round_trips(input, reply) => replies,
    |input| assert_round_trips(input, queue_status) => queue_statuses,
    |input| assert_round_trips(input, gateway_info) => gateway_infos,
    |input| _ = image::verify(input) => images,
    settings => || texts(&["interval=5m,max_delay=auto", "Max-Delay = 1h 30m"]),
}

const SIGNATURE: Signature = Signature([1; 64]);
const TIME: Duration = Duration::from_secs(30);
const VALIDITY: Validity = Validity {
    nonce: 9,
    count: 3,
    deadline_s: 1000,
};

fn call() -> Call<'static> {
    Call {
        sequence: 1 << 40,
        validity: VALIDITY,
        method: "led".parse().unwrap(),
        argument: b"on",
        signature: SIGNATURE,
    }
}

fn answer() -> Return {
    Return::new(1 << 40, Outcome::Applied, b"on")
}

fn message(input: &[u8]) -> Option<Vec<u8>> {
    let message = Message::parse(input)?.ok()?;
    if let Message::RecipientBitmap(bitmap) = message {
        _ = [0, 1, 1024, u16::MAX].map(|device| bitmap.bits_for(ShortAddress(device)));
    }
    encode(|buffer| message.emit(buffer))
}

fn messages() -> Vec<Vec<u8>> {
    let manifest = Manifest {
        format: FormatVersion::V2,
        kind: ObjectKind::Firmware {
            target: Target::from_names("door", "kit"),
        },
        version: 2,
        len: 1000,
        digest: [2; 24],
        signature: SIGNATURE,
    };
    let (session, bytes) = (7, &[3; BLOCK_LEN]);
    let messages = [
        Message::Call(call()),
        Message::CommandPending(ShortAddress(1)),
        Message::FetchCommand,
        Message::Response(Response {
            validity: VALIDITY,
            count: 4,
            answer: answer(),
        }),
        Message::Announcement { session },
        Message::RecipientBitmap(RecipientBitmap {
            format: FormatVersion::V2,
            installer: RecipientBitmap::EVERYBODY,
            session,
            spread_s: 100,
            restart_s: 200,
            first_address: 0,
            bits: &[0x1C],
        }),
        Message::Manifest { session, manifest },
        Message::Block {
            tag: manifest.tag(),
            index: 9,
            bytes,
        },
        Message::Report(Report::default()),
    ];
    let emitted = |message: &Message<'_>| encode(|buffer| message.emit(buffer));
    messages.iter().filter_map(emitted).collect()
}

fn change(input: &[u8]) -> Option<Vec<u8>> {
    let change = SettingsChange::parse(input).ok()?;
    Some(written(|writer| change.write(writer)))
}

fn invocation(input: &[u8]) -> Option<Vec<u8>> {
    let interest = Interest::parse(input).ok()?;
    let [site, node] = invocation::callee(interest.name)?;
    let invocation = Invocation::parse(&interest).ok()?;
    encode(|buffer| invocation.emit([&site, &node], 1, buffer))
}

fn invocations() -> Vec<Vec<u8>> {
    let emitted = |action| {
        let invocation = Invocation {
            prefix: [4; 16],
            handle: 5,
            age: TIME,
            action,
        };
        encode(|buffer| invocation.emit(["lora", "n1"], 1, buffer))
    };
    let actions = [
        Action::Status,
        Action::Call(call()),
        Action::Deferred,
        Action::Withdraw,
    ];
    actions.into_iter().filter_map(emitted).collect()
}

fn emitted(reply: &Reply) -> Option<Vec<u8>> {
    encode(|buffer| reply.emit(Name::ROOT, Signer::Empty, buffer))
}

fn reply(input: &[u8]) -> Option<Vec<u8>> {
    emitted(&Reply::parse(&Data::parse(input).ok()?)?)
}

fn replies() -> Vec<Vec<u8>> {
    let replies = [
        Reply::Refused(Refusal::OverDuty),
        Reply::Return(answer()),
        Reply::Progress(Progress {
            stage: Stage::Sent,
            was_sent: true,
            recipient: Recipient {
                node: ExtendedAddress(1),
                epoch: 2,
            },
            validity: VALIDITY,
            network_time: TIME,
            delay: TIME,
            settings_lifetime: TIME,
            call_lifetime: TIME,
            speed: 1,
        }),
    ];
    replies.iter().filter_map(emitted).collect()
}

fn queue_status(input: &[u8]) -> Option<Vec<u8>> {
    let reader = &mut Reader::new(input);
    let (queue_status, report) = (
        QueueStatus::read(reader).ok()?,
        NodeReport::read(reader).ok()?,
    );
    Some(written(|writer| {
        queue_status.write(writer);
        report.write(writer);
    }))
}

fn queue_statuses() -> Vec<Vec<u8>> {
    vec![b"\x04\x06\x87\x68\x10\x02n1\x00\x07\x01\x05\x02\x0A".to_vec()]
}

fn gateway_info(input: &[u8]) -> Option<Vec<u8>> {
    let reader = &mut Reader::new(input);
    let (gateway_info, node) = (
        GatewayInfo::read(reader).ok()?,
        RegisteredNode::read(reader).ok()?,
    );
    Some(written(|writer| {
        gateway_info.write(writer);
        node.write(writer);
    }))
}

fn gateway_infos() -> Vec<Vec<u8>> {
    let gateway_info = written(|writer| GatewayInfo::default().write(writer));
    vec![[&gateway_info[..], b"\x01\x02n1\x78"].concat()]
}

fn images() -> Vec<Vec<u8>> {
    let image = [&[0; 8], &image::MARKER[..], &2u32.to_le_bytes()].concat();
    vec![[&image[..], &sha256(&[&image])].concat()]
}

fn settings(input: &[u8]) {
    _ = NodeCommand::call(SettingsChange::METHOD, input.to_vec());
}
