//! A command on the wire, in the manner of RICE: an invocation is answered at once with a WAIT,
//! and the result is fetched by name.

use dsme_lora::Extended;
use icn_dsme::ask::Answer;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label, Refusal, after, content_type, name_of};
use micros::Duration;
use ndn::{Data, Interest, Name, NameBuf, Signer, reflexive, tlv};

use crate::{Call, Return};

const CALL: &str = "_call";
const RESULT: &str = "_result";
const VERSION: u8 = 1;

/// A WAIT's own fields, and the one that an invocation's has besides.
const NAME: u32 = 7;
const DELAY_MS: u32 = 128;
const STAGE: u32 = 132;

/// `/<site>/<node>/_call/<RNP>`. It may be repeated at will, each time with a fresh RNP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation<'a> {
    pub prefix: reflexive::Prefix,
    /// How much longer the command may wait for its slot.
    pub lifetime: Duration,
    pub subject: Subject<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject<'a> {
    /// Asks for the node's address, which a call's signature covers.
    Who,
    Call(Call<'a>),
    /// The gateway is to fetch the call as `/<RNP>`, whose Content is its [`crate::Message`].
    Deferred {
        sequence: u64,
    },
}

fn node_of(name: Name<'_>, word: &str) -> Option<[Label; 2]> {
    after(name.suffix(2), &[word])?;
    let label = |at| Label::from_bytes(name.get(at)?.as_generic()?).ok();
    Some([label(0)?, label(1)?])
}

/// The site and node of a name that is meant as an invocation.
pub fn callee(name: Name<'_>) -> Option<[Label; 2]> {
    node_of(name, CALL)
}

pub fn result_name(site: &str, node: &str, sequence: u64) -> Result<NameBuf, Error> {
    let mut name = name_of(&[site, node, RESULT])?;
    name.push_decimal(sequence)?;
    Ok(name)
}

pub fn parse_result_name(name: Name<'_>) -> Option<([Label; 2], u64)> {
    let sequence = name.get(3).filter(|_| name.len() == 4)?.as_decimal()?;
    Some((node_of(name, RESULT)?, sequence))
}

impl<'a> Invocation<'a> {
    pub fn parse(interest: &Interest<'a>) -> Result<Self, Error> {
        let prefix = reflexive::trigger_prefix(interest).ok_or(Error::Malformed)?;
        let reader = &mut Reader::new(interest.parameters.unwrap_or_default());
        reader.version(VERSION)?;
        Ok(Self {
            prefix: prefix.value.try_into().or(Err(Error::Malformed))?,
            lifetime: Duration::from_millis(reader.number::<u32>()?.into()),
            subject: match reader.byte()? {
                0 => Subject::Who,
                1 => Subject::Call(Call::read(reader)?),
                2 => Subject::Deferred {
                    sequence: reader.number()?,
                },
                _ => return Err(Error::Version),
            },
        })
    }

    pub fn emit<'b>(
        &self,
        [site, node]: [&str; 2],
        nonce: u32,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut name: NameBuf = name_of(&[site, node, CALL])?;
        name.push(reflexive::component(&self.prefix))?;
        let mut parameters = [0; 8 + Call::MAX];
        let mut writer = Writer::new(&mut parameters);
        writer.byte(VERSION);
        writer.number(self.lifetime.as_millis().min(u32::MAX.into()));
        match &self.subject {
            Subject::Who => _ = writer.byte(0),
            Subject::Call(call) => call.write(writer.byte(1)),
            Subject::Deferred { sequence } => _ = writer.byte(2).number(*sequence),
        }
        let mut interest = Interest::new(name.as_name());
        interest.nonce = Some(nonce.to_be_bytes());
        interest.parameters = Some(writer.finish()?);
        Ok(interest.emit(buffer)?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Queued,
    Sent,
    /// The result can be fetched.
    Answered,
}

/// What a gateway says to an invocation, or to an Interest for a result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reply<'a> {
    Address(Extended),
    Wait {
        stage: Stage,
        /// When the next stage is expected.
        delay: Duration,
        result: Name<'a>,
    },
    Refused(Refusal),
    Return(Return),
}

impl<'a> Reply<'a> {
    pub fn parse(data: &Data<'a>) -> Option<Self> {
        let reader = &mut Reader::new(data.content);
        Some(match (data.content_type, Answer::parse(data)) {
            (content_type::ADDRESS, _) => {
                Self::Address(Extended(u64::from_be_bytes(reader.array().ok()?)))
            }
            (content_type::RETURN, _) => Self::Return(Return::read(reader).ok()?),
            (_, Some(Answer::Refused(refusal))) => Self::Refused(refusal),
            (_, Some(Answer::Wait { delay, name })) => {
                let [.., stage] = tlv::fields(data.content, &[NAME, DELAY_MS, STAGE]).ok()?;
                let stages = [Stage::Queued, Stage::Sent, Stage::Answered];
                Self::Wait {
                    stage: *stages.get(usize::from(*stage?.first()?))?,
                    delay,
                    result: name,
                }
            }
            _ => return None,
        })
    }

    pub fn emit<'b>(
        &self,
        name: Name<'_>,
        signer: Signer<'_>,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let content = &mut [0; 144];
        let (content_type, content) = match self {
            Self::Refused(refusal) => return Answer::Refused(*refusal).emit(name, signer, buffer),
            Self::Address(address) => (content_type::ADDRESS, &address.0.to_be_bytes()[..]),
            Self::Return(answer) => {
                let mut writer = Writer::new(content);
                answer.write(&mut writer);
                (content_type::RETURN, writer.finish()?)
            }
            Self::Wait {
                stage,
                delay,
                result,
            } => {
                let mut writer = tlv::Writer::new(content);
                writer.put(NAME, result.as_bytes());
                writer.put_uint(DELAY_MS, delay.as_micros().div_ceil(1000));
                writer.put_uint(STAGE, *stage as u64);
                (content_type::WAIT, writer.finish()?)
            }
        };
        let mut data = Data::new(name, content);
        data.content_type = content_type;
        Ok(data.emit(signer, buffer)?)
    }
}
