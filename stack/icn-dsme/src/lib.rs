//! ICN over DSME: compression, fragments and protocol messages.
