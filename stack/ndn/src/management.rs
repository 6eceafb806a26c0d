//! Prefix registration with the commands of NFD's management protocol.

use micros::Duration;

use crate::tlv::{self, Reader, Writer};
use crate::wire::types::NAME;
use crate::{Component, Data, Error, Interest, Name, NameBuf, Signer};

// The TLV types of the management protocol.
const CONTROL_RESPONSE: u32 = 101;
const STATUS_CODE: u32 = 102;
const STATUS_TEXT: u32 = 103;
const CONTROL_PARAMETERS: u32 = 104;
const FACE_ID: u32 = 105;
const COST: u32 = 106;
const FLAGS: u32 = 108;
const EXPIRATION_PERIOD: u32 = 109;
const ORIGIN: u32 = 111;

/// The longest prefix that a command can be built for, in encoded bytes.
pub(crate) const MAX_PREFIX: usize = 256;
/// The longest name of a command, which has room for the longest prefix, every other parameter and
/// the command's own components.
const MAX_NAME: usize = MAX_PREFIX + 100;

/// The status codes of a [`Response`].
pub mod status {
    /// The command succeeded.
    pub const OK: u64 = 200;
    /// The ControlParameters are missing or invalid.
    pub const MALFORMED: u64 = 400;
    /// The sender is not authorised.
    pub const REFUSED: u64 = 403;
    /// No face has the given FaceId.
    pub const NO_SUCH_FACE: u64 = 410;
    /// The module or verb is not supported.
    pub const UNSUPPORTED: u64 = 501;
    /// The route table is full.
    pub const FULL: u64 = 503;
}

/// The scope that limits how far a name travels. For a command, it selects the forwarder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// `/localhost`: the forwarder on this host.
    Localhost,
    /// `/localhop`: the forwarder at the other end of the link. Stock forwarders refuse such
    /// commands by default.
    Localhop,
}

impl Scope {
    /// Returns the scope that a name's first component gives it, if any.
    pub fn of(name: Name) -> Option<Self> {
        [Self::Localhost, Self::Localhop]
            .into_iter()
            .find(|scope| name.begins_with_word(scope.word()))
    }

    fn word(self) -> &'static [u8] {
        match self {
            Self::Localhost => b"localhost",
            Self::Localhop => b"localhop",
        }
    }
}

/// The operation of a command to the RIB module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// Adds or renews a route.
    Register,
    /// Removes a route.
    Unregister,
}

impl Verb {
    fn word(self) -> &'static [u8] {
        match self {
            Self::Register => b"register",
            Self::Unregister => b"unregister",
        }
    }
}

/// The ControlParameters that describe a route.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameters<'a> {
    /// The prefix of the route.
    pub prefix: Option<Name<'a>>,
    /// The FaceId of the next hop. `None` or 0 means the face on which the command arrived.
    pub face: Option<u64>,
    /// NFD's Origin, which tells who made the route.
    pub origin: Option<u64>,
    /// The route's cost.
    pub cost: Option<u64>,
    /// NFD's route inheritance flags.
    pub flags: Option<u64>,
    /// The ExpirationPeriod. Without one, the route lasts as long as its face.
    pub expiry: Option<Duration>,
}

impl<'a> Parameters<'a> {
    /// Libraries differ in the order of these fields, so any order is accepted.
    fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut parameters = Self::default();
        for field in Reader::new(bytes) {
            let (kind, value) = field?;
            match kind {
                NAME => parameters.prefix = Some(Name::parse(value)?),
                FACE_ID => parameters.face = Some(tlv::uint(value)?),
                ORIGIN => parameters.origin = Some(tlv::uint(value)?),
                COST => parameters.cost = Some(tlv::uint(value)?),
                FLAGS => parameters.flags = Some(tlv::uint(value)?),
                EXPIRATION_PERIOD => {
                    parameters.expiry = Some(Duration::from_millis(tlv::uint(value)?));
                }
                _ => {}
            }
        }
        Ok(parameters)
    }

    fn write(&self, writer: &mut Writer) {
        writer.nested(CONTROL_PARAMETERS, |writer| {
            if let Some(prefix) = self.prefix {
                writer.put(NAME, prefix.as_bytes());
            }
            writer.put_optional_uint(FACE_ID, self.face);
            writer.put_optional_uint(ORIGIN, self.origin);
            writer.put_optional_uint(COST, self.cost);
            writer.put_optional_uint(FLAGS, self.flags);
            writer.put_optional_uint(EXPIRATION_PERIOD, self.expiry.map(Duration::as_millis));
        });
    }
}

/// A `rib/register` or `rib/unregister` command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Command<'a> {
    /// The forwarder that the command is for.
    pub scope: Scope,
    /// Whether to add or remove the route.
    pub verb: Verb,
    /// The route.
    pub parameters: Parameters<'a>,
}

