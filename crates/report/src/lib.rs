//! Judges measurements, and writes them up.
//!
//! A [`Schedule`] asks for trials until their verdict is firm, and gives [`Results`], which write
//! the reports. A [`Budget`] and a [`Comparison`] hold those to a limit and to an earlier run. Apart
//! from that, [`field`] compares the records of real installs.

#![forbid(unsafe_code)]

mod budget;
mod compare;
mod csv;
pub mod field;
mod finding;
mod notes;
mod outputs;
mod page;
mod results;
mod schedule;
mod stats;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod verdict;

pub use budget::Budget;
pub use compare::Comparison;
pub use results::{
    Cause, CellResult, Figure, Lateness, Measure, Mode, Packets, Published, Results, Row, Series,
    Span, Timeline, Trial, Waterfall,
};
pub use schedule::{FIRST_ROUND, Schedule, Slot};
pub use stats::{quantile, spread};
pub use text::plain;
pub use verdict::Call;
