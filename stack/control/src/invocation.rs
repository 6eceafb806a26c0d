//! How a host hands a command to a gateway over NDN, following RICE (remote method invocation in
//! ICN).
//!
//! The gateway answers each [`Invocation`] at once with the command's [`Progress`]. The caller
//! repeats the invocation until the reply is the node's [`Return`].

use dsme_lora::ExtendedAddress;
use icn_dsme::ask::Answer;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label, Refusal, content_type, name_from_words, strip_words};
use micros::Duration;
use ndn::{Data, Interest, Name, NameBuf, RttEstimator, Signer, reflexive};

use crate::{Call, Recipient, Return, Validity};

const CALL: &str = "_call";
const VERSION: u8 = 2;

/// The longest time between a caller's invocations, on the caller's clock. A gateway assumes that a
/// caller has gone after three times as long.
pub const MAX_POLL_INTERVAL: Duration = Duration::from_secs(60);

/// The Interest `/<site>/<node>/_call/<RNP>`, which submits, polls or withdraws a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation<'a> {
    /// The reflexive name prefix (RNP), which is fresh for each invocation other than a
    /// retransmission.
    pub prefix: reflexive::Prefix,
    /// A random number that the caller chooses, by which the gateway recognises later invocations
    /// for the same command.
    pub handle: u32,
    /// How long ago the operator gave the command. A node's oldest command is sent first.
    pub age: Duration,
    /// What the gateway is asked to do.
    pub action: Action<'a>,
}

/// What an invocation asks the gateway to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action<'a> {
    /// Report the command's progress. The first such request also queues the command.
    Status,
    /// Send this call to the node.
    Call(Call<'a>),
    /// Fetch the call from the caller with a reflexive Interest for `/<RNP>`, and send it to the
    /// node. The Content of that Data is the call's [`crate::Message`].
    Deferred,
    /// Do not send the call, or do not send it again.
    Withdraw,
}

/// Returns the site and the node if `name` is under a `_call` prefix.
pub fn callee(name: Name<'_>) -> Option<[Label; 2]> {
    strip_words(name.suffix(2), &[CALL])?;
    let label = |at| Label::from_bytes(name.get(at)?.as_generic()?).ok();
    Some([label(0)?, label(1)?])
}

fn read_millis(reader: &mut Reader<'_>) -> Result<Duration, Error> {
    reader.number().map(Duration::from_millis)
}

impl<'a> Invocation<'a> {
    /// Parses an Interest for which [`callee`] has returned a node.
    pub fn parse(interest: &Interest<'a>) -> Result<Self, Error> {
        let prefix = reflexive::trigger_prefix(interest).ok_or(Error::Malformed)?;
        let reader = &mut Reader::new(interest.parameters.unwrap_or_default());
        reader.version(VERSION)?;
        Ok(Self {
            prefix: prefix.value.try_into().or(Err(Error::Malformed))?,
            handle: reader.number()?,
            age: read_millis(reader)?,
            action: match reader.byte()? {
                0 => Action::Status,
                1 => Action::Call(Call::read(reader)?),
                2 => Action::Deferred,
                3 => Action::Withdraw,
                _ => return Err(Error::UnsupportedVersion),
            },
        })
    }

    /// Encodes the invocation as an Interest for this site and node.
    pub fn emit<'b>(
        &self,
        [site, node]: [&str; 2],
        nonce: u32,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut name: NameBuf = name_from_words(&[site, node, CALL])?;
        name.push(reflexive::component(&self.prefix))?;
        let mut parameters = [0; 16 + Call::MAX_LEN];
        let mut writer = Writer::new(&mut parameters);
        (writer.byte(VERSION).number(self.handle)).number(self.age.as_millis());
        match &self.action {
            Action::Status => _ = writer.byte(0),
            Action::Call(call) => call.write(writer.byte(1)),
            Action::Deferred => _ = writer.byte(2),
            Action::Withdraw => _ = writer.byte(3),
        }
        let mut interest = Interest::new(name.as_name());
        interest.nonce = Some(nonce.to_be_bytes());
        interest.lifetime = Some(RttEstimator::LIFETIME);
        interest.parameters = Some(writer.finish()?);
        Ok(interest.emit(buffer)?)
    }
}

