//! A dissected frame, as text and as JSON.

use std::fmt::{self, Display};

use lora_icn_capture::Record;
use lora_icn_collector::Meaning;
use micros::Duration;
use serde_json::{Map, Value};

/// A field that is absent is null, and is not printed. No string holds a control character.
pub type Fields = Vec<(&'static str, Value)>;

const UNREADABLE: &str = "unreadable";

pub fn object(fields: Fields) -> Value {
    let fields = fields.into_iter().map(|(key, value)| (key.into(), value));
    Value::Object(Map::from_iter(fields))
}

/// A command, or one part of a payload.
#[derive(Debug)]
pub struct Message {
    pub kind: &'static str,
    pub fields: Fields,
    /// Of a reading.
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

#[derive(Debug)]
pub struct DissectedFrame {
    /// From 1, as in Wireshark.
    number: u64,
    pub start: Duration,
    frequency_hz: u32,
    rssi_dbm: Option<i16>,
    length: usize,
    pub kind: &'static str,
    /// From and to.
    pub addresses: Option<[String; 2]>,
    /// The name under which the device at either end has asked to register.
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

/// A line for the frame, and an indented one for each message.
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

/// What is false or empty is left out, and what is true needs no value.
fn write_fields(f: &mut fmt::Formatter<'_>, fields: &Fields) -> fmt::Result {
    fields.iter().try_for_each(|(key, value)| match value {
        // A wrong digest is news.
        Value::Bool(false) if key.ends_with("_ok") => write!(f, " {key}=false"),
        Value::Null | Value::Bool(false) => Ok(()),
        Value::Array(list) if list.is_empty() => Ok(()),
        Value::String(text) if text.is_empty() => Ok(()),
        Value::Bool(true) => write!(f, " {key}"),
        Value::String(text) if !text.contains(' ') => write!(f, " {key}={text}"),
        other => write!(f, " {key}={other}"),
    })
}
