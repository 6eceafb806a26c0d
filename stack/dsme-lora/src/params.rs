//! The options that a profile chooses. Both ends of a link must use the same.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Params {
    pub windows: RxWindowMode,
    pub allocation: AllocationMode,
    /// Whether the next beacon acknowledges uplink slots.
    pub beacon_acks: bool,
    /// Whether a device hears every beacon and acts on its payloads and pending addresses.
    pub indirect: bool,
    /// Whether a device listens through every CAP, and not only while it awaits a reply.
    pub listen_in_cap: bool,
    pub csma: CsmaParams,
    /// Whether the duty ledger holds transmissions back. Only a simulator may turn this off.
    pub duty_limit: bool,
}

impl Params {
    pub const DEFAULT: Self = Self {
        windows: RxWindowMode::Measured,
        allocation: AllocationMode::Negotiated,
        beacon_acks: true,
        indirect: false,
        listen_in_cap: false,
        csma: CsmaParams::DEFAULT,
        duty_limit: true,
    };

    pub const PAPER: Self = Self {
        windows: RxWindowMode::WholeSlot,
        allocation: AllocationMode::Fixed,
        beacon_acks: false,
        csma: CsmaParams::STANDARD,
        ..Self::DEFAULT
    };
}

/// How long a device keeps its receiver on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RxWindowMode {
    /// Through every beacon slot and every downlink slot of its own.
    WholeSlot,
    /// For as long as its clock's uncertainty requires, and only for the beacons that it needs.
    Measured,
}

/// How a lease comes into force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationMode {
    /// As soon as the device adopts it.
    Fixed,
    /// After a GTS request, response and notify for each slot of its own.
    Negotiated,
}

/// Slotted CSMA-CA. Exponents above 15 count as 15.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CsmaParams {
    /// macMinBE. Raising it delays every frame and separates more contenders.
    pub min_be: u8,
    /// macMaxBE.
    pub max_be: u8,
    /// macMaxCsmaBackoffs.
    pub max_backoffs: u8,
    /// macMaxFrameRetries.
    pub max_retries: u8,
    /// CW: backoff periods in a row that must be clear. CAD sees preambles only, so a frame in
    /// progress goes unnoticed unless these span its whole length. Each costs one CAD, and those
    /// beyond the longest frame and its acknowledgement are left out.
    pub contention_window: u8,
}

impl CsmaParams {
    /// The defaults of IEEE 802.15.4.
    pub const STANDARD: Self = Self {
        min_be: 3,
        max_be: 5,
        max_backoffs: 4,
        max_retries: 3,
        contention_window: 2,
    };

    /// Suits frames that last ten backoff periods.
    pub const DEFAULT: Self = Self {
        min_be: 5,
        max_be: 8,
        max_backoffs: 16,
        max_retries: 5,
        contention_window: 12,
    };
}
