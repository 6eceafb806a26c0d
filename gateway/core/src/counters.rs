//! The gateway's counters. Users see their names in the shell and in the simulator's JSON.

micros::counters! {
    /// What a gateway has done since it started, and every reason for which it dropped something.
    pub struct Counters {
        /// Registrations of nodes, without renewals.
        registrations,
        /// Registrations and previous declarations that were refused.
        refused_registrations,
        /// Registration requests of blank nodes that were left unanswered, because the sink had not
        /// yet reported which reading numbers their names have used.
        deferred_registrations,
        /// Queries for the numbers that a name has used, which the sink never answered.
        unanswered_numbers,
        /// Registrations that have ended.
        expired,
        /// Readings that were stored.
        readings,
        /// Readings that arrived again after they had been stored.
        repeats,
        /// Readings that were left unacknowledged because the store was full.
        store_full,
        /// Interests for readings that were queued for nodes.
        air_interests,
        /// Data packets that were queued for nodes, without replies to registrations.
        air_data,
        /// Asks that were answered.
        asks,
        /// Asks that were answered with a WAIT for a reading that had not arrived yet.
        waits,
        /// Asks, Interests and nodes' announcements of readings that were refused.
        refused_requests,
        /// Interests to nodes whose reading did not arrive in time.
        unanswered,
        /// Triggers that were sent to the sink, including retransmissions.
        triggers,
        /// Readings that the sink has acknowledged.
        pushed,
        /// Readings that the sink acknowledged before they had to be written to flash.
        pushed_from_ram,
        /// Offers that the sink did not acknowledge. Each is made again.
        failed_pushes,
        /// Requests to nodes to send again the readings that the sink lacks.
        resend_requests,
        /// Prefix registrations and withdrawals that the forwarder upstream has confirmed.
        announcements,
        /// Prefix registrations that the forwarder upstream has refused.
        refused_announcements,
        /// Frames from a device that is not registered.
        unregistered,
        /// Messages that their node may not send, such as Data that is not one of its own readings.
        foreign,
        /// Frames and packets that could not be decoded.
        malformed,
        /// Packets from upstream with a wrong digest.
        damaged,
        /// Packets that were too long for their link.
        oversized,
        /// Fragments that came out of order, or for which no reassembly buffer was free.
        dropped_fragments,
        /// Frames that were dropped because too many were waiting for the flash.
        intake_full,
        /// Packets for which the coordinator's queue had no room.
        downlink_full,
        /// Packets for which the link upstream had no room.
        line_full,
        /// Records that a power cut left incomplete, or that have several bad bits.
        torn_records,
        /// Writes and erases that did not read back, and bad bits that were corrected.
        flash_faults,
        /// EDHOC handshakes with a node that the access list admits.
        handshakes,
        /// Link keys that were issued under the resumption key of an earlier handshake.
        resumptions,
        /// Handshake messages that were malformed or not authentic, or for which there was no room.
        failed_handshakes,
        /// Handshakes with a node that is unlisted or revoked.
        refused_nodes,
        /// Readings without a valid signature, from a node that is listed as signing.
        unsigned_readings,
        /// Replies that the sink had not signed, and Data for nodes whose signer is revoked.
        unauthentic,
        /// Management commands that were not carried out, and calls that the site had not signed.
        refused_commands,
        /// Calls and `CommandPending` messages that were queued for nodes, including repeats.
        calls,
        /// Calls that were fetched from their caller with a reflexive Interest.
        deferred_calls,
        /// Commands that their caller withdrew before they had been sent.
        expired_calls,
        /// Commands that were evicted from a full table by more urgent ones.
        displaced_calls,
        /// Fetches of readings from silent nodes that were evicted from a nearly full table.
        displaced_requests,
        /// Frames that were queued for multicast.
        fed_frames,
        /// Nodes' reports on a multicast object that its sender did not collect in time.
        dropped_reports,
    }
}
