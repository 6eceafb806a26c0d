//! The result of dissecting a frame, and its text and JSON forms.

use std::fmt::{self, Display};

use lora_icn_capture::Record;
use lora_icn_collector::Meaning;
use micros::Duration;
use serde_json::{Map, Value};

/// Named values in the order in which they are printed. An absent field is null and is not printed.
/// No string contains a control character.
pub type Fields = Vec<(&'static str, Value)>;

const UNREADABLE: &str = "unreadable";

/// Converts fields to a JSON object.
pub fn object(fields: Fields) -> Value {
    let fields = fields.into_iter().map(|(key, value)| (key.into(), value));
    Value::Object(Map::from_iter(fields))
}

/// A MAC command, or one message in a frame's payload.
#[derive(Debug)]
pub struct Message {
    pub kind: &'static str,
    pub fields: Fields,
    /// The decoded value, if the message is a reading.
    pub value: Option<Meaning>,
}

impl Message {
    pub fn new(kind: &'static str, fields: Fields) -> Self {
        Self {
            kind,
            fields,
            value: None,
        }
    }

    pub fn unreadable(why: impl Display, bytes: &[u8]) -> Self {
        let fields = fields!["why": why.to_string(), "hex": hex::encode(bytes)];
        Self::new(UNREADABLE, fields)
    }

    pub fn is_unreadable(&self) -> bool {
        self.kind == UNREADABLE
    }

    fn into_json(mut self) -> Value {
        self.fields.retain(|(_, value)| !value.is_null());
        self.fields.extend(fields!["type": self.kind]);
        let mut json = object(self.fields);
        if let Ok(Value::Object(meaning)) = serde_json::to_value(self.value) {
            meaning
                .into_iter()
                .for_each(|(key, value)| json[key] = value);
        }
        json
    }
}

/// Everything that `decode` shows of one frame.
#[derive(Debug)]
pub struct DissectedFrame {
    /// The frame's position in the capture, counted from 1 as in Wireshark.
    number: u64,
    pub start: Duration,
    frequency_hz: u32,
    rssi_dbm: Option<i16>,
    length: usize,
    pub kind: &'static str,
    /// The source and destination addresses.
    pub addresses: Option<[String; 2]>,
    /// The name that the node at either end gave in its registration request.
    pub node: Option<String>,
    pub fields: Fields,
    pub messages: Vec<Message>,
}

impl DissectedFrame {
    pub fn new(number: u64, record: Record<'_>) -> Self {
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

    pub fn into_json(self) -> Value {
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
            if let Some(meaning) = &message.value {
                write!(f, " value={meaning}")?;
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
        Value::Bool(false) if key.ends_with("_ok") => write!(f, " {key}=false"),
        Value::Null | Value::Bool(false) => Ok(()),
        Value::Array(list) if list.is_empty() => Ok(()),
        Value::String(text) if text.is_empty() => Ok(()),
        Value::Bool(true) => write!(f, " {key}"),
        Value::String(text) if !text.contains(' ') => write!(f, " {key}={text}"),
        other => write!(f, " {key}={other}"),
    })
}
