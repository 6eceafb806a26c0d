//! The two versions of the multicast formats.

/// The version of recipient bitmaps, manifests and reports. A node reads one version and ignores
/// the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FormatVersion {
    /// The format of release 0.1, whose nodes install any signed image as soon as they have it. The
    /// sender still supports it in order to upgrade those nodes.
    V1,
    /// The current format, which adds the image's target, staged installation and file replacement.
    #[default]
    V2,
}
