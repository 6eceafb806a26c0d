//! Recognises the sink's replies to the gateway by their names.

use icn_dsme::numbering::NumberingQuery;
use icn_dsme::push;
use ndn::{Component, Name, reflexive};

use crate::settings::Settings;

/// Which of the gateway's Interests a Data packet from the sink answers.
pub(crate) enum SinkReply<'a> {
    /// The query for the time of day that had this random id.
    Time { query_id: u64 },
    /// The query for the numbers that a name has used, made for the node log with this id.
    Numbers { log_id: u32 },
    /// The trigger that had this reflexive name prefix.
    Acknowledgement { prefix: &'a [u8] },
}

impl<'a> SinkReply<'a> {
    /// Returns `None` if the name is not that of a reply from the sink.
    pub(crate) fn parse(settings: &Settings, name: Name<'a>) -> Option<Self> {
        let sink = settings.sink()?;
        if let Some(query_id) = push::parse_time_name(name, sink) {
            Some(Self::Time { query_id })
        } else if let Some(log_id) = NumberingQuery::parse_log_id(name, sink) {
            Some(Self::Numbers { log_id })
        } else {
            trigger_prefix(settings, name).map(|prefix| Self::Acknowledgement { prefix })
        }
    }
}

/// Returns the reflexive name prefix in a name, if the name is that of a trigger to the sink.
pub(crate) fn trigger_prefix<'n>(settings: &Settings, name: Name<'n>) -> Option<&'n [u8]> {
    let (name, _) = name.split_last_of(Component::PARAMETERS_DIGEST);
    let (_, prefix) = name.split_last_of(reflexive::COMPONENT_TYPE);
    prefix.filter(|_| settings.sink().is_some_and(|sink| name.starts_with(sink)))
}
