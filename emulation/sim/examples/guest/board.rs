//! Serves the guest program as its board.
//!
//! Each request is one line, and so is its reply. Times are in microseconds, and bytes are in
//! hexadecimal.
//!
//! | Request | Reply |
//! |---|---|
//! | `list NAME KEY` | The site's public key, after the guest has been added to the node list |
//! | `random COUNT` | That many random bytes |
//! | `aes KEY BLOCK` | The encrypted block |
//! | `transmit AT HZ SF FRAME`, `receive AT HZ SF WINDOW`, `detect AT HZ SF` | `ok` |
//! | `interrupt` | `ok` if a receive window has been closed, or else `no` |
//! | `wait UNTIL` | The time, and `due`, `over` or the outcome of the radio's operation |

use dsme_lora::radio::{Command, Operation};
use hex::FromHex;
use lora_icn_sim::{Live, RadioOutcome, Scenario};
use micros::{Duration, Instant};
use oorandom::Rand32;
use trust::PublicKey;

use crate::Failure;
use crate::hosts::Hosts;

/// The guest's radio, clock, random numbers and AES, backed by a live site.
pub(crate) struct Board {
    live: Live,
    hosts: Hosts,
    /// The site's public key, if the profile is secured.
    anchor: Option<PublicKey>,
    /// Whether the guest signs its own readings.
    signs: bool,
    random: Rand32,
    now: Instant,
}

impl Board {
    pub(crate) fn new(scenario: &Scenario, live: Live, hosts: Hosts, signs: bool) -> Self {
        Self {
            live,
            hosts,
            anchor: scenario.trust().anchor,
            signs,
            random: Rand32::new(1),
            now: Instant::ZERO,
        }
    }

    /// Carries out one request, and returns the reply.
    pub(crate) fn serve(&mut self, request: &str) -> Result<String, Failure> {
        let command = match Vec::from_iter(request.split(' '))[..] {
            ["list", name, key] => {
                let name = name.parse()?;
                self.live.admit_guest(&name, key.parse()?, self.signs);
                self.hosts.guest = Some(name);
                return Ok(self.anchor.ok_or("the site has no key")?.to_string());
            }
            ["random", count] => {
                let bytes = (0..count.parse::<u8>()?).map(|_| self.random.rand_u32() as u8);
                return Ok(hex::encode(Vec::from_iter(bytes)));
            }
            ["wait", until] => return self.wait(Instant::from_micros(until.parse()?)),
            ["interrupt"] if self.live.interrupt_guest() => return Ok("ok".into()),
            ["interrupt"] => return Ok("no".into()),
            ["aes", key, block] => {
                let mut block = FromHex::from_hex(block)?;
                dsme_lora::software_aes(&FromHex::from_hex(key)?, &mut block);
                return Ok(hex::encode(block));
            }
            [verb, at, hz, factor, ref rest @ ..] => Command {
                at: Instant::from_micros(at.parse()?),
                frequency_hz: hz.parse()?,
                spreading_factor: factor.parse()?,
                operation: match (verb, rest) {
                    ("transmit", [frame]) => {
                        Operation::Transmit(hex::decode(frame)?[..].try_into()?)
                    }
                    ("receive", [window]) => Operation::Receive {
                        window: Duration::from_micros(window.parse()?),
                    },
                    ("detect", []) => Operation::Detect,
                    _ => return Err("no such operation".into()),
                },
            },
            _ => return Err("no such request; a node prints to standard error only".into()),
        };
        self.live.command_guest(command);
        Ok("ok".into())
    }

    /// Advances the site until the guest's radio operation ends, `until` comes, or the run is over.
    fn wait(&mut self, until: Instant) -> Result<String, Failure> {
        let reason = loop {
            let due = self.hosts.run(self.now, &mut self.live)?;
            match self.live.take_guest_outcome() {
                Some(RadioOutcome::Received(frame, it)) => {
                    break format!(
                        "received {} {} {}",
                        it.rssi_dbm,
                        it.snr_db,
                        hex::encode(frame)
                    );
                }
                Some(outcome) => break format!("{outcome:?}").to_lowercase(),
                None if self.live.is_over() => break "over".into(),
                None if until <= self.now => break "due".into(),
                None => {}
            }
            let next = (Instant::ZERO + self.live.next_deadline())
                .min(due)
                .min(until);
            self.now = self.now.max(next);
            self.live.advance(self.now - Instant::ZERO)?;
        };
        Ok(format!("{} {reason}", self.now.as_micros()))
    }
}
