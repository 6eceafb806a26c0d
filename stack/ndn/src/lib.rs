//! NDN v0.3 and NDNLPv2: codec, signatures and forwarder.
