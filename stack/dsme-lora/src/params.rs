//! The MAC's options, of which a profile chooses one set.

/// The MAC's options. Both ends of a link must use the same values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Params {
    /// How long a device keeps its receiver on.
    pub windows: RxWindowMode,
    /// Whether a GTS handshake precedes the use of a GTS.
    pub allocation: AllocationMode,
    /// Whether the next beacon acknowledges the frames of uplink GTSs.
    pub beacon_acks: bool,
    /// Whether indirect transmission is used: a device then receives every beacon, and acts on the
    /// beacon's payloads and pending addresses.
    pub indirect: bool,
    /// Whether a device listens throughout every CAP, and not only while it awaits a reply.
    pub listen_in_cap: bool,
    /// The CSMA-CA parameters.
    pub csma: CsmaParams,
    /// Whether the duty ledger holds transmissions back. Only a simulator may turn this off.
    pub duty_limit: bool,
}

impl Params {
    /// The product's options, which save energy and acknowledge every uplink.
    pub const DEFAULT: Self = Self {
        windows: RxWindowMode::Measured,
        allocation: AllocationMode::Negotiated,
        beacon_acks: true,
        indirect: false,
        listen_in_cap: false,
        csma: CsmaParams::DEFAULT,
        duty_limit: true,
    };

    /// The options of the system as the paper describes it.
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
    /// The receiver is on throughout every beacon slot and each of the device's downlink slots.
    WholeSlot,
    /// The receiver is on only as long as the clock's uncertainty requires, and only for the
    /// beacons that the device needs.
    Measured,
}

/// When a device may start to use its [`GtsAllocation`](crate::GtsAllocation).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationMode {
    /// As soon as the upper layer hands the allocation to the device.
    Fixed,
    /// After a GTS handshake (request, response and notify) for each GTS that the device does not
    /// share.
    Negotiated,
}

/// The parameters of slotted CSMA-CA. Backoff exponents above 15 count as 15.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CsmaParams {
    /// The first backoff exponent (macMinBE). Raising it delays every frame and separates more
    /// contenders.
    pub min_be: u8,
    /// The highest backoff exponent (macMaxBE).
    pub max_be: u8,
    /// How often a device backs off from a busy channel before it gives a frame up
    /// (macMaxCsmaBackoffs).
    pub max_backoffs: u8,
    /// How often an unacknowledged frame is sent again (macMaxFrameRetries).
    pub max_retries: u8,
    /// The contention window (CW): how many backoff periods in a row must be clear.
    ///
    /// Channel activity detection sees only preambles, so a frame in progress goes unnoticed unless
    /// the window spans its whole length. Each period costs one detection. The window is capped at
    /// the length of the longest frame and its acknowledgement.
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

    /// Values that suit LoRa frames, which last up to about ten backoff periods.
    pub const DEFAULT: Self = Self {
        min_be: 5,
        max_be: 8,
        max_backoffs: 16,
        max_retries: 5,
        contention_window: 12,
    };
}
