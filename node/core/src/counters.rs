//! The node's counters. The shell, the C library and the simulator show them by these names.

micros::counters! {
    /// What a node has done since it started.
    pub struct Counters {
        /// Samples that were given a number and logged.
        sampled,
        /// Samples that failed, or could not be logged.
        sensor_failures,
        /// Interests and indications sent, not counting registration.
        air_interests,
        /// Readings sent, counting repeats but not health reports.
        air_data,
        /// Registrations granted, not counting renewals.
        registrations,
        /// EDHOC handshakes that ended in link keys.
        handshakes,
        /// Handshake messages and signed site epochs that failed verification.
        false_gateways,
        /// Interests for a reading that arrived from the gateway.
        requests,
        /// Requests that were refused: the reading was gone or too far ahead, or the sensor failed.
        refused_requests,
        /// Requests, refusals and commands for which a queue had no room.
        dropped_requests,
        /// Ranges of readings that were resent because the collector lacked them.
        repairs,
        /// Times that a gateway refused the readings of a previous name or format.
        refused_former_names,
        /// Unsent readings that were erased because the log was full.
        overwritten,
        /// Readings that were never sent because, without custody, too many were waiting.
        queue_overflows,
        /// Records that a power cut left incomplete, or that have several bad bits.
        torn_records,
        /// Writes and erases that did not read back, and bad bits that were corrected.
        flash_faults,
        /// Payloads that could not be decoded.
        malformed,
        /// Commands that were accepted.
        commands,
        /// Commands that arrived again after they had been accepted.
        repeated_commands,
        /// Commands that had expired, were superseded or too old to check, or lacked the site's
        /// signature.
        refused_commands,
        /// Files and images that were old, damaged, too large, for another target, or lacked the
        /// site's signature.
        refused_objects,
        /// Blocks of an object that arrived while the flash was busy.
        dropped_blocks,
        /// Data that answered no fetch.
        unsolicited_data,
        /// Fetched Data of the site whose signature does not lead to the site's key, and any Data
        /// that did not arrive under the node's link key.
        unauthentic_data,
    }
}
