//! The result of dissecting a frame, and its text and JSON forms.

use std::fmt::{self, Display};

use lora_icn_capture::Record;
use lora_icn_collector::Value;
use micros::Duration;
use serde_json::{Map, Value as Json};

/// Named values in the order in which they are printed. An absent field is null and is not printed.
/// No string contains a control character.
pub(crate) type Fields = Vec<(&'static str, Json)>;

const UNREADABLE: &str = "unreadable";

/// The words of the text form that the JSON form spells differently, because scripts match on what
/// release 0.1 printed. Each is the value of a message's `type` or `step`.
const JSON_SPELLINGS: [(&str, &str); 4] = [
    ("command-pending", "summons"),
    ("fetch-command", "claim"),
    ("recipient-bitmap", "roll"),
    ("unknown-key", "no-bond"),
];

/// Converts fields to a JSON object.
pub(crate) fn object(fields: Fields) -> Json {
    let fields = fields.into_iter().map(|(key, value)| (key.into(), value));
    Json::Object(Map::from_iter(fields))
}

/// A MAC command, or one message in a frame's payload.
#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) kind: &'static str,
    pub(crate) fields: Fields,
    /// The decoded value, if the message is a reading.
    pub(crate) value: Option<Value>,
}

impl Message {
    pub(crate) fn new(kind: &'static str, fields: Fields) -> Self {
        Self {
            kind,
            fields,
            value: None,
        }
    }

    pub(crate) fn unreadable(why: impl Display, bytes: &[u8]) -> Self {
        let fields = fields!["why": why.to_string(), "hex": hex::encode(bytes)];
        Self::new(UNREADABLE, fields)
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.kind == UNREADABLE
    }

    fn into_json(mut self) -> Json {
        self.fields.retain(|(_, value)| !value.is_null());
        self.fields.extend(fields!["type": self.kind]);
        for (key, value) in &mut self.fields {
            let spelling = JSON_SPELLINGS.iter().find(|(word, _)| *value == *word);
            if let Some((_, spelling)) = spelling.filter(|_| matches!(*key, "type" | "step")) {
                *value = Json::from(*spelling);
            }
        }
        let mut json = object(self.fields);
        if let Ok(Json::Object(decoded)) = serde_json::to_value(self.value) {
            decoded
                .into_iter()
                .for_each(|(key, value)| json[key] = value);
        }
        json
    }
}

/// Everything that `decode` shows of one frame.
#[derive(Debug)]
pub(crate) struct DissectedFrame {
    /// The frame's position in the capture, counted from 1 as in Wireshark.
    number: u64,
    pub(crate) start: Duration,
    frequency_hz: u32,
    rssi_dbm: Option<i16>,
    length: usize,
    pub(crate) kind: &'static str,
    /// The source and destination addresses.
    pub(crate) addresses: Option<[String; 2]>,
    /// The name that the node at either end gave in its registration request.
    pub(crate) node: Option<String>,
    pub(crate) fields: Fields,
    pub(crate) messages: Vec<Message>,
}

impl DissectedFrame {
    pub(crate) fn new(number: u64, record: Record<'_>) -> Self {
        Self {
            number,
            start: record.start,
            frequency_hz: record.frequency_hz,
            rssi_dbm: record.rssi_dbm,
            length: record.frame.len(),
            kind: UNREADABLE,
            addresses: None,
            node: None,
            fields: Fields::new(),
            messages: Vec::new(),
        }
    }

    pub(crate) fn into_json(self) -> Json {
        let mut fields = fields![
            "frame": self.number,
            "time_s": self.start.as_secs_f64(),
            "frequency_hz": self.frequency_hz,
            "rssi_dbm": self.rssi_dbm,
            "length": self.length,
            "type": self.kind,
            "from": self.addresses.as_ref().map(|[from, _]| from),
            "to": self.addresses.as_ref().map(|[_, to]| to),
            "node": self.node,
            "messages": Vec::from_iter(self.messages.into_iter().map(Message::into_json)),
        ];
        fields.extend(self.fields);
        fields.retain(|(_, value)| !value.is_null());
        object(fields)
    }
}

/// Prints one line for the frame, and an indented line for each message.
impl Display for DissectedFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, mhz) = (self.start.as_secs_f64(), f64::from(self.frequency_hz) / 1e6);
        write!(
            f,
            "{:<5} {seconds:.6}  {mhz:.3} MHz {:>3} B ",
            self.number, self.length
        )?;
        if let Some([from, to]) = &self.addresses {
            write!(f, " {from} > {to} ")?;
        }
        write!(f, " {}", self.kind)?;
        write_fields(f, &fields!["node": self.node, "rssi_dbm": self.rssi_dbm])?;
        write_fields(f, &self.fields)?;
        for message in &self.messages {
            write!(f, "\n        {}", message.kind)?;
            write_fields(f, &message.fields)?;
            if let Some(decoded) = &message.value {
                write!(f, " value={decoded}")?;
            }
        }
        writeln!(f)
    }
}

/// Prints fields as `key=value`. False and empty values are omitted, and a true value is shown as
/// its key alone.
fn write_fields(f: &mut fmt::Formatter<'_>, fields: &Fields) -> fmt::Result {
    fields.iter().try_for_each(|(key, value)| match value {
        // A failed check is shown, although it is false.
        Json::Bool(false) if key.ends_with("_ok") => write!(f, " {key}=false"),
        Json::Null | Json::Bool(false) => Ok(()),
        Json::Array(list) if list.is_empty() => Ok(()),
        Json::String(text) if text.is_empty() => Ok(()),
        Json::Bool(true) => write!(f, " {key}"),
        Json::String(text) if !text.contains(' ') => write!(f, " {key}={text}"),
        other => write!(f, " {key}={other}"),
    })
}
