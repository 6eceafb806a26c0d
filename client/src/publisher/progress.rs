//! The progress of one node, as shown to the operator.

use control::multicast::State;

/// How far one node has got with an object. `Display` gives the text for the operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeProgress {
    /// The node has been asked to take part, and has not reported yet.
    Invited,
    /// The node is collecting blocks.
    Receiving {
        /// The share of the needed blocks that it has.
        percent: u8,
    },
    /// The node has reported this state.
    Reported(State),
    /// The node is not registered with any gateway, so it has been sent nothing.
    Absent,
    /// The node has stopped answering. It may have accepted the object nevertheless.
    Silent,
    /// The node lost too many blocks. Sending the same object again adds to those that it has.
    Incomplete,
    /// The node was not allowed to install the image, because the canary's trial failed.
    Withheld,
    /// The node runs release 0.1, which would install an image of any product, and the operator did
    /// not name it.
    Outdated,
    /// Sending stopped before the node's final report. It may have accepted the object
    /// nevertheless.
    Unfinished,
    /// Another publisher has given the node a newer version meanwhile, possibly after it accepted
    /// this one.
    Overtaken,
}

impl NodeProgress {
    /// Whether the node has confirmed that it has the file, or runs the image.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Reported(state) if state.is_success())
    }

    /// Whether it is certain that the node has accepted the object, or certain that it has not.
    pub fn is_outcome_known(self) -> bool {
        !self.is_active() && !matches!(self, Self::Silent | Self::Unfinished | Self::Overtaken)
    }

    /// Whether the node is still taking part in the session.
    pub(super) fn is_active(self) -> bool {
        self.needs_blocks() || matches!(self, Self::Reported(State::Staged | State::Installing))
    }

    /// Whether the node still needs blocks.
    pub(super) fn needs_blocks(self) -> bool {
        matches!(self, Self::Invited | Self::Receiving { .. })
    }
}

impl std::fmt::Display for NodeProgress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Receiving { percent } => return write!(f, "has {percent} %"),
            Self::Reported(state) => return write!(f, "{state}"),
            Self::Invited => "invited",
            Self::Absent => "is not registered: check its name, and `lora-icn status`",
            Self::Silent => {
                "fell silent, so it is not known whether it took it: check `lora-icn status`, and \
                 send it again"
            }
            Self::Overtaken => "has taken a newer version from another sender meanwhile",
            Self::Incomplete => "lost too many frames: send it again",
            Self::Withheld => "keeps its old image, since the new one failed on the first node",
            Self::Outdated => {
                "runs 0.1.0, which cannot check an image's product, so it was sent nothing: name \
                 it with --node if this image is for it"
            }
            Self::Unfinished => {
                "had not finished when sending stopped, so it is not known whether it took it: \
                 send it again"
            }
        })
    }
}
