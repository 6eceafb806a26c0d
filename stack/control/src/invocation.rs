//! A command on the wire, in the manner of RICE: an invocation is answered at once with how far the
//! command has come, and is repeated until the reply is the node's answer.

use dsme_lora::ExtendedAddress;
use icn_dsme::ask::Answer;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label, Refusal, strip_words, content_type, name_from_words};
use micros::Duration;
use ndn::{Data, Interest, Name, NameBuf, RttEstimator, Signer, reflexive};

use crate::{Call, Recipient, Return, Validity};

const CALL: &str = "_call";
const VERSION: u8 = 2;

/// A caller asks again within this time, on its own clock. A gateway takes one that has been silent
/// for three times as long to have gone.
pub const MAX_POLL_INTERVAL: Duration = Duration::from_secs(60);

/// `/<site>/<node>/_call/<RNP>`. Each new question has a fresh RNP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation<'a> {
    pub prefix: reflexive::Prefix,
    /// A random number under which the gateway keeps the command.
    pub handle: u32,
    /// How long ago the command was given. A node's oldest command goes first.
    pub age: Duration,
    pub action: Action<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action<'a> {
    /// Asks how far the command has come. The first of these gives it a place in the queue.
    Status,
    Call(Call<'a>),
    /// The gateway is to fetch the call as `/<RNP>`, whose Content is its [`crate::Message`].
    Deferred,
    /// The gateway is not to send the call, or not again.
    Withdraw,
}

/// The site and node of a name that is meant as an invocation.
pub fn callee(name: Name<'_>) -> Option<[Label; 2]> {
    strip_words(name.suffix(2), &[CALL])?;
    let label = |at| Label::from_bytes(name.get(at)?.as_generic()?).ok();
    Some([label(0)?, label(1)?])
}

fn read_millis(reader: &mut Reader<'_>) -> Result<Duration, Error> {
    reader.number().map(Duration::from_millis)
}

impl<'a> Invocation<'a> {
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

/// Where a command stands at a gateway. The codes travel on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The node is not registered at present.
    Offline,
    /// The gateway's table is full of commands whose slots come sooner.
    Full,
    /// An earlier command for the node goes first, or the node's budget of requests is used up.
    Waiting,
    /// The gateway wants the signed call.
    Ready,
    /// The call waits for the node's slot.
    Queued,
    /// The call or a summons has been on the air, and the node's answer is awaited.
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

/// How far a command has come, and all that its caller needs to sign it. Times are on the
/// gateway's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub stage: Stage,
    /// Whether a call with this nonce may have reached the node.
    pub was_sent: bool,
    /// The board that has the name at this gateway.
    pub recipient: Recipient,
    /// The command's nonce, or zero if the gateway does not hold the command; the node's count; and
    /// the deadline of the last call that the gateway took.
    pub validity: Validity,
    pub network_time: Duration,
    /// The time until the node's slot, or else until there may be news.
    pub delay: Duration,
    /// A lifetime that allows four attempts, given the node's `max_delay` and the other commands.
    /// It is the default for a setting, which does no harm by coming late.
    pub lifetime: Duration,
    /// The default for any other command. It allows fewer attempts if they take long.
    pub call_lifetime: Duration,
    /// How many times as fast as the caller's clock the gateway's runs: 1, except in a live
    /// simulation that is sped up.
    pub speed: u32,
}

impl Progress {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            stage: *(Stage::ALL.get(usize::from(reader.byte()?))).ok_or(Error::UnsupportedVersion)?,
            was_sent: reader.byte()? != 0,
            recipient: Recipient {
                node: ExtendedAddress(u64::from_be_bytes(reader.array()?)),
                epoch: reader.number()?,
            },
            validity: Validity::read(reader)?,
            network_time: read_millis(reader)?,
            delay: read_millis(reader)?,
            lifetime: read_millis(reader)?,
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
            self.lifetime,
            self.call_lifetime,
        ] {
            writer.number(time.as_millis());
        }
        writer.number(self.speed);
    }
}

/// What a gateway says to an invocation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reply {
    Progress(Progress),
    Refused(Refusal),
    Return(Return),
}

impl Reply {
    pub fn parse(data: &Data<'_>) -> Option<Self> {
        let reader = &mut Reader::new(data.content);
        match (data.content_type, Answer::parse(data)) {
            (content_type::PROGRESS, _) => Progress::read(reader).ok().map(Self::Progress),
            (content_type::RETURN, _) => Return::read(reader).ok().map(Self::Return),
            (_, Some(Answer::Refused(refusal))) => Some(Self::Refused(refusal)),
            _ => None,
        }
    }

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
