//! Tests of the client library through its public API. They form one binary, which saves linking.

mod bookkeeping;
mod consumer;
mod follower;
mod node_list;
mod publisher;
mod sink;
mod verification;
