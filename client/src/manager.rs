//! One job of managing a gateway, from its first Interest to its result.

use icn_dsme::Label;
use icn_dsme::bytes::Reader;
use micros::{Duration, Instant};
use ndn::{Data, Frame, Interest, Packet, RttEstimator};
use oorandom::Rand64;
use trust::manage::{self, JoinCandidate, CHUNK_LEN, Command, Failure, Reply, Status, AccessListSummary};
use trust::{SiteAuthority, PublicKey, SecretKey, SoftwareCrypto, sha256};

/// Interests in a row without a reply, to a gateway that has answered before. Two links that each
/// lose 30 % lose so many in a row once in 6,000 times.
const MAX_TRIES: u8 = 32;

/// The same to a gateway that has never answered, and for a [`crate::Publisher`], which starts
/// again by itself. Until a round trip is known they are a second apart.
const MAX_QUICK_TRIES: u8 = 16;

/// A gateway counts as silent after this long without a reply, however few Interests that was.
const MAX_SILENCE: Duration = Duration::from_secs(120);

/// The first pause while the gateway's flash is at work. Later ones are longer.
const BUSY_PAUSE: Duration = Duration::from_millis(50);

/// Replies in a row that bring the job no further: some minutes of a busy flash.
const MAX_SETBACKS: u16 = 600;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ManagementJob {
    Status,
    /// Puts this charter into force, unless it is already.
    InstallAccessList(Vec<u8>),
    /// Reads the charter in force.
    ReadAccessList,
    ListWaiting,
    /// The commands of a [`crate::Publisher`], which give a [`Outcome::Reply`].
    ListNodes {
        from: u16,
    },
    Multicast {
        announcement: Vec<u8>,
        frames: Vec<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ManagementOutcome {
    Status(Status),
    Installed { changed: bool },
    AccessList(Option<Vec<u8>>),
    Waiting(Vec<JoinCandidate>),
    Reply(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ManageError {
    #[error("the gateway does not answer: check that it is running and bridged to this forwarder")]
    NoReply,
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
    job: ManagementJob,
    step: Step,
    sequence: u64,
    installed: Option<AccessListSummary>,
    downloaded: Vec<u8>,
    /// The names of the Interests since the last reply, and when each was sent. On a slow link an
    /// earlier one is answered.
    outstanding: Vec<(Vec<u8>, Instant)>,
    round_trip: RttEstimator,
    due: Instant,
    tries: u8,
    setbacks: u16,
    timeout_error: ManageError,
    random: Rand64,
    packet: Option<Vec<u8>>,
    result: Option<Result<ManagementOutcome, ManageError>>,
}

impl Manager {
    /// `secret` is the site's key. `seed` must differ from run to run.
    pub fn new(
        site: Label,
        secret: SecretKey,
        (gateway, gateway_key): (Label, PublicKey),
        job: ManagementJob,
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
            installed: None,
            downloaded: Vec::new(),
            outstanding: Vec::new(),
            round_trip: RttEstimator::default(),
            due: Instant::ZERO,
            tries: 0,
            setbacks: 0,
            timeout_error: ManageError::NoReply,
            random: Rand64::new(seed.into()),
            packet: None,
            result: None,
        }
    }

    /// Starts a job of one command at `at`, with the sequence number of the last reply.
    pub(crate) fn continue_with(&mut self, job: ManagementJob, at: Instant) {
        (self.job, self.step, self.due) = (job, Step::Work(0), at);
        (self.tries, self.setbacks, self.timeout_error) = (0, 0, ManageError::NoReply);
        self.outstanding.clear();
    }

    /// Does what is due, and says when to call again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        let tries = match self.job {
            ManagementJob::ListNodes { .. } | ManagementJob::Multicast { .. } => MAX_QUICK_TRIES,
            _ if self.round_trip == RttEstimator::default() => MAX_QUICK_TRIES,
            _ => MAX_TRIES,
        };
        let is_overdue = |(_, sent): &(_, Instant)| now - *sent >= MAX_SILENCE;
        let is_silent = self.tries >= tries || self.outstanding.first().is_some_and(is_overdue);
        if self.due <= now && is_silent {
            self.finish(Err(self.timeout_error));
        } else if self.due <= now {
            self.packet = self.build_interest();
            let sent = self
                .packet
                .as_deref()
                .and_then(|wire| Interest::parse(wire).ok());
            self.outstanding
                .extend(sent.map(|it| (it.name.as_bytes().to_vec(), now)));
            (self.tries, self.due) = (self.tries + 1, now + self.round_trip.timeout());
        }
        self.due
    }

    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        self.packet.take()
    }

    pub fn poll_result(&mut self) -> Option<Result<ManagementOutcome, ManageError>> {
        self.result.take()
    }

    /// Takes a packet, and says whether it was the awaited reply. Poll next.
    pub fn handle_packet(&mut self, now: Instant, wire: &[u8]) -> bool {
        let Ok(Frame {
            packet: Packet::Data(data),
            ..
        }) = Frame::parse(wire)
        else {
            return false;
        };
        let asked = (self.outstanding.iter()).find(|(name, _)| name == data.name.as_bytes());
        let sent = asked
            .map(|&(_, at)| at)
            .filter(|_| self.due != Instant::NEVER);
        let is_awaited = sent.is_some();
        if is_awaited && !self.gateway_key.has_signed(&SoftwareCrypto, data.signature()) {
            self.timeout_error = ManageError::Unauthentic;
        } else if let Some(sent) = sent {
            // Each Interest has a name of its own, so every reply is a measurement.
            self.round_trip.handle_answer(now - sent, 1);
            (self.tries, self.due) = (0, now);
            self.outstanding.clear();
            if let Some(result) = self.handle_reply(now, &data).transpose() {
                self.finish(result.map_err(ManageError::from));
            }
        }
        is_awaited
    }

    fn finish(&mut self, result: Result<ManagementOutcome, ManageError>) {
        (self.result, self.due) = (Some(result), Instant::NEVER);
    }

    fn build_interest(&mut self) -> Option<Vec<u8>> {
        let nonce = self.random.rand_u64() as u32;
        let Step::Work(offset) = self.step else {
            let name =
                manage::status_name(&self.site, &self.gateway, self.random.rand_u64()).ok()?;
            let mut interest = Interest::new(name.as_name());
            interest.nonce = Some(nonce.to_be_bytes());
            interest.lifetime = Some(RttEstimator::LIFETIME);
            return crate::encode(|buffer| interest.emit(buffer)).ok();
        };
        let command = match &self.job {
            ManagementJob::InstallAccessList(charter) => match charter[offset..].chunks(CHUNK_LEN).next() {
                Some(bytes) => Command::Write {
                    offset: offset as u32,
                    bytes,
                },
                None => Command::Commit {
                    len: offset as u32,
                    digest: sha256(&[charter]),
                },
            },
            ManagementJob::ReadAccessList => Command::Read {
                offset: offset as u32,
            },
            ManagementJob::ListWaiting | ManagementJob::Status => Command::ListCandidates,
            &ManagementJob::ListNodes { from } => Command::ListNodes { from },
            ManagementJob::Multicast {
                announcement,
                frames,
            } => Command::Multicast {
                announcement,
                frames,
            },
        };
        let key = SiteAuthority::new(&SoftwareCrypto, &self.site, &self.secret)?.signer()?;
        let names = [self.site.as_str(), &self.gateway];
        crate::encode(|buffer| command.emit(names, self.sequence, nonce, &key, buffer)).ok()
    }

    fn handle_reply(&mut self, now: Instant, data: &Data<'_>) -> Result<Option<ManagementOutcome>, Failure> {
        let reply = Reply::parse(data.content).map_err(|_| Failure::Malformed)?;
        self.sequence = reply.sequence;
        match (reply.outcome, self.step) {
            (Ok(body), Step::Work(offset)) => self.handle_command_reply(now, offset, body),
            (Ok(body), _) => {
                self.handle_status(now, Status::parse(body).map_err(|_| Failure::Malformed)?)
            }
            // The frames may have been queued already, or be meant for a gateway that has since
            // restarted. Only the publisher knows which of them may be sent again.
            (Err(Failure::StaleSequence), _) if matches!(self.job, ManagementJob::Multicast { .. }) => Err(Failure::StaleSequence),
            (Err(failure @ (Failure::StaleSequence | Failure::Busy)), step) => {
                self.retry_from(now, step, failure)
            }
            // The gateway has restarted, or somebody else is writing too.
            (Err(Failure::Incomplete), _) => self.retry_from(now, Step::Status, Failure::Incomplete),
            (Err(failure), _) => Err(failure),
        }
    }

    /// Goes back to a step, unless that has happened too often. Starting over counts for more.
    fn retry_from(
        &mut self,
        now: Instant,
        step: Step,
        failure: Failure,
    ) -> Result<Option<ManagementOutcome>, Failure> {
        self.setbacks += if step == self.step { 1 } else { MAX_SETBACKS / 4 };
        let pause = BUSY_PAUSE * u64::from(1 + self.setbacks % (MAX_SETBACKS / 4) / 8);
        (self.step, self.due) = (step, now + pause);
        if self.setbacks > MAX_SETBACKS {
            Err(failure)
        } else {
            Ok(None)
        }
    }

    fn handle_status(&mut self, now: Instant, status: Status) -> Result<Option<ManagementOutcome>, Failure> {
        self.installed = status.access_list;
        let (digest, changed) = (
            status.access_list.map(|it| it.digest),
            self.step == Step::Confirm,
        );
        Ok(match &self.job {
            ManagementJob::Status => Some(ManagementOutcome::Status(status)),
            ManagementJob::InstallAccessList(charter) if digest == Some(sha256(&[charter])) => {
                Some(ManagementOutcome::Installed { changed })
            }
            ManagementJob::InstallAccessList(_) if changed => {
                return self.retry_from(now, Step::Confirm, Failure::Incomplete);
            }
            ManagementJob::ReadAccessList if digest.is_none() => Some(ManagementOutcome::AccessList(None)),
            _ => {
                self.step = Step::Work(0);
                self.downloaded.clear();
                None
            }
        })
    }

    fn handle_command_reply(
        &mut self,
        now: Instant,
        offset: usize,
        body: &[u8],
    ) -> Result<Option<ManagementOutcome>, Failure> {
        self.setbacks -= self.setbacks % (MAX_SETBACKS / 4);
        self.step = match &self.job {
            ManagementJob::InstallAccessList(charter) if offset == charter.len() => Step::Confirm,
            ManagementJob::InstallAccessList(charter) => Step::Work(charter.len().min(offset + CHUNK_LEN)),
            ManagementJob::ReadAccessList if body.len() == CHUNK_LEN && offset < trust::access_list::MAX_LEN => {
                self.downloaded.extend(body);
                Step::Work(self.downloaded.len())
            }
            ManagementJob::ReadAccessList => {
                self.downloaded.extend(body);
                if self
                    .installed
                    .is_some_and(|it| it.digest == sha256(&[&self.downloaded]))
                {
                    return Ok(Some(ManagementOutcome::AccessList(Some(std::mem::take(&mut self.downloaded)))));
                }
                return self.retry_from(now, Step::Status, Failure::Incomplete);
            }
            ManagementJob::ListNodes { .. } | ManagementJob::Multicast { .. } => return Ok(Some(ManagementOutcome::Reply(body.into()))),
            ManagementJob::ListWaiting | ManagementJob::Status => {
                let reader = &mut Reader::new(body);
                let waiting = std::iter::from_fn(|| JoinCandidate::read(reader).ok());
                return Ok(Some(ManagementOutcome::Waiting(waiting.collect())));
            }
        };
        Ok(None)
    }
}
