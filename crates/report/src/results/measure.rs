//! The numbers that a trial can have.

use clap::ValueEnum;
use fulmar_input::units::keyword;
use serde::{Deserialize, Deserializer, Serialize};

/// One number about a trial.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "`words` names each")]
pub enum Measure {
    Time,
    OverFloor,
    WireBytes,
    Setup,
    Startup,
    Rebuffering,
    OnHttp3,
    LinkUse,
    OthersShare,
    Jain,
    Dropped,
    QueueRtt,
    ClientCpu,
    ServerCpu,
    ClientMemory,
    ServerMemory,
    OwnShare,
    AllDropped,
    QueueDelay,
    Goodput,
    CallDelay,
    RequestTime,
    SlowestRequest,
    RequestP95,
    SecondShare,
}

impl<'de> Deserialize<'de> for Measure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        keyword(deserializer)
    }
}

impl Measure {
    /// Its name over a table, its name in a sentence, and its unit.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Time => ("Time", "the time", "s"),
            Self::OverFloor => ("Time / floor", "the time over the floor", ""),
            Self::WireBytes => ("Wire bytes per body byte", "the wire's cost of a body byte", ""),
            Self::Setup => ("Time to a usable connection", "the time to a connection", "ms"),
            Self::Startup => ("Time to first frame", "the time to the first frame", "s"),
            Self::Rebuffering => ("Rebuffering", "rebuffering", "%"),
            Self::OnHttp3 => ("Requests on HTTP/3", "the share of requests on HTTP/3", "%"),
            Self::LinkUse => ("Link use", "the link's use", "%"),
            Self::OthersShare => ("Others' share", "the others' share", "%"),
            Self::Jain => ("Jain's index", "Jain's index", ""),
            Self::Dropped => ("Dropped", "the share of packets dropped", "%"),
            Self::QueueRtt => ("p95 RTT / base", "the 95th percentile of RTT over its base", ""),
            Self::ClientCpu => ("Client CPU", "the client's CPU time", "ms/MB"),
            Self::ServerCpu => ("Server CPU", "the server's CPU time", "ms/MB"),
            Self::ClientMemory => ("Client memory", "the client's memory", "MB"),
            Self::ServerMemory => ("Server memory", "the server's memory", "MB"),
            Self::OwnShare => ("Own share", "the first flow's share", "%"),
            Self::AllDropped => {
                ("Dropped of all flows' packets", "the share of all packets dropped", "%")
            }
            Self::QueueDelay => ("Wait in the link's queue", "the wait in the queue", "ms"),
            Self::Goodput => ("Goodput", "goodput", "Mbit/s"),
            Self::CallDelay => ("A call's time over the RTT", "a call's time over the RTT", "ms"),
            Self::RequestTime => ("Time to the named request", "the time to that request", "s"),
            Self::SlowestRequest => ("Slowest request", "the slowest request's time", "s"),
            Self::RequestP95 => ("p95 request", "the 95th percentile of a request's time", "s"),
            Self::SecondShare => ("On the second link", "the second link's share of bytes", "%"),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.words().0
    }

    pub(crate) fn noun(self) -> &'static str {
        self.words().1
    }

    /// Empty for a plain number.
    pub(crate) fn unit(self) -> &'static str {
        self.words().2
    }

    /// Its name with its unit.
    pub(crate) fn label(self) -> String {
        match self.unit() {
            "" => self.name().to_owned(),
            unit => format!("{}, {unit}", self.name()),
        }
    }

    /// Whether two values are compared by their ratio. Percentages and added delays can be zero, so
    /// they are compared by their difference.
    pub(crate) fn by_ratio(self) -> bool {
        !matches!(self.unit(), "%" | "ms")
    }

    /// Its name in a file.
    pub(crate) fn key(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub(crate) fn less_is_better(self) -> bool {
        use Measure::*;
        !matches!(self, OnHttp3 | LinkUse | OthersShare | Jain | OwnShare | Goodput)
    }
}
