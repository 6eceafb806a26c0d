//! Tests of the gateway with real nodes, for cases that a scenario file cannot set up.

mod access_lists;
mod bench;
mod commands;
mod custody;
mod dead_nodes;
mod fetching;
mod management;
mod node_flash;
mod previous;
mod recovery;
mod registration;
mod retrieval;
mod revocation;
mod security;

use bench::Site;
use icn_dsme::Refusal;
use icn_dsme::ask::Answer;
use micros::Duration;
use ndn::{Data, Frame, Interest, NackReason, NameBuf, Packet};

/// What the gateway has answered to a consumer.
#[derive(Debug, PartialEq)]
enum Reply {
    Reading(String, Vec<u8>),
    Wait(String, Duration),
    Refused(Refusal),
    Nack(NackReason),
}

fn reading(name: &str, value: &[u8]) -> Reply {
    Reply::Reading(name.to_owned(), value.to_vec())
}

impl Site {
    fn standard() -> Self {
        Self::new(160, |_| {})
    }

    /// Sends an Interest with a lifetime of a minute, and returns the replies so far.
    fn express(&mut self, uri: &str) -> Vec<Reply> {
        let name: NameBuf = uri.parse().unwrap();
        let mut interest = Interest::new(name.as_name());
        interest.can_be_prefix = name.as_name().len() == 3;
        interest.must_be_fresh = interest.can_be_prefix;
        interest.lifetime = Some(Duration::from_secs(60));
        self.deliver(interest.emit(&mut [0; 300]).unwrap());
        self.take_replies()
    }

    fn take_replies(&mut self) -> Vec<Reply> {
        let of_data = |data: Data<'_>| reading(&data.name.to_string(), data.content);
        let read = |wire: Vec<u8>| {
            let frame = Frame::parse(&wire).unwrap();
            let Packet::Data(data) = frame.packet else {
                return Reply::Nack(frame.nack.unwrap());
            };
            match Answer::parse(&data) {
                Some(Answer::Wait { delay, name }) => Reply::Wait(name.to_string(), delay),
                Some(Answer::Refused(refusal)) => Reply::Refused(refusal),
                Some(Answer::Wrapped(inner)) => of_data(Data::parse(inner).unwrap()),
                _ => of_data(data),
            }
        };
        self.replies.drain(..).map(read).collect()
    }

    /// Returns the numbers of the readings that the sink has stored from one stream.
    fn numbers(&self, stream: &str) -> Vec<u32> {
        let names = self.collected.keys();
        let numbers = names.filter_map(|name| name.strip_prefix(stream)?.strip_prefix('/'));
        let mut numbers: Vec<u32> = numbers.map(|number| number.parse().unwrap()).collect();
        numbers.sort();
        numbers
    }
}

/// Returns whether there are at least `least` numbers, which count up from `first` with no gap.
fn is_consecutive(numbers: &[u32], first: u32, least: usize) -> bool {
    numbers.len() >= least && numbers.iter().zip(first..).all(|(a, b)| *a == b)
}
