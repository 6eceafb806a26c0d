//! The command that an operator gives, parsed from a method name and its argument.

use control::{CommandId, MAX_ARGUMENT, SettingsChange};
use dsme_lora::ExtendedAddress;
use icn_dsme::Label;
use micros::Duration;

use crate::encoding::to_bytes;

/// A command, and the node that is to run it.
#[derive(Clone, Debug)]
pub struct CallRequest {
    /// The site's name.
    pub site: Label,
    /// The node's name.
    pub node: Label,
    /// The address of the board that the site's node list has under that name. Nothing is signed
    /// for any other board.
    pub address: ExtendedAddress,
    /// The method and its argument.
    pub command: NodeCommand,
    /// The command's sequence number. A node that remembers the same command with this number
    /// repeats its answer, and does not run it again.
    pub sequence: u64,
    /// For how long from now the command may run. With `None`, the gateway suggests a time that
    /// suits the node's `max_delay`.
    pub lifetime: Option<Duration>,
}

/// A method for a node to run, with its argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCommand {
    pub(super) method: Label,
    pub(super) argument: Vec<u8>,
}

impl NodeCommand {
    /// Creates a call of any method. For `set`, the argument is a comma-separated list as for
    /// [`Self::set`]. The error is a message for the operator.
    pub fn call(method: &str, argument: Vec<u8>) -> Result<Self, String> {
        let method: Label = (method.parse()).map_err(|error| format!("the method: {error}"))?;
        if method.as_str() == SettingsChange::METHOD {
            return Self::set(&Vec::from_iter(
                String::from_utf8_lossy(&argument).split(','),
            ));
        }
        match argument.len() {
            ..=MAX_ARGUMENT => Ok(Self { method, argument }),
            len => Err(format!(
                "the argument has {len} bytes, and the limit is {MAX_ARGUMENT}: publish it as a file"
            )),
        }
    }

    /// Creates a change of settings. Each is `interval=TIME`, `max_delay=TIME` or `max_delay=auto`.
    /// The error is a message for the operator.
    pub fn set(settings: &[impl AsRef<str>]) -> Result<Self, String> {
        let mut change = SettingsChange::default();
        for setting in settings {
            let setting = setting.as_ref().to_lowercase();
            let (key, value) = setting.split_once('=').unwrap_or((&setting, ""));
            match (key.trim().replace('-', "_").as_str(), value.trim()) {
                ("interval", time) => change.interval_s = Some(parse_seconds(time)?),
                ("max_delay", "auto") => change.max_delay_s = Some(0),
                ("max_delay", time) => change.max_delay_s = Some(parse_seconds(time)?),
                _ => {
                    return Err(format!(
                        "{key:?} is not a setting: give interval=5m or max_delay=30s"
                    ));
                }
            }
        }
        if settings.is_empty() {
            return Err("there is no setting: give interval=5m or max_delay=30s".into());
        }
        Ok(Self {
            method: SettingsChange::METHOD.parse().expect("a valid label"),
            argument: to_bytes(|writer| change.write(writer)),
        })
    }

    /// Returns the method's name.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// Returns the id under which a node remembers this command when it is sent with `sequence`.
    pub fn id(&self, sequence: u64) -> CommandId {
        CommandId::new(sequence, &self.method, &self.argument)
    }
}

fn parse_seconds(text: &str) -> Result<u32, String> {
    let whole = (humantime::parse_duration(text).ok()).filter(|time| time.subsec_nanos() == 0);
    let seconds = whole.and_then(|time| u32::try_from(time.as_secs()).ok());
    seconds
        .filter(|seconds| (1..=SettingsChange::MAX_SECONDS).contains(seconds))
        .ok_or_else(|| format!("{text:?} is not whole seconds from 1s to 30d: write it as in 5m"))
}
