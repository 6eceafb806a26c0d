//! Parses what an operator types into a method name and its argument.

use control::{CommandId, MAX_ARGUMENT, SettingsChange};
use icn_dsme::Label;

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
                        "{key:?} is no setting: give interval=5m or max_delay=30s"
                    ));
                }
            }
        }
        if settings.is_empty() {
            return Err("there is no setting: give interval=5m or max_delay=30s".into());
        }
        Ok(Self {
            method: SettingsChange::METHOD.parse().expect("a valid label"),
            argument: crate::to_bytes(|writer| change.write(writer)),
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
