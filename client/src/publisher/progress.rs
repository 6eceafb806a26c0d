//! What the operator is told about each node.

use control::multicast::State;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeProgress {
    Invited,
    Receiving {
        percent: u8,
    },
    /// Its own word.
    Reported(State),
    /// It is registered with none of the gateways, so it has been sent nothing.
    Absent,
    /// It has stopped answering. It may have taken the object all the same.
    Silent,
    /// It lost too much. Sending the same object again adds to what it has.
    Incomplete,
    /// It was never allowed to install the image, because the first node's trial failed.
    Withheld,
    /// It runs release 0.1, which would install an image of any product, and it was not named.
    Outdated,
    /// Sending was stopped before its last word. It may have taken the object all the same.
    Unfinished,
    /// Another sender has given it a newer version meanwhile, perhaps after it took this one.
    Overtaken,
}

impl NodeProgress {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Reported(state) if state.is_success())
    }

    /// Whether the node is known either to have taken the object or not to have.
    pub fn is_known(self) -> bool {
        !self.is_active() && !matches!(self, Self::Silent | Self::Unfinished | Self::Overtaken)
    }

    /// Whether the node takes part in the sending.
    pub(super) fn is_active(self) -> bool {
        self.wants_blocks() || matches!(self, Self::Reported(State::Staged | State::Installing))
    }

    pub(super) fn wants_blocks(self) -> bool {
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
