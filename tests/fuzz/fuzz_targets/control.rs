//! Fuzzes the parsers of commands and of multicast transfers.
#![no_main]

use control::erasure::BLOCK;
use control::feed::{Fed, Format, Listener, Relayed, Report, Roll, Survey};
use control::invocation::{self, Invocation, Progress, Reply, Stage, Subject};
use control::{
    Call, Change, Kind, Manifest, Message, Outcome, Recipient, Response, Return, Target, Validity,
    image,
};
use dsme_lora::{Extended, Short};
use icn_dsme::Refusal;
use icn_dsme::bytes::Reader;
use lora_icn_client::Order;
use lora_icn_fuzz::{assert_settles, encode, texts, written};
use micros::Duration;
use ndn::{Data, Interest, Name, Signer};
use trust::{Signature, sha256};

lora_icn_fuzz::target! {
    |input| assert_settles(input, message) => messages,
    |input| assert_settles(input, change) => || vec![vec![0x82, 0x2D, 0]],
    |input| assert_settles(input, invocation) => invocations,
    |input| assert_settles(input, reply) => replies,
    |input| assert_settles(input, fed) => feds,
    |input| assert_settles(input, survey) => surveys,
    |input| _ = image::check(input) => images,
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
    if let Message::Roll(roll) = message {
        _ = [0, 1, 1024, u16::MAX].map(|device| roll.of(Short(device)));
    }
    encode(|buffer| message.emit(buffer))
}

fn messages() -> Vec<Vec<u8>> {
    let manifest = Manifest {
        format: Format::V2,
        kind: Kind::Firmware {
            target: Target::of("door", "kit"),
        },
        version: 2,
        len: 1000,
        digest: [2; 24],
        signature: SIGNATURE,
    };
    let (session, bytes) = (7, &[3; BLOCK]);
    let messages = [
        Message::Call(call()),
        Message::Summons(Short(1)),
        Message::Claim,
        Message::Response(Response {
            validity: VALIDITY,
            count: 4,
            answer: answer(),
        }),
        Message::Announcement { session },
        Message::Roll(Roll {
            format: Format::V2,
            installer: Roll::EVERYBODY,
            session,
            spread_s: 100,
            restart_s: 200,
            first: 0,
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
    let change = Change::parse(input).ok()?;
    Some(written(|writer| change.write(writer)))
}

fn invocation(input: &[u8]) -> Option<Vec<u8>> {
    let interest = Interest::parse(input).ok()?;
    let [site, node] = invocation::callee(interest.name)?;
    let invocation = Invocation::parse(&interest).ok()?;
    encode(|buffer| invocation.emit([&site, &node], 1, buffer))
}

fn invocations() -> Vec<Vec<u8>> {
    let emitted = |subject| {
        let invocation = Invocation {
            prefix: [4; 16],
            handle: 5,
            age: TIME,
            subject,
        };
        encode(|buffer| invocation.emit(["lora", "n1"], 1, buffer))
    };
    let subjects = [
        Subject::Status,
        Subject::Call(call()),
        Subject::Deferred,
        Subject::Withdraw,
    ];
    subjects.into_iter().filter_map(emitted).collect()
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
                node: Extended(1),
                epoch: 2,
            },
            validity: VALIDITY,
            network_time: TIME,
            delay: TIME,
            lifetime: TIME,
            call_lifetime: TIME,
            speed: 1,
        }),
    ];
    replies.iter().filter_map(emitted).collect()
}

fn fed(input: &[u8]) -> Option<Vec<u8>> {
    let reader = &mut Reader::new(input);
    let (fed, relayed) = (Fed::read(reader).ok()?, Relayed::read(reader).ok()?);
    Some(written(|writer| {
        fed.write(writer);
        relayed.write(writer);
    }))
}

fn feds() -> Vec<Vec<u8>> {
    vec![b"\x04\x06\x87\x68\x10\x02n1\x00\x07\x01\x05\x02\x0A".to_vec()]
}

fn survey(input: &[u8]) -> Option<Vec<u8>> {
    let reader = &mut Reader::new(input);
    let (survey, listener) = (Survey::read(reader).ok()?, Listener::read(reader).ok()?);
    Some(written(|writer| {
        survey.write(writer);
        listener.write(writer);
    }))
}

fn surveys() -> Vec<Vec<u8>> {
    let survey = written(|writer| Survey::default().write(writer));
    vec![[&survey[..], b"\x01\x02n1\x78"].concat()]
}

fn images() -> Vec<Vec<u8>> {
    let image = [&[0; 8], &image::MARKER[..], &2u32.to_le_bytes()].concat();
    vec![[&image[..], &sha256(&[&image])].concat()]
}

fn settings(input: &[u8]) {
    _ = Order::call(Change::METHOD, input.to_vec());
}
