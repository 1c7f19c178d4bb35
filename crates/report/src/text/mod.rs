//! The pieces that every report is written from.

mod escape;
mod figures;
pub(crate) mod phrases;
mod table;

pub(crate) use escape::Escaped;
pub use escape::plain;
pub(crate) use figures::{number, standing, with_unit};
pub(crate) use table::Table;
