//! The choice of a congestion controller, and its names.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::controller::Controller;

/// Which congestion controller a sender runs.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Congestion {
    /// Fulmar's own, which tells radio loss from congestion.
    #[default]
    Goodput,
    /// RFC 9438.
    Cubic,
    /// RFC 9002 §7.
    NewReno,
    /// BBR version 3.
    Bbr,
    /// Makes a controller for each new path, and again after 10 s with nothing to send.
    Custom(Arc<dyn Fn() -> Box<dyn Controller> + Send + Sync>),
}

impl fmt::Display for Congestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Goodput => "goodput",
            Self::Cubic => "cubic",
            Self::NewReno => "newreno",
            Self::Bbr => "bbr",
            Self::Custom(_) => "custom",
        })
    }
}

impl fmt::Debug for Congestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A name that belongs to no built-in controller.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unknown controller {0:?}: use goodput, cubic, newreno or bbr")]
pub struct UnknownController(String);

impl FromStr for Congestion {
    type Err = UnknownController;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Goodput, Self::Cubic, Self::NewReno, Self::Bbr]
            .into_iter()
            .find(|known| known.to_string().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| UnknownController(name.to_owned()))
    }
}
