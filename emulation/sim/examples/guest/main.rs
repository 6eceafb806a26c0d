//! Runs a program as an additional node, the guest, of a simulated site in virtual time.
//!
//! The program uses its standard input and output in place of a board. `node/c/example/board.c`
//! implements the program's side.

mod board;
mod hosts;

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, ExitCode, Stdio};

use lora_icn_sim::{Live, Scenario};

use self::board::Board;
use self::hosts::Hosts;

const USAGE: &str = "usage: guest [--signs] [KEY=VALUE | TASK]... -- PROGRAM [ARGUMENT]...
  --signs     list the node as one that signs its readings
  KEY=VALUE   override a key of the scenario, such as duration=2h or radio.loss=0.1
  TASK        'get NAME', 'call METHOD [ARGUMENT]' or 'publish TEXT'. They run in turn, from the
              node's first reading on.";

/// The site's own nodes give the guest names to fetch and other traffic on the channel. The
/// schedule is chosen for their load alone.
const SITE: &str = "duration = '20m'
drain = '0s'
nodes = [{ mode = 'push' }, { mode = 'pull' }]";

type Failure = Box<dyn Error>;

fn run() -> Result<(), Failure> {
    let mut words = std::env::args().skip(1);
    let mut options = Vec::from_iter(words.by_ref().take_while(|word| word != "--"));
    let signs = options.extract_if(.., |word| word == "--signs").count() > 0;
    let is_key = |words: &String| words.split(' ').next().is_some_and(|it| it.contains('='));
    let (keys, tasks): (Vec<_>, _) = options.into_iter().partition(is_key);
    let program = words.next().ok_or(USAGE)?;
    let scenario = Scenario::parse(SITE, &keys)?;
    let hosts = Hosts::new(&scenario, tasks);
    let mut board = Board::new(&scenario, Live::new(&scenario, 1)?, hosts, signs);

    let mut command = Command::new(&program);
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = (piped.args(words).spawn()).map_err(|error| format!("{program}: {error}"))?;
    let (mut replies, requests) =
        (child.stdin.take().zip(child.stdout.take())).ok_or("no pipes")?;
    for request in BufReader::new(requests).lines() {
        let request = request?;
        let reply = (board.serve(&request)).map_err(|error| format!("{request:?}: {error}"))?;
        replies.write_all(format!("{reply}\n").as_bytes())?;
    }
    match child.wait()? {
        status if status.success() => Ok(()),
        status => Err(format!("{program} ended with {status}").into()),
    }
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
