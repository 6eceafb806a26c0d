//! Sans-IO consumer and sink.
