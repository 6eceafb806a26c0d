//! A packet as it arrives from a gateway, and its conversion to a row.

use dsme_lora::radio::LinkQuality;
use icn_dsme::{Label, Reading, Timestamp};
use lora_icn_client::{TimeEstimate, is_plausible_timestamp};

use super::row::{Row, name};
use super::value::Value;
use crate::time::Utc;

/// A Data packet that a gateway has pushed, with the circumstances of its arrival.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub(crate) data: Vec<u8>,
    pub(crate) gateway: Label,
    quality: Option<LinkQuality>,
    received: Utc,
}

impl Arrival {
    /// Wraps the encoded Data. `quality` is the signal quality at which `gateway` received the
    /// reading.
    pub fn new(data: Vec<u8>, gateway: Label, quality: Option<LinkQuality>, received: Utc) -> Self {
        Self {
            data,
            gateway,
            quality,
            received,
        }
    }

    /// Parses the packet, or returns `None` if it is not a reading. Without a plausible UTC
    /// timestamp, the row's sample time is estimated from its arrival.
    pub(crate) fn parse(&self) -> Option<(Reading<'_>, Row)> {
        let reading = Reading::from_data(&ndn::Data::parse(&self.data).ok()?)?;
        let sampled = match reading.timestamp {
            Some(Timestamp::Utc(utc)) if is_plausible_timestamp(utc, self.received.as_micros()) => {
                Some(Utc::from_micros(utc))
            }
            _ => None,
        };
        let Reading {
            site,
            node,
            stream,
            number,
            ..
        } = reading;
        let mut row = Row {
            id: 0,
            name: name(site, node, stream, number),
            site: site.into(),
            node: node.into(),
            stream: stream.into(),
            number,
            value: Value::of(&reading),
            sampled: sampled.unwrap_or(self.received),
            estimated: sampled.is_none(),
            received: self.received,
            gateway: self.gateway.to_string(),
            rssi_dbm: self.quality.map(|quality| quality.rssi_dbm),
            snr_db: self.quality.map(|quality| quality.snr_db),
            sampled_earliest: None,
            sampled_latest: None,
        };
        if row.estimated {
            row.set_estimate(TimeEstimate::from_arrival(self.received.as_micros()));
        }
        Some((reading, row))
    }
}