impl<'a> Command<'a> {
    /// Makes a command for a route from `prefix` to the sender's own face. The encoded prefix may
    /// have up to 256 bytes.
    pub fn new(scope: Scope, verb: Verb, prefix: Name<'a>) -> Self {
        let parameters = Parameters {
            prefix: Some(prefix),
            ..Parameters::default()
        };
        Self {
            scope,
            verb,
            parameters,
        }
    }

    /// Whether `name` is under `/localhost/nfd` or `/localhop/nfd`.
    pub fn is_management(name: Name) -> bool {
        Scope::of(name).is_some() && name.suffix(1).begins_with_word(b"nfd")
    }

    /// Parses the name of a command, or of the Data that answers it. The error is the [`status`] to
    /// answer with.
    ///
    /// Both the current and the older form of signed Interest are accepted.
    pub fn parse(name: Name<'a>) -> Result<Self, u64> {
        let word = |index| name.get(index).and_then(Component::as_generic);
        let scope = Scope::of(name).ok_or(status::UNSUPPORTED)?;
        let verb = [Verb::Register, Verb::Unregister]
            .into_iter()
            .find(|verb| [1, 2, 3].map(word) == [&b"nfd"[..], b"rib", verb.word()].map(Some))
            .ok_or(status::UNSUPPORTED)?;
        let parameters = Reader::new(word(4).unwrap_or_default())
            .expect(CONTROL_PARAMETERS)
            .and_then(Parameters::parse)
            .ok()
            .filter(|parameters| parameters.prefix.is_some())
            .ok_or(status::MALFORMED)?;
        Ok(Self {
            scope,
            verb,
            parameters,
        })
    }

    /// Encodes the command as an Interest signed with DigestSha256.
    ///
    /// `random` must be fresh for each command. `time_ms` is the milliseconds since 1970, if known.
    /// ndnd and this crate's router do not need it, but NFD requires it to rise from command to
    /// command.
    pub fn emit<'b>(
        &self,
        random: u64,
        time_ms: Option<u64>,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut name = NameBuf::<MAX_NAME>::new();
        for word in [self.scope.word(), b"nfd", b"rib", self.verb.word()] {
            name.push_generic(word)?;
        }
        let mut writer = Writer::new(buffer);
        self.parameters.write(&mut writer);
        name.push_generic(writer.finish()?)?;

        let nonce = random.to_be_bytes();
        let mut interest = Interest::new(name.as_name());
        interest.must_be_fresh = true;
        interest.nonce = Some(((random >> 32) as u32 ^ random as u32).to_be_bytes());
        interest.lifetime = Some(Interest::DEFAULT_LIFETIME);
        let mut info = Signer::Digest.info();
        info.nonce = Some(&nonce);
        info.time_ms = time_ms;
        interest.emit_signed(Signer::Digest, &info, buffer)
    }
}

/// A ControlResponse: the Content of the Data that answers a [`Command`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response<'a> {
    /// One of the [`status`] codes.
    pub status: u64,
    /// The StatusText, for humans.
    pub text: &'a str,
    /// The route as the forwarder applied it.
    pub parameters: Parameters<'a>,
}

impl<'a> Response<'a> {
    /// Makes a response from its fields.
    pub fn new(status: u64, text: &'a str, parameters: Parameters<'a>) -> Self {
        Self {
            status,
            text,
            parameters,
        }
    }

    /// Whether the command succeeded.
    pub fn is_ok(&self) -> bool {
        self.status == status::OK
    }

    /// Parses the Content of the Data that answers a command.
    pub fn parse(content: &'a [u8]) -> Result<Self, Error> {
        let body = Reader::new(content).expect(CONTROL_RESPONSE)?;
        let [status, text, parameters] =
            tlv::fields(body, &[STATUS_CODE, STATUS_TEXT, CONTROL_PARAMETERS])?;
        Ok(Self {
            status: tlv::uint(status.ok_or(Error::Missing(STATUS_CODE))?)?,
            text: str::from_utf8(text.unwrap_or_default())
                .map_err(|_| Error::BadValue(STATUS_TEXT))?,
            parameters: Parameters::parse(parameters.unwrap_or_default())?,
        })
    }

    /// Encodes the Data that answers the command Interest called `name`.
    pub fn emit<'b>(&self, name: Name, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let mut content = [0; MAX_NAME + 128];
        let mut writer = Writer::new(&mut content);
        writer.nested(CONTROL_RESPONSE, |writer| {
            writer.put_uint(STATUS_CODE, self.status);
            writer.put(STATUS_TEXT, self.text.as_bytes());
            // The parameters are present even in a refusal, because python-ndn fails on a response
            // without them.
            self.parameters.write(writer);
        });
        Data::new(name, writer.finish()?).emit(Signer::Digest, buffer)
    }
}
