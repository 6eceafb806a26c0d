//! A LoRa-ICN site: the real cores on modelled boards, and the hosts beyond the gateway.

mod board;
mod collector;
mod content;
mod hosts;
mod requests;
mod tally;
