//! A file to read, and what kind of file it is.

use super::Options;
use super::capture::{self, Opening};
use super::input::Input;
use super::text::dialect::Dialect;
use crate::lake::manifest::{Metered, Source};

/// The beginning that shows a file's [`Kind`].
const KIND_BYTES: usize = 32 << 10;

pub(super) struct Task {
    pub input: Input,
    /// The source whose number it takes.
    pub replaces: Option<Source>,
    pub why: Why,
    pub kind: Kind,
    /// It is a capture that is read on from where it ended.
    pub goes_on: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Why {
    New,
    Grown,
    Changed,
    Moved,
    SetAside,
    WasPart,
    OtherSettings,
    SharesFlows,
}

pub(super) enum Kind {
    Capture(Opening),
    /// A capture that is the beginning of this other one, as a copy is while it is made.
    PartOf(String),
    KnownLayout,
    Other,
}

impl Task {
    pub fn new(input: &Input, replaces: Option<&Source>, why: Why) -> Self {
        Self { input: input.clone(), replaces: replaces.cloned(), why, kind: Kind::Other, goes_on: false }
    }

    /// A file that cannot be read is `Other` here; reading it gives the reason.
    pub fn classified(self, options: &Options) -> Self {
        let layout = options.layout.as_ref().and_then(|choice| choice.resolve().ok());
        let kind = match self.input.head(16) {
            Ok(head) if capture::is_capture(&head) && layout.is_none_or(|layout| layout.holds_flows()) => {
                Opening::of(&self.input, options).map_or(Kind::Other, Kind::Capture)
            }
            _ if self.input.head(KIND_BYTES).is_ok_and(|head| Dialect::is_known(&head)) => Kind::KnownLayout,
            _ => Kind::Other,
        };
        Self { kind, ..self }
    }

    pub fn is_traffic(&self) -> bool {
        !matches!(self.kind, Kind::Other)
    }

    /// What was read of it before, if it is a capture.
    pub fn metered(&self) -> Option<&Metered> {
        self.replaces.as_ref()?.metered.as_ref()
    }

    pub fn reason(&self) -> String {
        let why = match self.why {
            Why::New => "is new",
            Why::Grown => "has grown",
            Why::Changed => "has changed",
            Why::Moved => "has moved",
            Why::SetAside => "was set aside, and is tried again",
            Why::WasPart => "was passed over, and is looked at again",
            Why::OtherSettings => "was read with other settings",
            Why::SharesFlows => "shares flows with a file that changed",
        };
        format!("{} {why}", self.input.name)
    }
}