/// The stage that a command has reached at a gateway. The variants' positions are their codes on
/// the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The node is not registered at present.
    Offline,
    /// The gateway's table is full of commands whose slots come sooner.
    Full,
    /// An earlier command for the node goes first, or the node's budget of requests is used up.
    Waiting,
    /// The gateway is ready for the caller to sign and send the call.
    Ready,
    /// The call waits for the node's slot.
    Queued,
    /// The call or a [`CommandPending`](crate::Message::CommandPending) has been transmitted, and
    /// the gateway waits for the node's answer.
    Sent,
    /// The gateway sends nothing more under this handle.
    Closed,
}

impl Stage {
    const ALL: [Self; 7] = [
        Self::Offline,
        Self::Full,
        Self::Waiting,
        Self::Ready,
        Self::Queued,
        Self::Sent,
        Self::Closed,
    ];
}

/// A command's progress at a gateway, with everything that the caller needs to sign the call.
///
/// Times are on the gateway's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The stage that the command has reached.
    pub stage: Stage,
    /// Whether a call with this nonce may have reached the node.
    pub was_sent: bool,
    /// The board that is registered under the node's name at this gateway.
    pub recipient: Recipient,
    /// The command's nonce, which is zero if the gateway does not hold the command, and the node's
    /// current count of accepted commands. The deadline is that of the last call that the gateway
    /// accepted.
    pub validity: Validity,
    /// The current network time, from which the caller computes a deadline.
    pub network_time: Duration,
    /// The time until the node's slot, or else until the progress may have changed.
    pub delay: Duration,
    /// The default lifetime of a `set` command, which does no harm by arriving late. It allows four
    /// attempts, given the node's `max_delay` and the other commands.
    pub settings_lifetime: Duration,
    /// The default lifetime of any other command. It is shorter than `settings_lifetime` if
    /// attempts take long, but allows at least one.
    pub call_lifetime: Duration,
    /// How many times faster the gateway's clock runs than the caller's. It is 1 except in an
    /// accelerated live simulation.
    pub speed: u32,
}

impl Progress {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            stage: *(Stage::ALL.get(usize::from(reader.byte()?)))
                .ok_or(Error::UnsupportedVersion)?,
            was_sent: reader.byte()? != 0,
            recipient: Recipient {
                node: ExtendedAddress(u64::from_be_bytes(reader.array()?)),
                epoch: reader.number()?,
            },
            validity: Validity::read(reader)?,
            network_time: read_millis(reader)?,
            delay: read_millis(reader)?,
            settings_lifetime: read_millis(reader)?,
            call_lifetime: read_millis(reader)?,
            speed: reader.number::<u32>()?.max(1),
        })
    }

    fn write(&self, writer: &mut Writer<'_>) {
        (writer.put(&[self.stage as u8, self.was_sent.into()]))
            .put(&self.recipient.node.0.to_be_bytes())
            .number(self.recipient.epoch);
        self.validity.write(writer);
        for time in [
            self.network_time,
            self.delay,
            self.settings_lifetime,
            self.call_lifetime,
        ] {
            writer.number(time.as_millis());
        }
        writer.number(self.speed);
    }
}

/// A gateway's reply to an [`Invocation`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reply {
    /// The node has not answered yet.
    Progress(Progress),
    /// The gateway refuses the command.
    Refused(Refusal),
    /// The node's answer.
    Return(Return),
}

impl Reply {
    /// Parses a Data packet. Returns `None` unless it is a valid reply. The caller checks the
    /// signature.
    pub fn parse(data: &Data<'_>) -> Option<Self> {
        let reader = &mut Reader::new(data.content);
        match (data.content_type, Answer::parse(data)) {
            (content_type::PROGRESS, _) => Progress::read(reader).ok().map(Self::Progress),
            (content_type::RETURN, _) => Return::read(reader).ok().map(Self::Return),
            (_, Some(Answer::Refused(refusal))) => Some(Self::Refused(refusal)),
            _ => None,
        }
    }

    /// Encodes the reply as the Data that answers the invocation called `name`.
    pub fn emit<'b>(
        &self,
        name: Name<'_>,
        signer: Signer<'_>,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let content = &mut [0; 64];
        let mut writer = Writer::new(content);
        let content_type = match self {
            Self::Refused(refusal) => return Answer::Refused(*refusal).emit(name, signer, buffer),
            Self::Progress(progress) => {
                progress.write(&mut writer);
                content_type::PROGRESS
            }
            Self::Return(answer) => {
                answer.write(&mut writer);
                content_type::RETURN
            }
        };
        let mut data = Data::new(name, writer.finish()?);
        data.content_type = content_type;
        Ok(data.emit(signer, buffer)?)
    }
}
