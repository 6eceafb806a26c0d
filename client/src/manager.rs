//! One job of managing a gateway, from its first Interest to its result.

use icn_dsme::Label;
use icn_dsme::bytes::Reader;
use micros::{Duration, Instant};
use ndn::{Data, Frame, Interest, Packet, RoundTrip};
use oorandom::Rand64;
use trust::manage::{self, Applicant, CHUNK, Command, Failure, Reply, Status, Summary};
use trust::{Authority, PublicKey, SecretKey, Software, sha256};

/// Interests in a row without a reply, to a gateway that has answered before. Two links that each
/// lose 30 % lose so many in a row once in 6,000 times.
const TRIES: u8 = 32;

/// The same to a gateway that has never answered, and for a [`crate::Publisher`], which starts
/// again by itself. Until a round trip is known they are a second apart.
const FEWER_TRIES: u8 = 16;

/// A gateway counts as silent after this long without a reply, however few Interests that was.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// The first pause while the gateway's flash is at work. Later ones are longer.
const BUSY_PAUSE: Duration = Duration::from_millis(50);

/// Replies in a row that bring the job no further: some minutes of a busy flash.
const SETBACKS: u16 = 600;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Job {
    Status,
    /// Puts this charter into force, unless it is already.
    Install(Vec<u8>),
    /// Reads the charter in force.
    Read,
    Waiting,
    /// The commands of a [`crate::Publisher`], which give a [`Outcome::Reply`].
    Nodes {
        from: u16,
    },
    Feed {
        announcement: Vec<u8>,
        frames: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    Status(Status),
    Installed { changed: bool },
    Charter(Option<Vec<u8>>),
    Waiting(Vec<Applicant>),
    Reply(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ManageError {
    #[error("the gateway does not answer: check that it is running and bridged to this forwarder")]
    Silent,
    #[error(
        "the replies are not signed by the gateway's key: if it was replaced, certify it again"
    )]
    Unauthentic,
    #[error(transparent)]
    Refused(#[from] Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Status,
    /// The job's commands, from this offset on.
    Work(usize),
    /// Waiting for a committed charter to show in the status.
    Confirm,
}

#[derive(Debug)]
pub struct Manager {
    site: Label,
    gateway: Label,
    gateway_key: PublicKey,
    secret: SecretKey,
    job: Job,
    step: Step,
    sequence: u64,
    in_force: Option<Summary>,
    read: Vec<u8>,
    /// The names of the Interests since the last reply, and when each was sent. On a slow link an
    /// earlier one is answered.
    asked: Vec<(Vec<u8>, Instant)>,
    round_trip: RoundTrip,
    due: Instant,
    tries: u8,
    setbacks: u16,
    silence: ManageError,
    random: Rand64,
    packet: Option<Vec<u8>>,
    result: Option<Result<Outcome, ManageError>>,
}

impl Manager {
    /// `secret` is the site's key. `seed` must differ from run to run.
    pub fn new(
        site: Label,
        secret: SecretKey,
        (gateway, gateway_key): (Label, PublicKey),
        job: Job,
        seed: u64,
    ) -> Self {
        Self {
            site,
            gateway,
            gateway_key,
            secret,
            job,
            step: Step::Status,
            sequence: 0,
            in_force: None,
            read: Vec::new(),
            asked: Vec::new(),
            round_trip: RoundTrip::default(),
            due: Instant::ZERO,
            tries: 0,
            setbacks: 0,
            silence: ManageError::Silent,
            random: Rand64::new(seed.into()),
            packet: None,
            result: None,
        }
    }

    /// Starts a job of one command at `at`, with the sequence number of the last reply.
    pub(crate) fn go_on(&mut self, job: Job, at: Instant) {
        (self.job, self.step, self.due) = (job, Step::Work(0), at);
        (self.tries, self.setbacks, self.silence) = (0, 0, ManageError::Silent);
        self.asked.clear();
    }

    /// Does what is due, and says when to call again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        let tries = match self.job {
            Job::Nodes { .. } | Job::Feed { .. } => FEWER_TRIES,
            _ if self.round_trip == RoundTrip::default() => FEWER_TRIES,
            _ => TRIES,
        };
        let is_overdue = |(_, sent): &(_, Instant)| now - *sent >= LONGEST_SILENCE;
        let is_silent = self.tries >= tries || self.asked.first().is_some_and(is_overdue);
        if self.due <= now && is_silent {
            self.finish(Err(self.silence));
        } else if self.due <= now {
            self.packet = self.interest();
            let sent = self
                .packet
                .as_deref()
                .and_then(|wire| Interest::parse(wire).ok());
            self.asked
                .extend(sent.map(|it| (it.name.as_bytes().to_vec(), now)));
            (self.tries, self.due) = (self.tries + 1, now + self.round_trip.timeout());
        }
        self.due
    }

    pub fn pop_packet(&mut self) -> Option<Vec<u8>> {
        self.packet.take()
    }

    pub fn take_result(&mut self) -> Option<Result<Outcome, ManageError>> {
        self.result.take()
    }

    /// Takes a packet, and says whether it was the awaited reply. Poll next.
    pub fn receive(&mut self, now: Instant, wire: &[u8]) -> bool {
        let Ok(Frame {
            packet: Packet::Data(data),
            ..
        }) = Frame::parse(wire)
        else {
            return false;
        };
        let asked = (self.asked.iter()).find(|(name, _)| name == data.name.as_bytes());
        let sent = asked
            .map(|&(_, at)| at)
            .filter(|_| self.due != Instant::NEVER);
        let is_awaited = sent.is_some();
        if is_awaited && !self.gateway_key.has_signed(&Software, data.signature()) {
            self.silence = ManageError::Unauthentic;
        } else if let Some(sent) = sent {
            // Each Interest has a name of its own, so every reply is a measurement.
            self.round_trip.on_answer(now - sent, 1);
            (self.tries, self.due) = (0, now);
            self.asked.clear();
            if let Some(result) = self.on_reply(now, &data).transpose() {
                self.finish(result.map_err(ManageError::from));
            }
        }
        is_awaited
    }

    fn finish(&mut self, result: Result<Outcome, ManageError>) {
        (self.result, self.due) = (Some(result), Instant::NEVER);
    }

    fn interest(&mut self) -> Option<Vec<u8>> {
        let nonce = self.random.rand_u64() as u32;
        let Step::Work(offset) = self.step else {
            let name =
                manage::status_name(&self.site, &self.gateway, self.random.rand_u64()).ok()?;
            let mut interest = Interest::new(name.as_name());
            interest.nonce = Some(nonce.to_be_bytes());
            interest.lifetime = Some(RoundTrip::LIFETIME);
            return crate::encode(|buffer| interest.emit(buffer)).ok();
        };
        let command = match &self.job {
            Job::Install(charter) => match charter[offset..].chunks(CHUNK).next() {
                Some(bytes) => Command::Write {
                    offset: offset as u32,
                    bytes,
                },
                None => Command::Commit {
                    len: offset as u32,
                    digest: sha256(&[charter]),
                },
            },
            Job::Read => Command::Read {
                offset: offset as u32,
            },
            Job::Waiting | Job::Status => Command::Waiting,
            &Job::Nodes { from } => Command::Nodes { from },
            Job::Feed {
                announcement,
                frames,
            } => Command::Feed {
                announcement,
                frames,
            },
        };
        let key = Authority::new(&Software, &self.site, &self.secret)?.signatory()?;
        let names = [self.site.as_str(), &self.gateway];
        crate::encode(|buffer| command.emit(names, self.sequence, nonce, &key, buffer)).ok()
    }

    fn on_reply(&mut self, now: Instant, data: &Data<'_>) -> Result<Option<Outcome>, Failure> {
        let reply = Reply::parse(data.content).map_err(|_| Failure::Malformed)?;
        self.sequence = reply.sequence;
        match (reply.outcome, self.step) {
            (Ok(body), Step::Work(offset)) => self.on_progress(now, offset, body),
            (Ok(body), _) => {
                self.on_status(now, Status::parse(body).map_err(|_| Failure::Malformed)?)
            }
            // The frames may have been queued already, or be meant for a gateway that has since
            // restarted. Only the publisher knows which of them may be sent again.
            (Err(Failure::Stale), _) if matches!(self.job, Job::Feed { .. }) => Err(Failure::Stale),
            (Err(failure @ (Failure::Stale | Failure::Busy)), step) => {
                self.set_back(now, step, failure)
            }
            // The gateway has restarted, or somebody else is writing too.
            (Err(Failure::Incomplete), _) => self.set_back(now, Step::Status, Failure::Incomplete),
            (Err(failure), _) => Err(failure),
        }
    }

    /// Goes back to a step, unless that has happened too often. Starting over counts for more.
    fn set_back(
        &mut self,
        now: Instant,
        step: Step,
        failure: Failure,
    ) -> Result<Option<Outcome>, Failure> {
        self.setbacks += if step == self.step { 1 } else { SETBACKS / 4 };
        let pause = BUSY_PAUSE * u64::from(1 + self.setbacks % (SETBACKS / 4) / 8);
        (self.step, self.due) = (step, now + pause);
        if self.setbacks > SETBACKS {
            Err(failure)
        } else {
            Ok(None)
        }
    }

    fn on_status(&mut self, now: Instant, status: Status) -> Result<Option<Outcome>, Failure> {
        self.in_force = status.charter;
        let (digest, changed) = (
            status.charter.map(|it| it.digest),
            self.step == Step::Confirm,
        );
        Ok(match &self.job {
            Job::Status => Some(Outcome::Status(status)),
            Job::Install(charter) if digest == Some(sha256(&[charter])) => {
                Some(Outcome::Installed { changed })
            }
            Job::Install(_) if changed => {
                return self.set_back(now, Step::Confirm, Failure::Incomplete);
            }
            Job::Read if digest.is_none() => Some(Outcome::Charter(None)),
            _ => {
                self.step = Step::Work(0);
                self.read.clear();
                None
            }
        })
    }

    fn on_progress(
        &mut self,
        now: Instant,
        offset: usize,
        body: &[u8],
    ) -> Result<Option<Outcome>, Failure> {
        self.setbacks -= self.setbacks % (SETBACKS / 4);
        self.step = match &self.job {
            Job::Install(charter) if offset == charter.len() => Step::Confirm,
            Job::Install(charter) => Step::Work(charter.len().min(offset + CHUNK)),
            Job::Read if body.len() == CHUNK && offset < trust::charter::MAX => {
                self.read.extend(body);
                Step::Work(self.read.len())
            }
            Job::Read => {
                self.read.extend(body);
                if self
                    .in_force
                    .is_some_and(|it| it.digest == sha256(&[&self.read]))
                {
                    return Ok(Some(Outcome::Charter(Some(std::mem::take(&mut self.read)))));
                }
                return self.set_back(now, Step::Status, Failure::Incomplete);
            }
            Job::Nodes { .. } | Job::Feed { .. } => return Ok(Some(Outcome::Reply(body.into()))),
            Job::Waiting | Job::Status => {
                let reader = &mut Reader::new(body);
                let waiting = std::iter::from_fn(|| Applicant::read(reader).ok());
                return Ok(Some(Outcome::Waiting(waiting.collect())));
            }
        };
        Ok(None)
    }
}
